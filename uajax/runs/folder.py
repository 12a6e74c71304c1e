"""The files in the folder of a run, and of a sweep."""

import re
from pathlib import Path

from uajax._runtime.files import PARTIAL, Destination

MANIFEST = "run.json"
CHECKPOINT = "checkpoint.npz"
SUBJECTS = "subjects.json"  # the only file with ids, so that a run can be shared without it
UNFINISHED = "unfinished"  # an empty file, there from the start of a training until it is saved
WEIGHTS = re.compile(r"weights-[0-9a-f]{12}\.npz")
RUN = Destination("run", (MANIFEST, CHECKPOINT))
SWEEP_TABLE, SWEEP_PLOT = "sweep.csv", "sweep.png"
# All that a sweep writes, and so all that overwriting one deletes.
SWEEP = Destination(
    "sweep",
    (SWEEP_TABLE, SWEEP_PLOT, "checkpoint-*.npz", "member-*/run.json", "member-*/weights-*.npz"),
)


def tidy(folder: Path, keep: str) -> None:
    """Delete the weights of earlier saves, and what a kill left half written."""
    (folder / UNFINISHED).unlink(missing_ok=True)
    for file in folder.iterdir():
        unfinished = file.name.startswith(".") and file.name.endswith(PARTIAL)
        if unfinished or (WEIGHTS.fullmatch(file.name) and file.name != keep):
            file.unlink()
