"""Times to an event: their column, which value is the event, and the landmark."""

from dataclasses import replace

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.labels import TRUTH
from uajax.data.options import HOURS_IN
from uajax.data.plan import Plan
from uajax.data.tables import clock
from uajax.data.tables.cases import Cases
from uajax.data.tables.columns import unit_in_name, usual_times
from uajax.data.tables.drafts import Draft
from uajax.data.tables.numbers import is_numeric
from uajax.data.tables.pieces import NoneLeftError
from uajax.data.tables.table import Table, is_text, matches
from uajax.data.tables.times import ELAPSED, Times, read_times
from uajax.data.tables.values import same_value
from uajax.errors import UajaxError, name_some, warn

_AT_THE_START = 1e-3  # hours; a window cannot be empty
_KINDS = ("labels", "static", "series")


def plan_duration(drafts: list[Draft], plan: Plan) -> None:
    """One table gives the durations, and their column is an input in none."""
    if not (name := plan.options.get("duration")):
        if asked := sorted(plan.given.keys() & {"landmark", "event"}):
            raise UajaxError(f"--{asked[0]} is for a time to event; give --duration too")
        return
    found = [
        (d, c) for kind in _KINDS for d in drafts if d.kind == kind and (c := d.table.find(name))
    ]
    # A series may well have its own time under that name.
    found = [
        (draft, column)
        for draft, column in found
        if draft.kind != "series"
        or not (
            draft.roles.get(column) == "time" or usual_times(list(draft.table.columns)) == [column]
        )
    ]
    if not found and "duration" in plan.given:
        tables = " and ".join(draft.table.name for draft in drafts)
        raise UajaxError(f"has no column of durations named {name}; check --duration", path=tables)
    for place, (draft, column) in enumerate(found):
        draft.assign("duration")
        draft.roles[column] = "unused" if place else "duration"


def holds_numbers(table: Table, name: str) -> bool:
    """Whether a column is plain numbers, and not text such as "3 days" or a type with a unit."""
    column = table.columns[name]
    return is_numeric(column) or (
        is_text(column) and not matches(column, r".*\d.*[a-zA-Z:].*").any()
    )


class Durations:
    """Each case's time to its event or to the end of its follow-up. The landmark, from which they
    then count, is the end of the window."""

    def __init__(self, cases: Cases, first: Times, plan: Plan) -> None:
        self._cases, self._plan, self._holder = cases, plan, cases.holder("duration")
        if self._holder is None:
            return
        table, name = self._holder.table, str(self._holder.table.layout.one("duration"))
        self._times = read_times(table, "duration", plan, first.unit)
        has_unit = unit_in_name(name) or plan.options.get("time_unit") or plan.label.get("unit")
        if self._times.kind != ELAPSED:
            clock.check_kind(self._times, first.kind, table.name)
        elif first.kind != ELAPSED and not has_unit and holds_numbers(table, name):
            raise UajaxError(f"{name} has no unit; give it with --time-unit", path=table.name)
        unit = self._times.unit if self._times.kind == ELAPSED else "days"
        self._hours = HOURS_IN[plan.label.setdefault("unit", unit)]
        if "landmark" in plan.options:
            window = max(plan.options["landmark"] * self._hours, _AT_THE_START)
            if "landmark" in plan.given and "landmark" not in plan.saved:
                if not np.isclose(plan.given.get("window", window), window):
                    raise UajaxError("the landmark is the end of the window; give only one of them")
                plan.given["window"] = window
            plan.options["window"] = window

    def apply(self, data: Dataset, start: np.ndarray, *, is_plain: bool) -> Dataset:
        """The labelled data with its durations. `is_plain` cases have one prediction each."""
        plan, has_labels = self._plan, data.labels is not None or data.timed is not None
        if not (has_labels and plan.options.get("duration")):
            return data
        if self._holder is None:
            name = plan.options["duration"]
            raise UajaxError(f"has no column {name}; name it with --duration", path=data.source)
        table, name = self._holder.table, str(self._holder.table.layout.one("duration"))
        if not is_plain or data.labels is None or data.labels.ndim > 1:
            raise UajaxError(
                "a time to event takes one label for each case, and no prediction times; give "
                "--per-case, and --landmark for the time of prediction",
                path=table.name,
            )
        times = self._times
        times_of = times.value if times.kind == ELAPSED else times.value - start[self._holder.case]
        table.refuse(times_of < 0, name, "a duration cannot be negative; leave it empty if unknown")
        hours = self._cases.one_each(self._holder, times_of / times.hour, name)
        labels = np.where(np.isnan(hours), np.nan, _happened(data, plan))
        landmark = plan.options.get("window", 0)
        landmark *= landmark > _AT_THE_START
        data = replace(data, labels=labels, classes=(), durations=hours - landmark)
        data = replace(data, time_unit=plan.label["unit"], causes=(plan.options.get("event", "1"),))
        plan.note(f"{table.name}: {name} is the time to the event, in {plan.label['unit']}.")
        if "window" not in plan.options and not plan.is_later:
            _refuse_later_measurements(data, hours)
        return _at_risk(data, hours <= landmark) if landmark else data


