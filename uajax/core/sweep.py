"""The points of a grid, trained in as few compiled programs as their shapes allow."""

import math
import sys
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from uajax.core.checkpoints import Header, Resumable, fingerprint
from uajax.core.members import Members, join
from uajax.core.progress import Callback, Progress
from uajax.errors import UajaxError

MAX_MEMBERS = 1000
# Values by name. They are of any type, such as a number, an optimiser or a model's field.
Point: TypeAlias = dict[str, Any]
Grid: TypeAlias = Mapping[str, Iterable[object]] | Sequence[Mapping[str, object]]


def points(grid: Grid, names: Collection[str], folds: int, has_validation: bool) -> list[Point]:
    """Every combination of the values and, if there are several, of the folds.

    Several grids in a list give their points in turn, and there one value needs no list.
    """
    if not isinstance(folds, int) or folds < 1 or (folds > 1 and has_validation):
        raise UajaxError(
            "folds must be a whole number, and 1 if you give your own validation cases"
        )
    if isinstance(grid, Mapping):
        grids = [_axes(grid, names)]
    elif isinstance(grid, Sequence) and grid and all(isinstance(part, Mapping) for part in grid):
        listed = [{k: v if _is_list(v) else [v] for k, v in part.items()} for part in grid]
        grids = [_axes(part, names) for part in listed]
    else:
        raise UajaxError(
            "the grid must name what it varies; write grid={'penalty': [1, 10]}, or a list of such "
            "dictionaries"
        )
    if folds > 1:
        grids = [{**axes, "fold": list(range(folds))} for axes in grids]
    if (count := sum(math.prod(map(len, axes.values())) for axes in grids)) > MAX_MEMBERS:
        raise UajaxError(f"the grid has {count} members; split it into parts of {MAX_MEMBERS}")
    for name, values in (axis for axes in grids for axis in axes.items()):
        if not values or any(values.count(value) > 1 for value in values):
            raise UajaxError(f"the grid's {name} must have at least one value, and none twice")
    return [
        dict(zip(axes, values, strict=True)) for axes in grids for values in product(*axes.values())
    ]


def _axes(grid: Mapping[str, Any], names: Collection[str]) -> dict[str, list[object]]:
    axes = {}
    for name, values in grid.items():
        if name not in names:
            raise UajaxError(f"{name!r} cannot be swept; choose from {', '.join(sorted(names))}")
        if not _is_list(values):
            raise UajaxError(f"the grid's {name} is {values!r}; give a list of values")
        axes[name] = [v.item() if getattr(v, "shape", None) == () else v for v in values]
    return axes


def _is_list(values: object) -> bool:
    is_one = isinstance(values, str) or hasattr(values, "_fields")  # an optimiser is a named tuple
    return isinstance(values, Iterable) and not is_one and getattr(values, "shape", None) != ()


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
    header = {"sweep": fingerprint(teams, description) if folder else None}

    def training_of(group: int, numbers: list[int]) -> Resumable:
        members = join([teams[number] for number in numbers])
        path = folder and folder / f"checkpoint-{group}.npz"
        return Resumable.open(members, path, header, resume=resume, difference=_difference)

    if resume:  # refuse before any group is trained; each copies its data, so none is kept
        for group, numbers in enumerate(groups.values()):
            training_of(group, numbers)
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
