"""A workbook's sheet, or a file of Stata, SAS or SPSS, as a `Table`."""

import json
import math
import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from uajax.data.plan import Plan
from uajax.data.tables import foreign
from uajax.data.tables.columns import holds_quantity
from uajax.data.tables.headers import given_names, header_row, joined_header
from uajax.data.tables.table import Table
from uajax.errors import UajaxError, name_some

MOST_SECONDS = 120
Cell = float | str | bool | None
_DATE, _MOMENT = re.compile(r"\d{4}-\d\d-\d\d"), re.compile(r"\d{4}-\d\d-\d\d \d\d:.*")
_NO_ANSWER = re.compile(
    r"(?i)unknown|missing|refus|declin|don.?t know|no (answer|response)|^n/?a$|^dk$"
    r"|not (known|applicable|done|measured|recorded|asked|answered|available|assessed|stated)"
)


def is_sheet(path: Path) -> bool:
    """Whether a path names a sheet, as `study.xlsx/labs` does."""
    return path.parent.suffix.casefold() in foreign.WORKBOOKS and path.parent.is_file()


def is_typed(path: Path) -> bool:
    """Whether a path is named as one of these files, or as a sheet."""
    is_named = path.suffix.casefold() in (*foreign.WORKBOOKS, *foreign.STATISTICS)
    return is_sheet(path) or (is_named and path.is_file())


def read_typed(path: Path, is_key: Callable[[str], bool], plan: Plan) -> tuple[list[str], Table]:
    """The header's names, and the rows in columns numbered from "0"."""
    if is_sheet(path) or path.suffix.casefold() in foreign.WORKBOOKS:
        return _read_workbook(path, is_key, plan)
    found = _opened(path)
    columns, categories = [], set()
    for name, cells in found["columns"].items():
        cells = [None if cell != cell else cell for cell in cells]
        if name in found["single"]:
            cells = _as_written(cells)
        labels = dict(found["labels"].get(name, ()))
        absent = {code for code, text in labels.items() if _NO_ANSWER.search(str(text))}
        known = set(cells) - absent - {None, ""} if labels else set()
        is_labelled = 2 * len(known & labels.keys()) > len(known)
        if labels and not holds_quantity(name, plan) and (is_labelled or _was_text(name, plan)):
            cells = [labels.get(cell, cell) for cell in cells]
            categories.add(name)
        elif absent:
            cells = [None if cell in absent else cell for cell in cells]
        columns.append(_column(cells, is_single=name in found["single"]))
    if categories:
        plan.note(f"{path}: {name_some(sorted(categories), 10)} are read by their value labels.")
    lines = np.arange(1, max(map(len, columns), default=0) + 1, dtype=np.int32)
    return list(found["columns"]), Table(str(path), _numbered(columns), lines)


def _was_text(name: str, plan: Plan) -> bool:
    planned = plan.series.get(name) or plan.static.get(name)
    names_things = any(name in table.all("variable", "unit") for table in plan.known_tables)
    return names_things or bool(planned and planned.type in ("text", "category"))


def _as_written(cells: list[Any]) -> list[Any]:
    """Stata's short floats by their shortest decimals: 7.4, and not 7.400000095."""
    short = {cell: float(str(np.float32(cell))) for cell in set(cells) - {None}}
    return [short.get(cell) for cell in cells]


def _opened(path: Path, sheet: str = "") -> dict[str, Any]:
    """What `foreign.py` makes of a file."""
    too_large = UajaxError(
        f"has over {foreign.MOST_CELLS:,} cells, counting the empty ones between them, or takes "
        f"over {foreign.MOST_MEMORY >> 30} GiB or {MOST_SECONDS} seconds to read; delete stray "
        "cells, or save it as CSV or Parquet",
        path=path,
    )
    if path.stat().st_size > foreign.MOST_BYTES:
        raise too_large
    command = [sys.executable, "-P", foreign.__file__, str(path), sheet]
    threads = {"OPENBLAS_NUM_THREADS": "1"}  # each would count against the cap on memory
    try:
        done = subprocess.run(
            command, capture_output=True, timeout=MOST_SECONDS, env=os.environ | threads
        )
    except subprocess.TimeoutExpired:
        raise too_large from None
    if not done.returncode:
        return dict(json.loads(done.stdout))
    said = done.stderr.decode(errors="replace").strip()
    if re.search(
        r"(?i)memory ?(error|alloc)|allocate memory|capacity overflow|limit exceeded", said
    ):
        raise too_large
    cause = said.rpartition("\n")[2].rpartition(": ")[2][:80] or "it is damaged"
    raise UajaxError(
        f"is not a readable {path.suffix} file ({cause}); save it again without a password, or as "
        "CSV",
        path=path,
    )


