"""The measurements of all shards, kept on disk for as long as a training needs them."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from uajax._runtime.shelf import Shelf
from uajax.data.dataset import Dataset, Events, concatenate
from uajax.data.sharded.passes import over_shards
from uajax.data.sharded.source import Shards, Visit
from uajax.errors import UajaxError

SAMPLE_EVENTS = 2**22


@dataclass(frozen=True, eq=False, kw_only=True)
class Stored(Dataset):
    """Cases with their last measurement alone. The `store` has the others."""

    store: "Store"

    def fingerprint(self) -> str:
        return hashlib.sha256((super().fingerprint() + self.store.digest).encode()).hexdigest()


class _Part(NamedTuple):
    """The cases that one piece holds: their positions among the chosen cases, and in the piece."""

    piece: Visit
    among: np.ndarray
    within: np.ndarray


class Store:
    """Every process knows all `cases`, and holds the measurements of its own shards.

    The methods take some of `cases`, in any order and with any labels.
    """

    def __init__(self, shards: Shards, folder: Path | None) -> None:
        self._events = Shelf(True, folder)
        self.cases, self._pieces = shards.visit(self._keep, learn=True)
        self._counts = np.concatenate([piece.result["counts"] for piece in self._pieces])
        self._piece = np.repeat(
            np.arange(len(self._pieces)), [piece.cases for piece in self._pieces]
        )
        self._order = np.argsort(self.cases.ids)
        self.digest = "".join(piece.result["digest"] for piece in self._pieces)
        self._check_subjects()

    def of(self, cases: Dataset) -> Stored:
        """These cases, tied to this store."""
        return Stored(**vars(_plain(cases)), store=self)

    def _keep(self, data: Dataset) -> dict[str, Any]:
        self._events.append(list(data.events.columns))
        return {
            "number": len(self._events) - 1,
            "counts": np.bincount(data.events.case, minlength=len(data)),
            "variables": data.variables,
            "source": data.source,
            "digest": data.fingerprint(),
        }

    def _check_subjects(self) -> None:
        """A subject is left out as one, which only a process that holds all its cases can do."""
        if (processes := jax.process_count()) == 1:
            return
        names, subject = np.unique(self.cases.subject_ids, return_inverse=True)
        owner = np.array([piece.file % processes for piece in self._pieces])[self._piece]
        if (split := np.bincount(np.unique([subject, owner], axis=1)[0]) > 1).any():
            raise UajaxError(
                f"subject {names[split][0]} has cases in several files; write the shards so that "
                "each subject is in one, or use one process",
                path=self.cases.source,
            )

    def _places(self, cases: Dataset) -> np.ndarray:
        return self._order[np.searchsorted(self.cases.ids, cases.ids, sorter=self._order)]

    @property
    def variables(self) -> list[str]:
        """Those of all pieces."""
        return sorted({name for piece in self._pieces for name in piece.result["variables"]})

    def _parts(self, cases: Dataset) -> list[_Part]:
        """One for each piece that has any of these cases."""
        places, firsts = self._places(cases), np.cumsum([0, *(p.cases for p in self._pieces)])
        order = np.argsort(places)
        chosen = np.split(order, np.searchsorted(places[order], firsts[1:-1]))
        found = zip(self._pieces, chosen, firsts, strict=False)
        return [_Part(piece, at, places[at] - first) for piece, at, first in found if len(at)]

    def _loaded(self, cases: Dataset, part: _Part) -> Dataset:
        about, position = part.piece.result, np.full(part.piece.cases, -1, "i4")
        position[part.within] = np.arange(len(part.within))
        events = Events(*self._events[about["number"]])
        events = events._replace(case=position[events.case])
        fields = {"variables": tuple(about["variables"]), "source": about["source"]}
        return replace(
            _plain(cases).take(part.among), events=events.where(events.case >= 0), **fields
        )

    def held(self, cases: Dataset) -> Iterator[tuple[np.ndarray, Dataset]]:
        """Those of these cases that this process holds, a piece at a time: their positions, and
        them with their measurements."""
        parts, processes = self._parts(cases), jax.process_count()
        if idle := {*range(processes)} - {part.piece.file % processes for part in parts}:
            raise UajaxError(
                f"leaves process {min(idle)} no case; use fewer processes, or write more shards",
                path=cases.source,
            )
        for part in parts:
            if part.piece.file % processes == jax.process_index():
                yield part.among, self._loaded(cases, part)

    def each(self, function: Callable[[Dataset], Any], cases: Dataset) -> list[tuple[Any, Any]]:
        """For each piece that has any of these cases: their positions, and `function` of them with
        their measurements. Its result must be made of JSON and arrays."""
        parts = self._parts(cases)

        def one(file: int) -> list[tuple[np.ndarray, Any]]:
            mine = [part for part in parts if part.piece.file == file]
            return [(part.among, function(self._loaded(cases, part))) for part in mine]

        return [pair for found in over_shards(one, self._pieces[-1].file + 1) for pair in found]

    def sample(self, rng: np.random.Generator, cases: Dataset) -> Dataset:
        """As many of these cases, chosen at random, as fit in memory with their measurements."""
        order = rng.permutation(len(cases))
        fitting = np.searchsorted(
            np.cumsum(self._counts[self._places(cases)][order]), SAMPLE_EVENTS
        )
        cases = cases.take(np.sort(order[: fitting + 1]))
        found = self.each(lambda data: [data.variables, data.events.columns], cases)
        whole = concatenate(
            [
                Dataset(cases.ids[at], tuple(variables), Events(*events))
                for at, (variables, events) in found
            ]
        )
        position = np.concatenate([at for at, _ in found]).astype(np.int32)
        events = whole.events._replace(case=position[whole.events.case])
        return replace(_plain(cases), variables=whole.variables, events=events)


def _plain(cases: Dataset) -> Dataset:
    return Dataset(**{name: value for name, value in vars(cases).items() if name != "store"})
