"""What a reading is asked for: its files, its options and the plan that it follows."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from uajax.data.dataset import Dataset
from uajax.data.finishing import finish
from uajax.data.options import checked
from uajax.data.plan import Plan, Reading, Source
from uajax.data.plan_files import Files, completed, is_plan, laid_over, load_plan, table_options
from uajax.errors import UajaxError, name_some, warn

if TYPE_CHECKING:
    from uajax.data.formats.contract import Format

Given = str | Source  # a path may be given as text
# To pass over one of these would give other values or cases than were asked for.
_OF_TABLES_ALONE = (
    "duration",
    "missing",
    "categorical",
    "min_stay",
    "prediction_column",
    "error_column",
)


class Request(NamedTuple):
    """The arguments of `read`, checked, and with what a plan's file adds to them.

    Attributes:
        keeps_all: as in `Plan`. Later data is read so if it has no labels, or if that is asked for.
    """

    files: Files
    given: dict[str, Any]
    like: Reading | None
    is_labelled: bool
    keeps_all: bool

    @classmethod
    def of(
        cls,
        *sources: Given,
        labels: Given | bool | None = True,
        static: Given | Sequence[Given] | None = None,
        like: Reading | None = None,
        plan: str | Path | None = None,
        dictionary: Given | Sequence[Given] | None = None,
        keeps_all: bool = False,
        **options: Any,
    ) -> "Request":
        """From those arguments."""
        if not sources:
            raise UajaxError("no data is given; name at least one file or folder")
        given, is_labelled = checked(options), labels is not False
        table = True if labels is None else labels if isinstance(labels, bool) else _source(labels)
        files = Files(_sources(sources), _sources(static), table, _sources(dictionary))
        first = files.data[0]
        if plan_file := first if isinstance(first, Path) and is_plan(first) else plan:
            with reporting_failure(files):
                stored, named_files = load_plan(Path(plan_file))
            like, given = laid_over(stored, like), checked(table_options(stored)) | given
            files = completed(files, named_files, Path(plan_file))
        return cls(files, given, like, is_labelled, bool(like) and (keeps_all or not is_labelled))

    def plan(self, format: "Format", source: Source, like: Reading | None) -> Plan:
        """A fresh one, with those of the options that the format can use."""
        asked = [*self.given, *(["dictionary"] if self.files.dictionary else [])]
        unused = [name for name in asked if format.options and name not in format.options]
        if needed := [name for name in unused if name in _OF_TABLES_ALONE]:
            message = f"is not a table; --{needed[0].replace('_', '-')} is read from tables"
            raise UajaxError(f"{message}, so leave it out, or convert the data", path=str(source))
        if unused:
            warn(f"{source}: is not a table, so {name_some(sorted(unused), 10)} has no effect")
        plan = Plan(format.name, {k: v for k, v in self.given.items() if k not in unused}, like)
        plan.dictionaries, plan.keeps_all = list(self.files.dictionary), self.keeps_all
        return plan

    def read(self, format: "Format", sources: list[Source], plan: Plan) -> Dataset:
        """Some sources of one format, with the label and static tables."""
        with reporting_failure(self.files):
            return finish(format.read(sources, self.files.labels, self.files.static, plan), plan)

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


def _source(given: Given) -> Source:
    return Path(given) if isinstance(given, str | os.PathLike) else given


def _sources(given: Given | Sequence[Given] | None) -> list[Source]:
    if given is None:
        return []
    if isinstance(given, str) or not isinstance(given, Sequence):
        return [_source(given)]
    return [*map(_source, given)]
