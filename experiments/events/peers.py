"""The peers on one label for each case, all on the same summary features."""

from collections.abc import Callable
from functools import cache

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


def ebm(letter: str, other: str) -> np.ndarray:
    """InterpretML's explainable boosting machine, from one set to the other.

    Its defaults, but for fewer bags, bins, pairs and smoothing rounds, to be affordable
    on 500 features. It stops early on its own validation cases.
    """

    def compute() -> Arrays:
        from interpret.glassbox import ExplainableBoostingClassifier

        options = {"outer_bags": 4, "max_bins": 64, "interactions": 10, "smoothing_rounds": 50}
        model = ExplainableBoostingClassifier(n_jobs=1, random_state=0, **options)
        model.fit(summarise(physionet(letter)), labels(physionet(letter)))
        return {"mean": model.predict_proba(summarise(physionet(other)))[:, 1]}

    return cached(f"ebm/{letter}", compute)["mean"]
