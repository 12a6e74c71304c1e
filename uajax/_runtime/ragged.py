"""Rows of different lengths, kept as one flat list so that none is padded to the longest."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree

from uajax._runtime.arithmetic import held
from uajax.errors import UajaxError


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Ragged:
    """Row n is the `count[n]` entries of `columns` from `start[n]` on. Rows may share entries.

    `room`, at least the sum of the counts, is the length of the list that a program computes on.
    A list that is `compact` already has each entry's `row`, and its columns need no gathering.
    """

    start: Any
    count: Any
    columns: PyTree
    room: int = field(metadata={"static": True})
    row: Any = None

    @classmethod
    def of(cls, start: np.ndarray, count: np.ndarray, columns: PyTree) -> "Ragged":
        """With just enough room."""
        return cls(
            start.astype(np.int32), count.astype(np.int32), columns, max(int(count.sum()), 1)
        )

    @classmethod
    def join(cls, parts: Sequence["Ragged"]) -> "Ragged":
        """The rows of each in turn, on the host."""
        ends = np.cumsum([0, *(len(jax.tree.leaves(part.columns)[0]) for part in parts)])
        return cls.of(
            np.concatenate([part.start + end for part, end in zip(parts, ends, strict=False)]),
            np.concatenate([part.count for part in parts]),
            jax.tree.map(lambda *own: np.concatenate(own), *(part.columns for part in parts)),
        )

    @property
    def shape(self) -> tuple[int]:
        """That of the rows."""
        return self.count.shape

    def __getitem__(self, rows: Any) -> "Ragged":
        start, count = self.start[rows], self.count[rows]
        if isinstance(count, jax.core.Tracer):
            return replace(self, start=start, count=count, row=None)
        return Ragged.of(start, count, self.columns)

    def places(self) -> Int[np.ndarray, " entries"]:
        """Where each row's entries are in `columns`, row after row."""
        count = np.asarray(self.count)
        return np.repeat(self.start - (np.cumsum(count) - count), count) + np.arange(count.sum())

    def compact(self, kept: Bool[np.ndarray, " N"], room: int) -> "Ragged":
        """The `kept` rows' entries alone, in columns of length `room`. Other rows are empty."""
        count = np.where(kept, self.count, 0)
        places = replace(self, count=count).places()
        if places.max(initial=0) >= len(jax.tree.leaves(self.columns)[0]):
            raise UajaxError("this batch's list was cut; choose cases with Dataset.take instead")
        places = np.pad(places, (0, room - len(places)))
        columns = jax.tree.map(lambda column: np.take(column, places, axis=0), self.columns)
        ends = np.cumsum(count, dtype=np.int32)
        row = np.repeat(np.arange(len(count), dtype=np.int32), np.diff([0, *ends[:-1], room]))
        return Ragged(ends - count, count, columns, room, row)

    def flat(self) -> tuple[Int[Array, " M"], Int[Array, " M"], Bool[Array, " M"], PyTree]:
        """For each of `room` entries: its row, its rank in it, whether it is real, and columns."""
        count, place = jnp.asarray(self.count), jnp.arange(self.room, dtype=jnp.int32)
        ends = jnp.cumsum(count, dtype=jnp.int32)
        found = jnp.searchsorted(ends[:-1], place, side="right") if self.row is None else self.row
        row, columns = jnp.asarray(found, jnp.int32), jax.tree.map(jnp.asarray, self.columns)
        rank, real = place - (ends - count)[row], place < ends[-1]
        if self.row is None:
            source = jnp.where(real, jnp.asarray(self.start)[row] + rank, 0)
            columns = jax.tree.map(lambda own: held(own[source]), columns)
        return row, rank, real, columns


def is_ragged(node: object) -> bool:
    """For `is_leaf`, so that rows are selected and joined as a whole."""
    return isinstance(node, Ragged)
