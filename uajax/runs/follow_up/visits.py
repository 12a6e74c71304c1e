"""One subject's risk from visit to visit, and the inputs that moved it."""

from typing import NamedTuple

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.options import from_hours
from uajax.errors import UajaxError, name_some
from uajax.runs.follow_up.ratios import Row, survival_of
from uajax.runs.outcomes.survival import LANDMARK, Survival
from uajax.runs.run import Run

TIME = "(time since the start)"


class Visits(NamedTuple):
    """V visits, each predicted from what was known by then, and the I inputs.

    Attributes:
        outcome: the run's.
        subject: whose they are.
        cause: the one that is explained, counted from 0.
        times: [V], in the user's unit.
        risks: [V, causes, 3], by the horizon after each visit, with the ends of their intervals.
        inputs: their names.
        values: [V, I], the latest reading since the visit before, as text; "" if there was none.
        changes: [V, I], how far each contribution moved since the visit before, and at the first
            visit the contribution itself. They add up to the change in the log hazard.
    """

    outcome: Survival
    subject: str
    cause: int
    times: np.ndarray
    risks: np.ndarray
    inputs: tuple[str, ...]
    values: np.ndarray
    changes: np.ndarray

    def rows(self) -> list[Row]:
        """A row for each visit and input, the largest change first."""
        rows: list[Row] = []
        for v, time in enumerate(self.times):
            risk = dict(zip(("probability", "low", "high"), self.risks[v, self.cause], strict=True))
            for i in np.argsort(-np.abs(self.changes[v]), kind="stable"):
                seen = {"input": self.inputs[i], "value": self.values[v, i]}
                rows.append({"landmark": time, **risk, **seen, "change": self.changes[v, i]})
        return rows


def follow(
    run: Run, data: Dataset, subject: str, *, label: str | None, samples: int | None, seed: int
) -> Visits:
    """The subject's cases, in the order of their landmarks. `label` chooses the cause."""
    outcome = survival_of(run, "an explanation by visit")
    if not (cases := np.flatnonzero(data.subject_ids == str(subject))).size:
        ids = name_some(np.unique(data.subject_ids))
        raise UajaxError(f"no subject has the id {subject!r}; the ids are {ids}", path=data.source)
    if data.landmarks is None:
        raise UajaxError("has no landmarks; train with --landmark visits", path=data.source)
    cases = cases[np.argsort(data.landmarks[cases], kind="stable")]
    visits, landmarks = data.take(cases), data.landmarks[cases]
    risks = run.predict(visits, samples=samples, seed=seed).risks[:, 0]
    explained = run.explain(visits, label=label, samples=samples, seed=seed)
    values = _new_readings(visits, explained.features, np.diff(landmarks, prepend=-np.inf))
    statics = np.full((len(visits), len(explained.static)), "", object)
    statics[0] = [
        texts[0] * (name != LANDMARK)
        for name, texts in zip(explained.static, explained.static_texts, strict=True)
    ]
    return Visits(
        outcome,
        str(subject),
        outcome.position(label),
        from_hours(landmarks, data.time_unit),
        risks,
        tuple(TIME if name == LANDMARK else name for name in explained.titles),
        np.c_[values, statics],
        np.diff(explained.totals, axis=0, prepend=0),
    )


def _new_readings(data: Dataset, names: tuple[str, ...], gaps: np.ndarray) -> np.ndarray:
    """[cases, variables]: each one's latest reading within so many hours before the landmark."""
    values = np.full((len(data), len(names)), "", object)
    events = data.events.where(data.events.time > 1e-6 - gaps[data.events.case])
    for case, _, variable, value in zip(*events.where(np.argsort(events.time)), strict=True):
        if (name := data.variables[variable]) in names:
            values[case, names.index(name)] = f"{value:.4g}"
    return values
