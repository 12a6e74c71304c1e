"""The measurements in long and wide tables, as events."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.dataset import Events
from uajax.data.plan import Plan, Variable
from uajax.data.tables.cases import Keyed
from uajax.data.tables.numbers import read_numbers
from uajax.data.tables.table import Coded, Table, matches
from uajax.data.tables.values import Values, read_values, text_counts, warn_of_none
from uajax.data.text import fold
from uajax.data.vocabulary import Vocabulary
from uajax.errors import UajaxError, name_some, warn

_LIKE_NUMBER = re.compile(r"\W?\d++(?!(st|nd|rd|th)\b)")
VALUE = " value"  # the column that `with_one_value` adds; no table's own begins with a space


class Column(NamedTuple):
    """A column of measurements, with each row's time and variable (or -1)."""

    keyed: Keyed
    name: str
    time: np.ndarray
    variable: Coded

    @property
    def is_long(self) -> bool:
        """Whether it is a long table's."""
        return self.name == VALUE


def columns_of(keyed: Keyed, time: np.ndarray, plan: Plan) -> Iterator[Column]:
    """A long table's one column of measurements, or a wide table's many."""
    table = keyed.table
    if name := table.layout.one("variable"):
        variable = table.texts(name, lambda text: text in ("", "NULL"))  # Na is sodium
        table.warn(
            variable.codes < 0, f"left out {{n}} rows with no {name}; fill it in to use them"
        )
        yield Column(Keyed(with_one_value(table, plan), keyed.case), VALUE, time, variable)
        return
    timed = ~np.isnan(time)
    table.warn(~timed, "left out {n} rows with no time; fill it in, or give them with --static")
    if 3 * len(np.unique(keyed.case[timed] + 1j * time[timed])) < 2 * timed.sum():
        warn(
            f"{table.name}: is read as wide, though many rows repeat a case and time; if it has a "
            "row for each measurement, give --variable-column and --value-column"
        )
    keyed, time = keyed.take(np.flatnonzero(timed)), time[timed]
    codes = np.zeros(len(time), np.int32)
    for name in table.layout.all("input"):
        yield Column(keyed, name, time, Coded(codes, [name]))


def with_one_value(table: Table, plan: Plan) -> Table:
    """A long table's value, for which its texts stand in where there is no number."""
    value = table.layout.one("value")
    column = table.columns[value] if value else pa.chunked_array([pa.nulls(len(table))])
    for text in table.layout.all("text"):
        if table.columns[text].null_count == len(table):
            continue
        plan.note(f"{table.name}: {text} is read where {value or 'the value'} is empty.")
        try:
            column, words = (c.cast(pa.large_string()) for c in (column, table.columns[text]))
        except pa.ArrowException as error:
            message = f"{value} or {text} holds other things than text or numbers; convert it"
            raise UajaxError(message, path=table.name) from error
        if fold(text).endswith("id"):  # a coded result is no number, and OMOP's 0 is none
            words = pc.replace_substring_regex(words, r"^\s*0*(\.0)?\s*$|\.0$", "")
            words = pc.replace_substring_regex(words, r"^(\d+)$", r"concept \1")
        is_empty = matches(column.fill_null(""), r"(?i)\s*(nan?|null|n/a|\\N)?\s*")
        column = pc.if_else(is_empty, words, column)
    beside = table.only(*table.layout.all("unit", "error"))
    return replace(table, columns={VALUE: column, **beside.columns})


class _Read(NamedTuple):
    """The rows of a column that hold something, and their values."""

    column: Column
    row: np.ndarray
    values: Values

    def warn(self, rows: np.ndarray, message: str) -> None:
        replace(table := self.column.keyed.table, lines=table.lines[self.row]).warn(rows, message)


