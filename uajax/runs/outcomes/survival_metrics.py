"""The metrics of a time to an event, and their table for each cause, landmark and horizon."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from uajax._runtime.compiling import tuned
from uajax.metrics import bootstrap
from uajax.runs.measures import censoring
from uajax.runs.measures.censoring import FollowUp
from uajax.runs.outcomes import binary
from uajax.runs.outcomes.base import OURS, Metric

_MOST_LANDMARKS = 6
_RESAMPLES = 256


def _weights(labels: Array, weights: Array | None) -> Array:
    """Past the end of follow-up nothing is known, so every score is NaN."""
    own = censoring.censoring_weights(labels, weights)
    return jnp.where(censoring.is_followed(labels, weights), own, jnp.nan)


def _at_horizon(metric: Metric) -> Metric:
    """A binary metric of the event by the horizon, with weights that make up for censoring. A case
    that had another cause is one without the event (Blanche et al. 2013)."""

    def weighted(
        own: Callable[..., Any], scored: Array, labels: Array, weights: Array | None = None
    ) -> Any:
        happened = FollowUp(*labels.T).status()[0].astype(scored.dtype)
        return own(scored, happened, weights=_weights(labels, weights))

    bins = metric.bins and partial(weighted, metric.bins)
    return metric._replace(function=partial(weighted, metric.function), bins=bins)


def _observed(scored: Array, labels: Array, *, weights: Array | None = None) -> Array:
    """Aalen and Johansen's risk."""
    happened = FollowUp(*labels.T).status()[0].astype(scored.dtype)
    return jnp.average(happened, weights=_weights(labels, weights))


def _expected(scored: Array, labels: Array, *, weights: Array | None = None) -> Array:
    """The mean risk, censored cases included. Those who enter late are survivors, so they are
    weighted to stand for all who began."""
    is_late = FollowUp(*labels.T).entry is not None
    return jnp.average(scored[:, 0], weights=_weights(labels, weights) if is_late else weights)


def _observed_expected(scored: Array, labels: Array, *, weights: Array | None = None) -> Array:
    return _observed(scored, labels, weights=weights) / _expected(scored, labels, weights=weights)


METRICS = {
    "c_index": Metric(
        "C-index",
        "How often, of two cases, the one whose event came first has the higher risk. Chance is "
        "0.5.",
        censoring.c_index,
    ),
    "concordance": Metric(
        "Concordance",
        "The same for events by the horizon, weighted so that censoring does not bias it.",
        censoring.concordance,
    ),
    **{key: _at_horizon(binary.METRICS[key]) for key in ("auroc", "brier", "ece")},
}
CLINICAL = {key: _at_horizon(own) for key, own in binary.CLINICAL.items()} | {
    "observed_expected": binary.CLINICAL["observed_expected"]._replace(function=_observed_expected)
}
_OF_RISKS = {key: METRICS[key].function for key in ("c_index", "concordance", "auroc", "brier")}
_OF_SCORED = {"observed": _observed, "expected": _expected} | {
    key: CLINICAL[key].function for key in ("observed_expected", "calibration_slope")
}
TABULATED = (*_OF_RISKS, *_OF_SCORED)


def by_cause(
    key: Array,
    risks: Mapping[str, np.ndarray],
    labels: np.ndarray,
    groups: np.ndarray,
    tail: float,
    causes: Sequence[str],
    horizons: Sequence[float],
) -> dict[str, Any]:
    """Each cause's figures by the first horizon, and in its `table` those of every landmark and
    horizon. `risks` [N, horizons, causes] are each model's, and `tail` lies beyond an interval."""
    found, landmarks = {}, dict(landmark_groups(FollowUp(*labels.T).landmark))
    for k, cause in enumerate(causes):
        table = []
        for h, horizon in enumerate(horizons):
            asked = censoring.as_asked(labels, k + 1, horizon / horizons[0])
            for landmark, rows in landmarks.items():
                own = {name: risk[rows, h, k] for name, risk in risks.items()}
                cell = _cell(key, own, asked[rows], groups[rows], tail)
                table.append({"landmark": landmark, "horizon": horizon, **cell})
        found[cause] = {**table[0], "table": table}
    return found


def landmark_groups(landmarks: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """All rows, and then those of each landmark or, of many landmarks, of each band of them."""
    yield "all", np.arange(len(landmarks))
    values = np.unique(landmarks)
    if len(values) > 2 * _MOST_LANDMARKS:
        values = np.unique(np.quantile(landmarks, np.arange(_MOST_LANDMARKS) / _MOST_LANDMARKS))
    for low, high in pairwise([*values, np.inf]) if np.ptp(landmarks) else ():
        if (rows := np.flatnonzero((low <= landmarks) & (landmarks < high))).size:
            ends = dict.fromkeys(f"{end(landmarks[rows]):.6g}" for end in (np.min, np.max))
            yield " to ".join(ends), rows


def _cell(
    key: Array, risks: Mapping[str, np.ndarray], labels: np.ndarray, groups: np.ndarray, tail: float
) -> dict[str, Any]:
    """Our figures on some rows, and each peer's with ours less them on the same resamples."""
    count = len(labels)
    rows = np.arange(_padded(count)) % count  # so that cells of like size share a program
    subjects = np.unique(groups, return_inverse=True)[1][rows]
    arrays = labels[rows], subjects, np.arange(len(rows)) < count
    drawn = {name: np.array(tuned(_drawn)(key, own[rows], *arrays)) for name, own in risks.items()}

    def figures(own: np.ndarray) -> dict[str, Any]:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # undefined ones
            ends = np.nanquantile(own[1:], [tail, 1 - tail], axis=0).T
        ends[np.isnan(own[0])] = np.nan
        intervals = dict(zip(TABULATED, ends.tolist(), strict=True))
        return {**dict(zip(TABULATED, own[0].tolist(), strict=True)), "intervals": intervals}

    ours = drawn.pop(OURS)
    cell = {"n": count, "positives": int(FollowUp(*labels.T).status()[0].sum()), **figures(ours)}
    peers = {n: {**figures(own), "difference": figures(ours - own)} for n, own in drawn.items()}
    return cell | ({"baselines": peers} if peers else {})


def _padded(count: int) -> int:
    return max(2 ** (count - 1).bit_length(), 512)


def _drawn(key: Array, risks: Array, labels: Array, groups: Array, real: Array) -> Array:
    """[1 + resamples, metrics], on the real rows and then on each resample of them."""

    def every(risks: Array, labels: Array, weights: Array) -> Array:
        weights = weights * real
        found = [own(risks, labels, weights=weights) for own in _OF_RISKS.values()]
        found += [own(risks[:, None], labels, weights=weights) for own in _OF_SCORED.values()]
        return jnp.stack(found)

    drawn = bootstrap(key, every, risks, labels, groups=groups, resamples=_RESAMPLES)
    return jnp.vstack([every(risks, labels, jnp.ones_like(risks)), drawn])
