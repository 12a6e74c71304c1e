"""What a model is told about each variable in each step. No channel looks ahead in time."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np


class Cells:
    """Scaled measurements, summarised on a grid [N, T, F]; `cell` is each one's flat index."""

    def __init__(
        self,
        shape: tuple[int, int, int],
        cell: np.ndarray,
        time: np.ndarray,
        score: np.ndarray,
        excess: np.ndarray,
    ) -> None:
        self.shape, self.cell, self.time, self.score, self.excess = shape, cell, time, score, excess
        self.count = np.bincount(cell, minlength=int(np.prod(shape))).reshape(shape).astype("f4")
        self.measured = self.count > 0
        self.seen = np.logical_or.accumulate(self.measured, axis=1)

    def average(self, values: np.ndarray) -> np.ndarray:
        """Each cell's mean of one number for each measurement; 0 where there is none."""
        sums = np.bincount(self.cell, values, self.count.size).reshape(self.shape)
        return sums.astype("f4") / np.maximum(self.count, 1)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.average(self.score)

    @cached_property
    def last(self) -> np.ndarray:
        """The latest measurement so far; those at one time are averaged, so order is immaterial."""
        latest = np.full(self.count.size, -np.inf)
        np.maximum.at(latest, self.cell, self.time)
        final = self.time == latest[self.cell]
        return self.carried(
            self.average(self.score * final) / np.maximum(self.average(final), 1e-9)
        )

    def carried(self, values: np.ndarray) -> np.ndarray:
        """`values`, changed in place so that a step with no measurement repeats the one before."""
        for t in range(1, self.shape[1]):
            np.copyto(values[:, t], values[:, t - 1], where=~self.measured[:, t])
        return values

    @cached_property
    def level(self) -> np.ndarray:
        """The step's mean, or the latest measurement where it has none."""
        return np.where(self.measured, self.mean, self.last)

    def running(self, extreme: np.ufunc) -> np.ndarray:
        """The most extreme step mean so far, by `np.fmax` or `np.fmin`."""
        return np.nan_to_num(extreme.accumulate(np.where(self.measured, self.mean, np.nan), axis=1))

    def running_mean(self) -> np.ndarray:
        steps = np.cumsum(self.measured, axis=1, dtype="f4")
        return np.cumsum(self.mean, axis=1) / np.maximum(steps, 1)

    def spread(self) -> np.ndarray:
        return np.sqrt(self.average((self.score - self.mean.ravel()[self.cell]) ** 2))

    def jump(self) -> np.ndarray:
        change = np.abs(np.diff(self.level, axis=1)) * self.seen[:, :-1]
        return np.pad(change, ((0, 0), (1, 0), (0, 0)))


CHANNELS: dict[str, Callable[[Cells], np.ndarray]] = {
    "mean": lambda cells: cells.mean,
    "last": lambda cells: cells.last,
    # Less the mean size of a normal score, so that an unmeasured variable looks ordinary.
    "magnitude": lambda cells: (np.abs(cells.level) - 0.7) * cells.seen,
    "measured": lambda cells: cells.measured,
    "count": lambda cells: np.log1p(cells.count),
    "seen": lambda cells: cells.seen,
    "running_mean": Cells.running_mean,
    "running_max": lambda cells: cells.running(np.fmax),
    "running_min": lambda cells: cells.running(np.fmin),
    "spread": Cells.spread,
    "jump": Cells.jump,
    "excess": lambda cells: cells.average(cells.excess),
}
# These show a step without a measurement what was measured before it.
CARRYING = frozenset({"last", "magnitude", "running_mean", "running_max", "running_min"})


def describe(cells: Cells, channels: Sequence[str]) -> np.ndarray:
    """The named channels, [N, T, F, J]."""
    return np.stack([CHANNELS[name](cells) for name in channels], axis=-1, dtype="f4")