def read_events(
    columns: list[Column], words: Vocabulary, source: str
) -> tuple[tuple[str, ...], Events]:
    """The variables and the sorted events of all tables, on the tables' own clock."""
    plan = words.plan
    codes = {code for column in columns for code in column.variable.levels}
    categories = words.listed("categorical", codes)
    categories |= {code for code in codes if plan.series.get(code, Variable()).type == "category"}
    for column in columns:
        if column.name in column.keyed.table.categories:
            categories |= {*column.variable.levels} - plan.series.keys()
    found = [_read(column, categories, words) for column in columns]
    spelt = _plan_variables(found, categories, words)
    _plan_units(columns, words)
    words.name_new()
    _warn_of_overlap(found, source)

    pieces, index = [], dict[str, int]()
    while found:  # let go of each piece as it is converted
        read = found.pop()
        errors = _errors(read, plan)
        for rows, names, value in _events(read, spelt, words):
            row, used = read.row[rows], names.counts() > 0
            number = [
                index.setdefault(n, len(index)) if u else -1
                for n, u in zip(names.levels, used, strict=True)
            ]
            variable = np.array(number, np.int32)[names.codes]
            case, time = read.column.keyed.case[row], read.column.time[row]
            error = None if errors is None else errors[rows]
            pieces.append(Events(case, time, variable, value, error))
    if not (variables := tuple(sorted(index))):
        if not (plan.is_later or plan.event_stream):
            raise UajaxError("holds no measurements; check its columns and values", path=source)
        pieces = [Events(np.zeros(0, np.int32), np.zeros(0), np.zeros(0, np.int32), np.zeros(0))]
    events = pieces[0] if len(pieces) == 1 else Events.joined(pieces)
    del pieces
    rank = np.argsort([index[name] for name in variables]).astype(np.int32)
    return variables, _in_order(events._replace(variable=rank[events.variable]))


def _read(column: Column, categories: set[str], words: Vocabulary) -> _Read:
    row = np.flatnonzero(column.variable.codes >= 0).astype(np.int32)
    table, variable, name = column.keyed.table, column.variable, column.name
    if column.is_long:
        name = table.layout.one("value") or "value"
        table = replace(table, columns={name: table.columns[VALUE]})
    if len(row) < len(table):
        table, variable = table.take(row), Coded(variable.codes[row], variable.levels)
    values = read_values(table, name, variable, categories, words)
    if column.is_long:
        return _Read(column, row, values)
    if values.empty.all():
        words.plan.note(f"{table.name}: found no value of {name}.")
    return _Read(column, row[~values.empty], values.take(np.flatnonzero(~values.empty)))


def _errors(read: _Read, plan: Plan) -> np.ndarray | None:
    """The stated standard error of each row that has a number."""
    table = read.column.keyed.table
    if not (name := table.layout.one("error")):
        return None
    table = table.only(name).take(read.row)
    errors = np.where(np.isnan(read.values.number), np.nan, read_numbers(table, name, plan))
    table.refuse(errors < 0, name, "a standard error is at least 0, or empty if it is unknown")
    return errors


def _plan_variables(
    found: list[_Read], categories: set[str], words: Vocabulary
) -> dict[str, dict[str, str]]:
    """Give each new variable its type, by all tables together. Returns its texts' spellings."""
    plan = words.plan
    rows, empty, numbers = Counter[str](), Counter[str](), Counter[str]()
    texts: dict[str, Counter[str]] = defaultdict(Counter)
    for _, _, values in found:
        rows.update(values.variable.tally())
        empty.update(values.variable.tally(values.empty))
        numbers.update(values.variable.tally(~np.isnan(values.number)))
        for code, counts in text_counts(values).items():
            texts[code].update(counts)
    for code, count in rows.items():
        is_new = code not in plan.series
        variable = plan.series.setdefault(code, Variable())
        if code in categories:
            variable.type = "category"
        elif is_new and count and empty[code] == count:
            variable.type = "code"
        elif is_new and plan.event_stream and not plan.is_old and 2 * empty[code] > count:
            variable.type = "event"
        elif not variable.type:
            variable.type = "text" if code in texts and not numbers[code] else "number"
    return {code: words.texts(plan.series[code], counts) for code, counts in texts.items()}


