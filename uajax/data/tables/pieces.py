"""Reading some cases of a large table, with only those rows of the other tables that are theirs."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.tables.table import Table, as_numpy
from uajax.errors import UajaxError


class NoCasesError(UajaxError):
    """None of a piece's subjects has a prediction time."""


class NoneLeftError(NoCasesError):
    """Every case is left out. That is a mistake for a whole dataset, but not for a piece of it."""


class Piece:
    """The `rows` that a format reads in place of its whole source.

    Attributes:
        is_sample: whether they stand for the whole source, and so must pass its checks.
        used: for each other table, a mask of the rows that belonged to this piece.
        missed_labels: the ids of a label table of which none belonged to it.
        missed_subjects: whether such a table is one that names subjects.
    """

    def __init__(self, rows: Table, *, is_sample: bool = False) -> None:
        self.rows, self.is_sample = rows, is_sample
        self.used: dict[str, np.ndarray] = {}
        self.missed_labels: pa.ChunkedArray | None = None
        self.missed_subjects = False

    def others(self, series: Table, tables: Sequence[Table]) -> list[Table]:
        """The static and label tables, whose layouts are known. One with no row left is dropped."""
        found = []
        for table in tables:
            column = str(table.layout.one("id"))
            is_same = table.layout.by_case and series.layout.by_case
            if not (in_series := series.layout.one("id") if is_same else series.find(column)):
                raise UajaxError(
                    f"has no {column}, by which {table.name} is joined; to be read shard by "
                    "shard it needs that column",
                    path=series.name,
                )
            self.used[table.name] = among(table.columns[column], series.columns[in_series])
            if (rows := np.flatnonzero(self.used[table.name])).size:
                found.append(table.take(rows))
                continue
            self.missed_subjects |= bool(table.layout.all("subject"))
            if table.layout.kind == "labels":
                self.missed_labels = table.columns[column]
            if table.layout.one("prediction"):
                raise NoCasesError(
                    f"has no {column} of the cases that were tried in {series.name}; give the "
                    "table that belongs to them, or keep only the subjects that it names",
                    path=table.name,
                )
        return found


def among(ids: pa.ChunkedArray, known: pa.ChunkedArray) -> np.ndarray:
    """Which ids may be among the known ones, in any spelling that `ids.match_ids` forgives."""
    known = pc.unique(known)
    if ids.type != known.type or not pa.types.is_integer(ids.type):
        ids, known = _loose(ids), _loose(known)
    return as_numpy(pc.is_in(ids, known), False)


def _loose(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_floating(ids.type):  # or large ones would be written with an exponent
        ids = ids.cast(pa.int64(), safe=False)
    text = pc.replace_substring_regex(pc.utf8_lower(ids.cast(pa.large_string())), r"[\s\pZ]", "")
    return pc.replace_substring_regex(text, r"^0*(\d+)([.,]0+)?$", r"\1")
