"""How often each 95% interval of `evaluate` and `crossval` holds the truth, by simulation."""

from collections.abc import Callable
from functools import partial
from itertools import product

import jax
import numpy as np
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from experiments import tables
from experiments.common import Arrays, cached
from uajax.core.splits import folds
from uajax.runs.outcomes.base import Outcome
from uajax.runs.outcomes.binary import Binary
from uajax.runs.outcomes.multiclass import Multiclass
from uajax.runs.outcomes.multilabel import Multilabel
from uajax.runs.outcomes.regression import Regression
from uajax.runs.outcomes.survival import Survival
from uajax.runs.scoring import score
from uajax.studies.crossval import WIDENING

FEW, COHORTS, RESAMPLES = 60, 300, 512
ALERT = 0.2
_VERY_MANY = 100_000
_FOLDS, _INPUTS, _NEW = 5, 20, 5000
_OF_CROSSVAL = ("auroc", "auprc", "nll", "brier", "ece", "sensitivity", "specificity", "ppv")


def risks(
    rng: np.random.Generator, rows: int, *, slope: float = 1.0, each: int = 1, labels: int = 0
) -> tuple[np.ndarray, ...]:
    """Stated risks, labels and subjects. A subject's `each` rows have like risks and labels."""
    subject = np.arange(rows) // each
    logits = rng.normal(-2, 1.4, (rows, labels or 1))[subject] + rng.normal(0, 0.4, (rows, 1))
    y = rng.random(logits.shape)[subject] < expit(logits)
    stated = expit(slope * (logits + 2) - 2)
    return (stated, y, subject) if labels else (stated[:, 0], y[:, 0], subject)


def _classes(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, ...]:
    logits = rng.normal(0, 1.5, (rows, 3))
    y = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    return softmax(logits, axis=1), y, np.arange(rows)


def _numbers(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, ...]:
    mean, scale = rng.normal(size=rows), np.exp(rng.normal(-0.7, 0.3, rows))
    scored = np.column_stack([mean, scale, mean - 1.645 * scale, mean + 1.645 * scale])
    return scored, mean + scale * rng.normal(size=rows), np.arange(rows)


def _times(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, ...]:
    rate = np.exp(rng.normal(-1.5, 1, rows))
    event, end = rng.exponential(1 / rate), rng.uniform(0, 3, rows)
    labels = np.c_[event < end, np.minimum(event, end), np.zeros(rows)]
    return -np.expm1(-rate), labels, np.arange(rows)


def _scored(
    outcome: Outcome,
    cohort: tuple[np.ndarray, ...],
    seed: int,
    resamples: int,
    alert: float = ALERT,
    widening: float = 1.0,
) -> np.ndarray:
    """[metrics, 3]: each one's value and interval."""
    p, y, subject = (np.asarray(own, kind) for own, kind in zip(cohort, "ffi", strict=True))
    key, parts = jax.random.key(seed, impl="philox4x32"), [(outcome.metrics, p)]
    parts += (
        [(outcome.clinical, np.c_[p, np.full(len(p), alert, "f4")])] if outcome.clinical else []
    )
    found = (
        score(key, outcome, tuple(names), own, y, subject, resamples=resamples, widening=widening)
        for names, own in parts
    )
    return np.vstack([np.c_[own] for own in found])


def _held(outcome: Outcome, found: np.ndarray, truth: np.ndarray) -> Arrays:
    """For each metric, whether its interval holds the truth, in the cohorts that gave it one."""
    held, stated = (found[..., 1] <= truth) & (truth <= found[..., 2]), ~np.isnan(found[..., 1])
    names = {**outcome.metrics, **outcome.clinical}
    return {name: held[stated[:, k], k] for k, name in enumerate(names)}


def holds(
    outcome: Outcome,
    cohort: Callable,
    rows: int,
    cohorts: int = COHORTS,
    *,
    calibrated: bool = True,
    alert: float = ALERT,
) -> Arrays:
    """Of `evaluate`. The truth is a metric's value on very many rows."""
    rng, metrics = np.random.default_rng(0), {**outcome.metrics, **outcome.clinical}
    is_zero = [calibrated and metric.bins is not None for metric in metrics.values()]
    truth = np.where(is_zero, 0, _scored(outcome, cohort(rng, _VERY_MANY), 0, 0, alert)[:, 0])
    found = [_scored(outcome, cohort(rng, rows), n, RESAMPLES, alert) for n in range(cohorts)]
    return _held(outcome, np.array(found), truth)


def holds_across_folds(subjects: int, effect: float, cohorts: int = COHORTS) -> Arrays:
    """Of `crossval`, with a logistic regression as a quick stand-in for the model. The truth is
    what that cohort's five models score on new subjects."""
    rng, found, truth = np.random.default_rng(0), [], []

    def cohort(count: int) -> tuple[np.ndarray, np.ndarray]:
        x = rng.normal(size=(count, _INPUTS))
        return x, rng.random(count) < expit(effect * x[:, :3].sum(axis=1) - 1.2)

    for seed in range(cohorts):
        (x, y), (new_x, new_y), subject = cohort(subjects), cohort(_NEW), np.arange(subjects)
        risks, new_risks = np.empty(subjects), np.empty(_NEW)
        for n, (fitted, held) in enumerate(folds(rng, subject, y, _FOLDS)):
            model = LogisticRegression(C=0.1).fit(x[fitted], y[fitted])
            risks[held] = model.predict_proba(x[held])[:, 1]
            new_risks[n::_FOLDS] = model.predict_proba(new_x[n::_FOLDS])[:, 1]
        found.append(_scored(Binary(), (risks, y, subject), seed, RESAMPLES, widening=WIDENING))
        truth.append(_scored(Binary(), (new_risks, new_y, np.arange(_NEW)), 0, 0)[:, 0])
    return _held(Binary(), np.array(found), np.array(truth))


def _shares(name: str, simulate: Callable[[], Arrays]) -> dict[str, str]:
    found = cached(f"coverage/{name}", simulate)
    return {f"`{metric}`": f"{held.mean():.0%}" for metric, held in found.items()}


def run() -> None:
    """Write the tables."""
    binary = partial(holds, Binary())
    of_evaluate = {
        "1,000 subjects": partial(binary, risks, 1000),
        "calibrated": partial(binary, risks, FEW),
        "overconfident": partial(binary, partial(risks, slope=1.6), FEW, calibrated=False),
        "5 rows a subject, few alerts": partial(binary, partial(risks, each=5), 5 * FEW, alert=0.5),
        "3 classes": partial(holds, Multiclass(("a", "b", "c")), _classes, FEW),
        "2 labels": partial(holds, Multilabel(("a", "b")), partial(risks, labels=2), FEW),
        "censored": partial(holds, Survival(), _times, FEW),
        "real": partial(holds, Regression(), _numbers, FEW),
    }
    columns = {name: _shares(name, own) for name, own in of_evaluate.items()}
    tables.save("interval-coverage", tables.from_columns(columns))
    rows = {}
    for subjects, (signal, effect) in product((FEW, 300), (("no", 0.0), ("a strong", 1.0))):
        name = f"{subjects} subjects, {signal} signal"
        found = _shares(name, partial(holds_across_folds, subjects, effect))
        rows[name] = {f"`{metric}`": found[f"`{metric}`"] for metric in _OF_CROSSVAL}
    tables.save("crossval-coverage", rows)
