"""What runs and checkpoints share: the folder's files, the format version, and damage reports."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from uajax.errors import UajaxError
from uajax.files import PARTIAL

FORMAT_VERSION = 1
MANIFEST = "run.json"
CHECKPOINT = "checkpoint.npz"
UNFINISHED = "unfinished"  # an empty file, there from the start of a training until it is saved
WEIGHTS = re.compile(r"weights-[0-9a-f]{12}\.npz")
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, EOFError, RuntimeError)


def check_destination(folder: Path, *, overwrite: bool, resuming: bool = False) -> None:
    """Refuse a folder that holds a run unless told to replace it. Other files are left alone."""
    if folder.exists() and not folder.is_dir():
        raise UajaxError("is a file, and a run is a folder; choose another name", path=folder)
    if not (overwrite or resuming) and any((folder / n).exists() for n in (MANIFEST, CHECKPOINT)):
        raise UajaxError(
            "already holds a run; choose another folder, continue it with --resume, or replace "
            "it with --overwrite",
            path=folder,
        )


def tidy(folder: Path, keep: str) -> None:
    """Delete the weights of earlier saves, and what a kill left half written."""
    (folder / UNFINISHED).unlink(missing_ok=True)
    for file in folder.iterdir():
        unfinished = file.name.startswith(".") and file.name.endswith(PARTIAL)
        if unfinished or (WEIGHTS.fullmatch(file.name) and file.name != keep):
            file.unlink()


def pack(arrays: Mapping[str, Any]) -> bytes:
    """An NPZ file's bytes, which depend on the arrays alone."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack(raw: bytes) -> dict[str, np.ndarray]:
    """The inverse of `pack`."""
    with np.lib.npyio.NpzFile(io.BytesIO(raw), allow_pickle=False) as arrays:
        return dict(arrays)


def check_version(header: Mapping[str, Any], path: Path) -> None:
    """Refuse a format from a later release."""
    if header["format_version"] > FORMAT_VERSION:
        raise UajaxError(
            f"has format version {header['format_version']}, and this uajax reads up to "
            f"{FORMAT_VERSION}; upgrade uajax",
            path=path,
        )


@contextmanager
def reporting_damage(path: Path, remedy: str) -> Iterator[None]:
    """Turn whatever a damaged file raises into a message."""
    try:
        yield
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error, FileNotFoundError) as error:
        if isinstance(error, UajaxError) and error.path is not None:
            raise
        line = getattr(error, "lineno", None)
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise UajaxError(f"is damaged ({cause}); {remedy}", path=path, line=line) from error
