"""The epoch loop of one model or many, each with its own key, cases and early stopping."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from uajax._runtime.batching import concatenate, size, take, with_ids
from uajax._runtime.compiling import on_cpu
from uajax._runtime.devices import put, ways
from uajax._runtime.threads import map_in_threads
from uajax.errors import UajaxError
from uajax.training.epoch import Member, run_epoch
from uajax.training.members import Members
from uajax.training.progress import Progress
from uajax.types import Hyper

Callback = Callable[[Progress], bool | None]
_MOST_MAPPED = 64


def train_members(
    members: Members,
    progress: Progress | None = None,
    *,
    callback: Callback | None = None,
    show: bool = True,
    chunk: int | None = None,
) -> Progress:
    """Train, from `progress` if given, until every member has stopped or the epochs are used up.

    Members are vmapped `chunk` at a time through one compiled program. On a CPU that defaults to
    one member for each call and one call for each core, which is faster there than `vmap`.
    """
    recipe, schedule, data, splits, keys, states, teams = members
    if min(*schedule, recipe.samples) < 1 or not 0 <= recipe.averaging < 1:
        raise UajaxError("epochs, patience, batch size and samples must be ≥ 1, and averaging < 1")
    _check_rates(states.hyper)
    progress = progress or Progress.start(states)
    data = with_ids(data)._replace(subjects=None)
    if data.weights is None:
        data = data._replace(weights=np.ones(size(data), np.float32))
    data = put(data)
    chunk = chunk or min((1 if on_cpu() else _MOST_MAPPED) * ways("members"), len(splits))
    generator = jax.random.key_impl(keys[0])
    seeds = np.stack([jax.random.key_data(key) for key in keys])
    batch_size = min(schedule.batch_size, size(data))
    validation_rows = _pad([split.validation for split in splits], batch_size)

    def epoch(now: Progress, active: np.ndarray) -> Progress:
        orders = [
            np.random.default_rng([*seed, now.epoch]).permutation(split.train)
            for seed, split in zip(seeds, splits, strict=True)
        ]
        train_rows = _pad(orders, batch_size)
        inputs = Member(seeds, now.state, now.average, train_rows, validation_rows)
        running = np.flatnonzero(active)
        groups = np.resize(running, (-(-len(running) // chunk), chunk))

        def run(group: np.ndarray) -> Any:
            chosen = take(inputs, group)
            key = jax.random.wrap_key_data(chosen.key, impl=generator)
            return run_epoch(chosen._replace(key=key), data, recipe)

        results = concatenate(map_in_threads(run, list(groups)))
        state, average, figures = take(results, np.maximum(np.cumsum(active) - 1, 0))
        loss = figures.validation_loss
        pooled = np.array([loss[teams == team].mean() for team in teams])
        loss = np.where(np.isinf(pooled), pooled, loss)  # a team diverges as one
        figures = figures._replace(validation_loss=loss, criterion=pooled)
        return now.advance(active, state, average, figures)

    with _Bar(schedule.epochs, progress.epoch, show) as bar:
        while progress.epoch < schedule.epochs:
            active = progress.active(schedule.patience)
            if not active.any():
                break
            progress = epoch(progress, active)
            stop = callback is not None and callback(progress)
            bar.report(progress)
            if isinstance(stop, bool | np.bool_ | jax.Array) and stop:
                break
    return progress


def _check_rates(hyper: Hyper) -> None:
    for name, values in hyper._asdict().items():
        limit = 1 if "dropout" in name else np.inf
        for value in values[~((values >= 0) & (values < limit))]:
            raise UajaxError(f"{name} is {value:g}; it must be at least 0 and below {limit}")


def _pad(rows: Sequence[np.ndarray], batch_size: int) -> np.ndarray:
    """[members, batches, batch_size] row numbers, with −1 after each member's last."""
    longest = max(map(len, rows))
    padded = np.full((len(rows), -(-longest // batch_size) * batch_size), -1, np.int32)
    for line, own in zip(padded, rows, strict=True):
        line[: len(own)] = own
    return padded.reshape(len(rows), -1, batch_size)


class _Bar(tqdm):
    """A progress bar on a terminal, and a line for each epoch in a log."""

    def __init__(self, total: int, done: int, show: bool) -> None:
        super().__init__(total=total, initial=done, unit="epoch", disable=None if show else True)
        self._log = show and self.disable

    def report(self, progress: Progress) -> None:
        last = take(progress.history, -1)
        ran = np.isfinite(last.validation_loss)
        ran = ran if ran.any() else np.isinf(last.validation_loss)
        loss, validation, mean, std = (np.mean(figure[ran]) for figure in last[:4])
        text = f"loss {loss:.4f}, validation {validation:.4f}, sigma {mean:.3f} +- {std:.3f}"
        if not ran.all():
            text += f", {ran.sum()} of {len(ran)} members"
        if self._log:
            print(f"epoch {progress.epoch}: {text}", file=sys.stderr)
        self.set_postfix_str(text, refresh=False)
        self.update()
