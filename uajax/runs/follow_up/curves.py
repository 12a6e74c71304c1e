"""Predicted against observed risk over time, in groups of like risk."""

from typing import NamedTuple

import numpy as np

from uajax._runtime.batching import take
from uajax.data.dataset import Dataset
from uajax.runs.judged import Judged
from uajax.runs.measures.censoring import FollowUp, masses
from uajax.runs.outcomes.survival import Survival
from uajax.runs.outcomes.survival_metrics import landmark_groups

_GROUPS = {1: ("all",), 2: ("lower half", "upper half"), 3: ("lowest", "middle", "highest")}
_SMALLEST = 20  # subjects in a group; fewer would say little of the model and much of them


class Curve(NamedTuple):
    """One cause's risk in one group, at the outcome's `curve_times`.

    Attributes:
        cause: its label.
        landmark: as `landmark_groups` names it.
        group: by the predicted risk at the horizon.
        cases: how many it has.
        predicted: their mean risk.
        observed: Aalen and Johansen's estimate; NaN past the end of their follow-up.
    """

    cause: str
    landmark: str
    group: str
    cases: int
    predicted: np.ndarray
    observed: np.ndarray


def aalen_johansen(cases: FollowUp, cause: int, times: np.ndarray) -> np.ndarray:
    """The observed risk of a cause by each time."""
    times, each = times[:, None] * (1 + 1e-6), masses(cases, np.ones((len(cases.time), 1)))[:, 0]
    risks = (cases.time <= times) @ (each * (cases.cause == cause))
    is_known = (times <= cases.time).any(axis=1) | (each @ (cases.cause > 0) > 0.9999)
    return np.where(is_known, risks, np.nan)


def risk_curves(outcome: Survival, judged: Judged, data: Dataset) -> list[Curve]:
    """For each cause and landmark."""
    risks, subjects = judged.prediction.risks, data.subject_ids[judged.rows.case]
    cases, curves = outcome.follow_up(judged.rows.labels), []
    for landmark, rows in landmark_groups(cases.landmark):
        names = _GROUPS.get(min(len(np.unique(subjects[rows])) // _SMALLEST, 3), ())
        for k, cause in enumerate(outcome.causes if names else ()):
            ranked = rows[np.argsort(risks[rows, 0, k, 0], kind="stable")]
            for name, members in zip(names, np.array_split(ranked, len(names)), strict=True):
                predicted = risks[members, len(outcome.horizons) :, k, 0].mean(axis=0)
                observed = aalen_johansen(take(cases, members), k + 1, outcome.curve_times)
                curves.append(Curve(cause, landmark, name, len(members), predicted, observed))
    return curves
