"""Tables that give codes a readable name and a unit, as MIMIC's `d_items` does."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.plan import Plan
from uajax.data.tables.columns import usual
from uajax.data.tables.loading import load
from uajax.data.tables.table import Table
from uajax.data.text import fold, tidy
from uajax.errors import UajaxError, name_some, warn

_CODES = ("code", "itemid", "conceptid", "icdcode", "variable", "parameter", "item", "id")
_NAMES = ("label", "description", "conceptname", "longtitle", "name", "title", "display")


def read_dictionaries(plan: Plan) -> dict[str, tuple[str, str]]:
    """Each code's name and unit. A code that has two names gets none.

    A row with a `value` names a category, and its code is then CODE=VALUE.
    """
    entries: dict[str, set[tuple[str, str]]] = {}
    for source in () if plan.is_old else plan.dictionaries:
        table = load(source, plan, "the dictionary", lambda name: fold(name) in _CODES)
        folded = {fold(column): column for column in table.columns}
        code, name = (
            next((folded[n] for n in choices if n in folded), None) for choices in (_CODES, _NAMES)
        )
        if not (code and name):
            raise UajaxError(
                f"has no column of {'names' if code else 'codes'} among "
                f"{name_some(table.columns, 10)}; call it {'label' if code else 'code'}",
                path=table.name,
            )
        unit = usual("unit", table.columns)
        units = _texts(table, unit) if unit else [""] * len(table)
        keys = _texts(table, code)
        if "value" in folded:
            values = zip(keys, _texts(table, folded["value"]), strict=True)
            keys = [f"{key}={value}" if key and value else key for key, value in values]
        for key, *entry in zip(keys, _texts(table, name), units, strict=True):
            if key and entry[0]:
                entries.setdefault(key, set()).add((tidy(entry[0]), entry[1]))
    twice = {code for code, found in entries.items() if len({name for name, _ in found}) > 1}
    if twice:
        some = name_some(sorted(twice))
        warn(f"the dictionaries give {len(twice)} codes two names ({some}); keep one to use it")
    return {code: max(found) for code, found in entries.items() if code not in twice}


def _texts(table: Table, column: str) -> list[str]:
    values = table.columns[column]
    if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):  # as MEDS has units
        joined = pc.binary_join(values.cast(pa.list_(pa.string())), " or ")
        table = replace(table, columns={column: joined})
    texts = table.texts(column, lambda text: text in ("", "None", "NULL"))  # Na is sodium
    return list(texts.map(texts.levels, "").tolist())
