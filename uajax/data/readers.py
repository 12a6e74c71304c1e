"""The entry point of all readers."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from uajax.data.dataset import Dataset, concatenate
from uajax.data.finishing import finish, report_unmet
from uajax.data.options import checked
from uajax.data.plan import Plan
from uajax.data.plan_files import Files, completed, is_plan, laid_over, load_plan, table_options
from uajax.data.sharded.source import Shards
from uajax.errors import UajaxError, name_some, warn

if TYPE_CHECKING:
    from uajax.data.formats.contract import Format

# To pass over one of these would give other values or cases than were asked for.
_OF_TABLES_ALONE = (
    "duration",
    "missing",
    "categorical",
    "min_stay",
    "prediction_column",
    "error_column",
)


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


class Request(NamedTuple):
    """The arguments of `read`, checked, and with what a plan's file adds to them."""

    files: Files
    given: dict[str, Any]
    like: Mapping[str, Any] | None
    is_labelled: bool
    keeps_all: bool  # as in `Plan`; so it is for later data without labels, and if asked for

    @classmethod
    def of(
        cls,
        *sources: Any,
        labels: Any = True,
        static: Any = None,
        like: Mapping[str, Any] | None = None,
        plan: Any = None,
        dictionary: Any = None,
        keeps_all: bool = False,
        **options: Any,
    ) -> "Request":
        """From those arguments."""
        if not sources:
            raise UajaxError("no data is given; name at least one file or folder")
        given, own_labels = checked(options), True if labels is None else _as_path(labels)
        files = Files(_as_paths(sources), _as_paths(static), own_labels, _as_paths(dictionary))
        if plan_file := files.data[0] if is_plan(files.data[0]) else _as_path(plan):
            with reporting_failure(files):
                plan, own = load_plan(plan_file)
            like, given = laid_over(plan, like), checked(table_options(plan)) | given
            files = completed(files, own, plan_file)
        is_labelled = labels is not False
        return cls(files, given, like, is_labelled, bool(like) and (keeps_all or not is_labelled))

    def as_asked(self, data: Dataset) -> Dataset:
        """A label table may have been read for its prediction times alone."""
        return data if self.is_labelled else replace(data, labels=None, timed=None, durations=None)


@contextmanager
def reporting_failure(files: Files) -> Iterator[None]:
    """Around the reading of these files."""
    try:
        yield
    except OSError as error:
        raise UajaxError(
            f"cannot be read ({error.strerror or error}); check the path and its permissions",
            path=error.filename,
        ) from error
    except MemoryError as error:
        names = name_some(source for source in files.data if isinstance(source, Path))
        message = "does not fit in memory; give fewer cases at a time"
        raise UajaxError(message, path=names or "the data") from error


def _read_each(request: Request) -> Dataset:
    """Each format's sources in turn, by the plan of those before."""
    from uajax.data.formats import recognise  # on use, since it brings Arrow with it

    files, given, like = request.files, request.given, request.like
    jobs: dict[tuple[int, str], tuple[Format, list[Any]]] = {}
    for place, source in enumerate(files.data):
        format = recognise(source, (like or {}).get("format"))
        key = (len(files.data) if format.joins else place, format.name)
        jobs.setdefault(key, (format, []))[1].append(source)
    parts, plans = [], []
    for _, (format, own) in sorted(jobs.items()):
        asked = [*given, *(["dictionary"] if files.dictionary else [])]
        unused = [name for name in asked if format.options and name not in format.options]
        if needed := [name for name in unused if name in _OF_TABLES_ALONE]:
            message = f"is not a table; --{needed[0].replace('_', '-')} is read from tables"
            raise UajaxError(f"{message}, so leave it out, or convert the data", path=str(own[0]))
        if unused:
            warn(f"{own[0]}: is not a table, so {name_some(sorted(unused), 10)} has no effect")
        plan = Plan(format.name, {k: v for k, v in given.items() if k not in unused}, like)
        plan.dictionaries, plan.keeps_all = list(files.dictionary), request.keeps_all
        parts.append(finish(format.read(own, files.labels, files.static, plan), plan))
        plans.append(plan)
        like = parts[-1].reading
    data = concatenate(parts)
    report_unmet(plans, data.source)
    return replace(data, reading=parts[-1].reading)


def _as_path(source: Any) -> Any:
    return Path(source) if isinstance(source, str | os.PathLike) else source


def _as_paths(sources: Any) -> list[Any]:
    several = sources if isinstance(sources, list | tuple) else [] if sources is None else [sources]
    return [_as_path(source) for source in several]
