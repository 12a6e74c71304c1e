"""A column's cells as the values of variables: numbers, texts, and the codes for "missing"."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.tables.numbers import read_cells
from uajax.data.tables.table import Coded, Table
from uajax.data.text import is_missing, tidy
from uajax.data.vocabulary import Vocabulary
from uajax.errors import name_some, warn

_SENTINELS = (-1, -9, -99, -999, -9999, 999, 9999, 99999, 999999)


class Values(NamedTuple):
    """Each row's variable and its number (or NaN) or text (or -1); where the cell is empty, and
    where it says None."""

    variable: Coded
    number: np.ndarray
    text: Coded
    empty: np.ndarray
    none: np.ndarray

    def take(self, rows: np.ndarray) -> "Values":
        """The rows at these positions."""
        parts = (Coded(p.codes[rows], p.levels) if isinstance(p, Coded) else p[rows] for p in self)
        return Values(*parts)  # type: ignore[arg-type]


def read_values(
    table: Table, column: str, variable: Coded, categories: set[str], words: Vocabulary
) -> Values:
    """The numbers of `categories` are texts, and so is their None."""
    is_category = [code in categories for code in variable.levels]
    if all(is_category):  # so that no cell is refused or changed as a number
        text = table.texts(column, _is_no_category)
        values = Values(
            variable, np.full(len(table), np.nan), text, text.codes < 0, text.codes < -1
        )
        return _without_missing(values, table, words)
    number, text, empty, none = read_cells(table, column, words.plan)
    if any(is_category):
        forced = variable.map(is_category, False)
        as_text, text = forced | (text.codes >= 0), table.texts(column, _is_no_category)
        number[as_text], none = np.nan, none & ~forced
        text = Coded(np.where(as_text, text.codes, -1), text.levels)
    return _without_missing(Values(variable, number, text, empty, none), table, words)


def _is_no_category(text: str) -> bool:
    return is_missing(text) and text.casefold() != "none"


def _without_missing(values: Values, table: Table, words: Vocabulary) -> Values:
    """Apply --missing, whose items are CODE for every input, or NAME=CODE."""
    plan, (variable, number, text, _, _) = words.plan, values
    for item in plan.options.get("missing", ()):
        name, _, code = item.rpartition("=")
        own = [
            not name or plan.loose(name) in map(plan.loose, words.aliases(v))
            for v in variable.levels
        ]
        found = text.map([same_value(level, code) for level in text.levels], False)
        found = (found | (number == _as_number(code))) & variable.map(own, False)
        number[found], text.codes[found] = np.nan, -1
        if found.any():
            which = name_some(variable.levels[i] for i in np.unique(variable.codes[found]))
            plan.note(f"{table.name}: {code} is missing, {found.sum()} times in {which}.")
    return values


def same_value(text: str, code: str) -> bool:
    """Whether a text is a code, in any letter case or as the same number."""
    return tidy(text).casefold() == code.casefold() or _as_number(text) == _as_number(code)


def _as_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def text_counts(values: Values) -> dict[str, Counter[str]]:
    """How often each variable has each text."""
    _, index, pairs = values.variable.paired(values.text)
    counts: dict[str, Counter[str]] = {}
    for (code, text), count in zip(pairs, np.bincount(index).tolist(), strict=True):
        counts.setdefault(code, Counter())[text] = count
    return counts


def warn_of_none(table: Table, rows: np.ndarray, name: str) -> None:
    """Among words, None may be a finding."""
    table.warn(
        rows,
        f"read None as missing {{n}} times among the texts of {name}; if it is a finding, name "
        "the variable with --categorical",
    )


def warn_of_sentinels(data: Dataset) -> None:
    """Numbers such as -1 and 9999, where they stand apart from all other values of an input."""
    columns = {name: column for name, column in data.static.items() if column.dtype.kind == "f"}
    _, _, variable, value = data.events
    for index in np.unique(variable[np.isin(value, _SENTINELS)]):
        columns[data.variables[index]] = value[variable == index]
    found = []
    for name, column in columns.items():
        others = column[~np.isnan(column) & ~np.isin(column, _SENTINELS)]
        for code in np.intersect1d(column, _SENTINELS) if others.size else ():
            # A scale such as -1, 0, 1 leaves no gap below its other values.
            is_below = others.min() > 0 or (
                others.min() == 0 and (code < -1 or np.median(others) > 9)
            )
            if is_below if code < 0 else code > 3 * np.abs(others).max():
                found.append((f"{name}={code:g}", np.sum(column == code)))
    if found:
        warn(
            f"{data.source}: {sum(count for _, count in found)} values look like a code for "
            f"missing ({name_some(item for item, _ in found)}) and are read as numbers; if they "
            f"are, give --missing {found[0][0]}, or the code alone for every input"
        )
