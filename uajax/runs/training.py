"""`train`: from a dataset to a saved run, resumably."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from uajax._runtime.devices import writes_files
from uajax.data.dataset import Dataset
from uajax.errors import UajaxError, warn
from uajax.runs.finishing import finish
from uajax.runs.folder import CHECKPOINT, MANIFEST, UNFINISHED, check_destination
from uajax.runs.preparing import default_preset, prepare, training_parts
from uajax.runs.run import Run
from uajax.runs.settings import Settings
from uajax.runs.storing import save
from uajax.training.checkpoints import Checkpoint, read_checkpoint, write_checkpoint
from uajax.training.fitting import raise_if_diverged
from uajax.training.loop import Callback, train_members
from uajax.training.progress import Progress

# These do not change what any epoch computes. Asking for a guarantee changes the training cases,
# which the data's hash catches.
_FREE_ON_RESUME = {"epochs", "samples", "calibrate", "score", "coverage", "max_risk", "max_missed"}
_FREE_ON_RESUME |= {"rescale", "delta", "conformal", "conformal_by_class"}


def train(
    data: Dataset,
    settings: Settings | None = None,
    *,
    validation: Dataset | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    callback: Callback | None = None,
    progress: bool = True,
) -> Run:
    """Do what `uajax train` does.

    Args:
        data: the labelled cases. If they come split, the test part is left alone.
        settings: the model and how to train it; by default the preset that suits the labels.
        validation: your own validation cases, in place of a split of `data`.
        out: a folder for a checkpoint after each epoch, and for the run.
        resume: go on from the checkpoint in `out`. Only `epochs` and the settings of prediction
            and decisions may differ from that training's.
        overwrite: replace a run that `out` already holds.
        callback: called with the `Progress` after each epoch; returning True stops training.
        progress: whether to show progress on standard error.
    """
    if resume and (overwrite or out is None):
        raise UajaxError("resuming needs the run's folder, and excludes overwriting it")
    folder = None if out is None else Path(out)
    if folder is not None:
        check_destination(folder, overwrite=overwrite, resuming=resume)
        folder.mkdir(parents=True, exist_ok=True)
    settings = settings or Settings.preset(default_preset(data))
    data, validation = training_parts(data, validation)
    job = prepare(data, settings, validation)
    splits = json.dumps([split.validation.tolist() for split in job.splits])
    header = {
        "task": data.task,
        "reading": dict(data.reading),
        "data": job.data.fingerprint(),
        "splits": hashlib.sha256(splits.encode()).hexdigest(),
        "settings": asdict(settings),
    }
    members = job.members()
    start = Progress.start(members.states)
    if folder is not None and resume and (saved := _checkpoint(folder)):
        _check_same_training(saved, header)
        start = saved.restore(start)
        if start.epoch > settings.epochs:
            raise UajaxError(f"has {start.epoch} epochs already; ask for no fewer", path=folder)
    elif resume:
        warn(f"{folder}: there is nothing to resume, so training starts anew")
    folder = folder if writes_files() else None
    if folder is not None:
        write_checkpoint(folder / CHECKPOINT, header, start)
        (folder / UNFINISHED).touch()

    def after_epoch(now: Progress) -> bool | None:
        raise_if_diverged(now)
        if folder is not None:
            write_checkpoint(folder / CHECKPOINT, header, now)
        return callback and callback(now)

    done = train_members(members, start, callback=after_epoch, show=progress)
    run = finish(job, done)
    if folder is not None:
        save(folder, run, overwrite=True)
    return run


def saved_training(folder: Path) -> tuple[dict[str, Any], Settings] | None:
    """How the data of a folder's checkpoint was read, and its settings; if it has one."""
    saved = _checkpoint(folder)
    return saved and (saved.header.get("reading", {}), Settings(**saved.header["settings"]))


def _check_same_training(saved: Checkpoint, header: dict[str, Any]) -> None:
    before = asdict(Settings(**saved.header["settings"]))
    changed = [
        f"{name} {before[name]}"
        for name, value in header["settings"].items()
        if name not in _FREE_ON_RESUME and before[name] != value
    ]
    causes = {
        "task": f"the task {saved.header['task']}",
        "data": "other cases or labels, --validation included",
        "splits": "other validation cases",
    }
    other = [cause for name, cause in causes.items() if saved.header[name] != header[name]]
    if changed or other:
        raise UajaxError(
            f"was trained with {', '.join(changed) or other[0]}; resume with the same, or start "
            "again with --overwrite",
            path=saved.path.parent,
        )


def _checkpoint(folder: Path) -> Checkpoint | None:
    path = folder / CHECKPOINT
    if (folder / MANIFEST).exists() and not path.is_file():
        raise UajaxError(
            "is missing, so the run cannot go on; start again with --overwrite", path=path
        )
    return read_checkpoint(path)
