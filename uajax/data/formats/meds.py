"""The Medical Event Data Standard, version 0.4."""

import json
import posixpath
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from uajax.data.archive import is_parquet, parquet_files
from uajax.data.dataset import Dataset
from uajax.data.formats.contract import Format, Sharding
from uajax.data.options import split_names
from uajax.data.plan import Plan, Source
from uajax.data.tables.assembly import read_tables
from uajax.data.tables.cases import one_each
from uajax.data.tables.dictionary import read_dictionaries
from uajax.data.tables.loading import load, load_shards, open_parquet
from uajax.data.tables.pieces import among
from uajax.data.tables.table import Table
from uajax.data.text import decode
from uajax.errors import UajaxError, name_some, warn

_DATA_COLUMNS = ("subject_id", "time", "code", "numeric_value", "text_value")
_LABEL_COLUMNS = {"boolean_value": "", "integer_value": ""}  # and the type that each declares
_LABEL_COLUMNS |= {"float_value": "real", "categorical_value": "classes"}
_PARTS = {"train": "train", "tuning": "validation", "held_out": "test"}
_SPLITS_FILE = Path("metadata", "subject_splits.parquet")
_CODES_FILE = Path("metadata", "codes.parquet")
_ABOUT_FILE = Path("metadata", "dataset.json")
_LABEL_FOLDERS = ("labels", "tasks", "task_labels")
_SHARD = re.compile(r"train|tuning|held_out|(shard|part|data)[-_]?[\d_-]+|labels?")
_NUMBER = re.compile(r"[\d_-]+")


def _claims(source: Source) -> bool:
    if isinstance(source, Path):
        if parquet_files(source / "data"):
            return True
        file = next(iter(parquet_files(source)), source)
        if not is_parquet(file):
            return False
        try:
            return _has_its_columns(pq.read_schema(file).empty_table())
        except (OSError, pa.ArrowException):
            return False  # the reader of tables reports the damage
    return _has_its_columns(source)


def _has_its_columns(frame: Any) -> bool:
    """Of an Arrow table, or a data frame of pandas or Polars."""
    names = set(map(str, getattr(frame, "column_names", getattr(frame, "columns", ()))))
    core = {"subject_id", "time", "code"}
    if not core <= names or not (names <= {*core, "text_value"} or "numeric_value" in names):
        return False
    kind = str(getattr(frame["time"], "type", getattr(frame["time"], "dtype", "")))
    return kind.casefold().startswith(("timestamp", "datetime"))


def _read(
    sources: list[Source], labels: Source | bool, static: list[Source], plan: Plan
) -> Dataset:
    """Read a MEDS root or its `data`, a folder of shards, one shard or a data frame."""
    (source,), plan.event_stream = sources, True
    root, is_whole = None, False
    if isinstance(source, Path):
        root, source = _root(source), _events_of(source)
        is_whole = root is not None and source.resolve() == (root / "data").resolve()
    events = plan.piece.rows if plan.piece else load(source, plan)
    if root and _describes_codes(root / _CODES_FILE):
        plan.dictionaries.append(root / _CODES_FILE)
    task, table = plan.given.get("task"), None
    if not isinstance(labels, bool):
        table = load(labels, plan, "the label table")
    elif root and is_whole and (found := _label_files(root, plan)):
        task, table = found[0], load_shards(found[1], str(root / found[0]))
    elif task and labels:
        raise UajaxError(f"has no labels for {task}; give them with --labels", path=events.name)
    if table and (column := _label_column(table)):
        task = task or plan.saved.get("task")
        table = _as_label_table(table, column if labels is not False else None, task, plan)
    elif table:
        task = None  # it names a column
    if root and not plan.is_later and (modifiers := _code_modifiers(root / _ABOUT_FILE)):
        plan.options.setdefault("code_modifiers", modifiers)
    data = read_tables([_events(_with_modifiers(events, plan), plan)], table or False, static, plan)
    if plan.options.get("task") in _LABEL_COLUMNS:
        del plan.options["task"]
    if task:
        plan.options["task"] = task
    return replace(
        data,
        task=plan.options.get("task", "outcome"),
        source=str(root) if is_whole else data.source,
        parts=_parts(root, events, data, plan),
    )


