"""The files in a run's folder."""

import re
from pathlib import Path

from uajax._runtime.files import PARTIAL
from uajax.errors import UajaxError

MANIFEST = "run.json"
CHECKPOINT = "checkpoint.npz"
UNFINISHED = "unfinished"  # an empty file, there from the start of a training until it is saved
WEIGHTS = re.compile(r"weights-[0-9a-f]{12}\.npz")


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
