"""One clock for each case: all its times made comparable, and the moment that they count from."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from uajax.data.options import HOURS_IN, from_hours
from uajax.data.plan import Plan
from uajax.data.tables.cases import Cases, Keyed
from uajax.data.tables.dates import DAY
from uajax.data.tables.table import Table, is_text, matches
from uajax.data.tables.times import (
    CALENDAR_FROM,
    DATES,
    ELAPSED,
    OF_FOLLOW_UP,
    ZONED,
    Times,
    check_kind,
    read_times,
)
from uajax.errors import UajaxError, name_some, warn

BIRTH = "MEDS_BIRTH"
END_OF_DAY = DAY - 1000
_LEAST_GAP = 180 * 24.0
_SPANS = 20  # a gap may be this many times as long as a long case

Timed = tuple[Keyed, Times]
Timeline = Sequence[Timed]


class Clock:
    """The times of all tables. Making it works out what the plan's clock lacks.

    Attributes:
        series: each table of measurements, with its times.
        others: likewise, those that there are of the start, prediction, step, duration and entry.
            Only the last two may be of another kind than the series, as lengths of time.
        kind, hour: those of `Times`.
        unit: the one that the series state, if they agree on one.
        first, last, start, birth: each case's first and last row, the moment that its times count
            from, and its time of birth; NaN where it has none.
    """

    def __init__(self, cases: Cases, plan: Plan, source: str) -> None:
        self._cases, self._plan, self._source = cases, plan, source
        self.series = [(k, _series_times(k.table, plan)) for k in cases.of_kind("series")]
        units = {times.unit for _, times in self.series}
        self.unit = units.pop() if len(units) == 1 else ""
        self.others = self._read_others()
        self._check_unit()
        self._plan_origin()
        self._make_comparable()
        self.birth = np.full(len(cases), np.nan)
        self.series = [self._without_births(*timed) for timed in self.series]
        if self.kind != ELAPSED and not plan.is_old:
            self._move_whole_days()
        self.first, self.last = extent(self.series, len(cases))
        self.start = self._starts()

    def read(self, keyed: Keyed, role: str, plan: Plan) -> Times:
        """A column that is not the series' own. Plain numbers are in the series' unit."""
        if role not in OF_FOLLOW_UP:
            return read_times(keyed.table, role, plan, self.series[0][1].unit)
        are_numbers = all(_are_bare_numbers(*timed) for timed in self.series)
        usual = plan.label.get("unit") or self.unit or ("" if are_numbers else None)
        return read_times(keyed.table, role, plan, usual)

    def comparable(self, times: Times) -> Times:
        """Times as the series' kind, where they can be made so."""
        if np.isnan(times.value).all():
            return times._replace(kind=self.kind)
        if self.kind != ELAPSED and (self._plan.clock.calendar or _counts_from_epoch(times)):
            times = _as_dates(times)
        return _in_zone(times, self._offset) if self.kind == ZONED else times

    def since_start(self, keyed: Keyed, times: Times) -> np.ndarray:
        """Each row's hours since its case's start, from a moment or from a length of time."""
        if times.kind == ELAPSED and not self._plan.clock.ages:
            return times.value
        check_kind(times, self.kind, keyed.table.name)
        return (times.value - self.start[keyed.case]) / self.hour

    def ends(self) -> np.ndarray:
        """When each case ended: as its end column says, or else at its last row."""
        if keyed := self._cases.holder("end"):
            times = self.comparable(self.read(keyed, "end", self._plan))
            if self.kind != ELAPSED or times.kind == ELAPSED:
                check_kind(times, self.kind, keyed.table.name)
                end = self._cases.one_each(keyed, times.value, "its end")
                return np.where(np.isnan(end), self.last, end)
        return self.last

    def _read_others(self) -> dict[str, Timed]:
        cases, plan = self._cases, self._plan
        holders = {role: cases.holder(role) for role in ("prediction", *OF_FOLLOW_UP)}
        if holders["prediction"] or plan.event_stream:
            plan.clock.origin = plan.clock.origin or "prediction time"
        elif plan.options.get("origin") == "first" and plan.clock.origin != "prediction time":
            plan.clock.origin = "first row"
        if plan.clock.origin in (None, "zero", "start") or "start_column" in plan.given:
            holders["start"] = cases.holder("start")
        others = {role: (k, self.read(k, role, plan)) for role, k in holders.items() if k}
        labels = cases.holder("label")
        if labels and plan.options.get("per_step") and labels.table.layout.one("time"):
            shared = [t._replace(value=t.value.copy()) for k, t in self.series if k is labels]
            others["step"] = labels, shared[0] if shared else self.read(labels, "time", plan)
        return others

    def _check_unit(self) -> None:
        """Visits in days that are read as hours all come before any landmark."""
        keyed, times = self.series[0]
        name = keyed.table.layout.one("time")
        if not (self._plan.is_first and _are_bare_numbers(keyed, times)):
            return
        first, last = extent(self.series, len(self._cases))
        for role, (other, stated) in self.others.items():
            if role != "start" and stated.unit not in ("", "hours"):
                numbers = from_hours(extent([(other, stated)], len(last))[1], stated.unit)
                if _middle(last) > _middle(numbers) / 4 or _go_together(last - first, numbers):
                    raise UajaxError(
                        f"{name} has no unit, and the {role} is in {stated.unit}; give "
                        f"--time-unit {stated.unit} if {name} is too, or else its own, such as "
                        "--time-unit hours",
                        path=keyed.table.name,
                    )

    def _plan_origin(self) -> None:
        """Beside times that begin far from 0, such as ages, a duration may be one of them, or the
        length of time since the first."""
        clock, size = self._plan.clock, len(self._cases)
        is_zero = self._plan.options.get("origin") == "zero"
        are_elapsed = [times.kind == ELAPSED for _, times in self.series]
        duration, start = self.others.get("duration"), self.others.get("start")
        if clock.calendar is None and all(are_elapsed) and duration and duration[1].kind == ELAPSED:
            has_start = start and start[1].kind == ELAPSED
            begin = extent([start] if start and has_start else self.series, size)[0]
            end = extent([duration], size)[0]
            if _middle(begin) > _middle(end) / 4 > 0:
                sooner = np.sum(end < begin) / max(np.sum(~np.isnan(end - begin)), 1)
                if 0.1 < sooner < 0.9 and not (has_start or clock.origin or is_zero):
                    table = duration[0].table
                    raise UajaxError(
                        f"{table.layout.one('duration')} ends before the first row in {sooner:.0%} "
                        "of the cases; give --origin first if it counts from each case's first "
                        "row, or --origin zero if it is on the clock of the series",
                        path=table.name,
                    )
                clock.ages = bool(sooner <= 0.1 or is_zero)
                clock.origin = clock.origin or (None if clock.ages or has_start else "first row")
        if clock.calendar is None:
            numbers = [_counts_from_epoch(t) for _, t in self.series if t.kind == ELAPSED]
            clock.calendar = any(numbers) and all(numbers) and not (is_zero or clock.ages)

    def _make_comparable(self) -> None:
        if self._plan.clock.calendar:
            self.series = [(k, self._from_calendar(k.table, times)) for k, times in self.series]
        every = [times for _, times in [*self.series, *self.others.values()]]
        if offsets := [times.offset for times in every if times.kind == ZONED]:
            self.series = [(keyed, _in_zone(times, min(offsets))) for keyed, times in self.series]
        self._offset = min(offsets, default=0.0)
        self.kind, self.hour = self.series[0][1].kind, self.series[0][1].hour
        for keyed, times in self.series:
            check_kind(times, self.kind, keyed.table.name)
        for role, (keyed, times) in [*self.others.items()]:
            if role in OF_FOLLOW_UP and times.kind == ELAPSED:
                continue
            self.others[role] = keyed, (times := self.comparable(times))
            if role == "start" and self.kind == ELAPSED != times.kind:
                del self.others[role]  # elapsed times already count from the date of admission
            else:
                check_kind(times, self.kind, keyed.table.name)

    def _from_calendar(self, table: Table, times: Times) -> Times:
        """A spreadsheet's dates are whole numbers, and stand for their days as any others do."""
        dates, layout = _as_dates(times), table.layout
        if times.kind != ELAPSED or self._plan.version == 1:
            return dates
        of_day = dates.value % DAY
        if layout.whole_days is None:
            layout.whole_days = not (of_day > 0).any() and times.unit in ("days", "seconds")
        return dates._replace(whole_days=(of_day == 0) & layout.whole_days)

    def _without_births(self, keyed: Keyed, times: Times) -> Timed:
        """Fill in `birth`. Its rows are left out, since they would stretch the clock."""
        name = keyed.table.layout.one("variable")
        codes = keyed.table.columns.get(name or "")
        if codes is None or not (is_text(codes) and pc.any(pc.starts_with(codes, BIRTH)).as_py()):
            return keyed, times
        born = matches(codes, BIRTH if self._plan.is_old else f"{BIRTH}(//.*)?")
        self._cases.one_each(keyed, np.where(born, times.value, np.nan), BIRTH, known=self.birth)
        return rows_of((keyed, times), ~born)

    def _move_whole_days(self) -> None:
        """Beside times of day, a row that has only a date is not known before that day ends."""
        clock, options = self._plan.clock, self._plan.options
        anchors = [timed for role, timed in self.others.items() if role not in OF_FOLLOW_UP]
        if clock.day_end is None:
            dated = np.concatenate([t.value[t.whole_days].ravel() for _, t in self.series])
            midnights = np.unique(dated % DAY) if dated.size else [0]
            clock.day_end = bool(anchors or options.keys() & {"window", "duration"}) and any(
                (~np.isnan(t.value) & ~np.isin(t.value % DAY, midnights)).any()
                for _, t in [*anchors, *self.series]
            )
        predictions = np.zeros(0, complex)  # complex numbers sort by one part, then the other
        if cut := self.others.get("prediction"):
            predictions = np.sort(cut[0].case + 1j * cut[1].value)
        for (table, case), times in self.series:
            if not times.whole_days.any():
                continue
            before, by_the_end = (
                np.searchsorted(predictions, case + 1j * (times.value + shift))
                for shift in (0 if clock.day_end else 1000, END_OF_DAY)
            )
            same_day = times.whole_days & (by_the_end > before)
            if clock.day_end:
                times.value[times.whole_days] += END_OF_DAY
                count = int(same_day.sum())
                lost = f"left out {count} on the day of a prediction; " if count else ""
                table.warn(
                    times.whole_days,
                    f"{{n}} rows have only a date, and count at the end of that day; {lost}"
                    "write their times of day to use them sooner",
                )
            elif same_day.any():
                raise table.error(
                    same_day.argmax(),
                    "has only a date, on the day of a prediction that has a time of day; write the "
                    "prediction times as dates, as in training",
                )

    def _starts(self) -> np.ndarray:
        plan, start = self._plan, self.others.get("start")
        default = "start" if start else "zero" if self.kind == ELAPSED else "first row"
        origin = plan.clock.origin = plan.clock.origin or default
        if origin == "prediction time":
            return self.first
        if start:
            keyed, column = start[0], str(start[0].table.layout.one("start"))
            remedy = "keep one, or --ignore the column"
            found = self._cases.one_each(keyed, start[1].value, column, remedy)
            if unknown := np.isnan(found).sum():
                warn(f"{keyed.table.name}: {unknown} cases have no {column}; their first row is it")
            found = np.where(np.isnan(found), self.first, found)
        elif self.kind == ELAPSED and origin != "first row":
            found = np.zeros(len(self._cases))
        else:
            found = self.first
            if origin == "start":
                known = [column for table in plan.known_tables for column in table.all("start")]
                column = name_some(known) or plan.options.get("start_column", "start column")
                warn(
                    f"{self._source}: found no {column}, so times count from each case's first row"
                )
        if step := self.others.get("step"):
            found = np.where(np.isnan(found), extent([step], len(found))[0], found)
        return found

    def check_gaps(self, latest: np.ndarray) -> None:
        """Refuse a time that is far from the rest of its case, by the measure of the other cases.

        Only rows up to each case's `latest` are looked at, unless those are too few to judge by.
        """
        plan, size, hour = self._plan, len(self._cases), self.hour
        anchors = [timed for role, timed in self.others.items() if role not in OF_FOLLOW_UP]
        first, last = extent(anchors, size)
        span = np.nan_to_num(np.fmax(last, self.last) - np.fmin(first, self.first)) / hour
        spans = np.sort(span[span > 0])[:-1]
        usual = float(np.quantile(spans, 0.9, method="lower")) if spans.size else 0.0
        unit = HOURS_IN[self.series[0][1].unit or "hours"]
        limit = max(_LEAST_GAP, _SPANS * max(usual, unit), plan.clock.max_gap)
        limit = plan.clock.max_gap = plan.options.get("max_gap", limit)
        if not (suspect := span > limit).any():
            return

        has_window = "window" in plan.options and "prediction" not in self.others
        earliest = self.start if has_window and "start" in self.others else np.full(size, -np.inf)
        bare = [(Keyed(k.table.only(), k.case), t) for k, t in [*self.series, *anchors]]
        series = bare[: len(self.series)]
        used = [(t.value >= earliest[k.case]) & (t.value <= latest[k.case]) for k, t in series]
        low, high = extent([*map(rows_of, series, used)], size)
        is_open = np.isnan(low) | ((low == high) & (plan.clock.origin == "first row"))
        bare[: len(series)] = [
            rows_of((k, t), is_used | is_open[k.case])
            for (k, t), is_used in zip(series, used, strict=True)
        ]
        timeline = [rows_of((k, t), suspect[k.case] & ~np.isnan(t.value)) for k, t in bare]
        case = np.concatenate([keyed.case for keyed, _ in timeline])
        time = np.concatenate([times.value for _, times in timeline])
        order = np.lexsort((time, case))
        gaps = np.where(np.diff(case[order]) == 0, np.diff(time[order]) / hour, 0)
        if gaps.max(initial=0) <= limit:
            return
        at = gaps.argmax()
        of_case = np.flatnonzero(case[order] == case[order[at]])
        culprit = order[
            at if at - of_case[0] < of_case[-1] - at - 1 else at + 1
        ]  # the smaller side
        before = np.cumsum([0, *(len(keyed.case) for keyed, _ in timeline)])
        part = np.searchsorted(before, culprit, "right") - 1
        raise timeline[part][0].table.error(
            culprit - before[part],
            f"this time is {gaps[at] / 24:,.0f} days from the rest of case "
            f"{self._cases.ids[case[culprit]]}, while most cases last under {usual / 24:,.1f} "
            "days; mend it (a mistyped year?), or if it is right give "
            f"--max-gap {gaps[at] + 1:.0f}",
        )


