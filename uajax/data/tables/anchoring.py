"""Where each case's hours count from, and up to when its events are used."""

from dataclasses import replace
from typing import Any

import numpy as np

from uajax.data.dataset import Dataset, Events, TimedLabels
from uajax.data.options import HOURS_IN
from uajax.data.plan import Plan
from uajax.data.tables import clock
from uajax.data.tables.cases import Cases, Keyed
from uajax.data.tables.days import move_whole_days
from uajax.data.tables.durations import Durations
from uajax.data.tables.inputs import AGE
from uajax.data.tables.pieces import NoneLeftError
from uajax.data.tables.table import Table
from uajax.data.tables.targets import labels_by_case, labels_by_time, moments
from uajax.data.tables.times import ELAPSED, Times, as_dates, is_calendar, read_times
from uajax.errors import UajaxError, name_some, warn


class Anchors:
    """The times of the series, the starts, the labels and the predictions, on one clock.

    Making it works out what the plan's clock lacks, and `apply` follows that.
    """

    def __init__(self, cases: Cases, plan: Plan) -> None:
        self._cases, self._plan = cases, plan
        series = [(keyed, _series_times(keyed.table, plan)) for keyed in cases.of_kind("series")]
        if plan.clock.calendar is None:
            numbers = [is_calendar(times) for _, times in series if times.kind == ELAPSED]
            plan.clock.calendar = any(numbers) and all(numbers)
        self.timeline: clock.Timeline = [
            (k, as_dates(t) if plan.clock.calendar else t) for k, t in series
        ]
        self._first = self.timeline[0][1]
        for keyed, times in self.timeline:
            clock.check_kind(times, self._first.kind, keyed.table.name)

        self._durations = Durations(cases, self._first, plan)
        self._labels = labels = cases.holder("label")
        self._cut = self._read(cases.holder("prediction"), "prediction")
        is_timed = labels and plan.options.get("per_step") and labels.table.layout.one("time")
        self._steps = self._read(labels, "time") if is_timed else None
        origin = plan.clock.origin
        if self._cut or plan.event_stream:
            origin = origin or "prediction time"
        if self._steps and labels and self._cut:
            raise UajaxError(
                f"has a label at each step, so {self._cut[0].table.layout.one('prediction')} "
                "cannot cut the cases; --ignore that column, or give --per-case",
                path=labels.table.name,
            )
        if self._steps and labels and origin == "prediction time":
            raise UajaxError("has no prediction_time; rename its time", path=labels.table.name)
        is_used = origin in (None, "zero", "start") or "start_column" in plan.given
        self._start = self._read(cases.holder("start"), "start", needed=False) if is_used else None
        default = "start" if self._start else "zero" if self._first.kind == ELAPSED else "first row"
        plan.clock.origin = origin or default
        if self._first.kind != ELAPSED and not plan.is_old:
            anchors = [*filter(None, (self._cut, self._steps, self._start))]
            move_whole_days(self.timeline, anchors, self._cut, plan)

    def _read(
        self, keyed: Keyed | None, role: str, *, needed: bool = True
    ) -> tuple[Keyed, Times] | None:
        if keyed is None:
            return None
        for own, times in self.timeline:
            if own is keyed and role == "time":
                return keyed, times._replace(value=times.value.copy())
        times = read_times(keyed.table, role, self._plan, self._first.unit)
        if self._first.kind != ELAPSED and (self._plan.clock.calendar or is_calendar(times)):
            times = as_dates(times)
        if np.isnan(times.value).all():
            return keyed, times._replace(kind=self._first.kind)
        if not needed and self._first.kind == ELAPSED != times.kind:
            return None  # elapsed times already count from the date of admission
        clock.check_kind(times, self._first.kind, keyed.table.name)
        return keyed, times

    def apply(self, data: Dataset, birth: np.ndarray) -> Dataset:
        """The data in hours, with its labels, and its ages from each case's time of birth."""
        plan, cases, hour = self._plan, self._cases, self._first.hour
        is_backwards = plan.clock.origin == "prediction time"
        window = None if plan.options.get("per_step") else plan.options.get("window")
        first, last = clock.extent(self.timeline, len(cases))
        start = first if is_backwards else self._origin(first, data.source)
        case = np.arange(len(cases), dtype=np.int32)
        if self._cut or is_backwards:
            case, at, fields = self._predictions(np.fmax(last, birth), data.source)
            zero, reach = (at.value, window) if is_backwards else (start[case], None)
            events = clock.look_back(
                data.events, case, at, zero, reach, data.source, is_piece=plan.piece is not None
            )
            static = {name: column[case] for name, column in data.static.items()}
            fields |= {"static": static, "subjects": data.subject_ids[case]}
            plan.note("Events after a prediction time are not used.")
        else:
            if self._steps:
                start = np.where(np.isnan(start), clock.extent([self._steps], len(cases))[0], start)
            zero, fields = start, self._forward_labels(start)
            events = data.events._replace(time=(data.events.time - start[data.events.case]) / hour)
        if not (is_backwards and window):
            clock.check_gaps(self._checked(start, window), cases, plan)
        if window and not (is_backwards or plan.is_old):
            events = _within(events, window, data.source, plan)
        data = replace(data, events=events, **fields)
        if not np.isnan(birth).all():
            age = (zero - birth[case]) / hour / HOURS_IN["years"]
            data = replace(data, static={**data.static, AGE: np.where(age < 0, np.nan, age)})
        ids, data = (
            data.ids,
            self._durations.apply(data, start, is_plain=not (self._cut or is_backwards)),
        )
        if least := plan.options.get("min_stay"):
            end = zero if is_backwards else self._ends(last)[case]
            keep = ~((end - start[case]) / hour < least)
            data = _long_enough(data, keep[np.isin(ids, data.ids)], least, plan)
        return data

    def _forward_labels(self, start: np.ndarray) -> dict[str, Any]:
        if not self._steps:
            return labels_by_case(self._labels, self._cases, self._plan) if self._labels else {}
        case, at, fields = labels_by_time(*self._steps, self._cases, self._plan)
        timed = TimedLabels(case, (at.value - start[case]) / at.hour, fields.pop("labels"))
        return {"timed": timed, **fields}

    def _origin(self, first: np.ndarray, source: str) -> np.ndarray:
        origin = self._plan.clock.origin
        if self._start:
            keyed, times = self._start
            column = str(keyed.table.layout.one("start"))
            remedy = "keep one, or --ignore the column"
            start = self._cases.one_each(keyed, times.value, column, remedy)
            if unknown := np.isnan(start).sum():
                warn(f"{keyed.table.name}: {unknown} cases have no {column}; their first row is it")
            return np.where(np.isnan(start), first, start)
        if self._first.kind == ELAPSED and origin != "first row":
            return np.zeros(len(first))
        if origin == "start":
            known = [column for table in self._plan.known_tables for column in table.all("start")]
            column = name_some(known) or self._plan.options.get("start_column", "start column")
            warn(f"{source}: found no {column}, so times count from each case's first row")
        return first

    def _ends(self, last: np.ndarray) -> np.ndarray:
        if not (found := self._read(self._cases.holder("end"), "end", needed=False)):
            return last
        end = self._cases.one_each(found[0], found[1].value, "its end")
        return np.where(np.isnan(end), last, end)

    def _predictions(
        self, last: np.ndarray, source: str
    ) -> tuple[np.ndarray, Times, dict[str, Any]]:
        """For each prediction: its case, its time, and the dataset's fields with a row for each."""
        cases, plan, fields = self._cases, self._plan, dict[str, Any]()
        if self._cut is None:
            plan.note("Each subject's prediction time is its last event.")
            if not plan.event_stream:
                warn(
                    f"{source}: each case is predicted at its last event; to choose, give "
                    "--labels a table with prediction_time"
                )
            case = np.arange(len(cases), dtype=np.int32)
            at = Times(np.nan_to_num(last), self._first.kind)
        elif self._labels is self._cut[0]:
            case, at, fields = labels_by_time(*self._cut, cases, plan, "prediction time")
        else:
            case, at, _, _ = moments(*self._cut, "prediction")
        if self._labels and not fields:
            fields = labels_by_case(self._labels, cases, plan)
            fields["labels"] = fields["labels"][case]
        if self._cut:
            fields["ids"] = np.char.add(np.char.add(cases.ids[case], "@"), clock.written(at))
            if absent := len(cases) - len(np.unique(case)):
                tell = plan.note if self._cut[0].table.layout.kind == "labels" else warn
                tell(f"{absent} subjects have no prediction time, and so no case.")
        return case, at, fields

    def _checked(self, start: np.ndarray, window: float | None) -> clock.Timeline:
        """The times among which a gap is suspect: those that are used, or all if none is."""
        timeline, size = self.timeline, len(self._cases)
        low, high = np.full(size, -np.inf), np.full(size, np.inf)
        if self._cut:
            high = clock.extent([self._cut], size)[1]
        elif window and self._start:
            low, high = start, start + window * self._first.hour
        if self._cut or (window and self._start):
            inside = clock.between(timeline, low, high)
            is_empty = np.isnan(clock.extent(inside, size)[0])
            low, high = np.where(is_empty, -np.inf, low), np.where(is_empty, np.inf, high)
            timeline = clock.between(timeline, low, high)
        return [*timeline, *filter(None, (self._start, self._steps, self._cut))]


