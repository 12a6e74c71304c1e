"""Predictions with all that their run made of them, row by row. Rows of several runs can be joined,
each with its own rule, as cross-validation needs."""

from typing import NamedTuple

import numpy as np

from uajax._runtime.batching import take
from uajax.runs.rows import Rows
from uajax.runs.run import Run
from uajax.types import Prediction

USUAL_THRESHOLD = 0.5


class Judged(NamedTuple):
    """Labelled rows.

    Attributes:
        prediction: the run's.
        rows: their cases, times and labels.
        made: its rule's decisions.
        scored: what the outcome's metrics are functions of.
        threshold: the risk at which a row raises an alert.
        ends: [N, 2], a real outcome's predictive intervals.
    """

    prediction: Prediction
    rows: Rows
    made: np.ndarray
    scored: np.ndarray
    threshold: np.ndarray
    ends: np.ndarray | None

    @classmethod
    def of(cls, run: Run, prediction: Prediction, rows: Rows) -> "Judged":
        """Those of the rows that have any known label."""
        known = ~np.isnan(rows.labels).reshape(len(rows.case), -1).all(axis=1)
        prediction, rows = take((prediction._replace(logits=None, weights=None), rows), known)
        threshold, outcome = run.rule.operating_point, run.outcome
        return cls(
            prediction,
            rows,
            run.rule(prediction),
            outcome.scored(prediction, run.conformal),
            np.full(len(rows.case), USUAL_THRESHOLD if threshold is None else threshold, "f4"),
            outcome.intervals(prediction, run.conformal),
        )

    @property
    def at_threshold(self) -> np.ndarray:
        """What the metrics of `measures/usefulness.py` are functions of."""
        return np.c_[self.scored, self.threshold].astype(np.float32)
