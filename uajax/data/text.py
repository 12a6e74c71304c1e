"""Small delimited text files, as people and spreadsheets save them."""

import codecs
import csv
import io
import math
import re
from collections.abc import Iterator, Sequence

from uajax.errors import UajaxError

_SEPARATORS = ",;\t| "
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none"})
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_LARGEST = 1e30  # leaves room for sums in float32


def decode(raw: bytes) -> str:
    """Text with "\\n" line ends from UTF-8, UTF-16 or, failing those, Windows-1252."""
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = raw.decode("utf-16", errors="replace")
    elif b"\0" in raw[:2]:
        text = raw.decode("utf-16-be" if raw[0] == 0 else "utf-16-le", errors="replace")
    else:
        try:
            text = raw.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = raw.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def fold(name: str) -> str:
    """A name without letter case, spaces or punctuation, for matching."""
    return "".join(filter(str.isalnum, name)).casefold()


def is_missing(cell: str) -> bool:
    """Whether a cell is empty or spells "no value"."""
    return cell.casefold() in _MISSING


class Numbers:
    """Reads the numbers of one file, whose decimal mark is a point or a comma."""

    def __init__(self, cells: Sequence[str] = ()) -> None:
        clear = [cell for cell in cells if not _MAYBE_THOUSANDS.fullmatch(cell)]
        self._comma = any(_NUMBER.fullmatch(c.replace(",", ".")) for c in clear if "," in c)

    def __call__(self, cell: str) -> float:
        """The number, or NaN for a missing one. Raises ValueError with the reason otherwise."""
        if is_missing(cell):
            return math.nan
        if _MAYBE_THOUSANDS.fullmatch(cell) and ("," in cell) != self._comma:
            raise ValueError(f"{cell!r} is ambiguous; write numbers without thousands separators")
        plain = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
        if not _NUMBER.fullmatch(plain) or abs(float(plain)) > _LARGEST:
            raise ValueError(f"{cell[:40]!r} is not a usable number; write one, or -1 if unknown")
        return float(plain)


def read_rows(text: str, columns: Sequence[str], path: str) -> list[tuple[int, list[str]]]:
    """Each row's line number and its cells in the named columns.

    The header may follow a title and have any separator, letter case and column order. Empty
    rows, `#` comments and repeats of the header hold no data and are passed over.
    """
    wanted = [fold(column) for column in columns]
    lines = text.split("\n")
    start, separator, header = _find_header(lines, columns, path)
    positions = [header.index(name) for name in wanted]
    width = max(i for i, name in enumerate(header) if name) + 1
    rows = []
    for line, cells in _split(lines, start + 1, separator, path):
        if not any(cells) or cells[0].startswith("#") or [fold(c) for c in cells] == header:
            continue
        if len(cells) < width or any(cells[len(header) :]):
            raise UajaxError(
                f"{lines[line - 1][:60]!r} has {len(cells)} fields where the header has {width}; "
                "mend the line or delete it",
                path=path,
                line=line,
            )
        rows.append((line, [cells[position] for position in positions]))
    return rows


def _find_header(lines: list[str], columns: Sequence[str], path: str) -> tuple[int, str, list[str]]:
    wanted = {fold(column) for column in columns}
    for start, line in enumerate(lines[:50]):
        for separator in _SEPARATORS:
            header = [fold(cell) for cell in line.split(separator) if cell or separator != " "]
            if wanted <= set(header):
                if any(header.count(name) > 1 for name in wanted):
                    raise UajaxError("a column is named twice; keep one", path=path, line=start + 1)
                return start, separator, header
    raise UajaxError(
        f"found no header with the columns {', '.join(columns)}; add one, or check that this "
        "is the right file",
        path=path,
        line=1,
    )


def _split(
    lines: list[str], start: int, separator: str, path: str
) -> Iterator[tuple[int, list[str]]]:
    body = io.StringIO("\n".join(line.strip(" ") for line in lines[start:]))
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True)
    line = start + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise UajaxError(f"{error}; mend the line or delete it", path=path, line=line) from error
