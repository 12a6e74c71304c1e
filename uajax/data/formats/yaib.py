"""Folders of Yet Another ICU Benchmark: the tables `dyn`, `sta` and `outc`."""

from dataclasses import replace
from pathlib import Path

from uajax.data.dataset import Dataset
from uajax.data.formats.contract import Format
from uajax.data.plan import Plan, Source
from uajax.data.tables.assembly import read_tables
from uajax.errors import warn


def _table(folder: Path, name: str) -> Path | None:
    files = (folder / f"{name}{suffix}" for suffix in (".parquet", ".csv", ".csv.gz"))
    return next((file for file in files if file.exists()), None)


def _claims(source: Source) -> bool:
    return isinstance(source, Path) and source.is_dir() and _table(source, "dyn") is not None


def _read(sources: list[Path], labels: Source | bool, static: list[Source], plan: Plan) -> Dataset:
    """Read TASK/COHORT, whose task is named by the folder above it."""
    (folder,) = sources
    task = folder.resolve().parent.name
    if plan.given.get("task") == task:
        del plan.given["task"], plan.options["task"]
    if labels is True:
        labels = _table(folder, "outc") or True
    if not (static := static or [*filter(None, [_table(folder, "sta")])]):
        warn(f"{folder}: has no sta table, so there are no static values")
    data = read_tables([*filter(None, [_table(folder, "dyn")])], labels, static, plan)
    is_named = data.task not in ("label", "outcome") or not task
    return replace(data, source=str(folder), task=data.task if is_named else task)


FORMAT = Format("yaib", _claims, _read)