def _series_times(table: Table, plan: Plan) -> Times:
    """Numbers in a column that the plan lacks have the unit of those that it has."""
    known = [layout for layout in plan.known_tables if layout.kind == "series"]
    units = {
        layout.time_units.get(name, "hours") for layout in known for name in layout.all("time")
    }
    times = read_times(table, "time", plan, units.pop() if len(units) == 1 else "hours")
    if np.isnan(times.value).all() and not (plan.event_stream or plan.is_later):
        message = f"{table.layout.one('time')} is empty; name the times with --time-column"
        raise UajaxError(message, path=table.name)
    return times


def _within(events: Events, window: float, source: str, plan: Plan) -> Events:
    late = events.time > window
    if late.any() and late.all() and not plan.is_partial:
        raise UajaxError(
            f"has no value in the first {window:g} hours, since its times begin at "
            f"{events.time.min():g}; check where they count from, and --window",
            path=source,
        )
    if late.any():
        tell = plan.note if "window" in plan.given else warn
        tell(f"{source}: left out {late.sum()} values after the window of {window:g} hours")
    return events.where(~late)


def _long_enough(data: Dataset, keep: np.ndarray, least: float, plan: Plan) -> Dataset:
    if plan.is_later:
        return data.without_answer(~keep, f"it lasts under {least:g} hours (--min-stay)")
    if not keep.any():
        raise NoneLeftError(f"no case lasts {least:g} hours; lower --min-stay", path=data.source)
    if not keep.all():
        warn(
            f"{data.source}: left out {np.sum(~keep)} of {len(data)} cases that last under "
            f"{least:g} hours ({name_some(data.ids[~keep])}); --min-stay 0 keeps them"
        )
    return data.take(keep)
