"""Splits that keep each subject on one side and the classes in proportion."""

from typing import NamedTuple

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
    """`count` splits whose validation parts together hold every case once."""
    rank = _ranks(rng, subjects, labels)
    return [_split(rank % count == fold) for fold in range(count)]


def _ranks(rng: np.random.Generator, subjects: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    """Each case's subject's place in a random order in which like labels are neighbours."""
    _, first, subject = np.unique(subjects, return_index=True, return_inverse=True)
    order = rng.permutation(len(first))
    if labels is not None and labels.ndim == 1 and len(np.unique(labels)) <= _MOST_CLASSES:
        order = order[np.argsort(labels[first][order], kind="stable")]
    return np.argsort(order)[subject]


def _split(held: np.ndarray) -> Split:
    if held.all() or not held.any():
        raise UajaxError(f"{len(held)} cases have too few subjects to split; give more")
    return Split(np.flatnonzero(~held), np.flatnonzero(held))
