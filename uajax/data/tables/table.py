"""A table that knows where each of its rows came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.plan import Layout
from uajax.data.text import fold, fold_variable, is_missing
from uajax.errors import UajaxError, warn

_FEW_ROWS = 10


class Coded(NamedTuple):
    """A column of text as indices into its distinct values, with -1 where it is missing."""

    codes: np.ndarray
    levels: list[str]

    @classmethod
    def blank(cls, size: int) -> "Coded":
        """A column that is missing throughout."""
        return cls(np.full(size, -1, np.int32), [])

    def map(self, values: Sequence[float | str] | np.ndarray, missing: float | str) -> np.ndarray:
        """For each row, the entry of `values` for its level."""
        if not len(values):
            return np.full(len(self.codes), missing)
        return np.append(values, missing)[self.codes]

    def has(self, test: Callable[[str], object]) -> np.ndarray:
        """Which rows have a level that passes the test."""
        return self.map([bool(test(level)) for level in self.levels], False)

    def without(self, rows: np.ndarray) -> "Coded":
        """With the rows in a mask made missing."""
        return Coded(np.where(rows, -1, self.codes), self.levels)

    def placed(self, rows: np.ndarray, size: int) -> "Coded":
        """The inverse of `take`: a longer column, which is missing at its other rows."""
        codes = np.full(size, -1, np.int32)
        codes[rows] = self.codes
        return Coded(codes, self.levels)

    def renamed(self, names: Sequence[str | None]) -> "Coded":
        """With a new name for each level, sorted; equal names merge and None is missing."""
        levels = sorted({name for name in names if name is not None})
        number: dict[str | None, int] = {name: index for index, name in enumerate(levels)}
        lookup = np.array([*(number.get(name, -1) for name in names), -1], np.int32)
        return Coded(lookup[self.codes], levels)

    def take(self, rows: np.ndarray) -> "Coded":
        """The rows at these positions."""
        return Coded(self.codes[rows], self.levels)

    def suffixed(self, other: "Coded") -> "Coded":
        """With the other's text, where it has one, after each row's own."""
        rows, index, pairs = self.paired(other)
        codes = np.where(self.codes < 0, other.codes, self.codes + len(other.levels))
        codes[rows] = index + len(other.levels) + len(self.levels)
        return Coded(codes, [*other.levels, *self.levels, *map("".join, pairs)])

    def counts(self, rows: np.ndarray | None = None) -> np.ndarray:
        """How many of the rows in a mask, or of all, have each level."""
        codes = self.codes if rows is None else self.codes[rows]
        return np.bincount(codes + 1, minlength=len(self.levels) + 1)[1:]

    def tally(self, rows: np.ndarray | None = None) -> dict[str, int]:
        """The same, by level."""
        return dict(zip(self.levels, self.counts(rows).tolist(), strict=True))

    def paired(self, other: "Coded") -> tuple[np.ndarray, np.ndarray, list[tuple[str, str]]]:
        """The rows at which both have a level, their indices into the distinct pairs, and those."""
        rows, width = np.flatnonzero((self.codes >= 0) & (other.codes >= 0)), len(other.levels)
        keys = self.codes[rows].astype(np.int64) * width + other.codes[rows]
        if len(self.levels) * width <= 4 * len(keys):  # counting is then faster than sorting
            is_used = np.bincount(keys) > 0
            keys, index = np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[keys]
        else:
            keys, index = np.unique(keys, return_inverse=True)
        pairs = [(self.levels[key // width], other.levels[key % width]) for key in keys.tolist()]
        return rows, index, pairs

    def pair_counts(self, other: "Coded") -> dict[tuple[str, str], int]:
        """How many rows have each pair of levels."""
        _, index, pairs = self.paired(other)
        return dict(zip(pairs, np.bincount(index).tolist(), strict=True))


@dataclass(frozen=True)
class Table:
    """Named Arrow columns.

    Attributes:
        name: the file, or what to call the data frame.
        columns: by name.
        lines: each row's line in a text file, or else its row number from 1.
        separator: of a text file; "" for typed data.
        shards: each file's name and the number of rows before it, if there are several.
        categories: the columns whose type says that they hold categories.
        layout: how it is read.
    """

    name: str
    columns: dict[str, pa.ChunkedArray]
    lines: np.ndarray
    separator: str = ""
    shards: tuple[tuple[str, int], ...] = ()
    categories: frozenset[str] = frozenset()
    layout: Layout = field(default_factory=Layout)

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def stem(self) -> str:
        """Its file's name, without folder or suffixes."""
        return stem_of(self.name)

    def only(self, *names: str) -> "Table":
        """With these columns alone."""
        return replace(self, columns={name: self.columns[name] for name in names})

    def find(self, name: str) -> str | None:
        """The column of this name, or else of the closest spelling of it."""
        for same in (str, fold_variable, fold):
            if found := [column for column in self.columns if same(column) == same(name)]:
                return found[0]
        return None

    def take(self, rows: np.ndarray) -> "Table":
        """The rows at these positions."""
        buffers = [None, pa.py_buffer(np.ascontiguousarray(rows, np.int64))]
        index = pa.Array.from_buffers(pa.int64(), len(rows), buffers)  # see `as_numpy`
        columns = {name: column.take(index) for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows])

    def place(self, row: int | np.integer) -> str:
        """A row's file and line."""
        name, line = self.name, int(self.lines[row])
        for shard, before in reversed(self.shards):
            if line > before + bool(self.separator):  # a text file begins with its header
                name, line = shard, line - before
                break
        return f"{name}, {'line' if self.separator else 'row'} {line}"

    def files(self, names: Sequence[str]) -> np.ndarray:
        """Each row's file, as an index into these names."""
        index = {name: position for position, name in enumerate(names)}
        shards, before = zip(*self.shards or [(self.name, 0)], strict=True)
        counts = np.diff(
            [*np.searchsorted(self.lines, np.add(before, 1 + bool(self.separator))), len(self)]
        )
        return np.repeat(np.array([index[name] for name in shards], np.int32), counts)

    def refuse(self, rows: np.ndarray, name: str, remedy: str) -> None:
        """Fail at the first of these rows, if there is one, quoting its cell in a column."""
        if rows.any():
            raise self.error(rows.argmax(), f"{name} is {self.cell(name, rows.argmax())}; {remedy}")

    def error(self, row: int | np.integer, message: str) -> UajaxError:
        """An error that names the row."""
        return UajaxError(message, path=self.place(row))

    def warn(self, rows: np.ndarray, message: str) -> None:
        """Warn if the mask has any rows, naming the first, with their count in place of {n}."""
        if rows.any():
            warn(f"{self.place(rows.argmax())}: {message.replace('{n}', str(rows.sum()))}")

    def leave_out(self, rows: np.ndarray, why: str, remedy: str) -> None:
        """Warn that these rows are left out. If they are most of a table, it is being misread."""
        if rows.sum() > max(len(self) / 2, _FEW_ROWS):
            raise self.error(rows.argmax(), f"has {rows.sum()} of {len(self)} rows {why}; {remedy}")
        self.warn(rows, f"left out {{n}} rows {why}; {remedy}")

    def cell(self, name: str, row: int | np.integer) -> str:
        """One cell, quoted for a message."""
        return repr(str(self.columns[name][int(row)])[:40])

    def texts(self, name: str, missing: Callable[[str], bool] = is_missing) -> Coded:
        """A column as text without surrounding spaces."""
        try:
            return coded(self.columns[name], missing)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise UajaxError(
                f"{name} holds {self.columns[name].type}; give text or numbers", path=self.name
            ) from error


