"""How time and memory grow with the stays, steps and samples."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import uajax
from experiments import tables
from experiments.speed.peak import peak_gigabytes
from experiments.speed.timing import race
from experiments.speed.workload import MODEL, SAMPLES, STEPS, cases, fresh_state, key


def growth() -> tables.Table:
    """Predictions that are ten times as large in one way."""
    state = fresh_state()

    def predict(stays: int = 128, steps: int = STEPS, samples: int = SAMPLES) -> Any:
        options: dict[str, Any] = {"samples": samples, "noise_samples": 1}
        return partial(uajax.predict, key(), MODEL, state, cases(stays, steps), **options)

    larger = {"stays": 1280, "steps": 10 * STEPS, "samples": 10 * SAMPLES}
    times = race({"": predict(), **{name: predict(**{name: n}) for name, n in larger.items()}}, 3)
    return {f"ten times the {n}": {"times as long": times[n].ratio(times[""])} for n in larger}


def _predict_many(stays: int, samples: int) -> float:
    batch = cases(stays)
    uajax.predict(key(), MODEL, fresh_state(), batch, samples=samples, noise_samples=1)
    return peak_gigabytes() - batch.x.nbytes / 1e9


def memory() -> tables.Table:
    """A fresh process's whole peak, JAX included, less the data."""
    rows = {}
    for stays, samples in ((100_000, 6), (100_000, 100)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            peak = pool.submit(_predict_many, stays, samples).result()
        rows[f"{stays:,} stays, {samples} samples"] = {"GB beyond the data": f"{peak:.2f}"}
    return rows
