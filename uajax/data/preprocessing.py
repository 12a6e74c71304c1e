"""From a dataset to a `Batch`. Everything here is fitted on training data and saved with a run."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from uajax._runtime.batching import real_steps
from uajax.data import mismatch
from uajax.data.channels import CARRYING, CHANNELS, Cells, describe
from uajax.data.dataset import Dataset, Events
from uajax.data.descriptors import Descriptor, encode_static, known
from uajax.data.grouping import find_groups
from uajax.data.options import from_hours
from uajax.data.scaling import Scale, fit_scales
from uajax.data.timeline import Clock, fit_clock, fit_window, ranks_within
from uajax.errors import UajaxError, name_some, warn
from uajax.types import Batch

MAX_GRID_BYTES = 4 * 2**30
_BLOCK_CELLS = 2**20


class Ending(NamedTuple):
    """A row for each case, whose last step is the one to explain.

    Attributes:
        batch: the model's inputs.
        values: [N, T, F], as `Preprocessor.originals` gives them.
        measured: likewise.
        readings: the measurements in the order of the batch's, if it has `Measurements`.
        unusual: [N, F], a variable's median where it is unlike any training case's, else NaN.
    """

    batch: Batch
    values: np.ndarray
    measured: np.ndarray
    readings: Events | None = None
    unusual: np.ndarray | None = None


@dataclass(frozen=True)
class Preprocessor:
    """Puts measurements on a grid of equal steps, scales them and fills the gaps.

    With timed labels a case has as many steps as it lasts, and is cut into segments of `steps`.
    Each is a row of the batch, so one shape serves all lengths and little is padding. A segment's
    channels still carry the whole history before it.

    Attributes:
        hours: the length of the observation window.
        steps: how many steps the window is cut into, or a segment has.
        channels: what describes a variable in a step; names from `CHANNELS`.
        scales: each variable's scaling, in the order of the model's features.
        center: [F, J], each channel's training mean, which is subtracted.
        descriptors: the static inputs, in the model's order.
        start: the hour at which the window begins.
        step_hours: the time between two predictions, if there is one at each step.
        shares: for each variable, the share of training cases that had it.
        groups: the inputs that moved together in the training data, by name.
    """

    hours: float
    steps: int
    channels: Sequence[str]
    scales: dict[str, Scale]
    center: list[list[float]]
    descriptors: dict[str, Descriptor]
    start: float = 0.0
    step_hours: float | None = None
    shares: Sequence[float] = ()
    groups: Sequence[Sequence[str]] = ()

    @classmethod
    def fit(
        cls,
        data: Dataset,
        *,
        steps: int,
        channels: Sequence[str],
        ranks: bool,
        static: bool,
        window: float | None = None,
        step_hours: float | None = None,
        max_variables: int | None = 200,
    ) -> "Preprocessor":
        """Fit to training cases; the options are those of `Settings`."""
        if not data.events.time.size:
            raise UajaxError("holds no measurement to train on; check the data", path=data.source)
        if data.timed is None:
            (start, hours), step_hours = fit_window(data, window), None
        else:
            start, hours, step_hours = fit_clock(data, step_hours)
        scales, shares = fit_scales(data, ranks=ranks, most=max_variables)
        descriptors = {
            name: Descriptor.fit(name, column, ranks=ranks)
            for name, column in data.static.items()
            if static and known(column).any()
        }
        zeros = [[0.0] * len(channels)] * len(scales)
        plain = cls(hours, steps, list(channels), scales, zeros, descriptors, start, step_hours)
        groups = find_groups(data, [*scales, *descriptors], step_hours and step_hours * steps)
        return replace(plain._fitted(data), shares=shares, groups=groups)

    def _fitted(self, data: Dataset) -> "Preprocessor":
        if not self.channels or not set(self.channels) <= set(CHANNELS):
            known = ", ".join(CHANNELS)
            raise UajaxError(f"channels are {tuple(self.channels)}; choose from {known}")
        lengths = self.lengths(data)
        real = self.mask(lengths)[..., None, None]
        center = self.series(data, lengths).mean(axis=(0, 1), dtype=float, where=real)
        return replace(self, center=center.tolist())

    @property
    def clock(self) -> Clock | None:
        """The steps' times, if there is a prediction at each."""
        return None if self.step_hours is None else Clock(self.start, self.step_hours)

    def lengths(self, data: Dataset) -> np.ndarray:
        """Each case's number of steps."""
        return self.clock.lengths(data) if self.clock else np.full(len(data), self.steps)

    def segments(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row of the batch: its case, and the number of its first step."""
        case, place = ranks_within(-(-lengths // self.steps))
        return case, place * self.steps

    def mask(self, lengths: np.ndarray) -> np.ndarray:
        """[rows, steps], True at real steps."""
        case, first = self.segments(lengths)
        return first[:, None] + np.arange(self.steps) < lengths[case, None]

    def __call__(self, data: Dataset, lengths: np.ndarray | None = None) -> Batch:
        """The model's inputs and the labels. Warns of whatever in the data they cannot hold."""
        self.report(data)
        steps = self.lengths(data) if lengths is None else lengths
        batch, y = self._inputs(data, steps, self._static(data)), data.labels
        if self.clock:
            y = self.clock.labels(data, steps) if lengths is None else None
        return with_labels(batch, y, per_step=bool(self.clock))

    def ending(self, data: Dataset, lengths: np.ndarray) -> "Ending":
        """What the prediction at the last of each case's `lengths` steps is made from."""
        batch, (values, measured) = self(data, lengths), self.originals(data, lengths)
        if not self.clock:
            return Ending(batch, values, measured)
        last = np.cumsum(-(-lengths // self.steps)) - 1
        moved = last[:, None], (np.arange(self.steps) + lengths[:, None]) % self.steps
        static, real = None if batch.static is None else batch.static[last], batch.mask[moved]
        batch = Batch(batch.x[moved], None, real, static, batch.times[moved], batch.ids[last])
        real = real[..., None]
        return Ending(batch, np.where(real, values[moved], np.nan), real & measured[moved])

    def unusual(self, data: Dataset) -> np.ndarray | None:
        """`Ending.unusual` for whole cases, if this preprocessor knows what is usual."""
        return None

    def batches(self, data: Dataset) -> Iterator[Batch]:
        """The inputs a block of cases at a time, so that any number fits in memory."""
        self.report(data)
        lengths, static = self.lengths(data), self._static(data)
        for rows, block in self.blocks(data):
            yield self._inputs(block, lengths[rows], None if static is None else static[rows])

    def blocks(self, data: Dataset) -> Iterator[tuple[slice, Dataset]]:
        """Runs of cases that take little memory together, with their places in the data."""
        starts = self._block_starts(data)
        slices = map(slice, starts, [*starts[1:], len(data)])
        return zip(slices, data.cut_at(np.array(starts)), strict=True)

    def _block_starts(self, data: Dataset) -> Sequence[int]:
        return range(0, len(data), self._block_size(int(self.lengths(data).mean())))

    def _block_size(self, steps: int) -> int:
        return max(_BLOCK_CELLS // (max(steps, self.steps) * len(self.scales) * 64), 1) * 64

    def _static(self, data: Dataset) -> np.ndarray | None:
        return encode_static(self.descriptors, data)

    def _inputs(self, data: Dataset, lengths: np.ndarray, static: np.ndarray | None) -> Batch:
        case, first = self.segments(lengths)
        return Batch(
            x=self.series(data, lengths),
            mask=self.mask(lengths) if self.clock else None,
            static=None if static is None else static[case],
            times=self._times(first),
            ids=self._ids(data, case, first),
        )

    def _times(self, first: np.ndarray) -> np.ndarray:
        step = first[:, None] + np.arange(self.steps)
        share = (
            step * self.step_hours / self.hours if self.step_hours else (step + 0.5) / self.steps
        )
        return share.clip(0, 1).astype(np.float32)

    def _ids(self, data: Dataset, case: np.ndarray, first: np.ndarray) -> np.ndarray:
        ids = np.array([_stable_number(name) for name in data.ids], np.uint32)
        return ids[case] + first.astype(np.uint32)

    def series(self, data: Dataset, lengths: np.ndarray) -> np.ndarray:
        """The channels [rows, T, F, J], centred."""
        center = np.array(self.center, np.float32)
        return self._on_grid(
            data, lengths, lambda cells, _: describe(cells, self.channels) - center
        )

    def originals(self, data: Dataset, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[rows, T, F]: the values that the model was shown in their own units, else NaN; and
        where a step has a measurement of its own."""

        def both(cells: Cells, original: np.ndarray) -> np.ndarray:
            values = np.where(cells.measured, cells.average(original), np.nan)
            if not CARRYING.isdisjoint(self.channels):
                values = cells.carried(values)
            return np.stack([values, cells.measured], axis=-1)

        grid = self._on_grid(data, lengths, both)
        return grid[..., 0], grid[..., 1] > 0

    def _on_grid(
        self,
        data: Dataset,
        lengths: np.ndarray,
        function: Callable[[Cells, np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """`function`'s [N, T, F, J] as segments, for cases of like length together."""
        counts = -(-lengths // self.steps)
        shape = (int(counts.sum()), self.steps, len(self.scales))
        self._check_size(shape, data, lengths)
        grid = None
        for count in np.unique(counts).tolist():
            chosen = counts == count
            rows = np.flatnonzero(np.repeat(chosen, counts))
            group, steps = data if chosen.all() else data.take(chosen), count * self.steps
            for block in group.blocks(self._block_size(steps)):
                part = function(*self._cells(block, steps)).reshape(
                    len(block) * count, *shape[1:], -1
                )
                grid = np.empty((*shape, part.shape[-1]), np.float32) if grid is None else grid
                grid[rows[: len(part)]], rows = part, rows[len(part) :]
        assert grid is not None
        return grid

    def _check_size(self, shape: tuple[int, int, int], data: Dataset, lengths: np.ndarray) -> None:
        if 4.0 * shape[0] * shape[1] * shape[2] * len(self.channels) > MAX_GRID_BYTES:
            raise UajaxError(
                f"{len(data)} cases of up to {lengths.max()} steps (case "
                f"{data.ids[lengths.argmax()]}) and {shape[2]} variables need more than "
                f"{MAX_GRID_BYTES / 2**30:g} GiB; use fewer "
                f"steps (--{'step-hours' if self.clock else 'steps'}), variables "
                "(--max-variables) or cases",
                path=data.source,
            )

    def _cells(self, data: Dataset, steps: int) -> tuple[Cells, np.ndarray]:
        """The measurements on the grid, and their values in the original units."""
        shape = (len(data), steps, len(self.scales))
        events, features = data.events, {name: f for f, name in enumerate(self.scales)}
        feature = np.array([features.get(name, -1) for name in data.variables], int)
        score, excess = np.zeros((2, len(events.value)))
        for name, rows in zip(data.variables, data.rows_by_variable(), strict=True):
            if name in features:
                values, scale = events.value[rows], self.scales[name]
                score[rows], excess[rows] = scale.score(values), scale.excess(values)
        step = self.step_of(events.time)
        used = (feature[events.variable] >= 0) & self._inside(events.time) & (step < steps)
        case, time, variable, value = events.where(used)
        cell = np.ravel_multi_index((case, step[used], feature[variable]), shape)
        return Cells(shape, cell, time, score[used], excess[used]), value

    def step_of(self, time: np.ndarray) -> np.ndarray:
        """The step that holds each time. In a window, a step includes its start, and the last its
        end too."""
        if self.clock:
            return self.clock.of_event(time)
        return ((time - self.start) * self.steps / self.hours).clip(0, self.steps - 1).astype(int)

    def _inside(self, time: np.ndarray) -> np.ndarray:
        return bool(self.clock) | ((time >= self.start) & (time <= self.start + self.hours))

    def report(self, data: Dataset) -> None:
        """Warn of whatever in the data the inputs cannot hold."""
        shares = self.shares or [0.0] * len(self.scales)
        mismatch.report_variables(data, dict(zip(self.scales, shares, strict=True)))
        mismatch.report_units(data, self.scales, self.descriptors)
        self.report_window(data)

    def report_window(self, data: Dataset) -> None:
        """Warn of the values outside the window, which even the training cases may have."""
        late = data.events.case[~self._inside(data.events.time)]
        start, end = from_hours(np.array([self.start, self.start + self.hours]), data.time_unit)
        window = f"{start:g} to {end:g} {data.time_unit}"
        if late.size and late.size == data.events.case.size:
            raise UajaxError(
                f"no value lies in the model's window of {window}; time the data as in training",
                path=data.source,
            )
        if late.size:
            warn(
                f"{data.source}: left out {late.size} values outside the model's window of "
                f"{window}, in cases {name_some(data.ids[np.unique(late)])}"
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


def with_labels(batch: Batch, labels: np.ndarray | None, *, per_step: bool) -> Batch:
    """The batch with a label for each case or, in turn, for each of its real steps."""
    if labels is None:
        return batch
    y = labels.astype(np.float32)
    if per_step:
        real = real_steps(batch)
        y = np.full((*real.shape, *labels.shape[1:]), np.nan, np.float32)
        y[real] = labels
    known = ~np.isnan(y)
    return batch._replace(y=y, label_mask=None if known.all() else known)


def _stable_number(case: str) -> int:
    return int.from_bytes(hashlib.blake2s(case.encode(), digest_size=4).digest(), "little")
