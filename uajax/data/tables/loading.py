"""A file, a folder of Parquet shards or a data frame as a `Table`."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from uajax.data.archive import is_parquet, parquet_files, read_file
from uajax.data.plan import Plan, Source
from uajax.data.tables.columns import is_key, usual_times
from uajax.data.tables.delimited import read_delimited, read_many
from uajax.data.tables.foreign import STATISTICS, WORKBOOKS
from uajax.data.tables.table import Table, is_text, matches
from uajax.data.tables.typed import is_typed, read_typed
from uajax.data.text import fold_variable
from uajax.errors import UajaxError, warn

if TYPE_CHECKING:
    import pandas as pd

_OTHER_FORMATS = {".rds", ".rdata", ".rda", ".mat", ".h5", ".hdf5", ".pkl", ".pickle", ".feather"}
_OTHER_FORMATS |= {".arrow", ".db", ".sqlite", ".duckdb", ".accdb", ".mdb", ".numbers", ".jsonl"}
_POINT_ZERO = re.compile(r"\.0\b")  # which pandas adds to whole edges beside a gap
_MOST_FOOTNOTES = 20
_PACKED = (".gz", ".bz2", ".xz", ".zip")


def load(
    source: Source | Table,
    plan: Plan,
    what: str = "the data",
    in_header: Callable[[str], bool] | None = None,
) -> Table:
    """Load a path, or a data frame that messages will call `what`.

    `in_header` says which names mark a line as the header; by default those of ids do.
    """
    if isinstance(source, Table):
        return source
    if isinstance(path := source, Path):
        if path.is_dir() or is_parquet(path):
            return load_shards(parquet_files(path) if path.is_dir() else [path], str(path))
        in_header = in_header or (lambda name: is_key(name, plan))
        if is_typed(path):
            header, table = read_typed(path, in_header, plan)
        else:
            _refuse_other_formats(path)
            header, table = read_delimited(read_file(path), str(path), in_header, plan)
        return _named(_without_footnotes(table, plan), header)
    import pandas as pd

    try:
        frame = _from_pandas(source) if isinstance(source, pd.DataFrame) else source
        return _from_arrow(pa.table(frame), what)
    except (TypeError, ValueError, pa.ArrowException) as error:
        if isinstance(error, UajaxError):
            raise
        raise UajaxError(
            f"{what} is a {type(source).__name__} that cannot be read as a table; give a path or "
            "a data frame, or use from_arrays"
        ) from error


def _without_footnotes(table: Table, plan: Plan) -> Table:
    """Rows at the end that hold a phrase in their first cell, and nothing else."""
    end = len(table)
    while end > max(len(table) - _MOST_FOOTNOTES, 1):
        first, *others = (column[end - 1].as_py() for column in table.columns.values())
        if len(str(first).split()) < 3 or any(cell not in (None, "") for cell in others):
            break
        end -= 1
    if end == len(table):
        return table
    plan.note(f"{table.place(end)}: this and what follows are notes below the table.")
    return table.take(np.arange(end))


def _refuse_other_formats(path: Path) -> None:
    inner, last = ["", "", *map(str.casefold, path.suffixes)][-2:]
    if path.exists() and last in _OTHER_FORMATS:
        raise UajaxError(f"{last} files are not read; save the table as CSV or Parquet", path=path)
    if path.exists() and inner in (*WORKBOOKS, *STATISTICS) and last in _PACKED:
        raise UajaxError("is packed; unpack it first", path=path)


def load_many(files: Mapping[str, bytes], name: str, plan: Plan) -> Table:
    """Delimited files as one table, in which a column that a file lacks is empty."""
    parts, lines, separator = [], [], ""
    spelling: dict[str, str] = {}
    shards: list[tuple[str, int]] = []
    before = 0
    for header, table in read_many(files, lambda cell: _is_in_header(cell, plan), plan):
        if len(table):
            table, separator = _named(table, header), table.separator
            names = [spelling.setdefault(fold_variable(n), n) for n in table.columns]
            parts.append(pa.table(list(table.columns.values()), names=names))
            shards += [(file, before + n) for file, n in table.shards or [(table.name, 0)]]
            lines.append(before + table.lines)
            before = max(shards[-1][1], int(lines[-1][-1]))
    if not parts:
        raise UajaxError("has no rows; check the export", path=name)
    whole = pa.concat_tables(parts, promote_options="default")
    columns = {column: whole[column].fill_null("") for column in whole.column_names}
    return Table(name, columns, np.concatenate(lines), separator, tuple(shards))


def _is_in_header(cell: str, plan: Plan) -> bool:
    return is_key(cell, plan) or bool(usual_times([cell]))


def load_shards(files: list[Path], name: str) -> Table:
    """Parquet files as one table."""
    if not files:
        raise UajaxError("holds no Parquet files; name the table itself", path=name)
    parts = []
    for file in files:
        with open_parquet(file) as parquet:
            parts.append(parquet.read())
    return joined(parts, files, name)


@contextmanager
def open_parquet(file: Path, buffer_size: int = 0) -> Iterator[pq.ParquetFile]:
    """The file, whose damage is reported as it is read."""
    try:
        with pq.ParquetFile(file, buffer_size=buffer_size) as parquet:
            yield parquet
    except (OSError, pa.ArrowException) as error:
        raise UajaxError(
            f"is not a whole Parquet file ({str(error)[:80]}); write or copy it again", path=file
        ) from error


def joined(parts: Sequence[pa.Table], files: Sequence[Path], name: str) -> Table:
    """The contents of these files as one table."""
    try:
        whole = pa.concat_tables(parts, promote_options="permissive") if parts[1:] else parts[0]
    except pa.ArrowException as error:
        raise UajaxError(f"the files differ ({error}); give them one schema", path=name) from error
    before = np.cumsum([0, *map(len, parts)]).tolist()
    return replace(
        _from_arrow(whole, name), shards=tuple(zip(map(str, files), before, strict=False))
    )


def _from_pandas(frame: "pd.DataFrame") -> pa.Table:
    index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(index) if index else frame
    columns = []
    for _, column in frame.items():
        try:
            columns.append(pa.array(column, from_pandas=True))
        except (pa.ArrowException, OverflowError):  # numbers and text in one column
            columns.append(pa.array(column.astype("string"), from_pandas=True))
    return pa.table(columns, names=[str(name) for name in frame.columns])


def _from_arrow(arrow: pa.Table, name: str) -> Table:
    kept = [i for i, f in enumerate(arrow.schema) if not f.name.startswith("__index_level_")]
    arrow = arrow.select(kept)  # without the row numbers that pandas saves
    header = [name.strip() for name in arrow.column_names]
    columns = {
        str(index): _with_ranges_as_text(plain(column))
        for index, column in enumerate(arrow.columns)
    }
    saved = (arrow.schema.pandas_metadata or {}).get("columns", ())  # Parquet forgets the type
    declared = {entry["name"] for entry in saved if entry["pandas_type"] == "categorical"}
    declared |= {field.name for field in arrow.schema if pa.types.is_dictionary(field.type)}
    categories = frozenset(
        name.strip()
        for name, column in zip(arrow.column_names, columns.values(), strict=True)
        if name in declared and not _has_fractions(column)
    )
    lines = np.arange(1, len(arrow) + 1, dtype=np.int32)
    return _named(Table(name, columns, lines, categories=categories), header)


def _with_ranges_as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The intervals that `pandas.cut` makes, as texts such as (18, 65]."""
    if getattr(column.type, "extension_name", "") == "pandas.interval":
        known = column.is_valid().to_numpy()
        texts = np.full(len(column), None)
        texts[known] = [
            _POINT_ZERO.sub("", str(interval)) for interval in column.drop_null().to_pandas()
        ]
        return pa.chunked_array([pa.array(texts, pa.string())])
    return column


