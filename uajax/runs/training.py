"""`train`: from a dataset to a saved run, resumably."""

from functools import partial
from pathlib import Path

from jaxtyping import Array, PyTree

from uajax._runtime.devices import has_mesh, writes_files
from uajax._runtime.locks import one_at_a_time
from uajax.core.checkpoints import REMEDY, Header, Resumable, write_checkpoint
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
from uajax.runs.defaults import for_custom_model, settle
from uajax.runs.finishing import finish
from uajax.runs.folder import CHECKPOINT, RUN, UNFINISHED
from uajax.runs.preparing import Job, prepare
from uajax.runs.resuming import SavedTraining, header_of, is_finished, saved_training
from uajax.runs.run import Run, seed_key
from uajax.runs.settings import Settings
from uajax.runs.splitting import training_parts
from uajax.runs.storing import load, save
from uajax.runs.templates import describe, pack
from uajax.types import Model

_ONLY_EVENTS = (
    "only the events model is trained shard by shard; give --model events, or to have the data "
    "read whole --model retain"
)


@one_at_a_time
def train(
    data: Dataset | Shards,
    settings: Settings | None = None,
    *,
    model: Model | str | None = None,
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
    saved = saved_training(folder) if folder and resume else None
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
    if isinstance(data, Shards):
        data = _stored(data, settings or Settings(), model, validation, folder)
    if not isinstance(data, Dataset):
        raise UajaxError("train takes a Dataset; give a Batch to fit, or use data.from_arrays")
    settings = settings or (saved.settings if saved else Settings())
    if isinstance(model, str):
        settings = settings.changed(model=model)
    data, validation = training_parts(data, validation)
    if model is None or isinstance(model, str):
        settings = settle(settings, data)
        if isinstance(data, Stored) and settings.model != "events":
            raise UajaxError(_ONLY_EVENTS, path=data.source)
        job = prepare(data, settings, validation)
    else:
        if is_module_class(model):  # so that each member starts from weights of its own
            params, model = partial(_built, model), _built(model, seed_key(0))
        settings = settle(for_custom_model(settings), data)
        job = prepare(data, settings, validation).for_custom(model, params)
    if optimizer is not None:
        if settings.model == "events" and settings.pooling != "learnt":
            raise UajaxError("the default model needs an optimizer only with pooling='learnt'")
        job = job._replace(optimizer=optimizer)
    header = header_of(job)
    if optimizer is not None:
        header["optimizer"] = getattr(optimizer, "__name__", type(optimizer).__name__)
    if job.batch is None:
        finished = folder and saved and _finished_run(folder, saved, job, header)
        return finished or _in_closed_form(job, header, folder, callback)
    members = job.members()
    if job.custom:
        header["model"] = {
            **describe(job.model),
            "shapes": pack(members.states.params)[0]["shapes"],
        }
    training = Resumable.open(
        members,
        folder and folder / CHECKPOINT,
        header,
        resume=resume,
        difference=lambda then, now: SavedTraining.of(then).difference(now),
    )
    if training.path is not None:  # of several processes, only the first has one
        training.write(training.start)
        training.path.with_name(UNFINISHED).touch()
    run = finish(job, training.train(callback=callback, show=progress, check=raise_if_diverged))
    if training.path is not None:
        save(training.path.parent, run, overwrite=True)
    return run


def _finished_run(folder: Path, saved: SavedTraining, job: Job, header: Header) -> Run | None:
    """The folder's run, if this very training made it. Otherwise to resume is to fit again."""
    if cause := saved.difference(header):
        raise UajaxError(f"{cause}, or {REMEDY}", path=folder)
    if not is_finished(folder):
        return None
    if saved.settings == job.settings:
        return load(folder)
    if saved.is_retired:
        raise UajaxError(
            "holds a finished run of the earlier default model, which cannot be trained further; "
            "change its rule with uajax recalibrate, or train today's model in another folder",
            path=folder,
        )
    return None


def _in_closed_form(
    job: Job, header: Header, folder: Path | None, callback: Callback | None
) -> Run:
    """With no epochs, a checkpoint holds its header alone."""
    out = folder if writes_files() else None
    if out:
        write_checkpoint(out / CHECKPOINT, header, {})
        (out / UNFINISHED).touch()
    progress, left_out = solve_job(job, folder)
    if callback is not None:
        callback(progress)
    run = finish(job, progress, left_out)
    if out:
        save(out, run, overwrite=True)
    return run


def _stored(
    shards: Shards,
    settings: Settings,
    model: Model | str | None,
    validation: Dataset | None,
    folder: Path | None,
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
