"""From trained members to a run: calibration, decision rule, conformal sets and provenance."""

import json
import platform
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

import uajax
from uajax._runtime.batching import concatenate, inputs_only, stack, take
from uajax._runtime.files import to_json
from uajax._runtime.keys import GENERATOR
from uajax.calibration import fit_temperature
from uajax.decisions import Rule, rule_for_coverage, rule_for_risk
from uajax.errors import warn
from uajax.inference.contract import resolve
from uajax.inference.fitted import Fitted, with_line
from uajax.runs.left_out import LeftOut
from uajax.runs.outcomes.base import Answers
from uajax.runs.preparing import Job
from uajax.runs.rows import by_weight, rows_first
from uajax.runs.run import Run, seed_key
from uajax.runs.settings import Settings
from uajax.training.laplace import laplace
from uajax.training.progress import Progress
from uajax.types import Prediction, TrainState

DEFAULT_COVERAGE = 0.8
_MOST_CALIBRATED = 20_000
Validator = Callable[..., tuple[Prediction, np.ndarray]]


def finish(job: Job, progress: Progress) -> Run:
    """The run of the members' best epochs. Only a guarantee ever sees the held-out cases."""
    s, outcome = job.settings, job.outcome
    state = progress.best._replace(opt_state=None)
    if job.own and s.posterior == "laplace":
        state = _with_laplace(job, state)
    about: dict[str, Any] = {"likelihood": outcome.likelihood, "names": outcome.names}
    about |= {"history": progress.history, "outputs": outcome.outputs}
    run = Run(job.model, state, job.preprocessor, s, **about)
    validate = validator(job, state)
    if job.units:
        run = _rescaled(run, job.units.slope, job.units.shift)
    if s.rescale:
        # Input dropout and the penalty shrink the logits. Stretching w and b undoes that, and
        # keeps the contributions exact.
        run = _rescaled(run, *outcome.fit_line(*_sampled_logits(run, validate)))
    if s.calibrate:
        logits, labels = _sampled_logits(run, validate)
        known = ~np.isnan(labels)
        run = replace(
            run, temperature=fit_temperature(logits[:, known], labels[known], sampled=True)
        )
    # These two scores measure how the members differ, so no member can give them alone.
    together = s.score in ("epistemic", "spread")
    answers = reference = outcome.answers(*validate(run, together=together))
    rule = rule_for_coverage(answers.prediction, s.coverage or DEFAULT_COVERAGE, score=s.score)
    cases = "training" if together and not _share_validation(job) else "validation"
    cases = cases if len(job.splits[0].validation) else "left-out"
    conformal, trained = None, job.data.labelled()[1]
    if job.holdout is not None:
        answers, cases = _held_out(run, job), "held-out"
        if s.bounds_errors:
            rule = _certified_rule(answers, reference.prediction, s)
    if s.conformal is not None:
        conformal = outcome.fit_sets(answers, s.conformal, s.conformal_by_class, trained)
    elif outcome.miss_rate is not None:
        unseen = outcome.answers(*validate(run)) if together else reference
        conformal = outcome.fit_sets(unseen, outcome.miss_rate, False, trained)
    if conformal is not None and outcome.excludes_nothing(conformal):
        warn("too few cases for this conformal level, so the sets or intervals exclude nothing")
    figures = {"cases": cases, **outcome.summarise(rule(answers.prediction), answers)}
    provenance = {**_provenance(job), "rule": json.loads(to_json(figures))}
    return replace(run, rule=rule, conformal=conformal, provenance=provenance)


def _with_laplace(job: Job, state: TrainState) -> TrainState:
    fit = partial(
        laplace, seed_key(job.settings.seed), job.model, likelihood=job.outcome.likelihood
    )
    return stack([fit(take(state, m), take(job.batch, s.train)) for m, s in enumerate(job.splits)])


def _rescaled(run: Run, slope: ArrayLike, shift: ArrayLike) -> Run:
    rescale = with_line if isinstance(run.state.params, Fitted) else resolve(run.model).rescale
    params = rescale(run.state.params, slope, shift)
    return replace(run, state=run.state._replace(params=params))


