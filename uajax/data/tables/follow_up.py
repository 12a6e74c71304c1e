"""A time to an event: when each case's follow-up began and ended, and the landmarks within it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.options import from_hours, to_hours
from uajax.data.plan import Plan
from uajax.data.tables.cases import Cases
from uajax.data.tables.clock import END_OF_DAY, Clock
from uajax.data.tables.cutting import NEVER, SLACK, Cuts
from uajax.data.tables.pieces import NoneLeftError
from uajax.data.tables.targets import causes_by_case
from uajax.data.tables.times import ELAPSED
from uajax.errors import UajaxError, name_some, warn

_AT_THE_START = 1e-3  # hours; the window that stood for a landmark of 0 in plans of version 1


class _FollowUp(NamedTuple):
    """Hours since each case's `start`, which is on the tables' clock; NaN where unknown.

    If the `end` is only a date, `earliest_end` is the beginning of that day.
    """

    start: np.ndarray
    entry: np.ndarray | None
    earliest_end: np.ndarray
    end: np.ndarray


def during_follow_up(clock: Clock, cases: Cases, blank: Dataset, plan: Plan) -> Cuts:
    """One case for each id and landmark at which it is at risk, or else one for each id."""
    holder, name, source = cases.holder("label"), plan.options["duration"], blank.source
    if holder and "duration" not in clock.others:
        raise UajaxError(f"has no column {name}; name it with --duration", path=source)
    is_timed = clock.others.keys() & {"prediction", "step"}
    if is_timed or plan.clock.origin == "prediction time":
        raise UajaxError(
            "a time to event takes one label for each case, and no prediction times; --ignore "
            "their column or give --per-case, and choose the times with --landmark",
            path=source,
        )
    unit = plan.label["unit"] = plan.label.get("unit") or _unit(clock, plan)
    start, entry, _, end = followed = _followed(clock, cases, plan, bool(holder))
    data = replace(blank, time_unit=unit, entries=entry)
    if holder:
        labels = np.where(np.isnan(end), np.nan, causes_by_case(holder, cases, plan))
        data = replace(data, labels=labels, durations=end, causes=tuple(plan.label["causes"]))
        plan.note(f"{name} is the time to the event. Times are shown in {unit}.")

    case, window = np.arange(len(cases)), plan.options.get("window")
    if _is_from_the_start(plan):
        landmark = np.full(len(cases), plan.options["window"])
        landmark *= landmark > _AT_THE_START
        cuts = _at_landmarks(case, landmark, followed, data, clock, plan)
        at = start[cuts.case] + plan.options["window"] * clock.hour
        return replace(cuts, at=at, zero=start[cuts.case], reach=None)
    if "landmark" in plan.options:
        return _at_landmarks(*_landmarks(clock, start, plan), followed, data, clock, plan)
    if entry is not None:
        case, data = _still_at_risk(case, ~(end <= entry), data, "their entry", plan)
        at = (start + entry * clock.hour)[case]
        return Cuts(case, at, at, data.take(case), "the entry", window)
    if holder and plan.is_first:
        _refuse_events_among_rows(data, (clock.last - start) / clock.hour, end)
    at = np.where(np.isnan(end), NEVER, start + end * clock.hour)
    return Cuts(case, at, start, data, "the end of follow-up")


def _unit(clock: Clock, plan: Plan) -> str:
    """That of the durations if they are plain numbers, and else that of the series."""
    keyed, times = clock.others.get("duration", clock.series[0])
    if keyed.table.layout.one("duration") in keyed.table.layout.time_units:
        return times.unit or "hours"
    if unit := plan.options.get("time_unit") or clock.unit or times.unit:
        return str(unit)
    if times.kind == ELAPSED != clock.kind and plan.options.get("landmark", 0) not in (0, "visits"):
        message = "nothing gives the landmark a unit; give it with --time-unit"
        raise UajaxError(message, path=keyed.table.name)
    return "hours" if times.kind == ELAPSED else "days"


def _followed(clock: Clock, cases: Cases, plan: Plan, is_labelled: bool) -> _FollowUp:
    start, entry = clock.start, None
    earliest = end = np.full(len(cases), np.nan)
    if "duration" in clock.others:
        keyed, times = clock.others["duration"]
        name, hours = str(keyed.table.layout.one("duration")), clock.since_start(keyed, times)
        of_day = times.whole_days * END_OF_DAY / clock.hour
        remedy = "a duration cannot be negative; leave it empty if unknown"
        keyed.table.refuse(hours + of_day < 0, name, remedy)
        earliest = cases.one_each(keyed, np.maximum(hours, 0), name)
        # A date alone is the end of its day wherever a row of the series would be.
        is_moved = plan.clock.day_end and plan.version > 1
        end = cases.one_each(keyed, hours + of_day, name) if is_moved else earliest
    if name := plan.options.get("entry", ""):
        if "entry" not in clock.others:
            message = f"has no column {name}; name the time of entry with --entry"
            raise UajaxError(message, path=clock.series[0][0].table.name)
        keyed, times = clock.others["entry"]
        table, name = keyed.table, str(keyed.table.layout.one("entry"))
        entry = cases.one_each(keyed, np.maximum(clock.since_start(keyed, times), 0), name)
        if (unknown := np.isnan(entry) & ~np.isnan(end) if is_labelled else np.isnan(entry)).any():
            message = f"{unknown.sum()} cases have no {name} ({name_some(cases.ids[unknown])})"
            raise UajaxError(f"{message}; fill it in", path=table.name)
        table.refuse(
            (entry > end)[keyed.case],
            name,
            f"that is after {plan.options['duration']}; write both on one clock, such as the age "
            "at entry and the age at the end",
        )
        if "origin" in plan.options:
            plan.clock.from_entry = plan.options["origin"] == "entry"
        elif plan.clock.from_entry is None:
            are_numbers = times.kind == ELAPSED
            plan.clock.from_entry = are_numbers and _count_from_entry(clock, entry, end, table.name)
        if plan.clock.from_entry:
            plan.note(f"The times of the series count from {name}.")
            start = start - entry * clock.hour
    if not is_labelled:
        earliest = end = np.full(len(cases), np.nan)
    return _FollowUp(start, entry, earliest, end)


def _count_from_entry(clock: Clock, entry: np.ndarray, end: np.ndarray, where: str) -> bool:
    """Whether the series begin at 0 when a case enters, as visits in years do beside its ages."""
    first, last = ((moment - clock.start) / clock.hour for moment in (clock.first, clock.last))
    most = max(0.9 * np.sum(~np.isnan(first) & (entry > 0)), 1)
    if np.sum((first < entry / 2) & (last <= np.fmax(end - entry + 24, entry / 2))) < most:
        return False
    if np.sum(last < entry / 2) < most:
        raise UajaxError(
            "it is unclear where the times of the series count from; give --origin entry if 0 is "
            "each case's entry, or --origin zero if they are on the clock of the entries",
            path=where,
        )
    return True


def _is_from_the_start(plan: Plan) -> bool:
    """Whether the landmark is the end of a window, within which times count from the start."""
    saved = plan.saved.get("landmark")
    if plan.version > 1 or not isinstance(saved, float):
        return "window" in plan.options and not plan.options.keys() & {"landmark", "entry"}
    if plan.options["landmark"] != saved:
        raise UajaxError(f"this plan has the one landmark {saved:g}; for another, train anew")
    plan.options["window"] = max(to_hours(saved, plan.label["unit"]), _AT_THE_START)
    return True


def _landmarks(clock: Clock, start: np.ndarray, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a case and the hours since its start, in order."""
    if (asked := plan.options["landmark"]) != "visits":
        hours = to_hours(np.atleast_1d(asked), plan.label["unit"])
        return np.repeat(np.arange(len(start)), len(hours)), np.tile(hours, len(start))
    case = np.concatenate([keyed.case for keyed, _ in clock.series])
    time = np.concatenate([times.value for _, times in clock.series])
    hours = np.maximum((time - start[case]) / clock.hour, 0)
    visits = np.unique((case + 1j * hours)[~np.isnan(hours)])
    return visits.real.astype(int), visits.imag


