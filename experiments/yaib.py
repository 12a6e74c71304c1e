"""RETAIN's uncertainty on the four YAIB tasks, at eICU's hospitals and at MIMIC's."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import uajax
from experiments import tables
from experiments.benchmark.sources import yaib as cohort
from experiments.common import Arrays, cached, summary, trained
from experiments.estimates import Estimate, estimate, mean
from uajax.calibration import conformal_intervals, fit_intervals
from uajax.data import Dataset
from uajax.runs.defaults import default_preset

BINARY, REAL = ("mortality24", "sepsis"), ("kidney_function", "los")
SPLITS = 20


def mae(predicted: Array, labels: Array, *, weights: Any = None) -> Array:
    """As a metric for `estimate`."""
    return jnp.average(jnp.abs(predicted - labels), weights=weights)


def _predicted(name: str, run: Callable[[], uajax.Run], data: Dataset) -> Arrays:
    def compute() -> Arrays:
        model = run()
        rows, prediction = model.rows(data), model.predict(data)
        arrays = {**summary(prediction), "case": rows.case, "labels": rows.labels}
        if model.conformal is not None:
            arrays["ends"] = conformal_intervals(prediction.mean, prediction.scale, model.conformal)
            arrays["bounds"] = model.conformal[2:]
        return arrays | ({} if rows.time is None else {"time": rows.time})

    return cached(f"yaib/{name}", compute)


def _retain(data: Dataset) -> uajax.Run:
    settings = uajax.Settings.preset(default_preset(data), model="retain")
    return uajax.train(data, settings, progress=False)


def parts(task: str) -> tuple[Dataset, dict[str, Dataset]]:
    """Two thirds of eICU to train on; and the last third and MIMIC to test on."""
    data = cohort(task, "eicu")
    held = np.random.default_rng(0).permutation(len(data)) < len(data) // 3
    return data.take(~held), {"eICU": data.take(held), "MIMIC": cohort(task, "mimic")}


def both_hospitals(task: str) -> dict[str, Arrays]:
    """RETAIN's predictions for the test `parts`."""
    train, tests = parts(task)
    run = partial(trained, f"yaib/{task}-part", partial(_retain, train))
    return {name: _predicted(f"{task}-part-{name}", run, test) for name, test in tests.items()}


def _average(values: np.ndarray, own: Arrays) -> Estimate:
    return estimate(mean, values, groups=own["case"])


def _held(ends: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return (ends[:, 0] <= labels) & (labels <= ends[:, 1])


def _shift(task: str) -> tables.Table:
    rows = {}
    for name, own in both_hospitals(task).items():
        row = {key: _average(own[field], own) for key, field in (("σ", "sigma"), ("spread", "std"))}
        if task in BINARY:
            row["observed − predicted"] = _average(own["labels"] - own["mean"], own)
        else:
            row["90% intervals cover"] = _average(_held(own["ends"], own["labels"]), own)
        rows[f"{task}: {name}"] = row
    return rows


def _coverage(task: str) -> dict[str, Any]:
    """Half of the held-out stays calibrate, a random step of each; all steps of the rest test."""
    own, figures = both_hospitals(task)["eICU"], []
    for seed in range(SPLITS):
        rng = np.random.default_rng(seed)
        calibrates = (rng.permutation(own["case"].max() + 1) % 2 == 0)[own["case"]]
        order = rng.permutation(np.flatnonzero(calibrates))
        chosen = order[np.unique(own["case"][order], return_index=True)[1]]
        columns = {name: own[name][chosen] for name in ("mean", "scale", "labels")}
        thresholds = fit_intervals(**columns, alpha=0.1, bounds=own["bounds"])
        ends = conformal_intervals(own["mean"], own["scale"], thresholds)
        held = _held(ends, own["labels"])
        share = ~calibrates / np.bincount(own["case"])[own["case"]]
        width = ends[:, 1] - ends[:, 0]
        figures.append(
            [np.average(v, weights=share) for v in (held, width)] + [held[~calibrates].mean()]
        )
    names = ("coverage, by stay", "width", "coverage, by label")
    return {
        name: estimate(mean, column)
        for name, column in zip(names, np.transpose(figures), strict=True)
    }


def run() -> None:
    """The tables of the shift, and of the intervals' coverage."""
    with warnings.catch_warnings(action="ignore", category=uajax.UajaxWarning):
        tables.save("yaib-shift", {k: v for task in BINARY + REAL for k, v in _shift(task).items()})
        tables.save("yaib-coverage", {task: _coverage(task) for task in REAL})
