"""Reading Parquet files piece by piece. A piece holds all rows of some of one file's ids."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from uajax.data.dataset import Dataset
from uajax.data.finishing import report_unmet
from uajax.data.formats import recognise
from uajax.data.plan import Plan, Reading, Source
from uajax.data.request import Request, reporting_failure
from uajax.data.sharded import files
from uajax.data.sharded.passes import over_shards
from uajax.data.sharded.plans import undecided
from uajax.data.tables.cutting import TooManyEventsError
from uajax.data.tables.pieces import NoCasesError, NoneLeftError, Piece, among
from uajax.data.tables.table import coded
from uajax.errors import UajaxError, collecting_warnings, warn

PIECE_ROWS = 2**21
SAMPLE_ROWS = 2**21


def count_rows(source: Source) -> dict[Path, int]:
    """The rows of each Parquet file that has any, if the source can be read in pieces."""
    if not (isinstance(source, Path) and (sharding := recognise(source).sharding)):
        return {}
    counts = {path: files.count_rows(path) for path in sharding.files(source)}
    return {path: count for path, count in counts.items() if count}


class Reader:
    """Making it scans the ids of all files, and works out the plan from a sample of them.

    Attributes:
        paths: the files.
        sample: whole cases, drawn at random from every file.
        reading: the plan that the sample gave.
        warnings: those of reading the sample. Some are only given where a plan is made.
    """

    def __init__(self, request: Request) -> None:
        self._request, (source, *others) = request, request.files.data
        self._files: dict[int, files.ShardFile] = {}
        with collecting_warnings() as self.warnings, reporting_failure(request.files):
            if others or not isinstance(source, Path) or not (counts := count_rows(source)):
                raise UajaxError(
                    "is not one MEDS dataset, Parquet file or folder of them, with rows; only "
                    "those are read in shards, so convert it, or use read",
                    path=source if isinstance(source, Path) else "the data",
                )
            self._source, self.paths, self._format = source, list(counts), recognise(source)
            assert self._format.sharding is not None
            self._name = str(self._format.sharding.folder(self._source))
            first = files.head(self.paths[0], self._name)
            self._key = self._format.sharding.key(first, self._plan(request.like))
            self._check_apart(over_shards(self._scan, len(self.paths)))
            self.sample, plan = self._sampled(SAMPLE_ROWS / sum(counts.values()))
            report_unmet([plan], self.sample.source)
        self.reading = undecided(self.sample.reading, request.like or {})

    def _plan(self, like: Reading | None) -> Plan:
        return self._request.plan(self._format, self._source, like)

    def _read(self, piece: Piece, like: Reading | None) -> tuple[Dataset, Plan]:
        plan = self._plan(like)
        plan.piece = piece
        return self._request.as_asked(self._request.read(self._format, [self._source], plan)), plan

    def _scan(self, number: int) -> np.ndarray:
        file = self._files[number] = files.ShardFile(self.paths[number], self._key)
        return np.array(coded(pa.chunked_array([file.ids])).levels, str)

    def _sampled(self, share: float, wanted: pa.ChunkedArray | None = None) -> tuple[Dataset, Plan]:
        """This share of each file's ids, and one at least; and as many rows again of `wanted` ids,
        which are those of a labelled cohort too small for the share to meet."""

        def one(number: int) -> np.ndarray:
            draws = np.random.default_rng(number).random(len((file := self._files[number]).ids))
            chosen = draws <= max(share, draws.min())
            if wanted is not None:
                rows = file.counts * among(pa.chunked_array([file.ids]), wanted)
                chosen |= (rows > 0) & (np.cumsum(rows) - rows <= share * file.counts.sum())
            return files.to_bytes(file.rows(np.flatnonzero(chosen)))

        parts = [*map(files.from_bytes, over_shards(one, len(self.paths)))]
        piece = Piece(files.as_table(parts, self.paths, self._name), is_sample=True)
        try:
            found = self._read(piece, self._request.like)
            if piece.missed_labels is None or wanted is not None:
                return found
        except NoCasesError:
            if piece.missed_labels is None or wanted is not None:
                raise
        except TooManyEventsError:
            if share * len(piece.rows) < 1:
                raise
            share = min(share, 1) / 4
        wanted = piece.missed_labels if wanted is None else wanted
        del parts, piece
        return self._sampled(share, wanted)

    def _check_apart(self, ids: Sequence[np.ndarray]) -> None:
        names, counts = np.unique(np.concatenate(ids), return_counts=True)
        if (twice := names[counts > 1]).size:
            where = [path for path, held in zip(self.paths, ids, strict=True) if twice[0] in held]
            raise UajaxError(
                f"{self._key} {twice[0]} is in {where[1]} too, and {len(twice)} in all are in "
                f"several files; write the shards so that each {self._key} is in one",
                path=where[0],
            )

    def pieces(self, number: int, like: Reading, used: dict[str, np.ndarray]) -> Iterator[Dataset]:
        """Those of a file that this process scanned. `used` gathers each one's `Piece.used`."""
        file = self._files[number]
        waiting = file.pieces(PIECE_ROWS)
        while waiting:
            ids = waiting.pop(0)
            piece = Piece(files.as_table([file.rows(ids)], [file.path], self._name))
            try:
                data = replace(self._read(piece, like)[0], source=str(file.path))
                yield data if self._request.like else _as_first_read(data)
            except NoneLeftError as error:
                why = str(error).removeprefix(f"{error.path}: ")
                warn(f"{file.path}: left out the cases of {len(ids)} ids, since for them {why}")
            except NoCasesError:
                pass  # as in a whole reading, a subject with no prediction time has no case
            except TooManyEventsError:
                if len(ids) == 1:
                    raise
                waiting[:0] = np.array_split(ids, 2)
            used |= {name: mask | used.get(name, False) for name, mask in piece.used.items()}


def _as_first_read(data: Dataset) -> Dataset:
    """A piece follows the sample's plan, and so keeps cases that a first reading leaves out."""
    if data.unanswered is not None and (data.unanswered != "").all():
        raise NoneLeftError(str(data.unanswered[0]))
    return replace(data.answerable(), unanswered=None)
