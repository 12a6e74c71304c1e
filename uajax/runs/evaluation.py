"""`evaluate`: a run's metrics on labelled data, with bootstrap intervals."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from uajax import metrics
from uajax._runtime.batching import take
from uajax._runtime.compiling import tuned
from uajax.data.dataset import Dataset
from uajax.decisions import risk_coverage
from uajax.errors import warn
from uajax.runs.outcomes.base import Outcome
from uajax.runs.rows import Rows
from uajax.runs.run import Run, seed_key
from uajax.types import Prediction

_MANY_ROWS = 20_000


def score(
    key: Array,
    outcome: Outcome,
    names: tuple[str, ...],
    scored: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    member: np.ndarray | None = None,
    *,
    resamples: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The named metrics and their bootstrap resamples, among the `member` rows if given. Those
    are weights, so that groups of any size share one compilation."""
    functions = tuple(outcome.metrics[name].function for name in names)
    kernel = tuned(_score, functions=functions, resamples=resamples)
    values, resampled = kernel(key, scored, labels, groups, member)
    return np.array(values, float), np.array(resampled, float)


def _score(
    key: Array,
    scored: Array,
    labels: Array,
    groups: Array,
    member: Array | None,
    *,
    functions: Sequence[metrics.MetricFunction],
    resamples: int,
) -> tuple[Array, Array]:
    def together(scored: Array, labels: Array, weights: Array | None = None) -> Array:
        if member is not None:
            weights = member.astype(scored.dtype) * (1 if weights is None else weights)
        return jnp.stack([function(scored, labels, weights=weights) for function in functions])

    values = together(scored, labels)
    if not resamples:
        return values, values[None]
    drawn = metrics.bootstrap(key, together, scored, labels, groups=groups, resamples=resamples)
    return values, drawn


def intervals(names: Sequence[str], values: np.ndarray, resampled: np.ndarray) -> np.ndarray:
    """[metrics, 2]: 95% percentile intervals."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all-NaN columns
        # Resampling adds noise to the bins, which can only raise a calibration error.
        recentred = np.maximum(resampled - np.nanmean(resampled, axis=0) + values, 0)
        binned = [name.startswith(("ece", "mce")) for name in names]
        return np.nanquantile(np.where(binned, recentred, resampled), [0.025, 0.975], axis=0).T


def evaluate(
    run: Run, data: Dataset, *, samples: int | None = None, seed: int = 0, **options: Any
) -> dict[str, Any]:
    """What `uajax evaluate --json` prints; `docs/commands.md` lists the keys.

    Options go to `uajax.predict`.
    """
    data = data.labelled()[0]
    rows = run.rows(data)
    prediction = run.predict(data, samples=samples, seed=seed, **options)
    return assess(run, data, *labelled_rows(prediction, rows), seed)


def labelled_rows(prediction: Prediction, rows: Rows) -> tuple[Prediction, Rows]:
    """Those with any known label."""
    known = ~np.isnan(rows.labels).reshape(len(rows.case), -1).all(axis=1)
    return take((prediction, rows), known)


def assess(
    run: Run, data: Dataset, prediction: Prediction, rows: Rows, seed: int
) -> dict[str, Any]:
    """`evaluate`, for labelled rows whose prediction is already made."""
    outcome, y, key = run.outcome, rows.labels.astype(np.float32), seed_key(seed)
    names, scored = tuple(outcome.metrics), outcome.scored(prediction, run.conformal)
    groups = np.unique(data.subject_ids[rows.case], return_inverse=True)[1]
    resamples = 1024 if len(y) <= _MANY_ROWS else 256
    values, resampled = score(key, outcome, names, scored, y, groups, resamples=resamples)
    undefined = np.isin(names, outcome.undefined_metrics(y, data))
    values[undefined] = resampled[:, undefined] = math.nan
    answers = outcome.answers(prediction, rows.labels)
    result = {
        "task": run.task,
        "outcome": outcome.kind,
        "n": len(y),
        "cases": len(np.unique(rows.case)),
        "training_overlap": _training_overlap(run, data),
        **dict(zip(names, values.tolist(), strict=True)),
        "intervals": dict(zip(names, intervals(names, values, resampled).tolist(), strict=True)),
        "uncertainty": {
            name: float(np.mean(getattr(prediction, name)))
            for name in ("std", "aleatoric", "epistemic", "sigma")
        },
        "decisions": {
            "score": run.rule.score,
            "aurc": risk_coverage(answers.prediction, answers.labels, score=run.rule.score).area,
            **outcome.summarise(run.rule(answers.prediction), answers),
        },
        **outcome.more_figures(key, scored, y),
    }
    if run.conformal is not None and (sets := outcome.set_figures(answers, run.conformal)):
        result["conformal"] = sets
    return result


def _training_overlap(run: Run, data: Dataset) -> int:
    subjects = run.provenance.get("subjects", {})
    used = {*subjects.get("fitted", ()), *subjects.get("holdout", ())}
    if overlap := sum(subject in used for subject in data.subject_ids):
        warn(
            f"{data.source}: {overlap} of {len(data)} cases have the id of a subject that this run "
            "used in training. If they are the same, the figures are too good; evaluate on others"
        )
    return overlap
