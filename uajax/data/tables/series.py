"""The measurements in one long or wide table."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.options import Options
from uajax.data.tables.cases import Cases, Keyed
from uajax.data.tables.columns import find, find_times, missing_role, named
from uajax.data.tables.numbers import Cells, read_cells
from uajax.data.tables.static import descriptor, input_columns
from uajax.data.tables.table import Coded, Table, matches
from uajax.data.tables.times import Times, read_times
from uajax.data.text import fold
from uajax.errors import UajaxError, name_some, warn

_MOST_STATIC = 200
_LIKE_NUMBER = re.compile(r"\W?\d++(?!(st|nd|rd|th)\b)")
# Names that show a long table even where the other of its two columns is not found.
_ONLY_LONG = {"variable", "variablename", "parameter", "itemid"}
_ONLY_LONG |= {"value", "valuenum", "numericvalue", "valueasnumber"}


class _Values(NamedTuple):
    """Measurements by their row in the table."""

    row: np.ndarray
    variable: Coded
    value: np.ndarray


@dataclass
class Series:
    """What a table holds: each row's time, the measurements, and what has no time."""

    keyed: Keyed
    times: Times
    values: list[_Values] = field(default_factory=list)
    static: dict[str, np.ndarray] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)


def read_series(keyed: Keyed, taken: Collection[str], cases: Cases, options: Options) -> Series:
    """Read a table whose `taken` columns are labels or a start."""
    table, used = keyed.table, {*keyed.keys, *taken}
    if not (time := find_times(table, options, used)):
        raise missing_role(table, "time", ", or give this table with --static or --labels")
    series = Series(keyed, read_times(table, time, options))
    if np.isnan(series.times.value).all() and not options.event_stream:
        raise UajaxError(f"{time[-1]} is empty; name the times with --time-column", path=table.name)
    used |= {*time}
    variable, value = find(table, "variable", options, used), find(table, "value", options, used)
    others = [name for name in table.columns if name not in {*used, variable, value}]
    if _is_long(table, variable, value, others, options) and variable:
        options.note(f"{table.name}: a long table of {', '.join([*time, variable, value or '1'])}.")
        _read_long(series, variable, value, others, cases, options)
    else:
        options.note(f"{table.name}: a wide table, timed by {' and '.join(time)}.")
        _read_wide(series, input_columns(table, used), options)
    return series


def _is_long(
    table: Table, variable: str | None, value: str | None, others: list[str], options: Options
) -> bool:
    """Refuses half a long table, since reading it as wide would mix all its variables."""
    if variable and (value or others in ([], ["text_value"])):
        return True
    if lone := variable or value:
        label = table.find("label")  # which is MIMIC's word for a variable's name
        if value and label and len(table.texts(label).levels) > 2:
            others = [*others, label]
        is_sure = fold(lone) in _ONLY_LONG or named(
            table, "variable" if variable else "value", options
        )
        if len(others) == 1 or (others and is_sure):
            role = "value" if variable else "variable"
            raise missing_role(table, role, f", or rename {lone} if the table is wide")
    return False


def _read_wide(series: Series, columns: list[str], options: Options) -> None:
    table, timed = series.keyed.table, ~np.isnan(series.times.value)
    table.warn(~timed, "left out {n} rows with no time; fill it in, or give them with --static")
    moments = np.unique(series.keyed.case[timed] + 1j * series.times.value[timed])
    if 3 * len(moments) < 2 * timed.sum():
        warn(
            f"{table.name}: is read as wide, though many rows repeat a case and time; if it has a "
            "row for each measurement, give --variable-column and --value-column"
        )
    for name in columns:
        variable = Coded(np.zeros(len(table), np.int32), [name])
        series.values.append(
            _measured(table, variable, _cells(table, name, variable, options), timed, options)
        )
    if empty := [n for n, v in zip(columns, series.values, strict=True) if not len(v.row)]:
        options.note(f"{table.name}: found no value of {name_some(empty, 10)}.")


