"""Ids: which column holds them, and which spellings are the same one."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.options import Options
from uajax.data.tables.columns import find, missing_role, named
from uajax.data.tables.table import Coded, Table
from uajax.data.text import fold
from uajax.errors import UajaxError, name_some

_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+")
_TOTALS = ("total", "subtotal", "grandtotal", "sum")


def plain_id(name: str) -> str:
    """An id as a spreadsheet would leave it: 007 and 7.0 are 7."""
    whole = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", name)
    return whole[1] if whole else name.casefold()


def id_order(name: str) -> tuple[bool, int, str]:
    """Sorts whole numbers by size, before other ids."""
    is_number = name.isascii() and name.isdigit() and len(name) < 100
    return not is_number, int(name) if is_number else 0, name


def _id_column(table: Table, options: Options) -> str:
    subject = named(table, "subject", options)
    if not (column := find(table, "id", options, [subject]) or subject):
        raise missing_role(table, "id")
    is_bare = fold(column) == "id" and not named(table, "id", options)
    if is_bare and pc.count_distinct(table.columns[column].cast(pa.string())).as_py() == len(table):
        return find(table, "id", options, [column]) or column  # a database's row number
    return column


def id_columns(tables: Sequence[Table], options: Options) -> list[str]:
    """Refuses ids of two kinds, such as stays in one table and admissions in another."""
    columns = [_id_column(table, options) for table in tables]
    for table, column in zip(tables, columns, strict=True):
        for other in columns:
            if table.find(other) not in (None, column):
                raise UajaxError(
                    f"has cases by {column}, and another table by {other}; give --id-column "
                    f"{other}, or add {column} to both",
                    path=table.name,
                )
    return columns


def with_id(table: Table, column: str) -> tuple[Table, Coded]:
    """The rows that have an id, and their ids. Warns of the others."""
    ids = table.texts(column)
    if any(rounded := [bool(_ROUNDED.fullmatch(name)) for name in ids.levels]):
        row = ids.map(rounded, False).argmax()
        raise table.error(
            row,
            f"{column} is {table.cell(column, row)}, as a spreadsheet rounds long ids; export it "
            "again as text",
        )
    table.warn(ids.codes < 0, f"left out {{n}} rows with no {column}; fill it in to use them")
    if any(totals := [fold(name) in _TOTALS for name in ids.levels]):
        table.warn(ids.map(totals, False), "left out {n} rows of totals")
        ids = ids.renamed([None if fold(name) in _TOTALS else name for name in ids.levels])
    if all(name.endswith(".0") for name in ids.levels):  # pandas, beside a missing id
        ids = ids.renamed([name.removesuffix(".0") for name in ids.levels])
    if (ids.codes < 0).any():
        rows = np.flatnonzero(ids.codes >= 0)
        return table.take(rows), Coded(ids.codes[rows], ids.levels)
    return table, ids


def match_ids(
    names: Sequence[str], known: Sequence[str], where: str, options: Options
) -> np.ndarray:
    """Each name's position among the known, or -1. Spelling is forgiven where it is unique."""
    exact = {name: index for index, name in enumerate(known)}
    found = np.array([exact.get(name, -1) for name in names], np.int32)
    if (found >= 0).all():
        return found
    loose: dict[str, int] = {}
    for index, name in enumerate(known):
        loose[plain_id(name)] = -1 if plain_id(name) in loose else index
    used, pairs = set(found.tolist()), []
    for position in np.flatnonzero(found < 0).tolist():
        index = loose.get(plain_id(names[position]), -1)
        if index >= 0 and index not in used:
            found[position] = index
            pairs.append(f"{names[position]} is {known[index]}")
    if pairs:
        options.note(f"{where}: {len(pairs)} ids are spelt another way ({name_some(pairs)}).")
    return found
