"""A folder or an archive with one table for each case, whose id is the file's name."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.archive import (
    first_tables,
    head,
    is_archive,
    is_parquet,
    parquet_files,
    read_files,
    table_files,
)
from uajax.data.dataset import Dataset
from uajax.data.formats.contract import Format
from uajax.data.options import NAMED_ROLES
from uajax.data.plan import Plan, Source
from uajax.data.tables.assembly import read_tables
from uajax.data.tables.columns import USUAL, is_key, named, task_columns, usual, usual_times
from uajax.data.tables.loading import load_many
from uajax.data.tables.table import Table, as_numpy
from uajax.data.text import decode, fold
from uajax.errors import UajaxError, name_some, warn

_ID = "case_id"
_NUMBER_CELL = re.compile(r'(?m)(^|[,;\t|])[ "]*-?\d[\d.:/ T-]*"?([,;\t|]|$)')  # which prose lacks
_LEAST_CASES = 10  # that must show a column to be constant


def _claims(source: Source) -> bool:
    if not isinstance(source, Path) or not (source.is_dir() or is_archive(source)):
        return False
    starts = [] if parquet_files(source) else first_tables(source)
    has_numbers = any(_NUMBER_CELL.search(decode(start)) for start in starts)
    return has_numbers and len(starts) > (not source.is_dir())


def _is_one_case(source: Source) -> bool:
    """Whether it is a delimited file that names no id."""
    if not (isinstance(source, Path) and source.is_file()) or is_parquet(source):
        return False
    cells = re.split(r"[,;\t|\n]", decode(head(source)))
    return {*map(fold, cells)}.isdisjoint(USUAL["id"])


def _read(sources: list[Path], labels: Source | bool, static: list[Source], plan: Plan) -> Dataset:
    others = [path.resolve() for path in (labels, *static) if isinstance(path, Path)]
    files: dict[str, bytes] = {}
    for path in sources:
        found = table_files(read_files(path), path)
        files |= {
            n: raw for n, raw in found.items() if not others or Path(n).resolve() not in others
        }
    table = _with_ids(load_many(files, " and ".join(map(str, sources)), plan), list(files))
    plan.options.setdefault("id_column", _ID)
    if plan.is_later:
        constant = [column for column in map(table.find, plan.static) if column]
    else:
        constant = _constant(table, plan)
    series = table.only(*(name for name in table.columns if name not in constant))
    described = [table.only(_ID, *constant)] if constant else []
    data = read_tables([series], labels, [*described, *static], plan)
    for layout in plan.tables:  # a single file's name is a patient's id
        layout.name = "" if layout.name == table.stem else layout.name
    return data


def _with_ids(table: Table, files: list[str]) -> Table:
    file = table.files(files)
    for name in table.columns:
        if fold(name) in USUAL["id"] and fold(name) != "id" and not _is_constant(table, name, file):
            raise UajaxError(
                f"is a folder of tables; name those with measurements, such as {files[0]}, and "
                "give the others with --static and --labels",
                path=table.name,
            )
    ids: dict[str, str] = {}
    for path in files:
        if (first := ids.setdefault(Path(path).stem, path)) != path:
            raise UajaxError(f"has the name of {first}; give each case's file its own", path=path)
    if empty := [files[i] for i in np.flatnonzero(np.bincount(file, minlength=len(files)) == 0)]:
        warn(f"left out {len(empty)} files with no rows ({name_some(empty)})")
    column = pa.chunked_array([pa.array(list(ids)).take(file)])
    columns = {name: c for name, c in table.columns.items() if fold(name) != fold(_ID)}
    return replace(table, columns={_ID: column, **columns})


def _constant(table: Table, plan: Plan) -> list[str]:
    """The columns of a wide table that have one value throughout each file: static inputs."""
    file = as_numpy(pc.dictionary_encode(table.columns[_ID]).combine_chunks().indices)
    roles = {role: named(table, plan.options.get(f"{role}_column")) for role in NAMED_ROLES}
    is_long = roles["variable"] or usual("variable", table.columns)
    if np.sum(np.bincount(file) > 1) < _LEAST_CASES or is_long:
        return []
    taken = [*roles.values(), *usual_times(table.columns), usual("label", table.columns)]
    taken += task_columns(table, plan.options.get("task"))
    free = [name for name in table.columns if name not in taken and not is_key(name, plan)]
    return [n for n in free if _is_constant(table, n, file) and table.texts(n).levels]


def _is_constant(table: Table, name: str, file: np.ndarray) -> bool:
    column = table.columns[name]
    return not (as_numpy(pc.not_equal(column[1:], column[:-1])) & (np.diff(file) == 0)).any()


FORMAT = Format("case files", _claims, _read, joins=True, claims_later=_is_one_case)
