"""A run's predictions as a table."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uajax._runtime.files import write_csv
from uajax.data.dataset import Dataset
from uajax.runs.run import Run
from uajax.runs.sharded import unusual_names
from uajax.types import Prediction


def write_predictions(
    path: Path, run: Run, data: Dataset, prediction: Prediction, **options: Any
) -> int:
    """Write a row for each answer, and count the rows."""
    return write_columns(path, prediction_columns(run, data, prediction, **options))


def write_columns(path: Path, columns: Mapping[str, np.ndarray]) -> int:
    """Write columns of one length, and count the rows."""
    write_csv(path, list(columns), zip(*(own.tolist() for own in columns.values()), strict=True))
    return len(columns["id"])


def prediction_columns(
    run: Run,
    data: Dataset,
    prediction: Prediction,
    *,
    sigma: bool = False,
    precision: float | None = None,
    labels: bool = False,
    unusual: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Those that `docs/commands.md` describes, with a row for each answer.

    `unusual` gives the `unusual_names` of cases whose measurements `data` does not hold.
    """
    rows, made = run.rows(data), run.rule(prediction)
    columns = {"id": data.ids[rows.case]} | ({} if rows.time is None else {"time": rows.time})
    if made.ndim > 1:
        columns["label"] = np.broadcast_to(run.outcome.names, made.shape)
    columns |= run.outcome.columns(prediction, made, run.conformal)
    columns |= run.outcome.case_columns(data, prediction)
    if sigma:
        columns["sigma"] = prediction.sigma
    if precision is not None:
        error = prediction.standard_error
        columns["standard_error"] = error.max(axis=1) if error.ndim > made.ndim else error
        columns["samples_needed"] = prediction.samples_needed(precision).astype(str)
    columns |= run.outcome.doubt_columns(prediction)
    if (texts := unusual_names(run, data) if unusual is None else unusual) is not None:
        columns["unusual"] = texts[rows.case]
    if (point := run.rule.operating_point) is not None:
        columns["alert"] = (prediction.mean >= point).astype(int)
    if labels:
        unknown = np.full(made.shape, np.nan)
        columns |= run.outcome.label_columns(unknown if rows.labels is None else rows.labels)
    shape = (len(made), made[0].size)
    return {k: np.broadcast_to(c.reshape(len(c), -1), shape).ravel() for k, c in columns.items()}
