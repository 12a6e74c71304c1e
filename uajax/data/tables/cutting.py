"""The one place that cuts: when each prediction is made, and which rows it may know."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uajax.data.dataset import Dataset, Events, TimedLabels
from uajax.data.options import from_hours
from uajax.data.plan import Layout, Plan
from uajax.data.tables.cases import Cases, Keyed
from uajax.data.tables.clock import Clock, Timeline, extent, rows_of
from uajax.data.tables.columns import unit_in_name, usual_times
from uajax.data.tables.dates import HOUR, holds_dates
from uajax.data.tables.ids import ranges
from uajax.data.tables.pieces import NoneLeftError
from uajax.data.tables.table import Table, is_text, matches
from uajax.data.tables.targets import labels_by_case, labels_by_time, moments
from uajax.data.tables.times import ELAPSED, Times
from uajax.data.text import fold
from uajax.errors import UajaxError, name_some, warn

NEVER = 1e300  # a finite time after every other
SLACK = 1e-10  # hours, so that a time stays at a limit that was written in another unit
_MOST_EVENTS = 100_000_000
_MOST_OF_PIECE = 2**23
_OF_EVENT = (
    "only the positive cases have that time, so end the --window before it, or read a time to an "
    "event with --duration, or give --per-case if the later rows are meant"
)


class TooManyEventsError(UajaxError):
    """Each prediction time takes a copy of its history, and the copies do not fit."""


@dataclass
class Cuts:
    """The predictions to make, in order of case and time. Each becomes a case of the dataset.

    Attributes:
        case: the tables' case that each is for.
        at: the last moment whose rows it knows, on the tables' clock.
        zero: the moment that its hours count from.
        outcomes: its id and its labels, as a dataset with no inputs.
        limit: what `at` is, for messages.
        reach: how many hours it looks back; None for all.
        window: the hours from the start, if `at` is the end of such a window.
    """

    case: np.ndarray
    at: np.ndarray
    zero: np.ndarray
    outcomes: Dataset
    limit: str
    reach: float | None = None
    window: float | None = None

    def latest(self, size: int) -> np.ndarray:
        """For each of the tables' cases, the last moment that any of its predictions knows."""
        latest = np.full(size, -np.inf)
        np.maximum.at(latest, self.case, np.nan_to_num(self.at, nan=-NEVER))
        return latest


def from_the_start(clock: Clock, cases: Cases, blank: Dataset, plan: Plan) -> Cuts:
    """One case for each id, up to the end of the window if there is one."""
    labels, step = cases.holder("label"), clock.others.get("step")
    window = None if plan.is_old or plan.options.get("per_step") else plan.options.get("window")
    if step:
        case, at, fields = labels_by_time(*step, cases, plan)
        hours = (at.value - clock.start[case]) / clock.hour
        fields["timed"] = TimedLabels(case, hours, fields.pop("labels"))
    else:
        fields = labels_by_case(labels, cases, plan) if labels else {}
    end = clock.start + window * clock.hour if window else np.full(len(cases), NEVER)
    limit = f"the window of {window or 0:g} hours"
    cuts = Cuts(
        np.arange(len(cases)), end, clock.start, replace(blank, **fields), limit, None, window
    )
    if labels and not step and plan.is_first:
        _check_unused_times(cuts, clock, cases, plan)
    return cuts


