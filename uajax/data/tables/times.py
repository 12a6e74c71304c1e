"""The one parser of time: a column of numbers, durations or dates, whatever its role."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.options import to_hours
from uajax.data.plan import Plan
from uajax.data.tables.columns import TIME_UNITS, unit_in_name
from uajax.data.tables.dates import DAY, HOUR, as_floats, holds_dates, read_dates, shows_day_first
from uajax.data.tables.numbers import is_numeric, read_cells
from uajax.data.tables.table import Table, is_text, matches
from uajax.data.text import fold
from uajax.errors import UajaxError, warn

ELAPSED, DATES, ZONED = "elapsed times", "dates without a time zone", "dates with a time zone"
OF_FOLLOW_UP = ("duration", "entry")
CALENDAR_FROM = 20_000  # times that all exceed this are a spreadsheet's or the epoch's
_EARLIEST, _LATEST = np.array(["1000", "3000"], "M8[us]").astype(np.int64)
_LEAST_DATED = 3  # rows of a code, all at midnight, to show that it has no times of day
_NUMBER = r"\d+(?:\.\d+)?"
_AMOUNT = re.compile(rf"({_NUMBER})\s*([A-Za-z]+)[\s,]*")
_ELAPSED = re.compile(
    rf"(?P<sign>-?)(?P<amounts>(?:{_NUMBER}\s*[A-Za-z]+[\s,]*)*)"
    r"(?:(?P<clock_sign>[+-]?)(?P<h>\d+):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d(?:\.\d+)?))?)?"
)
_ISO_ELAPSED = re.compile(
    r"(-?)P(?=.*\d)(?:(?P<years>N)Y)?(?:(?P<months>N)M)?(?:(?P<weeks>N)W)?(?:(?P<days>N)D)?"
    r"(?:T(?:(?P<hours>N)H)?(?:(?P<minutes>N)M)?(?:(?P<seconds>N)S)?)?".replace("N", _NUMBER)
)


class Times(NamedTuple):
    """A column of times.

    Attributes:
        value: hours if `kind` is ELAPSED, else microseconds since 1970; NaN if there is none.
        kind: ELAPSED, DATES or ZONED. Only times of one kind can be compared.
        unit: the one that they were written in; "" if nothing states one.
        whole_days: the rows that have a date and no time of day, and so stand at its midnight.
        offset: of zoned dates, how far the zone whose days end last is ahead of UTC.
    """

    value: np.ndarray
    kind: str
    unit: str = ""
    whole_days: np.ndarray = np.zeros((), bool)
    offset: float = 0.0

    @property
    def hour(self) -> float:
        """An hour in the unit of `value`."""
        return 1.0 if self.kind == ELAPSED else HOUR


def plan_dates(tables: Sequence[Table], plan: Plan) -> None:
    """Choose the order of day and month: as given, as planned, or as any of the tables shows."""
    roles = ("time", "start", "end", "prediction", *OF_FOLLOW_UP)
    shown = [shows_day_first([t.columns[name] for name in t.layout.all(*roles)]) for t in tables]
    common = set(shown) - {None}
    usual = common.pop() if len(common) == 1 else plan.options.get("day_first")
    for table, in_table in zip(tables, shown, strict=True):
        stored = (table.layout.day_first, None if plan.is_old else plan.saved.get("day_first"))
        orders = (plan.given.get("day_first"), *stored, in_table, usual)
        table.layout.day_first = next((order for order in orders if order is not None), None)


def read_times(table: Table, role: str, plan: Plan, usual: str | None = "") -> Times:
    """Read the column that has a role, or a date column and a time-of-day column.

    Numbers to which no flag, plan or name gives a unit have the `usual` one. If that is "" they
    are hours, and if it is None they are refused.
    """
    *dates, name = sorted(table.layout.all(role), key=lambda name: fold(name) != "date")
    if dates and holds_dates(table.columns[dates[0]]):
        table = _with_date(table, dates[0], name, plan)
    column = table.columns[name]
    if pa.types.is_duration(column.type):
        per_hour = np.timedelta64(1, "h") / np.timedelta64(1, column.type.unit)
        return _elapsed(as_floats(column) / per_hour, "")
    if holds_dates(column[:1000]):
        return _from_dates(table, name, role, plan)
    if is_text(column):
        table.refuse(matches(column, r"\s*[<>≤≥].*"), name, "write the time itself, not a bound")
    number, text, *_ = read_cells(table, name, plan)
    if is_numeric(column) or np.sum(text.codes >= 0) <= np.sum(~np.isnan(number)):
        table.refuse(text.codes >= 0, name, "write a number, as the other times are")
        return _from_numbers(number, table, name, role, plan, usual)
    if holds_dates(column):
        return _from_dates(table, name, role, plan)
    parts = [_elapsed_parts(level) for level in text.levels]
    totals = [sum(to_hours(*part) for part in amounts) if amounts else np.nan for amounts in parts]
    hours = text.map(totals, np.nan)
    unread = np.isnan(hours) & ((text.codes >= 0) | ~np.isnan(number))
    table.refuse(unread, name, "write a time such as 1.5, 01:30, 90min or 2024-01-31 08:00")
    plan.note(f"{table.name}: {name} is a duration; 01:30 is an hour and a half.")
    units = {amounts[0][1] for amounts in parts}
    return _elapsed(hours, units.pop() if len(units) == 1 else "")


def check_kind(times: Times, kind: str, where: str) -> None:
    """Refuse times that cannot be compared with those of the series."""
    if times.kind != kind:
        raise UajaxError(
            f"has {times.kind} where the series has {kind}; write them one way", path=where
        )


def _with_date(table: Table, date_name: str, name: str, plan: Plan) -> Table:
    date, clock = (
        pc.utf8_trim_whitespace(table.columns[column].cast(pa.string()))
        for column in (date_name, name)
    )
    date = pc.replace_substring_regex(date, r" 00:00:00[.0]*$", "")
    is_bare = pc.equal(clock.fill_null(""), "")
    joined = pc.binary_join_element_wise(date, clock, " ")
    joined = pc.if_else(is_bare, None if plan.is_old else date, joined)
    return replace(table, columns=table.columns | {name: joined})


def _elapsed(hours: np.ndarray, unit: str) -> Times:
    """Times that carry their own unit. A duration type does not say that it was made of days."""
    known = hours[~np.isnan(hours)]
    are_days = known.any() and not (known % 24).any()
    return Times(hours, ELAPSED, unit or ("days" if are_days else ""))


def _elapsed_parts(text: str) -> list[tuple[float, str]]:
    """The amounts and units of 1d 12h, 01:30 or PT90M; none unless all of it is understood."""
    if iso := _ISO_ELAPSED.fullmatch(text):
        return [(float(iso[1] + n), unit) for unit, n in iso.groupdict().items() if n]
    if not (found := _ELAPSED.fullmatch(text)):
        return []
    sign, amounts, clock_sign = found["sign"], found["amounts"], found["clock_sign"]
    parts = [(float(sign + n), _unit_of(word)) for n, word in _AMOUNT.findall(amounts)]
    if found["h"]:  # Python writes an hour ago as "-1 day, 23:00:00", pandas with "+23:00:00"
        if sign and amounts and not (clock_sign or "," in amounts):
            return []
        sign = clock_sign if amounts else sign or clock_sign
        clock = {"hours": found["h"], "minutes": found["m"], "seconds": found["s"] or "0"}
        parts += [(float(sign + n), unit) for unit, n in clock.items()]
    return parts if all(unit for _, unit in parts) else []


def _unit_of(word: str) -> str:
    short = {"m": "minutes", "w": "weeks", "W": "weeks"}
    return short.get(word) or TIME_UNITS.get(word.lower(), "")


def _from_numbers(
    number: np.ndarray, table: Table, name: str, role: str, plan: Plan, usual: str | None
) -> Times:
    unit, known = _stated_unit(table, name, role, plan), number[~np.isnan(number)]
    if not unit and known.size and known.min() > CALENDAR_FROM:
        written = pa.chunked_array([pa.array(number, from_pandas=True).cast(pa.string())])
        if matches(written, r"(19|2\d)\d\d[01]\d[0-3]\d").sum() == known.size:
            return _from_dates(
                replace(table, columns=table.columns | {name: written}), name, role, plan
            )
        if not usual:
            raise table.error(
                np.nanargmin(number),
                f"{name} starts at {known.min():.10g}, which looks like a date; give its unit with "
                "--time-unit (days for a spreadsheet's dates), or write dates as 2024-01-31",
            )
    if not unit and usual is None and known.size:
        raise UajaxError(f"{name} has no unit; give it with --time-unit", path=table.name)
    if not unit and usual and usual != "hours" and role not in OF_FOLLOW_UP:
        warn(
            f"{table.name}: {name} is read as {usual}, like the series' times; if that is wrong, "
            f"write it in {usual}, and if it is right, give --time-unit {usual}"
        )
    unit = unit or usual or ""
    table.layout.time_units[name] = unit or "hours"
    plan.note(f"{table.name}: {name} is in {unit or 'hours'}.")
    return Times(to_hours(number, unit or "hours"), ELAPSED, unit)


def _stated_unit(table: Table, name: str, role: str, plan: Plan) -> str | None:
    named, given = unit_in_name(name), plan.given.get("time_unit")
    if plan.is_old and named in ("months", "years"):
        named = None
    if name.casefold().endswith("offset") and table.find("patientunitstayid"):
        named = "minutes"  # as everywhere in eICU
    if given and named and named != given:
        if role != "time" or "duration" in plan.options:
            return named  # the flag is then for another column
        warn(f"{table.name}: {name} is read as {given}, as asked, though its name says {named}")
    return given or table.layout.time_units.get(name) or named or plan.options.get("time_unit")


def _from_dates(table: Table, name: str, role: str, plan: Plan) -> Times:
    local, offsets, has_time = read_dates(table, name, plan)
    # The year 9999 is how databases say that a stay has not ended.
    is_odd = (local < _EARLIEST) | ((local >= _LATEST) & (role != "end"))
    table.refuse(is_odd, name, "write a year from 1000 to 2999, or nothing if it is unknown")
    known, is_zoned = ~np.isnan(local), ~np.isnan(offsets)
    times = Times(local, DATES)
    if is_zoned.any():
        table.refuse(known & has_time & ~is_zoned, name, "write its time zone, as other rows do")
        offset = float(offsets[is_zoned].min())
        times = Times(local - np.where(is_zoned, offsets, offset), ZONED, offset=offset)
    if plan.is_old or (plan.event_stream and role == "time"):
        return times
    of_day = local % DAY
    if role != "time":  # databases and pandas write a date as its midnight
        return times._replace(whole_days=known & ~(has_time & (of_day > 0).any()))

    layout, at_midnight = table.layout, of_day == 0
    if layout.whole_days is None:
        layout.whole_days = bool(at_midnight.any() and not (of_day > 0).any())
        if not (layout.whole_days or times.offset or np.any(offsets > 0)):
            layout.midnight = _moved_midnight(local[known], times.kind)
            layout.whole_days = bool(layout.midnight)
        if not layout.whole_days:
            layout.dated_codes = _dated_codes(table, at_midnight, of_day > 0)
    if layout.midnight and not times.offset:  # summer time moves it by an hour
        at_midnight = np.isin(of_day, (layout.midnight + np.r_[-1, 0, 1]) % 24 * HOUR)
        times = times._replace(offset=((12 - layout.midnight) % 24 - 12) * HOUR)
    is_dated = np.full(len(table), layout.whole_days)
    if layout.dated_codes and (variable := layout.one("variable")):
        is_dated = table.texts(variable).has(lambda code: code in layout.dated_codes)
    return times._replace(whole_days=known & (~has_time | (at_midnight & is_dated)))


def _moved_midnight(stamps: np.ndarray, kind: str) -> float:
    """The hour at which dates stand that were stored as a local midnight in UTC, or else 0.

    They have one time on each day, which is the same but for summer time. Without a zone, one that
    never changes is as likely a daily round, unless it is late in the evening.
    """
    if len(np.unique(stamps[:1000] % DAY)) > 2:
        return 0.0
    moments = np.unique(stamps)
    hours = np.unique(moments % DAY) / HOUR
    if len(moments) < 2 or len(hours) > 2 or (hours % 0.25).any():
        return 0.0
    if np.diff(moments).min() < 23 * HOUR or np.ptp(hours) not in (0, 1, 23):
        return 0.0
    return float(hours[-1]) if kind == ZONED or len(hours) == 2 or hours[-1] >= 22 else 0.0


def _dated_codes(table: Table, at_midnight: np.ndarray, is_timed: np.ndarray) -> list[str]:
    """The codes of a long table that are always at midnight, as diagnoses are among vital signs."""
    if not (at_midnight.any() and (variable := table.layout.one("variable"))):
        return []
    codes = table.texts(variable)
    is_dated = (codes.counts(at_midnight) >= _LEAST_DATED) & (codes.counts(is_timed) == 0)
    return [
        code for code, has_only_dates in zip(codes.levels, is_dated, strict=True) if has_only_dates
    ]
