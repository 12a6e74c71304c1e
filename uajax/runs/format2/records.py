"""Its inputs: normal scores by the saved scales, and the cues from which it judged a fault."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uajax.data.dataset import Dataset, Events
from uajax.data.listing import ListingPreprocessor
from uajax.data.measurements import Series, padded
from uajax.types import Batch, Measurements

CUES = 9
TIME_STEPS = 48  # the unit of time, with a prediction at each step
_FEW_VALUES = 8


@dataclass(frozen=True)
class StoredPreprocessor(ListingPreprocessor):
    """With a prediction at each step, a row is a segment of a case, with all that came before it.

    Its `Measurements` hold scores as values, and in the place of errors each reading's cues, its
    step, and whether its value is one of a few.

    Attributes:
        habits: each variable's mean change of level from one reading to the next, and its `ranges`.
    """

    habits: Sequence[Sequence[float]] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "ranges", [habit[1:] for habit in self.habits])

    def _inputs(self, data: Dataset, lengths: np.ndarray, static: np.ndarray | None) -> Batch:
        case, first = self.segments(lengths)
        return self._records(
            data, case, first, lengths[case], static, self._ids(data, case, first)
        )[0]

    def last_steps(self, data: Dataset, lengths: np.ndarray) -> tuple[Batch, Events]:
        self.report(data)
        case = np.arange(len(data))
        ids = self._ids(data, case, (lengths - 1) // self.steps * self.steps)  # those that predict
        return self._records(data, case, lengths - self.steps, lengths, self._static(data), ids)

    def _static(self, data: Dataset) -> np.ndarray | None:
        return super(ListingPreprocessor, self)._static(data)

    def _records(
        self,
        data: Dataset,
        case: np.ndarray,
        first: np.ndarray,
        length: np.ndarray,
        static: np.ndarray | None,
        ids: np.ndarray,
    ) -> tuple[Batch, Events]:
        series = self._series(data)
        events, step = series.events, self.step_of(series.events.time)
        span = TIME_STEPS * self.step_hours if self.step_hours else self.hours
        time, score = ((events.time - self.start) / span).astype("f4"), np.empty(len(step), "f4")
        listed = np.zeros(len(step), bool)
        for scale, rows in zip(
            self.scales.values(), events.rows_by_variable(len(self.scales)), strict=True
        ):
            score[rows] = scale.score(events.value[rows])
            listed[rows] = len(scale.knots) <= _FEW_VALUES and np.isin(
                events.value[rows], scale.knots
            )
        more = np.column_stack([*self._cues(series, score, time), step, listed])
        # Sorted by step, a case's rows are all beginnings of one list.
        place = (events.case.astype(np.int64) << 32) + (step if self.clock else 0)
        order, start = np.argsort(place, kind="stable"), case.astype(np.int64) << 32
        end = np.minimum(first + self.steps, length)
        start, stop = np.searchsorted(place[order], [start, start + end])
        counts = stop - start
        chosen = order[
            np.repeat(start - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        ]
        more = more[chosen]
        more[:, CUES] = (more[:, CUES] - np.repeat(first, counts)).clip(0, self.steps - 1)
        columns = time[chosen], events.variable[chosen], score[chosen], more
        x, mask = padded(columns, counts)
        times = self._times(first)
        if self.clock:
            steps = first[:, None] + np.arange(self.steps)
            times = np.where((steps >= 0) & (steps < length[:, None]), steps, np.nan).astype("f4")
        static = None if static is None else static[case]
        return Batch(Measurements(*x), None, mask, static, times, ids), events.where(chosen)

    def _cues(self, series: Series, score: np.ndarray, time: np.ndarray) -> list[np.ndarray]:
        """A reading's place in its variable's range, and how it differs from its neighbours."""
        variable, value, causal = series.events.variable, series.events.value, bool(self.clock)
        low, middle, high = np.array([scale[2:] for scale in self.scales.values()]).T[:, variable]
        least = np.where(high > low, (high - low) / 8, 1.0)
        reach = np.maximum(np.where(value > middle, high - middle, middle - low), least)
        level = np.arcsinh(2 * (value - middle) / reach).clip(-8, 8).astype(np.float32)
        rank, length = (
            np.arange(len(level)) - series.spread(series.first),
            series.spread(series.length),
        )
        jump, total = np.array(self.habits, "f4")[variable, 0], np.cumsum(level, dtype=float)
        begun = series.spread(total[series.first] - level[series.first])
        others = rank if causal else length - 1
        so_far = total if causal else series.spread(total[series.first + series.length - 1])
        usual = np.where(others > 0, (so_far - begun - level) / np.maximum(others, 1), level)

        def against(offset: int) -> np.ndarray:
            has = (rank + offset >= 0) & (rank + offset < (rank if causal else length))
            return np.arcsinh((level - np.roll(level, -offset)) / jump) * has

        gap = 2 * np.sqrt(np.diff(time, prepend=0).clip(0, 1) * (rank > 0))
        apart = np.arcsinh((level - usual) / jump)
        return [level, score, *map(against, (-2, -1, 1, 2)), apart, 2 / (1 + others), gap]
