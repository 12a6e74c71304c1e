"""The loop over epochs, with early stopping for each team. What an epoch does is given to it."""

import sys
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree
from tqdm import tqdm

from uajax._runtime.batching import take
from uajax.core.objective import LossInfo
from uajax.core.progress import History, Progress
from uajax.types import TrainState

Callback = Callable[[Progress], bool | None]
Hook = Callable[[int, dict[str, float]], object]
# Trains the members of these numbers for one more epoch, and gives their states, the parameters
# that are validated and kept, and their figures. The loop averages their `criterion` by team.
Epoch = Callable[[Progress, np.ndarray], tuple[TrainState, PyTree, History]]


class Schedule(NamedTuple):
    """When to stop, and how many cases make a step."""

    epochs: int
    patience: int
    batch_size: int


def run_epochs(
    epoch: Epoch,
    progress: Progress,
    schedule: Schedule,
    teams: np.ndarray,
    *,
    callback: Callback | None = None,
    show: bool = True,
) -> Progress:
    """Go on from `progress` until every member has stopped or the epochs are used up."""
    with _Bar(schedule.epochs, progress.epoch, show) as bar:
        while progress.epoch < schedule.epochs:
            active = progress.active(schedule.patience)
            if not active.any():
                break
            results = epoch(progress, np.flatnonzero(active))
            state, average, figures = take(results, np.maximum(np.cumsum(active) - 1, 0))
            progress = progress.advance(active, state, average, _by_team(figures, teams))
            stop = callback is not None and callback(progress)
            bar.report(progress)
            if isinstance(stop, bool | np.bool_ | jax.Array) and stop:
                break
    return progress


def report_steps(hook: Hook | None, before: int, infos: LossInfo) -> None:
    """Tell the hook of the steps that followed `before` others; `infos` has a row for each."""
    for n, row in enumerate(zip(*jax.device_get(infos), strict=True)) if hook else ():
        hook(int(before) + n + 1, dict(zip(LossInfo._fields, map(float, row), strict=True)))  # type: ignore[misc]


def _by_team(figures: History, teams: np.ndarray) -> History:
    """A team stops by its mean criterion, and diverges as one."""
    loss = figures.validation_loss
    pooled = np.array([figures.criterion[teams == team].mean() for team in teams])
    loss = np.where(np.isinf(pooled), pooled, loss)
    return figures._replace(validation_loss=loss, criterion=pooled)


class _Bar(tqdm):
    """A progress bar on a terminal, and a line for each epoch in a log."""

    def __init__(self, total: int, done: int, show: bool) -> None:
        super().__init__(total=total, initial=done, unit="epoch", disable=None if show else True)
        self._log = show and self.disable

    def report(self, progress: Progress) -> None:
        last = take(progress.history, -1)
        ran = np.isfinite(last.train_loss) & ~np.isinf(last.validation_loss)
        ran = ran if ran.any() else np.isinf(last.validation_loss)
        loss, validation, mean, std = (
            np.mean(figure[ran])
            for figure in (last.train_loss, last.validation_loss, last.sigma_mean, last.sigma_std)
        )
        text = f"loss {loss:.4f}" + (
            "" if np.isnan(validation) else f", validation {validation:.4f}"
        )
        text += f", sigma {mean:.3f} +- {std:.3f}" if mean else ""
        if not ran.all():
            text += f", {ran.sum()} of {len(ran)} members"
        if self._log:
            print(f"epoch {progress.epoch}: {text}", file=sys.stderr)
        self.set_postfix_str(text, refresh=False)
        self.update()
