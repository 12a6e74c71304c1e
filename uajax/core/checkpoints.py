"""The one way to resume: a file with the progress after the last epoch, and what it was of."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from uajax._runtime import archives
from uajax._runtime.devices import writes_files
from uajax._runtime.files import write_atomically
from uajax.core.loop import Hook, Recipe
from uajax.core.members import Members
from uajax.core.progress import Callback, Progress
from uajax.errors import UajaxError

Header = dict[str, Any]
REMEDY = "start again with --overwrite"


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
            leaves = jax.tree.leaves_with_path(progress)
            write_checkpoint(self.path, self.header, {_name(place): leaf for place, leaf in leaves})

    def train(
        self,
        *,
        callback: Callback | None,
        show: bool,
        hook: Hook | None = None,
        check: Callable[[Progress], None] = lambda progress: None,
    ) -> Progress:
        """`Members.train`. An epoch at which `check` raises is not written."""

        def after_epoch(now: Progress) -> bool | None:
            check(now)
            self.write(now)
            return callback and callback(now)

        return self.members.train(self.start, callback=after_epoch, hook=hook, show=show)


def write_checkpoint(path: Path, header: Header, arrays: dict[str, np.ndarray]) -> None:
    """Replace the file in one step."""
    text = json.dumps({"format_version": archives.FORMAT_VERSION, **header})
    write_atomically(path, archives.pack({"header": np.frombuffer(text.encode(), "u1"), **arrays}))


def read_checkpoint(path: Path) -> tuple[Header, dict[str, np.ndarray]]:
    """A checkpoint's header, and its arrays by name."""
    with archives.reporting_damage(path, REMEDY):
        arrays = archives.unpack(path.read_bytes())
        header = json.loads(arrays.pop("header").tobytes())
        archives.check_version(header, path)
        return header, arrays


def fingerprint(teams: Sequence[Members], description: object) -> str:
    """What tells a training from any other, but for its number of epochs.

    First states count by their shapes only, since their values differ from device to device.
    """
    digest = hashlib.sha256(repr(description).encode())
    arrays: list[PyTree] = list({id(team.data): team.data for team in teams}.values())
    for team in teams:
        pace = (team.schedule.patience, team.schedule.batch_size)
        digest.update(repr((pace, jax.tree.map(np.shape, team.states))).encode())
        arrays += [team.splits, team.states.hyper, [jax.random.key_data(key) for key in team.keys]]
    for leaf in jax.tree.leaves(arrays):
        digest.update(np.ascontiguousarray(leaf).tobytes())
    return digest.hexdigest()


def describe(recipe: Recipe) -> list[str]:
    """A recipe without the addresses of its functions, which change from process to process."""
    objective = recipe.objective
    parts = (objective.model, recipe.optimizer, *objective[1:-1], *objective.faults)
    texts = (getattr(part, "__name__", str(part)) for part in (*parts, recipe.averaging))
    return [re.sub(r" at 0x[0-9a-f]+", "", text, flags=re.IGNORECASE) for text in texts]


def _name(place: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(place, simple=True, separator="/")
