"""A column of numbers, durations or dates as times."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.options import HOURS_IN, Options
from uajax.data.tables.columns import unit_in_name
from uajax.data.tables.numbers import is_numeric, read_cells
from uajax.data.tables.table import Coded, Table, is_text, matches
from uajax.data.text import MISSING
from uajax.errors import warn

ELAPSED, DATES, ZONED = "elapsed times", "dates without a time zone", "dates with a time zone"
_MICROSECONDS = 3.6e9  # in an hour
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

    `unit` is what they were written in, if as plain numbers.
    """

    value: np.ndarray
    kind: str
    unit: str = "hours"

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


def read_times(table: Table, names: list[str], options: Options, usual: str = "hours") -> Times:
    """Read one column, or a date column and a time-of-day column.

    Numbers are in the `usual` unit unless a flag or their name gives one.
    """
    name = names[-1]
    if len(names) == 2:
        date, clock = (pc.utf8_trim_whitespace(table.columns[n].cast(pa.string())) for n in names)
        if holds_dates(date):
            date = pc.replace_substring_regex(date, r" 00:00:00[.0]*$", "")
            joined = pc.binary_join_element_wise(date, clock, " ")
            table = replace(table, columns={name: pc.if_else(pc.equal(clock, ""), None, joined)})
    column = table.columns[name]
    if pa.types.is_duration(column.type):
        per_hour = np.timedelta64(1, "h") / np.timedelta64(1, column.type.unit)
        return Times(_floats(column) / per_hour, ELAPSED)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        zone = getattr(column.type, "tz", None)
        value = _floats(column.cast(pa.timestamp("us", zone), safe=False))
        return Times(value, ZONED if zone else DATES)
    if is_numeric(column):
        return _from_numbers(read_cells(table, name, options).number, table, name, options, usual)
    if is_text(column) and holds_dates(column[:1000]):
        return _from_dates(table, name, options)
    number, text, _ = read_cells(table, name, options)
    if np.sum(text.codes >= 0) <= np.sum(~np.isnan(number)):
        _refuse(text.codes >= 0, table, name, "a number, as the other times are")
        return _from_numbers(number, table, name, options, usual)
    if is_text(column) and holds_dates(column):
        return _from_dates(table, name, options)
    hours = text.map([_duration(level) for level in text.levels], np.nan)
    unread = np.isnan(hours) & ((text.codes >= 0) | ~np.isnan(number))
    _refuse(unread, table, name, "a time such as 1.5, 01:30, 90min or 2024-01-31 08:00")
    options.note(f"{table.name}: {name} is a duration; 01:30 is an hour and a half.")
    return Times(hours, ELAPSED)


def _floats(column: pa.ChunkedArray) -> np.ndarray:
    return np.array(column.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(), float)


def _refuse(rows: np.ndarray, table: Table, name: str, wanted: str) -> None:
    if rows.any():
        row = rows.argmax()
        raise table.error(row, f"{name} is {table.cell(name, row)}; write {wanted}")


def _from_numbers(
    number: np.ndarray, table: Table, name: str, options: Options, usual: str
) -> Times:
    stated, unit = unit_in_name(name), options.given.get("time_unit")
    if name.casefold().endswith("offset") and table.find("patientunitstayid"):
        stated = "minutes"  # as everywhere in eICU
    if unit and stated and stated != unit:
        warn(f"{table.name}: {name} is read as {unit}, as asked, though its name says {stated}")
    unit = unit or stated or options.get("time_unit")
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
    unit = unit or "hours"
    options.note(f"{table.name}: {name} is in {unit}.")
    scale = HOURS_IN[unit]
    hours = number * scale if scale >= 1 else number / round(1 / scale)
    if known.size and np.nanmin(hours) > 10 * _CALENDAR_FROM:
        return Times(np.round(hours * 3600) * 1e6, DATES, unit)
    return Times(hours, ELAPSED, unit)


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


def _from_dates(table: Table, name: str, options: Options) -> Times:
    """Millions of dates may be distinct, so none becomes a Python object."""
    column = pa.chunked_array(map(_trimmed, table.columns[name].chunks))
    with suppress(pa.ArrowInvalid):  # all are ISO 8601 without a zone, as databases write them
        return Times(_floats(column.cast(pa.timestamp("us"))), DATES)
    encoded = pc.dictionary_encode(column).combine_chunks()
    text, levels = Coded(encoded.indices.fill_null(-1).to_numpy(), []), encoded.dictionary
    wanted = "a date such as 2024-01-31 08:00"
    _refuse(text.map(~matches(levels, _DATE), False), table, name, wanted)
    zoned = matches(levels, _ZONE)
    if zoned.any():
        _refuse(text.map(~zoned, False), table, name, "its time zone, as other rows do")
    if (unordered := matches(levels, _DAY_AND_MONTH + ".*")).any():
        day_first = _day_first(levels, text.map(unordered, False), table, name, options)
        iso = r"\3-\2-\1 " if day_first else r"\3-\1-\2 "
        levels = pc.replace_substring_regex(levels, _DAY_AND_MONTH, iso)
        levels = pc.replace_substring_regex(levels, r"^(\d\d-\d\d?-\d\d? )", r"20\1")
    written = pc.utf8_trim_whitespace(levels).to_pandas()
    value = _microseconds(written, "ISO8601")
    # The slow, lenient parser gets only month names and AM or PM, where it cannot swap fields.
    lenient = np.isnan(value) & matches(levels, rf"(?i).*({_MONTH}|[AP]M|UTC).*")
    lenient &= ~matches(levels, r"\d{4}-(1[3-9]|[2-9]\d).*")
    value[lenient] = _microseconds(written[lenient], "mixed")
    _refuse(text.map(np.isnan(value), False), table, name, wanted)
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


def _day_first(
    levels: pa.Array, rows: np.ndarray, table: Table, name: str, options: Options
) -> bool:
    above_12 = r"(1[3-9]|[23]\d)[./-]"
    shown = [
        order
        for order, pattern in ((True, above_12), (False, rf"\d\d?[./-]{above_12}"))
        if matches(levels, pattern + ".*").any()
    ]
    if "day_first" in options.given or not shown:
        order = options.kept.get("day_first", options.saved.get("day_first"))
    else:
        order = shown[0]  # a date in the other order is then refused by its line
    if order is None:
        row = rows.argmax()
        raise table.error(
            row, f"{table.cell(name, row)} is ambiguous; give --day-first or --month-first"
        )
    options.kept["day_first"] = order
    options.note(f"{table.name}: {name} has the {'day' if order else 'month'} first.")
    return bool(order)
