"""Ids: which spellings are the same one, and which rows share one."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa

from uajax.data.plan import Plan
from uajax.data.tables.table import Coded, Table, is_text
from uajax.data.text import fold, tidy
from uajax.errors import UajaxError, name_some, warn

_EXPONENT = re.compile(r"\d([.,]\d+)?[eE]\+\d\d?")
_AS_R_WRITES = re.compile(r"[1-9](\.\d+)?e\+(0[5-9]|1[0-4])")
_LONG_FLOAT = re.compile(r"\d{16,}\.0")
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
    _refuse_lost_digits(table, column, ids)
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


def _refuse_lost_digits(table: Table, column: str, ids: Coded) -> None:
    """Two ids become one in too short a float, or past a spreadsheet's 15 digits."""
    kind = table.columns[column].type
    if pa.types.is_floating(kind):
        most = 2 ** {16: 11, 32: 24, 64: 53}[kind.bit_width]
        lost = [name.lstrip("-").isdecimal() and abs(int(name)) >= most for name in ids.levels]
    elif is_text(table.columns[column]):
        lost = [bool(_LONG_FLOAT.fullmatch(name)) and float(name) >= 2**53 for name in ids.levels]
        ends = [name[15:] for name in ids.levels if name.isdecimal() and name[0] != "0"]
        if len(tails := "".join(ends)) >= 6 and not tails.strip("0"):
            lost = [len(name) > 15 for name in ids.levels]
    else:
        return
    remedy = "it has lost digits, so two cases may share it; export the ids as text or integers"
    table.refuse(ids.map(lost, False), column, remedy)


def with_id(table: Table, ids: Coded) -> tuple[Table, Coded]:
    """The rows that have an id, and their ids. Warns of the others."""
    column = table.layout.one("id")
    if _heads_its_rows(table, ids):
        above = np.where(ids.codes >= 0, np.arange(len(table)), 0)
        ids = ids.take(np.maximum.accumulate(above))
    if len(table.layout.all("id", "subject", "key")) == 1 and table.layout.kind == "series":
        table.leave_out(ids.codes < 0, f"with no {column}", "fill it in to use them")
    else:  # they may be outpatients' rows, which belong to no stay
        table.warn(ids.codes < 0, f"left out {{n}} rows with no {column}; fill it in to use them")
    if any(totals := [fold(name) in _TOTALS for name in ids.levels]):
        table.warn(ids.map(totals, False), "left out {n} rows of totals")
        ids = ids.renamed([None if fold(name) in _TOTALS else name for name in ids.levels])
    if (ids.codes < 0).any():
        rows = np.flatnonzero(ids.codes >= 0)
        return table.take(rows), ids.take(rows)
    return table, ids


def _heads_its_rows(table: Table, ids: Coded) -> bool:
    """Whether each id is written once, above rows that have none, as merged cells are saved."""
    blank = np.sum(ids.codes < 0)
    is_only_id = len(table.layout.all("id", "subject", "key")) == 1
    is_once = len(table) - blank == len(ids.levels) and 10 * blank >= len(table) > 0
    return bool(table.layout.kind == "series" and is_only_id and is_once and ids.codes[0] >= 0)


def unite(columns: Sequence[Coded], what: str, where: str, plan: Plan) -> list[Coded]:
    """Several tables' ids with the same sorted levels.

    Spellings such as 007 and 7 are one id, in the longer form. If one table has both, they may
    be two, which the user must say.
    """
    counts = [Counter(map(plain_id, column.levels)) for column in columns]
    apart = {plain for spellings in counts for plain, count in spellings.items() if count > 1}
    names = sorted(
        {name for column in columns for name in column.levels}, key=lambda n: (len(n), n)
    )
    longest = {plain_id(name): name for name in names}
    best = {name: name if plain_id(name) in apart else longest[plain_id(name)] for name in names}
    if alike := sorted(
        (name for name in names if plain_id(name) in apart), key=lambda n: (plain_id(n), n)
    ):
        message = f"{len(alike)} ids differ only in zeros or letter case ({name_some(alike, 4)})"
        if plan.version < 2:
            warn(f"{where}: {message} and are separate {what}; if they are not, spell them alike")
        elif not plan.options.get("case_sensitive"):
            remedy = f"spell them alike, or give --case-sensitive if they are separate {what}"
            raise UajaxError(f"{message}; {remedy}", path=where)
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
