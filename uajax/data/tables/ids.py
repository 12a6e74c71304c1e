"""Ids: which spellings are the same one, and which rows share one."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from uajax.data.tables.table import Coded, Table
from uajax.data.text import fold, tidy
from uajax.errors import name_some, warn

_EXPONENT = re.compile(r"\d([.,]\d+)?[eE]\+\d\d?")
_AS_R_WRITES = re.compile(r"[1-9](\.\d+)?e\+(0[5-9]|1[0-4])")
_TOTALS = ("total", "subtotal", "grandtotal", "sum")


def plain_id(name: str) -> str:
    """An id as a spreadsheet would leave it: 007 and 7.0 are 7."""
    whole = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", name)
    return whole[1] if whole else tidy(name).casefold()


def id_order(name: str) -> tuple[bool, int, str]:
    """Sorts whole numbers by size, before other ids."""
    is_number = name.isascii() and name.isdigit() and len(name) < 100
    return not is_number, int(name) if is_number else 0, name


def read_ids(table: Table, column: str) -> Coded:
    """A column of ids, in which 7.0 is 7 and R's 1e+05 is 100000. Refuses rounded ones."""
    ids = table.texts(column)
    written = [bool(_EXPONENT.fullmatch(name)) for name in ids.levels]
    # R writes only round numbers so, and exactly. A program that rounds writes every long id so.
    are_few = 2 * sum(written) <= len(written)
    rounded = [
        is_odd and not (_AS_R_WRITES.fullmatch(name) and (are_few or "." not in name))
        for name, is_odd in zip(ids.levels, written, strict=True)
    ]
    if any(rounded):
        row = ids.map(rounded, False).argmax()
        raise table.error(
            row,
            f"{column} is {table.cell(column, row)}, as a spreadsheet rounds long ids; export it "
            "again as text",
        )
    names = [
        f"{Decimal(name):f}" if is_odd else name[:-2] if re.fullmatch(r"\d+\.0", name) else name
        for name, is_odd in zip(ids.levels, written, strict=True)
    ]
    return ids if names == ids.levels else ids.renamed(names)


def with_id(table: Table, ids: Coded) -> tuple[Table, Coded]:
    """The rows that have an id, and their ids. Warns of the others."""
    column = table.layout.one("id")
    table.warn(ids.codes < 0, f"left out {{n}} rows with no {column}; fill it in to use them")
    if any(totals := [fold(name) in _TOTALS for name in ids.levels]):
        table.warn(ids.map(totals, False), "left out {n} rows of totals")
        ids = ids.renamed([None if fold(name) in _TOTALS else name for name in ids.levels])
    if (ids.codes < 0).any():
        rows = np.flatnonzero(ids.codes >= 0)
        return table.take(rows), Coded(ids.codes[rows], ids.levels)
    return table, ids


def unite(columns: Sequence[Coded], what: str, where: str) -> list[Coded]:
    """Several tables' ids with the same sorted levels.

    Spellings such as 007 and 7 are one id, in the longer form, unless one table has both.
    """
    counts = [Counter(map(plain_id, column.levels)) for column in columns]
    apart = {plain for own in counts for plain, count in own.items() if count > 1}
    names = sorted(
        {name for column in columns for name in column.levels}, key=lambda n: (len(n), n)
    )
    longest = {plain_id(name): name for name in names}
    best = {name: name if plain_id(name) in apart else longest[plain_id(name)] for name in names}
    if alike := sorted(
        (name for name in names if plain_id(name) in apart), key=lambda n: (plain_id(n), n)
    ):
        warn(
            f"{where}: {len(alike)} ids differ only in zeros or letter case "
            f"({name_some(alike, 4)}) and are separate {what}; if they are not, spell them alike"
        )
    levels = sorted(set(best.values()), key=id_order)
    index = {name: position for position, name in enumerate(levels)}
    return [
        Coded(np.array([*(index[best[name]] for name in c.levels), -1], np.int32)[c.codes], levels)
        for c in columns
    ]


def match_ids(ids: Coded, known: Sequence[str]) -> np.ndarray:
    """Each row's position among the known ids, or -1. Spelling is forgiven where it is unique."""
    exact = {name: index for index, name in enumerate(known)}
    found = np.array([*(exact.get(name, -1) for name in ids.levels), -1], np.int32)
    if (found[:-1] < 0).any():
        loose: dict[str, int] = {}
        for index, name in enumerate(known):
            loose[plain_id(name)] = -1 if plain_id(name) in loose else index
        used = set(found.tolist())
        for position in np.flatnonzero(found[:-1] < 0).tolist():
            if (index := loose.get(plain_id(ids.levels[position]), -1)) not in used:
                found[position] = index
    return found[ids.codes]


def pairs(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of all pairs of equal numbers, of which -1 equals none."""
    order = np.argsort(right, kind="stable")
    first, last = (np.searchsorted(right[order], left, side) for side in ("left", "right"))
    counts = np.where(left < 0, 0, last - first)
    return np.repeat(np.arange(len(left)), counts), order[ranges(first, counts)]


def ranges(first: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The numbers from each `first` on, as many as its count, end to end."""
    return np.repeat(first - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
