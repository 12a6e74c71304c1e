"""The epoch loop of one model or many, each with its own key, cases and early stopping."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from tqdm import tqdm

from uajax.batching import concatenate, size, take, with_ids
from uajax.compiling import on_cpu
from uajax.data.splits import Split
from uajax.errors import UajaxError
from uajax.parallel import map_in_threads
from uajax.training.epoch import Member, Recipe, run_epoch
from uajax.training.progress import Progress
from uajax.types import Batch

Callback = Callable[[Progress], bool | None]


class Schedule(NamedTuple):
    """When to stop, and how many cases make a step.

    Members that stop `together` keep the epoch with the lowest mean validation loss. For folds of
    one model that is far less noisy than each fold's own best.
    """

    epochs: int
    patience: int
    batch_size: int
    together: bool = False


def train_members(
    keys: Sequence[Array],
    recipe: Recipe,
    progress: Progress,
    data: Batch,
    splits: Sequence[Split],
    schedule: Schedule,
    *,
    callback: Callback | None = None,
    show: bool = True,
    chunk: int | None = None,
) -> Progress:
    """Train from `progress` until every member has stopped or the epochs are used up.

    Members are vmapped `chunk` at a time through one compiled program. On a CPU that defaults to
    one member for each call and one call for each core, which is faster there than `vmap`.
    """
    if min(*schedule[:3], recipe.samples) < 1 or not 0 <= recipe.averaging < 1:
        raise UajaxError("epochs, patience, batch size and samples must be ≥ 1, and averaging < 1")
    data = with_ids(data)._replace(subjects=None)
    if data.weights is None:
        data = data._replace(weights=np.ones(size(data), np.float32))
    data = jax.device_put(data)
    chunk = chunk or (1 if on_cpu() else len(splits))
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
        members = Member(seeds, now.state, now.average, train_rows, validation_rows)
        running = np.flatnonzero(active)
        groups = np.resize(running, (-(-len(running) // chunk), chunk))

        def run(group: np.ndarray) -> Any:
            chosen = take(members, group)
            key = jax.random.wrap_key_data(chosen.key, impl=generator)
            return run_epoch(chosen._replace(key=key), data, recipe)

        results = concatenate(map_in_threads(run, list(groups)))
        state, average, figures = take(results, np.maximum(np.cumsum(active) - 1, 0))
        if schedule.together:
            pooled = np.full_like(figures.criterion, figures.criterion[active].mean())
            figures = figures._replace(criterion=pooled)
        return now.advance(active, state, average, figures)

    with _Bar(schedule.epochs, progress.epoch, show) as bar:
        while progress.epoch < schedule.epochs:
            active = progress.active(schedule.patience)
            if not active.any():
                break
            progress = epoch(progress, active)
            stop = callback is not None and callback(progress)
            bar.report(progress)
            if stop:
                break
    return progress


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
        ran = ~np.isnan(last.validation_loss)
        loss, validation, mean, std = (np.mean(figure[ran]) for figure in last[:4])
        text = f"loss {loss:.4f}, validation {validation:.4f}, sigma {mean:.3f} +- {std:.3f}"
        if not ran.all():
            text += f", {ran.sum()} of {len(ran)} members"
        if self._log:
            print(f"epoch {progress.epoch}: {text}", file=sys.stderr)
        self.set_postfix_str(text, refresh=False)
        self.update()
