"""Dates as people and programs write them. A text is read in full, or not at all."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.plan import Plan
from uajax.data.tables.table import Coded, Table, as_numpy, is_text, matches
from uajax.data.text import MISSING

HOUR = 3.6e9  # microseconds, in which differences of dates are exact
DAY = 24 * HOUR
_NAMES = "january february march april may june july august september october november december"
_MONTHS = [name[:3] for name in _NAMES.split()]
_MONTH = f"(?P<month>{'|'.join([*_NAMES.split(), 'sept', *_MONTHS])})"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_FORMS = (
    r"(?P<year>\d{4})[./-](?P<month>\d\d?)[./-](?P<day>\d\d?)",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
    rf"{_DAY}[ ./-]*{_MONTH}[ .,/-]*{_YEAR}",
    rf"{_MONTH}\.? +{_DAY},? +(?P<year>\d{{4}})",
)
_BY_DAY_FIRST = {
    True: rf"(?P<day>\d\d?)[./-](?P<month>\d\d?)[./-]{_YEAR}",
    False: rf"(?P<month>\d\d?)[./-](?P<day>\d\d?)[./-]{_YEAR}",
}
_ZONE = (
    r"\pZ*(?P<utc>z|utc|gmt)?"
    r"(?:(?P<sign>[+−-])(?P<zone_hour>1[0-4]|0?\d)(?::?(?P<zone_minute>00|30|45))?"
    r"(?: \([^)]*\)|\[[^]]*\])?)?"  # the zone's name, which only repeats its offset
)
_TIME = (
    r"(?:(?:t|:|,?\pZ+)(?P<hour>\d\d?)"
    r"(?::?(?P<minute>[0-5]\d)(?::?(?P<second>[0-5]\d(?:[.,]\d+)?))?)?"
    rf"(?:\pZ*(?P<half>[ap])\.?m\.?)?{_ZONE})?"
)
_ANY_MONTH = f"({'|'.join(_MONTHS)})[a-z]*"
_LIKE_DATE = (
    r"(?i)\s*(\d{4}[./-]\d\d?[./-]\d\d?|\d\d?[./-]\d\d?[./-]\d{2,4}|\d{8}T|(\w+,? )?"
    rf"(\d\d?[ ./-]*{_ANY_MONTH}[ .,/-]*\d\d|{_ANY_MONTH}\.? \d\d?(st|nd|rd|th)?,? \d{{4}})).*"
)


class Dates(NamedTuple):
    """Each row's wall-clock time in microseconds since 1970, NaN if it has none; how far its zone
    is ahead of UTC, NaN if it states none; and whether it states a time of day."""

    local: np.ndarray
    offset: np.ndarray
    has_time: np.ndarray


def holds_dates(column: pa.ChunkedArray) -> bool:
    """Whether a column's type is a date, or most of its text begins as one."""
    if not is_text(column):
        return bool(pa.types.is_timestamp(column.type) or pa.types.is_date(column.type))
    texts = pc.unique(column)
    return bool(2 * matches(texts, _LIKE_DATE).sum() > matches(texts, r".*\d.*").sum())


def shows_day_first(columns: list[pa.ChunkedArray]) -> bool | None:
    """The order that a day above 12 shows. A date in the other order is later refused."""
    above_12, rest = r"(1[3-9]|[23]\d)[./-]", r"\d\d(\d\d)?(\D.*)?"
    columns = [c for c in filter(is_text, columns) if _any_begins(c, r"\s*\d\d?[./-]")]
    for order, start in ((True, rf"{above_12}\d\d?[./-]"), (False, rf"\d\d?[./-]{above_12}")):
        if any(matches(column, rf"\s*{start}{rest}").any() for column in columns):
            return order
    return None


