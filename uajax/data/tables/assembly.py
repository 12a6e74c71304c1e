"""Tables of series, descriptors and labels, joined into one dataset."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from uajax.data.dataset import Dataset, Events, TimedLabels
from uajax.data.options import COLUMNS, Options
from uajax.data.tables import clock
from uajax.data.tables.cases import Cases, Keyed
from uajax.data.tables.columns import find, listed, named
from uajax.data.tables.series import Series, read_series
from uajax.data.tables.static import descriptor, input_columns
from uajax.data.tables.table import Table
from uajax.data.tables.targets import (
    Target,
    among_inputs,
    in_own_table,
    label_like,
    labels_by_case,
    labels_by_time,
)
from uajax.data.tables.times import ELAPSED, Times, holds_dates, read_times
from uajax.data.text import fold_variable
from uajax.errors import UajaxError, name_some, warn

_BIRTH = "MEDS_BIRTH"
_HOURS_A_YEAR = 365.25 * 24


def assemble(
    tables: Sequence[Table], static: Table | None, labels: Table | bool, options: Options
) -> Dataset:
    """Join the tables by id. With `labels` True, look for a label column among the others."""
    own = [labels] if isinstance(labels, Table) else []
    source = " and ".join(table.name for table in tables)
    _check_named([*tables, *([static] if static else []), *own], options, source)
    cases = Cases([_without_ignored(table, options) for table in tables], options)
    if not len(cases):
        raise UajaxError("no row has an id; name their column with --id-column", path=source)
    described = [cases.join(_without_ignored(static, options))] if static else []
    target = None
    if own:
        target = in_own_table(cases.join(_without_ignored(own[0], options)), options)
    elif labels:
        target = among_inputs(described, cases.series, options)

    series = [read_series(k, _not_inputs(k, target, options), cases, options) for k in cases.series]
    for part in series:
        clock.check_kind(part.times, series[0].times.kind, part.keyed.table.name)
    descriptors = _descriptors(series, described, target, cases, options)
    birth = _take_births(series, cases)
    variables, events = _events(series, source)
    task = options.kept.get("task", options.saved.get("task", "outcome"))
    data = Dataset(cases.ids, variables, events, descriptors, task=task, source=source)
    units = {name: unit for part in series for name, unit in part.units.items()}
    data = replace(data, subjects=cases.subject_ids(), units=units)

    timeline = [(part.keyed, part.times) for part in series]
    if (target and target.cuts) or options.format == "meds":
        data, age = _up_to_predictions(data, timeline, target, birth, cases, options)
    else:
        holders = [*cases.series, *described, *([target.keyed] if target else [])]
        data, age = _from_the_start(data, timeline, holders, target, birth, cases, options)
    if not np.isnan(birth).all():
        options.note(f"{_BIRTH} is read as age, in years.")
        data = replace(data, static={**data.static, "age": age / _HOURS_A_YEAR})
    return replace(data, static=dict(sorted(data.static.items())), **options.record())


def _check_named(tables: list[Table], options: Options, source: str) -> None:
    for key in COLUMNS:
        if key in options.given and not any(table.find(options.given[key]) for table in tables):
            raise UajaxError(
                f"has no column {options.given[key]}; give --{key.replace('_', '-')} one of "
                f"{name_some(tables[0].columns, 10)}",
                path=source,
            )


def _without_ignored(table: Table, options: Options) -> Table:
    ignored = listed(options, "ignore")
    if names := [name for name in table.columns if fold_variable(name) in ignored]:
        options.note(f"{table.name}: {name_some(names, 10)} are ignored.")
    return replace(table, columns={n: c for n, c in table.columns.items() if n not in names})


def _start_column(table: Table, options: Options) -> str | None:
    column = find(table, "start", options)
    is_start = column and (named(table, "start", options) or holds_dates(table.columns[column]))
    return column if is_start and column != named(table, "time", options) else None


def _not_inputs(keyed: Keyed, target: Target | None, options: Options) -> list[str]:
    table = keyed.table
    labels, start = label_like(table, options), _start_column(table, options)
    if target and target.keyed.table.name != table.name and labels:
        warn(f"{table.name}: left out {name_some(labels)}, since a label is never an input")
    elif labels:
        options.note(f"{table.name}: {name_some(labels, 10)} is not an input.")
    if others := sorted({*keyed.keys[1:]} - {keyed.keys[0], find(table, "subject", options)}):
        options.note(f"{table.name}: {name_some(others, 10)} is an id, not an input.")
    return [*labels, *([start] if start else [])]


def _descriptors(
    series: list[Series], tables: list[Keyed], target: Target | None, cases: Cases, options: Options
) -> dict[str, np.ndarray]:
    found = [item for part in series for item in part.static.items()]
    for keyed in tables:
        for name in input_columns(keyed.table, [*keyed.keys, *_not_inputs(keyed, target, options)]):
            found += descriptor(keyed, name, name, cases, options).items()
        if absent := len(cases) - len(np.unique(keyed.case)):
            warn(f"{keyed.table.name}: has no row for {absent} cases, whose values are unknown")
    static = dict(found)
    if len(static) < len(found):
        names = [name for name, _ in found]
        twice = name_some(name for name in static if names.count(name) > 1)
        raise UajaxError(f"{twice} is static in two tables; keep it in one")
    if labels := label_like(Table("", dict.fromkeys(static), np.zeros(0)), options):
        warn(f"left out the static {name_some(labels)}, since a label is never an input")
    return {name: column for name, column in static.items() if name not in labels}


def _take_births(series: list[Series], cases: Cases) -> np.ndarray:
    """Each case's time of birth. Its rows leave the series, whose clock they would stretch."""
    birth = np.full(len(cases), np.nan)
    for part in series:
        for i, (row, variable, value) in enumerate(part.values):
            if _BIRTH in variable.levels:
                born = variable.codes == variable.levels.index(_BIRTH)
                time = np.full(len(part.keyed.case), np.nan)
                time[row[born]] = part.times.value[row[born]]
                birth = np.fmin(birth, cases.one_each(part.keyed, time, _BIRTH))
                part.times.value[row[born]] = np.nan
                rest = variable._replace(codes=variable.codes[~born])
                part.values[i] = part.values[i]._replace(
                    row=row[~born], variable=rest, value=value[~born]
                )
    return birth


