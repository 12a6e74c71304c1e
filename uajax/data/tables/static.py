"""Static inputs: one number or category for each case."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from uajax.data.descriptors import MAX_CATEGORIES
from uajax.data.plan import Variable
from uajax.data.tables.cases import Cases, Keyed
from uajax.data.tables.table import Coded
from uajax.data.tables.values import Values, read_values, text_counts, warn_of_none
from uajax.data.vocabulary import Vocabulary
from uajax.errors import name_some, warn


class Place(NamedTuple):
    """Where a static input is written: a column of some rows. In a long table it may be a code."""

    keyed: Keyed
    column: str
    is_long: bool = False


def read_static(
    code: str, places: list[Place], cases: Cases, words: Vocabulary
) -> np.ndarray | None:
    """One input, from all the tables that have it; None if it cannot be one."""
    plan, table = words.plan, places[0].keyed.table
    variable = plan.static.get(code, Variable())
    if words.listed("categorical", [code]) or (
        not variable.type and places[0].column in table.categories
    ):
        variable.type = "category"
    found = [_read(place, code, variable.type in ("text", "category"), words) for place in places]
    if not variable.type:
        variable.type = _type(found, places[0].is_long and code not in plan.static)
        if plan.piece and variable.type == "number" and all(own.empty.all() for own in found):
            variable.type = ""  # a piece that has a value decides
        if variable.type == "text":
            found = [_read(place, code, True, words) for place in places]

    levels: list[str] = []
    if variable.type in ("text", "category"):
        counts = sum((text_counts(values).get(code, Counter()) for values in found), Counter[str]())
        is_none = {text for text in counts if variable.type == "text" and text.casefold() == "none"}
        spelt = words.texts(
            variable, {text: n for text, n in counts.items() if text not in is_none}
        )
        levels = sorted(set(spelt.values()))
        if len(levels) > MAX_CATEGORIES and code not in plan.static:
            warn(
                f"{table.name}: left out {code}, whose {len(levels)} different texts "
                f"({name_some(levels)}) look like ids or notes; group them into at most "
                f"{MAX_CATEGORIES} categories, or write plain numbers"
            )
            return None
    plan.static[code] = variable

    column = np.full(len(cases), np.nan)
    for (keyed, _, is_long), (_, number, text, empty, _) in zip(places, found, strict=True):
        if variable.type in ("text", "category"):
            warn_of_none(keyed.table, text.map([t in is_none for t in text.levels], False), code)
            index = {level: i for i, level in enumerate(levels)}
            number = text.map([index.get(spelt.get(t, ""), np.nan) for t in text.levels], np.nan)
        else:
            keyed.table.warn(
                text.codes >= 0,
                f"left out {{n}} texts among the numbers of {code} ({name_some(text.levels)}); "
                "if it is a category, name it with --categorical",
            )
            number = np.where(empty & is_long & (variable.type == "code"), 1, number)
        column = cases.one_each(keyed, number, code, known=column)
    if variable.type in ("text", "category"):
        return np.array([*levels, ""])[np.nan_to_num(column, nan=-1).astype(int)]
    return np.nan_to_num(column) if variable.type == "code" else column


def _read(place: Place, code: str, as_text: bool, words: Vocabulary) -> Values:
    table = place.keyed.table
    variable = Coded(np.zeros(len(table), np.int32), [code])
    return read_values(table, place.column, variable, {code} if as_text else set(), words)


def _type(found: list[Values], may_be_code: bool) -> str:
    """Numbers, if most of it is."""
    if may_be_code and all(values.empty.all() for values in found):
        return "code"
    texts = sum(np.sum(values.text.codes >= 0) for values in found)
    numbers = sum(np.sum(~np.isnan(values.number)) for values in found)
    return "text" if texts and texts >= numbers else "number"