def _sampled_logits(run: Run, validate: Validator) -> tuple[np.ndarray, np.ndarray]:
    drawn, labels = validate(run, samples=min(run.samples, 10), return_samples=True)
    rows = np.sort(np.random.default_rng(0).permutation(len(labels))[:_MOST_CALIBRATED])
    logits = drawn.logits[rows].reshape(len(rows), -1, *drawn.logits.shape[3:])
    return logits.swapaxes(0, 1), labels[rows]


def _share_validation(job: Job) -> bool:
    return all(np.array_equal(split.validation, job.splits[0].validation) for split in job.splits)


def validator(job: Job, state: TrainState) -> Validator:
    """A function of a run with this state, rescaled or not, that gives its prediction for cases
    which it did not train on, with labelled rows first in every field, and their labels."""
    if len(job.splits[0].validation):
        return partial(_on_validation, job)
    return LeftOut.of(job, state).predict


def _on_validation(
    job: Job, run: Run, *, together: bool = False, **options: Any
) -> tuple[Prediction, np.ndarray]:
    """Unless `together`, a case is predicted only by the members that did not train on it."""
    everyone = np.arange(len(job.splits))
    if together or _share_validation(job):
        parts = [(everyone, np.unique(np.concatenate([s.validation for s in job.splits])))]
    else:
        # A member fills every place of the ensemble, so that one compiled program serves.
        parts = [(np.full_like(everyone, m), s.validation) for m, s in enumerate(job.splits)]
    results = []
    for members, rows in parts:
        batch, labels = take((inputs_only(job.batch), job.labels), rows)
        result = replace(run, state=take(run.state, members)).predict(batch, **options)
        labels = labels if batch.mask is None else labels[batch.mask]
        known = ~np.isnan(labels).reshape(len(labels), -1).all(axis=1)
        own = take((rows_first(result._replace(weights=None), batch.mask), labels), known)
        if job.batch.weights is not None:
            case = rows if batch.mask is None else rows[batch.mask.nonzero()[0]]
            own = take(own, by_weight(job.batch.weights[case][known]))
        results.append(own)
    return concatenate(results)


def _held_out(run: Run, job: Job) -> Answers:
    """A subject's cases, steps and labels are not independent, so one stands for each."""
    assert job.holdout is not None
    rows = run.rows(job.holdout)
    answers = job.outcome.answers(run.predict(job.holdout), rows.labels)
    subjects = job.holdout.subject_ids[rows.case[answers.rows]]
    order = np.random.default_rng(job.settings.seed).permutation(len(subjects))
    return take(answers, order[np.unique(subjects[order], return_index=True)[1]])


def _certified_rule(held: Answers, reference: Prediction, settings: Settings) -> Rule:
    options = {n: getattr(settings, n) for n in ("max_risk", "max_missed", "delta", "score")}
    rule = rule_for_risk(held.prediction, held.labels, reference=reference, **options)
    if rule.thresholds[0] == -np.inf:
        which = "every case" if rule.declines_all else "every case that leans to 0"
        warn(
            f"the bound on errors cannot be met with {1 - settings.delta:.0%} confidence on "
            f"{len(held.labels)} held-out cases, so {which} will be declined; loosen it, or give "
            "more data"
        )
    return rule


def _provenance(job: Job) -> dict[str, Any]:
    packages = {name: version(name) for name in ("jax", "jaxlib", "flax", "optax", "numpy")}
    return {
        "task": job.data.task,
        "reading": dict(job.data.reading),
        "versions": {"uajax": uajax.__version__, "python": platform.python_version(), **packages},
        "device": jax.devices()[0].device_kind,
        "generator": GENERATOR,
        "data_sha256": job.data.fingerprint(),
        "subjects": {
            # A member trains on the fitted subjects that are not in its validation list.
            "fitted": np.unique(job.subjects).tolist(),
            "validation": [np.unique(job.subjects[s.validation]).tolist() for s in job.splits],
            "holdout": [] if job.holdout is None else np.unique(job.holdout.subject_ids).tolist(),
        },
    }
