"""Training's progress after an epoch, in one file, so that it can be resumed exactly."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from uajax._runtime import archives
from uajax._runtime.files import write_atomically
from uajax.training.progress import Progress

_REMEDY = "start again with --overwrite"


class Checkpoint(NamedTuple):
    """A checkpoint as read: where from, what it was trained with, and its arrays by name."""

    path: Path
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def restore(self, like: Progress) -> Progress:
        """The saved progress, in the structure of a fresh one."""
        with archives.reporting_damage(self.path, _REMEDY):
            return jax.tree.map_with_path(lambda place, _: self.arrays[_name(place)], like)


def _name(place: Any) -> str:
    return jax.tree_util.keystr(place, simple=True, separator="/")


def write_checkpoint(path: Path, header: dict[str, Any], progress: Progress) -> None:
    """Replace the checkpoint at `path` in one step."""
    arrays = {_name(place): leaf for place, leaf in jax.tree.leaves_with_path(progress)}
    text = json.dumps({"format_version": archives.FORMAT_VERSION, **header})
    write_atomically(path, archives.pack({"header": np.frombuffer(text.encode(), "u1"), **arrays}))


def read_checkpoint(path: Path) -> Checkpoint | None:
    """The checkpoint at `path`, or None if training was killed before it wrote one."""
    if not path.is_file():
        return None
    with archives.reporting_damage(path, _REMEDY):
        arrays = archives.unpack(path.read_bytes())
        header = json.loads(arrays.pop("header").tobytes())
        archives.check_version(header, path)
        return Checkpoint(path, header, arrays)
