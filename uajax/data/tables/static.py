"""Descriptors: one number or category for each case."""

from collections.abc import Collection

import numpy as np

from uajax.data.descriptors import MAX_CATEGORIES
from uajax.data.options import Options
from uajax.data.tables.cases import Cases, Keyed
from uajax.data.tables.numbers import is_numeric, read_cells
from uajax.data.tables.table import Table, is_text
from uajax.data.tables.times import holds_dates
from uajax.errors import name_some, warn


def input_columns(table: Table, taken: Collection[str | None]) -> list[str]:
    """The columns that have no other role and hold numbers or text. Warns of the rest."""
    free = {name: column for name, column in table.columns.items() if name not in taken}
    usable = [n for n, c in free.items() if is_numeric(c) or (is_text(c) and not holds_dates(c))]
    if others := [name for name in free if name not in usable]:
        warn(
            f"{table.name}: left out {len(others)} columns of dates or other types "
            f"({name_some(others)}); turn them into numbers to use them"
        )
    return usable


def descriptor(
    keyed: Keyed, column: str, name: str, cases: Cases, options: Options
) -> dict[str, np.ndarray]:
    """A column as numbers, if most of it is, else as categories; nothing if those are too many."""
    table = keyed.table
    if not options.listed("categorical", [name]):
        number, text, _ = read_cells(table, column, options)
        is_word = text.codes >= 0
        if not is_word.any() or is_word.sum() < np.sum(~np.isnan(number)):
            table.warn(
                is_word,
                f"left out {{n}} texts among the numbers of {name} ({name_some(text.levels)}); "
                "if it is a category, name it with --categorical",
            )
            return {name: cases.one_each(keyed, number, name)}
    text = table.texts(column).one_spelling(table.name)
    if len(text.levels) > MAX_CATEGORIES:
        warn(
            f"{table.name}: left out {name}, whose {len(text.levels)} different texts "
            f"({name_some(text.levels)}) look like ids or notes; group them into at most "
            f"{MAX_CATEGORIES} categories, or write plain numbers"
        )
        return {}
    options.add("categorical", name)
    codes = cases.one_each(keyed, np.where(text.codes < 0, np.nan, text.codes), name)
    return {name: np.array([*text.levels, ""])[np.nan_to_num(codes, nan=-1).astype(int)]}
