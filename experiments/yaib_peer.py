"""LightGBM on a YAIB task, from each variable's history up to the hour of the label."""

from itertools import product
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from experiments.common import YAIB, Arrays

_FOLDS = 5
_THINNING = 3  # neighbouring hours add little but time


def _table(task: str, cohort: str) -> tuple[pd.DataFrame, pd.Series]:
    """Features and labels, by stay and hour."""
    dynamic, static, outcome = (
        pd.read_parquet(YAIB / task / f"{cohort}_demo" / f"{name}.parquet")
        for name in ("dyn", "sta", "outc")
    )
    for frame in (dynamic, outcome):
        hours = (
            frame["time"].dt.total_seconds() / 3600 if "time" in frame else dynamic["time"].max()
        )
        frame["time"] = hours
    values = dynamic.set_index(["stay_id", "time"]).sort_index()
    count = values.notna().groupby("stay_id").cumsum()
    history = {
        "last": values,
        "mean": values.groupby("stay_id").cumsum() / count,
        "lowest": values.groupby("stay_id").cummin(),
        "highest": values.groupby("stay_id").cummax(),
        "count": count,
    }
    parts = [part.groupby("stay_id").ffill().add_prefix(name) for name, part in history.items()]
    static = static.set_index("stay_id").assign(sex=lambda table: table["sex"] == "Male")
    features = pd.concat(parts, axis=1).join(static)
    features["hour"] = features.index.get_level_values("time")
    labels = outcome.set_index(["stay_id", "time"])["label"].astype(float)
    return features.loc[labels.index].astype("float32"), labels


def predict(task: str, ids: np.ndarray, times: np.ndarray | None) -> Arrays:
    """For these MIMIC stays and hours: the mean over five folds of eICU, each stopped early on its
    own validation stays, with the options that did best on the first two."""
    x, y = _table(task, "eicu")
    kept = (x["hour"] % _THINNING == 0).to_numpy() | (times is None)
    x, y = x[kept], y[kept]
    stays = x.index.get_level_values("stay_id").to_numpy()
    order = np.argsort(y.groupby("stay_id").max().to_numpy(), kind="stable")
    fold = (np.argsort(order) % _FOLDS)[np.unique(stays, return_inverse=True)[1]]
    objective = "binary" if y.isin([0, 1]).all() else "regression"
    fixed = {"objective": objective, "learning_rate": 0.04, "subsample": 0.8, "subsample_freq": 1}
    fixed |= {"reg_lambda": 5, "max_bin": 63, "seed": 0, "verbose": -1, "deterministic": True}

    def fit(number: int, options: dict[str, Any]) -> lightgbm.Booster:
        sets = [lightgbm.Dataset(x[rows], y[rows]) for rows in (fold != number, fold == number)]
        stop = lightgbm.early_stopping(50, verbose=False)
        return lightgbm.train(fixed | options, sets[0], 1000, valid_sets=sets[1:], callbacks=[stop])

    def loss(options: dict[str, Any]) -> float:
        return sum(min(fit(number, options).best_score["valid_0"].values()) for number in (0, 1))

    names = ("num_leaves", "colsample_bytree", "extra_trees")
    grid = [dict(zip(names, v, strict=True)) for v in product((6, 16), (0.1, 0.4), (False, True))]
    best, test = min(grid, key=loss), _table(task, "mimic")[0]
    hours = np.full(len(ids), test["hour"].max()) if times is None else times
    test = test.loc[pd.MultiIndex.from_arrays([ids.astype(int), hours])]
    return {
        "mean": np.mean([np.asarray(fit(k, best).predict(test)) for k in range(_FOLDS)], axis=0)
    }
