"""Predictions with all that their run made of them, row by row. Rows of several runs can be joined,
each with its own rule, as cross-validation needs."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uajax._runtime.batching import take
from uajax.data.dataset import Dataset
from uajax.decisions import UNKNOWN
from uajax.runs.remarks import Remarks
from uajax.runs.rows import Rows
from uajax.types import Prediction

if TYPE_CHECKING:
    from uajax.runs.run import Run

USUAL_THRESHOLD = 0.5


class Decided(NamedTuple):
    """What becomes of each row of a prediction.

    Attributes:
        made: the final decisions, `UNKNOWN` where the rule or the case's data allows no answer.
        reasons: shaped like them: why there is no answer, as a clause that follows "because", and
            "" where there is one.
        notes: for each row, what else its reader must know, or "".
    """

    made: np.ndarray
    reasons: np.ndarray
    notes: np.ndarray


def decided(run: "Run", data: Dataset | Remarks, prediction: Prediction) -> Decided:
    """The final decisions on `run.predict(data)`. In place of the data, give its `Remarks` if the
    prediction has only some of its rows, or if its measurements are not at hand."""
    made = run.rule(prediction)
    if isinstance(data, Remarks):
        remarks = data
    elif run.preprocessor is None or not (data.variables or data.static):  # it came as arrays
        remarks = Remarks(*np.full((3, len(made)), "", object))
    else:
        remarks = Remarks.of(run, data)
    obstacle, caution = (
        texts.reshape(-1, *(1,) * (made.ndim - 1)) for texts in (remarks.obstacle, remarks.caution)
    )
    # A bound on errors is certified for the rule as it is.
    if np.any(caution != "") and not (run.settings and run.settings.bounds_errors):
        is_open = (obstacle == "") & run.rule.holds_another_answer(prediction)
        obstacle = np.where(is_open, caution, obstacle)
    reasons = np.full(made.shape, "", object)
    reasons[made == UNKNOWN] = _usual_reason(run)
    reasons[(made == UNKNOWN) & run.rule.hangs_on_doubted_readings(prediction)] = (
        "the answer depends on a reading that may be wrong"
    )
    reasons = np.where(obstacle == "", reasons, obstacle)
    notes = remarks.note
    if not len(run.rule.turning_points):  # a number has no threshold to lie on one side of
        notes = np.where(notes == "", remarks.caution, notes)
    return Decided(np.where(obstacle == "", made, UNKNOWN), reasons, notes)


def _usual_reason(run: "Run") -> str:
    if run.settings and run.settings.bounds_errors:
        return "an answer this unsure would break the bound on errors"
    if run.rule.score == "interval":
        return "its interval includes the threshold"
    if run.rule.score == "reach":
        return "its interval reaches too near the threshold, or across it"
    return f"the model is too unsure, by the score {run.rule.score}"


class Judged(NamedTuple):
    """Labelled rows.

    Attributes:
        prediction: the run's.
        rows: their cases, times and labels.
        made: the final decisions.
        scored: what the outcome's metrics are functions of.
        threshold: the risk at which a row raises an alert.
        ends: [N, 2], a real outcome's predictive intervals.
        reasons: as in `Decided`.
        notes: likewise.
    """

    prediction: Prediction
    rows: Rows
    made: np.ndarray
    scored: np.ndarray
    threshold: np.ndarray
    ends: np.ndarray | None
    reasons: np.ndarray
    notes: np.ndarray

    @classmethod
    def of(
        cls, run: "Run", prediction: Prediction, rows: Rows, data: Dataset | Remarks
    ) -> "Judged":
        """Those of the rows that have any known label. `data` is as for `decided`."""
        prediction = prediction._replace(logits=None, weights=None)
        known = ~np.isnan(rows.labels).reshape(len(rows.case), -1).all(axis=1)
        prediction, rows, final = take((prediction, rows, decided(run, data, prediction)), known)
        points, outcome = run.rule.turning_points, run.outcome
        return cls(
            prediction,
            rows,
            final.made,
            outcome.scored(prediction, run.conformal),
            np.full(len(rows.case), points[0] if len(points) == 1 else USUAL_THRESHOLD, "f4"),
            outcome.intervals(prediction, run.conformal),
            final.reasons,
            final.notes,
        )

    @property
    def at_threshold(self) -> np.ndarray:
        """What the metrics of `measures/usefulness.py` are functions of."""
        return np.c_[self.scored, self.threshold].astype(np.float32)
