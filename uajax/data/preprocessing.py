"""From a dataset to a `Batch`. Everything here is fitted on training data and saved with a run."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from uajax.data.channels import CHANNELS, Cells, describe
from uajax.data.dataset import Dataset
from uajax.data.descriptors import Descriptor, encode_static, known
from uajax.data.scaling import Scale
from uajax.errors import UajaxError, name_some, warn
from uajax.types import Batch

MAX_GRID_BYTES = 4 * 2**30


@dataclass(frozen=True)
class Preprocessor:
    """Puts measurements on a grid of equal steps, scales them and fills the gaps.

    Attributes:
        hours: the length of the observation window.
        steps: how many steps it is cut into.
        channels: what describes a variable in a step; names from `CHANNELS`.
        scales: each variable's scaling, in the order of the model's features.
        center: [F][J], each channel's training mean, which is subtracted.
        descriptors: the static inputs, in the model's order.
    """

    hours: float
    steps: int
    channels: Sequence[str]
    scales: dict[str, Scale]
    center: list[list[float]]
    descriptors: dict[str, Descriptor]

    @classmethod
    def fit(
        cls, data: Dataset, *, steps: int, channels: Sequence[str], ranks: bool, static: bool
    ) -> "Preprocessor":
        """Fit to training cases. The window covers 99% of them whole, so a mistyped time is
        reported and cannot stretch it."""
        if not channels or not set(channels) <= set(CHANNELS):
            raise UajaxError(f"channels are {channels}; choose from {', '.join(CHANNELS)}")
        events = data.events
        if not events.time.size:
            raise UajaxError("holds no measurement to train on; check the data", path=data.source)
        last = np.zeros(len(data))
        np.maximum.at(last, events.case, events.time)
        hours = max(math.ceil(np.quantile(last, 0.99, method="lower")), 1)
        scales = {
            name: Scale.fit(events.value[rows], ranks=ranks)
            for name, rows in zip(data.variables, data.rows_by_variable(), strict=True)
            if rows.size
        }
        descriptors = {
            name: Descriptor.fit(name, column, ranks=ranks)
            for name, column in data.static.items()
            if static and known(column).any()
        }
        plain = cls(hours, steps, list(channels), scales, [], descriptors)
        center = describe(plain.cells(data)[0], channels).mean(axis=(0, 1), dtype=float)
        return replace(plain, center=center.tolist())

    def __call__(self, data: Dataset) -> Batch:
        """The model's inputs. Warns of whatever in the data they cannot hold."""
        self._report_unused(data)
        middles = (np.arange(self.steps, dtype=np.float32) + 0.5) / self.steps
        return Batch(
            x=self.series(data),
            y=None if data.labels is None else data.labels.astype(np.float32),
            static=encode_static(self.descriptors, data),
            times=np.tile(middles, (len(data), 1)),
            ids=np.array([_stable_number(case) for case in data.ids], np.uint32),
        )

    def series(self, data: Dataset) -> np.ndarray:
        """The channels [N, T, F, J], centred."""
        x = describe(self.cells(data)[0], self.channels)
        x -= np.array(self.center, np.float32)
        return x

    def cells(self, data: Dataset) -> tuple[Cells, np.ndarray]:
        """The measurements on the grid, and their values in the original units."""
        shape = (len(data), self.steps, len(self.scales))
        if 4 * math.prod(shape) * len(self.channels) > MAX_GRID_BYTES:
            raise UajaxError(
                f"{shape[0]} cases, {shape[1]} steps and {shape[2]} variables need more than "
                f"{MAX_GRID_BYTES / 2**30:g} GiB; use fewer steps, or fewer cases at a time",
                path=data.source,
            )
        events, features = data.events, {name: f for f, name in enumerate(self.scales)}
        feature = np.array([features.get(name, -1) for name in data.variables], int)
        score, excess = np.zeros((2, len(events.value)))
        for name, rows in zip(data.variables, data.rows_by_variable(), strict=True):
            if name in features:
                values, scale = events.value[rows], self.scales[name]
                score[rows], excess[rows] = scale.score(values), scale.excess(values)
        used = (feature[events.variable] >= 0) & self._inside(events.time)
        case, time, variable, value = events.where(used)
        cell = np.ravel_multi_index((case, self.step_of(time), feature[variable]), shape)
        return Cells(shape, cell, time, score[used], excess[used]), value

    def step_of(self, time: np.ndarray) -> np.ndarray:
        """The step that holds each time. A step includes its start, and the last its end too."""
        return np.minimum((time * self.steps / self.hours).astype(int), self.steps - 1)

    def _inside(self, time: np.ndarray) -> np.ndarray:
        return (time >= 0) & (time <= self.hours)

    def _report_unused(self, data: Dataset) -> None:
        counts = np.bincount(data.events.variable, minlength=len(data.variables))
        present = {name: count for name, count in zip(data.variables, counts, strict=True) if count}
        new = [name for name in present if name not in self.scales]
        if new and len(new) == len(present):
            raise UajaxError(
                f"has none of the model's variables ({name_some(self.scales)}); use those names",
                path=data.source,
            )
        if new:
            warn(
                f"{data.source}: left out {sum(present[name] for name in new)} values of variables "
                f"that training did not have ({name_some(new)}); rename them if they are misspelt"
            )
        if (late := data.events.case[~self._inside(data.events.time)]).size:
            warn(
                f"{data.source}: left out {late.size} values outside the model's window of 0 to "
                f"{self.hours:g} hours, in cases {name_some(data.ids[np.unique(late)])}"
            )

    def to_json(self) -> dict[str, Any]:
        """Plain lists and numbers."""
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Preprocessor":
        """The inverse of `to_json`."""
        scales = {name: Scale(*scale) for name, scale in saved["scales"].items()}
        descriptors = {
            name: Descriptor(scale and Scale(*scale), categories, center)
            for name, (scale, categories, center) in saved["descriptors"].items()
        }
        return cls(**{**saved, "scales": scales, "descriptors": descriptors})


def _stable_number(case: str) -> int:
    return int.from_bytes(hashlib.blake2s(case.encode(), digest_size=4).digest(), "little")
