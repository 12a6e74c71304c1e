"""`crossval`: honest figures from one cohort. Each subject is predicted by a run without it."""

import math
import shutil
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jax import Array

from uajax._runtime.batching import concatenate, take
from uajax._runtime.devices import writes_files
from uajax._runtime.files import to_json, write_atomically, write_csv
from uajax._runtime.locks import one_at_a_time
from uajax.core.splits import folds as make_folds
from uajax.data.dataset import Dataset
from uajax.data.leaks import refuse_leaks
from uajax.errors import UajaxError, warn
from uajax.runs.cohort import cohort_table
from uajax.runs.evaluation import bootstrap_options, figures
from uajax.runs.folder import CHECKPOINT, STUDY
from uajax.runs.follow_up import tables as follow_up
from uajax.runs.follow_up.ratios import hazard_ratios
from uajax.runs.judged import Judged
from uajax.runs.outcomes.base import Metric
from uajax.runs.outcomes.choosing import infer_outcome
from uajax.runs.outcomes.survival import Survival
from uajax.runs.peers import predict_peers
from uajax.runs.predictions import prediction_columns, write_columns
from uajax.runs.preparing import check_settings
from uajax.runs.resuming import saved_training
from uajax.runs.run import Run, seed_key
from uajax.runs.scoring import measure
from uajax.runs.settings import Settings
from uajax.runs.splitting import checked_dataset, strata
from uajax.runs.training import train
from uajax.types import Prediction

# Each pair of cases in two folds counts twice, since each trained the model that predicts the
# other. On pure noise that doubles a metric's variance, which resampling the cases does not see.
WIDENING = math.sqrt(2)


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """What `crossval` returns.

    Attributes:
        result: as from `evaluate`, with `folds`, any `baselines`, and for a time to event its
            `hazard_ratios`.
        predictions: the columns of `predictions.csv`; `pandas.DataFrame` takes them.
        runs: each fold's.
    """

    result: dict[str, Any]
    predictions: dict[str, np.ndarray]
    runs: list[Run]


@one_at_a_time
def crossval(
    data: Dataset,
    settings: Settings | None = None,
    *,
    folds: int = 5,
    baseline: bool = False,
    out: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    **options: Any,
) -> CrossValidation:
    """Do what `uajax crossval` does. All that `train` fits is fitted inside each fold.

    Args:
        data: the labelled cases. If they come split, the test part is left alone.
        settings: as for `train`; with `resume`, by default the saved ones.
        folds: how many. Each keeps a subject on one side, and the classes in proportion.
        baseline: also fit a regression on summary features, or for a time to event a Cox model,
            and LightGBM if it is installed.
        out: a folder for the tables, the report and each fold's run.
        resume: go on from the folds' checkpoints in `out`.
        overwrite: replace a cross-validation that `out` already holds.
        progress: whether to show progress on standard error.
        options: `model` and `params`, for a model of your own.
    """
    folder = STUDY.open(out, resume=resume, overwrite=overwrite)
    data, labels = without_test_part(checked_dataset(data)).labelled()
    refuse_leaks(data)
    saved = saved_training(folder / "fold-1") if folder and resume else None
    settings = settings or (saved.settings if saved else Settings())
    outcome = infer_outcome(data, labels, settings.outcome, settings.horizon)
    horizon = settings.horizon or outcome.details.get("horizon")
    settings = settings.changed(outcome=outcome.kind, horizon=horizon)
    if not 2 <= folds <= (subjects := len(np.unique(data.subject_ids))):
        raise UajaxError(f"folds is {folds}; give 2 to {subjects}, the number of subjects")
    classes = strata(outcome.recode(data))
    splits = make_folds(np.random.default_rng(settings.seed), data.subject_ids, classes, folds)
    check_settings(settings, outcome)
    for split in splits if overwrite else ():  # refuse before an earlier study is deleted
        own_cases, own_labels = outcome.recode(data.take(split.train)).labelled()
        outcome.check(own_labels, own_cases)
    if folder and not resume and writes_files():
        _clear(folder)
    runs, parts, tables, peers, sets, left_out = [], [], [], [], [], []
    for number, (fitted, held) in enumerate(splits, start=1):
        if progress:
            print(f"fold {number} of {folds}", file=sys.stderr)
        cases, test, place = (
            data.take(fitted),
            data.take(held),
            folder and folder / f"fold-{number}",
        )
        goes_on = bool(place and (place / CHECKPOINT).is_file())
        run = train(cases, settings, out=place, resume=goes_on, progress=progress, **options)
        prediction, rows = run.predict(test), run.rows(test)
        of_fold = Judged.of(run, prediction, rows, test)
        runs.append(run)
        left_out.append((test, prediction))
        answers = run.outcome.answers(of_fold.prediction, of_fold.rows.labels)
        if run.conformal is not None and (found := run.outcome.set_figures(answers, run.conformal)):
            sets.append([found["coverage"], found["mean_size"]])
        parts.append(of_fold._replace(rows=of_fold.rows._replace(case=held[of_fold.rows.case])))
        columns = prediction_columns(run, test, prediction, labels=True)
        tables.append(columns | {"fold": np.full(len(columns["id"]), number)})
        known = ~np.isnan(rows.labels).reshape(len(rows.case), -1).all(axis=1)
        peers.append(take(predict_peers(run, cases, test), known) if baseline else {})
    judged = concatenate(parts)
    judged, peer = take((judged, concatenate(peers)), np.argsort(judged.rows.case, kind="stable"))
    result = figures(runs[0], data, judged, settings.seed, WIDENING, peer)
    result |= {"folds": folds, "training_overlap": 0}
    if sets:
        coverage, size = np.mean(sets, axis=0).tolist()
        result["conformal"] = {"coverage": coverage, "mean_size": size, "by_class": {}}
    if baseline:
        result["baselines"] = {
            name: _compared(runs[0], data, judged, scored)
            for name, scored in reversed(peer.items())
        }
    if isinstance(outcome, Survival):
        result["hazard_ratios"] = hazard_ratios(runs, data, settings.seed)
    study = CrossValidation(result, _in_order(tables, data), runs)
    if folder and writes_files():
        _write(folder, study, data, judged, left_out)
    return study


