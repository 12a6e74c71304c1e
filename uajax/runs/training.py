"""`train`: from a dataset to a saved run, resumably."""

import hashlib
import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from jaxtyping import Array, PyTree

from uajax._runtime.devices import has_mesh, writes_files
from uajax._runtime.locks import one_at_a_time
from uajax.core.checkpoints import REMEDY, Header, Resumable, read_checkpoint, write_checkpoint
from uajax.core.fit import raise_if_diverged
from uajax.core.forms import is_module_class, variant
from uajax.core.optimizers import Optimizer
from uajax.core.progress import Callback
from uajax.data.dataset import Dataset
from uajax.data.leaks import refuse_leaks
from uajax.data.sharded.source import Shards
from uajax.data.sharded.store import Store, Stored
from uajax.errors import UajaxError
from uajax.runs.closed_form import solve_job
from uajax.runs.defaults import OF_EVENTS, for_custom_model, settle, stored_settings
from uajax.runs.finishing import finish
from uajax.runs.folder import CHECKPOINT, MANIFEST, RUN, UNFINISHED
from uajax.runs.preparing import Job, prepare, training_parts
from uajax.runs.run import Run, seed_key
from uajax.runs.settings import OPERATING, Settings
from uajax.runs.storing import load, save
from uajax.runs.templates import describe, pack
from uajax.types import Model

# These do not change what any epoch computes. Asking for a guarantee changes the training cases,
# which the data's hash catches.
_ADDED = ("pooling", "rises", "falls")  # to the default model's settings, by format 3
_FREE_ON_RESUME = {"epochs", "samples", "calibrate", "score", "coverage", "max_risk", "max_missed"}
_FREE_ON_RESUME |= {"rescale", "delta", "conformal", "conformal_by_class", *OPERATING}
_ONLY_EVENTS = (
    "only the events model is trained shard by shard; give --model events, or to have the data "
    "read whole --model retain"
)


@one_at_a_time
def train(
    data: Dataset | Shards,
    settings: Settings | None = None,
    *,
    model: Any = None,
    params: PyTree = None,
    optimizer: Optimizer | None = None,
    validation: Dataset | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    callback: Callback | None = None,
    progress: bool = True,
) -> Run:
    """Prepare a dataset, train a model on it and calibrate it, as `uajax train` does.

    Args:
        data: the labelled cases, or `data.shards` of them. If they come split, the test part is
            left alone.
        settings: the model and how to train it; with `resume`, by default the saved ones.
        model: one of your own, as `fit` takes it, in place of the settings'. A case's x is
            [steps, variables, channels]. It is one member, with `Hyper`'s rates, unless the
            settings say otherwise. Given a class, each member is built anew, as in `sweep`.
        params: as for `fit`.
        optimizer: as for `fit`, in place of Adam: an Optax factory, which gets the settings'
            `learning_rate`, or a finished optimiser such as `optax.adam(schedule)`. It is not
            saved, so give it again to resume.
        validation: your own validation cases, in place of a split of `data`.
        out: a folder for a checkpoint after each epoch, and for the run.
        resume: go on from the checkpoint in `out`. Only `epochs` and the settings of prediction
            and decisions may differ from that training's.
        overwrite: replace a run that `out` already holds.
        callback: called with the `Progress` after each epoch; returning True stops training.
        progress: whether to show progress on standard error.
    """
    if isinstance(data, Dataset | Shards):
        refuse_leaks(data.sample if isinstance(data, Shards) else data)
    folder = RUN.open(out, resume=resume, overwrite=overwrite)
    path = folder and _checkpoint(folder, resume)
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
    if isinstance(data, Shards):
        data = _stored(data, settings or Settings(), model, validation, folder)
    if not isinstance(data, Dataset):
        raise UajaxError("train takes a Dataset; give a Batch to fit, or use data.from_arrays")
    if settings is None:
        saved = saved_training(folder) if folder and resume else None
        settings = saved[1] if saved else Settings()
    if isinstance(model, str):
        settings, model = settings.changed(model=model), None
    data, validation = training_parts(data, validation)
    if is_module_class(model):  # so that each member starts from weights of its own
        params = partial(_built, model)
        model = params(seed_key(0))
    if model is not None:
        job = prepare(data, settings := settle(for_custom_model(settings), data), validation)
        job = job.for_own(model, params)
    else:
        settings = settle(settings, data)
        if isinstance(data, Stored) and settings.model != "events":
            raise UajaxError(_ONLY_EVENTS, path=data.source)
        job = prepare(data, settings, validation)
    if optimizer is not None:
        if settings.model == "events" and settings.pooling != "learnt":
            raise UajaxError("the default model needs an optimizer only with pooling='learnt'")
        job = job._replace(optimizer=optimizer)
    splits = json.dumps([split.validation.tolist() for split in job.splits])
    header: Header = {
        "task": data.task,
        "reading": dict(data.reading),
        "data": job.data.fingerprint(),
        "splits": hashlib.sha256(splits.encode()).hexdigest(),
        "settings": asdict(settings),
    }
    if optimizer is not None:
        header["optimizer"] = getattr(optimizer, "__name__", type(optimizer).__name__)
    if job.batch is None:
        return _in_closed_form(job, header, path, resume=resume, callback=callback)
    members = job.members()
    if model is not None:
        header["model"] = {**describe(model), "shapes": pack(members.states.params)[0]["shapes"]}
    training = Resumable.open(members, path, header, resume=resume, difference=_difference)
    if training.path is not None:  # of several processes, only the first has one
        training.write(training.start)
        training.path.with_name(UNFINISHED).touch()
    run = finish(job, training.train(callback=callback, show=progress, check=raise_if_diverged))
    if training.path is not None:
        save(training.path.parent, run, overwrite=True)
    return run


