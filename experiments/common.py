"""The data, the splits and the cache that all experiments share."""

import os
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold, train_test_split

import uajax
from uajax.data import Dataset

HERE = Path(__file__).parent
DATA = Path(os.environ.get("UAJAX_PHYSIONET", HERE.parents[1] / "shared/data/physionet2012"))
YAIB = Path(os.environ.get("UAJAX_YAIB", HERE.parents[1] / "shared/data/yaib"))
WORK = Path(os.environ.get("UAJAX_WORK", HERE / "work"))
TASKS = ("mortality", "short-stay", "cardiac", "surgery")
SEEDS = range(5)

Arrays = dict[str, np.ndarray]


@cache
def physionet(name: str, task: str = "mortality") -> Dataset:
    """The stays of set `a` or `b` whose label is known."""
    with warnings.catch_warnings(action="ignore", category=uajax.UajaxWarning):
        return uajax.data.read(DATA / f"set-{name}.tar.gz", task=task).labelled()[0]


def labels(data: Dataset) -> np.ndarray:
    """The labels of a labelled dataset."""
    return data.labelled()[1].astype(int)


def split(data: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """Four fifths to train on and one to validate on, the same for every model."""
    rows = np.arange(len(data))
    train, held = train_test_split(rows, test_size=0.2, random_state=seed, stratify=labels(data))
    return data.take(np.sort(train)), data.take(np.sort(held))


def folds(data: Dataset) -> list[tuple[np.ndarray, np.ndarray]]:
    """The training and test rows of the five cross-validation folds."""
    return list(StratifiedKFold(5, shuffle=True, random_state=0).split(data.ids, labels(data)))


def cached(name: str, compute: Callable[[], Mapping[str, Any]]) -> Arrays:
    """`compute()`, kept in the work folder so that a killed experiment goes on where it was."""
    path = WORK / f"{name}.npz"
    if not path.exists():
        start = time.perf_counter()
        arrays = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{path.stem}.{os.getpid()}.partial.npz")
        np.savez(partial, allow_pickle=False, **arrays)
        partial.replace(path)
        print(f"{name}: {time.perf_counter() - start:.0f} s", file=sys.stderr, flush=True)
    with np.load(path) as saved:
        return dict(saved)


def trained(name: str, train: Callable[[], uajax.Run]) -> uajax.Run:
    """`train()`, kept likewise."""
    folder = WORK / name
    if not (folder / "run.json").exists():
        start = time.perf_counter()
        uajax.save(folder, train())
        print(
            f"{name}: trained in {time.perf_counter() - start:.0f} s", file=sys.stderr, flush=True
        )
    return uajax.load(folder)


def summary(prediction: uajax.Prediction) -> Arrays:
    """The fields of a prediction that hold one number for each case."""
    return {name: value for name, value in prediction._asdict().items() if value is not None}
