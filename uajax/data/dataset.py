"""The one dataset type that every reader gives."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from uajax.errors import UajaxError, name_some, warn


class Events(NamedTuple):
    """Measurements as four columns of one length, in any order.

    Attributes:
        case: index into `Dataset.ids`.
        time: hours since the case began.
        variable: index into `Dataset.variables`.
        value: in the variable's own unit, finite.
    """

    case: np.ndarray
    time: np.ndarray
    variable: np.ndarray
    value: np.ndarray

    def where(self, keep: np.ndarray) -> "Events":
        """The events that a boolean or integer index selects."""
        return Events(*(column[keep] for column in self))


@dataclass(frozen=True, eq=False)
class Dataset:
    """Irregular time series in their original units, before anything is fitted to them.

    Attributes:
        ids: one unique text for each case.
        variables: the names of the measured series.
        events: the measurements. A case may have none.
        static: a column for each descriptor: floats with NaN, or category texts with "", where
            unknown.
        labels: 0, 1 or NaN for unknown; None if no labels were read.
        subjects: whom each case belongs to; None if every case is its own subject.
        units: each name's unit, where known.
        task: what the labels mean.
        source: where the data came from, for messages.
    """

    ids: np.ndarray
    variables: tuple[str, ...]
    events: Events
    static: Mapping[str, np.ndarray] = field(default_factory=dict)
    labels: np.ndarray | None = None
    subjects: np.ndarray | None = None
    units: Mapping[str, str] = field(default_factory=dict)
    task: str = "outcome"
    source: str = "the data"

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def subject_ids(self) -> np.ndarray:
        """Each case's subject."""
        return self.ids if self.subjects is None else self.subjects

    def rows_by_variable(self) -> list[np.ndarray]:
        """For each variable, the positions of its events."""
        variable, count = self.events.variable, len(self.variables)
        order = np.argsort(variable.astype(np.min_scalar_type(count)), kind="stable")  # radix sort
        return np.split(order, np.cumsum(np.bincount(variable, minlength=count)))[:-1]

    def take(self, index: np.ndarray | Sequence[int] | slice) -> "Dataset":
        """The cases at `index`, in that order, each at most once."""
        rows = np.arange(len(self))[index]
        position = np.full(len(self), -1, np.int32)
        position[rows] = np.arange(len(rows))
        if np.count_nonzero(position >= 0) != len(rows):
            raise UajaxError("a case is selected twice; give each index once", path=self.source)
        events = self.events._replace(case=position[self.events.case])
        return replace(
            self,
            ids=self.ids[rows],
            events=events.where(events.case >= 0),
            static={name: column[rows] for name, column in self.static.items()},
            labels=None if self.labels is None else self.labels[rows],
            subjects=None if self.subjects is None else self.subjects[rows],
        )

    def labelled(self) -> tuple["Dataset", np.ndarray]:
        """The cases whose label is known, and those labels. Warns of the other cases."""
        if self.labels is None or np.isnan(self.labels).all():
            raise UajaxError(
                f"no case has a label for {self.task}; give the outcomes file of these cases "
                "with --labels",
                path=self.source,
            )
        known = ~np.isnan(self.labels)
        if known.all():
            return self, self.labels
        warn(
            f"{self.source}: left out {np.sum(~known)} of {len(self)} cases whose label for "
            f"{self.task} is unknown or missing ({name_some(self.ids[~known])})"
        )
        return self.take(known), self.labels[known]

    def fingerprint(self) -> str:
        """A SHA-256 of the content, whatever its path."""
        names = sorted(self.static)
        digest = hashlib.sha256(repr((self.variables, names, self.task)).encode())
        columns = [self.ids, self.subject_ids, *self.events, *(self.static[n] for n in names)]
        for column in columns if self.labels is None else [*columns, self.labels]:
            is_text = column.dtype.kind == "U"
            digest.update("\0".join(column).encode() if is_text else column.tobytes())
        return digest.hexdigest()


def concatenate(parts: Sequence[Dataset]) -> Dataset:
    """Join datasets, matching variables and descriptors by name."""
    if len(parts) == 1:
        return parts[0]
    source = " and ".join(part.source for part in parts)
    ids = np.concatenate([part.ids for part in parts])
    unique, counts = np.unique(ids, return_counts=True)
    if (counts > 1).any():
        raise UajaxError(
            f"{np.sum(counts > 1)} ids occur twice ({name_some(unique[counts > 1])}); "
            "give each case once",
            path=source,
        )
    variables = tuple(sorted({name for part in parts for name in part.variables}))
    events, offset = [], 0
    for part in parts:
        index = np.array([variables.index(name) for name in part.variables], np.int32)
        moved = part.events.case + offset
        events.append(part.events._replace(case=moved, variable=index[part.events.variable]))
        offset += len(part)
    unknown = {
        name: "" if column.dtype.kind == "U" else np.nan
        for part in parts
        for name, column in part.static.items()
    }
    labels = [np.full(len(p), np.nan) if p.labels is None else p.labels for p in parts]
    return Dataset(
        ids=ids,
        variables=variables,
        events=Events(*map(np.concatenate, zip(*events, strict=True))),
        static={
            name: np.concatenate([p.static.get(name, np.full(len(p), blank)) for p in parts])
            for name, blank in unknown.items()
        },
        labels=None if all(part.labels is None for part in parts) else np.concatenate(labels),
        subjects=np.concatenate([part.subject_ids for part in parts]),
        units={name: unit for part in parts for name, unit in part.units.items()},
        task=parts[0].task,
        source=source,
    )
