"""`evaluate`: a run's metrics on labelled data, with bootstrap intervals."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from uajax._runtime.batching import as_batch, size, take
from uajax.core.cases import check_cases
from uajax.core.contract import resolve
from uajax.data.dataset import Dataset, Events
from uajax.data.sharded.source import Shards
from uajax.decisions import risk_coverage
from uajax.errors import UajaxError, warn
from uajax.likelihoods import Bernoulli
from uajax.runs.deciding import warn_if_silent
from uajax.runs.judged import Judged
from uajax.runs.measures.alerts import by_stay, summarise_stays
from uajax.runs.remarks import Remarks
from uajax.runs.rows import Rows, rows_first
from uajax.runs.run import Run, checked_run, seed_key
from uajax.runs.scoring import score, tail
from uajax.runs.sharded import predict_shards
from uajax.types import Batch, Prediction

_MANY_ROWS = 20_000


def evaluate(
    run: Run,
    data: Dataset | Batch | Shards,
    *,
    samples: int | None = None,
    seed: int = 0,
    **options: Any,
) -> dict[str, Any]:
    """What `uajax evaluate --json` prints; `docs/commands.md` lists the keys.

    `data` is a `Dataset`, `data.shards`, or a `Batch` with labels. Options go to `uajax.predict`.
    """
    options |= {"samples": samples, "seed": seed}
    if not isinstance(data, Shards):
        return assess(*predict_labelled(run, data, **options), seed)
    cases, prediction, remarks, _ = predict_shards(checked_run(run), data, **options)
    labelled = cases.labelled()[0]
    kept = np.isin(cases.ids, labelled.ids)[run.rows(cases).case]
    prediction, remarks = take((prediction._replace(logits=None, weights=None), remarks), kept)
    return assess(run, labelled, prediction, run.rows(labelled), seed, remarks)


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
    time = real.nonzero()[1].astype(float) if model.per_step else None
    if prediction.mean.ndim > 1:
        run = replace(run, outputs=prediction.mean.shape[1])
    if labels.shape != (shape := prediction.mean.shape[: 1 + run.outcome.several_labels]):
        raise UajaxError(f"the labels have shape {labels.shape}; the prediction needs {shape}")
    return run, data, prediction, Rows(case, time, labels)


def assess(
    run: Run,
    data: Dataset,
    prediction: Prediction,
    rows: Rows,
    seed: int,
    remarks: Remarks | None = None,
) -> dict[str, Any]:
    """`evaluate`, for rows whose prediction is already made. `remarks` are for cases whose
    measurements `data` does not hold."""
    judged, outcome = Judged.of(run, prediction, rows, remarks or data), run.outcome
    result = figures(run, data, judged, seed) | {"training_overlap": training_overlap(run, data)}
    answers = outcome.answers(judged.prediction, judged.rows.labels)
    if run.conformal is not None and (sets := outcome.set_figures(answers, run.conformal)):
        result["conformal"] = sets
    warn_if_silent(run, judged.made)
    return result


def bootstrap_options(data: Dataset, rows: Rows) -> dict[str, Any]:
    """The labels, subjects and number of resamples that `score` takes for these rows."""
    return {
        "labels": rows.labels.astype(np.float32),
        "groups": np.unique(data.subject_ids[rows.case], return_inverse=True)[1],
        "resamples": 1024 if len(rows.case) <= _MANY_ROWS else 256,
    }


def figures(
    run: Run,
    data: Dataset,
    judged: Judged,
    seed: int,
    widening: float = 1.0,
    peers: Mapping[str, np.ndarray] = {},
) -> dict[str, Any]:
    """Those of an evaluation that rows of several runs have too. `run` is any one of them."""
    outcome, (prediction, rows, made, scored, *_), key = run.outcome, judged, seed_key(seed)
    options, found = bootstrap_options(data, rows), dict[str, list[float]]()
    for names, inputs in ((outcome.metrics, scored), (outcome.clinical, None)):
        if names:
            inputs = judged.at_threshold if inputs is None else inputs
            values, ends = score(key, outcome, tuple(names), inputs, widening=widening, **options)
            found |= dict(zip(names, np.c_[values, ends].tolist(), strict=True))
    found |= dict.fromkeys(outcome.undefined_metrics(options["labels"], data), [math.nan] * 3)
    if outcome.clinical and rows.time is not None:
        stays = by_stay(rows.case, rows.time, scored >= judged.threshold, rows.labels)
        subjects = data.subject_ids[np.unique(rows.case)]
        found |= {
            name: list(figure) for name, figure in summarise_stays(seed, stays, subjects).items()
        }
    answers, area = outcome.answers(prediction, rows.labels), math.nan
    if run.rule.operating_point is None:
        by: dict[str, Any] = {"score": run.rule.score, "points": answers.points(run.rule.points)}
        area = risk_coverage(answers.prediction, answers.labels, **by).area
    reasons = Counter(reason for reason in answers.of(judged.reasons).tolist() if reason)
    labels, groups = options["labels"], options["groups"]
    beyond = tail(widening, outcome.telling_subjects(scored, labels, groups))
    return {
        "task": run.task,
        "outcome": outcome.kind,
        "n": len(rows.case),
        "cases": len(np.unique(rows.case)),
        **({"threshold": float(np.median(judged.threshold))} if outcome.clinical else {}),
        **{name: summary[0] for name, summary in found.items()},
        "intervals": {name: summary[1:] for name, summary in found.items()},
        "uncertainty": {
            name: float(np.mean(getattr(prediction, name)))
            for name in ("std", "aleatoric", "epistemic", "sigma")
        },
        "decisions": {
            "score": run.rule.score,
            "thresholds": [float(point) for point in run.rule.turning_points],
            "aurc": area,
            "reasons": dict(reasons.most_common()),
            **outcome.summarise(answers.of(made), answers),
        },
        **outcome.more_figures(key, scored, labels),
        **outcome.breakdown(key, prediction, peers, labels, groups, beyond),
    }


def training_overlap(run: Run, data: Dataset) -> int | None:
    """How many of the cases are of subjects that the run was fitted on, which it warns of. None if
    it was trained on a dataset, and came without its subjects."""
    subjects = run.provenance.get("subjects", {})
    if not subjects and "data_sha256" in run.provenance:
        return None
    used = {own for name in ("fitted", "holdout", "recalibrated") for own in subjects.get(name, ())}
    if overlap := sum(subject in used for subject in data.subject_ids):
        warn(
            f"{data.source}: {overlap} of {len(data)} cases have the id of a subject that this run "
            "used in training. If they are the same, the figures are too good; evaluate on others"
        )
    return overlap