def _read_long(
    series: Series, name: str, value: str | None, others: list[str], cases: Cases, options: Options
) -> None:
    table, timed = series.keyed.table, ~np.isnan(series.times.value)
    variable = table.texts(name, lambda text: text in ("", "NULL"))  # Na is sodium
    variable = variable if options.event_stream else variable.one_spelling(table.name)
    table.warn(variable.codes < 0, f"left out {{n}} rows with no {name}; fill it in to use them")
    if ignored := options.listed("ignore", variable.levels):
        options.note(f"{table.name}: ignored {name_some(ignored, 10)}.")
        variable = variable.renamed([None if v in ignored else v for v in variable.levels])
    unit, text = find(table, "unit", options), table.find("text_value")
    if not named(table, "value", options):  # MIMIC has its texts in value, beside valuenum
        text = text or next((column for column in others if fold(column) == "value"), None)
    if text and value:
        options.note(f"{table.name}: {text} is read where {value} is empty.")
    if unused := [column for column in others if column not in (unit, text)]:
        warn(
            f"{table.name}: left out further columns of a long table ({name_some(unused, 10)}); "
            "give descriptors with --static, or name these with --ignore"
        )
    if unit:
        series.units = _units(table, unit, variable)
    has_values = value is not None
    table, value = _one_value_column(table, value, text)
    cells = _cells(table, value, variable, options)

    # An empty value is a code's presence, unless the variable is known to have values.
    is_code = _count(variable, ~cells.empty) == 0
    is_code &= ~np.isin(variable.levels, options.listed("valued", variable.levels))
    options.codes.update(compress(variable.levels, is_code))
    cells.number[variable.map(is_code, False)] = 1
    if is_code.all() and has_values and not options.event_stream:
        warn(f"{table.name}: {value} is empty, so each row is read as 1; check the export")
    elif is_code.any():
        options.note(f"{table.name}: {is_code.sum()} codes never have a value, and are read as 1.")
    unknown = np.isnan(cells.number) & (cells.text.codes < 0) & (variable.codes >= 0)
    table.warn(unknown, "left out {n} rows whose value is missing")

    untimed = _count(variable, ~timed)
    is_static = (untimed > 0) & (options.event_stream | (_count(variable, timed) == 0))
    table.warn(
        ~timed & variable.map(~is_static, False),
        "left out {n} rows with no time, of variables that have one elsewhere; fill it in",
    )
    static = [i for i in np.argsort(-untimed, kind="stable") if is_static[i]]
    if rare := [variable.levels[i] for i in static[_MOST_STATIC:]]:
        warn(f"{table.name}: left out the {len(rare)} rarest static codes ({name_some(rare)})")
    rows = np.flatnonzero(~timed)
    for index in static[:_MOST_STATIC]:
        own, level = rows[variable.codes[rows] == index], variable.levels[index]
        keyed = Keyed(table.take(own), series.keyed.case[own], [])
        if is_code[index]:
            series.static[level] = np.isin(np.arange(len(cases)), keyed.case).astype(float)
            options.add("static_codes", level)
        else:
            series.static |= descriptor(keyed, value, level, cases, options)
    series.values.append(_measured(table, variable, cells, timed, options))


def _one_value_column(table: Table, value: str | None, text: str | None) -> tuple[Table, str]:
    """The table with its values alone, and the text standing in where there is no number."""
    nothing = pa.chunked_array([pa.nulls(len(table))])
    column = table.columns[value] if value else nothing
    if text and table.columns[text].null_count < len(table):
        try:
            column, words = (c.cast(pa.large_string()) for c in (column, table.columns[text]))
        except pa.ArrowException as error:
            message = f"{value} or {text} holds other things than text or numbers; convert it"
            raise UajaxError(message, path=table.name) from error
        column = pc.if_else(matches(column.fill_null(""), r"(?i)\s*|nan?|null"), words, column)
    return replace(table, columns={value or "value": column}), value or "value"


def _count(variable: Coded, rows: np.ndarray) -> np.ndarray:
    return np.bincount(variable.codes[rows] + 1, minlength=len(variable.levels) + 1)[1:]


def _is_category(variable: Coded, options: Options) -> np.ndarray:
    return np.isin(variable.levels, options.listed("categorical", variable.levels))


def _cells(table: Table, column: str, variable: Coded, options: Options) -> Cells:
    cells = read_cells(table, column, options)
    forced = _is_category(variable, options)
    if not forced.any():
        return cells
    as_text, text = variable.map(forced, False) | (cells.text.codes >= 0), table.texts(column)
    codes = np.where(as_text, text.codes, -1)
    return Cells(np.where(as_text, np.nan, cells.number), Coded(codes, text.levels), cells.empty)


def _measured(
    table: Table, variable: Coded, cells: Cells, timed: np.ndarray, options: Options
) -> _Values:
    """The numbers as they are, and each text as a variable `name=text` of value 1."""
    usable = timed & (variable.codes >= 0)
    is_number, is_word = usable & ~np.isnan(cells.number), usable & (cells.text.codes >= 0)
    codes, names, value = variable.codes, variable.levels, cells.number
    if is_word.any():
        words = cells.text.levels
        like_number = cells.text.map([bool(_LIKE_NUMBER.match(word)) for word in words], False)
        odd = is_word & (like_number | variable.map(_count(variable, is_number) > 0, False))
        odd &= ~variable.map(_is_category(variable, options), False)
        first = odd.argmax()
        table.warn(
            odd,
            "read {n} texts that may be meant as numbers as categories, such as "
            f"{names[codes[first]]}={words[cells.text.codes[first]][:40]}; if they are "
            "measurements, write plain numbers",
        )
        pairs = codes[is_word].astype(np.int64) * len(words) + cells.text.codes[is_word]
        pairs, index = np.unique(pairs, return_inverse=True)
        joined = [f"{names[pair // len(words)]}={words[pair % len(words)]}" for pair in pairs]
        categories = Coded(index, joined).one_spelling(table.name)
        codes, value = codes.copy(), np.where(is_word, 1.0, value)
        codes[is_word] = len(names) + categories.codes
        names = [*names, *categories.levels]
    row = np.flatnonzero(is_number | is_word).astype(np.int32)
    return _Values(row, Coded(codes[row], names), value[row])


def _units(table: Table, column: str, variable: Coded) -> dict[str, str]:
    unit = table.texts(column)
    known, count = (unit.codes >= 0) & (variable.codes >= 0), len(unit.levels)
    found: dict[str, dict[str, str]] = {}
    for pair in np.unique(variable.codes[known].astype(np.int64) * count + unit.codes[known]):
        text = unit.levels[pair % count]
        found.setdefault(variable.levels[pair // count], {})[text.casefold()] = text
    if mixed := [f"{n} in {' and '.join(u.values())}" for n, u in found.items() if len(u) > 1]:
        warn(
            f"{table.name}: {len(mixed)} variables come in several units ({name_some(mixed)}) "
            "and are read as they stand; convert each to one unit"
        )
    return {name: units.popitem()[1] for name, units in found.items() if len(units) == 1}
