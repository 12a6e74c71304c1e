"""What an input's numbers mean: texts such as 12 mg/L and 120/80, and the codes for missing."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from uajax.data.plan import Variable
from uajax.data.tables.cases import Keyed
from uajax.data.tables.table import Coded, Table
from uajax.data.vocabulary import Vocabulary
from uajax.errors import UajaxError

VALUE = " value"  # a long table's one column of values; no table's own begins with a space
_LOW_CODES = (-1, -7, -8, -9, -77, -88, -99, -99.9, -99.99, -999, -999.9, -999.99, -9999, -99999)
_SCALE_CODES = (99, 777, 888)  # which other inputs may well have as values
_HIGH_CODES = (99.99, 999, 999.9, 999.99, 8888, 9999, 9999.9, 99999, 999999, 9999999)
MISSING_CODES = (*_LOW_CODES, -999999, *_SCALE_CODES, *_HIGH_CODES)
_ENOUGH = 20  # values, to know an input's range

# Not 1,200 or 1.200, whose mark only a whole column can show.
_NUMBER = r"(?![1-9]\d{0,2}[.,]\d{3}(?!\d))\d+(?:[.,]\d+)?"
_BASE = (
    r"(?:[kdcmunpfµμ]|mc)?(?:g|l|m|mol|eq|iu|u|s|osm|pa|hz|kat)[23²³]?|mmhg|cmh2o|bpm|lbs?|oz|in|ft"
    r"|min|mins|minutes?|h|hrs?|hours?|d|days?|weeks?|months?|y|yrs?|years?|sec|units?|cells|copies"
    r"|beats|breaths|kcal|%|°?[cf]|[x×]?10[\^*e]\d+(?=/)"
)
_UNIT = rf"(?-i:(?!H$))(?:(?<=\s)|(?![a-z]$))(?:(?:{_BASE})|(?=/))(?:/(?:{_BASE}))*"
_MEASURE = re.compile(
    rf"(?i)(?:[<>]=?|[≤≥])?\s*(-?{_NUMBER})(?:\s*/\s*({_NUMBER})|(?<=\d\d)\+)?\s*({_UNIT})?"
)
_LIKE_NUMBER = re.compile(r"(?i)(\W{0,2}|about|approx\w*\.?|ca?\.|ca )\s*\d")
# Grades, ranges, titres, times and dates begin with a digit, and are categories all the same.
_NO_NUMBER = re.compile(
    r"(?i)\d{1,2}[a-z]|\d\++|(\d+(st|nd|rd|th)\b|\d+ (or|and) |\d+:\d|\d{4}-\d\d|[(\[].*, ).*"
    r"|[\d.,]+\s*(-|–|to)\s*\d.*|\d\d?[./]\d\d?[./]\d{2,4}.*"
)


class Column(NamedTuple):
    """A column of values, with each row's time and input (or -1)."""

    keyed: Keyed
    name: str
    time: np.ndarray
    variable: Coded

    @property
    def is_long(self) -> bool:
        """Whether it is a long table's."""
        return self.name == VALUE

    @property
    def title(self) -> str:
        """What messages call it."""
        return (self.keyed.table.layout.one("value") or "value") if self.is_long else self.name


class Values(NamedTuple):
    """What some rows of a column hold.

    Attributes:
        row: their positions in the column. That of a pair occurs twice.
        variable: each one's input.
        number, text: its value; NaN or -1 where it is not that.
        empty, none: where the cell is empty, and where it says None to mean that.
        unit: what the cell itself says of its unit, if any does.
        suffix: what is added to the input's name, such as " (mmol/L)", if anything is.
        factor: by which --convert has multiplied the number.
    """

    column: Column
    row: np.ndarray
    variable: Coded
    number: np.ndarray
    text: Coded
    empty: np.ndarray
    none: np.ndarray
    unit: Coded | None = None
    suffix: Coded | None = None
    factor: np.ndarray | None = None

    @property
    def case(self) -> np.ndarray:
        """Each row's case."""
        return self.column.keyed.case[self.row]

    @property
    def table(self) -> Table:
        """For messages about these rows."""
        return self.column.keyed.table.only().take(self.row)

    def take(self, rows: np.ndarray) -> "Values":
        """The rows at these positions."""
        parts = (None if part is None else part.take(rows) for part in self[1:])
        return Values(self.column, *parts)  # type: ignore[arg-type]


