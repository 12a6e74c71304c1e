"""The peers on one label for each case, all on the same summary features."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from experiments.boosting import boosted
from experiments.common import Arrays, cached, labels, physionet
from experiments.features import summarise
from uajax.data import Dataset


def lightgbm(name: str, train: Dataset) -> Callable[[Dataset], np.ndarray]:
    """Ten models' mean probability, for any data that has the same variables."""
    predict = boosted(name, lambda: (summarise(train), labels(train), train.subject_ids))
    return lambda data: predict(summarise(data))


@cache
def lightgbm_on(letter: str, task: str = "mortality") -> Callable[[Dataset], np.ndarray]:
    """Trained on set A or B."""
    return lightgbm(f"{task}-{letter}", physionet(letter, task))


def fit_ebm(train: Dataset, jobs: int = 1) -> Any:
    """InterpretML's explainable boosting machine.

    Its defaults, but for fewer bags, bins, pairs and smoothing rounds, to be affordable
    on 500 features. It stops early on its own validation cases.
    """
    from interpret.glassbox import ExplainableBoostingClassifier

    options = {"outer_bags": 4, "max_bins": 64, "interactions": 10, "smoothing_rounds": 50}
    model = ExplainableBoostingClassifier(n_jobs=jobs, random_state=0, **options)
    return model.fit(summarise(train), labels(train))


def ebm(letter: str, other: str) -> np.ndarray:
    """Its probabilities, from one set to the other."""

    def compute() -> Arrays:
        return {"mean": fit_ebm(physionet(letter)).predict_proba(summarise(physionet(other)))[:, 1]}

    return cached(f"ebm/{letter}", compute)["mean"]
