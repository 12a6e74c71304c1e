"""Writing files so that a kill never leaves half of one, and text stays text."""

import csv
import io
import json
import math
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

PARTIAL = ".partial"
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` with `content` in one step, making its folder if need be."""
    raw = content.encode() if isinstance(content, str) else content
    if path.is_symlink() or (path.exists() and not path.is_file()):
        path.write_bytes(raw)  # a link, device or pipe is written through, not replaced
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            if path.exists():
                shutil.copymode(path, partial)  # a private file stays private
            file.write(raw)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:  # a full disk names no file, and the others name the partial one
        error.filename, error.filename2 = str(path), None
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    # The default line end makes the writer quote any cell that holds a CR or an LF.
    writer = csv.writer(buffer)
    writer.writerows([_cell(cell) for cell in row] for row in (header, *rows))
    write_atomically(path, buffer.getvalue())


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None or math.isnan(value) else f"{value:.7g}"
    formula = value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    return f"'{value}" if formula and not _PLAIN_NUMBER.fullmatch(value) else value


def to_json(value: Any, *, indent: int | None = 2) -> str:
    """Strict JSON, in which a number that is undefined is null."""
    plain = json.loads(json.dumps(value), parse_constant=lambda _: None)
    return json.dumps(plain, indent=indent)
