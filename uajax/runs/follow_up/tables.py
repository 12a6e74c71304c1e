"""The tables of a time to an event."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from uajax._runtime.files import write_csv
from uajax.data.dataset import Dataset
from uajax.runs.folder import OF_CAUSES
from uajax.runs.follow_up.curves import Curve, risk_curves
from uajax.runs.follow_up.ratios import Row
from uajax.runs.judged import Judged
from uajax.runs.outcomes.base import OURS
from uajax.runs.outcomes.survival import Survival


def write_tables(
    folder: Path, outcome: Survival, data: Dataset, judged: Judged, result: Mapping[str, Any]
) -> None:
    """Write a cross-validation's tables, but for any that would have no row."""
    curves = _curve_rows(risk_curves(outcome, judged, data), outcome.curve_times)
    tables = (_metric_rows(result["causes"]), curves, result["hazard_ratios"])
    for name, rows in zip(OF_CAUSES, tables, strict=True):
        write_rows(folder / name, rows)


def write_rows(path: Path, rows: Iterable[Mapping[str, str | float | None]]) -> None:
    """Write a table, if it has a row."""
    if rows := list(rows):
        write_csv(path, list(rows[0]), [list(row.values()) for row in rows])


def _metric_rows(causes: Mapping[str, Any]) -> Iterator[Row]:
    """One for each model, cause, landmark, horizon and metric in an evaluation's `causes`."""
    for cause, found in causes.items():
        for cell in found["table"]:
            place = {name: cell[name] for name in ("landmark", "horizon", "n", "positives")}
            models = {OURS: cell}
            for name, scores in cell.get("baselines", {}).items():
                models |= {name: scores, f"{OURS} - {name}": scores["difference"]}
            for model, scores in models.items():
                for metric, (low, high) in scores["intervals"].items():
                    figures = {"metric": metric, "value": scores[metric], "low": low, "high": high}
                    yield {"model": model, "cause": cause, **place, **figures}


def _curve_rows(curves: Sequence[Curve], times: np.ndarray) -> Iterator[Row]:
    """One for each point of each curve."""
    for curve in curves:
        for time, predicted, observed in zip(times, curve.predicted, curve.observed, strict=True):
            yield {**curve._asdict(), "time": time, "predicted": predicted, "observed": observed}
