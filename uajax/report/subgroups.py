"""A model's figures within groups of cases that share a static value."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from uajax._runtime.batching import take
from uajax.data.dataset import Dataset
from uajax.data.descriptors import known
from uajax.runs.evaluation import labelled_rows
from uajax.runs.run import Run, seed_key
from uajax.runs.scoring import score
from uajax.types import Prediction

SMALLEST = 20
_RESAMPLES = 256


def subgroups(
    run: Run, data: Dataset, prediction: Prediction, *, seed: int = 0
) -> list[dict[str, Any]]:
    """A row for each category, and each third of each number, among the static inputs.

    `score` is the AUROC or MAE, and `calibration` the ECE or the intervals' coverage. A group of
    fewer than 20 cases is left out: its figures would say little of the model and much of its
    patients.
    """
    outcome, (prediction, rows) = run.outcome, labelled_rows(prediction, run.rows(data))
    subjects = np.unique(data.subject_ids[rows.case], return_inverse=True)[1]
    arrays = (outcome.scored(prediction, run.conformal), rows.labels.astype(np.float32), subjects)
    answers, groups = outcome.answers(prediction, rows.labels), []
    for name, cases in _groups(data):
        member = cases[rows.case]
        if (count := len(np.unique(rows.case[member]))) < SMALLEST:
            continue
        values, ends = score(
            seed_key(seed), outcome, outcome.headline, *arrays, member, resamples=_RESAMPLES
        )
        own = take(answers, member[answers.rows])
        groups.append(
            {
                "name": name,
                **outcome.summarise(run.rule(own.prediction), own),
                "n": count,
                "observed": float(own.labels.mean()) if outcome.has_mean else None,
                "predicted": float(own.prediction.mean.mean()) if outcome.has_mean else None,
                "score": float(values[0]),
                "interval": ends[0].tolist(),
                "calibration": float(values[1]),
            }
        )
    return groups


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
