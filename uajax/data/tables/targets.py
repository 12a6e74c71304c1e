"""Reading the label columns, for each case or for each time."""

from typing import Any

import numpy as np

from uajax.data.labels import TRUTH, is_unknown_class, number_classes
from uajax.data.options import split_names
from uajax.data.plan import Plan
from uajax.data.tables.cases import Cases, Keyed, one_each
from uajax.data.tables.numbers import read_cells
from uajax.data.tables.pieces import NoneLeftError
from uajax.data.tables.table import Table
from uajax.data.tables.times import Times
from uajax.data.tables.values import same_value
from uajax.data.text import fold, is_missing
from uajax.data.vocabulary import Vocabulary
from uajax.errors import warn


def labels_by_case(keyed: Keyed, cases: Cases, plan: Plan) -> dict[str, Any]:
    """The dataset's label fields, with one row for each case."""
    inside = keyed.table.layout.kind == "series"
    remedy = "keep one, or " + ("give --per-step" if inside else "add a time column")
    remedy += " if the label changes with time"
    values, names = _values(keyed.table, plan, "case")
    if inside and names["classes"]:
        remedy += ", or name it with --variable-column if it says what was measured"
    columns = [cases.one_each(keyed, v, name, remedy) for name, v in values.items()]
    return {"labels": _stacked(columns), **names}


def moments(
    keyed: Keyed, times: Times, what: str
) -> tuple[np.ndarray, Times, np.ndarray, np.ndarray]:
    """The sorted distinct pairs of case and time; the rows with a time; and each one's pair."""
    table, case = keyed
    if not (rows := np.flatnonzero(~np.isnan(times.value))).size:
        raise NoneLeftError(
            f"its {what} times are empty; fill them in or remove them", path=table.name
        )
    pairs, group = np.unique(case[rows] + 1j * times.value[rows], return_inverse=True)
    return (
        pairs.real.astype(np.int32),
        Times(pairs.imag.copy(), times.kind, times.unit),
        rows,
        group,
    )


def labels_by_time(
    keyed: Keyed, times: Times, cases: Cases, plan: Plan, each: str = "time"
) -> tuple[np.ndarray, Times, dict[str, Any]]:
    """The distinct pairs of case and time, sorted, and the label fields with a row for each."""
    case, at, rows, group = moments(keyed, times, "label")
    values, names = _values(keyed.table, plan, each)
    lost = np.isnan(times.value) & ~np.isnan([*values.values()]).all(axis=0)
    keyed.table.warn(lost, "left out {n} labels with no time; fill it in to use them")

    def clash(pair: int) -> str:
        return f"case {cases.ids[case[pair]]} has conflicting labels at one time; keep one"

    table = keyed.table.only().take(rows)
    columns = [
        one_each(table, group, v[rows], np.full(len(case), np.nan), clash) for v in values.values()
    ]
    return case, at, {"labels": _stacked(columns), **names}


def _stacked(columns: list[np.ndarray]) -> np.ndarray:
    return columns[0] if len(columns) == 1 else np.stack(columns, axis=1)


def _values(table: Table, plan: Plan, each: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    columns = table.layout.all("label")
    if len(columns) > 1:  # in the order in which they were asked for
        columns = [c for c in map(table.find, split_names(plan.options["task"])) if c in columns]
    plan.note(f"{table.name}: the label is {', '.join(columns)}, for each {each}.")
    values: dict[str, np.ndarray] = {}
    classes: tuple[str, ...] = ()
    for name in columns:
        # A code for every input is not applied here, since -1 may well be a label.
        items = [item.rpartition("=") for item in plan.options.get("missing", ())]
        codes = [code for scope, _, code in items if fold(scope) == fold(name)]
        values[name], classes = _label(table, name, len(columns) > 1, codes, plan)
    return values, {"classes": classes, "label_names": tuple(columns) if len(columns) > 1 else ()}


def _label(
    table: Table, name: str, several: bool, missing: list[str], plan: Plan
) -> tuple[np.ndarray, tuple[str, ...]]:
    """One column as numbers, and the classes that they stand for."""
    number, text, _, _ = read_cells(table, name, plan)
    if missing:
        written = table.texts(name, lambda cell: any(same_value(cell, code) for code in missing))
        number[written.codes < 0], text.codes[written.codes < 0] = np.nan, -1
    is_word = text.map([level.casefold() not in TRUTH for level in text.levels], False)
    known = plan.label.get("classes")
    is_declared = plan.listed("categorical", [name]) or name in table.categories
    is_declared = bool(is_declared) or plan.label.get("type") == "classes"
    # Among classes, a file that happens to hold only yes, no or none means them as classes too.
    has_digits = any(own.isdecimal() for own in known or ())
    were_classes = known is not None and bool(has_digits or np.isnan(number).all())
    if not (is_declared or were_classes or np.isnan(number).all()) or several:
        hint = "" if several else ", or name the column with --categorical if it has classes"
        table.refuse(is_word, name, f"write a number, or nothing if it is unknown{hint}")
    if not (is_word.any() or is_declared or were_classes):
        truth = text.map([TRUTH[level.casefold()] for level in text.levels], np.nan)
        return np.where(np.isnan(number), truth, number), ()

    def is_unknown(cell: str) -> bool:
        if any(same_value(cell, code) for code in missing):
            return True
        if is_declared and not plan.is_old and not is_missing(cell):
            return False
        return is_unknown_class(cell)

    text, words = table.texts(name, is_unknown), Vocabulary(plan, table.name, {})
    spelt = words.spellings(text.tally(), known or ())
    words.report()
    text = text.renamed([spelt[level] for level in text.levels])
    numbers, classes = number_classes(
        np.array(text.levels, str), named=were_classes, all_known=True
    )
    if classes:
        plan.label["classes"] = sorted({*classes, *(known or ())})
    if (
        len(classes) == 2
        and fold(classes[1]) not in ("y", "t")
        and known is None
        and "duration" not in plan.options
    ):
        warn(
            f"{table.name}: {classes[1]} is the positive class of {name}, since it sorts after "
            f"{classes[0]}; write 1 and 0 to choose"
        )
    return text.map(numbers, np.nan), classes
