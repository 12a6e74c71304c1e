"""Small delimited text files, as people and spreadsheets save them."""

import codecs
import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence

from uajax.errors import UajaxError

_SEPARATORS = ",;\t| "
MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n", "."})
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
# A spreadsheet's errors, such as #VALUE! and #####, begin like a comment.
_COMMENT = re.compile(r"\s*#(?!(#{2,}|N/A|[A-Z/0]+[!?])\s*[,;\t|])")
LARGEST = 1e30  # leaves room for sums in float32
_Row = tuple[int, list[str]]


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
    """A column's name without letter case, spaces or punctuation, for matching."""
    return "".join(filter(str.isalnum, name)).casefold()


def fold_variable(name: str) -> str:
    """Likewise, but with its punctuation, which tells CD4+ from CD4- and Neut% from Neut#."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())


def is_missing(cell: str) -> bool:
    """Whether a cell is empty or spells "no value"."""
    return cell.casefold() in MISSING


class Numbers:
    """Reads the numbers of one file, whose decimal mark is a point or a comma."""

    def __init__(self, cells: Sequence[str] = (), separator: str = ",") -> None:
        clear = [cell for cell in cells if not _MAYBE_THOUSANDS.fullmatch(cell)]
        shown = "".join(cell for cell in clear if _NUMBER.fullmatch(cell.replace(",", ".")))
        # Semicolons come from places where 1.200 is usually twelve hundred.
        self._mark = "," if "," in shown else "." if "." in shown or separator != ";" else None

    def __call__(self, cell: str) -> float:
        """The number, or NaN for a missing one. Raises ValueError with the reason otherwise."""
        if is_missing(cell):
            return math.nan
        if _MAYBE_THOUSANDS.fullmatch(cell) and cell[-4] != self._mark:
            raise ValueError(
                f"{cell!r} is ambiguous; remove the mark if it separates thousands, or add a "
                "final 0 if it is the decimal mark"
            )
        plain = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
        if not _NUMBER.fullmatch(plain) or abs(float(plain)) > LARGEST:
            raise ValueError(f"{cell[:40]!r} is not a usable number; write one, or -1 if unknown")
        return float(plain)


def read_rows(text: str, columns: Sequence[str], path: str) -> tuple[list[_Row], Numbers]:
    """Each row's line number and its cells in the named columns, and how to read their numbers.

    The header may follow a title and have any separator, letter case and column order. Empty
    rows, `#` comments and repeats of the header hold no data and are passed over.
    """
    wanted = [fold(column) for column in columns]
    lines = text.split("\n")
    start, separator, header = _find_header(lines, columns, path)
    lines = ["" if _COMMENT.match(line) else line for line in lines]
    positions = [header.index(name) for name in wanted]
    width = max(i for i, name in enumerate(header) if name) + 1
    for line, above in enumerate(lines[:start], start=1):
        cells = above.split(separator)
        if len(cells) >= width and all(cells[positions[end]][:1].isdigit() for end in (0, -1)):
            raise UajaxError("has data above its header; move the header up", path=path, line=line)
    # A row may end before unused last columns, unless a lost field could shift a used one.
    least = len(positions) if max(positions) < len(positions) else width
    rows = []
    for line, cells in _split(lines, start + 1, separator, width, path):
        if not any(cells) or (fold(cells[0]) == header[0] and [*map(fold, cells)] == header):
            continue
        if len(cells) < least or any(cells[width:]):
            raise UajaxError(
                f"{lines[line - 1][:60]!r} has {len(cells)} fields where the header has {width}; "
                "mend the line or delete it",
                path=path,
                line=line,
            )
        rows.append((line, [cells[position] for position in positions]))
    return rows, Numbers([cell for _, cells in rows for cell in cells], separator)


def _find_header(lines: list[str], columns: Sequence[str], path: str) -> tuple[int, str, list[str]]:
    wanted = {fold(column) for column in columns}
    absent, closest = list(columns), 0
    for start, line in enumerate(lines[:50]):
        for separator in _SEPARATORS:
            header = [fold(cell) for cell in line.split(separator) if cell or separator != " "]
            if wanted <= set(header):
                if any(header.count(name) > 1 for name in wanted):
                    raise UajaxError("a column is named twice; keep one", path=path, line=start + 1)
                return start, separator, header
            if len(wanted - set(header)) < len(absent):
                absent, closest = [name for name in columns if fold(name) not in header], start
    raise UajaxError(
        f"found no header with {', '.join(absent)}; add what is missing, or check that this is "
        "the right file",
        path=path,
        line=closest + 1,
    )


def _split(lines: list[str], start: int, separator: str, width: int, path: str) -> Iterator[_Row]:
    body = io.StringIO("\n".join(line.strip(" ") for line in lines[start:]))
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True)
    line = start + 1
    try:
        for cells in reader:
            swallowed = [row for cell in cells for row in cell.split("\n")[1:]]
            if any(row.count(separator) >= max(width - 2, 1) for row in swallowed):
                raise csv.Error("a quote is not closed, and hides the lines after it")
            yield line, [cell.strip() for cell in cells]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise UajaxError(f"{error}; mend the line or delete it", path=path, line=line) from error
