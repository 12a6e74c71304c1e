"""CSV and TSV files, as people and spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from uajax.data.options import Options
from uajax.data.tables.table import Table, matches
from uajax.data.text import decode
from uajax.errors import UajaxError

_SEPARATORS = ";\t|, "  # in order of preference: a decimal comma is no separator
_HEAD_LINES = 60
_COMMENT = r"\s*#(\s.*)?"


def read_delimited(
    raw: bytes, name: str, is_id: Callable[[str], bool], options: Options
) -> tuple[list[str], Table]:
    """The header's names, and the rows as strings in columns numbered from "0"."""
    if not raw.isascii() or b"\0" in raw[:2] or raw.endswith(b"\x1a") or b"\r" in raw[:65536]:
        raw = decode(raw).encode()
    head = raw[: 2**22].split(b"\n", _HEAD_LINES)[:_HEAD_LINES]
    start, separator, header = _header(
        [line.decode(errors="replace") for line in head], is_id, name
    )
    if titles := sum(bool(line.strip(_SEPARATORS.encode())) for line in head[:start]):
        options.note(f"{name}: the header is on line {start + 1}, below {titles} lines of title.")
    body = pa.py_buffer(raw)[min(len(raw), sum(len(line) + 1 for line in head[: start + 1])) :]
    table = _parse(body, name, separator, len(header), start + 2, quoted=b'"' in raw)

    first = table.columns["0"]
    idle = matches(first, _COMMENT)
    if header[0]:
        idle |= pc.equal(first, header[0]).to_numpy()  # the header again, where files were joined
    empty = matches(first, r"\s*")
    for column in table.columns.values():
        empty = empty & matches(column, r"\s*") if empty.any() else empty
    return header, table.take(np.flatnonzero(~(idle | empty))) if (idle | empty).any() else table


def _cells(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _header(
    lines: list[str], is_id: Callable[[str], bool], name: str
) -> tuple[int, str, list[str]]:
    """The first line that is as wide as the data, preferring one that names an id column."""
    best = None
    for separator in _SEPARATORS:
        rows = {i: _cells(line, separator) for i, line in enumerate(lines)}
        rows = {i: cells for i, cells in rows.items() if any(cells)}
        widths = Counter(len(cells) for cells in reversed(rows.values()) if len(cells) > 1)
        if not widths:
            continue
        width, count = widths.most_common(1)[0]
        full = [i for i, cells in rows.items() if sum(map(bool, cells)) > 1]
        named = [i for i in full if any(map(is_id, rows[i]))]
        wide = [i for i in named if len(rows[i]) >= width - 1]
        wide = wide or (named if separator != " " else [])
        starts = wide or [i for i in full if len(rows[i]) == width]
        rank = (bool(wide), separator != " ", count)
        if starts and (best is None or rank > best[0]):
            best = rank, starts[0], separator, rows, width
    if best is None:
        raise UajaxError(
            "found no header of two or more columns; check that this is the right file",
            path=name,
            line=1,
        )
    _, start, separator, rows, width = best
    for line, cells in rows.items():
        if line < start and len(cells) == width and all(cells) and cells[0].isdigit():
            raise UajaxError("has data above its header; move it down", path=name, line=line + 1)
    header = rows[start]
    if len(header) == width + 1 and not header[-1]:
        header = header[:-1]
    elif len(header) == width - 1 and not any(c[-1] for c in rows.values() if len(c) == width):
        header = [*header, ""]  # every row ends with a separator
    return start, separator, header


def _parse(
    body: pa.Buffer, name: str, separator: str, width: int, first_line: int, *, quoted: bool
) -> Table:
    names = [str(index) for index in range(width)]
    if not body.size:
        raise UajaxError("has a header and no rows; check the export", path=name)
    skipped: list[int] = []
    ragged = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(_SEPARATORS) and not re.match(r"\s*#(?!\d)", row.text):
            ragged.append(row)
            return "error"
        skipped.append(row.number - 1)
        return "skip"

    try:
        # One thread and kept empty lines, so that rows can be numbered.
        parsed = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**23),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise UajaxError(
                f"is not a readable table ({str(error)[:80]}); look for an unclosed quote",
                path=name,
            ) from error
        row = ragged[0]
        raise UajaxError(
            f"{row.text[:60]!r} has {row.actual_columns} fields where the header has {width}; "
            "mend the line or delete it",
            path=name,
            line=first_line + row.number - 1,
        ) from error
    lines = np.delete(np.arange(len(parsed) + len(skipped), dtype=np.int32), skipped) + first_line
    table = Table(name, dict(zip(names, parsed.columns, strict=True)), lines, separator)
    if quoted:
        _count_inner_lines(table)
    return table


def _count_inner_lines(table: Table) -> None:
    """Allow for cells of several lines, and refuse those that have swallowed rows."""
    row_like = (
        rf"(?s:.*)\n([^\n]*?{re.escape(table.separator)}){{{min(len(table.columns), 9) - 1}}}"
    )
    for column in table.columns.values():
        breaks = pc.count_substring(column, "\n").to_numpy()
        if breaks.any():
            if (rows := matches(column, row_like + "(?s:.*)")).any():
                raise table.error(
                    rows.argmax(), "a quote is not closed, and hides the lines after it; close it"
                )
            table.lines[1:] += np.cumsum(breaks, dtype=np.int32)[:-1]