def without_test_part(data: Dataset) -> Dataset:
    """Data that comes split as one cohort, less the cases that nothing may be fitted to."""
    if data.parts is not None and (kept := data.parts != "test").any() and not kept.all():
        warn(f"{data.source}: left out the {np.sum(~kept)} cases of its own test part")
        data = data.take(kept)
    return replace(data, parts=None)


def _clear(folder: Path) -> None:
    for file in STUDY.files(folder):
        shutil.rmtree(file.parent) if file.name == CHECKPOINT else file.unlink()


def _in_order(tables: list[dict[str, np.ndarray]], data: Dataset) -> dict[str, np.ndarray]:
    """The folds' columns, joined in the order of the data's cases."""
    if len({tuple(table) for table in tables}) > 1:
        raise UajaxError("a class is too rare to be in every fold; merge it with another")
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    by_id = np.argsort(data.ids)
    order = np.argsort(by_id[np.searchsorted(data.ids, columns["id"], sorter=by_id)], kind="stable")
    return {name: column[order] for name, column in columns.items()}


@cache
def _lead(metric: Metric) -> Metric:
    def function(both: Array, labels: Array, *, weights: Array | None = None) -> Array:
        ours, theirs = (metric.function(both[:, k], labels, weights=weights) for k in range(2))
        return ours - theirs

    return Metric(metric.name, "", function, on_host=metric.on_host)


@cache
def _of_second(metric: Metric) -> Metric:
    def function(both: Array, labels: Array, *, weights: Array | None = None) -> Array | np.ndarray:
        return metric.function(both[:, 1], labels, weights=weights)

    return metric._replace(function=function)


def _compared(run: Run, data: Dataset, judged: Judged, scored: np.ndarray) -> dict[str, Any]:
    """A peer's metrics, and ours less theirs on the same resamples."""
    names = run.outcome.compared
    while scored.ndim > judged.scored.ndim:  # of several horizons and causes, the first
        scored = scored[:, 0]
    chosen = tuple(of(run.outcome.metrics[name]) for of in (_of_second, _lead) for name in names)
    both, options = np.stack([judged.scored, scored], axis=1), bootstrap_options(data, judged.rows)
    telling = run.outcome.telling_subjects(judged.scored, options["labels"], options["groups"])
    values, ends = measure(seed_key(0), chosen, both, widening=WIDENING, telling=telling, **options)
    scores, lead = (
        {
            **dict(zip(names, v.tolist(), strict=True)),
            "intervals": dict(zip(names, e.tolist(), strict=True)),
        }
        for v, e in zip(np.split(values, 2), np.split(ends, 2), strict=True)
    )
    return {**scores, "difference": lead}


def _write(
    folder: Path,
    study: CrossValidation,
    data: Dataset,
    judged: Judged,
    left_out: list[tuple[Dataset, Prediction]],
) -> None:
    from uajax.report.page import Predicted, write_study  # imports matplotlib

    models, rows = {"uajax": study.result}, []
    for name, scores in study.result.get("baselines", {}).items():
        models |= {name: scores, f"uajax - {name}": scores["difference"]}
    for model, scores in models.items():
        rows += [[model, name, scores[name], *ends] for name, ends in scores["intervals"].items()]
    write_columns(folder / "predictions.csv", study.predictions)
    write_csv(folder / "metrics.csv", ["model", "metric", "value", "low", "high"], rows)
    if isinstance(outcome := study.runs[0].outcome, Survival):
        follow_up.write_tables(folder, outcome, data, judged, study.result)
    header, *rest = cohort_table(data)
    write_csv(folder / "cohort.csv", header, rest)
    write_atomically(folder / "evaluation.json", to_json(study.result) + "\n")
    parts = [
        Predicted(run, *unseen, f"STUDY/fold-{number}")
        for number, (run, unseen) in enumerate(zip(study.runs, left_out, strict=True), start=1)
    ]
    write_study(folder / "report.html", study.runs[0], data, judged, study.result, parts)