def _events(series: list[Series], source: str) -> tuple[tuple[str, ...], Events]:
    """The sorted events of all tables, on the tables' own clock."""
    names = [
        {
            v.variable.levels[i]
            for v in part.values
            for i in np.flatnonzero(np.bincount(v.variable.codes))
        }
        for part in series
    ]
    variables = tuple(sorted(set().union(*names)))
    if not variables:
        raise UajaxError("holds no measurements; check its columns and values", path=source)
    for i, part in enumerate(series):
        for j in range(i):
            both = np.intersect1d(part.keyed.case, series[j].keyed.case)
            if both.size and names[i] & names[j]:
                warn(
                    f"{source}: {both.size} ids have the same variables in two tables, and their "
                    "rows are joined; if they are different cases, give them different ids"
                )
    number = {name: index for index, name in enumerate(variables)}
    pieces = []
    for part in series:
        while part.values:  # let go of each piece as it is converted
            row, variable, value = part.values.pop()
            index = np.array([number.get(name, -1) for name in variable.levels], np.int32)
            pieces.append(
                (part.keyed.case[row], part.times.value[row], index[variable.codes], value)
            )
    columns = pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))
    return variables, clock.in_order(Events(*columns))


def _from_the_start(
    data: Dataset,
    timeline: clock.Timeline,
    holders: list[Keyed],
    target: Target | None,
    birth: np.ndarray,
    cases: Cases,
    options: Options,
) -> tuple[Dataset, np.ndarray]:
    """The data in hours since each case's start, and its hours of life by then."""
    kind, hour = timeline[0][1].kind, timeline[0][1].hour
    origin = np.zeros(len(cases)) if kind == ELAPSED else clock.extent(timeline, len(cases))[0]
    checked, counted_from = list(timeline), "" if kind == ELAPSED else "its first row"
    for keyed in holders:
        column = _start_column(keyed.table, options)
        if column is None or (kind == ELAPSED and holds_dates(keyed.table.columns[column])):
            continue
        times = read_times(keyed.table, [column], options)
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
        times = read_times(target.keyed.table, target.time, options)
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


def _up_to_predictions(
    data: Dataset,
    timeline: clock.Timeline,
    target: Target | None,
    birth: np.ndarray,
    cases: Cases,
    options: Options,
) -> tuple[Dataset, np.ndarray]:
    """A case for each prediction time, in hours before it, and its hours of life by then."""
    kind, window = timeline[0][1].kind, options.get("window")
    if window is None:
        clock.check_gaps(timeline, cases, options)
    if target and target.cuts:
        times = read_times(target.keyed.table, target.time, options)
        clock.check_kind(times, kind, target.keyed.table.name)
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
    events = clock.look_back(data.events, case, at, window, data.source)
    reach = "" if window is None else f", at most {window:g}"
    options.note(f"Times are hours before the prediction time{reach}; later events are not used.")
    static = {name: column[case] for name, column in data.static.items()}
    data = replace(
        data, ids=ids, events=events, static=static, subjects=data.subject_ids[case], **fields
    )
    age = (at.value - birth[case]) / at.hour
    return data, np.where(age < 0, np.nan, age)
