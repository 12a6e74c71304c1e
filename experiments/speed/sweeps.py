"""A sweep of 16 members beside the same members one after another."""

import tempfile
from functools import partial
from itertools import product, starmap
from pathlib import Path
from typing import Any

import jax

import uajax
from experiments import tables
from experiments.common import DATA
from experiments.speed.timing import command, race, seconds, with_cache
from experiments.speed.workload import BATCH, HYPER, MODEL, cases, key

GRID: dict[str, list[Any]] = {
    "seed": [0, 1],
    "learning_rate": [1e-4, 1e-3],
    "penalty": [2.0, 8.0],
    "dropout": [0.1, 0.25],
}
EVENTS_GRID: dict[str, list[Any]] = {
    "seed": [0, 1, 2, 3],
    "learning_rate": [0.001, 0.002, 0.003, 0.005],
}
_CASES, _EPOCHS = 500, 2


def in_one_process() -> tables.Table:
    """RETAIN, with everything compiled, and the same fixed number of epochs."""
    data = cases(_CASES)
    options: dict[str, Any] = {"epochs": _EPOCHS, "batch_size": BATCH, "progress": False}

    def in_turn() -> None:
        for seed, *rates in product(*GRID.values()):
            hyper = HYPER._replace(**dict(zip(list(GRID)[1:], rates, strict=True)))
            uajax.fit(jax.random.fold_in(key(), seed), MODEL, data, hyper=hyper, **options)

    together = partial(uajax.sweep, key(), MODEL, data, grid=GRID, hyper=HYPER, **options)
    times = race({"`uajax.sweep`": together, "16 calls of `uajax.fit`": in_turn}, 3)
    ours = next(iter(times.values()))
    return {
        name: {"s": f"{own.median:.1f}", "times as long": "" if own is ours else own.ratio(ours)}
        for name, own in times.items()
    }


def from_the_shell() -> tables.Table:
    """The default model on set A, at its full length. Each side starts with an empty compilation
    cache, which the 16 commands share."""
    flags = [DATA / "set-a.tar.gz", "--model", "events"]
    grid = [f"{name}={','.join(map(str, values))}" for name, values in EVENTS_GRID.items()]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        env = [with_cache(folder / own) for own in "ab"]

        def train(number: int, values: tuple[Any, ...]) -> float:
            own = [f"--{n.replace('_', '-')}={v}" for n, v in zip(EVENTS_GRID, values, strict=True)]
            return seconds(command("train", *flags, *own, f"--out={folder}/{number}", env=env[0]))

        theirs = sum(starmap(train, enumerate(product(*EVENTS_GRID.values()))))
        ours = seconds(
            command("sweep", *flags, "--out", folder / "all", "--grid", *grid, env=env[1])
        )
    return {
        "`uajax sweep`": {"s": f"{ours:.0f}", "times as long": ""},
        "16 commands `uajax train`": {
            "s": f"{theirs:.0f}",
            "times as long": f"{theirs / ours:.2f}",
        },
    }
