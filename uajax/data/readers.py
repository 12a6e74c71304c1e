"""The entry point of all readers."""

from pathlib import Path
from typing import Any

from uajax.data.dataset import Dataset, concatenate
from uajax.data.physionet import read_physionet
from uajax.data.yaib import read_yaib
from uajax.errors import UajaxError


def read(
    *paths: str | Path,
    task: str | None = None,
    labels: str | Path | bool = True,
    like: Any = None,
    **options: Any,
) -> Dataset:
    """Read PhysioNet 2012 archives, folders or single records into one dataset.

    Args:
        paths: the data.
        task: `mortality`, `short-stay`, `cardiac` or `surgery`.
        labels: the outcomes file; True to find it beside the data; False to read no labels.
    """
    if not paths:
        raise UajaxError("no data is given; name at least one file or folder")
    if Path(paths[0], "dyn.parquet").exists():
        return concatenate([read_yaib(Path(path), bool(labels)) for path in paths])
    task = task or (like or {}).get("options", {}).get("task", "mortality")
    outcomes = labels if isinstance(labels, bool) else Path(labels)
    return concatenate([read_physionet(Path(p), task=task, labels=outcomes) for p in paths])