def at_prediction_times(clock: Clock, cases: Cases, blank: Dataset, plan: Plan) -> Cuts:
    """One case for each prediction time or, if no table has any, for each id at its last row."""
    labels, times = cases.holder("label"), clock.others.get("prediction")
    if step := clock.others.get("step"):
        message = "has no prediction_time; rename its time"
        if times:
            message = (
                f"has a label at each step, so {times[0].table.layout.one('prediction')} cannot "
                "cut the cases; --ignore that column, or give --per-case"
            )
        raise UajaxError(message, path=step[0].table.name)
    fields: dict[str, Any] = {}
    if not times:
        plan.note("Each subject's prediction time is its last event.")
        if not plan.event_stream:
            warn(
                f"{blank.source}: each case is predicted at its last event; to choose, give "
                "--labels a table with prediction_time"
            )
        case = np.arange(len(cases))
        at = Times(np.nan_to_num(np.fmax(clock.last, clock.birth)), clock.kind)
    elif labels is times[0]:
        case, at, fields = labels_by_time(*times, cases, plan, "prediction time")
    else:
        case, at, _, _ = moments(*times, "prediction")
    if labels and not fields:
        fields = labels_by_case(labels, cases, plan)
        fields["labels"] = fields["labels"][case]
    ids = cases.ids[case]
    if times:
        ids = np.char.add(np.char.add(ids, "@"), _written(at))
        is_cohort = times[0].table.layout.kind == "labels"  # which may choose among the subjects
        if plan.keeps_all and not plan.event_stream:
            untimed = np.setdiff1d(times[0].case if is_cohort else np.arange(len(cases)), case)
            places = np.searchsorted(case, untimed)
            if fields:
                fields["labels"] = np.insert(fields["labels"], places, np.nan, axis=0)
            ids = np.insert(ids.astype(object), places, cases.ids[untimed]).astype(str)
            case = np.insert(case, places, untimed)
            at = at._replace(value=np.insert(at.value, places, np.nan))
        if absent := len(cases) - len(np.unique(case)):
            tell = plan.note if is_cohort else warn
            tell(f"{absent} subjects have no prediction time, and so no case.")
    outcomes = replace(blank, ids=ids, subjects=blank.subject_ids[case], **fields)
    outcomes = outcomes.without_answer(np.isnan(at.value), "it has no prediction time")
    window = plan.options.get("window")
    if plan.clock.origin == "prediction time":
        return Cuts(case, at.value, at.value, outcomes, "the prediction", window)
    start = clock.start[case]  # the plan was made without prediction times
    end = np.minimum(at.value, start + window * clock.hour) if window else at.value
    return Cuts(case, end, start, outcomes, "the prediction")


def known_rows(clock: Clock, cuts: Cuts, plan: Plan) -> Timeline:
    """The series without the rows that no prediction may know. Those are not read at all, so they
    cannot even decide the name or the type of a variable."""
    latest, source = cuts.latest(len(clock.start)) + _slack(clock), cuts.outcomes.source
    is_from_start = plan.clock.origin != "prediction time"
    if is_from_start or not cuts.reach:
        clock.check_gaps(latest)
    late = [times.value > latest[keyed.case] for keyed, times in clock.series]
    if not (count := sum(is_late.sum() for is_late in late)):
        return clock.series
    is_empty = all(is_late.all() for is_late in late) and not (plan.is_partial or plan.event_stream)
    if is_empty and (cuts.window or plan.is_first):
        unit = cuts.outcomes.time_unit
        begin = from_hours(np.nanmin(clock.first - clock.start) / clock.hour, unit)
        what = f"in the first {cuts.window:g} hours" if cuts.window else f"by {cuts.limit}"
        why = f", since its times begin at {begin:g} {unit}" if is_from_start else ""
        message = f"has no value {what}{why}; check where its times count from, and their unit"
        raise UajaxError(message, path=source)
    tell = warn if cuts.window and "window" not in plan.given else plan.note
    tell(f"{source}: left out {count} rows after {cuts.limit}")
    if cuts.window:
        longer = [
            keyed.case[is_late] for (keyed, _), is_late in zip(clock.series, late, strict=True)
        ]
        cuts.outcomes = replace(cuts.outcomes, cut_short=np.isin(cuts.case, np.concatenate(longer)))
    return [
        rows_of(t, ~is_late)
        for t, is_late in zip(clock.series, late, strict=True)
        if not is_late.all()
    ]


def cut(inputs: Dataset, clock: Clock, cuts: Cuts, plan: Plan) -> Dataset:
    """A case for each prediction, in hours, from the inputs that `known_rows` gave."""
    events = inputs.events
    if cuts.reach or not np.array_equal(cuts.case, np.arange(len(inputs))):
        events = _histories(inputs, clock, cuts, plan)
    time = np.minimum(events.time, cuts.at[events.case]) - cuts.zero[events.case]
    return replace(
        cuts.outcomes,
        variables=inputs.variables,
        events=events._replace(time=time / clock.hour),
        static={name: column[cuts.case] for name, column in inputs.static.items()},
        units=inputs.units,
    )


def _slack(clock: Clock) -> float:
    return 10 * SLACK if clock.kind == ELAPSED else SLACK * HOUR


def _histories(inputs: Dataset, clock: Clock, cuts: Cuts, plan: Plan) -> Events:
    """For each prediction, a copy of the sorted events that it knows."""
    events = inputs.events
    keys = events.case + 1j * events.time  # complex numbers sort by one part, then the other
    at = np.nan_to_num(cuts.at, nan=-NEVER)
    stop = np.searchsorted(keys, cuts.case + 1j * (at + _slack(clock)), side="right")
    earliest = at - cuts.reach * clock.hour if cuts.reach else -NEVER
    start = np.searchsorted(keys, cuts.case + 1j * earliest)
    counts = stop - start
    most = _MOST_OF_PIECE if plan.piece else _MOST_EVENTS
    if (total := int(counts.sum())) > max(most, len(keys)):
        raise TooManyEventsError(
            f"its {len(counts):,} prediction times look back on {total:,} events, and at most "
            f"{most:,} fit; bound the look-back with a shorter --window HOURS",
            path=inputs.source,
        )
    prediction = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return events.where(ranges(start, counts))._replace(case=prediction)