def _happened(data: Dataset, plan: Plan) -> np.ndarray:
    """1 for the event, and 0 for any other known value."""
    assert data.labels is not None
    levels = np.unique(data.labels[~np.isnan(data.labels)])
    texts = [data.classes[int(v)] if data.classes else f"{v:.15g}" for v in levels]
    event = plan.options.get("event")
    if event is None and not set(texts) <= {"0", "1"}:
        if len(texts) != 2 or data.classes:
            raise UajaxError(
                f"{data.task} is one of {name_some(texts, 10)}; name the value that is the event "
                "with --event, and the others count as censored",
                path=data.source,
            )
        event = plan.options["event"] = texts[1]
    value = (
        f"{TRUTH[event.casefold()]:g}"
        if event and event.casefold() in TRUTH and not data.classes
        else event
    )
    is_event = [same_value(text, value or "1") for text in texts]
    if not (any(is_event) or plan.is_partial):
        message = f"{data.task} is never {event or 1}; give --event one of {name_some(texts, 10)}"
        if "event" in plan.given:
            raise UajaxError(message, path=data.source)
        warn(f"{data.source}: {message}, unless every case is censored")
    plan.note(f"The event is {data.task} = {event or 1}; any other value counts as censored.")
    return np.where(np.isnan(data.labels), np.nan, np.isin(data.labels, levels[is_event]))


def _refuse_later_measurements(data: Dataset, hours: np.ndarray) -> None:
    """A record that goes on for as long as its case does gives the duration away."""
    from scipy.stats import rankdata

    last = np.zeros(len(data))
    np.maximum.at(last, data.events.case, data.events.time)
    # Survivors who are all censored on one day would hide it among the others.
    for known in (~np.isnan(hours), data.labels == 1):
        if np.sum(known) < 3 or not (np.ptp(last[known]) and np.ptp(hours[known])):
            continue
        rho = np.corrcoef(rankdata(last[known]), rankdata(hours[known]))[0, 1]
        if rho > max(0.3, min(3 / np.sqrt(np.sum(known)), 0.9)):
            raise UajaxError(
                f"the longer a case was followed, the longer is its record (rank correlation "
                f"{rho:.2f}), which gives the duration away; give --landmark TIME, the time at "
                "which to predict, or --landmark 0 for the start",
                path=data.source,
            )


def _at_risk(data: Dataset, ended: np.ndarray) -> Dataset:
    if ended.all():
        message = "no case is followed beyond the landmark; check its unit, and that of --duration"
        raise NoneLeftError(message, path=data.source)
    if ended.any():
        warn(
            f"{data.source}: left out {ended.sum()} of {len(data)} cases whose follow-up ended by "
            f"the landmark ({name_some(data.ids[ended])})"
        )
    return data.take(~ended)
