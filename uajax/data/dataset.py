"""The one dataset type that every reader gives."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from uajax.data.options import from_hours
from uajax.errors import UajaxError, name_some, warn

# The optional columns of cases, and what each holds for a case of a dataset that lacks it.
_IF_ABSENT = {
    "parts": "",
    "weights": 1.0,
    "durations": np.nan,
    "unanswered": "",
    "cut_short": False,
    "entries": 0.0,
    "landmarks": np.nan,
}


class _Columns(NamedTuple):
    case: np.ndarray
    time: np.ndarray
    variable: np.ndarray
    value: np.ndarray


class Events(_Columns):
    """Measurements as four columns of one length, in any order.

    It unpacks into those four. Like the later fields of `os.stat`, `error` is reached by name.

    Attributes:
        case: index into `Dataset.ids`.
        time: hours since the case began, or (negative) before its prediction time.
        variable: index into `Dataset.variables`.
        value: in the variable's own unit, finite.
        error: each value's known standard error, in that unit, and NaN where it is unknown; None
            if the data states none.
    """

    error: np.ndarray | None = None

    def __new__(
        cls,
        case: np.ndarray,
        time: np.ndarray,
        variable: np.ndarray,
        value: np.ndarray,
        error: np.ndarray | None = None,
    ) -> "Events":
        events = super().__new__(cls, case, time, variable, value)
        events.error = error
        return events

    def _replace(self, **changes: Any) -> "Events":
        columns: dict[str, Any] = {**self._asdict(), "error": self.error, **changes}
        return Events(**columns)

    @property
    def columns(self) -> tuple[np.ndarray, ...]:
        """The four columns, and the errors if there are any: the arguments that make it."""
        return tuple(self) if self.error is None else (*self, self.error)

    @property
    def errors(self) -> np.ndarray:
        """`error`, or NaN for each event if there is none."""
        return np.full(len(self.value), np.nan) if self.error is None else self.error

    @classmethod
    def joined(cls, parts: Sequence["Events"]) -> "Events":
        """The parts end to end."""
        has_errors = any(part.error is not None for part in parts)
        error = np.concatenate([part.errors for part in parts]) if has_errors else None
        case, time, variable, value = map(np.concatenate, zip(*parts, strict=True))
        return cls(case, time, variable, value, error)

    def where(self, keep: np.ndarray) -> "Events":
        """The events that a boolean or integer index selects."""
        return Events(*(column[keep] for column in self.columns))

    def rows_by_variable(self, count: int) -> list[np.ndarray]:
        """For each of `count` variables, the positions of its events."""
        order = np.argsort(self.variable.astype(np.min_scalar_type(count)), kind="stable")  # radix
        return np.split(order, np.cumsum(np.bincount(self.variable, minlength=count)))[:-1]


def no_events() -> Events:
    """Four empty columns."""
    return Events(np.zeros(0, np.int32), np.zeros(0), np.zeros(0, np.int32), np.zeros(0))


class TimedLabels(NamedTuple):
    """Labels that change with time, as three columns of one length, sorted by case and time.

    Attributes:
        case: index into `Dataset.ids`.
        time: on the clock of `Events.time`.
        value: [K] or [K, L], as `Dataset.labels`.
    """

    case: np.ndarray
    time: np.ndarray
    value: np.ndarray


@dataclass(frozen=True, eq=False)
class Dataset:
    """Irregular time series in their original units, before anything is fitted to them.

    Attributes:
        ids: one unique text for each case.
        variables: the names of the measured series.
        events: the measurements. A case may have none.
        static: a column for each descriptor: floats with NaN, or category texts with "", where
            unknown.
        labels: floats, NaN where unknown: [N] of 0 and 1, class numbers or real values, or
            [N, L] for several binary labels. None if there are none, or if they are `timed`.
        subjects: whom each case belongs to; None if every case is its own subject.
        units: each name's unit, where known.
        task: what the labels mean.
        source: where the data came from, for messages.
        timed: labels for each time step, in place of `labels`.
        classes: the text that each class number stands for, if the labels were text.
        label_names: the names of several labels.
        parts: "train", "validation", "test" or "" for each case, if the data comes split.
        reading: the format and the options that it was read with, as JSON.
        notes: what the reader understood, a sentence each.
        weights: each case's weight in training and calibration, above 0; None if all are equal.
        durations: for a time to event, the hour at which each case's follow-up ended, counted from
            its landmark if it has one. Its label is then 0 if it was censored, and k for cause k.
        unanswered: in data that is read like a run, why each case can have no answer, and "" if
            it can; None if all can.
        cut_short: whether each case went on past the window it was read with; None if none did.
        causes: the names of causes 1 to K, the one of chief interest first.
        entries: with delayed entry, the hour from which each case was at risk, on the clock of
            `durations`; None if all were from 0.
        landmarks: the hour at which each case is predicted, counted from its subject's start.
        time_unit: the unit in which the user wrote times, and in which they are shown. All times
            here are hours; `to_hours` and `from_hours` convert.
        category_names: for an input whose values are codes, what each stands for.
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
    timed: TimedLabels | None = None
    classes: tuple[str, ...] = ()
    label_names: tuple[str, ...] = ()
    parts: np.ndarray | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    weights: np.ndarray | None = None
    durations: np.ndarray | None = None
    unanswered: np.ndarray | None = None
    causes: tuple[str, ...] = ()
    entries: np.ndarray | None = None
    landmarks: np.ndarray | None = None
    time_unit: str = "hours"
    category_names: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    cut_short: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def subject_ids(self) -> np.ndarray:
        """Each case's subject."""
        return self.ids if self.subjects is None else self.subjects

    def category_name(self, name: str, value: float | str) -> str:
        """What a value of an input stands for, or else the value as it is written."""
        text = value if isinstance(value, str) else f"{value:.15g}"
        return self.category_names.get(name, {}).get(text.removesuffix(".0"), text)

    def rows_by_variable(self) -> list[np.ndarray]:
        """For each variable, the positions of its events."""
        return self.events.rows_by_variable(len(self.variables))

    def take(self, index: np.ndarray | Sequence[int] | slice) -> "Dataset":
        """The cases at `index`, in that order, each at most once."""
        rows = np.arange(len(self))[index]
        position = np.full(len(self), -1, np.int32)
        position[rows] = np.arange(len(rows))
        if np.count_nonzero(position >= 0) != len(rows):
            raise UajaxError("a case is selected twice; give each index once", path=self.source)
        events = self.events._replace(case=position[self.events.case])
        timed = None
        if self.timed is not None:
            moved = self.timed._replace(case=position[self.timed.case])
            order = np.argsort(moved.case, kind="stable")[np.sum(moved.case < 0) :]
            timed = TimedLabels(*(column[order] for column in moved))
        return self._with(rows, events.where(events.case >= 0), timed)

    def _with(
        self, rows: np.ndarray | slice, events: Events, timed: TimedLabels | None
    ) -> "Dataset":
        names = ("ids", "labels", "subjects", *_IF_ABSENT)
        columns = {name: getattr(self, name) for name in names}
        return replace(
            self,
            events=events,
            timed=timed,
            static={name: column[rows] for name, column in self.static.items()},
            **{name: None if c is None else c[rows] for name, c in columns.items()},  # type: ignore[arg-type]
        )

    def blocks(self, size: int) -> Iterator["Dataset"]:
        """The cases in order, `size` at a time and without timed labels, in linear time."""
        return self.cut_at(np.arange(0, len(self), size))

    def cut_at(self, starts: np.ndarray) -> Iterator["Dataset"]:
        """Likewise, in runs that begin at these cases."""
        case = self.events.case
        order = None if np.all(case[:-1] <= case[1:]) else np.argsort(case, kind="stable")
        starts = np.r_[starts, len(self)].astype(case.dtype)
        bounds = np.searchsorted(case, starts, sorter=order)
        for start, stop, low, high in zip(starts, starts[1:], bounds, bounds[1:], strict=False):
            events = self.events.where(np.arange(low, high) if order is None else order[low:high])
            yield self._with(slice(start, stop), events._replace(case=events.case - start), None)

    def part(self, name: str) -> "Dataset":
        """The cases of the data's own "train", "validation" or "test" part."""
        if self.parts is None or name not in self.parts:
            raise UajaxError(f"has no {name} part; choose another, or all", path=self.source)
        return self.take(self.parts == name)

    def without_answer(self, cases: np.ndarray, reason: str) -> "Dataset":
        """With this reason in `unanswered` for the cases in a mask that have none yet."""
        if not cases.any():
            return self
        reasons = np.full(len(self), "") if self.unanswered is None else self.unanswered
        return replace(self, unanswered=np.where(cases & (reasons == ""), reason, reasons))

    def answerable(self) -> "Dataset":
        """The cases that can have an answer. Warns of the others."""
        if self.unanswered is None or (can := self.unanswered == "").all():
            return self
        why = name_some(np.unique(self.unanswered[~can]))
        if not can.any():
            raise UajaxError(f"no case can have an answer: {why}", path=self.source)
        warn(
            f"{self.source}: left out {np.sum(~can)} of {len(self)} cases that can have no answer "
            f"({name_some(self.ids[~can])}): {why}"
        )
        return self.take(can)

    def labelled(self) -> tuple["Dataset", np.ndarray]:
        """The cases that have a known label and can have an answer, and their labels or timed
        values. Warns of the others."""
        if (answerable := self.answerable()) is not self:
            return answerable.labelled()
        values = self.labels if self.timed is None else self.timed.value
        if values is None or np.isnan(values).all():
            raise UajaxError(
                f"no case has a label for {self.task}; give the labels of these cases with "
                "--labels",
                path=self.source,
            )
        known = ~np.isnan(values).reshape(len(values), -1).all(axis=1)
        if self.timed is not None:
            known = np.bincount(self.timed.case, known, len(self)) > 0
        if known.all():
            return self, values
        warn(
            f"{self.source}: left out {np.sum(~known)} of {len(self)} cases whose label for "
            f"{self.task} is unknown or missing ({name_some(self.ids[~known])})"
        )
        return self.take(known).labelled()

    def fingerprint(self) -> str:
        """A SHA-256 of the content, whatever its path."""
        names = sorted(self.static)
        digest = hashlib.sha256(repr((self.variables, names, self.task)).encode())
        columns = [self.ids, self.subject_ids, *self.events.columns]
        columns += [self.static[name] for name in names]
        columns += [] if self.timed is None else self.timed
        columns += [column for column in (self.labels, self.weights) if column is not None]
        columns += [] if self.durations is None else [from_hours(self.durations, self.time_unit)]
        for name in ("entries", "landmarks"):
            columns += [] if (times := getattr(self, name)) is None else [np.array([name]), times]
        columns += [np.array(self.causes)] if len(self.causes) > 1 else []
        for column in columns:
            is_text = column.dtype.kind == "U"
            digest.update("\0".join(column).encode() if is_text else column.tobytes())
        return digest.hexdigest()


