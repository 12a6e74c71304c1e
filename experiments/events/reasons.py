"""Is the default model's reason the real one? Planted episodes, deletion and retraining."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import uajax
from experiments import tables
from experiments.common import Arrays, cached
from experiments.estimates import Estimate, estimate, mean
from experiments.events import studies
from experiments.events.studies import CASES
from uajax.data import Dataset, Events

DELETED = 10
HIGH_RISK = 0.5


def _explained(run: uajax.Run, data: Dataset) -> Arrays:
    explained = run.explain(data)
    terms, readings = explained.terms, explained.readings
    assert readings is not None and explained.features == data.variables
    named = {
        "reading": terms.measurements.contributions,
        "cell": terms.contributions,
        "total": terms.features,
    }
    arrays = {name: term.mean for name, term in named.items()} | readings._asdict()
    arrays |= {f"{name}_sure": term.sure for name, term in named.items()}
    return arrays | {
        "risk": run.predict(data).mean,
        "fault_chance": terms.measurements.fault_chance,
    }


def in_simulator() -> tuple[Arrays, np.ndarray]:
    """The terms of new simulated stays, and the true effects."""
    data, truth = studies.cohort(102)
    found = cached(
        "events/explained-simulated",
        lambda: _explained(studies.simulated(), data.take(np.s_[:CASES])),
    )
    return found, truth.effects[:CASES]


def share(hits: np.ndarray, among: np.ndarray, case: np.ndarray | None = None) -> Estimate:
    """The share of `hits` among those chosen, with cases resampled."""
    case = np.indices(hits.shape)[0] if case is None else case
    counts, sums = (np.bincount(case.ravel(), own.ravel(), CASES) for own in (among, hits & among))
    return estimate(mean, sums / np.maximum(counts, 1), counts)


def _ranks(size: np.ndarray, case: np.ndarray) -> np.ndarray:
    """Each reading's place within its case, largest first. Cases are sorted."""
    ranks = np.empty(len(case), int)
    ranks[np.lexsort((-size, case))] = np.arange(len(case)) - np.searchsorted(case, case)
    return ranks


def _simulator() -> dict[str, Estimate]:
    found, effects = in_simulator()
    planted = effects[found["case"], found["time"].astype(int), found["variable"]] > 0
    strongest = (_ranks(np.abs(found["reading"]), found["case"]) == 0) & (
        found["risk"] > HIGH_RISK
    )[found["case"]]
    cells = effects.reshape(CASES, found["cell"].shape[1], -1, effects.shape[2]).any(axis=2)
    idle = np.broadcast_to(~effects.any(axis=(0, 1)), found["total"].shape)
    groups = np.indices(cells.shape)[0].ravel()
    return {
        "simulator: high-risk stays whose strongest reading is planted": share(
            planted, strongest, found["case"]
        ),
        "simulator: AUROC of a cell's size for being planted": estimate(
            uajax.metrics.auroc, np.abs(found["cell"]).ravel(), cells.ravel(), groups=groups
        ),
        "simulator: sure of a variable that has no effect": share(found["total_sure"], idle),
        "simulator: sure of a variable with a real episode": share(
            found["total_sure"], np.asarray(effects.any(axis=1))
        ),
    }


def _noise() -> Estimate:
    def compute() -> Arrays:
        run = studies.default("noise", partial(studies.pure_noise, 0))
        return _explained(run, studies.pure_noise(102).take(np.s_[:CASES]))

    found = cached("events/explained-noise", compute)
    return share(found["cell_sure"], found["cell"] != 0)


def _deletion(found: Arrays, data: Dataset) -> Arrays:
    run, readings = (
        studies.on_set("a"),
        Events(*(found[name] for name in Events._fields)),
    )
    sizes = {
        "top": np.abs(found["reading"]),
        "random": np.random.default_rng(0).random(len(readings.case)),
    }
    kept = {
        name: readings.where(_ranks(size, readings.case) >= DELETED) for name, size in sizes.items()
    }
    return {
        name: np.abs(run.predict(replace(data, events=own)).mean - found["risk"])
        for name, own in kept.items()
    }


def _mortality() -> dict[str, Any]:
    """On the first stays of set B."""
    data = studies.rest_of_b()
    own = cached("events/explained-a", lambda: _explained(studies.on_set("a"), data))
    other = cached("events/explained-b", lambda: _explained(studies.on_most_of_b(), data))
    moved = cached("events/deletion", partial(_deletion, own, data))
    top, random = (estimate(mean, moved[name]) for name in ("top", "random"))
    rows = {
        f"mortality: change in risk when the {DELETED} strongest readings are deleted": top,
        "mortality: the same as a multiple of deleting random ones": top / random,
    }
    whole = cached("events/explained-all-b", lambda: _explained(studies.on_set("b"), data))
    for name, words in (("reading", "readings"), ("cell", "cells"), ("total", "variables")):
        sure, case = own[f"{name}_sure"], own["case"] if name == "reading" else None
        for model, found in (("set B", whole), ("its other 3,000 stays", other)):
            same = np.sign(own[name]) == np.sign(found[name])
            title = f"mortality: sure {words} that keep their sign in a model of {model}"
            rows[title] = share(same, sure, case)
    rows["mortality: the same of unsure variables"] = share(same, ~sure & (own[name] != 0))
    rows["mortality: share of measured variables that are sure"] = share(sure, own[name] != 0)
    return rows


def run() -> None:
    """Write the table."""
    rows = _simulator() | {"pure noise: sure cells": _noise()} | _mortality()
    tables.save("events-reasons", {name: {"figure": figure} for name, figure in rows.items()})