def _in_closed_form(
    job: Job, header: Header, path: Path | None, *, resume: bool, callback: Callback | None
) -> Run:
    """With no epochs, a checkpoint holds its header alone. To resume is to fit again, unless the
    very same training has finished."""
    if resume and path and path.is_file():
        saved = read_checkpoint(path)[0]
        if _is_of_format_2_events(saved):  # it held cases out to stop its epochs
            saved["splits"] = header["splits"]
        if cause := _difference(saved, header):
            raise UajaxError(f"{cause}, or {REMEDY}", path=path.parent)
        is_finished = path.with_name(MANIFEST).exists() and not path.with_name(UNFINISHED).exists()
        if is_finished and _saved_settings(saved, path) == job.settings:
            return load(path.parent)
    writes = writes_files() and path is not None
    if writes and path:
        write_checkpoint(path, header, {})
        path.with_name(UNFINISHED).touch()
    progress, left_out = solve_job(job, path and path.parent)
    if callback is not None:
        callback(progress)
    run = finish(job, progress, left_out)
    if writes and path:
        save(path.parent, run, overwrite=True)
    return run


def _stored(
    shards: Shards, settings: Settings, model: Any, validation: Dataset | None, folder: Path | None
) -> Stored:
    """Their cases, once all that they cannot be trained with has been refused."""
    name = settings.model if model is None else model
    if not isinstance(name, str) or name not in ("auto", "events"):
        raise UajaxError(_ONLY_EVENTS, path=shards.source)
    if validation is not None or has_mesh():
        raise UajaxError(
            "shards are trained without a mesh, and validated on their own cases; leave out "
            "--devices and --validation",
            path=shards.source,
        )
    store = Store(shards, folder)
    return store.of(store.cases)


def _built(kind: Model, key: Array) -> Model:
    return variant(key, kind, None, {})[0]


def saved_training(folder: Path) -> tuple[dict[str, Any], Settings] | None:
    """How the data of a folder's checkpoint was read, and its settings; if it has one."""
    if not (path := _checkpoint(folder, resume=True)).is_file():
        return None
    header, _ = read_checkpoint(path)
    return header.get("reading", {}), _saved_settings(header, path)


def _saved_settings(header: Header, path: Path | str) -> Settings:
    if unknown := header["settings"].keys() - asdict(Settings()).keys():
        message = f"has the setting {min(unknown)}, so a newer version of uajax wrote it; upgrade"
        raise UajaxError(f"{message}, or {REMEDY}", path=path)
    if _is_of_format_2_events(header):
        return stored_settings(header["settings"] | {name: OF_EVENTS[name] for name in _ADDED})
    return stored_settings(header["settings"])


def _is_of_format_2_events(header: Header) -> bool:
    """Its weights are of no use to today's default model, which is fitted anew."""
    return header["settings"].get("model") == "events" and "rises" not in header["settings"]


def _checkpoint(folder: Path, resume: bool) -> Path:
    path = folder / CHECKPOINT
    if resume and (folder / MANIFEST).exists() and not path.is_file():
        raise UajaxError(f"is missing, so the run cannot go on; {REMEDY}", path=path)
    return path


def _difference(saved: Header, header: Header) -> str | None:
    then, now = _saved_settings(saved, CHECKPOINT), Settings(**header["settings"])
    before = asdict(then)
    if then.needs_holdout != now.needs_holdout:
        return (
            f"was trained {'with' if then.needs_holdout else 'without'} the held-out cases that "
            "--max-risk, --max-missed and --conformal need; resume as it was trained"
        )
    changed = [
        f"{name} {before[name]}"
        for name, value in header["settings"].items()
        if name not in _FREE_ON_RESUME and before[name] != value
    ]
    causes = {
        "task": f"the task {saved['task']}",
        "data": "other cases or labels, --validation included",
        "splits": "other validation cases",
        "model": "another model",
        "optimizer": "another optimizer",
    }
    other = next((why for name, why in causes.items() if saved.get(name) != header.get(name)), None)
    cause = ", ".join(changed) or other
    return cause and f"was trained with {cause}; resume with the same"
