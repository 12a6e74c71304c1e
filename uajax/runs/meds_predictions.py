"""A run's predictions in the schema of the `meds-evaluation` package."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from uajax._runtime.files import write_atomically
from uajax.data.dataset import Dataset
from uajax.errors import UajaxError, name_some, warn
from uajax.runs.remarks import Remarks
from uajax.runs.run import Run
from uajax.types import Prediction


def write_meds_predictions(
    path: Path, run: Run, data: Dataset, prediction: Prediction, remarks: Remarks | None = None
) -> int:
    """Write a row for each subject and prediction time, and count the rows.

    The schema has no "I don't know", so each case is given the side of the threshold that it is on.
    A case whose data allows no answer is given nothing.
    """
    if run.outcome.kind != "binary" or run.rows(data).time is not None:
        raise UajaxError("MEDS holds one binary prediction for each case; write a .csv", path=path)
    probability = np.asarray(prediction.mean, np.float32)
    columns = _subjects_and_times(data, path)
    if data.labels is not None:
        labels = np.asarray(run.outcome.recode(data).labels)
        if unknown := np.isnan(labels).sum():
            warn(f"{path}: has no boolean_value, since {unknown} cases have no label")
        else:
            columns["boolean_value"] = pa.array(labels == 1)
    obstacle = (remarks or Remarks.of(run, data)).obstacle
    if (blank := obstacle != "").any():
        warn(
            f"{path}: {blank.sum()} cases have no prediction ({name_some(data.ids[blank])}); a "
            f".csv gives each one's reason, such as that {obstacle[blank][0]}"
        )
    columns["predicted_boolean_value"] = pa.array(run.rule.leaning(prediction) == 1, mask=blank)
    columns["predicted_boolean_probability"] = pa.array(probability, mask=blank)
    pq.write_table(pa.table(columns), buffer := pa.BufferOutputStream())
    write_atomically(path, buffer.getvalue().to_pybytes())
    return len(data)


def _subjects_and_times(data: Dataset, path: Path) -> dict[str, pa.Array]:
    times = [case.rpartition("@")[2] for case in data.ids.tolist()]
    try:
        return {
            "subject_id": pa.array(data.subject_ids).cast(pa.int64()),
            "prediction_time": pa.array(times).cast(pa.timestamp("us")),
        }
    except pa.ArrowInvalid as error:
        raise UajaxError(
            "MEDS needs whole numbers as subjects, and dates as prediction times; give --labels a "
            "table of subject_id and prediction_time, or write a .csv",
            path=path,
        ) from error
