"""The one way to resume: a file with the progress after the last epoch, and what it was of."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from uajax._runtime import archives
from uajax._runtime.devices import writes_files
from uajax._runtime.files import write_atomically
from uajax.core.loop import Callback
from uajax.core.members import Members
from uajax.core.progress import Progress
from uajax.errors import UajaxError, warn

Header = dict[str, Any]
REMEDY = "start again with --overwrite"


class Destination(NamedTuple):
    """What a folder receives, "run" or "sweep", and the patterns of its files."""

    noun: str
    patterns: tuple[str, ...]

    def files(self, folder: Path) -> list[Path]:
        """Those that the folder holds."""
        return [file for pattern in self.patterns for file in folder.glob(pattern)]

    def check(self, folder: Path, *, may_hold: bool) -> None:
        """Refuse a file, and a folder that holds a result unless it may. Other files are fine."""
        if folder.exists() and not folder.is_dir():
            message = f"is a file, and a {self.noun} is a folder; choose another name"
            raise UajaxError(message, path=folder)
        if not may_hold and self.files(folder):
            raise UajaxError(
                f"already holds a {self.noun}; choose another folder, continue it with --resume, "
                "or replace it with --overwrite",
                path=folder,
            )

    def open(self, out: str | Path | None, *, resume: bool, overwrite: bool) -> Path | None:
        """The folder to train into, if there is one."""
        if resume and (overwrite or out is None):
            raise UajaxError(
                f"resuming needs the {self.noun}'s folder, and excludes overwriting it"
            )
        if out is None:
            return None
        self.check(folder := Path(out), may_hold=resume or overwrite)
        if resume and not self.files(folder):
            warn(f"{folder}: there is nothing to resume, so the {self.noun} starts anew")
        return folder


class Resumable(NamedTuple):
    """Members whose progress goes to `path` after each epoch, with a `header` that tells this
    training from any other."""

    members: Members
    start: Progress
    path: Path | None
    header: Header

    @classmethod
    def open(
        cls,
        members: Members,
        path: Path | None,
        header: Header,
        *,
        resume: bool,
        difference: Callable[[Header, Header], str | None],
    ) -> "Resumable":
        """Start afresh or, to `resume`, from the checkpoint if there is one. Nothing is written.

        `difference(saved, header)` says why the checkpoint is another training's, if it is.
        """
        start = Progress.start(members.states)
        if resume and path is not None and path.is_file():
            saved, arrays = read_checkpoint(path)
            if cause := difference(saved, header):
                raise UajaxError(f"{cause}, or {REMEDY}", path=path.parent)
            with archives.reporting_damage(path, REMEDY):
                start = jax.tree.map_with_path(
                    lambda place, like: archives.as_type(arrays[_name(place)], like.dtype), start
                )
            if start.epoch > members.schedule.epochs:
                message = f"has {start.epoch} epochs already; ask for no fewer"
                raise UajaxError(message, path=path.parent)
        return cls(members, start, path if writes_files() else None, header)

    def write(self, progress: Progress) -> None:
        """Replace the checkpoint in one step."""
        if self.path is not None:
            text = json.dumps({"format_version": archives.FORMAT_VERSION, **self.header})
            arrays = {_name(place): leaf for place, leaf in jax.tree.leaves_with_path(progress)}
            arrays = {"header": np.frombuffer(text.encode(), "u1"), **arrays}
            write_atomically(self.path, archives.pack(arrays))

    def train(
        self,
        *,
        callback: Callback | None,
        show: bool,
        check: Callable[[Progress], None] = lambda progress: None,
    ) -> Progress:
        """`Members.train`. An epoch at which `check` raises is not written."""

        def after_epoch(now: Progress) -> bool | None:
            check(now)
            self.write(now)
            return callback and callback(now)

        return self.members.train(self.start, callback=after_epoch, show=show)


def read_checkpoint(path: Path) -> tuple[Header, dict[str, np.ndarray]]:
    """A checkpoint's header, and its arrays by name."""
    with archives.reporting_damage(path, REMEDY):
        arrays = archives.unpack(path.read_bytes())
        header = json.loads(arrays.pop("header").tobytes())
        archives.check_version(header, path)
        return header, arrays


def _name(place: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(place, simple=True, separator="/")
