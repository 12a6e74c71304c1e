"""What an input's numbers mean: texts such as 12 mg/L and 120/80, and the codes for missing."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from uajax.data.plan import Variable
from uajax.data.tables.cases import Keyed
from uajax.data.tables.table import Coded, Table
from uajax.data.vocabulary import Vocabulary

VALUE = " value"  # a long table's one column of values; no table's own begins with a space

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
    def table(self) -> Table:
        """The one that it is of."""
        return self.keyed.table

    @property
    def is_long(self) -> bool:
        """Whether it is a long table's."""
        return self.name == VALUE

    @property
    def title(self) -> str:
        """What messages call it."""
        return (self.table.layout.one("value") or "value") if self.is_long else self.name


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
        return self.column.table.only().take(self.row)

    def is_of(self, code: str) -> np.ndarray:
        """Which rows are of this input."""
        return self.variable.codes == self.variable.levels.index(code)

    def of_type(self, planned: Mapping[str, Variable], *types: str) -> np.ndarray:
        """Which rows are of an input that has one of these types."""
        return self.variable.has(lambda code: planned[code].type in types)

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
        first, second = (float((part or "nan").replace(",", ".")) for part in found.groups()[:2])
        return Measure(first, second, found[3] or "")
    if (ends := re.fullmatch(r"(\d+)\s*-\s*(\d+)", text)) and float(ends[1]) > float(ends[2]):
        return Measure(is_odd=True)  # no range, but perhaps a blood pressure
    return Measure(is_odd=not _NO_NUMBER.fullmatch(text))


def with_measures(values: Values, planned: Mapping[str, Variable], words: Vocabulary) -> Values:
    """Among numbers, read the texts that have a unit or are a pair, and refuse the odd ones."""
    variable, text = values.variable, values.text
    if not (among := values.of_type(planned, "number") & (text.codes >= 0)).any():
        return values
    used = text.counts(among) > 0
    found = [measure(t) if u else Measure() for t, u in zip(text.levels, used, strict=True)]
    odd = among & text.map([one.is_odd for one in found], False)
    if odd.any() and not values.column.table.layout.one("text"):
        name = words.name(variable.levels[variable.codes[odd.argmax()]])
        raise values.table.error(
            odd.argmax(),
            f"{name} is {text.levels[text.codes[odd.argmax()]][:40]!r}, which is no plain number; "
            f"write one, leave out its texts with --missing '{name}=*', or name it with "
            "--categorical",
        )
    first, second = (text.map([one[part] for one in found], np.nan) for part in (0, 1))
    is_read = among & ~np.isnan(first)
    values = values._replace(
        number=np.where(is_read, first, values.number),
        text=text.without(is_read),
        unit=text.without(~is_read).renamed([one.unit or None for one in found]),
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
        inputs = np.array([index[code] for code in values.variable.levels], int)
        inputs, number = inputs[values.variable.codes[rows]], values.number[rows]
        count += np.bincount(inputs, minlength=size)
        total += np.bincount(inputs, number, size)
        fractions += np.bincount(inputs, number != np.floor(number), size)
        np.minimum.at(low, inputs, number)
        np.maximum.at(high, inputs, number)
    columns = (count.astype(int), low, high, total, fractions == 0)
    return dict(zip(codes, map(Spread, *(column.tolist() for column in columns)), strict=True))
