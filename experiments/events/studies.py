"""The cohorts that the default model is trained and tested on, and its runs."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

import uajax
from experiments.benchmark.sources import sepsis
from experiments.common import Arrays, cached, physionet, summary, trained
from uajax.data import Dataset, Truth, simulate
from uajax.runs.defaults import default_preset

DIRECTIONS = (("a", "b"), ("b", "a"))
SOURCES = ("training_variance", "readings_variance", "unmeasured_variance")
CASES = 1000


def default(name: str, data: Callable[[], Dataset], **changes: Any) -> uajax.Run:
    """What `uajax train` makes of the data, with these settings changed."""

    def train() -> uajax.Run:
        cases = data()
        settings = uajax.Settings.preset(default_preset(cases), **changes)
        return uajax.train(cases, settings, progress=False)

    return trained(f"events/{tag(name, **changes)}", train)


def tag(name: str, **changes: Any) -> str:
    """A file name for a run with some settings changed."""
    return "-".join([name, *(f"{key}={value}" for key, value in sorted(changes.items()) if value)])


def on_set(letter: str, task: str = "mortality", **changes: Any) -> uajax.Run:
    """Trained on a set of PhysioNet 2012."""
    return default(f"{task}-{letter}", partial(physionet, letter, task), **changes)


def rest_of_b() -> Dataset:
    """The stays of set B that `on_most_of_b` does not train on."""
    return physionet("b").take(np.s_[:CASES])


def on_most_of_b() -> uajax.Run:
    """Trained on other patients than set A's."""
    return default("mortality-most-of-b", lambda: physionet("b").take(np.s_[CASES:]))


def predicted(name: str, run: Callable[[], uajax.Run], data: Callable[[], Dataset]) -> Arrays:
    """A prediction with its rows' cases and labels."""

    def compute() -> Arrays:
        model, cases = run(), data()
        rows = model.rows(cases)
        return {**summary(model.predict(cases)), "case": rows.case, "labels": rows.labels}

    return cached(f"events/{name}", compute)


def across(train: str, test: str, task: str = "mortality", **changes: Any) -> Arrays:
    """From one set of PhysioNet 2012 to the other."""
    name = tag(f"{task}-{train}-on-{test}", **changes)
    return predicted(name, partial(on_set, train, task, **changes), partial(physionet, test, task))


@cache
def cohort(seed: int) -> tuple[Dataset, Truth]:
    """3,000 simulated stays. Seed 0 trains, and 102 tests."""
    return simulate(3000, seed=seed)


def simulated(**changes: Any) -> uajax.Run:
    """Trained on the simulator."""
    return default("simulated", lambda: cohort(0)[0], **changes)


def on_simulator(**changes: Any) -> Arrays:
    """Its prediction for new stays."""
    name = tag("simulated-on-new", **changes)
    return predicted(name, partial(simulated, **changes), lambda: cohort(102)[0])


def pure_noise(seed: int) -> Dataset:
    """Simulated stays whose labels are shuffled."""
    data = cohort(seed)[0]
    return replace(data, labels=np.random.default_rng(seed).permutation(data.labelled()[1]))


def on_sepsis() -> uajax.Run:
    """Trained on half of hospital A."""
    return default("sepsis", partial(sepsis, "A", 2, 3))
