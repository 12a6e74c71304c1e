"""A plan as a file that people edit, with the names of the study's other files."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from uajax._runtime.files import write_atomically
from uajax.data.options import NAMED_ROLES, added, checked
from uajax.data.plan import Plan, Reading, Source
from uajax.data.text import decode
from uajax.errors import UajaxError, name_some

# What these options decide is written among the tables, and is to be edited there.
_OF_TABLES = {*(f"{role}_column" for role in NAMED_ROLES), "time_unit", "day_first", "decimal"}
_SECTIONS = {"files", "by_position", *Plan("", {}, None).to_json()}


class Files(NamedTuple):
    """The paths or data frames of one reading. `labels` may also be True or False."""

    data: list[Source]
    static: list[Source]
    labels: Source | bool
    dictionary: list[Source]


def is_plan(source: Source) -> bool:
    """Whether a source is named as a plan."""
    return isinstance(source, Path) and source.suffix.casefold() == ".json"


def completed(given: Files, named: Mapping[str, list[Path]], path: Path) -> Files:
    """With the plan's files for those not given. Its other tables belong to its own data alone."""
    data = named.get("data", [])
    if is_plan(given.data[0]):
        if not data:
            raise UajaxError("names no data; give it with --plan, beside DATA", path=path)
        given = given._replace(data=[*data, *given.data[1:]])
    places = {source.resolve() for source in given.data if isinstance(source, Path)}
    if not (data and places >= {file.resolve() for file in data}):
        return given
    is_open = isinstance(given.labels, bool) and named.get("labels")
    return Files(
        given.data,
        given.static or [*named.get("static", [])],
        named["labels"][0] if is_open else given.labels,
        given.dictionary or [*named.get("dictionary", [])],
    )


def save_plan(path: Path, reading: Reading, files: Mapping[str, Sequence[Path]]) -> None:
    """Write a plan with a line for each column and variable. Files are named from its folder."""
    if _holds_something_else(path):
        raise UajaxError("holds something other than a plan; give another name", path=path)
    relative = {
        role: [_from(path.parent, f) for f in paths] for role, paths in files.items() if paths
    }
    plan = {"files": relative, **reading}
    if plan.get("tables"):
        plan["options"] = {k: v for k, v in plan["options"].items() if k not in _OF_TABLES}
    plan["label"] = {k: v for k, v in plan.get("label", {}).items() if k != "classes"}
    write_atomically(path, _dumped(plan, "", "") + "\n")


def _holds_something_else(path: Path) -> bool:
    """A plan that an edit has broken may be written anew."""
    try:
        content = json.loads(decode(path.read_bytes())) if path.is_file() else {}
    except (ValueError, RecursionError):
        return False
    return not (isinstance(content, dict) and content.keys() <= _SECTIONS)


def _from(folder: Path, file: Path) -> str:
    """Links are kept where the file lies below the folder; `..` would not lead back through one."""
    if not Path(os.path.abspath(file)).is_relative_to(os.path.abspath(folder)):
        folder, file = folder.resolve(), file.resolve()
    return Path(os.path.relpath(file, folder)).as_posix()


def _dumped(value: object, key: str, indent: str, flat: bool = False) -> str:
    inner = indent + "  "
    if isinstance(value, dict) and value and not flat:
        are_flat = key in ("series", "static") and indent == "  "
        lines = [
            f"{_dumped(k, '', '')}: {_dumped(v, k, inner, are_flat)}" for k, v in value.items()
        ]
    elif key == "tables" and isinstance(value, list) and value and not flat:
        lines = [_dumped(table, "", inner) for table in value]
    else:
        return json.dumps(value, ensure_ascii=False)
    first, last = "{}" if isinstance(value, dict) else "[]"
    return f"{first}\n" + ",\n".join(inner + line for line in lines) + f"\n{indent}{last}"


def load_plan(path: Path) -> tuple[dict[str, Any], dict[str, list[Path]]]:
    """A plan, checked, and the files that it names."""
    try:
        plan = json.loads(decode(path.read_bytes()))
        if unknown := (plan.keys() - _SECTIONS) | (plan.get("files", {}).keys() - {*Files._fields}):
            raise UajaxError(f"it has {name_some(sorted(unknown))}")
        Plan("", {}, plan)
        files = {
            role: [path.parent / name for name in ([names] if isinstance(names, str) else names)]
            for role, names in plan.pop("files", {}).items()
        }
    except json.JSONDecodeError as error:
        message = f"is not JSON ({error.msg}); look for a missing or spare comma or quote"
        raise UajaxError(message, path=path, line=error.lineno) from error
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise UajaxError(
            f"is not a usable plan ({error}); mend it, or write one with inspect --save-plan",
            path=path,
        ) from error
    return plan, files


def table_options(plan: Reading) -> dict[str, Any]:
    """Options that were written into a plan by hand. Like flags, they overrule its tables."""
    return {name: value for name, value in plan.get("options", {}).items() if name in _OF_TABLES}


def laid_over(plan: Reading, like: Reading | None) -> Reading:
    """A run's plan with another's options and tables. Its variables keep their meaning."""
    if not like:
        return plan
    options = added(like.get("options", {}), checked(plan.get("options", {})))
    tables = [*plan.get("tables", ()), *like.get("tables", ())]
    return {**like, "options": options, "tables": tables}
