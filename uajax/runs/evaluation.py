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
from uajax._runtime.compiling import tuned_jit
from uajax.data.dataset import Dataset
from uajax.decisions import risk_coverage
from uajax.errors import warn
from uajax.runs.outcomes import Outcome, binary
from uajax.runs.outcomes.multilabel import Multilabel, for_each_label
from uajax.runs.rows import Rows
from uajax.runs.run import Run, seed_key
from uajax.types import Prediction

_MANY_ROWS = 20_000


@tuned_jit("kind", "names", "resamples")
def score(
    key: Array,
    scored: Array,
    labels: Array,
    groups: Array,
    member: Array | None = None,
    *,
    kind: type[Outcome],
    names: Sequence[str],
    resamples: int,
) -> tuple[Array, Array]:
    """The named metrics and their bootstrap resamples, among the `member` rows if given. Those
    are weights, so that groups of any size share one compilation."""

    def all_metrics(scored: Array, labels: Array, weights: Any = None) -> Array:
        if member is not None:
            weights = member.astype(scored.dtype) * (1 if weights is None else weights)
        return jnp.stack([kind.metrics[n].function(scored, labels, weights=weights) for n in names])

    values = all_metrics(scored, labels)
    if not resamples:
        return values, values[None]
    options: dict[str, Any] = {"groups": groups, "resamples": resamples}
    return values, metrics.bootstrap(key, all_metrics, scored, labels, **options)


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
    options = {
        "kind": type(outcome),
        "names": names,
        "resamples": 1024 if len(y) <= _MANY_ROWS else 256,
    }
    values, resampled = (np.array(a, float) for a in score(key, scored, y, groups, **options))
    if outcome.kind == "binary" and y.min() == y.max():
        warn(f"{data.source}: all {len(y)} labels are {y[0]:g}; AUROC and AUPRC need both classes")
        values[:2] = resampled[:, :2] = math.nan
    cells = outcome.cells(prediction, rows.labels)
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
            "aurc": risk_coverage(cells.prediction, cells.labels, score=run.rule.score).area,
            **outcome.summarise(run.rule(cells.prediction), cells),
        },
    }
    if outcome.kind == "binary":
        result |= {"positives": int(y.sum()), "ece_if_perfect": float(_perfect(key, scored))}
    if outcome.kind == "multilabel":
        each = np.array(_by_label(scored, y), float).T.tolist()
        result["by_label"] = {
            label: dict(zip(names, own, strict=True))
            for label, own in zip(outcome.names, each, strict=True)
        }
    if run.conformal is not None and (sets := outcome.set_figures(cells, run.conformal)):
        result["conformal"] = sets
    return result


_perfect = tuned_jit()(metrics.perfect_calibration_error)


@tuned_jit()
def _by_label(probs: Array, labels: Array) -> Array:
    return jnp.stack([for_each_label(binary.METRICS[n], probs, labels) for n in Multilabel.metrics])


def _training_overlap(run: Run, data: Dataset) -> int:
    subjects = run.provenance.get("subjects", {})
    used = {*subjects.get("fitted", ()), *subjects.get("holdout", ())}
    if overlap := sum(subject in used for subject in data.subject_ids):
        warn(
            f"{data.source}: {overlap} of {len(data)} cases have the id of a subject that this run "
            "used in training. If they are the same, the figures are too good; evaluate on others"
        )
    return overlap
