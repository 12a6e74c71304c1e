"""A column of numbers, durations or dates as times."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.options import HOURS_IN
from uajax.data.plan import Plan
from uajax.data.tables.columns import unit_in_name
from uajax.data.tables.numbers import is_numeric, read_cells
from uajax.data.tables.table import Coded, Table, is_text, matches
from uajax.data.text import MISSING, fold
from uajax.errors import warn

ELAPSED, DATES, ZONED = "elapsed times", "dates without a time zone", "dates with a time zone"
_MICROSECONDS = 3.6e9  # in an hour
DAY = 24 * _MICROSECONDS
_CALENDAR_FROM = 20_000  # times that all exceed this are a spreadsheet's or the epoch's
_DAY_AND_MONTH = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4}|\d{2})(?:,?\s+|T|$)"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(?i)(\d{4}[./-]\d{1,2}[./-]\d{1,2}|\d{1,2}[./-]\d{1,2}[./-]\d{2,4}|\d{8}T"
    rf"|(\w+,? )?(\d{{1,2}}[ .-]+{_MONTH}[ .,-]+\d{{2}}|{_MONTH}\.? \d{{1,2}},? \d{{4}})).*"
)
_ZONE = r"(?i).*\d(:\d\d|T\d+)[\d.]*\s*([AP]M\s*)?(Z|UTC|GMT|(UTC|GMT)?[+-]\d\d(:?\d\d)?)"
_CLOCK = re.compile(r"(-?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")


class Times(NamedTuple):
    """Hours if `kind` is ELAPSED, else microseconds, so that differences are exact; NaN if none.

    `unit` is what they were written in, if as plain numbers. `whole_days` marks the rows that have
    a date and no time of day.
    """

    value: np.ndarray
    kind: str
    unit: str = "hours"
    whole_days: np.ndarray = np.zeros((), bool)

    @property
    def hour(self) -> float:
        """An hour in the unit of `value`."""
        return 1.0 if self.kind == ELAPSED else _MICROSECONDS


def holds_dates(column: pa.ChunkedArray) -> bool:
    """Whether a column's type is a date, or most of its text is."""
    if not is_text(column):
        return bool(pa.types.is_timestamp(column.type) or pa.types.is_date(column.type))
    texts = pc.unique(column)
    return bool(2 * matches(texts, rf"\s*{_DATE}").sum() > matches(texts, r".*\d.*").sum())


def is_calendar(times: Times) -> bool:
    """Whether plain numbers are all so large that they count from an epoch."""
    known = times.value[~np.isnan(times.value)]
    return times.kind == ELAPSED and bool(known.size and known.min() > 10 * _CALENDAR_FROM)


def as_dates(times: Times) -> Times:
    """Hours since an epoch as dates, to the second."""
    is_elapsed = times.kind == ELAPSED
    return Times(np.round(times.value * 3600) * 1e6, DATES, times.unit) if is_elapsed else times


def plan_dates(tables: Sequence[Table], plan: Plan) -> None:
    """Choose the order of day and month: as given, as planned, or as any of the tables shows."""
    shown = [_shown_order(table) for table in tables]
    common = set(shown) - {None}
    usual = common.pop() if len(common) == 1 else plan.options.get("day_first")
    for table, own in zip(tables, shown, strict=True):
        stored = (table.layout.day_first, None if plan.is_old else plan.saved.get("day_first"))
        orders = (plan.given.get("day_first"), *stored, own, usual)
        table.layout.day_first = next((order for order in orders if order is not None), None)


def _shown_order(table: Table) -> bool | None:
    """A date in the other order is later refused by its line."""
    columns = [
        table.columns[n] for n in table.layout.all("time", "start", "end", "prediction", "duration")
    ]
    above_12, rest = r"(1[3-9]|[23]\d)[./-]", r"\d\d(\d\d)?(\D.*)?"
    for order, start in ((True, rf"{above_12}\d\d?[./-]"), (False, rf"\d\d?[./-]{above_12}")):
        if any(
            is_text(column) and matches(column, rf"\s*{start}{rest}").any() for column in columns
        ):
            return order
    return None


