"""Values that mean "missing": those that --missing names, and codes that stand apart."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from uajax.data.plan import Plan, Variable
from uajax.data.tables.quantities import Spread, Values, measure, spreads
from uajax.data.text import fold, tidy
from uajax.data.vocabulary import Vocabulary
from uajax.errors import UajaxError, name_some

_LOW_CODES = (-1, -7, -8, -9, -77, -88, -99, -99.9, -99.99, -999, -999.9, -999.99, -9999, -99999)
_SCALE_CODES = (99, 777, 888)  # which other inputs may well have as values
_HIGH_CODES = (99.99, 999, 999.9, 999.99, 8888, 9999, 9999.9, 99999, 999999, 9999999)
MISSING_CODES = (*_LOW_CODES, -999999, *_SCALE_CODES, *_HIGH_CODES)
_ENOUGH = 20  # values, to know an input's range
_ANY_TEXT = "*"


def drop_listed(values: Values, words: Vocabulary) -> None:
    """Apply --missing, whose items are CODE for every input, or NAME=CODE."""
    plan, variable, number, text = words.plan, values.variable, values.number, values.text
    for item in plan.options.get("missing", ()):
        name, _, code = item.rpartition("=")
        are_meant = [words.is_called(name, level) for level in variable.levels]
        if any(are_meant):
            plan.met.add(("missing", plan.loose(name)))
        if code == _ANY_TEXT:
            found = text.map([not measure(level).is_read for level in text.levels], False)
        else:
            found = text.map([_same_value(level, code) for level in text.levels], False)
        found = (found | (number == _as_number(code))) & variable.map(are_meant, False)
        number[found], text.codes[found] = np.nan, -1
        if found.any():
            which = name_some(variable.levels[i] for i in np.unique(variable.codes[found]))
            table = values.column.table.name
            plan.note(f"{table}: {code} is missing, {found.sum()} times in {which}.")


def codes_of_label(name: str, plan: Plan) -> list[str]:
    """Those that --missing names for it. A code for every input is not applied to a label, which
    may well be -1."""
    items = [item.rpartition("=") for item in plan.options.get("missing", ())]
    return [code for scope, _, code in items if fold(scope) == fold(name)]


def is_among(text: str, codes: Sequence[str]) -> bool:
    """Whether a text is one of the codes, in any letter case or as the same number."""
    return any(_same_value(text, code) for code in codes)


def _same_value(text: str, code: str) -> bool:
    return tidy(text).casefold() == code.casefold() or _as_number(text) == _as_number(code)


def _as_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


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
        apart = [number for number in MISSING_CODES if _stands_apart(number, others)]
        if others.count < _ENOUGH:  # too few to tell of a code that is near, unless it is here
            is_far = {
                number
                for number in apart
                if number > 30 * others.high or (number < 0 and others.low > 3)
            }
            apart = [number for number in apart if number in is_far or number in seen.get(code, ())]
        sides = (
            [number for number in apart if number < 0],
            [number for number in apart if number > 0],
        )
        nearest = planned[code].missing = [min(side, key=abs) for side in sides if side]
        if _is_in_doubt(nearest, others, len(seen)) and not _has_no_codes(code, words):
            raise UajaxError(
                f"{nearest[0]:g} may be a value of {code}, or mean missing; give --missing "
                f"{code}={nearest[0]:g} if it is a code, and --missing {code}= if it is a value",
                path=found[0].column.table.name,
            )


def drop_missing_codes(values: Values, planned: Mapping[str, Variable], words: Vocabulary) -> None:
    """Those that the plan has, and any that lie beyond them."""
    for code, rows in _rows_with_codes(values):
        rows = rows[(values.number[rows, None] / planned[code].missing >= 1).any(axis=1)]
        if rows.size and not _has_no_codes(code, words):
            words.plan.count(
                values.column.table.place(values.row[rows[0]]),
                "read {n} values as missing, since they are codes that stand apart from the rest "
                "({names}); to keep those of an input, give --missing NAME=",
                f"{code}={values.number[rows[0]]:g}",
                len(rows),
            )
            values.number[rows] = np.nan


def _rows_with_codes(values: Values) -> Iterator[tuple[str, np.ndarray]]:
    rows = np.flatnonzero(np.isin(values.number, MISSING_CODES))
    inputs = values.variable.codes[rows]
    return ((values.variable.levels[index], rows[inputs == index]) for index in np.unique(inputs))


def _has_no_codes(code: str, words: Vocabulary) -> bool:
    items = words.plan.options.get("missing", ())
    return any(item.endswith("=") and words.is_called(item[:-1], code) for item in items)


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