def _events(
    read: _Read, spelt: dict[str, dict[str, str]], words: Vocabulary
) -> Iterator[tuple[np.ndarray, Coded, np.ndarray]]:
    """Rows, the names of their variables, and their values. A text is `name=text`, of value 1."""
    plan, table = words.plan, read.column.keyed.table
    variable, number, text, empty, none = read.values
    types = [plan.series[code].type for code in variable.levels]
    names = [words.name(code) for code in variable.levels]

    def of_type(wanted: str) -> np.ndarray:
        return variable.map([own == wanted for own in types], False)

    def named(mask: np.ndarray, suffix: str, value: Any) -> tuple[np.ndarray, Coded, np.ndarray]:
        rows = np.flatnonzero(mask)
        levels = Coded(variable.codes[rows], [name + suffix for name in names])
        return rows, levels, np.broadcast_to(value, mask.shape)[rows]

    is_event, is_number = of_type("event"), ~np.isnan(number)
    occurs = is_event | (empty & of_type("code"))
    yield named(occurs | is_number, "", np.where(occurs, 1, number) if occurs.any() else number)
    if is_event.any():
        yield named(is_event & is_number, " (value)", number)
    value = table.layout.one("value")
    if value and {*types} == {"code"} and not (plan.event_stream or plan.is_later):
        warn(f"{table.name}: {value} is empty, so each row is read as 1; check the export")

    has_texts = [own == "text" or c in spelt for own, c in zip(types, variable.levels, strict=True)]
    if (finding := none & variable.map(has_texts, False)).any():
        own = replace(table, lines=table.lines[read.row])
        warn_of_none(own, finding, name_some(names[i] for i in np.unique(variable.codes[finding])))
    if (bare := (empty | (none & ~finding)) & ~occurs).any() and read.column.is_long:
        if plan.event_stream and not plan.is_old:
            yield named(bare, " (no value)", 1.0)
        else:
            read.warn(bare, "left out {n} rows whose value is missing")

    rows, index, pairs = variable.paired(text)
    if pairs:
        joined = [f"{words.name(code)}={spelt[code][word]}" for code, word in pairs]
        like_number = text.map([bool(_LIKE_NUMBER.match(word)) for word in text.levels], False)
        odd = (text.codes >= 0) & (like_number | of_type("number")) & ~of_type("category")
        read.warn(
            odd,
            "read {n} texts that may be meant as numbers as categories, such as "
            f"{joined[index[odd[rows].argmax()]][:80]}; if they are measurements, write plain "
            "numbers",
        )
        yield rows, Coded(index, joined), np.ones(len(rows))


def _plan_units(columns: list[Column], words: Vocabulary) -> None:
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for (table, _), _, _, variable in columns:
        if name := table.layout.one("unit"):
            for code, unit in variable.paired(table.texts(name))[2]:
                found[code][unit.casefold()] = unit
    for code, units in found.items():
        planned = words.plan.series[code]
        if planned.unit:
            units.setdefault(planned.unit.casefold(), planned.unit)
        elif len(units) == 1:
            (planned.unit,) = units.values()
    if mixed := [f"{n} in {' and '.join(u.values())}" for n, u in found.items() if len(u) > 1]:
        warn(
            f"{len(mixed)} variables come in several units ({name_some(mixed)}) and are read as "
            "they stand; convert each to one unit"
        )


def _warn_of_overlap(found: list[_Read], source: str) -> None:
    """Two tables that have the same ids and variables may be two cohorts."""
    tables: dict[int, tuple[np.ndarray, set[str]]] = {}
    for column, row, values in found:
        own = tables.setdefault(id(column.keyed.case), (column.keyed.case, set()))[1]
        own.update(values.variable.levels if len(row) else ())
    earlier: list[tuple[np.ndarray, set[str]]] = []
    for case, codes in tables.values():
        for other, theirs in earlier:
            if codes & theirs and (both := np.intersect1d(case, other)).size:
                warn(
                    f"{source}: {both.size} ids have the same variables in two tables, and their "
                    "rows are joined; if they are different cases, give them different ids"
                )
        earlier.append((case, codes))


def _in_order(events: Events) -> Events:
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
