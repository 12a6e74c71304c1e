"""NPZ files, and the folders of `.npy` files that the paper's code reads."""

import re
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from uajax.data.arrays import from_arrays
from uajax.data.dataset import Dataset, concatenate
from uajax.data.finishing import conform
from uajax.data.formats.contract import OF_EVERY_FORMAT, Format
from uajax.data.labels import positive_class
from uajax.data.plan import Plan, Source
from uajax.errors import UajaxError, name_some, warn

_Arrays = dict[str, np.ndarray]
_PARTS = {"train": "train", "val": "validation", "valid": "validation", "validation": "validation"}
_PARTS |= {"eval": "test", "test": "test"}
_PART = "|".join(_PARTS)
_KEY = re.compile(
    rf"(?:(?P<task>.+)_(?=(?:{_PART})_))?(?:(?P<before>{_PART})_)?"
    rf"(?P<role>x|y|ids|subjects|times|errors|variables)(?:_(?P<after>{_PART}))?",
    re.IGNORECASE,
)


def _claims(source: Source) -> bool:
    if isinstance(source, Path) and source.is_dir():
        return any(source.glob("*.npy"))
    return isinstance(source, Path) and source.suffix.casefold() in (".npz", ".npy")


def _read(sources: list[Path], labels: Source | bool, static: list[Source], plan: Plan) -> Dataset:
    """Read arrays named x, y and so on, or [TASK_]PART_x, or x_PART."""
    (path,) = sources
    if static or not isinstance(labels, bool):
        raise UajaxError("takes no such static or label table; leave it out", path=path)
    tasks = _by_task(_load(path), path)
    saved = plan.saved.get("task")
    task: str = plan.given.get("task", saved if saved in tasks else "")
    if task not in tasks and (len(tasks) > 1 or (task and "" not in tasks)):
        raise UajaxError(f"choose with --task among {name_some(tasks, 10)}", path=path)
    if task := task or next(iter(tasks)):
        plan.options["task"] = task
    parts = []
    for part, arrays in (tasks.get(task) or tasks[""]).items():
        x, y = arrays.pop("x"), arrays.pop("y", None)
        # Row numbers alone would make the cases of two files look like the same people.
        prefix = part or (path.resolve().name if path.is_dir() else path.stem)
        ids = arrays.pop("ids", [f"{prefix}-{row}" for row in range(len(np.atleast_1d(x)))])
        data = from_arrays(
            x,
            y if labels else None,
            ids=ids,
            per_step=plan.options.get("per_step"),
            task=f"task {task}" if task.isdigit() else task or "outcome",
            source=f"{path} ({part})" if part else str(path),
            **arrays,  # type: ignore[arg-type]
        )
        parts.append(replace(data, parts=np.full(len(data), part)) if part else data)
    if len({len(part.variables) for part in parts}) > 1:
        raise UajaxError("its parts differ in their number of variables; check them", path=path)
    order = ["train", "validation", "test", ""]
    parts.sort(key=lambda data: order.index("" if data.parts is None else data.parts[0]))
    data = replace(concatenate(parts), source=str(path))
    if plan.is_first and len(data.classes) == 2 and not positive_class(*data.classes):
        message = f"y is {' or '.join(data.classes)}; write 1 for the event, and 0 for the other"
        raise UajaxError(message, path=path)
    return conform(data, plan)


def _by_task(found: _Arrays, path: Path) -> dict[str, dict[str, _Arrays]]:
    """The arrays by task, part and role. Times and variables with no part belong to all."""
    keys = {}
    for key in filter(None, map(_KEY.fullmatch, found)):
        part = (key["before"] or key["after"] or "").lower()
        keys[key["task"] or "", part, key["role"].lower()] = key.string
    shared = {role: keys["", "", role] for role in ("times", "variables") if ("", "", role) in keys}
    tasks: dict[str, dict[str, _Arrays]] = {}
    used = set(shared.values())
    for (task, part, role), name in keys.items():
        if (task, part, "x") in keys:
            start = {role: found[name] for role, name in shared.items()}
            arrays = tasks.setdefault(task, {}).setdefault(_PARTS.get(part, ""), start)
            arrays[role] = found[name]
            used.add(name)
    if not tasks:
        raise UajaxError(
            f"has no array named x among {name_some(found, 10)}; save the inputs as x, and the "
            "labels as y",
            path=path,
        )
    if unused := [name for name in found if name not in used]:
        warn(f"{path}: left out {len(unused)} arrays that belong to no x ({name_some(unused)})")
    return tasks


def _load(path: Path) -> _Arrays:
    arrays = {}
    for file in sorted(path.glob("*.npy")) if path.is_dir() else [path]:
        try:
            with file.open("rb") as stream:
                loaded = np.load(stream, allow_pickle=False)
                if isinstance(loaded, np.ndarray):
                    arrays[file.stem if path.is_dir() else "x"] = loaded
                else:
                    arrays |= {name: loaded[name] for name in loaded.files}
        except (ValueError, EOFError, OSError, zipfile.BadZipFile, zlib.error) as error:
            raise UajaxError(
                "is damaged or holds Python objects, which are never loaded; save plain arrays "
                "of numbers or text, padded with NaN",
                path=file,
            ) from error
    return arrays


FORMAT = Format("arrays", _claims, _read, options=(*OF_EVERY_FORMAT, "per_step"))
