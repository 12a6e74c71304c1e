"""Training a sweep group by group, with a checkpoint for each."""

import hashlib
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from uajax._runtime.devices import writes_files
from uajax.core.checkpoints import Destination, Header, Resumable
from uajax.core.loop import Callback
from uajax.core.members import Members, join
from uajax.core.progress import Progress

TABLE, PLOT = "sweep.csv", "sweep.png"
# All that a sweep writes, and so all that overwriting one deletes.
SWEEP = Destination(
    "sweep", (TABLE, PLOT, "checkpoint-*.npz", "member-*/run.json", "member-*/weights-*.npz")
)


def train_groups(
    teams: Sequence[Members],
    description: object,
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

    def training_of(group: int, numbers: list[int]) -> Resumable:
        members = join([teams[number] for number in numbers])
        path = folder and folder / f"checkpoint-{group}.npz"
        return Resumable.open(members, path, header, resume=resume, difference=_difference)

    if resume:  # refuse before any group is trained; each copies its data, so none is kept
        for group, numbers in enumerate(groups.values()):
            training_of(group, numbers)
    elif writes_files() and folder:
        _clear(folder)
    for group, numbers in enumerate(groups.values()):
        if show:
            print(f"group {group + 1} of {len(groups)}: {len(numbers)} members", file=sys.stderr)
        training = training_of(group, numbers)
        done = training.train(callback=callback, show=show)
        for place, number in enumerate(numbers):
            yield number, done.select(np.flatnonzero(training.members.teams == place))


def _difference(saved: Header, header: Header) -> str | None:
    if saved.get("sweep") == header["sweep"]:
        return None
    return (
        "holds a sweep with another grid, other settings or other cases; resume with the same "
        "(only the epochs may rise)"
    )


def _clear(folder: Path) -> None:
    for file in SWEEP.files(folder):
        file.unlink()
        if file.parent != folder and not any(file.parent.iterdir()):
            file.parent.rmdir()


def _digest(teams: Sequence[Members], description: object) -> str:
    """First states count by their shapes only, since their values differ from device to device."""
    digest = hashlib.sha256(repr(description).encode())
    arrays: list[Any] = list({id(team.data): team.data for team in teams}.values())
    for team in teams:
        pace = (team.schedule.patience, team.schedule.batch_size)
        digest.update(repr((pace, jax.tree.map(np.shape, team.states))).encode())
        arrays += [team.splits, team.states.hyper, [jax.random.key_data(key) for key in team.keys]]
    for leaf in jax.tree.leaves(arrays):
        digest.update(np.ascontiguousarray(leaf).tobytes())
    return digest.hexdigest()
