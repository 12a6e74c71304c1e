"""How hours become steps: one window for each case, or a step for each label time."""

import math
from typing import NamedTuple

import numpy as np

from uajax.data.dataset import Dataset
from uajax.errors import UajaxError, name_some, warn

MAX_STEPS = 20_000
_DAY = 24.0
ROUNDING = 1e-6  # of a step, so that a time which is a whole step stays one in floats


def _span(data: Dataset) -> tuple[float, float]:
    """The hours that hold 99% of the cases whole, so that one mistyped time cannot stretch them.

    They reach to hour 0, unless they would then be mostly empty.
    """
    first, last = np.full(len(data), np.inf), np.full(len(data), -np.inf)
    np.minimum.at(first, data.events.case, data.events.time)
    np.maximum.at(last, data.events.case, data.events.time)
    first, last = first[np.isfinite(first)], last[np.isfinite(last)]
    start = float(np.quantile(first, 0.01, method="higher"))
    end = max(float(np.quantile(last, 0.99, method="lower")), start)
    if max(start, -end) > 2 * max(end - start, _DAY):
        return start, end
    return min(start, 0.0), max(end, 0.0)


def fit_window(data: Dataset, length: float | None) -> tuple[float, float]:
    """A window's start and length. A given `length` runs from 0, or up to 0 if no time is later."""
    start, end = _span(data)
    if length is None and "version" in data.reading:  # a plan may have been made with one
        length = data.reading["options"].get("window")
    if length is not None:
        return (-length if start < 0 >= end else 0.0), length
    if end - start >= 1:
        start, end = math.floor(start), math.ceil(end)
    return start, (end - start) or 1


def fit_clock(data: Dataset, step_hours: float | None) -> tuple[float, float, float]:
    """The first step's time, the hours that 99% of the labels lie within, and the usual gap.

    The steps fall where most labels do, so that a stray one cannot move them.
    """
    assert data.timed is not None
    case, time, _ = data.timed
    gaps = np.diff(time)[np.diff(case) == 0]
    gaps = gaps[gaps > 0]
    step = step_hours or (float(np.quantile(gaps, 0.5, method="lower")) if gaps.size else 1.0)
    phase = np.round((time - time.min()) / step % 1, 4) % 1
    phases, counts = np.unique(phase, return_counts=True)
    is_shared = 2 * counts.max() > len(time) or counts.max() > 10 * counts[0]
    usual = time[phase == (phases[counts.argmax()] if is_shared else 0)]
    early, late = np.quantile(time, [0.01, 0.99])
    near = usual[usual >= early - max(late - early, _DAY)]
    start = float((near if near.size else usual).min())
    earliest = min(start, max(_span(data)[0], 0.0))
    start -= step * math.floor((start - earliest) / step + ROUNDING)
    return start, max(float(late) - start, step), step


class Clock(NamedTuple):
    """Step k is the moment `start + k · step`, and holds what came since the step before."""

    start: float
    step: float

    def of_event(self, time: np.ndarray) -> np.ndarray:
        """The first step at or after each time."""
        return np.ceil((time - self.start) / self.step - ROUNDING).clip(0, 2**40).astype(np.int64)

    def of_label(self, time: np.ndarray) -> np.ndarray:
        """The last step at or before each time, so that its prediction uses nothing later."""
        steps = np.floor((np.asarray(time) - self.start) / self.step + ROUNDING)
        return steps.clip(-1, 2**40).astype(np.int64)

    def lengths(self, data: Dataset) -> np.ndarray:
        """Each case's number of steps, up to its last event or label."""
        last = np.zeros(len(data), np.int64)
        np.maximum.at(last, data.events.case, self.of_event(data.events.time))
        if data.timed is not None:
            np.maximum.at(last, data.timed.case, self.of_label(data.timed.time))
        if last.max() >= MAX_STEPS:
            raise UajaxError(
                f"case {data.ids[last.argmax()]} spans {last.max()} steps of {self.step:g} hours, "
                f"and {MAX_STEPS} is the limit; mend its times, or train with longer --step-hours",
                path=data.source,
            )
        return last + 1

    def labels(self, data: Dataset, lengths: np.ndarray) -> np.ndarray | None:
        """A label for each step of each case in turn; NaN where there is none."""
        if data.timed is None:
            return None
        case, time, value = data.timed
        step = self.of_label(time)
        place = np.cumsum(lengths)[case] - lengths[case] + step
        known = ~np.isnan(value).reshape(len(value), -1).all(axis=1)
        usable = np.flatnonzero(known & (step >= 0))
        first = usable[np.unique(place[usable], return_index=True)[1]]
        if len(first) < known.sum():
            lost = np.unique(np.delete(case, np.r_[first, np.flatnonzero(~known)]))
            warn(
                f"{data.source}: left out {known.sum() - len(first)} labels that come before the "
                f"first step or share a step of {self.step:g} hours with an earlier one, in cases "
                f"{name_some(data.ids[lost])}; a shorter --step-hours keeps more"
            )
        labels = np.full((lengths.sum(), *value.shape[1:]), np.nan)
        labels[place[first]] = value[first]
        return labels


def ranks_within(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For groups of these sizes laid end to end: each item's group, and its place in that.

    Examples:
        >>> [part.tolist() for part in ranks_within(np.array([2, 1]))]
        [[0, 0, 1], [0, 1, 0]]
    """
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (np.cumsum(counts) - counts)[group]
