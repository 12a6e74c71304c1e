"""The measurements in long and wide tables, as events."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.dataset import Events, no_events
from uajax.data.plan import Plan
from uajax.data.tables.cases import Cases, Keyed
from uajax.data.tables.missing import MISSING_CODES
from uajax.data.tables.numbers import read_cells, read_numbers
from uajax.data.tables.quantities import VALUE, Column, Values
from uajax.data.tables.table import Coded, Table, matches
from uajax.data.tables.values import read_values
from uajax.data.text import fold
from uajax.data.vocabulary import Vocabulary
from uajax.errors import UajaxError, warn


def columns_of(keyed: Keyed, time: np.ndarray, plan: Plan) -> Iterator[Column]:
    """A long table's one column of measurements, or a wide table's many."""
    table = keyed.table
    if name := table.layout.one("variable"):
        variable = table.texts(name, lambda text: text in ("", "NULL"))  # Na is sodium
        table.leave_out(variable.codes < 0, f"with no {name}", "fill it in to use them")
        yield Column(Keyed(with_one_value(table, plan), keyed.case), VALUE, time, variable)
        return
    timed = ~np.isnan(time)
    table.leave_out(~timed, "with no time", "fill it in, or give them with --static")
    keyed, time = keyed.take(np.flatnonzero(timed)), time[timed]
    if not plan.is_later and 3 * len(np.unique(keyed.case + 1j * time)) < 2 * len(time):
        _check_not_long(keyed.table, plan)
    codes = np.zeros(len(time), np.int32)
    for name in table.layout.all("input"):
        yield Column(keyed, name, time, Coded(codes, [name]))


def _check_not_long(table: Table, plan: Plan) -> None:
    """Many rows repeat a case and time. If one column has the numbers, it may mix variables."""
    inputs = table.layout.all("input")
    cells = {name: read_cells(table, name, plan).number for name in inputs if len(inputs) <= 5}
    numbers = [
        name
        for name, values in cells.items()  # but for an item's number, such as 220045
        if np.isfinite(values).mean() > 0.5 and not np.all((values % 1 == 0) & (values >= 1000))
    ]
    message = "many rows repeat a case and time; if it has a row for each measurement, give "
    message += "--variable-column and --value-column"
    if len(numbers) != 1 or len(inputs) == 1 or plan.listed("categorical", inputs):
        warn(f"{table.name}: is read as wide, though {message}")
        return
    other = next(name for name in inputs if name not in numbers)
    raise UajaxError(f"{message}, and if it is wide, give --categorical {other}", path=table.name)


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


def read_events(
    columns: list[Column], cases: Cases, words: Vocabulary, source: str
) -> tuple[tuple[str, ...], Events]:
    """The variables and the sorted events of all tables, on the tables' own clock."""
    found = read_values(columns, cases, words, is_static=False)
    words.name_new()
    _check_one_cohort(found, words.plan, source)

    pieces, index = [], dict[str, int]()
    while found:  # let go of each column as it is converted
        values = found.pop()
        case, time = values.case, values.column.time[values.row]
        errors = _errors(values, words.plan)
        for rows, names, value in _events(values, words):
            used = zip(names.levels, names.counts() > 0, strict=True)
            number = [
                index.setdefault(name, len(index)) if is_used else -1 for name, is_used in used
            ]
            variable = np.array(number, np.int32)[names.codes]
            error = None if errors is None else errors[rows]
            pieces.append(Events(case[rows], time[rows], variable, value, error))
    if not (variables := tuple(sorted(index))):
        if not (words.plan.is_later or words.plan.event_stream):
            raise UajaxError("holds no measurements; check its columns and values", path=source)
        pieces = [no_events()]
    events = pieces[0] if len(pieces) == 1 else Events.joined(pieces)
    del pieces
    rank = np.argsort([index[name] for name in variables]).astype(np.int32)
    return variables, _in_order(events._replace(variable=rank[events.variable]))


