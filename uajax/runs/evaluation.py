"""`evaluate`: a run's metrics on labelled data, with bootstrap intervals."""

import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from uajax._runtime.batching import as_batch, size, take
from uajax.data.dataset import Dataset, Events
from uajax.decisions import risk_coverage
from uajax.errors import UajaxError, warn
from uajax.inference.contract import resolve
from uajax.likelihoods import Bernoulli
from uajax.runs.rows import Rows, rows_first
from uajax.runs.run import Run, checked_run, seed_key
from uajax.runs.scoring import score
from uajax.training.arrays import check_cases
from uajax.types import Batch, Prediction

_MANY_ROWS = 20_000


def evaluate(
    run: Run, data: Dataset | Batch, *, samples: int | None = None, seed: int = 0, **options: Any
) -> dict[str, Any]:
    """What `uajax evaluate --json` prints; `docs/commands.md` lists the keys.

    `data` is a `Dataset`, or a `Batch` with labels. Options go to `uajax.predict`.
    """
    run, data, whole, rows = predict_labelled(run, data, samples=samples, seed=seed, **options)
    return assess(run, data, *labelled_rows(whole, rows), seed)


def predict_labelled(
    run: Run, data: Dataset | Batch, **options: Any
) -> tuple[Run, Dataset, Prediction, Rows]:
    """The labelled cases, their prediction and its rows. A `Batch` becomes a dataset without
    measurements, and its run learns how many logits it has."""
    if isinstance(data, Dataset):
        rows = checked_run(run).rows(data := data.labelled()[0])
        return run, data, run.predict(data, **options), rows
    batch, model = jax.device_get(as_batch(data)), resolve(checked_run(run).model)
    check_cases(run.model, batch, run.likelihood or Bernoulli(), is_all=False)
    if batch.weights is not None and np.ptp(batch.weights):
        warn("every case counts alike in these metrics, whatever Batch.weights says")
    prediction, case = run.predict(batch, **options), np.arange(size(batch))
    labels = np.where(True if batch.label_mask is None else batch.label_mask, batch.y, np.nan)
    subjects = None if batch.subjects is None else batch.subjects.astype(str)
    data = Dataset(case.astype(str), (), Events(*np.zeros((4, 0), int)), subjects=subjects)
    if model.per_step:
        real = np.ones(labels.shape[:2], bool) if batch.mask is None else batch.mask.astype(bool)
        prediction, labels, case = rows_first(prediction, real), labels[real], real.nonzero()[0]
    if prediction.mean.ndim > 1:
        run = replace(run, outputs=prediction.mean.shape[1])
    if labels.shape != (shape := prediction.mean.shape[: 1 + run.outcome.several_labels]):
        raise UajaxError(f"the labels have shape {labels.shape}; the prediction needs {shape}")
    return run, data, prediction, Rows(case, None, labels)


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
    values, ends = score(key, outcome, names, scored, y, groups, resamples=resamples)
    undefined = np.isin(names, outcome.undefined_metrics(y, data))
    values[undefined] = ends[undefined] = math.nan
    answers = outcome.answers(prediction, rows.labels)
    result = {
        "task": run.task,
        "outcome": outcome.kind,
        "n": len(y),
        "cases": len(np.unique(rows.case)),
        "training_overlap": _training_overlap(run, data),
        **dict(zip(names, values.tolist(), strict=True)),
        "intervals": dict(zip(names, ends.tolist(), strict=True)),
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
