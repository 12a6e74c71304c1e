"""The two ways to time a case: from its start, or back from a prediction time."""

from dataclasses import replace
from typing import Any

import numpy as np

from uajax.data.dataset import Dataset, TimedLabels
from uajax.data.options import Options
from uajax.data.tables import clock
from uajax.data.tables.cases import Cases, Keyed
from uajax.data.tables.columns import find, named
from uajax.data.tables.table import Table
from uajax.data.tables.targets import Target, labels_by_case, labels_by_time
from uajax.data.tables.times import ELAPSED, Times, holds_dates, read_times
from uajax.errors import UajaxError, warn


def start_column(table: Table, options: Options) -> str | None:
    """The column that says when each case began, if there is one."""
    column = find(table, "start", options)
    is_start = column and (named(table, "start", options) or holds_dates(table.columns[column]))
    return column if is_start and column != named(table, "time", options) else None


def from_the_start(
    data: Dataset,
    timeline: clock.Timeline,
    holders: list[Keyed],
    target: Target | None,
    birth: np.ndarray,
    cases: Cases,
    options: Options,
) -> tuple[Dataset, np.ndarray]:
    """The data in hours since each case's start, and its hours of life by then."""
    (_, kind, unit), hour = timeline[0][1], timeline[0][1].hour
    origin = np.zeros(len(cases)) if kind == ELAPSED else clock.extent(timeline, len(cases))[0]
    checked, counted_from = list(timeline), "" if kind == ELAPSED else "its first row"
    for keyed in holders:
        column = start_column(keyed.table, options)
        unread = None if column or kind == ELAPSED else find(keyed.table, "start", options)
        if unread and not holds_dates(keyed.table.columns[unread]):
            warn(f"{keyed.table.name}: {unread} holds no dates, so times do not count from it")
        if column is None or (kind == ELAPSED and holds_dates(keyed.table.columns[column])):
            continue
        times = read_times(keyed.table, [column], options, unit)
        clock.check_kind(times, kind, keyed.table.name)
        start = cases.one_each(keyed, times.value, column, "keep one, or --ignore the column")
        if unknown := np.isnan(start).sum():
            warn(f"{keyed.table.name}: {unknown} cases have no {column}, so their first row is it")
        origin = np.where(np.isnan(start), clock.extent(timeline, len(cases))[0], start)
        checked.append((keyed, times))
        counted_from = options.kept["start_column"] = column
        break
    if counted_from:
        options.note(f"Times are hours since each case's start, which is {counted_from}.")
    if counted_from == "its first row" and (saved := options.saved.get("start_column")):
        warn(f"{data.source}: found no {saved}, so times count from each case's first row")

    fields: dict[str, Any] = {}
    if target and target.time:
        times = read_times(target.keyed.table, target.time, options, unit)
        clock.check_kind(times, kind, target.keyed.table.name)
        checked.append((target.keyed, times))
        case, at, fields = labels_by_time(target, times, cases, options)
        origin = np.where(np.isnan(origin), clock.extent(checked, len(cases))[0], origin)
        fields["timed"] = TimedLabels(case, (at.value - origin[case]) / hour, fields.pop("labels"))
    elif target:
        fields = labels_by_case(target, cases, options)
    clock.check_gaps(checked, cases, options)
    events = data.events._replace(time=(data.events.time - origin[data.events.case]) / hour)
    return replace(data, events=events, **fields), (origin - birth) / hour


def up_to_predictions(
    data: Dataset,
    timeline: clock.Timeline,
    target: Target | None,
    birth: np.ndarray,
    cases: Cases,
    options: Options,
) -> tuple[Dataset, np.ndarray]:
    """A case for each prediction time, in hours before it, and its hours of life by then."""
    (_, kind, unit), window = timeline[0][1], options.get("window")
    options.kept["backwards"] = True
    if target and target.cuts:
        times = read_times(target.keyed.table, target.time, options, unit)
        clock.check_kind(times, kind, target.keyed.table.name)
        timeline = [*timeline, (target.keyed, times)]
        case, at, fields = labels_by_time(target, times, cases, options)
        ids = np.char.add(np.char.add(data.ids[case], "@"), clock.written(at))
        if absent := len(cases) - len(np.unique(case)):
            options.note(f"{absent} subjects have no prediction time, and so no case.")
    elif target and target.time:
        raise UajaxError("has no prediction_time; rename its time", path=target.keyed.table.name)
    else:
        last = np.fmax(clock.extent(timeline, len(cases))[1], birth)
        case, at, ids = (
            np.arange(len(cases), dtype=np.int32),
            Times(np.nan_to_num(last), kind),
            data.ids,
        )
        fields = labels_by_case(target, cases, options) if target else {}
        options.note("Each subject's prediction time is its last event.")
        if not options.event_stream:
            warn(
                f"{data.source}: each case is predicted at its last event; to choose, give "
                "--labels a table with prediction_time"
            )
    if window is None:
        clock.check_gaps(timeline, cases, options)
    events = clock.look_back(data.events, case, at, window, data.source)
    reach = "" if window is None else f", at most {window:g}"
    options.note(f"Times are hours before the prediction time{reach}; later events are not used.")
    static = {name: column[case] for name, column in data.static.items()}
    data = replace(
        data, ids=ids, events=events, static=static, subjects=data.subject_ids[case], **fields
    )
    age = (at.value - birth[case]) / at.hour
    return data, np.where(age < 0, np.nan, age)
