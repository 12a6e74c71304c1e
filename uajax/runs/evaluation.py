"""`evaluate`: a run's metrics on labelled data, with bootstrap intervals."""

import math
from typing import Any

import numpy as np

from uajax._runtime.batching import take
from uajax.data.dataset import Dataset
from uajax.decisions import risk_coverage
from uajax.errors import warn
from uajax.runs.rows import Rows
from uajax.runs.run import Run, seed_key
from uajax.runs.scoring import score
from uajax.types import Prediction

_MANY_ROWS = 20_000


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
