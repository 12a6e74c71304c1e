"""LightGBM on a table: tuned, averaged over folds, and calibrated out of fold."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import lightgbm
import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold

from experiments.common import Arrays, cached

GRID = [
    {"num_leaves": leaves, "colsample_bytree": columns, "extra_trees": extra}
    for leaves, columns, extra in product((6, 16), (0.08, 0.25), (False, True))
]
_FIXED = {"objective": "binary", "learning_rate": 0.025, "subsample": 0.8, "subsample_freq": 1}
_FIXED |= {"reg_lambda": 5, "max_bin": 63, "verbose": -1, "deterministic": True}
_TUNING_FOLDS = 3


def fit_trees(train: lightgbm.Dataset, held: lightgbm.Dataset, **options: Any) -> lightgbm.Booster:
    """One model, stopped early on `held`."""
    stop = lightgbm.early_stopping(80, verbose=False)
    return lightgbm.train(_FIXED | options, train, 2000, valid_sets=[held], callbacks=[stop])


def _fit(table: Callable[[], tuple[np.ndarray, ...]], folds: int) -> Arrays:
    x, y, groups = table()
    splits = list(StratifiedGroupKFold(folds, shuffle=True, random_state=0).split(x, y, groups))

    def fit(fold: int, options: dict[str, Any]) -> lightgbm.Booster:
        train, held = (lightgbm.Dataset(x[rows], y[rows]) for rows in splits[fold])
        return fit_trees(train, held, seed=fold, **options)

    def loss(options: dict[str, Any]) -> float:
        return sum(
            fit(k, options).best_score["valid_0"]["binary_logloss"] for k in range(_TUNING_FOLDS)
        )

    best, logits = min(GRID, key=loss), np.zeros(len(y))
    models = [fit(fold, best) for fold in range(folds)]
    for model, (_, held) in zip(models, splits, strict=True):
        logits[held] = model.predict(x[held], raw_score=True)
    line = LogisticRegression(C=1e4).fit(logits[:, None], y)
    texts = np.array([model.model_to_string().encode() for model in models])
    return {"models": texts, "line": np.r_[line.coef_[0], line.intercept_], "out_of_fold": logits}


def boosted(
    name: str, table: Callable[[], tuple[np.ndarray, ...]], *, folds: int = 10, shift: float = 0.0
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from features to probabilities. `table()` gives the training features, labels and
    subjects, and `shift` is added to the logits."""
    saved = cached(f"lightgbm/{name}", partial(_fit, table, folds))
    models = [lightgbm.Booster(model_str=text.decode()) for text in saved["models"]]
    slope, intercept = saved["line"]

    def predict(x: np.ndarray) -> np.ndarray:
        logits = np.array([model.predict(x, raw_score=True) for model in models])
        return expit(slope * logits + intercept + shift).mean(axis=0)

    return predict
