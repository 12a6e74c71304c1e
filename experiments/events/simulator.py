"""Intervals and explanations against the simulator's truth."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import logit

from experiments import tables
from experiments.common import Arrays
from experiments.estimates import estimate, mean, proportion, share
from experiments.events import runs
from uajax.data import Dataset, simulate

# Of the training and test cohorts. The model was designed on seeds below 105.
_SEEDS = tuple((seed, seed + 1) for seed in range(105, 121, 2))
_TRAIN, _TEST = 3000, 1000
_HIGH_RISK = 0.5
_LEVEL = 0.9


def _cohort(seed: int) -> Dataset:
    return simulate(_TRAIN, seed=seed)[0]


def _stays(train_seed: int, test_seed: int) -> Arrays:
    """For each new stay: what the model says of it, and what is true."""
    name, (test, truth) = f"simulator-{train_seed}", simulate(_TEST, seed=test_seed)
    run = runs.default(name, partial(_cohort, train_seed))
    found = runs.explained(name, run, test)
    assert tuple(found["variables"]) == test.variables
    planted = truth.effects[found["case"], found["time"].astype(int), found["variable"]] > 0
    strongest = pd.Series(np.abs(found["contribution"])).groupby(found["case"]).idxmax()
    return {
        **runs.predicted(name, run, test),
        **truth._asdict(),
        "sure": found["sure"],
        "strongest_is_planted": planted[strongest.to_numpy()],
    }


def _intervals(stays: Arrays) -> tables.Table:
    low, high, true = (logit(stays[name].astype(float)) for name in ("low", "high", "risk"))
    miss = np.abs(2 * true - low - high) / (high - low)  # 1 at either end of the interval
    noisy, flipped = stays["noisy_measurements"], stays["noisy_labels"]
    groups = {
        "all stays": np.ones(len(miss), bool),
        "precise readings, and labels that are not flipped": ~noisy & ~flipped,
        "noisy readings": noisy,
        "a quarter of the labels flipped": flipped,
    }
    return {
        name: {
            "holds the true risk": proportion(miss[rows] <= 1),
            "mean width": estimate(mean, (stays["high"] - stays["low"])[rows]),
            f"stretch that would hold {_LEVEL:.0%}": f"{np.quantile(miss[rows], _LEVEL):.2f}",
        }
        for name, rows in groups.items()
    }


def _reasons(stays: Arrays) -> tables.Table:
    sure, has_episode = stays["sure"], np.asarray(stays["effects"].any(axis=1))
    idle = np.broadcast_to(~has_episode.any(axis=0), sure.shape)
    case = np.indices(sure.shape)[0]
    return {
        "high-risk stays whose strongest reading is planted": {
            "share": proportion(stays["strongest_is_planted"][stays["mean"] > _HIGH_RISK]),
            "target": "at least 0.90",
        },
        "sure of a variable that has no effect": {
            "share": share(sure, idle, case),
            "target": "under 0.10",
        },
        "sure of a variable with a planted episode": {"share": share(sure, has_episode, case)},
    }


def run() -> None:
    """Write the tables."""
    parts = [_stays(*seeds) for seeds in _SEEDS]
    stays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    tables.save("events-truth", _intervals(stays))
    tables.save("events-reasons", _reasons(stays))
