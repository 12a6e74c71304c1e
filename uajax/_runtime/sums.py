"""Sums over cases, wherever those are: inside a traced program, in chunks on the host, on disk, on
several devices or in several processes. A fit that is written against `Chunks` runs on all."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from uajax._runtime.arithmetic import exactly
from uajax._runtime.batching import concatenate, size, take
from uajax._runtime.buckets import buckets_of, on_host_unless_traced, resized
from uajax._runtime.chunks import chunked, filled
from uajax._runtime.compiling import is_traced, tuned
from uajax._runtime.devices import put, split, ways
from uajax._runtime.processes import from_each
from uajax._runtime.shelf import Shelf
from uajax._runtime.threads import map_in_threads, share_out
from uajax.errors import UajaxError
from uajax.types import Batch

_State = TypeVar("_State")
_Step = Callable[[Array, _State], _State]
Function = Callable[..., PyTree]
_ROWS = 2048


class LabelRows(NamedTuple):
    """A row for each prediction that has a label. Padding has no weight.

    Attributes:
        x: its features.
        y: its label, 0 where that is not `known`.
        known: shaped like `y`.
        weight: its case's.
        subject: whom it is of; within a chunk, subjects are numbered from 0.
        tag: a hash of its content.
        place: its case's id and its step.
        extra: anything else that goes with it.
    """

    x: Float[Array, "N F"]
    y: Array
    known: Bool[Array, " N *labels"]
    weight: Float[Array, " N"]
    subject: Int[Array, " N"]
    tag: UInt32[Array, " N"]
    place: Int[Array, "N 2"]
    extra: PyTree = None


def add(first: PyTree, second: PyTree) -> PyTree:
    """Leaf by leaf."""
    return jax.tree.map(lambda a, b: a + b, first, second)


class Chunks(Protocol):
    """Cases or rows in chunks. A `function` is called as function(chunk, *arrays, **static).

    Attributes:
        size: their number; padding may count.
    """

    size: int

    def total(
        self, function: Function, *arrays: PyTree, merge: Function = add, **static: object
    ) -> PyTree:
        """The sum of its results over the chunks, or else what `merge` makes of them in pairs."""

    def map(self, function: Function, *arrays: PyTree, **static: object) -> "Chunks":
        """Its results, as new chunks."""

    def rows(self, function: Function, *arrays: PyTree, **static: object) -> "Chunks":
        """The `LabelRows` that it gives, in new chunks that each hold whole subjects."""

    def whole(self, function: Function, *arrays: PyTree, **static: object) -> PyTree:
        """Its results, joined along their first axis."""

    def repeat(self, step: _Step[_State], count: int, state: _State) -> _State:
        """`jax.lax.fori_loop`, for a step that goes through the chunks."""


def call(function: Function, *arrays: PyTree, **static: object) -> PyTree:
    """A step of a fit that is no sum over cases: compiled, and in full precision."""
    return tuned(_exact, brief=True, function=function, static=tuple(static.items()))(*arrays)


@partial(jax.jit, static_argnames=("function", "static"))
def _exact(*arrays: PyTree, function: Function, static: tuple[tuple[str, object], ...]) -> PyTree:
    return exactly(function)(*arrays, **dict(static))


def _on_chunk(chunk: PyTree, *arrays: PyTree, each: Function, **static: object) -> PyTree:
    return each(split(chunk, "batch"), *arrays, **static)


def _weighted(batch: Batch, rows: np.ndarray) -> Batch:
    """A chunk whose padding, marked by −1, has no weight."""
    chunk = take(batch, filled(rows))
    return chunk._replace(weights=chunk.weights * (rows >= 0))


class Traced:
    """Chunks inside a traced program: groups of one shape each, stacked and scanned."""

    def __init__(self, groups: Sequence[PyTree]) -> None:
        self._groups = groups
        self.size = sum(math.prod(jax.tree.leaves(group)[0].shape[:2]) for group in groups)

    @classmethod
    def of(cls, batch: Batch, *, per_step: bool) -> "Traced":
        """For cases with `Measurements` and weights."""
        batch, groups = on_host_unless_traced(batch), []
        for bucket in buckets_of(batch, per_step=per_step):
            cases = resized(batch, bucket, per_step=per_step)
            groups.append(_weighted(cases, chunked(bucket.cases, bucket.chunk)))
        return cls(groups)

    def total(
        self, function: Function, *arrays: PyTree, merge: Function = add, **static: object
    ) -> PyTree:
        one = jax.jit(lambda chunk: call(_on_chunk, chunk, *arrays, each=function, **static))

        def over(group: PyTree) -> PyTree:
            def step(total: PyTree, numbered: tuple[Array, PyTree]) -> tuple[PyTree, None]:
                new = one(numbered[1])
                return jax.tree.map(partial(jnp.where, numbered[0]), merge(total, new), new), None

            start = jax.tree.map(jnp.zeros_like, jax.eval_shape(one, take(group, 0)))
            later = jnp.arange(len(jax.tree.leaves(group)[0])) > 0
            return jax.lax.scan(step, start, (later, group))[0]

        return reduce(merge, map(over, self._groups))

    def map(self, function: Function, *arrays: PyTree, **static: object) -> "Traced":
        def one(chunk: PyTree) -> PyTree:
            return call(_on_chunk, chunk, *arrays, each=function, **static)

        return Traced([jax.lax.map(one, group) for group in self._groups])

    def rows(self, function: Function, *arrays: PyTree, **static: object) -> "Traced":
        rows = self.whole(function, *arrays, **static)
        subject = jnp.unique(rows.subject, return_inverse=True, size=len(rows.subject))[1]
        return Traced([take(rows._replace(subject=subject.astype(jnp.int32)), None)])

    def whole(self, function: Function, *arrays: PyTree, **static: object) -> PyTree:
        return jax.tree.map(
            lambda *leaves: jnp.concatenate([jax.lax.collapse(leaf, 0, 2) for leaf in leaves]),
            *self.map(function, *arrays, **static)._groups,
        )

    def repeat(self, step: _Step[_State], count: int, state: _State) -> _State:
        return jax.lax.fori_loop(np.int32(0), np.int32(count), step, state)


class Held:
    """Chunks on the host, in pieces that each fit in memory. They go to the device one at a time.

    If they are `shared`, each process of `jax.distributed` holds some of the subjects. If it
    `spills`, most wait on disk, in the `folder` or else with temporary files.
    """

    def __init__(
        self,
        pieces: Iterable[Sequence[PyTree]],
        *,
        shared: bool = False,
        spills: bool = False,
        folder: Path | None = None,
    ) -> None:
        self._chunks, self._ends, self._options = (
            Shelf(spills, folder),
            [0],
            (shared, spills, folder),
        )
        count = 0
        for piece in pieces:
            for chunk in piece:
                self._chunks.append(chunk)
                count += len(jax.tree.leaves(chunk)[0])
            self._ends.append(len(self._chunks))
        self.size = int(sum(self._from_all(count)))

    @staticmethod
    def cut(batches: Iterable[Batch], *, per_step: bool) -> list[Batch]:
        """One piece, from cases with `Measurements` and weights."""
        return [
            resized(_weighted(batch, rows), bucket, per_step=per_step)
            for batch in map(on_host_unless_traced, batches)
            for bucket in buckets_of(batch, per_step=per_step)
            for rows in chunked(bucket.cases, bucket.chunk)
        ]

    def _from_all(self, tree: PyTree) -> list[PyTree]:
        if not self._options[0]:
            return [tree]
        leaves, structure = jax.tree.flatten(jax.tree.map(np.asarray, tree))
        return [jax.tree.unflatten(structure, theirs) for theirs in from_each(leaves)]

    def _bound(self, function: Function, arrays: PyTree, static: dict[str, object]) -> Function:
        arrays = put(arrays)
        return lambda n: call(_on_chunk, self._chunks[n], *arrays, each=function, **static)

    def _pieces(self, one: Function) -> Iterable[list[PyTree]]:
        for start, end in pairwise(self._ends):
            yield map_in_threads(one, range(start, end))

    def _like(self, pieces: Iterable[Sequence[PyTree]]) -> "Held":
        shared, spills, folder = self._options
        return Held(pieces, shared=shared, spills=spills, folder=folder)

    def total(
        self, function: Function, *arrays: PyTree, merge: Function = add, **static: object
    ) -> PyTree:
        one = self._bound(function, arrays, static)

        def fold(numbers: Sequence[int]) -> PyTree:
            return reduce(merge, (jax.device_get(one(number)) for number in numbers))

        mine = reduce(merge, map_in_threads(fold, share_out(len(self._chunks))))
        return reduce(merge, self._from_all(mine))

    def map(self, function: Function, *arrays: PyTree, **static: object) -> "Held":
        return self._like(self._pieces(self._bound(function, arrays, static)))

    def rows(self, function: Function, *arrays: PyTree, **static: object) -> "Held":
        pieces = self._pieces(self._bound(function, arrays, static))
        return self._like(map(_by_subject, self._with_whole_subjects(pieces)))

    def _with_whole_subjects(self, pieces: Iterable[list[LabelRows]]) -> Iterator[LabelRows]:
        """Each piece's rows, but that a subject's rows wait for the last piece that has any."""
        last, shelf = self._last_pieces(), Shelf(*self._options[1:])
        waiting = defaultdict[int, list[int]](list)
        for number, piece in enumerate(pieces):
            ready = [shelf[place] for place in waiting.pop(number, [])]
            for rows in piece:
                due = np.array([last.get(subject, number) for subject in rows.subject.tolist()])
                for later in np.unique(due[due > number]).tolist():
                    waiting[later].append(len(shelf))
                    shelf.append(take(rows, due == later))
                ready.append(rows._replace(weight=rows.weight * (due == number)))
            if ready:
                yield concatenate(ready)

    def _last_pieces(self) -> dict[int, int]:
        """Of each subject, where these chunks are cases that have subjects."""
        last: dict[int, int] = {}
        for number, (start, end) in enumerate(pairwise(self._ends)):
            for place in range(start, end):
                if (subjects := self._chunks[place].subjects) is not None:
                    last |= dict.fromkeys(subjects.tolist(), number)
        return last

    def whole(self, function: Function, *arrays: PyTree, **static: object) -> PyTree:
        found = map_in_threads(self._bound(function, arrays, static), range(len(self._chunks)))
        return concatenate(self._from_all(concatenate(found)))

    def repeat(self, step: _Step[_State], count: int, state: _State) -> _State:
        for number in np.arange(count, dtype=np.int32):
            state = step(cast(Array, number), state)
        return state


def as_chunks(batch: Batch, others: PyTree, *, per_step: bool) -> Chunks:
    """Cases with `Measurements`, traced if they or the `others` that they will meet are. A case's
    id there is its position."""
    cases = size(batch)
    weights = np.ones(cases) if batch.weights is None else batch.weights
    if np.shape(weights) != (cases,):
        raise UajaxError(f"Batch.weights has shape {np.shape(weights)}; give one for each case")
    subjects = batch.subjects
    if subjects is not None and not isinstance(subjects, jax.core.Tracer):
        subjects = np.unique(subjects, return_inverse=True)[1].astype(np.int32)
    batch = batch._replace(
        ids=np.arange(cases, dtype=np.int32),
        subjects=subjects,
        weights=weights.astype("float32"),
        times=batch.times if per_step else None,
        damaged=None,
        sigma_prior=None,
    )
    if is_traced((batch, others)):
        return Traced.of(batch, per_step=per_step)
    return Held([Held.cut([batch], per_step=per_step)])


def _by_subject(rows: LabelRows) -> list[LabelRows]:
    """The rows that have weight, in chunks of one size that split no subject."""
    kept = np.flatnonzero(rows.weight > 0)
    order = kept[np.argsort(rows.subject[kept], kind="stable")]
    subject = np.unique(rows.subject[order], return_inverse=True)[1].astype(np.int32)
    ends = np.cumsum(np.bincount(subject))
    longest = np.diff(ends, prepend=0).max(initial=1)
    width = ways("batch") << int(max(min(len(order), _ROWS), longest, 64) - 1).bit_length()
    chunks, done = [], 0
    while done < len(order):
        end = ends[np.searchsorted(ends, done + width, side="right") - 1]
        places = chunked(np.arange(done, end), width)[0]
        chunk = take(rows, order[filled(places)])
        local = subject[filled(places)] - subject[done]
        chunks.append(chunk._replace(weight=chunk.weight * (places >= 0), subject=local))
        done = end
    return chunks
