"""A whole study: an operating point, a second site, and cross-validation."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import uajax
from experiments import tables
from experiments.benchmark.predictions import of_peer
from experiments.common import Arrays, cached, trained
from experiments.estimates import Estimate, estimate, mean
from experiments.events import studies
from experiments.events.studies import predicted
from uajax.data import Dataset

SENSITIVITY, NEW_STAYS = 0.8, 1000


def gains(case: np.ndarray, time: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What an alert adds to the 2019 challenge's utility at each hour, and the most that it can.

    The labels turn 1 six hours before onset. An alert earns from 0 at twelve hours before it, to 1
    at six, and down to 0 at three hours after. From the sixth hour before, silence costs from 0 to
    2 over the same stretch. An earlier alert, or one in a stay without sepsis, costs 0.05.
    """
    first = pd.Series(np.where(y > 0, time, np.inf)).groupby(case).transform("min").to_numpy()
    hour = time - first - 6
    earned = np.maximum(np.interp(hour, [-18, -6, 3], [-1, 1, 0]), -0.05)
    gain = np.where(hour > 3, 0, earned + np.interp(hour, [-6, 3], [0, 2]))
    return gain, np.maximum(gain, 0)


def _utility(own: Arrays, alerts: np.ndarray) -> Estimate:
    gain, best = gains(own["case"], own["time"], own["labels"])
    each = partial(estimate, mean, groups=own["case"])
    return each(gain * alerts) / each(best)


def _best_threshold(probs: np.ndarray, gain: np.ndarray) -> float:
    order = np.argsort(-probs)
    return float(probs[order][np.cumsum(gain[order]).argmax()])


def _hours(name: str, run: Any, data: Any) -> Arrays:
    own = predicted(name, run, data)
    known = ~np.isnan(own["labels"])
    return {k: own[k][known] for k in ("mean", "case", "labels")} | {"time": data().timed.time}


def second_site() -> None:
    """Sepsis: an operating point set in hospital A, and 1,000 stays of B to recalibrate on."""
    run = studies.default("sepsis", partial(studies.sepsis, "A", 2, 3), sensitivity=SENSITIVITY)
    b = studies.sepsis("B", 1)
    new, rest = map(b.take, np.split(np.random.default_rng(0).permutation(len(b)), [NEW_STAYS]))
    again = trained("events/sepsis-recalibrated", partial(uajax.recalibrate, run, new))
    tests = {
        "hospital A": (run, studies.sepsis("A", 1)),
        "hospital B": (run, rest),
        "hospital B, recalibrated": (again, rest),
    }
    keys = ("sensitivity", "specificity", "ppv", "observed_expected", "calibration_slope")
    keys += ("alerts_per_stay", "stays_found", "lead_time")  # type: ignore[assignment]

    def evaluated(own: uajax.Run, data: Dataset) -> Any:
        result = uajax.evaluate(own, data)
        return {key: [result[key], *result["intervals"][key]] for key in keys}

    found = {
        name: cached(f"events/{name}", partial(evaluated, *own)) for name, own in tests.items()
    }
    rows = {f"`{k}`": {name: own[k].round(5).tolist() for name, own in found.items()} for k in keys}
    tables.save("study-sepsis", rows)
    tables.save("study-utility", _utilities())


def _utilities() -> tables.Table:
    """Both models get the threshold with the best utility on the same quarter of A's test stays,
    and are scored on the other stays."""
    rows: dict[str, Any] = {}
    limits: dict[str, float] = {}
    for hospital in "AB":
        test = partial(studies.sepsis, hospital, 1)
        own = _hours(f"sepsis-on-{hospital}", studies.on_sepsis, test)
        peer = of_peer("LightGBM", f"sepsis-{hospital.lower()}")
        scores, chooses = {"uajax": own["mean"], "LightGBM": peer}, own["case"] % 4 == 0
        if hospital == "A":
            gain = gains(own["case"], own["time"], own["labels"])[0][chooses]
            limits = {name: _best_threshold(p[chooses], gain) for name, p in scores.items()}
        kept = ~chooses | (hospital == "B")
        own = {name: column[kept] for name, column in own.items()}
        own["case"] = np.unique(own["case"], return_inverse=True)[1]
        row = {name: _utility(own, p[kept] >= limits[name]) for name, p in scores.items()}
        rows[f"hospital {hospital}"] = row | {"Δ": row["uajax"] - row["LightGBM"]}
    return rows


def pure_noise() -> None:
    """`crossval` on 400 simulated stays whose labels are shuffled."""

    def figures(seed: int) -> Any:
        data = uajax.data.simulate(400, seed=seed)[0]
        data = replace(data, labels=np.random.default_rng(seed).permutation(data.labelled()[1]))
        result = uajax.crossval(data, progress=False).result
        return {"auroc": [result["auroc"], *result["intervals"]["auroc"]]}

    found = (cached(f"events/crossval-noise-{seed}", partial(figures, seed)) for seed in range(3))
    rows = {f"seed {n}": {"AUROC": own["auroc"].round(5).tolist()} for n, own in enumerate(found)}
    tables.save("study-noise", rows)
