"""The benchmark's tasks: what trains, what tests, and the figure that ranks the models."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from experiments.benchmark import sources
from experiments.common import physionet
from uajax.data import Dataset

Split = tuple[Dataset, Dataset]
Metric = Literal["AUROC", "RMSE", "accuracy"]


@dataclass(frozen=True)
class Task:
    """A prediction problem.

    Attributes:
        splits: pairs of training and test data. Every label of the test data is scored, pooled.
        metric: AUROC for a binary label, RMSE for a real one, and accuracy for several classes.
        development: whether the default model was chosen with this task's results in view.
        slow: whether it has a label at each step, which makes a second seed costly.
        trained_as: another task with the same training data, whose models serve this one too.
    """

    splits: Callable[[], list[Split]]
    metric: Metric
    development: bool = False
    slow: bool = False
    trained_as: str | None = None


def labelled_rows(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The case and the value of each label."""
    if data.timed is not None:
        return data.timed.case, data.timed.value
    assert data.labels is not None
    return np.arange(len(data)), data.labels


def fold_numbers(data: Dataset, folds: int) -> np.ndarray:
    """A fold for each case. A subject stays in one, and each gets a like share of the labels."""
    case, value = labelled_rows(data)
    subject = np.unique(data.subject_ids, return_inverse=True)[1]
    mean_label = np.bincount(subject[case], value) / np.bincount(subject[case])
    order = np.lexsort((np.random.default_rng(0).random(len(mean_label)), mean_label))
    return (np.argsort(order) % folds)[subject]


def _cross_validated(data: Dataset, folds: int = 5) -> list[Split]:
    fold = fold_numbers(data, folds)
    return [(data.take(fold != k), data.take(fold == k)) for k in range(folds)]


def _a_to_b(task: str) -> list[Split]:
    return [(physionet("a", task), physionet("b", task))]


def _sepsis_in(hospital: str) -> list[Split]:
    return [(sources.sepsis("A", 2, 3), sources.sepsis(hospital, 1))]


TASKS = {
    "mortality": Task(
        lambda: [(physionet(train), physionet(test)) for train, test in ("ab", "ba")],
        "AUROC",
        development=True,
    ),
    "surgery": Task(lambda: _a_to_b("surgery"), "AUROC", development=True),
    "sepsis-a": Task(lambda: _sepsis_in("A"), "AUROC", development=True, slow=True),
    "yaib-mortality24": Task(
        lambda: _cross_validated(sources.yaib("mortality24")), "AUROC", development=True
    ),
    "yaib-kidney-function": Task(
        lambda: _cross_validated(sources.yaib("kidney_function")), "RMSE", development=True
    ),
    "turbofan": Task(
        lambda: [(sources.turbofan("train"), sources.turbofan("test"))],
        "RMSE",
        development=True,
        slow=True,
    ),
    "rr-lyrae": Task(lambda: _cross_validated(sources.rr_lyrae()), "AUROC", development=True),
    "cardiac": Task(lambda: _a_to_b("cardiac"), "AUROC"),
    "short-stay": Task(lambda: _a_to_b("short-stay"), "AUROC"),
    "sepsis-b": Task(lambda: _sepsis_in("B"), "AUROC", slow=True, trained_as="sepsis-a"),
    "yaib-sepsis": Task(lambda: _cross_validated(sources.yaib("sepsis"), 3), "AUROC", slow=True),
    "tongji": Task(lambda: _cross_validated(sources.tongji()), "AUROC"),
    "cirrhosis": Task(lambda: _cross_validated(sources.cirrhosis()), "AUROC"),
    "vowels": Task(lambda: [(sources.vowels("train"), sources.vowels("test"))], "accuracy"),
}
