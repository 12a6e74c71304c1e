"""The metrics of a time to an event, and their table for each cause, landmark and horizon."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from jax import Array

from uajax.runs.measures import censoring
from uajax.runs.measures.censoring import FollowUp, resampled
from uajax.runs.outcomes import binary
from uajax.runs.outcomes.base import OURS, Metric

_MOST_LANDMARKS = 6


def _followed(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The censoring weights. Past the end of follow-up nothing is known, so they are NaN."""
    found = censoring.censoring_weights(labels, weights)
    return np.where(found.sum(axis=0) > 0.9999 * weights.sum(axis=0), found, np.nan)


def _at_horizon(metric: Metric) -> Metric:
    """A binary metric of the event by the horizon, with weights that make up for censoring. A case
    that had another cause is one without the event (Blanche et al. 2013)."""

    def weighted(
        function: Callable[..., Any], scored: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> Any:
        return function(scored, _happened(labels).astype(float), weights=_followed(labels, weights))

    def share_of(scored: np.ndarray, labels: np.ndarray) -> np.ndarray:
        assert metric.share_of is not None
        happened, known = FollowUp(*labels.T).status()
        return metric.share_of(scored, happened) & known

    return metric._replace(
        function=partial(weighted, metric.function),
        bins=metric.bins and partial(weighted, metric.bins),
        share_of=metric.share_of and share_of,
    )


def _happened(labels: np.ndarray) -> np.ndarray:
    return FollowUp(*labels.T).status()[0]


def _levels(risks: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Aalen and Johansen's risk, the mean risk with censored cases included, and their ratio. Those
    who enter late are survivors, so they are weighted to stand for all who began."""
    seen = _followed(labels, weights)
    counted = weights if FollowUp(*labels.T).entry is None else seen
    with np.errstate(divide="ignore", invalid="ignore"):
        observed = _happened(labels) @ seen / seen.sum(0)
        expected = risks @ counted / counted.sum(0)
        return observed, expected, observed / expected


METRICS = {
    "c_index": Metric(
        "C-index",
        "How often, of two cases, the one whose event came first has the higher risk. Chance is "
        "0.5.",
        censoring.c_index,
        on_host=True,
    ),
    "concordance": Metric(
        "Concordance",
        "The same for events by the horizon, weighted so that censoring does not bias it.",
        censoring.concordance,
        on_host=True,
    ),
    # Its interval is of percentiles, like that of the same figure in `by_cause`.
    "auroc": _at_horizon(binary.ON_HOST["auroc"]._replace(share_of=None)),
    **{key: _at_horizon(binary.ON_HOST[key]) for key in ("brier", "ece")},
}
CLINICAL = {key: _at_horizon(metric) for key, metric in binary.CLINICAL.items()}
CLINICAL["observed_expected"] = CLINICAL["observed_expected"]._replace(
    function=lambda scored, labels, weights: _levels(scored[:, 0], labels, weights)[2]
)
_OF_RISKS = ("c_index", "concordance", "auroc", "brier")
TABULATED = (*_OF_RISKS, "observed", "expected", "observed_expected", "calibration_slope")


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
    counts = resampled(key, groups)
    for k, cause in enumerate(causes):
        table = []
        for h, horizon in enumerate(horizons):
            asked = censoring.as_asked(labels, k + 1, horizon / horizons[0])
            for landmark, rows in landmarks.items():
                in_cell = {name: risk[rows, h, k] for name, risk in risks.items()}
                cell = _cell(in_cell, asked[rows], counts[rows], tail)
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


def tabulated(risks: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """[resamples, metrics], the `TABULATED` ones under each column of counts."""
    found = [METRICS[key].function(risks, labels, counts) for key in _OF_RISKS]
    slope = CLINICAL["calibration_slope"].function(np.c_[risks, risks], labels, counts)
    return np.column_stack([*found, *_levels(risks, labels, counts), slope])


def _cell(
    risks: Mapping[str, np.ndarray], labels: np.ndarray, counts: np.ndarray, tail: float
) -> dict[str, Any]:
    """Our figures on some rows, and each peer's with ours less them on the same resamples."""
    drawn = {name: tabulated(risk, labels, counts) for name, risk in risks.items()}

    def figures(draws: np.ndarray) -> dict[str, Any]:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # undefined ones
            ends = np.nanquantile(draws[1:], [tail, 1 - tail], axis=0).T
        ends[np.isnan(draws[0])] = np.nan
        intervals = dict(zip(TABULATED, ends.tolist(), strict=True))
        return {**dict(zip(TABULATED, draws[0].tolist(), strict=True)), "intervals": intervals}

    ours = drawn.pop(OURS)
    cell = {"n": len(labels), "positives": int(_happened(labels).sum()), **figures(ours)}
    peers = {
        n: {**figures(theirs), "difference": figures(ours - theirs)} for n, theirs in drawn.items()
    }
    return cell | ({"baselines": peers} if peers else {})
