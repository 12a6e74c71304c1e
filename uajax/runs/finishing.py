"""From trained members to a run: calibration, decision rule, conformal sets and provenance."""

import platform
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import jax
import numpy as np

import uajax
from uajax._runtime.batching import concatenate, inputs_only, stack, take
from uajax._runtime.keys import GENERATOR
from uajax.calibration import fit_temperature
from uajax.core.laplace import laplace
from uajax.core.progress import Progress
from uajax.data.mismatch import extremes
from uajax.data.sharded.store import Stored
from uajax.runs.closed_form import Unseen, predict_cases
from uajax.runs.deciding import decide, needs_all_members
from uajax.runs.preparing import Job
from uajax.runs.rows import by_weight, rows_first
from uajax.runs.run import Run, seed_key
from uajax.types import LeftOut, Prediction, TrainState

_MOST_CALIBRATED = 20_000
Validator = Callable[..., tuple[Prediction, np.ndarray]]


def finish(job: Job, progress: Progress, left_out: LeftOut | None = None) -> Run:
    """The run of the members' best epochs."""
    s, outcome = job.settings, job.outcome
    state = progress.best._replace(opt_state=None)
    if job.custom and s.posterior == "laplace":
        state = _with_laplace(job, state)
    about: dict[str, Any] = {"likelihood": outcome.likelihood, "names": outcome.names}
    about |= {"history": progress.history, "outputs": outcome.outputs, "details": outcome.details}
    run = Run(job.model, state, job.preprocessor, s, provenance=_provenance(job, state), **about)
    validate = validator(job, left_out)
    if job.units:
        run = run.rescaled(job.units.slope, job.units.shift)
    if s.rescale:
        # Input dropout and the penalty shrink the logits. Stretching w and b undoes that, and
        # keeps the contributions exact.
        outcome, line = outcome.calibrated(*_sampled_logits(run, validate))
        run = run.rescaled(*line, outcome)
    if s.calibrate:
        logits, labels = _sampled_logits(run, validate)
        known = ~np.isnan(labels)
        run = replace(
            run, temperature=fit_temperature(logits[:, known], labels[known], sampled=True)
        )
    together = needs_all_members(s, outcome) and len(job.splits) > 1
    unseen = outcome.answers(*validate(run))
    reference = outcome.answers(*validate(run, together=True)) if together else unseen
    cases = "validation" if len(job.splits[0].validation) else "left-out"
    return decide(run, s, reference, unseen, job.holdout, job.data.labelled()[1], cases)


def _with_laplace(job: Job, state: TrainState) -> TrainState:
    assert job.batch is not None
    fit = partial(
        laplace, seed_key(job.settings.seed), job.model, likelihood=job.outcome.likelihood
    )
    return stack([fit(take(state, m), take(job.batch, s.train)) for m, s in enumerate(job.splits)])


def _sampled_logits(run: Run, validate: Validator) -> tuple[np.ndarray, np.ndarray]:
    drawn, labels = validate(run, samples=min(run.samples, 10), return_samples=True)
    rows = np.sort(np.random.default_rng(0).permutation(len(labels))[:_MOST_CALIBRATED])
    logits = drawn.logits[rows].reshape(len(rows), -1, *drawn.logits.shape[3:])
    return logits.swapaxes(0, 1), labels[rows]


def _share_validation(job: Job) -> bool:
    return all(np.array_equal(split.validation, job.splits[0].validation) for split in job.splits)


def validator(job: Job, left_out: LeftOut | None) -> Validator:
    """A function of the job's run, rescaled or not, that gives its prediction for cases
    which it did not train on, with labelled rows first in every field, and their labels."""
    if len(job.splits[0].validation):
        return partial(_on_validation, job)
    assert left_out is not None
    return Unseen.of(job, left_out).predict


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
        of_members = replace(run, state=take(run.state, members))
        predict = _predict_rows if job.batch is not None else predict_cases
        result, labels, weights = predict(job, of_members, rows, **options)
        known = ~np.isnan(labels).reshape(len(labels), -1).all(axis=1)
        found = take((result, labels), known)
        results.append(
            found if job.data.weights is None else take(found, by_weight(weights[known]))
        )
    return concatenate(results)


def _predict_rows(
    job: Job, run: Run, rows: np.ndarray, **options: Any
) -> tuple[Prediction, np.ndarray, np.ndarray]:
    assert job.batch is not None
    batch, labels = take((inputs_only(job.batch), job.labels), rows)
    result = rows_first(run.predict(batch, **options)._replace(weights=None), batch.mask)
    case = rows if batch.mask is None else rows[batch.mask.nonzero()[0]]
    weights = np.ones(len(case)) if job.batch.weights is None else job.batch.weights[case]
    return result, labels if batch.mask is None else labels[batch.mask], weights


def _importance(job: Job, state: TrainState) -> dict[str, float]:
    """Each pooled variable's share of the spread of the variables' terms, in the default model."""
    if job.batch is not None:
        return {}
    spreads = np.sqrt(state.params["frame"]["unmeasured"][0].sum(axis=1).clip(0))
    places = zip(
        job.preprocessor.scales, state.params["survey"]["place"][0].astype(int), strict=True
    )
    return {
        name: float(spreads[p] / (spreads.sum() or 1)) for name, p in places if p < len(spreads)
    }


def _extremes(job: Job) -> dict[str, list[float]]:
    """Each variable's lowest and highest training value, unless it has only one."""
    scales, data = job.preprocessor.scales, job.data
    names = [name for name, scale in scales.items() if scale.low < scale.high]
    if isinstance(data, Stored):
        parts = [found for _, found in data.store.each(partial(extremes, names=names), data)]
    else:
        parts = [extremes(data, names)]
    ends = np.c_[np.min(parts, axis=0)[0], np.max(parts, axis=0)[1]]
    return dict(zip(names, ends.tolist(), strict=True))


def _provenance(job: Job, state: TrainState) -> dict[str, Any]:
    packages = {name: version(name) for name in ("jax", "jaxlib", "flax", "optax", "numpy")}
    return {
        "task": job.data.task,
        "reading": dict(job.data.reading),
        "versions": {"uajax": uajax.__version__, "python": platform.python_version(), **packages},
        "device": jax.devices()[0].device_kind,
        "generator": GENERATOR,
        "variables": list(job.data.variables),
        "errors": job.data.events.error is not None,
        "importance": _importance(job, state),
        "extremes": _extremes(job),
        "data_sha256": job.data.fingerprint(),
        "subjects": {
            # A member trains on the fitted subjects that are not in its validation list.
            "fitted": np.unique(job.subjects).tolist(),
            "validation": [np.unique(job.subjects[s.validation]).tolist() for s in job.splits],
            "holdout": [] if job.holdout is None else np.unique(job.holdout.subject_ids).tolist(),
        },
    }
