"""`train_sweep`: `train` for every point of a grid."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from uajax._runtime.locks import one_at_a_time
from uajax.core.contract import resolve
from uajax.core.progress import Callback, Progress
from uajax.core.splits import folds as make_folds
from uajax.core.sweep import Grid, Point, points, train_groups
from uajax.data.dataset import Dataset, concatenate
from uajax.data.leaks import refuse_leaks
from uajax.runs.closed_form import solve_job, validation_loss
from uajax.runs.defaults import settle
from uajax.runs.finishing import finish, validator
from uajax.runs.folder import SWEEP
from uajax.runs.outcomes.choosing import outcome_type
from uajax.runs.preparing import Job, check_settings, inputs_key, prepare
from uajax.runs.run import Run
from uajax.runs.settings import OPERATING, Settings
from uajax.runs.splitting import checked_dataset, strata, training_parts
from uajax.studies.sweeps import Metrics, Sweep, Trained, check_metrics, named_metrics, run_sweep
from uajax.types import LeftOut, Prediction

if TYPE_CHECKING:
    from uajax.runs.defaults import Settled

_OF_STEPS = ("learning_rate", "epochs", "patience", "batch_size", "train_samples", "bound")


@one_at_a_time
def train_sweep(
    data: Dataset,
    settings: Settings | None = None,
    *,
    grid: Grid,
    folds: int = 1,
    validation: Dataset | None = None,
    test: Dataset | None = None,
    metrics: Metrics = (),
    out: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    callback: Callback | None = None,
    progress: bool = True,
) -> Sweep:
    """Do what `uajax sweep` does. Each member is the run that `train` gives with its settings.

    Args:
        data: the labelled cases.
        settings: what the members have in common; by default each is one model.
        grid: lists of values for fields of `Settings`. A list of grids gives their points in turn.
        folds: above 1, each combination is cross-validated on this many folds, by subject. Each
            fold has its own preprocessing.
        validation: your own validation cases, in place of a split or folds.
        test: labelled cases on which each member is scored too. They choose nothing.
        metrics: further columns of the table: functions of (prediction, labels), or names of
            `evaluate`'s metrics. Give one, a list, or a dictionary by the columns' names.
        out: a folder for checkpoints, the table, a plot and each member's run.
        resume: go on from the checkpoints in `out`. Only `epochs` may differ.
        overwrite: replace a sweep that `out` already holds.
        callback: called with a group's `Progress` after each epoch; True stops that group.
        progress: whether to show progress on standard error.
    """
    refuse_leaks(data := checked_dataset(data))
    given, (data, validation) = validation, training_parts(data, validation)
    if given is None and validation is not None and folds != 1:
        data, validation = concatenate([data, validation]), None
    names = [field.name for field in fields(Settings)]
    members = points(grid, names, folds, validation is not None)
    named = named_metrics(metrics, members)
    test = None if test is None else checked_dataset(test).labelled()[0]
    folder = SWEEP.open(out, resume=resume, overwrite=overwrite)
    data, labels = data.labelled()
    common = settings or single_models(Settings(), members)
    chosen = [
        settle(common.changed(**{k: v for k, v in point.items() if k != "fold"}), data)
        for point in members
    ]
    prepared: dict[object, Job] = {}

    def job_of(settings: "Settled", fold: int | None) -> Job:
        if (inputs := (inputs_key(settings), fold)) not in prepared:
            cases, held = data, validation
            if fold is not None:
                rng = np.random.default_rng(settings.seed)
                cases, held = map(
                    data.take, make_folds(rng, data.subject_ids, strata(data), folds)[fold]
                )
            kind = outcome_type(data, labels, settings.outcome).kind  # a fold might suggest another
            prepared[inputs] = prepare(cases, replace(settings, outcome=kind), held)
        check_settings(settings, prepared[inputs].outcome)
        check_metrics(named, prepared[inputs].outcome)
        return prepared[inputs]._replace(settings=settings)

    jobs = [job_of(each, point.get("fold")) for each, point in zip(chosen, members, strict=True)]
    with_epochs = [number for number, job in enumerate(jobs) if job.batch is not None]
    teams = [jobs[number].members() for number in with_epochs]
    idle = [name for name in _OF_STEPS if any(name in point for point in members)]
    if progress and idle and not (teams or any(resolve(job.model).needs_steps for job in jobs)):
        print(f"{idle[0]} changes nothing: this model takes no gradient steps", file=sys.stderr)

    def trained() -> Iterator[tuple[int, Trained]]:
        description = [_describe(chosen[number]) for number in with_epochs]
        for team, done in train_groups(
            teams, description, folder, resume=resume, callback=callback, show=progress
        ):
            waited, job = teams[team].schedule.patience, jobs[with_epochs[team]]
            found = Trained.after_epochs(done.history, waited, partial(_finish, job, done, None))
            yield with_epochs[team], found
        for number in sorted({*range(len(jobs))} - {*with_epochs}):
            if progress:
                print(f"member {number + 1} of {len(jobs)}", file=sys.stderr)
            done, left_out = solve_job(jobs[number], folder)
            run, unseen = _finish(jobs[number], done, left_out)
            yield number, Trained(run, unseen, validation_loss(jobs[number], done))

    return run_sweep(members, trained, folder, resume=resume, test=test, metrics=named)


def single_models(settings: Settings, members: Sequence[Point]) -> Settings:
    """With one model for each member of a sweep, unless an ensemble may be asked for."""
    has_posterior = settings.posterior != "auto" or any("posterior" in point for point in members)
    return settings if has_posterior or settings.ensemble else settings.changed(ensemble=1)


def _finish(
    job: Job, done: Progress, left_out: LeftOut | None
) -> tuple[Run, tuple[Prediction, np.ndarray]]:
    run = finish(job, done, left_out)
    return run, validator(job, left_out)(run)


def _describe(settings: Settings) -> dict[str, object]:
    """What must stay the same to resume, spelt as in checkpoints of every format version."""
    later = [] if settings.model == "events" else ["posterior", "pooling", "rises", "falls"]
    later += [name for name in (*OPERATING, "horizon") if getattr(settings, name) is None]
    settings = replace(settings, score=settings.score.replace("auto", "confidence"))
    return {k: v for k, v in asdict(replace(settings, epochs=1)).items() if k not in later}
