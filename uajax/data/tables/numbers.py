"""Cells as numbers, and what is text in them."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.plan import Plan
from uajax.data.tables.table import Coded, Table, as_numpy, coded, is_text, matches
from uajax.data.text import LARGEST, tidy

_PLAIN = r"-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_TWO_WAYS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_BOUND = re.compile(r"(?:[<>]=?|[≤≥])\s*")
_GROUP_SPACE = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")
# Infinity and a spreadsheet's errors were meant to be numbers, and are no category.
_BROKEN = re.compile(r"[+-]?inf(inity)?|#{2,}|#[A-Z/0]+[!?]", re.IGNORECASE)
_OTHER = {".": ",", ",": "."}
_WRITTEN = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{other}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?",
        re.IGNORECASE | re.ASCII,
    )
    for mark, other in _OTHER.items()
}


class Cells(NamedTuple):
    """A column's numbers, or NaN; its other text; where it is empty; and where it says None."""

    number: np.ndarray
    text: Coded
    empty: np.ndarray
    none: np.ndarray


def is_numeric(column: pa.ChunkedArray) -> bool:
    """Whether a column's type is a number, a boolean or nothing at all."""
    kinds = ("integer", "floating", "decimal", "boolean", "null")
    return any(getattr(pa.types, f"is_{kind}")(column.type) for kind in kinds)


def read_cells(table: Table, name: str, plan: Plan) -> Cells:
    """Read a column. A bound such as <0.1 is read as 0.1, true as 1 and false as 0."""
    cells = _cells(table, name, plan)
    unusable = np.abs(cells.number) > LARGEST
    if unusable.any():
        message = "left out {n} values of {names} that are infinite or a formula's error"
        plan.count(table.place(unusable.argmax()), message, name, unusable.sum())
    cells.number[unusable] = np.nan
    return cells


def read_numbers(table: Table, name: str, plan: Plan) -> np.ndarray:
    """A column that must hold numbers alone; NaN where it is missing."""
    number, text, _, _ = _cells(table, name, plan)
    if (wrong := (text.codes >= 0) | (number > LARGEST) | (number < -LARGEST)).any():
        row = wrong.argmax()
        message = "is not a usable number; write one, or nothing if it is unknown"
        raise table.error(row, f"{table.cell(name, row)} {message}")
    return number


def _cells(table: Table, name: str, plan: Plan) -> Cells:
    column, no_text = table.columns[name], Coded.blank(len(table))
    nowhere = np.zeros(len(table), bool)
    if is_numeric(column):
        number = as_numpy(column.cast(pa.float64(), safe=False))
        return Cells(number, no_text, np.isnan(number), nowhere)
    if not is_text(column):
        empty = column.is_null().to_numpy()
        return Cells(np.full(len(table), np.nan), table.texts(name), empty, nowhere)
    if not _may_have_commas(table, plan):
        empty = as_numpy(pc.binary_length(column), 0) == 0
        with suppress(pa.ArrowInvalid):  # all are plain numbers, as programs write them
            filled = pc.if_else(empty, None, column) if empty.any() else column
            return Cells(as_numpy(filled.cast(pa.float64())), no_text, empty, nowhere)
    return _from_text(table, name, plan)


def _may_have_commas(table: Table, plan: Plan) -> bool:
    """Whether 1.200 may be 1200."""
    planned = table.layout.decimal.values()
    return table.separator == ";" or "," in (plan.given.get("decimal"), *planned)


