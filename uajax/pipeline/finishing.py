"""From trained members to a run: temperature, decision rule, conformal sets and provenance."""

import platform
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import jax
import numpy as np

import uajax
from uajax.batching import take
from uajax.calibration import fit_conformal, fit_temperature
from uajax.decisions import rule_for_coverage, rule_for_risk
from uajax.errors import warn
from uajax.pipeline.job import Job
from uajax.prediction import inputs_only
from uajax.run import GENERATOR, Run
from uajax.training import Progress

DEFAULT_COVERAGE = 0.8


def finish(job: Job, progress: Progress) -> Run:
    """The run of the members' best epochs. Only a guarantee ever sees the held-out cases."""
    s = job.settings
    state = progress.best._replace(opt_state=None)
    run = Run(job.recipe.model, state, job.preprocessor, s, history=progress.history)
    if s.calibrate:
        run = replace(run, temperature=_temperature(run, job))
    rows = np.unique(np.concatenate([split.validation for split in job.splits]))
    reference = run.predict(take(inputs_only(job.batch), rows))
    rule = rule_for_coverage(reference, s.coverage or DEFAULT_COVERAGE, score=s.score)
    conformal = None
    if job.holdout is not None:
        # Cases of one subject are not independent, so one stands for each.
        order = np.random.default_rng(s.seed).permutation(len(job.holdout))
        chosen = order[np.unique(job.holdout.subject_ids[order], return_index=True)[1]]
        cases, labels = job.holdout.take(chosen).labelled()
        held = run.predict(cases)
        if s.bounds_errors:
            bounds: dict[str, Any] = {"max_risk": s.max_risk, "max_missed": s.max_missed}
            rule = rule_for_risk(
                held, labels, reference=reference, delta=s.delta, score=s.score, **bounds
            )
            if rule.declines_all:
                warn(
                    f"the bound on errors cannot be met with {1 - s.delta:.0%} confidence on "
                    f"{len(cases)} held-out cases, so every case will be declined; loosen it, or "
                    "give more data"
                )
        if s.conformal is not None:
            conformal = fit_conformal(held.mean, labels, s.conformal, by_class=s.conformal_by_class)
            if np.isinf(conformal).any():
                warn("too few held-out cases for this conformal level: a class is in every set")
    return replace(run, rule=rule, conformal=conformal, provenance=_provenance(job))


def _temperature(run: Run, job: Job) -> float:
    """Each member predicts its own validation cases, which it did not train on."""
    logits, labels = [], []
    for member, split in enumerate(job.splits):
        alone = replace(run, state=take(run.state, member))
        cases = take(inputs_only(job.batch), split.validation)
        drawn = alone.predict(cases, samples=min(run.samples, 30), return_samples=True).logits
        logits.append(drawn.reshape(-1, drawn.shape[-1]))
        labels.append(job.batch.y[split.validation])
    return fit_temperature(np.concatenate(logits, axis=1), np.concatenate(labels), sampled=True)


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
