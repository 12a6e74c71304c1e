"""`recalibrate`: a run's level, slope, rule and sets, fitted anew on another site's cases."""

from dataclasses import replace
from typing import Any

import numpy as np

from uajax.core.splits import hold_out
from uajax.data.dataset import Dataset
from uajax.errors import UajaxError, warn
from uajax.likelihoods import Bernoulli
from uajax.runs.deciding import decide
from uajax.runs.evaluation import training_overlap
from uajax.runs.preparing import check_settings
from uajax.runs.run import Run, checked_run
from uajax.runs.settings import DECIDING, Settings
from uajax.runs.splitting import checked_dataset

_FEWEST, _ENOUGH = 10, 100  # subjects with the rarest label; the latter as in Collins et al. 2016
_DRAWS = 10
_WEAK = 0.3
_USUAL_CHANGE = 0.2  # the prior's mean size of log(observed / expected) at a new site


def recalibrate(run: Run, data: Dataset, **changes: Any) -> Run:
    """Do what `uajax recalibrate` does. The slope and shift go into the weights, so the
    contributions still add up.

    Args:
        run: one that was trained on a dataset. It is not changed.
        data: the new site's labelled cases.
        changes: new values of the settings for declining and for sets, such as `sensitivity`.
            Those that are not given are the run's.
    """
    if unknown := changes.keys() - DECIDING:
        raise UajaxError(
            f"{min(unknown)} cannot change without training; choose from {', '.join(DECIDING)}"
        )
    settings = (checked_run(run).settings or Settings()).deciding_by(**changes)
    check_settings(settings, run.outcome)
    everyone = data = checked_dataset(data).labelled()[0]
    labels, holdout = run.rows(data).labels, None
    training_overlap(run, data)
    if settings.needs_holdout:
        rng = np.random.default_rng(settings.seed)
        data, holdout = map(data.take, hold_out(rng, data.subject_ids, None, settings.holdout))
    rows, plain = run.rows(data), replace(run, settings=settings, temperature=1.0)
    known = ~np.isnan(rows.labels).reshape(len(rows.case), -1).all(axis=1)
    whose = data.subject_ids[rows.case[known]]
    _check_enough(run, data, whose, rows.labels[known])
    logits = plain.predict(data, samples=_DRAWS, return_samples=True).logits
    logits = logits.reshape(-1, *logits.shape[2:])[:, known]
    outcome, line = run.outcome.calibrated(logits, rows.labels[known], anew=True)
    if isinstance(outcome.likelihood, Bernoulli):
        from scipy.special import expit

        risks = expit(logits / run.temperature).mean(axis=0)
        wanted = rows.labels[known] * steadying(risks, rows.labels[known], whose)
        more = outcome.level(line.slope * logits + line.shift, wanted)
        line = line._replace(shift=line.shift + more)
    if (least := np.min(line.slope)) < _WEAK:
        warn(
            f"{data.source}: the slope is only {least:.2g}, so the model hardly tells these cases "
            "apart, which no recalibration mends; check the units and the labels, or train anew"
        )
    new = plain.rescaled(*line, outcome)
    answers = outcome.answers(new.predict(data), rows.labels)
    new = decide(new, settings, answers, answers, holdout, labels, "recalibration")
    subjects = dict(run.provenance.get("subjects", {}))
    subjects["recalibrated"] = sorted(
        {*subjects.get("recalibrated", ()), *everyone.subject_ids.tolist()}
    )
    slope, shift = (np.asarray(part).tolist() for part in line)
    about = {
        "data_sha256": everyone.fingerprint(),
        "cases": len(everyone),
        "slope": slope,
        "shift": shift,
    }
    provenance = {"subjects": subjects, "recalibration": about}
    provenance |= {"reading": dict(data.reading)} if data.reading.get("tables") else {}
    return replace(new, provenance=new.provenance | provenance)


def steadying(risks: np.ndarray, labels: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """What each label's observed rate is multiplied by, towards the mean of the old `risks`.

    With few events that rate is off by chance, and matching it can make a fair model worse. So
    log(observed / expected) is its posterior's mode under a Laplace prior, which drops a change
    that is in doubt and keeps nearly all of a large one.
    """
    subject = np.unique(subjects, return_inverse=True)[1]
    observed, expected = sums = np.zeros((2, subject.max() + 1, *labels.shape[1:]))
    for total, values in zip(sums, (labels, risks), strict=True):
        np.add.at(total, subject, np.where(np.isnan(labels), 0, values))
    ratio = observed.sum(axis=0) / np.maximum(expected.sum(axis=0), 1e-30)
    variance = np.sum((observed - ratio * expected) ** 2, axis=0) / observed.sum(axis=0) ** 2
    pull = variance / _USUAL_CHANGE
    return np.exp(-np.clip(np.log(ratio), -pull, pull))


def _check_enough(run: Run, data: Dataset, subjects: np.ndarray, labels: np.ndarray) -> None:
    """Steps of one stay are not independent, so it is subjects that are counted."""
    groups = run.outcome.label_groups(labels)
    counts = {name: len(np.unique(subjects[member])) for name, member in groups.items()}
    name = min(counts, key=counts.__getitem__)
    if counts[name] < _FEWEST:
        raise UajaxError(
            f"has too few cases to recalibrate on: {counts[name]} subjects {name}, and it takes "
            f"{_FEWEST}; about {_ENOUGH} give a steady fit",
            path=data.source,
        )
    if counts[name] < _ENOUGH:
        warn(
            f"{data.source}: has too few cases for a steady recalibration: {counts[name]} subjects "
            f"{name}, where about {_ENOUGH} are advised. The new level may be off by "
            f"{1.96 / np.sqrt(counts[name]):.0%}"
        )
