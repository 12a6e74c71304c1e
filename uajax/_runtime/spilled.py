"""Columns that are kept on disk, so that a flat list may be larger than memory."""

import mmap
import tempfile
import weakref
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from uajax._runtime.batching import ragged_part
from uajax.types import Batch


class Spilled:
    """A column that grows at its end. Its file has no name, so not even a kill leaves it behind.

    The file is mapped anew for each read, since pages that stay mapped count as memory in use.
    """

    def __init__(self, like: np.ndarray, folder: Path | None) -> None:
        self.dtype, self.shape = like.dtype, (0, *like.shape[1:])
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def append(self, values: np.ndarray) -> None:
        """Add entries."""
        self._file.write(np.ascontiguousarray(values, self.dtype).data)
        self._file.flush()
        self.shape = (len(self) + len(values), *self.shape[1:])

    def take(self, places: np.ndarray, **_: Any) -> np.ndarray:
        """What `np.take` calls. A place below 0, which is another process's, gives any entry."""
        if not len(self):
            return np.zeros((*places.shape, *self.shape[1:]), self.dtype)
        mapped = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapped, self.dtype).reshape(self.shape).take(places, 0, mode="clip")


def is_spilled(batch: Batch) -> bool:
    """Whether its flat list is on disk."""
    return any(isinstance(leaf, Spilled) for leaf in jax.tree.leaves(batch.x))


def held_rows(batch: Batch) -> Bool[np.ndarray, " N"] | None:
    """The rows whose entries this process holds, if several share them. Others start below 0."""
    if jax.process_count() == 1 or not is_spilled(batch):
        return None
    return ragged_part(batch).start >= 0  # type: ignore[union-attr]
