"""`Shards`: data that is visited one piece at a time, all read by one plan."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from uajax._runtime.processes import from_each
from uajax.data.dataset import Dataset, Events, TimedLabels, concatenate
from uajax.data.sharded.passes import over_shards
from uajax.data.sharded.plans import additions, extended
from uajax.errors import UajaxError, warn

if TYPE_CHECKING:
    from uajax.data.sharded.reader import Reader


class Visit(NamedTuple):
    """One piece: the number of its file, its number of cases, and what a function made of it."""

    file: int
    cases: int
    result: Any


class Shards:
    """What `uajax.data.shards` gives.

    Attributes:
        sample: whole cases from every file, which the plan was worked out from.
        source: where the data comes from, for messages.
        reading: the plan by which every piece is read, as in `Dataset`.
    """

    def __init__(self, reader: "Reader", part: str = "") -> None:
        self._reader, self._part, self.sample = reader, part, reader.sample
        self.source, self.reading = self.sample.source, reader.reading
        self._cases: Dataset | None = None

    @property
    def cases(self) -> Dataset:
        """All cases in the order of a prediction's rows, each with its last measurement alone."""
        return self._cases or self.visit(lambda data: None)[0]

    def part(self, name: str) -> "Shards":
        """The cases of the data's own "train", "validation" or "test" part."""
        if self._part not in ("", name):
            raise UajaxError(f"has no {name} part, being the {self._part} part", path=self.source)
        part = Shards(self._reader, name)
        part.reading = self.reading
        return part

    def visit(
        self, function: Callable[[Dataset], Any], *, learn: bool = False
    ) -> tuple[Dataset, list[Visit]]:
        """`cases`, and `function` of each piece, whose result must be made of JSON and arrays.

        To `learn` is to add to the plan what its sample lacked, if anything, and to read again.
        """
        used: dict[str, np.ndarray] = {}

        def one(number: int) -> list[Any]:
            found = []
            for data in self._reader.pieces(number, self.reading, used):
                if not self._part or np.any(data.parts == self._part):
                    data = data.part(self._part) if self._part else data
                    new = additions(self.reading, data.reading)
                    found.append([_outline(data), [number, len(data), function(data)], new])
            return found

        found = over_shards(one, len(self._reader.paths), self._reader.warnings)
        pieces = [piece for of_file in found for piece in of_file]
        if learn and (plan := extended(self.reading, [new for *_, new in pieces])) != self.reading:
            self.reading = plan
            return self.visit(function)
        _report_unused(used, self.source)
        if not pieces:
            raise UajaxError(f"has no {self._part} part; choose another, or all", path=self.source)
        cases = concatenate([_as_dataset(outline) for outline, _, _ in pieces])
        self._cases = replace(cases, source=self.source, reading=self.reading)
        return self._cases, [Visit(*visit) for _, visit, _ in pieces]


def _outline(data: Dataset) -> dict[str, Any]:
    """With each case's last event alone, which tells how long it is. Readers sort the events."""
    last = data.events.where(np.flatnonzero(np.diff(data.events.case, append=-1)))
    return vars(data) | {"events": last.columns, "reading": {}, "notes": ()}


def _as_dataset(fields: dict[str, Any]) -> Dataset:
    tuples: dict[str, Any] = {
        n: tuple(value) for n, value in fields.items() if isinstance(value, list)
    }
    tuples["events"] = Events(*fields["events"])
    tuples["timed"] = fields["timed"] and TimedLabels(*fields["timed"])
    return Dataset(**fields | tuples)


def _report_unused(used: Mapping[str, np.ndarray], source: str) -> None:
    everyone: dict[str, np.ndarray] = {}
    for masks in from_each(used):
        everyone |= {name: mask | everyone.get(name, False) for name, mask in masks.items()}
    for name, mask in everyone.items():
        if not mask.any():
            raise UajaxError(f"has no id of {source}; give the table that belongs to it", path=name)
        if not mask.all():
            warn(f"{name}: left out {np.sum(~mask)} rows whose id has no series in {source}")
