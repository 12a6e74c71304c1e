"""The preprocessor that keeps every measurement at its own time and in its own unit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from uajax.data.dataset import Dataset, Events
from uajax.data.descriptors import report_static
from uajax.data.measurements import Series, measurement_columns, padded, static_columns
from uajax.data.preprocessing import Ending, Preprocessor
from uajax.data.scaling import Scale
from uajax.data.timeline import ROUNDING
from uajax.types import Batch, Measurements

_BLOCK_SLOTS = 2**23
_STEP_SLOTS = 128  # a step's context takes about the memory of so many slots
_RARE = 0.005
_MARGIN = 0.5


@dataclass(frozen=True)
class ListingPreprocessor(Preprocessor):
    """Gives `Batch.x` as `Measurements`, with a row for each case. The model scales them itself, so
    `scales` only describe the training data. Steps sum explanations, or time the predictions.

    Attributes:
        ranges: for each variable, the lowest and the highest median that is like a training case's.
    """

    ranges: Sequence[Sequence[float]] = ()

    def _fitted(self, data: Dataset) -> "ListingPreprocessor":
        medians = self._series(data).medians()
        rows = medians.rows_by_variable(len(self.scales))
        found = zip(self.scales.values(), rows, strict=True)
        return replace(self, ranges=[_usual_range(medians.value[at], scale) for scale, at in found])

    def with_variables(self, names: Sequence[str]) -> "ListingPreprocessor":
        """With further variables, of which the cases that it was fitted to had no value."""
        new = [name for name in dict.fromkeys(names) if name not in self.scales]
        return replace(
            self,
            scales=self.scales | dict.fromkeys(new, Scale([0.0], [0.0], 0.0, 0.0, 0.0)),
            shares=[*self.shares, *[0.0] * len(new)],
            ranges=[*self.ranges, *[[-1e300, 1e300]] * len(new)],
        )

    @property
    def static_inputs(self) -> list[str]:
        """The descriptor that each column of `Batch.static` is of."""
        return [
            name
            for name, descriptor in self.descriptors.items()
            for _ in descriptor.categories or [name]
        ]

    @property
    def _categories(self) -> dict[str, list[str]]:
        return {name: descriptor.categories for name, descriptor in self.descriptors.items()}

    def _series(self, data: Dataset) -> Series:
        return Series.of(data, list(self.scales), self._inside(data.events.time))

    def _static(self, data: Dataset) -> np.ndarray | None:
        report_static(self.descriptors, data)
        return static_columns(data, self._categories)

    def _block_starts(self, data: Dataset) -> Sequence[int]:
        """A block's cases are padded alike. A subject's consecutive cases stay in one."""
        sizes = np.bincount(data.events.case, minlength=len(data))
        if self.clock:
            sizes = np.maximum(sizes, _STEP_SLOTS * self.lengths(data))
        subjects, starts, widest = data.subject_ids.tolist(), [0], 0
        for case, size in enumerate(np.maximum(sizes, _STEP_SLOTS).tolist()):
            is_full = (case - starts[-1] + 1) * max(widest, size) > _BLOCK_SLOTS
            if is_full and case > starts[-1] and subjects[case] != subjects[case - 1]:
                starts.append(case)
                widest = 0
            widest = max(widest, size)
        return starts

    def inputs(self, data: Dataset, lengths: np.ndarray) -> Batch:
        """Those of training cases, of which nothing need be reported."""
        return self._inputs(data, lengths, static_columns(data, self._categories))

    def _inputs(self, data: Dataset, lengths: np.ndarray, static: np.ndarray | None) -> Batch:
        steps = np.arange(lengths.max())
        return self._rows(data, np.where(steps < lengths[:, None], steps, -1), static)[0]

    def last_steps(self, data: Dataset, lengths: np.ndarray) -> tuple[Batch, Events]:
        """The `batch` and the `readings` of `ending`."""
        self.report(data)
        return self._rows(data, lengths[:, None] + np.arange(-self.steps, 0), self._static(data))

    def _rows(
        self, data: Dataset, steps: np.ndarray, static: np.ndarray | None
    ) -> tuple[Batch, Events]:
        """For each case's `steps` [N, T], by their numbers; those below 0 are padding."""
        events = self._series(data).events
        step = self.step_of(events.time)
        if (is_later := step > steps.max(axis=1)[events.case]).any():
            events, step = events.where(~is_later), step[~is_later]
        # Rounding must not move a reading into another step, least of all into an earlier one.
        time, *columns = measurement_columns(events._replace(time=events.time - self.start))
        ends = self.ends(np.arange(step.max(initial=0) + 1))
        earliest = np.r_[np.float32("-inf"), np.nextafter(ends, np.float32("inf"))]
        time = time.astype(np.float32).clip(earliest[step], ends[step])
        x, mask = padded([time, *columns], np.bincount(events.case, minlength=len(data)))
        times = np.where(steps >= 0, self.ends(steps), np.float32("nan"))
        # A reading's noise follows its time and variable, so no result depends on the cases' ids.
        return Batch(Measurements(*x), None, mask, static, times, np.zeros(len(data), "u4")), events

    def ends(self, step: np.ndarray) -> np.ndarray:
        """The hours from `start` to the end of each step."""
        hours = (
            (step + ROUNDING) * self.step_hours
            if self.step_hours
            else (step + 1) * self.hours / self.steps
        )
        return hours.astype(np.float32)

    def ending(self, data: Dataset, lengths: np.ndarray) -> Ending:
        batch, readings = self.last_steps(data, lengths)
        shape, first = (len(data), self.steps, len(self.scales)), lengths - self.steps
        step = np.maximum(self.step_of(readings.time) - first[readings.case], 0)
        cell = np.ravel_multi_index((readings.case, step, readings.variable), shape)
        count, total = (
            np.bincount(cell, weights, np.prod(shape)).reshape(shape)
            for weights in (None, readings.value)
        )
        values = np.where(count > 0, total / np.maximum(count, 1), np.nan).astype(np.float32)
        known = replace(data, events=readings, variables=tuple(self.scales))
        return Ending(batch, values, count > 0, readings, self.unusual(known))

    def unusual(self, data: Dataset) -> np.ndarray:
        case, _, variable, medians = self._series(data).medians()
        low, high = np.transpose(self.ranges)
        odd = (medians < low[variable]) | (medians > high[variable])
        found = np.full((len(data), len(low)), np.nan, np.float32)
        found[case[odd], variable[odd]] = medians[odd]
        return found


def _usual_range(medians: np.ndarray, scale: Scale) -> list[float]:
    """Well beyond the central 99% of the cases' medians."""
    low, high = scale.low, scale.high
    if medians.size and len(scale.knots) > 1:
        rare = np.quantile(_without_placeholders(medians), [_RARE, 1 - _RARE])
        low, high = min(rare[0], low), max(rare[1], high)
    below, above = (
        max(_MARGIN * side, (high - low) / 8) for side in (scale.middle - low, high - scale.middle)
    )
    return [float(low - below), float(high + above)]


def _without_placeholders(medians: np.ndarray) -> np.ndarray:
    """One far value that many cases share, such as 0 for a closed line, would hide a wrong unit."""
    low, middle, high = np.quantile(medians, [0.025, 0.5, 0.975])
    is_far = (medians < middle - 3 * (middle - low)) | (medians > middle + 3 * (high - middle))
    values, counts = np.unique(medians[is_far & (low < middle < high)], return_counts=True)
    return medians[~np.isin(medians, values[counts > max(_RARE * len(medians) / 2, 2)])]
