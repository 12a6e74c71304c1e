"""`Shards`: data that is visited one piece at a time, all read by one plan.

The plan comes from a sample, and takes in the variables, texts and labels that the pieces add.
"""

import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from uajax._runtime.processes import from_each
from uajax.data.dataset import Dataset, Events, TimedLabels, concatenate
from uajax.data.sharded.passes import over_shards
from uajax.data.vocabulary import MOST_TEXTS
from uajax.errors import UajaxError, warn

if TYPE_CHECKING:
    from uajax.data.sharded.reader import Reader

_SECTIONS = ("series", "static")
Reading = Mapping[str, Any]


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
                    found.append([_outline(data), new, function(data)])
            return found

        found = over_shards(one, len(self._reader.paths), self._reader.warnings)
        pieces: list[Any] = [(number, *own) for number, each in enumerate(found) for own in each]
        if learn and (plan := extended(self.reading, [own[2] for own in pieces])) != self.reading:
            self.reading = plan
            return self.visit(function)
        _report_unused(used, self.source)
        if not pieces:
            raise UajaxError(f"has no {self._part} part; choose another, or all", path=self.source)
        cases = concatenate([_as_dataset(own[1]) for own in pieces])
        self._cases = replace(cases, source=self.source, reading=self.reading)
        return self._cases, [Visit(n, len(own["ids"]), result) for n, own, _, result in pieces]


def _outline(data: Dataset) -> dict[str, Any]:
    """With each case's last event alone, which tells how long it is. Readers sort the events."""
    last = data.events.where(np.flatnonzero(np.diff(data.events.case, append=-1)))
    return vars(data) | {"events": last.columns, "reading": {}, "notes": ()}


def _as_dataset(fields: dict[str, Any]) -> Dataset:
    tuples: dict[str, Any] = {n: tuple(own) for n, own in fields.items() if isinstance(own, list)}
    tuples["events"] = Events(*fields["events"])
    tuples["timed"] = fields["timed"] and TimedLabels(*fields["timed"])
    return Dataset(**fields | tuples)


def _report_unused(used: Mapping[str, np.ndarray], source: str) -> None:
    everyone: dict[str, np.ndarray] = {}
    for own in from_each(used):
        everyone |= {name: mask | everyone.get(name, False) for name, mask in own.items()}
    for name, mask in everyone.items():
        if not mask.any():
            raise UajaxError(f"has no id of {source}; give the table that belongs to it", path=name)
        if not mask.all():
            warn(f"{name}: left out {np.sum(~mask)} rows whose id has no series in {source}")


def additions(plan: Reading, later: Reading) -> Reading:
    """The entries that a later reading by this plan added or changed."""
    return {
        section: {
            code: own for code, own in later[section].items() if own != plan[section].get(code)
        }
        for section in (*_SECTIONS, "options", "label")
        if section in plan
    }


def undecided(plan: Reading, given: Reading) -> Reading:
    """A sample's plan without the codes that had no value there, since they may have elsewhere."""
    return {**plan} | {
        section: {
            code: own
            for code, own in plan[section].items()
            if own.get("type") != "code" or code in given.get(section, ())
        }
        for section in _SECTIONS
        if section in plan
    }


def extended(plan: Reading, found: Sequence[Reading]) -> Reading:
    """With the `additions` of all pieces. Where they differ, the first with a value decides."""
    new = copy.deepcopy(dict(plan))
    spelling = str if plan["options"].get("case_sensitive") else str.casefold
    for own in found:
        new["options"] = own["options"] | new["options"]
        if classes := own.get("label", {}).get("classes"):
            new["label"]["classes"] = sorted({*classes, *new["label"].get("classes", ())})
    entries = [(s, c, e) for own in found for s in _SECTIONS for c, e in own.get(s, {}).items()]
    for section, code, entry in entries:
        known = new[section].get(code, {})
        if known.get("type") == "code" and code not in plan[section]:
            known = known | {"type": entry.get("type", "code")}
        new[section][code] = entry | known
        if "texts" in entry:
            seen = {*map(spelling, known.get("texts", ()))}
            more = [text for text in entry["texts"] if spelling(text) not in seen]
            new[section][code]["texts"] = [*known.get("texts", ()), *more][:MOST_TEXTS]
    # Two pieces may each have given one readable name to a code of their own.
    names = Counter(
        own.get("name", code) for s in _SECTIONS for code, own in new.get(s, {}).items()
    )
    for section in _SECTIONS:
        for code in new.get(section, {}).keys() - plan.get(section, {}).keys():
            if names[(own := new[section][code]).get("name")] > 1:
                own["name"] = f"{own['name']} ({code})"
    return new
