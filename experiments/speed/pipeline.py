"""The whole job and the demo, each in a fresh process, with an empty cache and with a warm one."""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from experiments import tables
from experiments.speed.jobs import JOBS, STAGES
from experiments.speed.timing import Times, command, race, with_cache

RELEASE = "be9fe50"
_ROUNDS = (3, 3, 1, 1)  # of each job after its first; the last two take minutes


def _job(name: str, cache: Path) -> tuple[np.ndarray, float]:
    """Each stage's seconds, and the AUROC. The cache is set as the command line sets it."""
    env = with_cache(cache) | {
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
    }
    words, start = [sys.executable, "-m", "experiments.speed.jobs", name], time.time()
    said = json.loads(subprocess.check_output(words, env=env, cwd=tables.ROOT).splitlines()[-1])
    return np.diff([start, *said["ends"]]), said["auroc"]


def measure() -> tables.Table:
    """Contestants take turns."""
    runs: dict[str, list[tuple[np.ndarray, float]]] = {name: [] for name in JOBS}
    with tempfile.TemporaryDirectory() as folder:
        for turn in range(1 + max(_ROUNDS)):
            for number, (name, rounds) in enumerate(zip(JOBS, _ROUNDS, strict=True)):
                if turn <= rounds:
                    runs[name].append(_job(name, Path(folder, str(number))))
    laps = {name: np.array([stages for stages, _ in own]) for name, own in runs.items()}
    times = {name: Times(own[0].sum(), own[1:].sum(axis=1)) for name, own in laps.items()}
    ours = next(iter(times.values()))
    return {
        name: {
            "cold, s": f"{own.first:.0f}",
            "warm, s": f"{own.median:.0f}",
            **{s: f"{np.median(laps[name][1:, n]):.1f}" for n, s in enumerate(STAGES)},
            "times as long as uajax": "" if own is ours else own.ratio(ours),
            "AUROC": runs[name][0][1],
        }
        for name, own in times.items()
    }


def demo() -> tables.Table:
    """Today's demo beside that of the first release, which is taken from the repository."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        archive = subprocess.check_output(["git", "archive", RELEASE, "uajax"], cwd=tables.ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        run = partial(command, "demo", "--overwrite", "--out")
        demos = {
            "the demo": run(folder / "a", env=with_cache(folder / "cache-a"), cwd=tables.ROOT),
            "the demo of the first release, with RETAIN": run(
                folder / "b", env=with_cache(folder / "cache-b"), cwd=folder
            ),
        }
        times = race(demos, 1)
    ours = next(iter(times.values()))
    return {
        name: {
            "cold, s": f"{own.first:.0f}",
            "warm, s": f"{own.median:.0f}",
            "times as long, cold": f"{own.first / ours.first:.1f}",
            "times as long, warm": f"{own.median / ours.median:.1f}",
        }
        for name, own in times.items()
    }
