"""A model's figures within groups of cases that share a static value."""

import math
import warnings
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from uajax import metrics
from uajax.compiling import tuned_jit
from uajax.data.dataset import Dataset
from uajax.data.descriptors import known
from uajax.decisions import summarise
from uajax.run import seed_key

SMALLEST = 20
_RESAMPLES = 256


def subgroups(
    data: Dataset, probs: ArrayLike, decisions: ArrayLike, *, seed: int = 0
) -> list[dict[str, Any]]:
    """A row for each category, and each third of each number, among the static inputs.

    All cases must have labels. A group of fewer than 20 is left out: its figures would say little
    of the model and much of its patients.
    """
    y, probs, decisions = data.labelled()[1], np.asarray(probs), np.asarray(decisions)
    subjects = np.unique(data.subject_ids, return_inverse=True)[1]
    rows = []
    for name, member in _groups(data):
        if member.sum() < SMALLEST:
            continue
        auroc, resampled, ece = jax.device_get(_figures(seed_key(seed), probs, y, member, subjects))
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all NaN
            interval = np.nanquantile(resampled, [0.025, 0.975]).tolist()
        both = y[member].min() < y[member].max()
        rows.append(
            {
                "name": name,
                **summarise(decisions[member], y[member]),
                "observed": float(y[member].mean()),
                "predicted": float(probs[member].mean()),
                "auroc": float(auroc) if both else math.nan,
                "auroc_interval": interval if both else [math.nan] * 2,
                "ece": float(ece),
            }
        )
    return rows


@tuned_jit()
def _figures(key: Array, probs: Array, y: Array, member: Array, subjects: Array) -> Any:
    """A group is a set of weights, so that groups of any size share one compilation."""

    def auroc(probs: Array, y: Array, weights: Any = 1.0) -> Array:
        return metrics.auroc(probs, y, weights=weights * member.astype(probs.dtype))

    resampled = metrics.bootstrap(key, auroc, probs, y, groups=subjects, resamples=_RESAMPLES)
    return auroc(probs, y), resampled, metrics.expected_calibration_error(probs, y, weights=member)


def _groups(data: Dataset) -> Iterator[tuple[str, np.ndarray]]:
    for name, column in data.static.items():
        has = known(column)
        if not has.any():
            continue
        values = np.unique(column[has])
        if column.dtype.kind == "U" or len(values) <= 3:
            yield from ((f"{name} = {value}", column == value) for value in values)
        else:
            cuts = np.unique(np.quantile(column[has], [1 / 3, 2 / 3], method="nearest"))
            yield f"{name} ≤ {cuts[0]:.4g}", column <= cuts[0]
            for low, high in pairwise(cuts):
                yield f"{low:.4g} < {name} ≤ {high:.4g}", (low < column) & (column <= high)
            yield f"{name} > {cuts[-1]:.4g}", column > cuts[-1]
        yield f"{name} unknown", ~has
