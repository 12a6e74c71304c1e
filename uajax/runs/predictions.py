"""A run's predictions as a table."""

from pathlib import Path

import numpy as np

from uajax._runtime.files import write_csv
from uajax.data.dataset import Dataset
from uajax.runs.run import Run
from uajax.types import Prediction


def write_predictions(
    path: Path,
    run: Run,
    data: Dataset,
    prediction: Prediction,
    *,
    sigma: bool = False,
    precision: float | None = None,
) -> int:
    """Write a row for each answer, and count the rows.

    `docs/commands.md` describes the columns.
    """
    rows, made = run.rows(data), run.rule(prediction)
    columns = {"id": data.ids[rows.case]} | ({} if rows.time is None else {"time": rows.time})
    if made.ndim > 1:
        columns["label"] = np.broadcast_to(run.outcome.names, made.shape)
    columns |= run.outcome.columns(prediction, made, run.conformal)
    if sigma:
        columns["sigma"] = prediction.sigma
    if precision is not None:
        error = prediction.standard_error
        columns["standard_error"] = error.max(axis=1) if error.ndim > made.ndim else error
        columns["samples_needed"] = prediction.samples_needed(precision).astype(str)
    columns |= run.outcome.doubt_columns(prediction)
    if run.preprocessor and (medians := run.preprocessor.unusual(data)) is not None:
        names = np.array(list(run.preprocessor.scales))
        texts = np.array(["; ".join(names[~np.isnan(own)]) for own in medians])
        columns["unusual"] = texts[rows.case]
    flat = [
        np.broadcast_to(c.reshape(len(c), -1), (len(c), made[0].size)) for c in columns.values()
    ]
    write_csv(path, list(columns), zip(*(c.ravel().tolist() for c in flat), strict=True))
    return made.size
