"""How time and memory grow with the stays, steps and samples, and how soon a command answers."""

import multiprocessing
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import uajax
from experiments import tables
from experiments.common import DATA, physionet, trained
from experiments.speed.peak import peak_gigabytes
from experiments.speed.timing import command, race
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


def startup() -> tables.Table:
    """The default model on five stays, and the help, from the shell."""
    run = trained("default/0", lambda: uajax.train(physionet("a"), progress=False))
    with tempfile.TemporaryDirectory() as name, tarfile.open(DATA / "set-b.tar.gz") as archive:
        folder = Path(name)
        uajax.save(folder / "run", run)
        records = [m for m in archive if Path(m.name).stem.isdigit()][:5]
        archive.extractall(folder / "stays", records, filter="data")
        predict = command("predict", folder / "run", folder / "stays", "--out", folder / "p.csv")
        bare = partial(subprocess.run, [sys.executable, "-c", "import flax.linen"], check=True)
        times = race(
            {
                "`uajax --help`": command("--help"),
                "a second `uajax predict`": predict,
                "importing Flax": lambda: bare().returncode,
            },
            3,
        )
    return {name: {"s": f"{own.median:.2f}"} for name, own in times.items()}
