"""The Medical Event Data Standard, version 0.4."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from uajax.data.archive import is_parquet, parquet_files
from uajax.data.dataset import Dataset
from uajax.data.formats.contract import Format
from uajax.data.options import Options
from uajax.data.tables.assembly import assemble
from uajax.data.tables.loading import load, load_shards
from uajax.data.tables.table import Table
from uajax.errors import UajaxError, name_some, warn

_DATA_COLUMNS = ("subject_id", "time", "code", "numeric_value", "text_value")
_LABEL_COLUMNS = ("boolean_value", "integer_value", "float_value", "categorical_value")
_PARTS = {"train": "train", "tuning": "validation", "held_out": "test"}
_SPLITS_FILE = Path("metadata", "subject_splits.parquet")
_LABEL_FOLDERS = ("labels", "tasks", "task_labels")
_SHARD = re.compile(r"train|tuning|held_out|((shard|part|data)[-_]?)?[\d_-]+|labels?")


def _claims(source: Any) -> bool:
    if isinstance(source, Path):
        if parquet_files(source / "data"):
            return True
        file = next(iter(parquet_files(source)), source)
        if not is_parquet(file):
            return False
        try:
            source = pq.read_schema(file).empty_table()
        except (OSError, pa.ArrowException):
            return False  # the reader of tables reports the damage
    names = set(map(str, getattr(source, "column_names", getattr(source, "columns", ()))))
    core = {"subject_id", "time", "code"}
    if not core <= names or not (names <= {*core, "text_value"} or "numeric_value" in names):
        return False
    kind = str(getattr(source["time"], "type", getattr(source["time"], "dtype", "")))
    return kind.casefold().startswith(("timestamp", "datetime"))


def _read(sources: list[Any], labels: Any, static: Any, options: Options) -> Dataset:
    """Read a MEDS root, a folder of shards, one shard or a data frame."""
    (source,), options.event_stream = sources, True
    root = source if isinstance(source, Path) and (source / "data").is_dir() else None
    events = _events(load(root / "data" if root else source, options), options)
    task = options.given.get("task")
    table: Table | None = None
    if not isinstance(labels, bool):
        table = load(labels, options, "the label table")
    elif root and (found := _label_files(root, options)):
        task, table = found[0], load_shards(found[1], str(root / found[0]))
    elif task and labels:
        raise UajaxError(f"has no labels for {task}; give them with --labels", path=events.name)
    if table and (column := _label_column(table)):
        # Here the task names the table, while its column is named by the label's type.
        task = task or options.saved.get("task")
        for chosen in (options.given, options.saved, options.kept):
            chosen.pop("task", None)
        kept = ["subject_id", "prediction_time", *([column] if labels is not False else [])]
        table = replace(table, columns={n: c for n, c in table.columns.items() if n in kept})
    elif table:
        task = None
    descriptors = None if static is None else load(static, options, "the static table")
    data = assemble([events], descriptors, table or False, options)
    if task:
        options.kept["task"] = task
    elif data.task in _LABEL_COLUMNS:
        del options.kept["task"]
    return replace(
        data,
        task=task or ("outcome" if data.task in _LABEL_COLUMNS else data.task),
        source=str(root or data.source),
        parts=_parts(root / _SPLITS_FILE, data, options) if root else None,
    )


def _require(table: Table, *names: str) -> None:
    if absent := [name for name in names if name not in table.columns]:
        raise UajaxError(
            f"has no {name_some(absent)}, which MEDS requires; add it", path=table.name
        )


def _events(table: Table, options: Options) -> Table:
    _require(table, *_DATA_COLUMNS[:3])
    if not pa.types.is_timestamp(kind := table.columns["time"].type):
        raise UajaxError(f"time holds {kind}; MEDS requires timestamps", path=table.name)
    if extra := [name for name in table.columns if name not in (*_DATA_COLUMNS, "unit")]:
        options.note(f"{table.name}: {len(extra)} further columns are unused ({name_some(extra)}).")
    columns = {name: column for name, column in table.columns.items() if name not in extra}
    columns.setdefault("numeric_value", pa.chunked_array([pa.nulls(len(table))]))
    return replace(table, columns=columns)


def _label_files(root: Path, options: Options) -> tuple[str, list[Path]] | None:
    """The chosen task and its files. A task is a file's path without the names of shards."""
    tasks: dict[str, list[Path]] = {}
    for folder in _LABEL_FOLDERS:
        for file in parquet_files(root / folder):
            words = list(file.relative_to(root / folder).with_suffix("").parts)
            while words and _SHARD.fullmatch(words[-1]):
                words.pop()
            tasks.setdefault("/".join(words) or "outcome", []).append(file)
    if not tasks:
        return None
    saved = options.saved.get("task")
    task = options.given.get("task", saved if options.same_format or saved in tasks else None)
    if task is None and len(tasks) == 1:
        task = next(iter(tasks))
    if task not in tasks:
        what = f"no labels for {task}" if task else "several tasks"
        raise UajaxError(f"has {what}; choose with --task among {name_some(tasks, 10)}", path=root)
    return task, tasks[task]


def _label_column(table: Table) -> str | None:
    present = [name for name in _LABEL_COLUMNS if name in table.columns]
    if not present:
        return None
    _require(table, "subject_id", "prediction_time")
    filled = [name for name in present if any(map(str.strip, table.texts(name).levels))]
    if len(filled) > 1:
        raise UajaxError(f"has labels in {' and '.join(filled)}; keep one", path=table.name)
    return (filled or present)[0]


def _parts(file: Path, data: Dataset, options: Options) -> np.ndarray | None:
    if not file.exists():
        return None
    table = load(file, options)
    _require(table, "subject_id", "split")
    columns = [table.texts(name) for name in ("subject_id", "split")]
    splits: dict[str, str] = {}
    for row, (subject, split) in enumerate(
        zip(*(c.map(c.levels, "") for c in columns), strict=True)
    ):
        if splits.setdefault(subject, split) != split:
            raise table.error(row, f"subject {subject} is in two splits; keep one")
    parts = np.array([_PARTS.get(splits.get(subject, ""), "") for subject in data.subject_ids])
    if outside := np.sum(parts == ""):
        warn(f"{file}: {outside} cases are in none of {', '.join(_PARTS)}, and so in no part")
    options.note(f"{file} gives the parts.")
    return parts


FORMAT = Format("meds", _claims, _read)
