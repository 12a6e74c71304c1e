"""The entry point of all readers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from uajax.data.dataset import Dataset, concatenate
from uajax.data.finishing import report_unmet
from uajax.data.plan import Reading, Source
from uajax.data.request import Given, Request, reporting_failure
from uajax.data.sharded.source import Shards


def read(
    *sources: Given,
    task: str | Sequence[str] | None = None,
    labels: Given | bool = True,
    static: Given | Sequence[Given] | None = None,
    like: Reading | None = None,
    **options: Any,
) -> Dataset:
    """Read tables, YAIB, MEDS, arrays or PhysioNet 2012, whichever it is; see docs/data.md.

    Args:
        sources: paths, data frames or Arrow tables, which are joined by id; or a plan's file.
        task: the label column, or several with commas; the MEDS task; or for PhysioNet
            `mortality` (the default), `short-stay`, `cardiac` or `surgery`.
        labels: the label table; True to find the labels in or beside the data; False for none.
        static: a table with one row for each case or subject, or a list of such tables.
        like: another dataset's `reading`: the plan by which these sources are read too.
        options: the command line's other flags for reading, with `_` for `-`: `plan`,
            `dictionary`, `id_column`, `time_column`, `keep`, `ignore`, `window` and so on.
    """
    request = Request.of(*sources, task=task, labels=labels, static=static, like=like, **options)
    with reporting_failure(request.files):
        return request.as_asked(_read_each(request))


def shards(source: str | Path, **options: Any) -> Shards:
    """Open data that is too large for memory, for `train`, `Run.predict` and `evaluate`.

    Args:
        source: a MEDS dataset, or a Parquet file or a folder of them, in which all rows of a case
            are in one file. See docs/hospitals.md.
        options: those of `read`.
    """
    from uajax.data.sharded.reader import Reader  # on use, since it brings Arrow with it

    return Shards(Reader(Request.of(source, **options)))


def _read_each(request: Request) -> Dataset:
    """Each format's sources in turn, by the plan of those before."""
    from uajax.data.formats import Format, recognise  # on use, since it brings Arrow with it

    sources, like = request.files.data, request.like
    jobs: dict[tuple[int, str], tuple[Format, list[Source]]] = {}
    for place, source in enumerate(sources):
        format = recognise(source, (like or {}).get("format"))
        key = (len(sources) if format.joins else place, format.name)
        jobs.setdefault(key, (format, []))[1].append(source)
    parts, plans = [], []
    for _, (format, together) in sorted(jobs.items()):
        plans.append(request.plan(format, together[0], like))
        parts.append(request.read(format, together, plans[-1]))
        like = parts[-1].reading
    data = concatenate(parts)
    report_unmet(plans, data.source)
    return replace(data, reading=parts[-1].reading)