def _errors(values: Values, plan: Plan) -> np.ndarray | None:
    """The stated standard error of each row that has a number."""
    table = values.column.table
    if not (name := table.layout.one("error")):
        return None
    table = table.only(name).take(values.row)
    errors = read_numbers(table, name, plan)
    errors[np.isnan(values.number) | ((errors < 0) & np.isin(errors, MISSING_CODES))] = np.nan
    table.refuse(errors < 0, name, "a standard error is at least 0, or empty if it is unknown")
    return errors if values.factor is None else errors * np.abs(values.factor)


def _events(values: Values, words: Vocabulary) -> Iterator[tuple[np.ndarray, Coded, np.ndarray]]:
    """Rows, the names of their variables, and their values. A text is `name=text`, of value 1."""
    plan, table = words.plan, values.column.table
    variable, number, text = values.variable, values.number, values.text
    types = {plan.series[code].type for code in variable.levels}
    names = Coded(variable.codes, [words.name(code) for code in variable.levels])
    with_units = names if values.suffix is None else names.suffixed(values.suffix)

    def named(mask: np.ndarray, column: Coded, suffix: str = "") -> tuple[np.ndarray, Coded]:
        rows = np.flatnonzero(mask)
        return rows, Coded(column.codes[rows], [name + suffix for name in column.levels])

    is_event, is_number = values.of_type(plan.series, "event"), ~np.isnan(number)
    yield *named(plain := is_number & ~is_event, with_units), number[plain]
    if (occurs := is_event | (values.empty & values.of_type(plan.series, "code"))).any():
        yield *named(occurs, names), np.ones(occurs.sum())
        yield *named(valued := is_number & is_event, with_units, " (value)"), number[valued]
    value = table.layout.one("value")
    is_of_codes = plan.event_stream or fold(table.layout.one("variable") or "") == "code"
    is_expected = is_of_codes or plan.is_later or "keep" in plan.options
    if value and types == {"code"} and not is_expected:
        message = f"{value} is empty; check the export, or if rows only say that something "
        raise UajaxError(f"{message}happened, give --ignore {value}", path=table.name)
    if (bare := (values.empty | values.none) & ~occurs).any() and values.column.is_long:
        if plan.event_stream and not plan.is_old:
            yield *named(bare, names, " (no value)"), np.ones(bare.sum())
        else:
            values.table.warn(bare, "left out {n} rows whose value is missing")

    rows, index, pairs = names.paired(text)
    if pairs:
        joined = [f"{name}={word}" for name, word in pairs]
        if (odd := values.of_type(plan.series, "number")[rows]).any() and not table.layout.one(
            "text"
        ):
            message = "read {n} texts among numbers as categories of their own, such as {names}"
            place = table.place(values.row[rows[odd.argmax()]])
            plan.count(place, message, joined[index[odd.argmax()]][:80], odd.sum())
        yield rows, Coded(index, joined), np.ones(len(rows))


def _check_one_cohort(found: Sequence[Values], plan: Plan, source: str) -> None:
    """Two tables that have the same variables and ids may be two cohorts, numbered alike."""
    tables: dict[int, tuple[np.ndarray, set[str]]] = {}
    for values in found:
        case = values.column.keyed.case
        codes = tables.setdefault(id(case), (case, set()))[1]
        codes.update(values.variable.levels if len(values.row) else ())
    for (first, ours), (second, theirs) in combinations(tables.values(), 2):
        if not (ours & theirs and (both := np.intersect1d(first, second).size)):
            continue
        message = f"{both} ids have the same variables in two tables"
        remedy = "if they are different cases, give them different ids"
        is_most = 2 * len(ours & theirs) > min(len(ours), len(theirs))
        is_most &= 2 * both > min(len(np.unique(first)), len(np.unique(second)))
        if is_most and not (plan.is_later or "id_column" in plan.options):
            remedy += ", and if they are the same, name their column with --id-column"
            raise UajaxError(f"{message}; {remedy}", path=source)
        warn(f"{source}: {message}, and their rows are joined; {remedy}")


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
