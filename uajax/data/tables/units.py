"""An input has one unit, its commonest. Numbers in another are converted, or kept apart."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from uajax.data.options import conversion
from uajax.data.plan import Variable
from uajax.data.tables.columns import unit_column
from uajax.data.tables.quantities import Values
from uajax.data.tables.table import Coded
from uajax.data.text import fold_variable
from uajax.data.vocabulary import Vocabulary
from uajax.errors import UajaxError

_NO_UNIT = "no unit"


@dataclass
class _Units:
    """Those of one input.

    Attributes:
        table: the first that has it, for messages.
        counts: how many numbers have each unit, but for the converted ones.
        bare: how many have none.
        in_cells: whether a table has no column of units, and so leaves them out for a usual one.
        conversions: the factor and the offset of each unit that --convert names.
        suffixes: what each unit that is kept apart adds to the name.
    """

    table: str = ""
    counts: Counter[str] = field(default_factory=Counter)
    bare: int = 0
    in_cells: bool = False
    conversions: dict[str, tuple[float, float]] = field(default_factory=dict)
    suffixes: dict[str, str] = field(default_factory=dict)


def by_unit(
    found: list[Values], planned: Mapping[str, Variable], new: Collection[str], words: Vocabulary
) -> list[Values]:
    """The values with their conversions and suffixes. The `new` inputs get their units."""
    stated = [_stated(values, planned) for values in found]
    inputs: dict[str, _Units] = defaultdict(_Units)
    for values, units in zip(found, stated, strict=True):
        if units is not None:
            _gather(inputs, values, units, words)
    for code, known in inputs.items():
        _plan(code, known, planned[code], code in new, words)
    if not any(known.conversions or known.suffixes for known in inputs.values()):
        return found
    return [
        values if units is None else _applied(values, units, inputs)
        for values, units in zip(found, stated, strict=True)
    ]


def _stated(values: Values, planned: Mapping[str, Variable]) -> Coded | None:
    """Each number's unit: that in its cell, or else that in the column of units."""
    table, in_cell = values.column.table, values.unit
    name = unit_column(table, values.column.name)
    is_mixed = any(planned[code].is_mixed for code in values.variable.levels)
    if not (name or is_mixed or (in_cell is not None and in_cell.levels)):
        return None
    codes, levels = np.zeros(len(values.row), np.int32), [_NO_UNIT]
    for written in (table.texts(name).take(values.row) if name else None, in_cell):
        if written is not None:
            codes = np.where(written.codes >= 0, written.codes + len(levels), codes)
            levels += written.levels
    return Coded(np.where(np.isnan(values.number), -1, codes), levels)


def _gather(inputs: dict[str, _Units], values: Values, units: Coded, words: Vocabulary) -> None:
    table, may_convert = values.column.table, "convert" in words.plan.options
    has_column = bool(unit_column(table, values.column.name))
    for (code, unit), count in values.variable.pair_counts(units).items():
        known = inputs[code]
        known.table, known.in_cells = known.table or table.name, known.in_cells or not has_column
        names = [f"{name} ({unit})" for name in words.aliases(code)] if may_convert else []
        if asked := words.plan.paired("convert", names):
            known.conversions[unit] = conversion(asked)
        elif unit == _NO_UNIT:
            known.bare += count
        else:
            known.counts[unit] += count


def _spelling(unit: str) -> str:
    return fold_variable(unit).replace("μ", "u").replace("mcg", "ug").replace("°", "")


def _plan(code: str, units: _Units, variable: Variable, is_new: bool, words: Vocabulary) -> None:
    """Choose the input's unit if it has none, and the suffixes of the others."""
    plan, name = words.plan, words.name(code)
    usual, totals = dict[str, str](), Counter[str]()
    for unit, count in sorted(units.counts.items(), key=lambda item: (-item[1], item[0])):
        totals[usual.setdefault(_spelling(unit), unit)] += count
    commonest, count = next(iter(totals.most_common(1)), ("", 0))
    plain = units.bare if units.in_cells else 0  # an empty cell in a column of units says nothing
    is_first = is_new and plan.version > 1 and count >= plain
    is_alone = len(totals) == 1 and not (units.in_cells or variable.unit)
    converted = (item.rpartition("=")[0] for item in plan.given.get("convert", ()))
    if is_first or is_alone or any(words.is_called(item, code) for item in converted):
        variable.unit = commonest

    others = [unit for unit in units.counts if _spelling(unit) != _spelling(variable.unit)]
    if plan.version < 2:
        if others:
            plan.count(units.table, "{names} come in several units; convert each to one", name)
        return
    is_all = others and len(others) == len(units.counts) and not plain
    if is_all and not (is_new or variable.is_mixed or plan.piece):
        raise UajaxError(
            f"{name} is in {commonest}, and was in {variable.unit or 'no stated unit'} in "
            f"training; give --convert '{name} ({commonest})=FACTOR', with 1 if they are the same",
            path=units.table,
        )
    variable.is_mixed |= is_new and bool(variable.unit and (others or plain))
    units.suffixes = {unit: f" ({usual[_spelling(unit)]})" for unit in others}
    units.suffixes |= {_NO_UNIT: f" ({_NO_UNIT})"} if variable.is_mixed and units.bare else {}
    for suffix in units.suffixes.values():
        plan.count(
            units.table,
            "kept apart the values in a second unit, as {names}; to join them to the rest, give "
            "--convert 'NAME (UNIT)=FACTOR'",
            name + suffix,
        )


def _applied(values: Values, units: Coded, inputs: Mapping[str, _Units]) -> Values:
    rows, index, pairs = values.variable.paired(units)
    pair = Coded(index, []).placed(rows, len(values.row))
    suffix = pair.renamed([inputs[code].suffixes.get(unit) for code, unit in pairs])
    asked = [inputs[code].conversions.get(unit, (1, 0)) for code, unit in pairs]
    factor = pair.map([factor for factor, _ in asked], 1.0)
    offset = pair.map([offset for _, offset in asked], 0.0)
    return values._replace(
        number=values.number * factor + offset,
        suffix=suffix if values.suffix is None else values.suffix.suffixed(suffix),
        factor=factor,
    )