class Measure(NamedTuple):
    """The numbers and the unit in a text. An odd text begins as a number, and cannot be read."""

    first: float = math.nan
    second: float = math.nan
    unit: str = ""
    is_odd: bool = False

    @property
    def is_read(self) -> bool:
        """Whether it has a number."""
        return not math.isnan(self.first)


@lru_cache(2**16)
def measure(text: str) -> Measure:
    """What a text such as `12 mg/L`, `95%` or `120/80` says.

    Examples:
        >>> measure("120/80 mmHg")[:3], measure("5.4*").is_odd, measure("3a").is_odd
        ((120.0, 80.0, 'mmHg'), True, False)
    """
    if not _LIKE_NUMBER.match(text):
        return Measure()
    if found := _MEASURE.fullmatch(text):
        first, second = (float((own or "nan").replace(",", ".")) for own in found.groups()[:2])
        return Measure(first, second, found[3] or "")
    if (ends := re.fullmatch(r"(\d+)\s*-\s*(\d+)", text)) and float(ends[1]) > float(ends[2]):
        return Measure(is_odd=True)  # no range, but perhaps a blood pressure
    return Measure(is_odd=not _NO_NUMBER.fullmatch(text))


def is_called(name: str, code: str, words: Vocabulary) -> bool:
    """Whether an option's name, which may be empty for all, means this input."""
    return not name or words.plan.loose(name) in map(words.plan.loose, words.aliases(code))


def with_measures(
    values: Values, planned: Mapping[str, Variable], words: Vocabulary, is_static: bool
) -> Values:
    """Among numbers, read the texts that have a unit or are a pair, and refuse the odd ones."""
    variable, text = values.variable, values.text
    among = variable.map([planned[code].type == "number" for code in variable.levels], False)
    if not (among := among & (text.codes >= 0)).any():
        return values
    used = text.counts(among) > 0
    found = [measure(t) if u else Measure() for t, u in zip(text.levels, used, strict=True)]
    odd = among & text.map([own.is_odd for own in found], False)
    if odd.any() and not values.column.keyed.table.layout.one("text"):
        name = words.name(variable.levels[variable.codes[odd.argmax()]])
        raise values.table.error(
            odd.argmax(),
            f"{name} is {text.levels[text.codes[odd.argmax()]][:40]!r}, which is no plain number; "
            f"write one, leave out its texts with --missing '{name}=*', or name it with "
            "--categorical",
        )
    first, second = (text.map([own[part] for own in found], np.nan) for part in (0, 1))
    is_read = among & ~np.isnan(first)
    codes = np.where(is_read, text.codes, -1)
    values = values._replace(
        number=np.where(is_read, first, values.number),
        text=Coded(np.where(is_read, -1, text.codes), text.levels),
        unit=Coded(codes, text.levels).renamed([own.unit or None for own in found]),
    )
    if not (pairs := np.flatnonzero(is_read & ~np.isnan(second))).size:
        return values
    size = len(values.row)
    values = values.take(np.r_[:size, pairs])
    values.number[size:] = second[pairs]
    suffix = np.full(len(values.row), -1, np.int32)
    suffix[pairs], suffix[size:] = 0, 1
    return values._replace(suffix=Coded(suffix, [" (first)", " (second)"]))


class Spread(NamedTuple):
    """An input's numbers, in short."""

    count: int  # type: ignore[assignment]
    low: float
    high: float
    total: float
    is_whole: bool


