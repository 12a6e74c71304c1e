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
from typing import Any, NamedTuple

from uajax.errors import UajaxError, warn

PARTIAL = ".partial"
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


class Destination(NamedTuple):
    """What a folder receives, such as a "run", and the patterns of its files."""

    noun: str
    patterns: tuple[str, ...]

    def files(self, folder: Path) -> list[Path]:
        """Those that the folder holds."""
        return [file for pattern in self.patterns for file in folder.glob(pattern)]

    def check(self, folder: Path, *, may_hold: bool) -> None:
        """Refuse a file, and a folder that holds a result unless it may. Other files are fine."""
        if folder.exists() and not folder.is_dir():
            message = f"is a file, and a {self.noun} is a folder; choose another name"
            raise UajaxError(message, path=folder)
        if not may_hold and self.files(folder):
            raise UajaxError(
                f"already holds a {self.noun}; choose another folder, continue it with --resume, "
                "or replace it with --overwrite",
                path=folder,
            )

    def open(self, out: str | Path | None, *, resume: bool, overwrite: bool) -> Path | None:
        """The folder to train into, if there is one."""
        if resume and (overwrite or out is None):
            raise UajaxError(
                f"resuming needs the {self.noun}'s folder, and excludes overwriting it"
            )
        if out is None:
            return None
        self.check(folder := Path(out), may_hold=resume or overwrite)
        if resume and not self.files(folder):
            warn(f"{folder}: there is nothing to resume, so the {self.noun} starts anew")
        return folder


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