def _as_label_table(table: Table, column: str | None, task: str | None, plan: Plan) -> Table:
    """MEDS names a label's file by the task, and its column by the type."""
    if task != plan.saved.get("task"):
        plan.label.clear()
    for options in (plan.given, plan.saved, plan.options):
        options.pop("task", None)
    if column and (kind := _LABEL_COLUMNS[column]):
        plan.label["type"] = kind
    return table.only("subject_id", "prediction_time", *filter(None, [column]))


def _root(source: Path) -> Path | None:
    """The dataset that a path is, or lies in."""
    if (source / "data").is_dir():
        return source
    for folder in (source, *source.parents, *(real := source.resolve()).parents, real):
        beside = [folder.parent / name for name in ("metadata", *_LABEL_FOLDERS)]
        if folder.name == "data" and any(path.is_dir() for path in beside):
            return folder.parent
    return None


def _events_of(source: Path) -> Path:
    return source / "data" if (source / "data").is_dir() else source


def _describes_codes(file: Path) -> bool:
    """MEDS allows a table of codes that is empty, or has no descriptions."""
    try:
        return bool(pq.read_metadata(file).num_rows) and "description" in pq.read_schema(file).names
    except (OSError, pa.ArrowException):
        return file.exists()  # loading it reports the damage


def _code_modifiers(file: Path) -> str:
    """The columns that, by the dataset's own description, are part of each code."""
    try:
        about = json.loads(decode(file.read_bytes())) if file.exists() else {}
        return ",".join(about.get("code_modifier_columns") or ())
    except (ValueError, AttributeError, TypeError) as error:
        message = f"is not the JSON that MEDS asks for ({error}); mend it, or delete it"
        raise UajaxError(message, path=file) from error


def _with_modifiers(table: Table, plan: Plan) -> Table:
    """Each code followed by its modifiers, as BP//arm. It keeps the description of its code."""
    if not (names := split_names(plan.options.get("code_modifiers"))):
        return table
    _require(table, "code", *names)
    code, *parts = (table.columns[name].cast(pa.string()) for name in ("code", *names))
    whole = pc.binary_join_element_wise(code, *(part.fill_null("") for part in parts), "//")
    whole = pc.replace_substring_regex(whole, f"(//){{1,{len(names)}}}$", "")
    described = read_dictionaries(plan)
    pairs = pa.table({"code": whole, "own": code}).group_by(["code", "own"]).aggregate([])
    entries = zip(pairs["code"].to_pylist(), pairs["own"].to_pylist(), strict=True)
    if named := {
        new: f"{described[old][0]} ({new.removeprefix(old).strip('/')})"
        for new, old in entries
        if new != old and old in described
    }:
        plan.dictionaries.append(pa.table({"code": [*named], "description": [*named.values()]}))
    columns = {n: column for n, column in table.columns.items() if n not in names or n == "unit"}
    return replace(table, columns=columns | {"code": whole})


def _require(table: Table, *names: str) -> None:
    if absent := [name for name in names if name not in table.columns]:
        raise UajaxError(
            f"has no {name_some(absent)}, which MEDS requires; add it", path=table.name
        )


def _events(table: Table, plan: Plan) -> Table:
    _require(table, *_DATA_COLUMNS[:3])
    if not pa.types.is_timestamp(kind := table.columns["time"].type):
        raise UajaxError(f"time holds {kind}; MEDS requires timestamps", path=table.name)
    if extra := [name for name in table.columns if name not in (*_DATA_COLUMNS, "unit")]:
        plan.note(f"{table.name}: {len(extra)} further columns are unused ({name_some(extra)}).")
    columns = {name: column for name, column in table.columns.items() if name not in extra}
    columns.setdefault("numeric_value", pa.chunked_array([pa.nulls(len(table))]))
    return replace(table, columns=columns)


def _label_files(root: Path, plan: Plan) -> tuple[str, list[Path]] | None:
    """The chosen task and its files, which are all those below the folder of its name."""
    names = {
        file: file.relative_to(root / folder).with_suffix("").as_posix()
        for folder in _LABEL_FOLDERS
        for file in parquet_files(root / folder)
    }
    if not names:
        return None
    shards = {file.stem for file in parquet_files(root / "data")}
    guessed = {file: _task_of(file, name, shards, plan) for file, name in names.items()}

    def files_of(task: str) -> list[Path]:
        below = [file for file, name in names.items() if f"{name}/".startswith(f"{task}/")]
        as_guessed = [file for file in names if guessed[file] == task]
        return (as_guessed or below) if plan.version < 2 else (below or as_guessed)

    tasks, saved = sorted(set(guessed.values())), plan.saved.get("task")
    task = plan.given.get(
        "task", saved if saved and (plan.same_format or files_of(saved)) else None
    )
    if task is None and len(tasks) == 1:
        task = tasks[0]
    elif task is None and (common := posixpath.commonpath(tasks)) and _are_shards(files_of(common)):
        task = common
    if not (task and files_of(task)):
        what = f"no labels for {task}" if task else "several tasks"
        raise UajaxError(f"has {what}; choose with --task among {name_some(tasks, 10)}", path=root)
    return task, files_of(task)


