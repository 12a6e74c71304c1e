"""A list of trees of arrays that may be larger than memory."""

import os
import tempfile
import threading
import weakref
from pathlib import Path
from typing import IO, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

IN_MEMORY = 2**28  # bytes


class _Place(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class Shelf:
    """If it `spills`, what follows the first `IN_MEMORY` bytes goes to a file in the `folder`.
    The file has no name, so not even a kill leaves it behind."""

    def __init__(self, spills: bool, folder: Path | None) -> None:
        self._spills, self._folder, self._bytes, self._lock = spills, folder, 0, threading.Lock()
        self._trees: list[PyTree] = []
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return len(self._trees)

    def append(self, tree: PyTree) -> None:
        """Add one."""
        self._bytes += sum(leaf.nbytes for leaf in jax.tree.leaves(tree))
        is_full = self._spills and self._bytes > IN_MEMORY
        self._trees.append(jax.tree.map(self._write, tree) if is_full else tree)

    def __getitem__(self, number: int) -> PyTree:
        def is_place(node: object) -> bool:
            return isinstance(node, _Place)

        tree = self._trees[number]
        return jax.tree.map(lambda x: self._read(x) if is_place(x) else x, tree, is_leaf=is_place)

    def _write(self, array: np.ndarray) -> _Place:
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(np.ascontiguousarray(array).data)
        return _Place(offset, array.shape, array.dtype)

    def _read(self, place: _Place) -> np.ndarray:
        assert self._file is not None
        array = np.empty(place.shape, place.dtype)
        with self._lock:
            self._file.seek(place.offset)
            self._file.readinto(array)  # type: ignore[attr-defined]
        return array
