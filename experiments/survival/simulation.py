"""Two causes, a marker that drifts and an effect that fades: are the risks right?"""

from functools import partial
from itertools import product

import jax
import numpy as np
import pandas as pd

import uajax
from experiments import tables
from experiments.common import Arrays, cached
from experiments.estimates import Estimate
from uajax.data import Dataset
from uajax.runs.follow_up.ratios import hazard_ratios
from uajax.runs.measures.censoring import FollowUp, as_asked, resampled
from uajax.runs.outcomes.survival_metrics import TABULATED, tabulated

LANDMARKS, HORIZON = (0, 1, 2, 3), 3.0  # years
TRAINING, TEST, SEEDS = 3000, 4000, range(1)
_GRID = np.arange(0.01, 12, 0.02)


def cohort(count: int, seed: int, *, shuffled: bool = False) -> Dataset:
    """Each subject's marker is a line of their own, measured with noise about twice a year. It
    raises cause 1 and lowers cause 2. Exposure triples cause 1 at first, and then fades."""
    rng = np.random.default_rng(seed)
    level, drift, age = rng.normal([0, 0.15, 0], [1, 0.2, 1], (count, 3)).T[..., None]
    exposed, marker = rng.random((count, 1)) < 0.5, level + drift * _GRID
    hazards = [
        0.04 * np.exp(0.8 * marker + 1.1 * exposed * np.exp(-_GRID / 2)),
        0.07 * np.exp(0.5 * age - 0.3 * marker),
    ]
    steps = [
        np.sum(0.02 * own.cumsum(axis=1) < rng.exponential(size=(count, 1)), 1) for own in hazards
    ]
    ends = np.c_[rng.uniform(2, 12, count), 0.02 * (np.transpose(steps) + rng.random((count, 2)))]
    ends = rng.permutation(ends) if shuffled else ends
    ids = seed * 10**6 + np.arange(count)
    labels = pd.DataFrame({"id": ids, "status": ends.argmin(axis=1), "years": ends.min(axis=1)})
    static = pd.DataFrame({"id": ids, "exposed": exposed[:, 0] * 1, "age": 60 + 10 * age[:, 0]})
    times = np.c_[np.zeros(count), np.arange(1, 7) / 2 - rng.uniform(0, 0.3, (count, 6))]
    series = {
        "id": np.repeat(ids, 7),
        "time": times.ravel(),
        "marker": (level + drift * times + rng.normal(0, 0.3, times.shape)).ravel(),
        "noise": rng.normal(size=times.size),
    }
    return uajax.data.read(
        pd.DataFrame(series),
        labels=labels,
        static=static,
        task="status",
        duration="years",
        time_unit="years",
        censored=0,
        event=1,
        landmark=LANDMARKS,
    )


def _predicted(seed: int, shuffled: bool) -> Arrays:
    train, test = (
        cohort(n, 2 * seed + k, shuffled=shuffled) for k, n in enumerate((TRAINING, TEST))
    )
    run = uajax.train(train, uajax.Settings(horizon=HORIZON, seed=seed), progress=False)
    ratios = [own for own in hazard_ratios([run], train) if own["input"] == "exposed"]
    return {
        "risks": run.predict(test, samples=16).risks[:, 0, :, 0],
        "labels": run.rows(test).labels,
        "exposure": [[own["early_ratio"], own["late_ratio"]] for own in ratios],
    }


def _over_seeds(found: list[Arrays], cause: int, landmark: float) -> dict[str, Estimate]:
    """The means over the seeds, each of which has training and test cohorts of its own."""
    drawn = []
    for seed, own in enumerate(found):
        rows = FollowUp(*own["labels"].T).landmark == landmark
        risks, labels = own["risks"][rows, cause - 1], as_asked(own["labels"][rows], cause)
        drawn.append(
            tabulated(risks, labels, resampled(jax.random.key(seed), np.arange(rows.sum())))
        )
    means = np.mean(drawn, axis=0).T
    return {key: Estimate(own[0], own[1:]) for key, own in zip(TABULATED, means, strict=True)}


def run() -> None:
    """Write the tables."""
    real, shuffled = (
        [cached(f"survival/simulated-{mixed}-{s}", partial(_predicted, s, mixed)) for s in SEEDS]
        for mixed in (False, True)
    )
    table: dict[str, dict[str, Estimate | str]] = {}
    for cause, landmark in product((1, 2), LANDMARKS):
        own, chance = (_over_seeds(found, cause, landmark) for found in (real, shuffled))
        table[f"cause {cause}, year {landmark}"] = {
            "observed / expected": own["observed_expected"],
            "concordance": own["concordance"],
            "concordance, shuffled": chance["concordance"],
        }
    tables.save("survival-simulation", table)
    ratios = np.array([own["exposure"] for own in real])
    table = {
        f"cause {k + 1}": {
            half: ", ".join(f"{own:.2f}" for own in ratios[:, k, n])
            for n, half in enumerate(["first 18 months", "next 18 months"])
        }
        for k in range(2)
    }
    tables.save("survival-fading", table)
