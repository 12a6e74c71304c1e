"""Cells as numbers, and what is text in them."""

import math
import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.options import Options
from uajax.data.tables.table import Coded, Table, as_numpy, coded, is_text, matches
from uajax.data.text import LARGEST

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
    """A column's numbers, NaN elsewhere; its other text; and where it is empty."""

    number: np.ndarray
    text: Coded
    empty: np.ndarray


def is_numeric(column: pa.ChunkedArray) -> bool:
    """Whether a column's type is a number, a boolean or nothing at all."""
    kinds = ("integer", "floating", "decimal", "boolean", "null")
    return any(getattr(pa.types, f"is_{kind}")(column.type) for kind in kinds)


def read_cells(table: Table, name: str, options: Options) -> Cells:
    """Read a column. A bound such as <0.1 is read as 0.1, true as 1 and false as 0."""
    cells = _cells(table, name, options)
    unusable = np.abs(cells.number) > LARGEST
    table.warn(unusable, f"left out {{n}} values of {name} that are infinite or a formula's error")
    cells.number[unusable] = np.nan
    return cells


def read_numbers(table: Table, name: str, options: Options) -> np.ndarray:
    """A column that must hold numbers alone; NaN where it is missing."""
    number, text, _ = _cells(table, name, options)
    if (wrong := (text.codes >= 0) | (number > LARGEST) | (number < -LARGEST)).any():
        row = wrong.argmax()
        message = "is not a usable number; write one, or nothing if it is unknown"
        raise table.error(row, f"{table.cell(name, row)} {message}")
    return number


def _cells(table: Table, name: str, options: Options) -> Cells:
    column, no_text = table.columns[name], Coded(np.full(len(table), -1, np.int32), [])
    if is_numeric(column):
        number = as_numpy(column.cast(pa.float64(), safe=False))
        return Cells(number, no_text, np.isnan(number))
    if not is_text(column):
        return Cells(np.full(len(table), np.nan), table.texts(name), column.is_null().to_numpy())
    if table.separator != ";" and options.given.get("decimal") != ",":
        empty = as_numpy(pc.binary_length(column), 0) == 0
        with suppress(pa.ArrowInvalid):  # all are plain numbers, as programs write them
            filled = pc.if_else(empty, None, column) if empty.any() else column
            return Cells(as_numpy(filled.cast(pa.float64())), no_text, empty)
    return _from_text(table, name, options)


def _from_text(table: Table, name: str, options: Options) -> Cells:
    column = pc.utf8_trim_whitespace(table.columns[name]).fill_null("")
    plain, empty = matches(column, _PLAIN), pc.equal(column, "").to_numpy()
    has_commas = bool(matches(column.filter(~plain & ~empty), r".*\d,\d.*").any())
    if has_commas or table.separator == ";" or options.given.get("decimal") == ",":
        plain &= ~matches(column, _TWO_WAYS)
    number = np.full(len(table), np.nan)
    number[plain] = column.filter(plain).cast(pa.float64()).to_numpy()

    # The rest is parsed once for each distinct text.
    rows = np.flatnonzero(~plain & ~empty)
    rest = coded(column.take(rows))
    bare = [_bare(level) for level in rest.levels]
    two_ways = [bool(re.fullmatch(_TWO_WAYS, text)) for text in bare]
    mark = None
    if any(two_ways):
        mark = _decimal_mark(table, name, options, has_commas)
        if mark is None:
            row = rows[rest.map(two_ways, False).argmax()]
            raise table.error(
                row,
                f"{table.cell(name, row)} is ambiguous; give the decimal mark with --decimal . or "
                "--decimal ,",
            )
        options.note(f"{table.name}: the decimal mark of {name} is {mark!r}.")
    values = [
        _number(text, mark if two else None) for text, two in zip(bare, two_ways, strict=True)
    ]
    number[rows] = rest.map(values, np.nan)
    bounded = np.zeros(len(table), bool)
    bounded[rows] = rest.map([bool(_BOUND.match(level)) for level in rest.levels], False)
    if (bounded := bounded & ~np.isnan(number)).any():
        example = table.cell(name, bounded.argmax())
        table.warn(bounded, f"read {{n}} bounds in {name}, such as {example}, as the bound itself")
    texts = rest.renamed(
        [t if math.isnan(v) else None for t, v in zip(rest.levels, values, strict=True)]
    )
    codes = np.full(len(table), -1, np.int32)
    codes[rows] = texts.codes
    return Cells(number, Coded(codes, texts.levels), empty)


def _bare(text: str) -> str:
    text = text[bound.end() :] if (bound := _BOUND.match(text)) else text
    return _GROUP_SPACE.sub("", text.replace("\N{MINUS SIGN}", "-"))


def _number(text: str, mark: str | None) -> float:
    for decimal in mark or ".,":
        if _WRITTEN[decimal].fullmatch(text):
            return float(text.replace(_OTHER[decimal], "").replace(decimal, "."))
    if _BROKEN.fullmatch(text):
        return math.inf
    return {"true": 1.0, "false": 0.0}.get(text.casefold(), math.nan)


def _decimal_mark(table: Table, name: str, options: Options, has_commas: bool) -> str | None:
    """The mark that is given, else the one that the column shows, else the one the table shows."""
    if "decimal" in options.given:
        return str(options.given["decimal"])
    for columns in ([table.columns[name]], filter(is_text, table.columns.values())):
        shown = {mark for column in columns for mark in _OTHER if _shows(column, mark)}
        if shown:
            return shown.pop() if len(shown) == 1 else None
    return options.get("decimal") if has_commas or table.separator == ";" else "."


def _shows(column: pa.ChunkedArray, mark: str) -> bool:
    group = rf"([{_OTHER[mark]}]\d{{3}})"
    pattern = (
        rf"\s*[<>]?-?(\d*[{mark}](\d{{1,2}}|\d{{4,}})|(0|\d{{4,}})[{mark}]\d{{3}}"
        rf"|\d{{1,3}}{group}+[{mark}]\d+|\d{{1,3}}{group}{{2,}})\s*"
    )
    return bool(matches(column, pattern).any())
