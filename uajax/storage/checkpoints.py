"""Training's progress after an epoch, in one file, so that it can be resumed exactly."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from uajax.errors import UajaxError
from uajax.files import write_atomically
from uajax.storage import layout
from uajax.training import Progress

_REMEDY = "start again with --overwrite"


class Checkpoint(NamedTuple):
    """A checkpoint as read: where from, what it was trained with, and its arrays by name."""

    path: Path
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def restore(self, like: Progress) -> Progress:
        """The saved progress, in the structure of a fresh one."""
        with layout.reporting_damage(self.path, _REMEDY):
            return jax.tree.map_with_path(lambda place, _: self.arrays[_name(place)], like)


def _name(place: Any) -> str:
    return jax.tree_util.keystr(place, simple=True, separator="/")


def write_checkpoint(path: Path, header: dict[str, Any], progress: Progress) -> None:
    """Replace the checkpoint at `path` in one step."""
    arrays = {_name(place): leaf for place, leaf in jax.tree.leaves_with_path(progress)}
    text = json.dumps({"format_version": layout.FORMAT_VERSION, **header})
    write_atomically(path, layout.pack({"header": np.frombuffer(text.encode(), "u1"), **arrays}))


def read_checkpoint(path: Path) -> Checkpoint | None:
    """The checkpoint at `path`, or None if training was killed before it wrote one."""
    if not path.is_file():
        if (path.parent / layout.MANIFEST).exists():
            raise UajaxError(f"is missing, so the run cannot go on; {_REMEDY}", path=path)
        return None
    with layout.reporting_damage(path, _REMEDY):
        arrays = layout.unpack(path.read_bytes())
        header = json.loads(arrays.pop("header").tobytes())
        layout.check_version(header, path)
        return Checkpoint(path, header, arrays)
