"""The whole job, from set A's files to set B's predictions and contributions, by each contestant.

`python -m experiments.speed.jobs NAME` does it once, and prints its stages' seconds and its AUROC.
Each job imports what it needs itself, since start-up is part of the wait.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

STAGES = ("start and read", "train", "predict", "explain")
# The cheapest of `boosting.GRID`.
_TREES: dict[str, Any] = {"num_leaves": 6, "colsample_bytree": 0.08}


def _uajax(model: str, a: Any, b: Any) -> Iterator[Any]:
    import uajax

    yield (run := uajax.train(a, uajax.Settings(model=model), progress=False))
    yield run.predict(b).mean
    yield run.explain(b)


def _lightgbm(a: Any, b: Any) -> Iterator[Any]:
    import lightgbm

    from experiments.boosting import fit_trees
    from experiments.common import folds, labels
    from experiments.features import summarise

    whole = lightgbm.Dataset(summarise(a), labels(a), params={"max_bin": 63, "verbose": -1})
    parts = [[whole.subset(rows.tolist()) for rows in fold] for fold in folds(a)]
    yield (models := [fit_trees(*own, seed=n, **_TREES) for n, own in enumerate(parts)])
    x = summarise(b)
    yield np.mean([model.predict(x) for model in models], axis=0)
    yield np.quantile([model.predict(x, pred_contrib=True) for model in models], [0, 1], axis=0)


def _ebm(a: Any, b: Any) -> Iterator[Any]:
    from experiments.events.peers import fit_ebm
    from experiments.features import summarise

    yield (model := fit_ebm(a, jobs=-1))
    yield model.predict_proba(x := summarise(b))[:, 1]
    yield model.eval_terms(x)


JOBS: dict[str, Callable[[Any, Any], Iterator[Any]]] = {
    "uajax": partial(_uajax, "events"),
    "five LightGBM models with TreeSHAP": _lightgbm,
    "uajax with RETAIN": partial(_uajax, "retain"),
    "EBM": _ebm,
}


def main(name: str) -> None:
    from sklearn.metrics import roc_auc_score

    from experiments.common import labels, physionet

    a, b = physionet("a"), physionet("b")
    ends, results = [time.time()], []
    for result in JOBS[name](a, b):
        ends.append(time.time())
        results.append(result)
    print(json.dumps({"ends": ends, "auroc": roc_auc_score(labels(b), results[1])}))


if __name__ == "__main__":
    main(sys.argv[1])