def _at_landmarks(
    case: np.ndarray,
    landmark: np.ndarray,
    followed: _FollowUp,
    data: Dataset,
    clock: Clock,
    plan: Plan,
) -> Cuts:
    start, entry, earliest_end, end = followed
    if entry is None and plan.clock.ages:  # whoever comes later is known to have lived until then
        entry = (clock.first - start) / clock.hour
    has_ended = (earliest_end[case] <= landmark + SLACK) & (landmark > 0)
    is_waiting = False if entry is None else (entry[case] > landmark + SLACK) & ~np.isnan(end[case])
    rows, data = _still_at_risk(case, ~(has_ended | is_waiting), data, "the landmark", plan)
    case, landmark = case[rows], landmark[rows]

    ids = data.ids[case]
    if not isinstance(plan.options.get("landmark", 0.0), float):
        ids = _with_times(ids, from_hours(landmark, data.time_unit))
    outcomes = replace(
        data,
        ids=ids,
        subjects=data.subject_ids[case],
        labels=None if data.labels is None else data.labels[case],
        durations=None if data.durations is None else end[case] - landmark,
        entries=None,  # all are at risk from their landmark on
        landmarks=landmark,
        unanswered=None if data.unanswered is None else data.unanswered[case],
    )
    at = start[case] + landmark * clock.hour
    at = at if clock.kind == ELAPSED else np.round(at)
    return Cuts(case, at, at, outcomes, "the landmark", plan.options.get("window"))


