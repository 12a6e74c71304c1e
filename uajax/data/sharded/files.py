"""A Parquet file whose rows are read for some ids at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.tables.loading import joined, open_parquet, plain
from uajax.data.tables.table import Table, as_numpy
from uajax.errors import UajaxError

_LINE = " line"  # no table's own column begins with a space
_BATCH = 2**18
_opened = partial(open_parquet, buffer_size=2**20)


def count_rows(path: Path) -> int:
    """By the file's metadata."""
    with _opened(path) as file:
        return int(file.metadata.num_rows)


def head(path: Path, name: str) -> Table:
    """The first rows of a file that has some."""
    with _opened(path) as file:
        return joined([pa.table(next(file.iter_batches()))], [path], name)


class ShardFile:
    """A file with its distinct `ids` in the column `key`, and the number of rows of each."""

    def __init__(self, path: Path, key: str) -> None:
        self.path, self._key, found = path, key, []
        with _opened(path) as file:
            if key not in file.schema_arrow.names:
                raise UajaxError(f"has no column {key}; give all shards one schema", path=path)
            for group in range(file.num_row_groups):
                for batch in file.iter_batches(_BATCH, [group], [key]):
                    counted = pc.value_counts(plain(pa.table(batch)[key]))
                    columns = [*counted.flatten(), pa.repeat(group, len(counted))]
                    found.append(pa.table(columns, ["id", "rows", "group"]))
        self._places = pa.concat_tables(found)
        sums = self._places.group_by("id", use_threads=False).aggregate([("rows", "sum")])
        self.ids, self.counts = sums["id"].combine_chunks(), as_numpy(sums["rows_sum"])

    def pieces(self, most: int) -> list[np.ndarray]:
        """Positions in `ids`, cut into even pieces of about `most` rows or fewer."""
        total = self.counts.sum()
        number = (np.cumsum(self.counts) - self.counts) * -(-total // most) // total
        return np.split(np.arange(len(number)), np.flatnonzero(np.diff(number)) + 1)

    def rows(self, positions: np.ndarray) -> pa.Table:
        """All rows of these ids, with their numbers. Row groups without any are not read."""
        ids, parts = self.ids.take(positions), []
        groups = self._places["group"].filter(pc.is_in(self._places["id"], ids))
        with _opened(self.path) as file:
            sizes = [file.metadata.row_group(g).num_rows for g in range(file.num_row_groups)]
            for group in pc.unique(groups).to_pylist():
                before = sum(sizes[:group])
                for table in map(pa.table, file.iter_batches(_BATCH, [group])):
                    lines, before = before + 1 + np.arange(len(table)), before + len(table)
                    kept = pc.is_in(plain(table[self._key]), ids)
                    parts.append(table.append_column(_LINE, pa.array(lines)).filter(kept))
        return pa.concat_tables(parts)


def as_table(parts: Sequence[pa.Table], paths: Sequence[Path], name: str) -> Table:
    """The `rows` of these files as one table, which knows each row's place in its file."""
    lines = [as_numpy(part[_LINE]) for part in parts]
    before = np.cumsum([0, *(numbers[-1] for numbers in lines[:-1])]).tolist()
    return replace(
        joined([part.drop_columns(_LINE) for part in parts], paths, name),
        lines=np.concatenate(
            [numbers + offset for numbers, offset in zip(lines, before, strict=True)]
        ),
        shards=tuple(zip(map(str, paths), before, strict=True)),
    )


def to_bytes(table: pa.Table) -> np.ndarray:
    """A table as an array that can be sent to another process."""
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def from_bytes(raw: np.ndarray) -> pa.Table:
    """The inverse of `to_bytes`."""
    return pa.ipc.open_stream(pa.py_buffer(raw)).read_all()
