"""How often each 95% interval of `evaluate` holds the truth, in cohorts whose truth is known."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from scipy.special import expit, softmax

from experiments import tables
from experiments.common import Arrays, cached
from uajax.runs.outcomes.base import Outcome
from uajax.runs.outcomes.binary import Binary
from uajax.runs.outcomes.multiclass import Multiclass
from uajax.runs.outcomes.multilabel import Multilabel
from uajax.runs.outcomes.regression import Regression
from uajax.runs.outcomes.survival import Survival
from uajax.runs.scoring import score

ROWS, COHORTS, RESAMPLES = 1000, 300, 256
ALERT = 0.2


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


def holds(outcome: Outcome, cohort: Callable, rows: int, cohorts: int, calibrated: bool) -> Arrays:
    """Whether each metric's interval holds its value on very many rows, in each cohort."""
    rng, metrics = np.random.default_rng(0), {**outcome.metrics, **outcome.clinical}

    def scored(seed: int, rows: int, resamples: int) -> np.ndarray:
        """[metrics, 3]: each one's value and interval."""
        p, y, subject = (
            np.asarray(own, kind) for own, kind in zip(cohort(rng, rows), "ffi", strict=True)
        )
        key, parts = jax.random.key(seed, impl="philox4x32"), [(outcome.metrics, p)]
        parts += (
            [(outcome.clinical, np.c_[p, np.full(rows, ALERT, "f4")])] if outcome.clinical else []
        )
        found = (
            score(key, outcome, tuple(names), own, y, subject, resamples=resamples)
            for names, own in parts
        )
        return np.vstack([np.c_[own] for own in found])

    is_zero = [calibrated and metric.bins is not None for metric in metrics.values()]
    truth = np.where(is_zero, 0, scored(0, 200 * rows, 0)[:, 0])
    found = np.array([scored(seed, rows, RESAMPLES) for seed in range(cohorts)])
    return dict(zip(metrics, ((found[..., 1] <= truth) & (truth <= found[..., 2])).T, strict=True))


def run() -> None:
    """Write the table."""
    cohorts: dict[str, tuple[Outcome, Callable, bool]] = {
        "calibrated": (Binary(), risks, True),
        "overconfident": (Binary(), partial(risks, slope=1.6), False),
        "5 rows a subject": (Binary(), partial(risks, each=5), True),
        "3 classes": (Multiclass(("a", "b", "c")), _classes, True),
        "2 labels": (Multilabel(("a", "b")), partial(risks, labels=2), True),
        "real": (Regression(), _numbers, False),
        "censored": (Survival(), _times, True),
    }
    table: dict[str, dict[str, str]] = {}
    for name, (outcome, cohort, calibrated) in cohorts.items():
        found = cached(
            f"coverage/{name}", partial(holds, outcome, cohort, ROWS, COHORTS, calibrated)
        )
        for metric, held in found.items():
            table.setdefault(f"`{metric}`", {})[name] = f"{held.mean():.0%}"
    tables.save("interval-coverage", table)