def _has_fractions(column: pa.ChunkedArray) -> bool:
    """Such a column holds measurements, and is categorical only to save memory."""
    return pa.types.is_floating(column.type) and bool((column.to_numpy() % 1 > 0).any())


def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without dictionaries and string views, which few of Arrow's functions take."""
    is_coded = pa.types.is_dictionary(column.type)
    kind = column.type.value_type if is_coded else column.type
    kind = pa.large_string() if pa.types.is_string_view(kind) else kind
    if is_coded:
        return pa.chunked_array(
            [c.dictionary.cast(kind).take(c.indices) for c in column.chunks], kind
        )
    return column.cast(kind) if kind != column.type else column


def _named(table: Table, header: list[str]) -> Table:
    if not len(table):
        what = "a header and no rows" if table.separator else "no rows"
        raise UajaxError(f"has {what}; check the export", path=table.name)
    columns, seen = {}, set()
    for index, (name, column) in enumerate(zip(header, table.columns.values(), strict=True)):
        if not name or name.startswith("Unnamed: "):
            if not (is_text(column) and matches(column, r"\s*").all()):
                warn(f"{table.name}: left out column {index + 1}, which has no name")
        elif fold_variable(name) in seen:
            raise UajaxError(f"the column {name} is named twice; rename one", path=table.name)
        else:
            seen.add(fold_variable(name))
            columns[name] = column
    return replace(table, columns=columns)
