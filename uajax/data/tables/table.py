"""A table that knows where each of its rows came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.text import fold, fold_variable, is_missing
from uajax.errors import UajaxError, name_some, warn


class Coded(NamedTuple):
    """A column of text as indices into its distinct values, with -1 where it is missing."""

    codes: np.ndarray
    levels: list[str]

    def map(self, values: Sequence[Any] | np.ndarray, missing: Any) -> np.ndarray:
        """For each row, the entry of `values` for its level."""
        return (
            np.append(values, missing)[self.codes]
            if len(values)
            else np.full(len(self.codes), missing)
        )

    def renamed(self, names: Sequence[str | None]) -> "Coded":
        """With a new name for each level, sorted; equal names merge and None is missing."""
        levels = sorted({name for name in names if name is not None})
        number: dict[str | None, int] = {name: index for index, name in enumerate(levels)}
        lookup = np.array([*(number.get(name, -1) for name in names), -1], np.int32)
        return Coded(lookup[self.codes], levels)

    def one_spelling(self, where: str) -> "Coded":
        """With levels that differ only in letter case merged into the commonest of them."""
        if len({level.casefold() for level in self.levels}) == len(self.levels):
            return self
        counts = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]
        best: dict[str, str] = {}
        for index in np.argsort(-counts, kind="stable"):
            best.setdefault(self.levels[index].casefold(), self.levels[index])
        names = [best[level.casefold()] for level in self.levels]
        changed = [f"{a} as {b}" for a, b in zip(self.levels, names, strict=True) if a != b]
        warn(f"{where}: read {len(changed)} texts in their usual case ({name_some(changed)})")
        return self.renamed(names)


@dataclass(frozen=True)
class Table:
    """Named Arrow columns.

    Attributes:
        name: the file, or what to call the data frame.
        columns: by name.
        lines: each row's line in a text file, or else its row number from 1.
        separator: of a text file; "" for typed data.
        shards: each file's name and the number of rows before it, if there are several.
    """

    name: str
    columns: dict[str, pa.ChunkedArray]
    lines: np.ndarray
    separator: str = ""
    shards: tuple[tuple[str, int], ...] = ()

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, name: str) -> str | None:
        """The column of this name, or else of the closest spelling of it."""
        for same in (str, fold_variable, fold):
            if found := [column for column in self.columns if same(column) == same(name)]:
                return found[0]
        return None

    def take(self, rows: np.ndarray) -> "Table":
        """The rows at these positions."""
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows])

    def place(self, row: int | np.integer) -> str:
        """A row's file and line."""
        name, line = self.name, int(self.lines[row])
        for shard, before in reversed(self.shards):
            if line > before:
                name, line = shard, line - before
                break
        return f"{name}, {'line' if self.separator else 'row'} {line}"

    def error(self, row: int | np.integer, message: str) -> UajaxError:
        """An error that names the row."""
        return UajaxError(message, path=self.place(row))

    def warn(self, rows: np.ndarray, message: str) -> None:
        """Warn if the mask has any rows, naming the first, with their count in place of {n}."""
        if rows.any():
            warn(f"{self.place(rows.argmax())}: {message.replace('{n}', str(rows.sum()))}")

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


def coded(column: pa.ChunkedArray, missing: Callable[[str], bool] = is_missing) -> Coded:
    """An Arrow column as stripped, sorted levels."""
    if pa.types.is_null(column.type) or not len(column):
        return Coded(np.full(len(column), -1, np.int32), [])
    encoded = pc.dictionary_encode(column).combine_chunks()
    levels = encoded.dictionary.cast(pa.large_string()).to_pylist()
    if pa.types.is_floating(column.type):  # a data frame's ids turn to floats beside a gap
        numbers = zip(encoded.dictionary.to_pylist(), levels, strict=True)
        levels = [str(int(number)) if number.is_integer() else text for number, text in numbers]
    names = [None if missing(text := level.strip()) else text for level in levels]
    return Coded(encoded.indices.fill_null(-1).to_numpy(), levels).renamed(names)


def is_text(column: pa.ChunkedArray) -> bool:
    """Whether a column holds strings."""
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def matches(column: pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Which strings match a regular expression in full."""
    found = pc.match_substring_regex(column, f"^(?:{pattern})$").fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False), bool)
