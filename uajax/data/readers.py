"""The entry point of all readers."""

from pathlib import Path

from uajax.data.dataset import Dataset, concatenate
from uajax.data.physionet import read_physionet
from uajax.errors import UajaxError


def read(*paths: str | Path, task: str = "mortality", labels: str | Path | bool = True) -> Dataset:
    """Read PhysioNet 2012 archives, folders or single records into one dataset.

    Args:
        paths: the data.
        task: `mortality`, `short-stay`, `cardiac` or `surgery`.
        labels: the outcomes file; True to find it beside the data; False to read no labels.
    """
    if not paths:
        raise UajaxError("no data is given; name at least one file or folder")
    outcomes = labels if isinstance(labels, bool) else Path(labels)
    return concatenate([read_physionet(Path(p), task=task, labels=outcomes) for p in paths])
