"""Has each source of doubt the right size? Other patients, thinned records, and the true risk."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

import uajax
from experiments import corruptions, tables, yaib
from experiments.common import Arrays
from experiments.estimates import Estimate, estimate, mean
from experiments.events import studies
from experiments.events.studies import SOURCES, default, predicted
from uajax.data import Dataset

Z = 1.645
REMOVED = (0.25, 0.5, 0.75)


class Study(NamedTuple):
    """Two models that trained on different patients, and cases that neither has seen."""

    first: Callable[[], uajax.Run]
    second: Callable[[], uajax.Run]
    test: Callable[[], Dataset]


def _creatinine(third: int) -> Dataset:
    data = yaib.cohort("kidney_function", "eicu")
    return data.take(np.random.default_rng(0).permutation(len(data)) % 3 == third)


def _sepsis(remainder: int) -> Dataset:
    return studies.sepsis("A", remainder).take(np.s_[:2000])


STUDIES = {
    "mortality": Study(partial(studies.on_set, "a"), studies.on_most_of_b, studies.rest_of_b),
    "sepsis": Study(
        partial(default, "sepsis-2", partial(_sepsis, 2)),
        partial(default, "sepsis-3", partial(_sepsis, 3)),
        partial(_sepsis, 1),
    ),
    "creatinine": Study(
        partial(default, "creatinine-0", partial(_creatinine, 0), model="events"),
        partial(default, "creatinine-1", partial(_creatinine, 1), model="events"),
        partial(_creatinine, 2),
    ),
}


def _centre(own: Arrays) -> np.ndarray:
    """The middle of the interval: a mean logit, or a real outcome's mean."""
    return own["mean"] if "scale" in own else (logit(own["low"]) + logit(own["high"])) / 2


def _within(own: Arrays, other: Arrays, variance: Any) -> Estimate:
    held = np.abs(_centre(own) - _centre(other)) <= Z * np.sqrt(variance)
    return estimate(mean, held, groups=own["case"])


def _column(name: str, study: Study) -> dict[str, Estimate]:
    own, other = (
        predicted(f"agree-{name}-{k}", run, study.test) for k, run in enumerate(study[:2])
    )
    both = [own[source] + other[source] for source in SOURCES]
    rows = {
        "two models agree within their intervals": _within(own, other, sum(both)),
        "the same, by the part of too few training cases alone": _within(own, other, both[0]),
    }
    for share in REMOVED:
        data = partial(lambda share: corruptions.remove(study.test(), share), share)
        thin = predicted(f"thinned-{name}-{share}", study.first, data)
        words = f"{share:.0%} removed: the unmeasured part holds the whole record's prediction"
        rows[words] = _within(thin, own, thin["unmeasured_variance"])
    return rows


def _true_risk() -> tables.Table:
    own, truth = studies.on_simulator(), studies.cohort(102)[1]
    held = (own["low"] <= truth.risk) & (truth.risk <= own["high"])
    groups = {
        "all stays": np.ones(len(held), bool),
        "precise readings, and labels that are not flipped": ~truth.noisy_measurements
        & ~truth.noisy_labels,
        "noisy readings": truth.noisy_measurements,
        "a quarter of the labels flipped": truth.noisy_labels,
    }
    miss, variance = (
        (_centre(own) - logit(truth.risk)) ** 2,
        np.sum([own[name] for name in SOURCES], axis=0),
    )
    return {
        name: {
            "holds the true risk": estimate(mean, held[rows]),
            "squared error of the logit": estimate(mean, miss[rows]),
            "stated variance": estimate(mean, variance[rows]),
        }
        for name, rows in groups.items()
    }


def run() -> None:
    """Write the tables."""
    columns = {name: _column(name, study) for name, study in STUDIES.items()}
    rows = {row: {name: own[row] for name, own in columns.items()} for row in columns["sepsis"]}
    tables.save("events-intervals", rows)
    tables.save("events-truth", _true_risk())
