"""The cases that `fit` and `sweep` are given: arrays to check and split, or a feed of batches."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
from jax import Array

from uajax._runtime.batching import (
    as_batch,
    check_times,
    concatenate,
    has_measurements,
    real_steps,
    size,
    steps_shape,
    take,
    with_ids,
)
from uajax._runtime.buckets import padded_alike
from uajax.core.contract import resolve
from uajax.core.objective import Objective
from uajax.core.splits import Split, folds, hold_out
from uajax.errors import UajaxError
from uajax.likelihoods import Likelihood, check_labels
from uajax.types import Batch, Model

# A function that gives an epoch's batches, of nothing or of the epoch's number; or those batches.
Source: TypeAlias = Callable[..., Iterable[object]] | Iterable[object]


def gather_cases(
    model: Model, train: object, validation: object, likelihood: Likelihood
) -> tuple[Batch, Split | float]:
    """All cases as one batch, and their split or the share to hold out."""
    data, given = _join(jax.device_get(as_batch(train)), validation)
    check_cases(model, data, likelihood)
    return data, given


def is_share(validation: object) -> bool:
    """Whether it is a share to hold out, or None, and not cases."""
    return validation is None or np.isscalar(validation) or getattr(validation, "shape", 0) == ()


def choose_splits(key: Array, data: Batch, given: Split | float, count: int = 1) -> list[Split]:
    """One split, or `count` folds. Each keeps a subject on one side."""
    if isinstance(given, Split):
        return [given]
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    subjects = np.arange(size(data)) if data.subjects is None else data.subjects
    if count > 1:
        return folds(rng, subjects, data.y, count)
    return [hold_out(rng, subjects, data.y, given)]


def _join(train: Batch, validation: object) -> tuple[Batch, Split | float]:
    cases = size(train)
    if train.y is None:
        raise UajaxError("the training batch has no labels; give Batch(x, y)")
    if validation is None:
        return train, Split(np.arange(cases), np.arange(0))
    if is_share(validation):
        return train, float(np.asarray(validation))
    held = jax.device_get(as_batch(validation))
    parts = [_with_defaults(train, train, held), _with_defaults(held, train, held)]
    if all(map(has_measurements, parts)):
        parts = padded_alike(parts)
    shapes = [jax.tree.map(lambda leaf: leaf.shape[1:], part) for part in parts]
    differing = [name for name, a, b in zip(Batch._fields, *shapes, strict=True) if a != b]
    if differing:
        raise UajaxError(
            f"the training and validation batches differ in {', '.join(differing)}; give both "
            "the same fields, padded to the same number of steps"
        )
    return concatenate(parts), Split(np.arange(cases), cases + np.arange(size(held)))


def _with_defaults(batch: Batch, *both: Batch) -> Batch:
    """Fill in the optional fields that the other batch has, where a default is plain."""
    batch = with_ids(batch)._replace(subjects=None)
    cases = size(batch)
    defaults = {
        "weights": lambda: np.ones(cases, np.float32),
        "label_mask": lambda: np.ones(np.shape(batch.y), bool),
        "mask": lambda: np.ones(
            batch.x.value.shape if has_measurements(batch) else steps_shape(batch), bool
        ),
        "damaged": lambda: batch.x,
        "sigma_prior": lambda: np.ones(batch.x.shape[:2], np.float32),
    }
    for name, default in defaults.items():
        if getattr(batch, name) is None and any(getattr(b, name) is not None for b in both):
            batch = batch._replace(**{name: default()})
    return batch


def check_cases(model: Model, data: Batch, likelihood: Likelihood, *, is_all: bool = True) -> None:
    """Refuse cases that cannot be trained on. Only if it `is_all` must they vary."""
    if data.y is None:
        raise UajaxError("the batch has no labels; give Batch(x, y)")
    check_times(data)
    known = np.ones(np.shape(data.y), bool) if data.label_mask is None else data.label_mask
    known, resolved = np.array(known, bool), resolve(model)
    if resolved.per_step and np.shape(real := real_steps(data)) == known.shape[:2]:
        known[~real.astype(bool)] = False
    y = data.y[known]
    if not np.isfinite(y).all():
        raise UajaxError("a label is NaN; mark the known labels with Batch.label_mask")
    check_labels(likelihood, y if is_all else np.r_[y.ravel(), 0, 1], resolved.classes)
    if (w := data.weights) is not None and not (np.all(w >= 0) and (np.any(w) or not is_all)):
        raise UajaxError("example weights must be at least 0, and not all 0")
    if isinstance(data.x, np.ndarray):
        bad = np.isinf(data.x) if resolved.closed_form_fit else ~np.isfinite(data.x)
        if data.mask is not None and data.mask.shape == bad.shape[: data.mask.ndim]:
            bad[~data.mask.astype(bool)] = False
        if bad.any():
            raise UajaxError(
                f"x is not finite at {tuple(np.argwhere(bad)[0].tolist())}; impute missing "
                "values, or mark padding with Batch.mask"
            )


def is_feed(cases: object) -> bool:
    """Whether it gives batches, and is not one."""
    if isinstance(cases, list | tuple):
        return not isinstance(cases, Batch) and all(isinstance(c, tuple | Mapping) for c in cases)
    is_one = hasattr(cases, "__array__") or isinstance(cases, Mapping | str)
    return not is_one and (callable(cases) or isinstance(cases, Iterable))


class Part(NamedTuple):
    """A padded batch, and how many of its cases are real."""

    batch: Batch
    cases: int


class Feed:
    """Checked batches. Short ones are padded to the longest so far, and so compile nothing."""

    def __init__(self, source: object, objective: Objective, chunk: int = 0) -> None:
        if isinstance(source, Iterator):
            raise UajaxError(
                "an iterator is empty after one epoch; give a function that makes a new one"
            )
        if not is_feed(source):
            starts = range(0, size(whole := with_ids(as_batch(source))), chunk)
            source = [take(whole, slice(start, start + chunk)) for start in starts]
        self.source, self.objective, self.size = source, objective, 0
        self._begun: Iterator[Part] | None = None

    def peek(self) -> Part:
        """The first epoch's first batch, which that epoch still gets."""
        first = next(rest := self.batches(0))
        self._begun = chain([first], rest)
        return first

    def batches(self, epoch: int) -> Iterator[Part]:
        """Those of this epoch."""
        begun, self._begun = self._begun, None
        return begun if begun and epoch == 0 else self._read(epoch)

    def _read(self, epoch: int) -> Iterator[Part]:
        source, batch = self.source, None
        if callable(source):
            arguments = inspect.signature(source).parameters.values()
            plain = [a for a in arguments if a.kind <= a.POSITIONAL_OR_KEYWORD]
            needs = plain and (plain[0].default is plain[0].empty or plain[0].name == "epoch")
            source = source(epoch) if needs else source()
        if isinstance(source, Batch) or not isinstance(source, Iterable):
            raise UajaxError("a feed's function must give an epoch's batches, as a generator does")
        for item in source:
            batch = jax.device_get(with_ids(as_batch(item)))._replace(subjects=None)
            cases = size(batch)
            check_cases(self.objective.model, batch, self.objective.likelihood, is_all=False)
            weights = np.ones(cases) if batch.weights is None else batch.weights
            self.size = max(self.size, cases)
            if cases < self.size:
                batch = take(batch, np.arange(self.size) % cases)
            weights = np.pad(weights.astype("f4"), (0, self.size - cases))
            yield Part(batch._replace(weights=weights), cases)
        if batch is None:
            raise UajaxError(f"the feed gave no batch in epoch {epoch + 1}; it must start anew")