def read_dates(table: Table, name: str, plan: Plan) -> Dates:
    """A column of a date type, or of text. Millions may be distinct, so none becomes an object."""
    column = table.columns[name]
    if not is_text(column):
        return _from_type(column)
    column = pa.chunked_array(map(_trimmed, column.chunks))
    for zone in (None, "UTC"):  # all may be ISO 8601, as databases write them
        if zone is None or pc.all(pc.ends_with(column, "Z")).as_py():
            with suppress(pa.ArrowInvalid):
                dates = _from_type(column.cast(pa.timestamp("us", zone)))
                return dates._replace(has_time=as_numpy(pc.binary_length(column), 0) > 10)

    encoded = pc.dictionary_encode(column).combine_chunks()
    rows, texts = Coded(as_numpy(encoded.indices, -1), []), encoded.dictionary
    forms, wanted = [*_FORMS], "write a date such as 2024-01-31 08:00, and any zone as +01:00"
    if (unordered := matches(texts, rf"{_BY_DAY_FIRST[True]}(\D.*)?")).any():
        if (day_first := table.layout.day_first) is None:
            row = rows.map(unordered, False).argmax()
            message = f"{table.cell(name, row)} is ambiguous; give --day-first or --month-first"
            raise table.error(row, message)
        plan.note(f"{table.name}: {name} has the {'day' if day_first else 'month'} first.")
        wanted += f", or give --{'month' if day_first else 'day'}-first"
        forms.insert(0, _BY_DAY_FIRST[day_first])
    local, offset, has_time = _parsed(pc.utf8_lower(texts), forms)
    table.refuse(rows.map(np.isnan(local), False), name, wanted)
    return Dates(rows.map(local, np.nan), rows.map(offset, np.nan), rows.map(has_time, False))


def as_floats(column: pa.ChunkedArray) -> np.ndarray:
    """The counts that a column of dates or durations holds, with NaN for its nulls."""
    return as_numpy(column.cast(pa.int64()).cast(pa.float64(), safe=False))


def _any_begins(column: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, f"^{pattern}")).as_py())


def _from_type(column: pa.ChunkedArray) -> Dates:
    zone = getattr(column.type, "tz", None)
    stamps = column.cast(pa.timestamp("us", zone), safe=False)
    local = as_floats(pc.local_timestamp(stamps) if zone else stamps)
    offset = local - as_floats(stamps) if zone else np.broadcast_to(np.nan, local.shape)
    return Dates(local, offset, np.broadcast_to(not pa.types.is_date(column.type), local.shape))


def _trimmed(texts: pa.Array) -> pa.Array:
    texts = pc.utf8_trim_whitespace(texts)
    missing = pc.is_in(pc.ascii_lower(texts), pa.array(MISSING, texts.type))
    return pc.if_else(missing, None, texts)


def _parsed(texts: pa.Array, forms: list[str]) -> Dates:
    """Each text by the first form that it has; NaN if it has none, or is no real date."""
    count = len(texts)
    dates = Dates(np.full(count, np.nan), np.full(count, np.nan), np.zeros(count, bool))
    unread = np.arange(count)
    for form in forms:
        fields = pc.extract_regex(texts.take(unread), f"^{_WEEKDAY}{form}{_TIME}$")
        fits = as_numpy(fields.is_valid())
        for column, found in zip(dates, _from_fields(fields.filter(fits)), strict=True):
            column[unread[fits]] = found
        unread = unread[~fits]
    return dates


def _from_fields(fields: pa.StructArray) -> Dates:
    def is_one_of(name: str, *texts: str) -> np.ndarray:
        return as_numpy(pc.is_in(fields.field(name), pa.array(texts)))

    def number(name: str) -> np.ndarray:
        padded = pc.utf8_lpad(pc.replace_substring(fields.field(name), ",", "."), 1, "0")
        return as_numpy(padded.cast(pa.float64()))

    named = pc.index_in(pc.utf8_slice_codeunits(fields.field("month"), 0, 3), pa.array(_MONTHS))
    month = number("month") if named.null_count else as_numpy(named) + 1
    year, day, hour = number("year"), number("day"), number("hour")
    is_short = as_numpy(pc.binary_length(fields.field("year"))) == 2
    year += is_short * np.where(year < 69, 2000, 1900)  # as POSIX reads two digits
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("M8[M]")
    first, following = (start.astype("M8[D]").astype(np.int64) for start in (months, months + 1))
    is_real = (month >= 1) & (month <= 12) & (day >= 1) & (first + day <= following)

    has_half = is_one_of("half", "a", "p")
    is_real &= ~has_half | (hour <= 12)
    hour = np.where(has_half, hour % 12 + 12 * is_one_of("half", "p"), hour)
    of_day = np.round((hour * 3600 + number("minute") * 60 + number("second")) * 1e6)
    is_real &= of_day <= DAY

    offset = (number("zone_hour") * 60 + number("zone_minute")) * (HOUR / 60)
    offset *= np.where(is_one_of("sign", "+", ""), 1, -1)
    has_sign = ~is_one_of("sign", "")
    is_real &= ~has_sign | has_half | ~is_one_of("minute", "")  # 08-10 is more likely 08:10
    return Dates(
        np.where(is_real, (first + day - 1) * DAY + of_day, np.nan),
        np.where(has_sign | ~is_one_of("utc", ""), offset, np.nan),
        ~is_one_of("hour", ""),
    )
