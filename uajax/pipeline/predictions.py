"""A run's predictions as a table."""

from pathlib import Path
from typing import Any

from uajax.calibration import conformal_sets
from uajax.data.dataset import Dataset
from uajax.decisions import UNKNOWN
from uajax.files import write_csv
from uajax.run import Run
from uajax.types import Prediction


def write_predictions(
    path: Path, run: Run, data: Dataset, prediction: Prediction, *, sigma: bool = False
) -> None:
    """Write a row for each case; `docs/commands.md` describes the columns."""
    columns: dict[str, Any] = {
        "id": data.ids.tolist(),
        "probability": prediction.mean,
        "std": prediction.std,
        "aleatoric": prediction.aleatoric,
        "epistemic": prediction.epistemic,
        "decision": ["unknown" if d == UNKNOWN else str(d) for d in run.rule(prediction)],
    }
    if run.conformal is not None:
        sets = conformal_sets(prediction.mean, run.conformal)
        columns["set"] = ["{" + " ".join(map(str, row.nonzero()[0])) + "}" for row in sets]
    if sigma:
        columns["sigma"] = prediction.sigma
    write_csv(path, list(columns), zip(*columns.values(), strict=True))
