"""Tables of series, descriptors and labels, joined into one dataset."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from uajax.data.dataset import Dataset, Events
from uajax.data.finishing import without
from uajax.data.options import COLUMNS, Options, split_names
from uajax.data.tables import clock
from uajax.data.tables.anchoring import from_the_start, start_column, up_to_predictions
from uajax.data.tables.cases import Cases, Keyed
from uajax.data.tables.columns import find
from uajax.data.tables.loading import load
from uajax.data.tables.series import Series, read_series
from uajax.data.tables.static import descriptor, input_columns
from uajax.data.tables.table import Table
from uajax.data.tables.targets import (
    Target,
    among_inputs,
    in_own_table,
    label_like,
)
from uajax.data.text import fold_variable
from uajax.errors import UajaxError, name_some, warn

_BIRTH = "MEDS_BIRTH"
_HOURS_A_YEAR = 365.25 * 24


def read_tables(sources: Sequence[Any], labels: Any, static: Any, options: Options) -> Dataset:
    """Load paths or data frames, and join them."""
    return assemble(
        [load(source, options) for source in sources],
        None if static is None else load(static, options, "the static table"),
        labels if isinstance(labels, bool) else load(labels, options, "the label table"),
        options,
    )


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
    if (target and target.cuts) or options.event_stream or options.saved.get("backwards"):
        data, age = up_to_predictions(data, timeline, target, birth, cases, options)
    else:
        holders = [*cases.series, *described, *([target.keyed] if target else [])]
        data, age = from_the_start(data, timeline, holders, target, birth, cases, options)
    if not np.isnan(birth).all():
        options.note(f"{_BIRTH} is read as age, in years.")
        data = replace(data, static={**data.static, "age": age / _HOURS_A_YEAR})
    data = _without_label(data, options.kept.get("task", options.saved.get("task")))
    return replace(data, static=dict(sorted(data.static.items())))


def _without_label(data: Dataset, task: str | None) -> Dataset:
    """A long table holds a label as rows, which no check of its columns finds."""
    labels = set(map(fold_variable, split_names(task)))
    names = [name for name in data.variables if fold_variable(name.partition("=")[0]) in labels]
    if not names:
        return data
    warn(
        f"{data.source}: left out {name_some(names)}, since a label is never an input; if it is "
        "known in time, rename the label"
    )
    return without(data, names)


def _check_named(tables: list[Table], options: Options, source: str) -> None:
    for key in COLUMNS:
        if key in options.given and not any(table.find(options.given[key]) for table in tables):
            raise UajaxError(
                f"has no column {options.given[key]}; give --{key.replace('_', '-')} one of "
                f"{name_some(tables[0].columns, 10)}",
                path=source,
            )


def _without_ignored(table: Table, options: Options) -> Table:
    if names := options.listed("ignore", table.columns):
        options.note(f"{table.name}: ignored {name_some(names, 10)}.")
    return replace(table, columns={n: c for n, c in table.columns.items() if n not in names})


def _not_inputs(keyed: Keyed, target: Target | None, options: Options) -> list[str]:
    table = keyed.table
    labels, start = label_like(table, options), start_column(table, options)
    if target and target.keyed.table.name != table.name and labels:
        warn(f"{table.name}: left out {name_some(labels)}, since a label is never an input")
    elif labels:
        options.note(f"{table.name}: {name_some(labels, 10)} is not an input.")
    if others := sorted({*keyed.keys[1:]} - {keyed.keys[0], find(table, "subject", options)}):
        options.note(f"{table.name}: ids, and so not inputs: {name_some(others, 10)}.")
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
    # A code that none of these cases has is absent, as it would be beside a case that has it.
    static = {name: np.zeros(len(cases)) for name in options.get("static_codes") or ()} | static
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
