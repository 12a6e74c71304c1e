"""`train_sweep`: `train` for every point of a grid."""

from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from uajax._runtime.locks import one_at_a_time
from uajax.core.grid import Grid, points
from uajax.core.groups import SWEEP, train_groups
from uajax.core.loop import Callback
from uajax.core.splits import folds as make_folds
from uajax.data.dataset import Dataset, concatenate
from uajax.runs.defaults import settle
from uajax.runs.finishing import finish, validator
from uajax.runs.outcomes.choosing import outcome_type
from uajax.runs.preparing import (
    Job,
    check_settings,
    checked_dataset,
    inputs_key,
    prepare,
    strata,
    training_parts,
)
from uajax.runs.run import Run, seed_key
from uajax.runs.scoring import score
from uajax.runs.settings import OPERATING, Settings
from uajax.runs.sweeps.results import Sweep, conclude, row_of


@one_at_a_time
def train_sweep(
    data: Dataset,
    settings: Settings | None = None,
    *,
    grid: Grid,
    folds: int = 1,
    validation: Dataset | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    callback: Callback | None = None,
    progress: bool = True,
) -> Sweep:
    """Do what `uajax sweep` does. Each member is the run that `train` gives with its settings.

    Args:
        data: the labelled cases.
        settings: what the members have in common; by default one model of the suitable preset.
        grid: lists of values for fields of `Settings`.
        folds: above 1, each combination is cross-validated on this many folds, by subject. Each
            fold has its own preprocessing.
        validation: your own validation cases, in place of a split or folds.
        out: a folder for checkpoints, the table, a plot and each member's run.
        resume: go on from the checkpoints in `out`. Only `epochs` may differ.
        overwrite: replace a sweep that `out` already holds.
        callback: called with a group's `Progress` after each epoch; True stops that group.
        progress: whether to show progress on standard error.
    """
    data = checked_dataset(data)
    settings = settings or single_models(Settings(), grid)
    given, (data, own_validation) = validation, training_parts(data, validation)
    if given is None and own_validation is not None and folds != 1:
        data, own_validation = concatenate([data, own_validation]), None
    validation = own_validation
    members = points(
        grid, [field.name for field in fields(Settings)], folds, validation is not None
    )
    chosen = [settings.changed(**{k: v for k, v in p.items() if k != "fold"}) for p in members]
    folder = SWEEP.open(out, resume=resume, overwrite=overwrite)
    data, labels = data.labelled()
    chosen = [settle(own, data) for own in chosen]
    prepared: dict[Any, Job] = {}

    def job_of(own: Settings, fold: int | None) -> Job:
        if (name := (inputs_key(own), fold)) not in prepared:
            cases, held = data, validation
            if fold is not None:
                rng = np.random.default_rng(own.seed)
                cases, held = map(
                    data.take, make_folds(rng, data.subject_ids, strata(data), folds)[fold]
                )
            kind = outcome_type(data, labels, own.outcome).kind  # a fold might suggest another
            prepared[name] = prepare(cases, replace(own, outcome=kind), held)
        check_settings(own, prepared[name].outcome)
        return prepared[name]._replace(settings=own)

    jobs = [job_of(own, point.get("fold")) for own, point in zip(chosen, members, strict=True)]
    description = [_describe(own) for own in chosen]
    teams, results = [job.members() for job in jobs], {}
    trained = train_groups(
        teams, description, folder, resume=resume, callback=callback, show=progress
    )
    for number, done in trained:
        row = row_of(number, members[number], done.history, chosen[number].patience)
        run = None if row["status"] == "diverged" else finish(jobs[number], done)
        results[number] = {**row, **(_scores(run, jobs[number]) if run else {})}, run
    return conclude(list(members[0]), results, folder)


def single_models(settings: Settings, grid: Grid) -> Settings:
    """With one model for each member of a sweep, unless an ensemble is asked for."""
    if settings.ensemble is not None or settings.posterior != "auto" or "posterior" in grid:
        return settings
    return settings.changed(ensemble=1)


def _describe(settings: Settings) -> dict[str, Any]:
    """What must stay the same to resume, spelt as in checkpoints of every format version."""
    later = [] if settings.model == "events" else ["posterior", "pooling"]
    later += [name for name in (*OPERATING, "horizon") if getattr(settings, name) is None]
    settings = replace(settings, score=settings.score.replace("auto", "confidence"))
    return {k: v for k, v in asdict(replace(settings, epochs=1)).items() if k not in later}


def _scores(run: Run, job: Job) -> dict[str, float]:
    """The finished run's accuracy and calibration on its validation cases."""
    prediction, labels = validator(job, run.state)(run)
    outcome, names = job.outcome, job.outcome.headline
    arrays = (outcome.scored(prediction, run.conformal), labels, np.arange(len(labels)))
    values, _ = score(seed_key(0), outcome, names, *arrays, resamples=0)
    return dict(zip(names, values.tolist(), strict=True))
