"""A run's predictions as a table."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uajax._runtime.files import write_csv
from uajax.data.dataset import Dataset
from uajax.runs.judged import decided
from uajax.runs.remarks import Remarks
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
    write_csv(
        path, list(columns), zip(*(column.tolist() for column in columns.values()), strict=True)
    )
    return len(columns["id"])


def prediction_columns(
    run: Run,
    data: Dataset,
    prediction: Prediction,
    *,
    sigma: bool = False,
    precision: float | None = None,
    labels: bool = False,
    remarks: Remarks | None = None,
    unusual: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Those that `docs/commands.md` describes, with a row for each answer.

    `remarks` and `unusual` are for cases whose measurements `data` does not hold.
    """
    rows, (made, reasons, notes) = run.rows(data), decided(run, remarks or data, prediction)
    shape = (len(made), made[0].size)
    keys = {"id": data.ids[rows.case]} | ({} if rows.time is None else {"time": rows.time})
    if made.ndim > 1:
        keys["label"] = np.broadcast_to(run.outcome.names, made.shape)
    columns = run.outcome.columns(prediction, made, run.conformal)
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
    points = run.rule.turning_points
    if run.rule.operating_point is not None or (run.settings and run.settings.has_operating_point):
        columns["alert"] = run.rule.leaning(prediction)
    if data.unanswered is not None:
        columns = _blanked(columns, data.unanswered[rows.case] != "")
    if len(points):
        thresholds = run.outcome.threshold_columns(points).items()
        columns |= {name: np.broadcast_to(column, made.shape) for name, column in thresholds}
    columns |= {"reason": reasons, "note": notes}
    if labels:
        unknown = np.full(made.shape, np.nan)
        columns |= run.outcome.label_columns(unknown if rows.labels is None else rows.labels)
    return {
        name: np.broadcast_to(column.reshape(len(column), -1), shape).ravel()
        for name, column in (keys | columns).items()
    }


def _blanked(columns: dict[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    """With only the decision in these rows: the model is not for such cases, so no figure holds."""
    blanked = {}
    for name, column in columns.items():
        blank = "" if column.dtype.kind in "UO" else np.nan
        where = rows.reshape(-1, *(1,) * (column.ndim - 1))
        blanked[name] = column if name == "decision" else np.where(where, blank, column)
    return blanked
