"""One LightGBM model, as RETAIN's comparisons and the timed job fit it."""

from itertools import product
from typing import Any

import lightgbm

GRID = [
    {"num_leaves": leaves, "colsample_bytree": columns, "extra_trees": extra}
    for leaves, columns, extra in product((6, 16), (0.08, 0.25), (False, True))
]
_FIXED = {"objective": "binary", "learning_rate": 0.025, "subsample": 0.8, "subsample_freq": 1}
_FIXED |= {"reg_lambda": 5, "max_bin": 63, "verbose": -1, "deterministic": True}


def fit_trees(train: lightgbm.Dataset, held: lightgbm.Dataset, **options: Any) -> lightgbm.Booster:
    """One model, stopped early on `held`."""
    stop = lightgbm.early_stopping(80, verbose=False)
    return lightgbm.train(_FIXED | options, train, 2000, valid_sets=[held], callbacks=[stop])