def stem_of(name: str) -> str:
    """A file's name, without folder or suffixes."""
    return Path(name).name.partition(".")[0]


def coded(column: pa.ChunkedArray, missing: Callable[[str], bool] = is_missing) -> Coded:
    """An Arrow column as stripped, sorted levels."""
    if pa.types.is_null(column.type) or not len(column):
        return Coded.blank(len(column))
    encoded = pc.dictionary_encode(column).combine_chunks()
    levels = encoded.dictionary.cast(pa.large_string()).to_pylist()
    if pa.types.is_floating(column.type):  # a data frame's ids turn to floats beside a gap
        numbers = zip(encoded.dictionary.to_pylist(), levels, strict=True)
        levels = [str(int(number)) if number.is_integer() else text for number, text in numbers]
    names = [None if missing(text := level.strip()) else text for level in levels]
    return Coded(as_numpy(encoded.indices, -1), levels).renamed(names)


def is_text(column: pa.ChunkedArray) -> bool:
    """Whether a column holds strings."""
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def matches(column: pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Which strings match a regular expression in full."""
    return as_numpy(pc.match_substring_regex(column, f"^(?:{pattern})$"), False)


def as_numpy(column: pa.Array | pa.ChunkedArray, null: float = np.nan) -> np.ndarray:
    """Numbers or booleans, with a value for the nulls.

    Arrow's own conversions import pandas, which takes as long as reading a million rows.
    """
    if pa.types.is_boolean(column.type):
        return as_numpy(column.cast(pa.uint8()), null).view(bool)
    kind = np.dtype(str(column.type))
    parts = [
        np.frombuffer(chunk.buffers()[1] or b"", kind, chunk.offset + len(chunk))[chunk.offset :]
        for chunk in getattr(column, "chunks", [column])
    ]
    values = np.concatenate([np.zeros(0, kind), *parts])
    if column.null_count:
        values[as_numpy(column.is_null())] = null
    return values
