"""The header of a run's checkpoint, which tells one training from another."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from uajax.core.checkpoints import REMEDY, Header, read_checkpoint
from uajax.data.plan import Reading
from uajax.errors import UajaxError
from uajax.runs.defaults import OF_EVENTS, stored_settings
from uajax.runs.folder import CHECKPOINT, MANIFEST, UNFINISHED
from uajax.runs.preparing import Job
from uajax.runs.settings import DECIDING, Settings

# These do not change what any epoch computes. Asking for a guarantee changes the training cases,
# which the data's hash catches.
_FREE_ON_RESUME = {"epochs", "calibrate", "rescale", *DECIDING} - {"holdout"}


class SavedTraining(NamedTuple):
    """A checkpoint's header in today's terms.

    Attributes:
        is_retired: whether it is of format 2's default model, which can no longer be trained.
    """

    header: Header
    settings: Settings
    is_retired: bool

    @classmethod
    def of(cls, header: Header, path: Path | str = CHECKPOINT) -> "SavedTraining":
        """From a header of any format."""
        values = header["settings"]
        if unknown := values.keys() - asdict(Settings()).keys():
            message = f"has the setting {min(unknown)}, so a newer version of uajax wrote it"
            raise UajaxError(f"{message}; upgrade, or {REMEDY}", path=path)
        if is_retired := header["format_version"] < 3 and values.get("model") == "events":
            values = values | {name: OF_EVENTS[name] for name in ("pooling", "rises", "falls")}
        return cls(header, stored_settings(values), is_retired)

    @property
    def reading(self) -> Reading:
        """How its data was read."""
        return self.header.get("reading", {})

    def difference(self, header: Header) -> str | None:
        """Why the training that this header describes cannot go on from the saved one, if so."""
        then, now = self.settings, Settings(**header["settings"])
        if then.needs_holdout != now.needs_holdout:
            return (
                f"was trained {'with' if then.needs_holdout else 'without'} the held-out cases "
                "that --max-risk, --max-missed and --conformal need; resume as it was trained"
            )
        changed = [
            f"{name} {getattr(then, name)}"
            for name, value in header["settings"].items()
            if name not in _FREE_ON_RESUME and getattr(then, name) != value
        ]
        causes = {
            "task": f"the task {self.header['task']}",
            "data": "other cases or labels, --validation included",
            "splits": "other validation cases",
            "model": "another model",
            "optimizer": "another optimizer",
        }
        if self.is_retired:  # it held cases out to stop its epochs
            del causes["splits"]
        others = (why for name, why in causes.items() if self.header.get(name) != header.get(name))
        cause = ", ".join(changed) or next(others, None)
        return cause and f"was trained with {cause}; resume with the same"


def saved_training(folder: Path) -> SavedTraining | None:
    """That of a folder's checkpoint, if it has one."""
    if (path := folder / CHECKPOINT).is_file():
        return SavedTraining.of(read_checkpoint(path)[0], path)
    if (folder / MANIFEST).exists():
        raise UajaxError(f"is missing, so the run cannot go on; {REMEDY}", path=path)
    return None


def is_finished(folder: Path) -> bool:
    """Whether the folder's run is that of its checkpoint."""
    return (folder / MANIFEST).exists() and not (folder / UNFINISHED).exists()


def header_of(job: Job) -> Header:
    """What a later training must share with this one to go on from it."""
    splits = json.dumps([split.validation.tolist() for split in job.splits])
    return {
        "task": job.data.task,
        "reading": dict(job.data.reading),
        "data": job.data.fingerprint(),
        "splits": hashlib.sha256(splits.encode()).hexdigest(),
        "settings": asdict(job.settings),
    }