def read_times(table: Table, role: str, plan: Plan, usual: str = "hours") -> Times:
    """Read the column that has a role, or a date column and a time-of-day column.

    Numbers are in the `usual` unit unless a flag, the plan or their name gives one.
    """
    layout = table.layout
    names = sorted(layout.all(role), key=lambda name: fold(name) != "date")
    times = _read(table, names, plan, usual)
    if role != "time" or times.kind == ELAPSED or plan.event_stream or plan.is_old:
        return times
    at_midnight, column = times.value % DAY == 0, table.columns[names[-1]]
    if layout.whole_days is None:  # databases and pandas write a date as its midnight
        layout.whole_days = bool(at_midnight.any() and not (times.value % DAY > 0).any())
    if not (layout.whole_days or pa.types.is_date(column.type)):
        rows = np.flatnonzero(at_midnight)
        written = column.take(rows).cast(pa.string())
        at_midnight[rows] = ~matches(written, r"(?i).*(:|\dT\d|[AP]M).*")
    return times._replace(whole_days=at_midnight)


def _read(table: Table, names: list[str], plan: Plan, usual: str) -> Times:
    name = names[-1]
    if len(names) == 2:
        date, clock = (pc.utf8_trim_whitespace(table.columns[n].cast(pa.string())) for n in names)
        if holds_dates(date):
            date = pc.replace_substring_regex(date, r" 00:00:00[.0]*$", "")
            joined = pc.binary_join_element_wise(date, clock, " ")
            is_bare = pc.equal(clock.fill_null(""), "")
            joined = pc.if_else(is_bare, None if plan.is_old else date, joined)
            table = replace(table, columns={name: joined})
    column = table.columns[name]
    if pa.types.is_duration(column.type):
        per_hour = np.timedelta64(1, "h") / np.timedelta64(1, column.type.unit)
        return Times(_floats(column) / per_hour, ELAPSED)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        zone = getattr(column.type, "tz", None)
        value = _floats(column.cast(pa.timestamp("us", zone), safe=False))
        return Times(value, ZONED if zone else DATES)
    if is_numeric(column):
        return _from_numbers(read_cells(table, name, plan).number, table, name, plan, usual)
    if is_text(column) and holds_dates(column[:1000]):
        return _from_dates(table, name, plan)
    number, text, _, _ = read_cells(table, name, plan)
    if np.sum(text.codes >= 0) <= np.sum(~np.isnan(number)):
        table.refuse(text.codes >= 0, name, "write a number, as the other times are")
        return _from_numbers(number, table, name, plan, usual)
    if is_text(column) and holds_dates(column):
        return _from_dates(table, name, plan)
    hours = text.map([_duration(level) for level in text.levels], np.nan)
    unread = np.isnan(hours) & ((text.codes >= 0) | ~np.isnan(number))
    table.refuse(unread, name, "write a time such as 1.5, 01:30, 90min or 2024-01-31 08:00")
    plan.note(f"{table.name}: {name} is a duration; 01:30 is an hour and a half.")
    return Times(hours, ELAPSED)


def _floats(column: pa.ChunkedArray) -> np.ndarray:
    return np.array(column.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(), float)


def _from_numbers(number: np.ndarray, table: Table, name: str, plan: Plan, usual: str) -> Times:
    stated, unit = unit_in_name(name), plan.given.get("time_unit")
    if plan.is_old and stated in ("months", "years"):
        stated = None
    if name.casefold().endswith("offset") and table.find("patientunitstayid"):
        stated = "minutes"  # as everywhere in eICU
    if unit and stated and stated != unit:
        warn(f"{table.name}: {name} is read as {unit}, as asked, though its name says {stated}")
    unit = unit or table.layout.time_units.get(name) or stated or plan.options.get("time_unit")
    if not unit and usual != "hours":
        unit = usual
        warn(
            f"{table.name}: {name} is read as {unit}, like the series' times; if that is wrong, "
            f"write it in {unit}, and if it is right, give --time-unit {unit}"
        )
    known = number[~np.isnan(number)]
    if not unit and known.size and known.min() > _CALENDAR_FROM:
        raise table.error(
            np.nanargmin(number),
            f"{name} starts at {known.min():.10g}, which looks like a date; give its unit with "
            "--time-unit (days for a spreadsheet's dates), or write dates as 2024-01-31",
        )
    unit = table.layout.time_units[name] = unit or "hours"
    plan.note(f"{table.name}: {name} is in {unit}.")
    scale = HOURS_IN[unit]
    return Times(number * scale if scale >= 1 else number / round(1 / scale), ELAPSED, unit)


