"""`evaluate`: a run's metrics on labelled data, with bootstrap intervals."""

import math
import warnings
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uajax import metrics
from uajax.calibration import conformal_sets
from uajax.compiling import tuned_jit
from uajax.data.dataset import Dataset
from uajax.decisions import risk_coverage, summarise
from uajax.errors import warn
from uajax.run import Run, seed_key
from uajax.types import Prediction

_METRICS: dict[str, metrics.Metric] = {
    "auroc": metrics.auroc,
    "auprc": metrics.auprc,
    "nll": metrics.negative_log_likelihood,
    "brier": metrics.brier_score,
    "ece": metrics.expected_calibration_error,
    "ece_top": partial(metrics.expected_calibration_error, kind="top"),
    "ece_equal_mass": partial(metrics.expected_calibration_error, binning="mass"),
    "ece_debiased": partial(metrics.expected_calibration_error, debiased=True),
    "mce": metrics.maximum_calibration_error,
}
METRIC_NAMES = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "nll": "NLL",
    "brier": "Brier score",
    "ece": "ECE, positive class",
    "ece_top": "ECE, top label",
    "ece_equal_mass": "ECE, equal-mass bins",
    "ece_debiased": "ECE, debiased",
    "mce": "MCE",
}


def _all_metrics(probs: Array, labels: Array, weights: Array | None = None) -> Array:
    return jnp.stack([metric(probs, labels, weights=weights) for metric in _METRICS.values()])


@tuned_jit()
def _score(key: Array, probs: Array, labels: Array, groups: Array) -> tuple[Array, Array, Array]:
    """The metrics, their resamples, and the ECE of a perfect model."""
    bootstrap_key, perfect_key = jax.random.split(key)
    resampled = metrics.bootstrap(bootstrap_key, _all_metrics, probs, labels, groups=groups)
    perfect = metrics.perfect_calibration_error(perfect_key, probs)
    return _all_metrics(probs, labels), resampled, perfect


def evaluate(
    run: Run, data: Dataset, *, samples: int | None = None, seed: int = 0
) -> dict[str, Any]:
    """What `uajax evaluate --json` prints; `docs/commands.md` lists the keys."""
    data, labels = data.labelled()
    return assess(run, data, labels, run.predict(data, samples=samples, seed=seed), seed)


def assess(
    run: Run, data: Dataset, labels: np.ndarray, prediction: Prediction, seed: int
) -> dict[str, Any]:
    """`evaluate`, for a prediction that is already made."""
    overlap = _training_overlap(run, data)
    probs, y = prediction.mean, labels.astype(np.float32)
    groups = np.unique(data.subject_ids, return_inverse=True)[1]
    scored = _score(seed_key(seed), probs, y, groups)
    values, resampled, perfect = (np.array(part, float) for part in scored)
    if y.min() == y.max():
        warn(f"{data.source}: all {len(y)} labels are {y[0]:g}; AUROC and AUPRC need both classes")
        values[:2] = resampled[:, :2] = math.nan
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all-NaN columns
        # Resampling adds noise to the bins, which can only raise a calibration error.
        binned = [name.startswith(("ece", "mce")) for name in _METRICS]
        resampled -= np.where(binned, resampled.mean(axis=0) - values, 0)
        intervals = np.nanquantile(np.maximum(resampled, 0), [0.025, 0.975], axis=0).T
    result = {
        "task": run.task,
        "n": len(y),
        "positives": int(y.sum()),
        "training_overlap": overlap,
        **dict(zip(_METRICS, values.tolist(), strict=True)),
        "ece_if_perfect": float(perfect),
        "intervals": dict(zip(_METRICS, intervals.tolist(), strict=True)),
        "decisions": {
            "score": run.rule.score,
            "aurc": risk_coverage(prediction, y, score=run.rule.score).area,
            **summarise(run.rule(prediction), y),
        },
    }
    if run.conformal is not None:
        result["conformal"] = _conformal(conformal_sets(probs, run.conformal), y.astype(int))
    return result


def _conformal(sets: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    covered = sets[np.arange(len(y)), y]
    return {
        "coverage": float(covered.mean()),
        "mean_size": float(sets.sum(axis=1).mean()),
        "by_class": {str(c): float(covered[y == c].mean()) for c in np.unique(y)},
    }


def _training_overlap(run: Run, data: Dataset) -> int:
    subjects = run.provenance.get("subjects", {})
    used = {*subjects.get("fitted", ()), *subjects.get("holdout", ())}
    if overlap := sum(subject in used for subject in data.subject_ids):
        warn(
            f"{data.source}: {overlap} of {len(data)} cases are of subjects that this run used in "
            "training, so the figures are too good; evaluate on other subjects"
        )
    return overlap
