"""Each model's prediction for every test label of a task, with the splits pooled."""

from functools import cache

import numpy as np

import uajax
from experiments.benchmark.peers import PEERS
from experiments.benchmark.tasks import TASKS, Split, labelled_rows
from experiments.common import Arrays, cached


@cache
def _splits(task: str) -> list[Split]:
    return TASKS[task].splits()


def _training_name(task: str, split: int) -> str:
    return f"{TASKS[task].trained_as or task}-{split}"


def truth(task: str) -> Arrays:
    """The `labels`, and the `subjects` that they belong to, numbered from 0."""

    def compute() -> Arrays:
        tests = [test for _, test in _splits(task)]
        subjects = np.concatenate([test.subject_ids[labelled_rows(test)[0]] for test in tests])
        return {
            "labels": np.concatenate([labelled_rows(test)[1] for test in tests]),
            "subjects": np.unique(subjects, return_inverse=True)[1],
        }

    return cached(f"benchmark/truth/{task}", compute)


def of_peer(peer: str, task: str) -> np.ndarray:
    """What one of `PEERS` predicts."""

    def compute() -> Arrays:
        parts = [
            PEERS[peer](_training_name(task, number), train, TASKS[task].metric)(test)
            for number, (train, test) in enumerate(_splits(task))
        ]
        return {"mean": np.concatenate(parts)}

    return cached(f"benchmark/{peer}/{task}", compute)["mean"]


@cache
def _run(task: str, split: int, seed: int) -> uajax.Run:
    return uajax.train(_splits(task)[split][0], uajax.Settings(seed=seed), progress=False)


def of_uajax(task: str, seed: int) -> np.ndarray:
    """What the default model predicts. It is told nothing of the task but its training data."""

    def compute() -> Arrays:
        parts = []
        for number, (_, test) in enumerate(_splits(task)):
            run = _run(TASKS[task].trained_as or task, number, seed)
            labels = run.rows(test).labels
            known = ~np.isnan(labels)
            np.testing.assert_allclose(labels[known], labelled_rows(test)[1], rtol=1e-6)
            parts.append(np.asarray(run.predict(test).mean)[known])
        return {"mean": np.concatenate(parts)}

    return cached(f"benchmark/uajax/{task}-{seed}", compute)["mean"]
