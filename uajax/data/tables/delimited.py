"""CSV and TSV files, as people and spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from uajax.data.plan import Plan
from uajax.data.tables.headers import given_names, joined_header
from uajax.data.tables.table import Table, as_numpy, matches
from uajax.data.text import decode, fold
from uajax.errors import UajaxError

_SEPARATORS = ";\t|, "  # in order of preference: a decimal comma is no separator
_HEAD_LINES = 60
_COMMENT = r"\s*#(\s.*)?"
# A spreadsheet's errors, such as #VALUE! and #####, begin like a comment.
_ANY_COMMENT = re.compile(r"(?m)^[ \t]*#(?!(#{2,}|N/A|[A-Z/0]+[!?]) *[,;\t|]).*")


def read_delimited(
    raw: bytes,
    name: str,
    is_key: Callable[[str], bool],
    plan: Plan,
    needed: Sequence[str] = (),
    shards: Sequence[tuple[str, int]] = (),
) -> tuple[list[str], Table]:
    """The header's names, and the rows as strings in columns numbered from "0".

    Args:
        raw: a file's content.
        name: its name.
        is_key: whether a name marks a line as the header.
        plan: of this reading.
        needed: the only columns that are used, if a format fixes them. They hold no free text,
            so any line that begins with # is a comment, and a row may end after the last of them.
        shards: as in `Table`, if `raw` is several files end to end.
    """
    text = decode(raw)
    if needed and ("#" in text or " " in text):
        text = re.sub(r"(?m)(?:^|(?<=[,;\t| ])) +| +$", "", _ANY_COMMENT.sub("", text))
    head = text[: 2**22].split("\n", _HEAD_LINES)[:_HEAD_LINES]
    start, separator, header = _header(head, is_key, name)
    rows = [header, *(_cells(line, separator) for line in head[start + 1 :])]
    given = None if needed else given_names(rows, 0, is_key, name, plan)
    if titles := sum(bool(line.strip(_SEPARATORS)) for line in head[:start]):
        plan.note(f"{name}: the table begins on line {start + 1}, below {titles} lines of title.")
    header, count = (given, 0) if given else (header, 1) if needed else joined_header(rows, is_key)
    skipped = start + count
    is_unchanged = text.isascii() and len(text) == len(raw) and b"\r" not in raw
    quoted, raw = '"' in text, raw if is_unchanged else text.encode()
    del text
    above = sum(len(line.encode()) + 1 for line in head[:skipped])
    body = pa.py_buffer(raw)[min(len(raw), above) :]
    # A lost field could shift a needed one, unless those come first.
    are_first = needed and {*map(fold, header[: len(needed)])} == {*map(fold, needed)}
    table = Table(name, {}, np.zeros(0, np.int32), separator, tuple(shards))
    if needed and not header[-1]:  # a decimal comma must not spill into a column with no name
        header = header[:-1]
    table = _parse(
        body, table, header, len(needed) if are_first else len(header), skipped + 1, quoted
    )
    return header, _without_idle_rows(table, header[0])


def read_many(
    files: Mapping[str, bytes],
    is_key: Callable[[str], bool],
    plan: Plan,
    needed: Sequence[str] = (),
) -> Iterator[tuple[list[str], Table]]:
    """Many small files, as few tables: those of plain text with one header are parsed together."""
    groups: dict[bytes | str, list[str]] = {}
    for name, raw in files.items():
        is_plain = raw.isascii() and b'"' not in raw and b"\0" not in raw and raw[-1:] != b"\x1a"
        is_plain = is_plain and (b"\r" not in raw or raw.count(b"\r") == raw.count(b"\r\n"))
        groups.setdefault((is_plain and raw[: raw.find(b"\n") + 1]) or name, []).append(name)
    for first, names in groups.items():
        head = decode(files[names[0]][: 2**16]).split("\n")[:_HEAD_LINES]
        is_alone = len(names) == 1 or "columns" in plan.options  # which means they have no header
        if is_alone or _header(head, is_key, names[0])[0] > 0:  # or they have a title
            yield from (read_delimited(files[n], n, is_key, plan, needed) for n in names)
            continue
        whole = [
            raw if raw.endswith(b"\n") else raw + b"\n" for raw in map(files.__getitem__, names)
        ]
        before = np.cumsum([0, *(raw.count(b"\n") - 1 for raw in whole)]).tolist()
        raw = b"".join([whole[0], *(memoryview(raw)[len(first) :] for raw in whole[1:])])
        shards = list(zip(names, before, strict=False))
        yield read_delimited(raw, names[0], is_key, plan, needed, shards)


def read_columns(files: Mapping[str, bytes], names: Sequence[str], plan: Plan) -> list[Table]:
    """Those columns of many small files that a format names, in any spelling and order."""
    wanted, tables = [fold(name) for name in names], []
    for header, table in read_many(files, lambda name: fold(name) in wanted, plan, names):
        found = [fold(name) for name in header]
        if absent := [name for name in names if found.count(fold(name)) != 1]:
            raise UajaxError(
                f"found no header with {', '.join(absent)}; add what is missing once, or check "
                "that this is the right file",
                path=table.name,
            )
        columns = {name: table.columns[str(found.index(fold(name)))] for name in names}
        tables.append(replace(table, columns=columns))
    return tables


def _without_idle_rows(table: Table, first_name: str) -> Table:
    """Without comments, empty rows, and the header again where files were joined."""
    first = table.columns["0"]
    levels = pc.unique(first)
    if not (odd := matches(levels, rf"\s*({_COMMENT}|\Q{first_name}\E)?\s*")).any():
        return table
    idle = as_numpy(pc.is_in(first, levels.filter(odd)))
    rows = np.flatnonzero(idle)
    rows = rows[matches(first.take(rows), r"\s*")]
    for column in table.columns.values():
        idle[rows] &= matches(column.take(rows), r"\s*")
    return table.take(np.flatnonzero(~idle))


def _cells(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _header(
    lines: list[str], is_key: Callable[[str], bool], name: str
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
        named = [i for i in full if any(map(is_key, rows[i]))]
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
        is_full = len(cells) == width and all(cells)
        if line < start and is_full and re.fullmatch(r"[\d:]+", cells[0]):
            raise UajaxError("has data above its header; move it down", path=name, line=line + 1)
    header = rows[start]
    while not header[-1] and not any(any(cells[len(header) - 1 :]) for cells in rows.values()):
        header = header[:-1]
    if len(header) == width - 1 and not any(c[-1] for c in rows.values() if len(c) == width):
        header = [*header, ""]  # every row ends with a separator
    return start, separator, header


def _parse(
    body: pa.Buffer, table: Table, header: list[str], least: int, first_line: int, quoted: bool
) -> Table:
    """Fill an empty table. A row needs the `least` fields, and may have empty ones to spare."""
    width, separator = len(header), table.separator
    names = [str(index) for index in range(width)]
    skipped: list[int] = []
    mended: dict[int, list[str]] = {}
    ragged = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        skipped.append(row.number - 1)
        if not row.text.strip(_SEPARATORS) or re.match(r"\s*#(?!\d)", row.text):
            return "skip"
        cells = _cells(row.text, separator)
        if len(cells) < least or any(cells[width:]) or "\n" in row.text:
            ragged.append(row)
            return "error"
        mended[row.number - 1] = (cells + [""] * width)[:width]
        return "skip"

    def error(row: int, message: str) -> UajaxError:
        return replace(table, lines=np.array([first_line + row])).error(0, message)

    try:
        # One thread and kept empty lines, so that rows can be numbered.
        parsed = pyarrow.csv.read_csv(
            pa.BufferReader(body if body.size else b"\n"),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**23),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as cause:
        if not ragged:
            raise UajaxError(
                f"is not a readable table ({str(cause)[:80]}); look for an unclosed quote",
                path=table.name,
            ) from cause
        row = ragged[0]
        message = f"{row.text[:60]!r} has {row.actual_columns} fields where the header has {width}"
        raise error(row.number - 1, f"{message}; mend the line or delete it") from cause
    rows = np.delete(np.arange(len(parsed) + len(skipped), dtype=np.int32), skipped)
    if mended:
        more = pa.table(list(map(list, zip(*mended.values(), strict=True))), names=names)
        rows = np.r_[rows, np.array(list(mended), np.int32)]
        parsed, rows = pa.concat_tables([parsed, more]).take(np.argsort(rows)), np.sort(rows)
    columns = dict(zip(names, parsed.columns, strict=True))
    table = replace(table, columns=columns, lines=rows + first_line)
    if quoted:
        _count_inner_lines(table)
    return table


def _count_inner_lines(table: Table) -> None:
    """Allow for cells of several lines, and refuse those that have swallowed rows."""
    row_like = (
        rf"(?s:.*)\n([^\n]*?{re.escape(table.separator)}){{{min(len(table.columns), 9) - 1}}}"
    )
    for column in table.columns.values():
        texts = (chunk.buffers()[2] or b"" for chunk in column.chunks)
        if not any((np.frombuffer(text, np.uint8) == ord("\n")).any() for text in texts):
            continue  # many times quicker than counting in each cell
        breaks = pc.count_substring(column, "\n").to_numpy()
        if breaks.any():
            if (rows := matches(column, row_like + "(?s:.*)")).any():
                raise table.error(
                    rows.argmax(), "a quote is not closed, and hides the lines after it; close it"
                )
            table.lines[1:] += np.cumsum(breaks, dtype=np.int32)[:-1]