def _still_at_risk(
    case: np.ndarray, keep: np.ndarray, data: Dataset, when: str, plan: Plan
) -> tuple[np.ndarray, Dataset]:
    """The positions to keep. For prediction a case that has none keeps one, with the reason."""
    if plan.keeps_all:
        is_lost = np.bincount(case[keep], minlength=len(data)) == 0
        first = np.unique(case, return_index=True)[1]
        data = data.without_answer(is_lost, f"its follow-up ended by {when}, or had not begun")
        if data.labels is not None:
            data = replace(data, labels=np.where(is_lost, np.nan, data.labels))
        return np.union1d(np.flatnonzero(keep), first[is_lost[case[first]]]), data
    if not keep.any():
        message = f"no case is followed beyond {when}; check its unit, and that of --duration"
        raise NoneLeftError(message, path=data.source)
    if (lost := np.setdiff1d(case, case[keep])).size:
        warn(
            f"{data.source}: left out {len(lost)} of {len(data)} cases whose follow-up ended by "
            f"{when}, or had not begun ({name_some(data.ids[lost])})"
        )
    return np.flatnonzero(keep), data


def _with_times(ids: np.ndarray, times: np.ndarray) -> np.ndarray:
    """ID@TIME, with as many decimals as keep them apart."""
    for decimals in (3, 6, None):
        texts = [np.format_float_positional(time, decimals, trim="-") for time in times]
        named = np.char.add(np.char.add(ids, "@"), texts)
        if len(np.unique(named)) == len(named):
            break
    return named


def _refuse_events_among_rows(data: Dataset, last: np.ndarray, end: np.ndarray) -> None:
    """With no landmark, a record that goes on while events come tells who had none by then."""
    if np.isnan(last).all() or data.labels is None:
        return
    reach = np.nanquantile(last, 0.98, method="lower")
    early = np.sum((data.labels > 0) & (end < reach))
    if early >= max(3, 0.02 * np.sum(data.labels > 0)):
        shown = f"{from_hours(reach, data.time_unit):.4g} {data.time_unit}"
        raise UajaxError(
            f"its measurements go on until {shown}, and {early} events come before that, so a "
            "record gives the duration away; give --landmark TIME, the time at which to predict, "
            "or --landmark 0 for the start, or --entry if follow-up begins later, as with ages",
            path=data.source,
        )
