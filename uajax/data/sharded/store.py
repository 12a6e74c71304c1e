"""The measurements of all shards, kept on disk for as long as a training needs them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from uajax._runtime.batching import concatenate as join
from uajax._runtime.batching import take
from uajax._runtime.ragged import Ragged
from uajax._runtime.spilled import Spilled
from uajax.data.dataset import Dataset, Events, concatenate
from uajax.data.preprocessing import Preprocessor
from uajax.data.sharded.passes import over_shards
from uajax.data.sharded.source import Shards
from uajax.errors import UajaxError
from uajax.types import Batch, Records

SAMPLE_EVENTS = 2**22
_MOST_ENTRIES = 2**31 - 1  # a flat list is indexed by int32


@dataclass(frozen=True, eq=False, kw_only=True)
class Stored(Dataset):
    """Cases with their last measurement alone. The `store` has the others."""

    store: "Store"

    def fingerprint(self) -> str:
        return hashlib.sha256((super().fingerprint() + self.store.digest).encode()).hexdigest()


class Store:
    """Every process knows all `cases`, and holds the measurements of its own shards.

    The methods take some of `cases`, in any order and with any labels.
    """

    def __init__(self, shards: Shards, folder: Path | None) -> None:
        self._folder, self._events = folder, None
        self.cases, self._pieces = shards.visit(self._keep, learn=True)
        self._counts = np.concatenate([piece.result["counts"] for piece in self._pieces])
        self._piece = np.repeat(np.arange(len(self._pieces)), [own.cases for own in self._pieces])
        self._order = np.argsort(self.cases.ids)
        self.digest = "".join(piece.result["digest"] for piece in self._pieces)
        self._check_subjects()

    def of(self, cases: Dataset) -> Stored:
        """These cases, tied to this store."""
        return Stored(**vars(_plain(cases)), store=self)

    def _spilled(self, columns: Any, more: Any) -> tuple[Any, int]:
        """`columns`, which are made if they are None, with `more` added; and where that begins."""
        columns = columns or jax.tree.map(lambda like: Spilled(like, self._folder), more)
        start = len(jax.tree.leaves(columns)[0])
        jax.tree.map(Spilled.append, columns, more)
        return columns, start

    def _keep(self, data: Dataset) -> dict[str, Any]:
        types = ("i4", "f8", "i4", "f8", "f8")
        columns = [own.astype(kind) for own, kind in zip(data.events.columns, types, strict=False)]
        self._events, start = self._spilled(self._events, columns)
        return {
            "start": start,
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

    def each(self, function: Callable[[Dataset], Any], cases: Dataset) -> list[tuple[Any, Any]]:
        """For each piece that has any of these cases: their positions, and `function` of them with
        their measurements. Its result must be made of JSON and arrays."""
        places, firsts = self._places(cases), np.cumsum([0, *(p.cases for p in self._pieces)])
        order = np.argsort(places)
        chosen = np.split(order, np.searchsorted(places[order], firsts[1:-1]))

        def loaded(number: int) -> Dataset:
            own, about = chosen[number], self._pieces[number].result
            count = about["counts"]
            rows = Ragged.of(np.cumsum(count) - count, count, None)[places[own] - firsts[number]]
            entries = about["start"] + rows.places().astype(np.int64)
            events = Events(*jax.tree.map(lambda column: column.take(entries), self._events))
            events = events._replace(case=np.repeat(np.arange(len(own), dtype="i4"), rows.count))
            fields = {"variables": tuple(about["variables"]), "source": about["source"]}
            return replace(_plain(cases).take(own), events=events, **fields)

        def one(file: int) -> list[tuple[np.ndarray, Any]]:
            own = [n for n, piece in enumerate(self._pieces) if piece.file == file]
            return [(chosen[n], function(loaded(n))) for n in own if len(chosen[n])]

        return [own for found in over_shards(one, self._pieces[-1].file + 1) for own in found]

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
                Dataset(cases.ids[own], tuple(variables), Events(*events))
                for own, (variables, events) in found
            ]
        )
        position = np.concatenate([own for own, _ in found]).astype(np.int32)
        events = whole.events._replace(case=position[whole.events.case])
        return replace(_plain(cases), variables=whole.variables, events=events)

    def inputs(
        self, preprocessor: Preprocessor, cases: Dataset, damage: np.random.Generator | None
    ) -> Batch:
        """`preprocessor(cases)`, with a damaged copy if asked. The flat lists are on disk."""
        lists: list[Any] = [None] * (1 + (damage is not None))
        seed = 0 if damage is None else int(damage.integers(2**63))

        def one(data: Dataset) -> dict[str, Any]:
            batch = preprocessor(data)
            if damage is not None:
                rng = np.random.default_rng([seed, batch.ids[0]])
                batch = preprocessor.with_damage(rng, batch, data)
            spans = []
            for n, ragged in enumerate([batch.x.measurements, batch.damaged][: len(lists)]):
                lists[n], start = self._spilled(lists[n], ragged.columns)
                if len(jax.tree.leaves(lists[n])[0]) > _MOST_ENTRIES:
                    raise UajaxError(
                        f"gives one process over {_MOST_ENTRIES:,} measurements to train on; use "
                        "more processes, or a shorter --window",
                        path=cases.source,
                    )
                spans.append([start + ragged.start, ragged.count])
            rows = batch._replace(x=batch.x.first, damaged=None, label_mask=None)
            case = preprocessor.segments(preprocessor.lengths(data))[0]
            return {"rows": rows, "spans": spans, "case": case, "owner": jax.process_index()}

        found = self.each(one, cases)
        if idle := {*range(jax.process_count())} - {own["owner"] for _, own in found}:
            raise UajaxError(
                f"leaves process {min(idle)} no case to train on; use fewer processes, or write "
                "more shards",
                path=cases.source,
            )
        order = np.argsort(np.concatenate([at[own["case"]] for at, own in found]), kind="stable")
        batch = take(join([Batch(*own["rows"]) for _, own in found]), order)
        is_held = np.concatenate(
            [np.full(len(own["case"]), own["owner"] == jax.process_index()) for _, own in found]
        )
        flat: list[Any] = [None, None]
        for n, columns in enumerate(lists):
            start, count = np.concatenate([own["spans"][n] for _, own in found], axis=1)
            flat[n] = Ragged.of(np.where(is_held, start, -1 - count), count, columns)[order]
        known = ~np.isnan(batch.y)
        return batch._replace(
            x=Records(flat[0], batch.x), damaged=flat[1], label_mask=None if known.all() else known
        )


def _plain(cases: Dataset) -> Dataset:
    return Dataset(**{name: own for name, own in vars(cases).items() if name != "store"})
