"""Folders of Yet Another ICU Benchmark: the tables `dyn`, `sta` and `outc`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from uajax.data.dataset import Dataset
from uajax.data.formats import yaib_table
from uajax.data.options import Options
from uajax.data.tables.assembly import read_tables
from uajax.errors import warn


def read_yaib(folder: Path, labels: Any, static: Any, options: Options) -> Dataset:
    """Read TASK/COHORT, whose task is named by the folder above it."""
    task = folder.resolve().parent.name
    if options.given.get("task") == task:
        del options.given["task"], options.kept["task"]
    if labels is True:
        labels = yaib_table(folder, "outc") or True
    if static is None and (static := yaib_table(folder, "sta")) is None:
        warn(f"{folder}: has no sta table, so there are no static values")
    data = read_tables([yaib_table(folder, "dyn")], labels, static, options)
    is_named = data.task not in ("label", "outcome") or not task
    return replace(data, source=str(folder), task=data.task if is_named else task)
