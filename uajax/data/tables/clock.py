"""Where each case's clock starts or stops, and times that cannot be right."""

from collections.abc import Sequence

import numpy as np

from uajax.data.dataset import Events
from uajax.data.options import HOURS_IN
from uajax.data.plan import Plan
from uajax.data.tables.cases import Cases, Keyed
from uajax.data.tables.ids import ranges
from uajax.data.tables.times import ELAPSED, Times
from uajax.errors import UajaxError

_MOST_EVENTS = 100_000_000
_MOST_OF_PIECE = 2**23
_LEAST_GAP = 180 * 24.0
_SPANS = 20  # a gap may be this many times as long as a long case

Timeline = Sequence[tuple[Keyed, Times]]


class TooManyEventsError(UajaxError):
    """Each prediction time takes a copy of its history, and the copies do not fit."""


def check_kind(times: Times, kind: str, where: str) -> None:
    """Refuse times that cannot be compared with those of the series."""
    if times.kind != kind:
        raise UajaxError(
            f"has {times.kind} where the series has {kind}; write them one way", path=where
        )


def extent(timeline: Timeline, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each case's first and last time, NaN if it has none."""
    first, last = np.full(size, np.inf), np.full(size, -np.inf)
    for keyed, times in timeline:
        known = ~np.isnan(times.value)
        np.minimum.at(first, keyed.case[known], times.value[known])
        np.maximum.at(last, keyed.case[known], times.value[known])
    return np.where(np.isinf(first), np.nan, first), np.where(np.isinf(last), np.nan, last)


def between(timeline: Timeline, low: np.ndarray, high: np.ndarray) -> Timeline:
    """With NaN for the times outside each case's bounds."""
    outside = [(t.value < low[k.case]) | (t.value > high[k.case]) for k, t in timeline]
    return [
        (keyed, times._replace(value=np.where(own, np.nan, times.value)))
        for (keyed, times), own in zip(timeline, outside, strict=True)
    ]


def check_gaps(timeline: Timeline, cases: Cases, plan: Plan) -> None:
    """Refuse a time that is far from the rest of its case, by the measure of the other cases."""
    hour = timeline[0][1].hour
    first, last = extent(timeline, len(cases))
    span = np.nan_to_num(last - first) / hour
    others = np.sort(span[span > 0])[:-1]
    usual = np.quantile(others, 0.9, method="lower") if others.size else 0.0
    unit = HOURS_IN[timeline[0][1].unit]
    limit = max(_LEAST_GAP, _SPANS * max(float(usual), unit), plan.clock.max_gap)
    limit = plan.clock.max_gap = plan.options.get("max_gap", limit)
    if not (suspect := span > limit).any():
        return
    rows = [np.flatnonzero(suspect[k.case] & ~np.isnan(t.value)) for k, t in timeline]
    case = np.concatenate([k.case[r] for (k, _), r in zip(timeline, rows, strict=True)])
    time = np.concatenate([t.value[r] for (_, t), r in zip(timeline, rows, strict=True)])
    order = np.lexsort((time, case))
    gaps = np.where(np.diff(case[order]) == 0, np.diff(time[order]) / hour, 0)
    if gaps.max() <= limit:
        return
    at = gaps.argmax()
    own = np.flatnonzero(case[order] == case[order[at]])
    culprit = order[at if at - own[0] < own[-1] - at - 1 else at + 1]  # the smaller side
    part = np.repeat(np.arange(len(rows)), [len(r) for r in rows])[culprit]
    raise timeline[part][0].table.error(
        np.concatenate(rows)[culprit],
        f"this time is {gaps[at] / 24:,.0f} days from the rest of case {cases.ids[case[culprit]]}, "
        f"while most cases last under {usual / 24:,.1f} days; mend it (a mistyped year?), or if it "
        f"is right give --max-gap {gaps[at] + 1:.0f}",
    )


def in_order(events: Events) -> Events:
    """Sorted by case, time, variable and value, so that the order of rows leaves no trace."""
    moments, moment = np.unique(events.time, return_inverse=True)
    width = int(events.variable.max(initial=0)) + 1
    if (int(events.case.max(initial=0)) + 1) * len(moments) * width >= 2**63:
        return events.where(np.lexsort(events.columns[::-1]))
    # One integer key sorts many times faster than four keys.
    key = (events.case.astype(np.int64) * len(moments) + moment) * width + events.variable
    del moment
    order = np.argsort(key)
    key = key[order]
    same = key[1:] == key[:-1]
    tied = np.flatnonzero(np.r_[same, False] | np.r_[False, same]) if key.size else key
    order[tied] = order[tied][np.lexsort(events.where(order[tied]).columns[::-1])]
    return events.where(order)


def look_back(
    events: Events,
    case: np.ndarray,
    at: Times,
    zero: np.ndarray,
    window: float | None,
    source: str,
    *,
    is_piece: bool = False,
) -> Events:
    """For each case and prediction time, its sorted events up to that time, timed from `zero`."""
    keys = events.case + 1j * events.time  # complex numbers sort by one part, then the other
    stop = np.searchsorted(keys, case + 1j * at.value, side="right")
    if window is None:
        start = np.searchsorted(events.case, case)
    else:
        start = np.searchsorted(keys, case + 1j * (at.value - window * at.hour))
    counts = stop - start
    most = _MOST_OF_PIECE if is_piece else _MOST_EVENTS
    if (total := int(counts.sum())) > max(most, len(keys)):
        raise TooManyEventsError(
            f"its {len(case):,} prediction times look back on {total:,} events, and at most "
            f"{most:,} fit; bound the look-back with a shorter --window HOURS",
            path=source,
        )
    rows = ranges(start, counts)
    new = np.repeat(np.arange(len(case), dtype=np.int32), counts)
    time = (events.time[rows] - zero[new]) / at.hour
    error = None if events.error is None else events.error[rows]
    return Events(new, time, events.variable[rows], events.value[rows], error)


def written(times: Times) -> np.ndarray:
    """Times as short text, for ids."""
    if times.kind == ELAPSED or times.unit in ("months", "years"):
        numbers = times.value / (1 if times.kind == ELAPSED else times.hour * HOURS_IN[times.unit])
        return np.array([np.format_float_positional(t, trim="-") for t in numbers])
    stamps = np.datetime_as_string(times.value.astype(np.int64).astype("datetime64[us]"))
    return np.char.replace(stamps, ".000000", "")
