"""Timing that is fair on a machine whose speed drifts: contestants take turns."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from experiments.tables import ROOT


class Times(NamedTuple):
    """Seconds: of the first call, compilation included, and of each later round."""

    first: float
    rounds: np.ndarray

    @property
    def median(self) -> float:
        """Of the rounds."""
        return float(np.median(self.rounds))

    def ratio(self, other: "Times") -> str:
        """How many times as long as `other`: the median over rounds, and its range."""
        ratios = self.rounds / other.rounds
        if len(ratios) == 1:
            return f"{ratios[0]:.2f}"
        return f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"


def seconds(function: Callable[[], Any]) -> float:
    """The time until a function's result is there."""
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def race(
    contestants: Mapping[str, Callable[[], Any]], rounds: int, repeat: int = 1
) -> dict[str, Times]:
    """Call each once, then in turns. A turn is the median of `repeat` calls."""
    first = {name: seconds(function) for name, function in contestants.items()}
    turns = in_turns(contestants, rounds, repeat)
    return {name: Times(first[name], turns[name]) for name in contestants}


def in_turns(
    contestants: Mapping[str, Callable[[], Any]], rounds: int, repeat: int = 1
) -> dict[str, np.ndarray]:
    """Each contestant's seconds in each round."""
    turns: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, function in contestants.items():
            time.sleep(0.05)  # lets the last contestant's threads stop spinning
            turns[name].append(float(np.median([seconds(function) for _ in range(repeat)])))
    return {name: np.array(own) for name, own in turns.items()}


def command(*arguments: object, cache: Path, cwd: Path = ROOT) -> None:
    """Run the `uajax` of the checkout `cwd` from the shell."""
    _python("uajax", arguments, with_cache(cache), cwd)


def script(*arguments: object, cache: Path) -> None:
    """Run one of `scripts`, which keeps its compiled programs as the command line does."""
    env = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
    }
    _python("experiments.speed.scripts", arguments, env, ROOT)


def _python(module: str, arguments: Sequence[object], env: Mapping[str, str], cwd: Path) -> None:
    words = [sys.executable, "-m", module, *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True, env=env, cwd=cwd)
    if done.returncode:
        raise SystemExit(f"{' '.join(words)} failed:\n{done.stderr}")


def with_cache(folder: Path) -> dict[str, str]:
    """The environment, with compiled programs kept in `folder`."""
    own = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    return {**own, "XDG_CACHE_HOME": str(folder)}