def renumbered(labels: np.ndarray, numbers: Sequence[int]) -> np.ndarray:
    """Labels with `numbers[k]` in place of each k. An unknown one stays NaN."""
    return np.array([*numbers, np.nan])[np.nan_to_num(labels, nan=-1).astype(int)]


def concatenate(parts: Sequence[Dataset]) -> Dataset:
    """Join datasets, matching variables, descriptors, classes, causes and labels by name."""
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
    number = {name: index for index, name in enumerate(variables)}
    offsets = np.cumsum([0, *map(len, parts)]).tolist()
    events = []
    for part, offset in zip(parts, offsets, strict=False):
        index = np.array([number[name] for name in part.variables], np.int32)
        moved = part.events.case + offset
        events.append(part.events._replace(case=moved, variable=index[part.events.variable]))
    return Dataset(
        ids=ids,
        variables=variables,
        events=Events.joined(events),
        static=_joined_static(parts, source),
        subjects=np.concatenate([part.subject_ids for part in parts]),
        units={name: unit for part in parts for name, unit in part.units.items()},
        category_names={k: names for part in parts for k, names in part.category_names.items()},
        task=parts[0].task,
        source=source,
        time_unit=parts[0].time_unit,
        reading=parts[0].reading,
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        **_joined_labels(parts, offsets, source),
        **_joined_optional(parts),
    )


