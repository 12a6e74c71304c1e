"""The metrics of a time to an event, and their table for each cause, landmark and horizon."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uajax._runtime.compiling import tuned
from uajax.metrics import MetricFunction, auroc, brier_score
from uajax.runs.measures import censoring
from uajax.runs.measures.censoring import FollowUp
from uajax.runs.measures.usefulness import calibration_slope
from uajax.runs.outcomes import binary
from uajax.runs.outcomes.base import OURS, Metric

_MOST_LANDMARKS = 6
_RESAMPLES = 256


def _followed(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The censoring weights. Past the end of follow-up nothing is known, so they are NaN."""
    own = censoring.censoring_weights(labels, weights)
    return np.where(own.sum(axis=0) > 0.9999 * weights.sum(axis=0), own, np.nan)


def _on_host(
    function: Callable[..., np.ndarray],
    shape: tuple[int, ...],
    *arrays: Array,
    weights: Array | None,
) -> Array:
    """A function of `measures/censoring.py` inside a program, with all resamples in one call."""

    def call(*given: np.ndarray) -> np.ndarray:
        *fixed, counts = map(np.asarray, given)
        mapped = counts.shape[:-1]
        fixed = [own.reshape(own.shape[len(mapped) :]) for own in fixed]
        found = function(*fixed, np.array(counts.reshape(-1, counts.shape[-1]).T, float, order="C"))
        return found.T.reshape(*mapped, *shape).astype(np.float32)

    weights = jnp.ones(len(arrays[0]), jnp.float32) if weights is None else weights
    result = jax.ShapeDtypeStruct(shape, jnp.float32)
    return jax.pure_callback(call, result, *arrays, weights, vmap_method="expand_dims")


def _weights(labels: Array, weights: Array | None) -> Array:
    return _on_host(_followed, labels.shape[:1], labels, weights=weights)


def _happened(labels: Array) -> Array:
    return jnp.asarray(FollowUp(*labels.T).status()[0], jnp.float32)  # type: ignore[arg-type]


def _of_pairs(function: Callable[..., np.ndarray]) -> MetricFunction:
    return lambda risks, labels, weights=None: _on_host(
        function, (), risks, labels, weights=weights
    )


def _at_horizon(metric: Metric) -> Metric:
    """A binary metric of the event by the horizon, with weights that make up for censoring. A case
    that had another cause is one without the event (Blanche et al. 2013)."""

    def weighted(
        own: Callable[..., Any], scored: Array, labels: Array, weights: Array | None = None
    ) -> Any:
        return own(scored, _happened(labels), weights=_weights(labels, weights))

    bins = metric.bins and partial(weighted, metric.bins)
    return metric._replace(function=partial(weighted, metric.function), bins=bins)


def _levels(risks: Array, labels: Array, weights: Array | None, seen: Array) -> tuple[Array, Array]:
    """Aalen and Johansen's risk, and the mean risk with censored cases included. Those who enter
    late are survivors, so they too are weighted as they were `seen`, to stand for all who began."""
    is_late = labels.shape[1] == len(FollowUp._fields)
    expected = jnp.average(risks, weights=seen if is_late else weights)
    return jnp.average(_happened(labels), weights=seen), expected


def _observed_expected(scored: Array, labels: Array, *, weights: Array | None = None) -> Array:
    return jnp.divide(*_levels(scored[:, 0], labels, weights, _weights(labels, weights)))


METRICS = {
    "c_index": Metric(
        "C-index",
        "How often, of two cases, the one whose event came first has the higher risk. Chance is "
        "0.5.",
        _of_pairs(censoring.c_index),
    ),
    "concordance": Metric(
        "Concordance",
        "The same for events by the horizon, weighted so that censoring does not bias it.",
        _of_pairs(censoring.concordance),
    ),
    **{key: _at_horizon(binary.METRICS[key]) for key in ("auroc", "brier", "ece")},
}
CLINICAL = {key: _at_horizon(own) for key, own in binary.CLINICAL.items()} | {
    "observed_expected": binary.CLINICAL["observed_expected"]._replace(function=_observed_expected)
}
TABULATED = (
    *("c_index", "concordance", "auroc", "brier"),
    *("observed", "expected", "observed_expected", "calibration_slope"),
)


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
    counts = resampled(np.random.default_rng(np.asarray(jax.random.key_data(key))), groups)
    for k, cause in enumerate(causes):
        table = []
        for h, horizon in enumerate(horizons):
            asked = censoring.as_asked(labels, k + 1, horizon / horizons[0])
            for landmark, rows in landmarks.items():
                own = {name: risk[rows, h, k] for name, risk in risks.items()}
                cell = _cell(own, asked[rows], counts[rows], tail)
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


def resampled(rng: np.random.Generator, subjects: np.ndarray) -> np.ndarray:
    """[N, 1 + resamples]: ones, and then how often each row's subject is drawn."""
    count = subjects.max() + 1
    drawn = rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    return np.c_[np.ones(count), drawn.T][subjects]


def tabulated(risks: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """[resamples, metrics], the `TABULATED` ones under each column of counts."""
    rows = np.arange(max(2 ** (len(risks) - 1).bit_length(), 512))  # so that few programs serve
    real, rows = (rows < len(risks))[:, None], rows % len(risks)
    weights = (np.float32(own[rows] * real).T for own in (counts, _followed(labels, counts)))
    pairs = (own(risks, labels, counts) for own in (censoring.c_index, censoring.concordance))
    return np.column_stack([*pairs, tuned(_at_the_horizon)(risks[rows], labels[rows], *weights)])


def _at_the_horizon(risks: Array, labels: Array, counts: Array, seen: Array) -> Array:
    def one(counts: Array, seen: Array) -> Array:
        happened, (observed, expected) = _happened(labels), _levels(risks, labels, counts, seen)
        slope = calibration_slope(risks[:, None], happened, weights=seen)
        scores = (own(risks, happened, weights=seen) for own in (auroc, brier_score))
        return jnp.stack([*scores, observed, expected, observed / expected, slope])

    return jax.vmap(one)(counts, seen)


def _cell(
    risks: Mapping[str, np.ndarray], labels: np.ndarray, counts: np.ndarray, tail: float
) -> dict[str, Any]:
    """Our figures on some rows, and each peer's with ours less them on the same resamples."""
    drawn = {name: tabulated(own, labels, counts) for name, own in risks.items()}

    def figures(own: np.ndarray) -> dict[str, Any]:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # undefined ones
            ends = np.nanquantile(own[1:], [tail, 1 - tail], axis=0).T
        ends[np.isnan(own[0])] = np.nan
        intervals = dict(zip(TABULATED, ends.tolist(), strict=True))
        return {**dict(zip(TABULATED, own[0].tolist(), strict=True)), "intervals": intervals}

    ours = drawn.pop(OURS)
    cell = {
        "n": len(labels),
        "positives": int(FollowUp(*labels.T).status()[0].sum()),
        **figures(ours),
    }
    peers = {n: {**figures(own), "difference": figures(ours - own)} for n, own in drawn.items()}
    return cell | ({"baselines": peers} if peers else {})
