"""The files in the folder of a run, a sweep or a cross-validation."""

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
_OF_MEMBERS = tuple(f"member-*/{name}" for name in (MANIFEST, SUBJECTS, "weights-*.npz"))
SWEEP = Destination("sweep", (SWEEP_TABLE, SWEEP_PLOT, "checkpoint-*.npz", *_OF_MEMBERS))
_OF_STUDY = ("predictions.csv", "metrics.csv", "cohort.csv", "evaluation.json", "report.html")
OF_CAUSES = ("causes.csv", "curves.csv", "hazard-ratios.csv")  # for a time to an event
STUDY = Destination("cross-validation", (*_OF_STUDY, *OF_CAUSES, f"fold-*/{CHECKPOINT}"))


def tidy(folder: Path, keep: str) -> None:
    """Delete the weights of earlier saves, and what a kill left half written."""
    (folder / UNFINISHED).unlink(missing_ok=True)
    for file in folder.iterdir():
        unfinished = file.name.startswith(".") and file.name.endswith(PARTIAL)
        if unfinished or (WEIGHTS.fullmatch(file.name) and file.name != keep):
            file.unlink()