def _joined_optional(parts: Sequence[Dataset]) -> dict[str, Any]:
    joined = {}
    for name, absent in _IF_ABSENT.items():
        columns = [getattr(part, name) for part in parts]
        if any(column is not None for column in columns):
            filled = zip(parts, columns, strict=True)
            joined[name] = np.concatenate(
                [
                    np.full(len(part), absent) if column is None else column
                    for part, column in filled
                ]
            )
    return joined


def _joined_static(parts: Sequence[Dataset], source: str) -> dict[str, np.ndarray]:
    static = {}
    for name in dict.fromkeys(name for part in parts for name in part.static):
        columns = {i: part.static[name] for i, part in enumerate(parts) if name in part.static}
        known = {i: c for i, c in columns.items() if c.dtype.kind == "U" or not np.isnan(c).all()}
        is_text = {column.dtype.kind == "U" for column in known.values()}
        if len(is_text) > 1:
            raise UajaxError(
                f"{name} is text in one and numbers in another; write it one way", path=source
            )
        blank = "" if True in is_text else np.nan
        static[name] = np.concatenate(
            [known.get(i, np.full(len(part), blank)) for i, part in enumerate(parts)]
        )
    return static


def _joined_labels(parts: Sequence[Dataset], offsets: list[int], source: str) -> dict[str, Any]:
    found = {i: p.labels if p.timed is None else p.timed.value for i, p in enumerate(parts)}
    values = {i: value for i, value in found.items() if value is not None}
    kinds = {
        (parts[i].timed is not None, bool(parts[i].classes), parts[i].label_names, value.shape[1:])
        for i, value in values.items()
    }
    if not kinds:
        return {}
    if len(kinds) > 1:
        raise UajaxError("their labels are of different kinds; give one task's data", path=source)
    is_timed, _, label_names, shape = kinds.pop()
    # Where the parts agree, their order is kept: it may be a model's, and not that of text.
    orders = {parts[i].classes for i in values}
    every = set[str]().union(*orders)
    whole = [order for order in orders if len(order) == len(every)]
    classes = whole[0] if len(whole) == 1 else tuple(sorted(every))
    for i, value in values.items() if classes else ():
        values[i] = renumbered(value, [*map(classes.index, parts[i].classes)])
    causes = tuple(dict.fromkeys(cause for part in parts for cause in part.causes))
    for i in (i for i in values if parts[i].causes):
        values[i] = renumbered(values[i], [0, *(1 + causes.index(c) for c in parts[i].causes)])
    names = {"classes": classes, "label_names": label_names, "causes": causes}
    if not is_timed:
        labels = [values.get(i, np.full((len(p), *shape), np.nan)) for i, p in enumerate(parts)]
        return {"labels": np.concatenate(labels), **names}
    timed = [
        (part.timed.case + offsets[i], part.timed.time, values[i])
        for i, part in enumerate(parts)
        if part.timed is not None
    ]
    return {"timed": TimedLabels(*map(np.concatenate, zip(*timed, strict=True))), **names}
