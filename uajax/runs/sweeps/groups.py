"""Training a sweep group by group, with a checkpoint for each."""

import hashlib
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from uajax._runtime.devices import writes_files
from uajax.errors import UajaxError, warn
from uajax.runs.sweeps.results import FILES
from uajax.training.checkpoints import read_checkpoint, write_checkpoint
from uajax.training.loop import Callback, train_members
from uajax.training.members import Members, join
from uajax.training.progress import Progress


def open_folder(out: str | Path | None, *, resume: bool, overwrite: bool) -> Path | None:
    """Refuse a folder that holds a sweep, unless told to go on with it or to replace it."""
    if resume and (overwrite or out is None):
        raise UajaxError("resuming needs the sweep's folder, and excludes overwriting it")
    if out is None:
        return None
    folder = Path(out)
    if folder.exists() and not folder.is_dir():
        raise UajaxError("is a file, and a sweep is a folder; choose another name", path=folder)
    if _files(folder) and not (resume or overwrite):
        raise UajaxError(
            "already holds a sweep; choose another folder, continue it with --resume, or replace "
            "it with --overwrite",
            path=folder,
        )
    if resume and not _files(folder):
        warn(f"{folder}: there is nothing to resume, so the sweep starts anew")
    return folder


def _files(folder: Path) -> list[Path]:
    return [file for pattern in FILES for file in folder.glob(pattern)]


def train_groups(
    teams: Sequence[Members],
    description: Any,
    folder: Path | None,
    *,
    resume: bool,
    callback: Callback | None,
    show: bool,
) -> Iterator[tuple[int, Progress]]:
    """Each team's number and its progress, as its group finishes.

    A checkpoint is taken up only if it has the same `description`, cases, keys and first states.
    """
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for number, team in enumerate(teams):
        groups[team.signature].append(number)
    header = {"sweep": _digest(teams, description) if folder else None}
    paths = [folder and folder / f"checkpoint-{group}.npz" for group in range(len(groups))]
    saved = [read_checkpoint(path) if path and resume else None for path in paths]
    if any(
        checkpoint and checkpoint.header.get("sweep") != header["sweep"] for checkpoint in saved
    ):
        raise UajaxError(
            "holds a sweep with another grid, other settings or other cases; resume with the "
            "same (only the epochs may rise), or start again with --overwrite",
            path=folder,
        )
    writes = writes_files() and folder is not None
    if writes and folder and not resume:
        _clear(folder)

    def after_epoch(path: Path | None, now: Progress) -> bool | None:
        if writes and path:
            write_checkpoint(path, header, now)
        return callback and callback(now)

    for group, numbers in enumerate(groups.values()):
        members, checkpoint = join([teams[number] for number in numbers]), saved[group]
        start = checkpoint and checkpoint.restore(Progress.start(members.states))
        if start and start.epoch > members.schedule.epochs:
            raise UajaxError(f"has {start.epoch} epochs already; ask for no fewer", path=folder)
        if show:
            print(f"group {group + 1} of {len(groups)}: {len(numbers)} members", file=sys.stderr)
        done = train_members(members, start, callback=partial(after_epoch, paths[group]), show=show)
        for place, number in enumerate(numbers):
            yield number, done.select(np.flatnonzero(members.teams == place))


def _clear(folder: Path) -> None:
    for file in _files(folder):
        file.unlink()
        if file.parent != folder and not any(file.parent.iterdir()):
            file.parent.rmdir()


def _digest(teams: Sequence[Members], description: Any) -> str:
    """First states count by their shapes only, since their values differ from device to device."""
    digest = hashlib.sha256(repr(description).encode())
    arrays: list[Any] = list({id(team.data): team.data for team in teams}.values())
    for team in teams:
        digest.update(repr((team.schedule[1:], jax.tree.map(np.shape, team.states))).encode())
        arrays += [team.splits, team.states.hyper, [jax.random.key_data(key) for key in team.keys]]
    for leaf in jax.tree.leaves(arrays):
        digest.update(np.ascontiguousarray(leaf).tobytes())
    return digest.hexdigest()
