"""Training on batches that come one at a time, so that the data need not fit in memory."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import Array, PyTree

from uajax._runtime.batching import as_batch, size, stack, take, with_ids
from uajax._runtime.compiling import tuned
from uajax._runtime.devices import put
from uajax.core.arrays import check_cases
from uajax.core.contract import resolve
from uajax.core.epoch import Recipe, epoch_figures, validation_sums
from uajax.core.loop import Callback, Hook, Schedule, report_steps, run_epochs
from uajax.core.members import check_options
from uajax.core.objective import LossInfo, Objective
from uajax.core.progress import History, Progress, averaged, with_params
from uajax.core.step import train_step
from uajax.errors import UajaxError
from uajax.types import Batch, TrainState

# A function that gives an epoch's batches, of nothing or of the epoch's number; or those batches.
Source: TypeAlias = Callable[..., Iterable[Any]] | Iterable[Any]


def is_feed(cases: object) -> bool:
    """Whether it gives batches, and is not one."""
    if isinstance(cases, list | tuple):
        return not isinstance(cases, Batch) and all(isinstance(c, tuple | Mapping) for c in cases)
    is_one = hasattr(cases, "__array__") or isinstance(cases, Mapping | str)
    return not is_one and (callable(cases) or isinstance(cases, Iterable))


class Part(NamedTuple):
    """A padded batch, and how many of its cases are real."""

    batch: Batch
    cases: int


class Feed:
    """Checked batches. Short ones are padded to the longest so far, and so compile nothing."""

    def __init__(self, source: Any, objective: Objective, chunk: int = 0) -> None:
        if isinstance(source, Iterator):
            raise UajaxError(
                "an iterator is empty after one epoch; give a function that makes a new one"
            )
        if resolve(objective.model).takes_batches:
            raise UajaxError("this model is refitted on all cases at once; give it one Batch")
        if not is_feed(source):
            starts = range(0, size(whole := with_ids(as_batch(source))), chunk)
            source = [take(whole, slice(start, start + chunk)) for start in starts]
        self.source, self.objective, self.size = source, objective, 0
        self._begun: Iterator[Part] | None = None

    def peek(self) -> Part:
        """The first epoch's first batch, which that epoch still gets."""
        first = next(rest := self.batches(0))
        self._begun = chain([first], rest)
        return first

    def batches(self, epoch: int) -> Iterator[Part]:
        """Those of this epoch."""
        begun, self._begun = self._begun, None
        return begun or self._read(epoch)

    def _read(self, epoch: int) -> Iterator[Part]:
        source, batch = self.source, None
        if callable(source):
            arguments = inspect.signature(source).parameters.values()
            plain = [a for a in arguments if a.kind <= a.POSITIONAL_OR_KEYWORD]
            needs = plain and (plain[0].default is plain[0].empty or plain[0].name == "epoch")
            source = source(epoch) if needs else source()
        if isinstance(source, Batch) or not isinstance(source, Iterable):
            raise UajaxError("a feed's function must give an epoch's batches, as a generator does")
        for item in source:
            batch = jax.device_get(with_ids(as_batch(item)))._replace(subjects=None)
            cases = size(batch)
            check_cases(self.objective.model, batch, self.objective.likelihood, is_all=False)
            weights = np.ones(cases) if batch.weights is None else batch.weights
            self.size = max(self.size, cases)
            if cases < self.size:
                batch = take(batch, np.arange(self.size) % cases)
            weights = np.pad(weights.astype("f4"), (0, self.size - cases))
            yield Part(batch._replace(weights=weights), cases)
        if batch is None:
            raise UajaxError(f"the feed gave no batch in epoch {epoch + 1}; it must start anew")


def train_on_feed(
    key: Array,
    recipe: Recipe,
    schedule: Schedule,
    feed: Feed,
    validation: Feed | None,
    num_train: int | None,
    start: Progress,
    *,
    callback: Callback | None,
    hook: Hook | None,
    show: bool,
) -> Progress:
    """One member's epochs, a `train_step` for each batch."""
    if num_train is None or num_train < 1:
        raise UajaxError("a feed needs `num_train`, the number of cases in one epoch")
    check_options(recipe, schedule, start.state.hyper)
    train_key, validation_key = jax.random.split(key)
    options = {"optimizer": recipe.optimizer, "num_train": num_train, **recipe.objective._asdict()}
    mix = tuned(averaged, decay=recipe.averaging)
    sums = partial(tuned(validation_sums, objective=recipe.objective), validation_key)

    def epoch(now: Progress, _: np.ndarray) -> tuple[TrainState, PyTree, History]:
        state, average = put(take((now.state, now.average), 0))
        infos: list[LossInfo] = []
        counts, weight = [], 0.0
        for batch, cases in feed.batches(now.epoch):
            counts.append(cases)
            # Over a batch's own weight, rare heavy cases would count for too little.
            weight += batch.weights.sum(dtype=float)
            total = float(cases * weight / sum(counts))
            state, info = train_step(
                train_key, state=state, batch=batch, total_weight=total, **options
            )
            average = mix(state, average)
            if hook:  # which waits for the step
                report_steps(hook, now.state.step[0] + len(infos), stack([info]))
            infos.append(info)
        kept = with_params(state, average)
        held = validation and stack(
            [sums(kept, own.batch) for own in validation.batches(now.epoch)]
        )
        figures = tuned(epoch_figures)(stack(infos), np.array(counts), held)
        return take(jax.device_get((state, average, figures)), None)

    return run_epochs(epoch, start, schedule, np.zeros(1), callback=callback, show=show)