def _task_of(file: Path, name: str, shards: set[str], plan: Plan) -> str:
    """A file's path without the parts that are named as shards usually are."""
    words = name.split("/")[: -1 if _is_numbered_shard(file, shards) else None]
    while words and (_SHARD.fullmatch(words[-1]) or (plan.is_old and _NUMBER.fullmatch(words[-1]))):
        words.pop()
    return "/".join(words) or "outcome"


def _are_shards(files: list[Path]) -> bool:
    """Whether no subject has labels in two of the files, as it would for two tasks."""
    subjects: list[int] = []
    for file in files:
        with open_parquet(file) as parquet:
            for column in parquet.read(["subject_id"]).columns:
                subjects += set(column.to_pylist())
    return len(subjects) == len(set(subjects))


def _is_numbered_shard(file: Path, shards: set[str]) -> bool:
    """Shards are named as the data's are, or counted; 30.parquet beside 90.parquet is a task."""
    stems = [other.stem for other in file.parent.glob("*.parquet")]
    if not file.stem.isdecimal() or file.parent.name in _PARTS or {*stems} <= shards:
        return bool(_NUMBER.fullmatch(file.stem))
    numbers = sorted(int(stem) for stem in stems if stem.isdecimal())
    return numbers[0] == 0 or numbers[-1] == len(numbers)


def _label_column(table: Table) -> str | None:
    present = [name for name in _LABEL_COLUMNS if name in table.columns]
    if not present:
        return None
    _require(table, "subject_id", "prediction_time")
    filled = [name for name in present if any(map(str.strip, table.texts(name).levels))]
    if len(filled) > 1:
        raise UajaxError(f"has labels in {' and '.join(filled)}; keep one", path=table.name)
    return (filled or present)[0]


def _parts(root: Path | None, events: Table, data: Dataset, plan: Plan) -> np.ndarray | None:
    """Each case's part, by the table of splits or else by the folder of its subject's shard."""
    if root and (root / _SPLITS_FILE).exists():
        table = load(root / _SPLITS_FILE, plan)
        _require(table, "subject_id", "split")
        if plan.piece:
            is_here = among(table.columns["subject_id"], events.columns["subject_id"])
            table = table.take(np.flatnonzero(is_here))
    else:
        files = [file for file, _ in events.shards]
        names = [_split_of(Path(file), root) for file in files]
        if not any(names):
            return None
        split = pa.chunked_array([pa.array(names).take(events.files(files))])
        table = replace(
            events, columns={"subject_id": events.columns["subject_id"], "split": split}
        )
    subject, split = (table.texts(name) for name in ("subject_id", "split"))
    rows = np.flatnonzero(subject.codes >= 0)

    def clash(code: int) -> str:
        return f"subject {subject.levels[code]} is in two splits; keep one"

    found = np.full(len(subject.levels), np.nan)
    one_each(
        table.only().take(rows), subject.codes[rows], split.codes[rows].astype(float), found, clash
    )
    known = [_PARTS.get(name, "") for name in (*split.levels, "")]
    of_subject = {name: known[int(code)] for name, code in zip(subject.levels, found, strict=True)}
    parts = np.array([of_subject.get(name, "") for name in data.subject_ids])
    if outside := np.sum(parts == ""):
        warn(f"{table.name}: {outside} cases are in none of {', '.join(_PARTS)}, and so in no part")
    plan.note(f"{table.name} gives the parts.")
    return parts


def _split_of(shard: Path, root: Path | None) -> str:
    """By its name or its folders: those within the dataset, or else the nearest two."""
    words = shard.with_suffix("").parts
    is_inside = root is not None and shard.is_relative_to(root)
    nearby = words[len(root.parts) :] if root and is_inside else words[-3:]
    return next((word for word in reversed(nearby) if word in _PARTS), "")


FORMAT = Format("meds", _claims, _read, sharding=Sharding(_events_of, lambda *_: "subject_id"))
