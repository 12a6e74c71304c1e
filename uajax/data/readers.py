"""The entry point of all readers."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uajax.data.dataset import Dataset, concatenate
from uajax.data.finishing import finish, report_unmet
from uajax.data.options import Options
from uajax.errors import UajaxError, name_some, warn

if TYPE_CHECKING:
    from uajax.data.formats.contract import Format


def read(
    *sources: Any,
    task: str | Sequence[str] | None = None,
    labels: Any = True,
    static: Any = None,
    like: Mapping[str, Any] | None = None,
    **options: Any,
) -> Dataset:
    """Read tables, YAIB, MEDS, arrays or PhysioNet 2012, whichever it is; see docs/data.md.

    Args:
        sources: paths, pandas data frames or Arrow tables. Tables are joined by id.
        task: the label column, or several with commas; the MEDS task; or for PhysioNet
            `mortality` (the default), `short-stay`, `cardiac` or `surgery`.
        labels: the label table; True to find the labels in or beside the data; False for none.
        static: a table with one row for each case or subject.
        like: another dataset's `reading`, whose options are defaults where they apply.
        options: `id_column`, `subject_column`, `time_column`, `variable_column`, `value_column`,
            `start_column`, `time_unit`, `day_first`, `decimal`, `ignore`, `categorical`,
            `per_step`, `window` and `max_gap`.
    """
    from uajax.data.formats import recognise  # on use, since it brings Arrow

    if not sources:
        raise UajaxError("no data is given; name at least one file or folder")
    given = {"task": task, **options}
    labels, static = True if labels is None else _as_path(labels), _as_path(static)
    try:
        jobs: dict[tuple[int, str], tuple[Format, list[Any]]] = {}
        for place, source in enumerate(map(_as_path, sources)):
            format = recognise(source)
            key = (len(sources) if format.joins else place, format.name)
            jobs.setdefault(key, (format, []))[1].append(source)
        parts, readings = [], []
        for _, (format, own) in sorted(jobs.items()):
            readings.append(told := Options(format.name, _usable(given, format, own[0]), like))
            parts.append(finish(format.read(own, labels, static, told), told))
    except OSError as error:
        raise UajaxError(
            f"cannot be read ({error.strerror or error}); check the path and its permissions",
            path=error.filename,
        ) from error
    data = concatenate(parts)
    report_unmet(readings, data.source)
    return data


def _as_path(source: Any) -> Any:
    return Path(source) if isinstance(source, str | os.PathLike) else source


def _usable(given: Mapping[str, Any], format: "Format", source: Any) -> dict[str, Any]:
    """The options that a format can use. Warns of the others."""
    given = Options(format.name, given, None).given
    if format.options is not None and (unused := sorted(given.keys() - {*format.options})):
        warn(f"{source}: is not a table, so {name_some(unused, 10)} has no effect")
        return {name: value for name, value in given.items() if name not in unused}
    return dict(given)