def _duration(text: str) -> float:
    import pandas as pd

    if clock := _CLOCK.fullmatch(text):
        sign, hours, minutes, seconds = clock.groups("0")
        return (-1 if sign else 1) * (int(hours) + int(minutes) / 60 + float(seconds) / 3600)
    if re.search(r"(?i)[ap]\.?m\.?$|,|^[^a-z]*$", text):  # pandas would read these as something
        return np.nan
    try:
        return float(
            pd.Timedelta(re.sub(r"(?<![A-Z])(?<=\d)d\b", "D", text)) / pd.Timedelta(hours=1)
        )
    except (ValueError, OverflowError):
        return np.nan


def _from_dates(table: Table, name: str, plan: Plan) -> Times:
    """Millions of dates may be distinct, so none becomes a Python object."""
    column = pa.chunked_array(map(_trimmed, table.columns[name].chunks))
    with suppress(pa.ArrowInvalid):  # all are ISO 8601 without a zone, as databases write them
        return Times(_floats(column.cast(pa.timestamp("us"))), DATES)
    encoded = pc.dictionary_encode(column).combine_chunks()
    text, levels = Coded(encoded.indices.fill_null(-1).to_numpy(), []), encoded.dictionary
    wanted = "write a date such as 2024-01-31 08:00"
    table.refuse(text.map(~matches(levels, _DATE), False), name, wanted)
    zoned = matches(levels, _ZONE)
    if zoned.any():
        table.refuse(text.map(~zoned, False), name, "write its time zone, as other rows do")
    if (unordered := matches(levels, _DAY_AND_MONTH + ".*")).any():
        if (day_first := table.layout.day_first) is None:
            row = text.map(unordered, False).argmax()
            message = f"{table.cell(name, row)} is ambiguous; give --day-first or --month-first"
            raise table.error(row, message)
        plan.note(f"{table.name}: {name} has the {'day' if day_first else 'month'} first.")
        wanted += f", or give --{'month' if day_first else 'day'}-first"
        iso = r"\3-\2-\1 " if day_first else r"\3-\1-\2 "
        levels = pc.replace_substring_regex(levels, _DAY_AND_MONTH, iso)
        levels = pc.replace_substring_regex(levels, r"^(\d\d-\d\d?-\d\d? )", r"20\1")
    written = pc.utf8_trim_whitespace(levels).to_pandas()
    value = _microseconds(written, "ISO8601")
    # The slow, lenient parser gets only month names and AM or PM, where it cannot swap fields.
    lenient = np.isnan(value) & matches(levels, rf"(?i).*({_MONTH}|[AP]M|UTC).*")
    lenient &= ~matches(levels, r"\d{4}-(1[3-9]|[2-9]\d).*")
    value[lenient] = _microseconds(written[lenient], "mixed")
    table.refuse(text.map(np.isnan(value), False), name, wanted)
    return Times(text.map(value, np.nan), ZONED if zoned.any() else DATES)


def _trimmed(texts: pa.Array) -> pa.Array:
    texts = pc.utf8_trim_whitespace(texts)
    missing = pc.is_in(pc.ascii_lower(texts), pa.array(MISSING, texts.type))
    return pc.if_else(missing, None, texts)


def _microseconds(written: Any, pattern: str) -> np.ndarray:
    import pandas as pd

    dates = pd.to_datetime(written, format=pattern, utc=True, errors="coerce")
    stamps = dates.dt.tz_localize(None).to_numpy().astype("datetime64[us]")
    return np.where(np.isnat(stamps), np.nan, stamps.astype(np.int64))