def _read_workbook(
    path: Path, is_key: Callable[[str], bool], plan: Plan
) -> tuple[list[str], Table]:
    """The sheet that the path names, or else the only one that holds a table of cases."""
    book = _opened(path.parent, path.name) if is_sheet(path) else _opened(path)
    sheets = {name: _unmerged(**sheet) for name, sheet in book["sheets"].items()}
    heads = {name: [[*map(_text, row)] for row in rows[:60]] for name, rows in sheets.items()}
    keyed = [
        name
        for name, head in heads.items()
        if any(any(map(is_key, row)) and sum(map(bool, row)) > 1 for row in head)
    ]
    if len(names := keyed or list(sheets)) != 1:
        what = "several tables" if names else "no table" + " of that name" * is_sheet(path)
        file = path.parent if is_sheet(path) else path
        choices = name_some((f"{file}/{name}" for name in names or book["names"]), 10)
        raise UajaxError(f"has {what}; name a sheet, as in {choices}", path=path)
    (name,) = names
    if len(sheets) > 1:
        plan.note(f"{path}: read the sheet {name}, since no other has a column of ids.")
    head, first_row = heads[name], book["sheets"][name]["start"][0] + 1
    start = header_row(dict(enumerate(head)), is_key)
    rows = dict(enumerate(sheets[name][start:], first_row + start))
    if not (header := given_names(head, start, is_key, str(path), plan)):
        header, count = joined_header(head[start:], is_key)
        again = sheets[name][start : start + count]
        rows = {number: row for number, row in rows.items() if row not in again}
    body = {number: row for number, row in rows.items() if any(cell != "" for cell in row)}
    columns = [_column(cells) for cells in zip(*body.values(), strict=True)]
    return header, Table(str(path), _numbered(columns), np.array(list(body), np.int32))


def _unmerged(
    rows: list[list[Cell]], start: Sequence[int], merged: Sequence[Sequence[Sequence[int]]]
) -> list[list[Cell]]:
    """A cell that spans several rows holds for each of them."""
    for (top, left), (bottom, _) in merged:
        top, bottom, left = top - start[0], bottom - start[0], left - start[1]
        if 0 <= top < len(rows) and 0 <= left < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    return rows


def _numbered(columns: Sequence[pa.ChunkedArray]) -> dict[str, pa.ChunkedArray]:
    return {str(index): column for index, column in enumerate(columns)}


def _column(cells: Sequence[Cell], *, is_single: bool = False) -> pa.ChunkedArray:
    """Numbers if all cells are, and else the texts that a CSV file would hold."""
    if all(cell is None or cell == "" or type(cell) in (int, float) for cell in cells):
        numbers = np.array([math.nan if cell in (None, "") else cell for cell in cells], float)
        # Past this size a short float has lost digits, which its type tells the reader of ids.
        is_rounded = is_single and bool((np.abs(numbers) >= 2**24).any())
        kind = np.float32 if is_rounded else np.float64
        return pa.chunked_array([pa.array(numbers.astype(kind), mask=np.isnan(numbers))])
    texts = [_text(cell) for cell in cells]
    dates = [row for row, text in enumerate(texts) if _DATE.fullmatch(text)]
    if dates and len(dates) <= sum(bool(_MOMENT.fullmatch(text)) for text in texts):
        for row in dates:  # a workbook keeps no difference between a date and its midnight
            texts[row] += " 00:00:00"
    return pa.chunked_array([pa.array(texts, pa.large_string())])


def _text(cell: Cell) -> str:
    if not isinstance(cell, float):
        return "" if cell is None else str(cell).strip()
    if cell.is_integer():
        return f"{cell:.0f}" if abs(cell) < 1e15 else f"{cell:.14e}"
    return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(cell))  # 1.234 could be taken for 1234
