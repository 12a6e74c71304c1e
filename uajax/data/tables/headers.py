"""Which of a table's first rows is its header, and the names of a table that has none."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate

from uajax.data.options import split_names
from uajax.data.plan import Plan
from uajax.data.tables.table import stem_of
from uajax.data.text import fold, is_missing
from uajax.errors import UajaxError

_NUMBER_OR_TIME = re.compile(r"[+-]?[.,]?\d[\d.,:/ TZeE+-]*")


def header_row(rows: Mapping[int, Sequence[str]], is_key: Callable[[str], bool]) -> int:
    """In a sheet: the first row that names an id and is about as full as the rest, or else the
    first that is as full as most."""
    filled = {number: sum(map(bool, cells)) for number, cells in rows.items()}
    usual = Counter(count for count in filled.values() if count).most_common(1)
    width = usual[0][0] if usual else 0
    named = [n for n, cells in rows.items() if filled[n] > 1 and any(map(is_key, cells))]
    full = [number for number, count in filled.items() if count >= width]
    return next(iter([number for number in named if number in full] or named or full), 0)


def joined_header(
    rows: Sequence[Sequence[str]], is_key: Callable[[str], bool]
) -> tuple[list[str], int]:
    """The names in a header that begins with the first of these rows, and how many rows it has.

    A second row belongs to it if it repeats the id's name, or has no id and fills the first's gaps.
    """
    top, below = [*rows[0]], [*rows[1], *[""] * len(rows[0])] if rows[1:] else []
    keys = [(place, cell) for place, cell in enumerate(top) if is_key(cell)]
    pairs = list(zip(top, below, strict=False))
    is_repeated = any(below and below[place] == cell for place, cell in keys)
    fills_gaps = any(name and not group for group, name in pairs) and not any(
        _NUMBER_OR_TIME.fullmatch(cell) for cell in below
    )
    if not (is_repeated or (fills_gaps and keys and not any(below[place] for place, _ in keys))):
        return top, 1
    groups = accumulate(top, _or_before)
    names = [
        f"{group} {name}" if name and below.count(name) > 1 else name or above
        for group, (above, name) in zip(groups, pairs, strict=True)
    ]
    return names, 2


def _or_before(before: str, group: str) -> str:
    """A group's name is written once, above its first column."""
    return group or before


def given_names(
    rows: Sequence[Sequence[str]], start: int, is_key: Callable[[str], bool], name: str, plan: Plan
) -> list[str] | None:
    """The names from --columns if the row at `start` is no header, but the first of the data."""
    first, second = rows[start], next((row for row in rows[start + 1 :] if any(row)), rows[start])
    if any(map(is_key, first)):
        return None
    groups = _groups(plan.options.get("columns", ""))
    width = max((n for row in rows[start:] for n, cell in enumerate(row, 1) if cell), default=0)
    as_wide = [names for names in groups.values() if len(names) == width]
    for_table = groups.get(fold(stem_of(name)))
    if not (for_table or _are_alike(first, second)):
        return None
    if not (names := for_table or groups.get("") or next(iter(as_wide), None)):
        raise UajaxError(
            f"has no header, since it begins with {', '.join(first[:4])[:60]}; add one, or name "
            f"its {width} columns in order, as in --columns id,time,HR",
            path=name,
        )
    if len(names) > len(first):
        raise UajaxError(
            f"has {width} columns, and --columns names {len(names)}; begin each table's names "
            f"with its own, as in --columns {stem_of(name)}=id,time,HR",
            path=name,
        )
    plan.note(f"{name}: has no header, so --columns names its columns.")
    rest = range(len(names) + 1, len(first) + 1)
    return [*names, *(f"column {number}" if number <= width else "" for number in rest)]


def _groups(option: str) -> dict[str, list[str]]:
    """The names in `id,time,HR,labels=id,died` by their table, which is "" for the first three."""
    groups: dict[str, list[str]] = {}
    table = ""
    for item in split_names(option):
        scope, _, name = item.rpartition("=")
        table = fold(scope) or table
        groups.setdefault(table, []).append(name)
    return groups


def _are_alike(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether a row has numbers, and has them wherever the next row does."""
    numbers = [bool(_NUMBER_OR_TIME.fullmatch(cell)) for cell in first]
    words = [not (number or is_missing(cell)) for cell, number in zip(first, numbers, strict=True)]
    below = [bool(_NUMBER_OR_TIME.fullmatch(cell)) for cell in second]
    # In a long table the value may be a word in one row and a number in the next.
    differing = sum(word and number for word, number in zip(words, below, strict=False))
    return sum(numbers) > differing and not (words[0] and below[0])
