"""The preprocessor that keeps every measurement at its own time, with no grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uajax._runtime.ragged import Ragged
from uajax.data.dataset import Dataset
from uajax.data.faults import displace
from uajax.data.measurements import (
    Habit,
    Series,
    cues,
    fit_habits,
    from_level,
    is_listed,
    to_level,
    to_score,
)
from uajax.data.preprocessing import Ending, Preprocessor
from uajax.types import TIME_STEPS, Batch, Measurements, Records

_BLOCK_MEASUREMENTS = 2**21


@dataclass(frozen=True)
class RecordPreprocessor(Preprocessor):
    """Gives `Batch.x` as `Records`. Steps serve only to sum explanations and to time predictions.

    Attributes:
        habits: each variable's `Habit`.
    """

    habits: Sequence[Sequence[float]] = ()

    def _fitted(self, data: Dataset) -> "RecordPreprocessor":
        return replace(self, habits=fit_habits(self._series(data), self.scales))

    def _series(self, data: Dataset, used: np.ndarray | bool = True) -> Series:
        return Series.of(data, self.scales, self._inside(data.events.time) & used)

    def _block_cases(self, data: Dataset, lengths: np.ndarray) -> int:
        return max(_BLOCK_MEASUREMENTS * len(data) // (64 * len(data.events.case) or 1), 1) * 64

    def _x(self, data: Dataset, lengths: np.ndarray) -> Records:
        return self._records(self._series(data), *self._spans(lengths))[0]

    def _spans(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's case, its first step, and the step after its last."""
        case, first = self.segments(lengths)
        return case, first, np.minimum(first + self.steps, lengths[case])

    def _records(
        self,
        series: Series,
        case: np.ndarray,
        first: np.ndarray,
        end: np.ndarray,
        faulty: Any = None,
    ) -> tuple[Records, np.ndarray]:
        """Rows of their case's measurements before `end`, and each entry's place in `series`."""
        events, step = series.events, self.step_of(series.events.time)
        span = TIME_STEPS * self.step_hours if self.step_hours else self.hours
        time = ((events.time - self.start) / span).astype(np.float32)
        level, score = to_level(events, self.scales), to_score(events, self.scales)
        jumps = np.array([Habit(*habit).jump for habit in self.habits])
        known = cues(series, level, score, time, jumps, causal=bool(self.clock))
        listed = is_listed(events, self.scales)
        columns = Measurements(
            events.variable, step.astype(np.int32), time, score, known, listed, faulty
        )
        # Sorted by step, a case's rows are all beginnings of one list.
        place, source = events.case.astype(np.int64) << 32, np.arange(len(step))
        if self.clock:
            order = np.argsort(place := place + step, kind="stable")
            columns = Measurements(*(c if c is None else c[order] for c in columns))
            place, source = place[order], source[order]
        if not len(place):  # padding needs an entry to point at
            columns = Measurements(
                *(c if c is None else np.zeros((1, *c.shape[1:]), c.dtype) for c in columns)
            )
        case = case.astype(np.int64) << 32
        start, stop = np.searchsorted(place, [case + (0 if faulty is None else first), case + end])
        return Records(Ragged.of(start, stop - start, columns), first.astype(np.int32)), source

    def with_damage(self, rng: np.random.Generator, batch: Batch, data: Dataset) -> Batch:
        series = self._series(data)
        level = to_level(series.events, self.scales)
        damaged = displace(rng, series, level)
        value = from_level(damaged, series.events.variable, self.scales)
        faulty = damaged != level
        events = series.events._replace(value=np.where(faulty, value, series.events.value))
        spans = self._spans(self.lengths(data))
        ragged = self._records(series._replace(events=events), *spans, faulty)[0].measurements
        columns = ragged.columns._replace(step=None, time=None, score=None, listed=None)
        return batch._replace(damaged=replace(ragged, columns=columns))

    def ending(self, data: Dataset, lengths: np.ndarray) -> Ending:
        self._report(data)
        case, first = np.arange(len(data)), lengths - self.steps
        series = self._series(data, self.step_of(data.events.time) < lengths[data.events.case])
        records, source = self._records(series, case, first, lengths)
        mask = first[:, None] + np.arange(self.steps) >= 0 if self.clock else None
        ids = self._ids(data, case, (lengths - 1) // self.steps * self.steps)  # those that predict
        batch = Batch(records, None, mask, self._static(data), self._times(first), ids)
        readings = series.events.where(source[records.measurements.places()])

        shape = (len(data), self.steps, len(self.scales))
        step = np.maximum(self.step_of(readings.time) - first[readings.case], 0)
        cell = np.ravel_multi_index((readings.case, step, readings.variable), shape)
        count, total = (
            np.bincount(cell, own, np.prod(shape)).reshape(shape) for own in (None, readings.value)
        )
        values = np.where(count > 0, total / np.maximum(count, 1), np.nan).astype(np.float32)
        return Ending(batch, values, count > 0, readings, self._unusual(series, len(data)))

    def _unusual(self, series: Series, cases: int) -> np.ndarray:
        (_, low, high), medians = np.transpose(self.habits), series.medians()
        case, _, variable, _ = series.events.where(series.first)
        odd, found = (
            (medians < low[variable]) | (medians > high[variable]),
            np.full((cases, len(low)), np.nan),
        )
        found[case[odd], variable[odd]] = medians[odd]
        return found

    def unusual(self, data: Dataset) -> np.ndarray:
        return self._unusual(self._series(data), len(data))
