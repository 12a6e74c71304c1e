"""A model's figures within groups of cases that share a static value."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from uajax._runtime.batching import take
from uajax.data.dataset import Dataset
from uajax.data.descriptors import known
from uajax.runs.evaluation import bootstrap_options
from uajax.runs.judged import Judged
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
    patients. For a binary outcome, `missed_positives` is the share of its `positives` that were
    answered 0.
    """
    return subgroups_of(run, data, Judged.of(run, prediction, run.rows(data), data), seed)


def subgroups_of(run: Run, data: Dataset, judged: Judged, seed: int) -> list[dict[str, Any]]:
    """`subgroups`, for rows that may be of several runs."""
    outcome, rows = run.outcome, judged.rows
    options: dict[str, Any] = bootstrap_options(data, rows) | {"resamples": _RESAMPLES}
    answers, groups = outcome.answers(judged.prediction, rows.labels), []
    for name, cases in _groups(data):
        member = cases[rows.case]
        of_group = take(answers, member[answers.rows])
        if (count := len(np.unique(rows.case[member]))) < SMALLEST or not len(of_group.rows):
            continue
        values, ends = score(
            seed_key(seed), outcome, outcome.headline, judged.scored, member=member, **options
        )
        means = [
            float(np.average(part, weights=of_group.weights)) if outcome.has_mean else None
            for part in (of_group.labels, of_group.prediction.mean)
        ]
        group = {"name": name, **outcome.summarise(of_group.of(judged.made), of_group), "n": count}
        group |= {"observed": means[0], "predicted": means[1], "score": float(values[0])}
        group |= {"interval": ends[0].tolist(), "calibration": float(values[1])}
        if "missed_positives" in group:  # whose steps are not independent, so cases are counted
            group["positives"] = len(np.unique(rows.case[of_group.rows[of_group.labels == 1]]))
        groups.append(group)
    return groups


def _groups(data: Dataset) -> Iterator[tuple[str, np.ndarray]]:
    for name, column in data.static.items():
        has = known(column)
        if not has.any():
            continue
        values = np.unique(column[has])
        if column.dtype.kind == "U" or len(values) <= 3:
            for value in values.tolist():
                yield f"{name} = {data.category_name(name, value)}", column == value
        else:
            cuts = np.unique(np.quantile(column[has], [1 / 3, 2 / 3], method="nearest"))
            yield f"{name} ≤ {cuts[0]:.4g}", column <= cuts[0]
            for low, high in pairwise(cuts):
                yield f"{low:.4g} < {name} ≤ {high:.4g}", (low < column) & (column <= high)
            yield f"{name} > {cuts[-1]:.4g}", column > cuts[-1]
        yield f"{name} unknown", ~has