def extent(timeline: Timeline, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each case's first and last time, NaN if it has none."""
    first, last = np.full(size, np.inf), np.full(size, -np.inf)
    for keyed, times in timeline:
        known = ~np.isnan(times.value)
        np.minimum.at(first, keyed.case[known], times.value[known])
        np.maximum.at(last, keyed.case[known], times.value[known])
    return np.where(np.isinf(first), np.nan, first), np.where(np.isinf(last), np.nan, last)


def rows_of(timed: Timed, mask: np.ndarray) -> Timed:
    """Some rows of a table, with their times."""
    if mask.all():
        return timed
    keyed, times = timed
    whole_days = np.broadcast_to(times.whole_days, mask.shape)[mask]
    times = times._replace(value=times.value[mask], whole_days=whole_days)
    return keyed.take(np.flatnonzero(mask)), times


def _series_times(table: Table, plan: Plan) -> Times:
    """Numbers in a column that the plan lacks have the unit of those that it has."""
    known = [layout for layout in plan.known_tables if layout.kind == "series"]
    units = {layout.time_units.get(name, "") for layout in known for name in layout.all("time")}
    times = read_times(table, "time", plan, units.pop() if len(units) == 1 else "")
    if np.isnan(times.value).all() and not (plan.event_stream or plan.is_later):
        message = f"{table.layout.one('time')} is empty; name the times with --time-column"
        raise UajaxError(message, path=table.name)
    return times


def _are_bare_numbers(keyed: Keyed, times: Times) -> bool:
    layout = keyed.table.layout
    return not times.unit and layout.one("time") in layout.time_units


def _counts_from_epoch(times: Times) -> bool:
    known = times.value[~np.isnan(times.value)]
    return times.kind == ELAPSED and bool(known.size and known.min() > 10 * CALENDAR_FROM)


def _as_dates(times: Times) -> Times:
    """Hours since an epoch as dates, to the second."""
    is_elapsed = times.kind == ELAPSED
    return Times(np.round(times.value * 3600) * 1e6, DATES, times.unit) if is_elapsed else times


def _in_zone(times: Times, offset: float) -> Times:
    """A column of dates alone has the zone of the columns that state one."""
    if times.kind != DATES or not (times.whole_days | np.isnan(times.value)).all():
        return times
    return times._replace(value=times.value - (offset - times.offset), kind=ZONED, offset=offset)


def _middle(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if known.size else np.nan


def _go_together(a: np.ndarray, b: np.ndarray) -> bool:
    known = ~np.isnan(a + b)
    if known.sum() < 10 or not (np.ptp(a[known]) and np.ptp(b[known])):
        return False
    return bool(np.corrcoef(a[known], b[known])[0, 1] > max(0.3, 3 / np.sqrt(known.sum())))
