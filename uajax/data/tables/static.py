"""Static inputs: one number or category for each case."""

import numpy as np

from uajax.data.tables.cases import Cases, Keyed
from uajax.data.tables.quantities import Column, Values
from uajax.data.tables.table import Coded
from uajax.data.tables.values import read_values
from uajax.data.vocabulary import Vocabulary


def static_column(keyed: Keyed, name: str, code: str) -> Column:
    """A column whose rows are all of one static input."""
    size = len(keyed.case)
    return Column(keyed, name, np.full(size, np.nan), Coded(np.zeros(size, np.int32), [code]))


def read_static(
    code: str, columns: list[Column], cases: Cases, words: Vocabulary
) -> dict[str, np.ndarray]:
    """One input from all the tables that have it, by what is added to its name.

    That is "" but for a second unit, the numbers of a pair, and the texts among numbers.
    """
    found = read_values(columns, cases, words, is_static=True)
    variable = words.plan.static[code]
    if variable.type == "unused":
        return {}
    if variable.type in ("text", "category"):
        return {"": _categories(found, code, cases)}
    numbers: dict[str, np.ndarray] = {}
    for values in found:
        number = np.where(values.empty & (variable.type == "code"), 1, values.number)
        suffix = values.suffix or Coded.blank(len(number))
        for index, name in enumerate(["", *suffix.levels], -1):
            if not name or (suffix.codes == index).any():
                of_suffix = np.where(suffix.codes == index, number, np.nan)
                keyed = Keyed(values.table, values.case)
                numbers[name] = cases.one_each(keyed, of_suffix, code, known=numbers.get(name))
    if variable.type == "code":
        numbers[""] = np.nan_to_num(numbers[""])
    elif " (first)" in numbers and np.isnan(numbers[""]).all():
        del numbers[""]
    if variable.texts and words.plan.version > 1:
        words.plan.note(f"The texts among the numbers of {code} are the input {code} (text).")
        numbers[" (text)"] = _categories(found, code, cases)
    return numbers


def _categories(found: list[Values], code: str, cases: Cases) -> np.ndarray:
    levels = sorted({text for values in found for text in values.text.levels})
    index, column = {text: place for place, text in enumerate(levels)}, None
    for values in found:
        numbers = values.text.map([index[text] for text in values.text.levels], np.nan)
        column = cases.one_each(Keyed(values.table, values.case), numbers, code, known=column)
    assert column is not None
    return np.array([*levels, ""])[np.nan_to_num(column, nan=-1).astype(int)]
