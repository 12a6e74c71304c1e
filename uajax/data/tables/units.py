"""An input has one unit, its commonest. Numbers in another are converted, or kept apart."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from uajax.data.options import conversion
from uajax.data.plan import Variable
from uajax.data.tables.columns import unit_column
from uajax.data.tables.quantities import Values, is_called
from uajax.data.tables.table import Coded
from uajax.data.text import fold_variable
from uajax.data.vocabulary import Vocabulary
from uajax.errors import UajaxError


@dataclass
class _Units:
    """Those of one input.

    Attributes:
        table: the first that has it, for messages.
        counts: how many numbers have each unit, but for the converted ones.
        plain: how many have none where others have one in their cell; None with a unit column.
        conversions: the factor and the offset of each unit that --convert names.
        suffixes: what each unit that is kept apart adds to the name.
    """

    table: str = ""
    counts: Counter[str] = field(default_factory=Counter)
    plain: int | None = None
    conversions: dict[str, tuple[float, float]] = field(default_factory=dict)
    suffixes: dict[str, str] = field(default_factory=dict)


def by_unit(
    found: list[Values], planned: Mapping[str, Variable], new: Collection[str], words: Vocabulary
) -> list[Values]:
    """The values with their conversions and suffixes. The `new` inputs get their units."""
    stated = [_stated(values) for values in found]
    inputs: dict[str, _Units] = defaultdict(_Units)
    for values, units in zip(found, stated, strict=True):
        if units is not None:
            _gather(inputs, values, units, words)
    for code, own in inputs.items():
        if own.counts:
            _plan(code, own, planned[code], code in new, words)
    if not any(own.conversions or own.suffixes or planned[c].is_mixed for c, own in inputs.items()):
        return found
    return [
        values if units is None else _applied(values, units, inputs, planned)
        for values, units in zip(found, stated, strict=True)
    ]


def _stated(values: Values) -> Coded | None:
    """Each number's unit: that in its cell, or else that in the column of units."""
    table, in_cell = values.column.keyed.table, values.unit
    if not (name := unit_column(table, values.column.name)):
        return in_cell if in_cell is not None and in_cell.levels else None
    codes, levels = table.texts(name).take(values.row)
    if in_cell is not None:
        codes = np.where(in_cell.codes >= 0, in_cell.codes + len(levels), codes)
        levels = [*levels, *in_cell.levels]
    return Coded(np.where(np.isnan(values.number), -1, codes), levels)


def _gather(inputs: dict[str, _Units], values: Values, units: Coded, words: Vocabulary) -> None:
    table, may_convert = values.column.keyed.table, "convert" in words.plan.options
    _, index, pairs = values.variable.paired(units)
    for (code, unit), count in zip(pairs, np.bincount(index).tolist(), strict=True):
        names = [f"{name} ({unit})" for name in words.aliases(code)] if may_convert else []
        if asked := words.plan.paired("convert", names):
            inputs[code].conversions[unit] = conversion(asked)
        else:
            inputs[code].counts[unit] += count
    has_column = unit_column(table, values.column.name)
    for code, count in values.variable.tally(~np.isnan(values.number) & (units.codes < 0)).items():
        inputs[code].table = inputs[code].table or table.name
        if not has_column:
            inputs[code].plain = (inputs[code].plain or 0) + count


def _spelling(unit: str) -> str:
    return fold_variable(unit).replace("μ", "u").replace("mcg", "ug").replace("°", "")


def _plan(code: str, units: _Units, variable: Variable, is_new: bool, words: Vocabulary) -> None:
    """Choose the input's unit if it has none, and the suffixes of the others."""
    plan, name = words.plan, words.name(code)
    usual, totals = dict[str, str](), Counter[str]()
    for unit, count in sorted(units.counts.items(), key=lambda item: (-item[1], item[0])):
        totals[usual.setdefault(_spelling(unit), unit)] += count
    commonest, count = totals.most_common(1)[0]
    is_first = is_new and plan.version > 1 and count >= (units.plain or 0)
    is_alone = len(totals) == 1 and units.plain is None and not variable.unit
    converted = (item.rpartition("=")[0] for item in plan.given.get("convert", ()))
    if is_first or is_alone or any(is_called(own, code, words) for own in converted):
        variable.unit = commonest

    others = [unit for unit in units.counts if _spelling(unit) != _spelling(variable.unit)]
    if not others:
        return
    if plan.version < 2:
        plan.count(units.table, "{names} come in several units; convert each to one", name)
        return
    is_all = len(others) == len(units.counts) and not units.plain
    if is_all and not (is_new or variable.is_mixed or plan.piece):
        raise UajaxError(
            f"{name} is in {commonest}, and was in {variable.unit or 'no stated unit'} in "
            f"training; give --convert '{name} ({commonest})=FACTOR', with 1 if they are the same",
            path=units.table,
        )
    variable.is_mixed |= is_new and bool(variable.unit)
    units.suffixes = {unit: f" ({usual[_spelling(unit)]})" for unit in others}
    plan.count(
        units.table,
        "kept apart the values in a second unit, as {names}; to join them to the rest, give "
        "--convert 'NAME (UNIT)=FACTOR'",
        name + units.suffixes[others[0]],
    )


def _applied(
    values: Values, units: Coded, inputs: Mapping[str, _Units], planned: Mapping[str, Variable]
) -> Values:
    variable = values.variable
    rows, index, pairs = variable.paired(units)
    pair = Coded(np.full(len(values.row), -1, np.int32), [])
    pair.codes[rows] = index
    is_mixed = variable.map([planned[code].is_mixed for code in variable.levels], False)
    pair.codes[is_mixed & (units.codes < 0) & ~np.isnan(values.number)] = len(pairs)
    suffix = pair.renamed(
        [*(inputs[code].suffixes.get(unit) for code, unit in pairs), " (no unit)"]
    )
    asked = [*(inputs[code].conversions.get(unit, (1, 0)) for code, unit in pairs), (1, 0)]
    factor, offset = (pair.map([own[part] for own in asked], 1.0 - part) for part in (0, 1))
    return values._replace(
        number=values.number * factor + offset,
        suffix=suffix if values.suffix is None else values.suffix.suffixed(suffix),
        factor=factor,
    )