def long_enough(data: Dataset, clock: Clock, cuts: Cuts, plan: Plan) -> Dataset:
    """Apply --min-stay to the cases that `cut` gave."""
    if not (least := plan.options.get("min_stay")):
        return data
    end = cuts.at if plan.clock.origin == "prediction time" else clock.ends()[cuts.case]
    keep = ~((end - clock.start[cuts.case]) / clock.hour < least)
    if plan.is_later:
        return data.without_answer(~keep, f"it lasts under {least:g} hours (--min-stay)")
    if not keep.any():
        raise NoneLeftError(f"no case lasts {least:g} hours; lower --min-stay", path=data.source)
    if not keep.all():
        warn(
            f"{data.source}: left out {np.sum(~keep)} of {len(data)} cases that last under "
            f"{least:g} hours ({name_some(data.ids[~keep])}); --min-stay 0 keeps them"
        )
    return data.take(keep)


def _check_unused_times(cuts: Cuts, clock: Clock, cases: Cases, plan: Plan) -> None:
    """A time beside the label that falls among the rows in use may be the prediction's. One that
    only the positive cases have is the event's, in whichever table it stands."""
    holder, labels = cases.holder("label"), cuts.outcomes.labels
    if labels is None or plan.given.get("per_step") is False:
        return
    first = (clock.first - clock.start) / clock.hour
    last = (np.minimum(clock.last, cuts.at) - clock.start) / clock.hour
    remedy = (
        "give --per-case if that is right, or name the time after which nothing may be used with "
        "--prediction-column"
    )
    for keyed in cases.tables:
        table, kind = keyed.table, keyed.table.layout.kind
        may_be_cut = keyed is holder and kind != "series" and "window" not in plan.options
        unused = table.layout.all("unused", "end") if keyed is holder or kind != "series" else []
        for name in (name for name in unused if _is_like_time(table, name)):
            if (time := _hours_of(keyed, name, clock, plan)) is None:
                if may_be_cut and kind == "labels":
                    warn(
                        f"{table.name}: has a label for each case, so {name} is not used; {remedy}"
                    )
                continue
            has_time = ~np.isnan(time)
            inside = (time > first + (last - first) / 10) & (time < last)
            is_event = (
                labels.ndim == 1 and np.any(labels == 0) and not np.any(labels[has_time] == 0)
            )
            if 5 * inside.sum() > has_time.sum() and (is_event or may_be_cut):
                raise UajaxError(
                    f"{inside.sum()} cases have measurements after their {name}, which would be "
                    f"used ({name_some(cases.ids[inside])}); {_OF_EVENT if is_event else remedy}",
                    path=table.name,
                )


def _is_like_time(table: Table, name: str) -> bool:
    column = table.columns[name]
    if is_text(column) and matches(column, r"\s*\d\d?:\d\d(:\d\d)?\s*").any():
        return False  # a time of day
    is_named = re.search(r"time|date|offset$|cutoff", fold(name)) or usual_times([name])
    return bool(is_named or unit_in_name(name) or holds_dates(column))


def _hours_of(keyed: Keyed, name: str, clock: Clock, plan: Plan) -> np.ndarray | None:
    """Each case's first time in an unused column, if it is on the clock. The plan is left alone."""
    layout = Layout(columns={name: "duration"}, day_first=keyed.table.layout.day_first)
    keyed = keyed._replace(table=replace(keyed.table, layout=layout))
    try:
        times = clock.read(keyed, "duration", Plan(plan.format, {}, None))
        hours = clock.since_start(
            keyed, times if times.kind == ELAPSED else clock.comparable(times)
        )
    except UajaxError:
        return None
    return extent([(keyed, Times(hours, ELAPSED))], len(clock.start))[0]


def _written(times: Times) -> np.ndarray:
    """Times as short text, for ids."""
    if times.kind == ELAPSED or times.unit in ("months", "years"):
        unit = "hours" if times.kind == ELAPSED else times.unit
        numbers = from_hours(times.value / times.hour, unit)
        return np.array([np.format_float_positional(t, trim="-") for t in numbers])
    stamps = np.datetime_as_string(times.value.astype(np.int64).astype("datetime64[us]"))
    return np.char.replace(stamps, ".000000", "")