def spreads(found: Sequence[Values], *, without: Sequence[float] = ()) -> dict[str, Spread]:
    """Of each input, over all tables."""
    codes = sorted({code for values in found for code in values.variable.levels})
    index, size = {code: place for place, code in enumerate(codes)}, len(codes)
    count, total, fractions = np.zeros((3, size))
    low, high = np.full(size, np.inf), np.full(size, -np.inf)
    for values in found:
        rows = np.flatnonzero(~np.isnan(values.number) & ~np.isin(values.number, without))
        own = np.array([index[code] for code in values.variable.levels], int)
        own, number = own[values.variable.codes[rows]], values.number[rows]
        count += np.bincount(own, minlength=size)
        total += np.bincount(own, number, size)
        fractions += np.bincount(own, number != np.floor(number), size)
        np.minimum.at(low, own, number)
        np.maximum.at(high, own, number)
    columns = (count.astype(int), low, high, total, fractions == 0)
    return dict(zip(codes, map(Spread, *(column.tolist() for column in columns)), strict=True))


def plan_missing_codes(
    found: Sequence[Values],
    planned: Mapping[str, Variable],
    new: Collection[str],
    words: Vocabulary,
) -> None:
    """Numbers such as -1 and 999 mean missing where they stand apart from an input's others."""
    seen: dict[str, set[float]] = defaultdict(set)
    for values in found:
        for code, rows in _rows_with_codes(values):
            seen[code].update(values.number[rows].tolist())
    for code, others in spreads(found, without=MISSING_CODES).items():
        if code not in new or not others.count:
            continue
        apart = [own for own in MISSING_CODES if _stands_apart(own, others)]
        if others.count < _ENOUGH:  # too few to tell of a code that is near, unless it is here
            is_far = {
                own for own in apart if own > 30 * others.high or (own < 0 and others.low > 3)
            }
            apart = [own for own in apart if own in is_far or own in seen.get(code, ())]
        sides = ([own for own in apart if own < 0], [own for own in apart if own > 0])
        nearest = planned[code].missing = [min(side, key=abs) for side in sides if side]
        if _is_in_doubt(nearest, others, len(seen)) and not _has_no_codes(code, words):
            raise UajaxError(
                f"{nearest[0]:g} may be a value of {code}, or mean missing; give --missing "
                f"{code}={nearest[0]:g} if it is a code, and --missing {code}= if it is a value",
                path=found[0].column.keyed.table.name,
            )


def drop_missing_codes(values: Values, planned: Mapping[str, Variable], words: Vocabulary) -> None:
    """Those that the plan has, and any that lie beyond them."""
    for code, rows in _rows_with_codes(values):
        rows = rows[(values.number[rows, None] / planned[code].missing >= 1).any(axis=1)]
        if rows.size and not _has_no_codes(code, words):
            words.plan.count(
                values.column.keyed.table.place(values.row[rows[0]]),
                "read {n} values as missing, since they are codes that stand apart from the rest "
                "({names}); to keep those of an input, give --missing NAME=",
                f"{code}={values.number[rows[0]]:g}",
                len(rows),
            )
            values.number[rows] = np.nan


def _rows_with_codes(values: Values) -> Iterator[tuple[str, np.ndarray]]:
    rows = np.flatnonzero(np.isin(values.number, MISSING_CODES))
    inputs = values.variable.codes[rows]
    return ((values.variable.levels[own], rows[inputs == own]) for own in np.unique(inputs))


def _has_no_codes(code: str, words: Vocabulary) -> bool:
    items = words.plan.options.get("missing", ())
    return any(item.endswith("=") and is_called(item[:-1], code, words) for item in items)


def _stands_apart(code: float, others: Spread) -> bool:
    if code > 0:
        is_scale = others.is_whole and 0 <= others.low <= others.high <= 20
        return code > 3 * max(others.high, -others.low) and (code not in _SCALE_CODES or is_scale)
    if others.low < 0:
        return code <= -99 and code < 3 * others.low
    # A scale such as -1, 0, 1, 2 leaves no gap below its other values, and nor does a sign.
    is_scale = others.is_whole and others.low == 0 and others.total <= 9 * others.count
    return code < -1 or not (is_scale or others.low == others.high == 1)


def _is_in_doubt(codes: list[float], others: Spread, inputs: int) -> bool:
    """A few small values, such as 0.5 and 2, may as well be of a difference, which can be -1.

    Where many inputs have such codes, one that rare is not worth a question.
    """
    is_small = bool(codes) and -10 < codes[0] < 0 and others.low <= 3
    return is_small and others.count < _ENOUGH and inputs < _ENOUGH
