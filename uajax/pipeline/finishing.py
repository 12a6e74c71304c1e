"""From trained members to a run: temperature, decision rule, conformal sets and provenance."""

import json
import platform
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import jax
import numpy as np

import uajax
from uajax.batching import concatenate, take
from uajax.calibration import fit_conformal, fit_line, fit_temperature
from uajax.data.dataset import Dataset
from uajax.decisions import Rule, rule_for_coverage, rule_for_risk, summarise
from uajax.errors import warn
from uajax.files import to_json
from uajax.pipeline.job import Job, build_model
from uajax.prediction import inputs_only
from uajax.run import GENERATOR, Run
from uajax.settings import Settings
from uajax.training import Progress
from uajax.types import Prediction

DEFAULT_COVERAGE = 0.8


def finish(job: Job, progress: Progress) -> Run:
    """The run of the members' best epochs. Only a guarantee ever sees the held-out cases."""
    s = job.settings
    state = progress.best._replace(opt_state=None)
    run = Run(build_model(s), state, job.preprocessor, s, history=progress.history)
    if s.rescale:
        # Input dropout and the penalty shrink the logits. Stretching w and b undoes that, and
        # keeps the contributions exact.
        params = run.model.rescale(state.params, *fit_line(*_sampled_logits(run, job)))
        run = replace(run, state=state._replace(params=params))
    if s.calibrate:
        run = replace(run, temperature=fit_temperature(*_sampled_logits(run, job), sampled=True))
    # These two scores measure how the members differ, so no member can give them alone.
    together = s.score in ("epistemic", "spread")
    prediction, labels = _validate(run, job, together=together)
    rule = rule_for_coverage(prediction, s.coverage or DEFAULT_COVERAGE, score=s.score)
    cases = "training" if together and not _share_validation(job) else "validation"
    conformal = None
    if job.holdout is not None:
        reference, cases = prediction, "held-out"
        held, labels = _one_for_each_subject(job.holdout, s.seed).labelled()
        prediction = run.predict(held)
        if s.bounds_errors:
            rule = _certified_rule(prediction, labels, reference, s)
        if s.conformal is not None:
            by_class = s.conformal_by_class
            conformal = fit_conformal(prediction.mean, labels, s.conformal, by_class=by_class)
            if np.isinf(conformal).any():
                warn("too few held-out cases for this conformal level: a class is in every set")
    figures = json.loads(to_json({"cases": cases, **summarise(rule(prediction), labels)}))
    provenance = {**_provenance(job), "rule": figures}
    return replace(run, rule=rule, conformal=conformal, provenance=provenance)


def _sampled_logits(run: Run, job: Job) -> tuple[np.ndarray, np.ndarray]:
    drawn, labels = _validate(run, job, samples=min(run.samples, 10), return_samples=True)
    return drawn.logits.reshape(len(labels), -1).T, labels


def _share_validation(job: Job) -> bool:
    return all(np.array_equal(split.validation, job.splits[0].validation) for split in job.splits)


def _validate(
    run: Run, job: Job, *, together: bool = False, **options: Any
) -> tuple[Prediction, np.ndarray]:
    """The validation cases' prediction, with cases first in every field, and their labels.

    Unless `together`, a case is predicted only by the members that did not train on it.
    """
    everyone = np.arange(len(job.splits))
    if together or _share_validation(job):
        parts = [(everyone, np.unique(np.concatenate([s.validation for s in job.splits])))]
    else:
        # A member fills every place of the ensemble, so that one compiled program serves.
        parts = [(np.full_like(everyone, m), s.validation) for m, s in enumerate(job.splits)]
    predictions = []
    for members, rows in parts:
        own = replace(run, state=take(run.state, members))
        result = own.predict(take(inputs_only(job.batch), rows), **options)
        logits = None if result.logits is None else np.moveaxis(result.logits, 2, 0)
        predictions.append(result._replace(logits=logits, weights=None))
    return concatenate(predictions), np.concatenate([job.batch.y[rows] for _, rows in parts])


def _one_for_each_subject(data: Dataset, seed: int) -> Dataset:
    """Cases of one subject are not independent, so one stands for each."""
    order = np.random.default_rng(seed).permutation(len(data))
    return data.take(order[np.unique(data.subject_ids[order], return_index=True)[1]])


def _certified_rule(
    held: Prediction, labels: np.ndarray, reference: Prediction, settings: Settings
) -> Rule:
    options = {n: getattr(settings, n) for n in ("max_risk", "max_missed", "delta", "score")}
    rule = rule_for_risk(held, labels, reference=reference, **options)
    if rule.thresholds[0] == -np.inf:
        which = "every case" if rule.declines_all else "every case that leans to 0"
        warn(
            f"the bound on errors cannot be met with {1 - settings.delta:.0%} confidence on "
            f"{len(labels)} held-out cases, so {which} will be declined; loosen it, or give "
            "more data"
        )
    return rule


def _provenance(job: Job) -> dict[str, Any]:
    subjects = job.data.subject_ids
    packages = {name: version(name) for name in ("jax", "jaxlib", "flax", "optax", "numpy")}
    return {
        "task": job.data.task,
        "versions": {"uajax": uajax.__version__, "python": platform.python_version(), **packages},
        "device": jax.devices()[0].device_kind,
        "generator": GENERATOR,
        "data_sha256": job.data.fingerprint(),
        "subjects": {
            # A member trains on the fitted subjects that are not in its validation list.
            "fitted": np.unique(subjects).tolist(),
            "validation": [np.unique(subjects[s.validation]).tolist() for s in job.splits],
            "holdout": [] if job.holdout is None else np.unique(job.holdout.subject_ids).tolist(),
        },
    }