def _from_text(table: Table, name: str, plan: Plan) -> Cells:
    column = pc.utf8_trim_whitespace(table.columns[name]).fill_null("")
    plain, empty = matches(column, _PLAIN), pc.equal(column, "").to_numpy()
    has_commas = bool(matches(column.filter(~plain & ~empty), r".*\d,\d.*").any())
    if has_commas or _may_have_commas(table, plan):
        plain &= ~matches(column, _TWO_WAYS)
    number = np.full(len(table), np.nan)
    number[plain] = column.filter(plain).cast(pa.float64()).to_numpy()

    # The rest is parsed once for each distinct text.
    rows = np.flatnonzero(~plain & ~empty)
    rest = coded(column.take(rows))
    bare = [_bare(level) for level in rest.levels]
    two_ways = [bool(re.fullmatch(_TWO_WAYS, text)) for text in bare]
    mark = None
    may_show = (has_commas or table.separator == ";") and not (any(two_ways) or plan.is_later)
    if may_show and len(shown := _shown([column])) == 1:
        table.layout.decimal[name] = shown.pop()  # for later data, which may not show it
    if any(two_ways):
        mark = _decimal_mark(table, name, plan, has_commas)
        if mark is None:
            row = rows[rest.map(two_ways, False).argmax()]
            raise table.error(
                row,
                f"{table.cell(name, row)} is ambiguous; give the decimal mark with --decimal . or "
                "--decimal ,",
            )
        table.layout.decimal[name] = mark
        plan.note(f"{table.name}: the decimal mark of {name} is {mark!r}.")
    values = [
        _number(text, mark if two else None) for text, two in zip(bare, two_ways, strict=True)
    ]
    number[rows] = rest.map(values, np.nan)
    bounded = np.zeros(len(table), bool)
    bounded[rows] = rest.has(_BOUND.match)
    if (bounded := bounded & ~np.isnan(number)).any():
        row = bounded.argmax()
        message = "read {n} bounds in {names}, such as {example}, as the bound itself"
        plan.count(table.place(row), message, name, bounded.sum(), table.cell(name, row))
    texts = rest.renamed(
        [t if math.isnan(v) else None for t, v in zip(rest.levels, values, strict=True)]
    )
    none = np.zeros(len(table), bool)
    none[rows] = matches(column.take(rows), "(?i)none")
    return Cells(number, texts.placed(rows, len(table)), empty, none)


def _bare(text: str) -> str:
    text = tidy(text)
    text = text[bound.end() :] if (bound := _BOUND.match(text)) else text
    return _GROUP_SPACE.sub("", text.replace("\N{MINUS SIGN}", "-"))


def _number(text: str, mark: str | None) -> float:
    for decimal in mark or ".,":
        if _WRITTEN[decimal].fullmatch(text):
            return float(text.replace(_OTHER[decimal], "").replace(decimal, "."))
    if _BROKEN.fullmatch(text):
        return math.inf
    return {"true": 1.0, "false": 0.0}.get(text.casefold(), math.nan)


def _decimal_mark(table: Table, name: str, plan: Plan, has_commas: bool) -> str | None:
    """The mark that is given, else the one that the column shows, else the one the table shows.

    Later data takes no mark from its other cases, and may not show another than it is read by.
    """
    if "decimal" in plan.given:
        return str(plan.given["decimal"])
    planned = table.layout.decimal.get(name, plan.options.get("decimal"))
    has_points = table.separator != ";" and matches(table.columns[name], r".*\d\.\d{3}\s*").any()
    alone = planned or ("." if has_points else None)
    shown = _shown([table.columns[name]]) or _shown(filter(is_text, table.columns.values()))
    if plan.is_later and plan.version > 1:
        has_both = not planned and matches(table.columns[name], r".*\d,\d{3}\s*").any()
        return alone if shown <= {alone} and not has_both else None
    if shown and plan.is_later and not plan.is_old and alone:
        shown.add(alone)
    if shown:
        return shown.pop() if len(shown) == 1 else None
    return planned or (None if has_commas or table.separator == ";" else ".")


def _shown(columns: Iterable[pa.ChunkedArray]) -> set[str]:
    return {mark for column in columns for mark in _OTHER if _shows(column, mark)}


def _shows(column: pa.ChunkedArray, mark: str) -> bool:
    group = rf"([{_OTHER[mark]}]\d{{3}})"
    pattern = (
        rf"\s*[<>]?-?(\d*[{mark}](\d{{1,2}}|\d{{4,}})|(0|\d{{4,}})[{mark}]\d{{3}}"
        rf"|\d{{1,3}}{group}+[{mark}]\d+|\d{{1,3}}{group}{{2,}})\s*"
    )
    return bool(matches(column, pattern).any())
