"""What a format provides."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

from uajax.data.archive import is_parquet, parquet_files
from uajax.data.dataset import Dataset
from uajax.data.plan import Plan, Source
from uajax.data.tables.table import Table

OF_EVERY_FORMAT = ("task", "window", "ignore", "keep", "rename", "convert", "allow_leak")


class Sharding(NamedTuple):
    """How a source is read in pieces. The format's `read` then takes its rows from `Plan.piece`.

    Attributes:
        folder: where a source's Parquet files are.
        key: from a table's first rows, the column of ids whose rows must stay together.
    """

    folder: Callable[[Path], Path]
    key: Callable[[Table, Plan], str]

    def files(self, source: Path) -> list[Path]:
        """The source's Parquet files."""
        place = self.folder(source)
        return parquet_files(place) if place.is_dir() else [place] * is_parquet(place)


class Format(NamedTuple):
    """One way in which data is kept. Each file of this package makes one, as `FORMAT`.

    Attributes:
        name: what `Dataset.reading` calls it.
        claims: whether a path or a data frame is in this format, by its names and first bytes.
        read: from the sources that it claimed, the labels, the static tables and the plan. The
            labels are a table, True to look for them, or False.
        joins: whether it reads several sources together. If not, it is given one at a time.
        options: the only options that it can use; None for all.
        claims_later: whether a plain table is in this format, given that the training data was.
        sharding: how it is read in pieces, if it can be.
    """

    name: str
    claims: Callable[[Source], bool]
    read: Callable[[list[Any], Source | bool, list[Source], Plan], Dataset]
    joins: bool = False
    options: Collection[str] | None = None
    claims_later: Callable[[Source], bool] = lambda source: False
    sharding: Sharding | None = None
