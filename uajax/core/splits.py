"""Splits that keep each subject on one side and the classes in proportion."""

from typing import NamedTuple, TypeGuard

import numpy as np

from uajax.errors import UajaxError

_MOST_CLASSES = 20


class Split(NamedTuple):
    """Row numbers."""

    train: np.ndarray
    validation: np.ndarray


def hold_out(
    rng: np.random.Generator, subjects: np.ndarray, labels: np.ndarray | None, share: float
) -> Split:
    """Hold out `share` of the subjects; without `labels`, as a plain random sample."""
    if not 0 < share < 1:
        raise UajaxError(f"the share to hold out is {share}; it must lie between 0 and 1")
    rank = _ranks(rng, subjects, labels)
    return _split(np.floor((rank + 1) * share + 0.5) > np.floor(rank * share + 0.5))


def folds(
    rng: np.random.Generator, subjects: np.ndarray, labels: np.ndarray | None, count: int
) -> list[Split]:
    """`count` splits whose validation parts together hold every case once. They are balanced in
    size and in each class, also where a subject has several cases."""
    subject = np.unique(subjects, return_inverse=True)[1]
    if subject.max(initial=-1) + 1 == len(subject):
        place = _ranks(rng, subjects, labels) % count
    else:
        place = _dealt(rng, subject, labels, count)[subject]
    return [_split(place == fold) for fold in range(count)]


def _ranks(rng: np.random.Generator, subjects: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    """Each case's subject's place in a random order in which like labels are neighbours."""
    _, first, subject = np.unique(subjects, return_index=True, return_inverse=True)
    order = rng.permutation(len(first))
    if _are_classes(labels):
        order = order[np.argsort(labels[first][order], kind="stable")]
    return np.argsort(order)[subject]


def _are_classes(labels: np.ndarray | None) -> TypeGuard[np.ndarray]:
    return labels is not None and labels.ndim == 1 and len(np.unique(labels)) <= _MOST_CLASSES


def _dealt(
    rng: np.random.Generator, subject: np.ndarray, labels: np.ndarray | None, count: int
) -> np.ndarray:
    """Each subject's fold. The largest go first, each to the fold that has the smallest share of
    its classes and of all cases."""
    classes = np.unique(labels, return_inverse=True)[1] if _are_classes(labels) else 0 * subject
    shares = np.zeros((subject.max() + 1, classes.max() + 1))
    np.add.at(shares, (subject, classes), 1 / np.bincount(classes)[classes])
    shares = np.c_[shares, np.bincount(subject) / len(subject)]
    order = rng.permutation(len(shares))
    order = order[np.argsort(-shares.max(axis=1)[order], kind="stable")]
    held, fold = np.zeros((count, shares.shape[1])), np.zeros(len(shares), int)
    for member in order:
        fold[member] = np.argmin(held @ shares[member])
        held[fold[member]] += shares[member]
    return fold


def _split(held: np.ndarray) -> Split:
    if held.all() or not held.any():
        raise UajaxError(f"{len(held)} cases have too few subjects to split; give more")
    return Split(np.flatnonzero(~held), np.flatnonzero(held))
