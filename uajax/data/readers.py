"""The entry point of all readers."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from uajax.data.dataset import Dataset, concatenate
from uajax.data.finishing import finish, report_unmet
from uajax.data.formats import recognise
from uajax.data.formats.arrays import read_arrays
from uajax.data.formats.physionet import TASKS, read_physionet
from uajax.data.options import Options
from uajax.errors import UajaxError, name_some, warn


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
    if not sources:
        raise UajaxError("no data is given; name at least one file or folder")
    given = {"task": task, **options}
    items = [_as_path(source) for source in sources]
    labels, static = True if labels is None else _as_path(labels), _as_path(static)
    try:
        formats = [recognise(item) for item in items]
        pairs = list(zip(items, formats, strict=True))
        jobs = [([item], Options(kind, given, like)) for item, kind in pairs if kind != "table"]
        if tables := [item for item, kind in pairs if kind == "table"]:
            jobs.append((tables, Options("table", given, like)))
        parts = [finish(_read(own, labels, static, told), told) for own, told in jobs]
    except OSError as error:
        raise UajaxError(
            f"cannot be read ({error.strerror or error}); check the path and its permissions",
            path=error.filename,
        ) from error
    data = concatenate(parts)
    report_unmet([told for _, told in jobs], data.source)
    return data


def _as_path(source: Any) -> Any:
    return Path(source) if isinstance(source, str | os.PathLike) else source


def _read(sources: list[Any], labels: Any, static: Any, options: Options) -> Dataset:
    # The readers of tables are imported on use, since they bring pandas and Arrow with them.
    if options.format == "table":
        from uajax.data.tables.assembly import read_tables

        return read_tables(sources, labels, static, options)
    (source,) = sources
    if options.format == "yaib":
        from uajax.data.formats.yaib import read_yaib

        return read_yaib(source, labels, static, options)
    if options.format == "meds":
        from uajax.data.formats.meds import read_meds

        return read_meds(source, labels, static, options)
    is_arrays = options.format == "arrays"
    if static is not None or not isinstance(labels, bool if is_arrays else bool | Path):
        raise UajaxError("takes no such static or label table; leave it out", path=source)
    used = {"task", "window", "ignore", *(["per_step"] if is_arrays else [])}
    if unused := sorted(options.given.keys() - used):
        warn(f"{source}: is not a table, so {name_some(unused, 10)} has no effect")
        for name in unused:
            del options.given[name], options.kept[name]
    if is_arrays:
        return read_arrays(source, labels, options)
    saved = options.saved.get("task")
    task = options.given.get("task", saved if saved in TASKS else TASKS[0])
    data = read_physionet(source, task=task, labels=labels)
    # In a table these would look like numbers.
    options.kept |= {"task": task, "categorical": ["Gender", "ICUType"]}
    options.note(f"{source}: PhysioNet 2012 records, in which -1 is unknown.")
    return data
