"""A column's cells as the values of inputs, be they series or static.

`read_values` takes the steps in order. Each new input gets its type once, from all its cells. After
that a cell is read by the plan alone, and so the same beside any other case.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from uajax.data.descriptors import MAX_CATEGORIES
from uajax.data.plan import Plan, Variable
from uajax.data.tables import missing, quantities
from uajax.data.tables.cases import Cases
from uajax.data.tables.columns import names_codes
from uajax.data.tables.numbers import read_cells
from uajax.data.tables.quantities import VALUE, Column, Spread, Values
from uajax.data.tables.table import Coded, is_text, matches
from uajax.data.tables.units import by_unit
from uajax.data.text import is_missing
from uajax.data.vocabulary import Vocabulary
from uajax.errors import UajaxError

_Texts = Mapping[str, Counter[str]]  # how often each input has each text
_MANY = 10  # different texts, or subjects, to tell what kind they are
_LONG_CODE = 100_000  # and above, as SNOMED's are
_ICD_CODE = re.compile(r"[A-Z]\d\d[\d.]*")
_SHORT_CODE = re.compile(r"[A-Za-z\d.]{2,8}")


def read_values(
    columns: Sequence[Column], cases: Cases, words: Vocabulary, *, is_static: bool
) -> list[Values]:
    """Each column's values. Their inputs are added to the plan, if it lacks them."""
    plan = words.plan
    planned = plan.static if is_static else plan.series
    codes = {code for column in columns for code in column.variable.levels}
    new = codes - planned.keys()
    planned |= {code: Variable() for code in sorted(new)}
    declared = words.listed("categorical", codes)
    for column in columns:
        if column.name in column.table.categories:
            declared |= {code for code in column.variable.levels if not planned[code].type}
    for code in declared:
        planned[code].type = "category"

    def as_text() -> set[str]:
        """The inputs whose numbers are texts too."""
        types = ("category", "text") if is_static else ("category",)
        return {code for code in codes if planned[code].type in types}

    before = as_text()
    found = [_read(column, before, words) for column in columns]
    if undecided := {code for code in codes if not planned[code].type}:
        _plan_types(found, undecided, new, plan, is_static)
    if again := as_text() - before:
        found = [
            values
            if again.isdisjoint(values.variable.levels)
            else _read(values.column, as_text(), words)
            for values in found
        ]
    found = [_with_none(values, planned, plan) for values in found]
    if plan.version > 1:
        found = [quantities.with_measures(values, planned, words) for values in found]
        if undecided:
            missing.plan_missing_codes(found, planned, undecided, words)
        for values in found:
            missing.drop_missing_codes(values, planned, words)
    found = by_unit(found, planned, new, words)
    texts = _text_counts(found)
    new_texts = {code: counts for code, counts in texts.items() if code in undecided}
    _leave_out_notes(found, new_texts, cases, plan, is_static)
    texts = {code: counts for code, counts in texts.items() if planned[code].type != "unused"}
    found = [v._replace(text=v.text.without(v.of_type(planned, "unused"))) for v in found]
    return _spelt(found, texts, planned, words)


def _read(column: Column, as_text: Collection[str], words: Vocabulary) -> Values:
    """The rows that belong to an input. In a wide table an empty cell is no row."""
    row = np.flatnonzero(column.variable.codes >= 0).astype(np.int32)
    table, variable, name = column.table, column.variable, column.name
    if column.is_long:
        name = column.title
        table = replace(table, columns={name: table.columns[VALUE]})
    if len(row) < len(table):
        table, variable = table.only(name).take(row), variable.take(row)
    are_texts = [code in as_text for code in variable.levels]
    if all(are_texts):  # so that no cell is refused or changed as a number
        number, text = np.full(len(table), np.nan), table.texts(name, _is_no_text)
        empty = text.codes < 0
    else:
        number, text, empty, none = read_cells(table, name, words.plan)
        if any(are_texts) or none.any():
            written = variable.map(are_texts, False) | none | (text.codes >= 0)
            number[written] = np.nan
            rows = np.flatnonzero(written)
            text = table.only(name).take(rows).texts(name, _is_no_text).placed(rows, len(table))
    values = Values(column, row, variable, number, text, empty, np.zeros(len(row), bool))
    missing.drop_listed(values, words)
    if column.is_long or not empty.any():
        return values
    if empty.all():
        words.plan.note(f"{table.name}: found no value of {name}.")
    return values.take(np.flatnonzero(~empty))


def _is_no_text(text: str) -> bool:
    return is_missing(text) and not _is_none(text)


def _is_none(text: str) -> bool:
    return text.casefold() == "none"


def _text_counts(found: Sequence[Values]) -> dict[str, Counter[str]]:
    """How often each input has each text."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for values in found:
        for (code, text), count in values.variable.pair_counts(values.text).items():
            counts[code][text] += count
    return counts


def _plan_types(
    found: Sequence[Values], codes: set[str], new: set[str], plan: Plan, is_static: bool
) -> None:
    """Give these inputs their types, by all tables together."""
    rows, empty = Counter[str](), Counter[str]()
    for values in found:
        rows.update(values.variable.tally())
        empty.update(values.variable.tally(values.empty) if values.column.is_long else {})
    spreads, texts = quantities.spreads(found), _text_counts(found)
    # Where texts have a column of their own, the table has said that they are no numbers.
    has_text_column = any(values.column.table.layout.one("text") for values in found)
    for code in sorted(codes):
        variable, spread = (plan.static if is_static else plan.series)[code], spreads[code]
        words = Counter({text: n for text, n in texts[code].items() if not _is_none(text)})
        may_occur = code in new and plan.event_stream and not (plan.is_old or is_static)
        if code in new and rows[code] and empty[code] == rows[code]:
            variable.type = "code"
        elif may_occur and 2 * empty[code] > rows[code]:
            variable.type = "event"
        elif plan.piece and is_static and not rows[code]:
            pass  # a piece that has a value decides
        elif plan.version < 2:
            variable.type = "text" if words.total() >= max(spread.count, 1) else "number"
        elif not plan.event_stream and _holds_codes(code, spread, words, found):
            variable.type = "category"
            plan.note(f"{code} holds codes, so its numbers are categories.")
        else:
            are_declared = has_text_column or names_codes(code, is_whole=False)
            are_words = _holds_words(spread, words, are_declared, is_static)
            variable.type = "text" if are_words else "number"


def _holds_words(spread: Spread, texts: Counter[str], are_declared: bool, is_static: bool) -> bool:
    """Whether most of an input is words, and not numbers or what is meant as numbers."""
    measures = {text: quantities.measure(text) for text in texts}
    meant = [text for text, measure in measures.items() if measure.is_read]
    unread = [text for text, measure in measures.items() if measure.is_odd]
    forms = {re.sub(r"[\d.,\s]", "", text) for text in unread}
    is_one_unit = len(unread) >= max(_MANY, 3 * len(forms))  # as in 12 drops and 14 drops
    has_no_words = not any(map(str.isalpha, "".join(forms)))  # as in 5.1 ± 0.2
    are_few = spread.count >= sum(texts[text] for text in unread)
    if not are_declared and (is_one_unit or has_no_words or are_few):
        meant += unread
    numbers = spread.count + sum(texts[text] for text in meant)
    is_scale = spread.is_whole and 0 <= spread.low <= spread.high <= 10
    has_grades = any(
        text[0].isdigit() and not measures[text].is_odd for text in texts.keys() - meant
    )
    if is_static and is_scale and has_grades:  # as the stages 1, 2, 3a and 3b
        return True
    return texts.total() + spread.count - numbers >= max(numbers, 1)


def _holds_codes(code: str, spread: Spread, texts: Counter[str], found: Sequence[Values]) -> bool:
    """Whether an input's numbers stand for things, as those of diagnoses do."""
    if not spread.count or (spread.is_whole and 0 <= spread.low <= spread.high <= 1):
        return False
    if names_codes(code, spread.is_whole) or (texts and all(map(_ICD_CODE.fullmatch, texts))):
        return True
    if not spread.is_whole:
        return False
    holders = [values for values in found if code in values.variable.levels]
    if any(_has_leading_zeros(values.column) for values in holders if not values.column.is_long):
        return True
    if spread.low < _LONG_CODE:
        return False
    # Large measurements are either round, or differ from one case to the next.
    held = np.concatenate([(v.case + 1j * v.number)[v.is_of(code)] for v in holders])
    levels, cases = np.unique(np.unique(held[~np.isnan(held)]).imag, return_counts=True)
    is_code = (levels % 100 > 0) & ((cases > 1) | (spread.low >= 100 * _LONG_CODE))
    return bool(2 * cases[is_code].sum() >= cases.sum())


def _has_leading_zeros(column: Column) -> bool:
    """As in 0389 and 486. A quantity may have them too, but only to fill a fixed width."""
    cells = column.table.columns[column.name][:1000]
    if not (is_text(cells) and matches(cells, r"0\d\d+").any()):
        return False
    return len({len(cell) for cell in cells.to_pylist() if cell and cell.isdecimal()}) > 1


def _with_none(values: Values, planned: Mapping[str, Variable], plan: Plan) -> Values:
    """Among words, None is a finding. Among numbers it is how Python writes that there is none."""
    variable, text = values.variable, values.text
    if not any(map(_is_none, text.levels)):
        return values
    findings = ("category", "text") if plan.version > 1 else ("category",)
    none = text.has(_is_none) & ~values.of_type(planned, *findings)
    text = text.without(none)
    if plan.version < 2:  # then it was dropped from any input that had words
        counts = variable.tally(text.codes >= 0)
        none &= ~(variable.has(counts.get) | values.of_type(planned, "text"))
    return values._replace(text=text, none=none)


def _leave_out_notes(
    found: Sequence[Values], texts: _Texts, cases: Cases, plan: Plan, is_static: bool
) -> None:
    """Texts that are each one person's teach nothing, and would name people in a saved run."""
    planned = plan.static if is_static else plan.series
    many = {code for code in texts if len(texts[code]) >= _MANY and planned[code].type != "number"}
    unused = {code for code in many if is_static and len(texts[code]) > MAX_CATEGORIES}
    if many - unused and plan.version > 1:
        unused |= _personal(found, many - unused, cases)
    for code in sorted(unused):
        planned[code].type = "unused"
        plan.count(
            next(values for values in found if code in values.variable.levels).column.table.name,
            "left out {names}, whose many different texts look like ids or notes; group them into "
            f"at most {MAX_CATEGORIES} categories, or write plain numbers",
            code,
        )


def _personal(found: Sequence[Values], codes: set[str], cases: Cases) -> set[str]:
    """Those inputs that many subjects have, and nearly always with a text that no other has."""
    subject = np.unique(cases.subject_ids, return_inverse=True)[1]
    owners: dict[str, dict[str, set[int]]] = {code: defaultdict(set) for code in codes}
    for values in found:
        if codes.isdisjoint(values.variable.levels):
            continue
        wanted = values.take(np.flatnonzero(values.variable.has(lambda code: code in codes)))
        rows, index, pairs = wanted.variable.paired(wanted.text)
        held = np.unique(index.astype(np.int64) * len(cases) + subject[wanted.case[rows]])
        for pair, owner in (divmod(key, len(cases)) for key in held.tolist()):
            code, text = pairs[pair]
            owners[code][text].add(owner)

    def is_personal(texts: Mapping[str, set[int]]) -> bool:
        sizes = [len(subjects) for subjects in texts.values()]
        return len(set().union(*texts.values())) >= _MANY and sizes.count(1) >= 0.9 * sum(sizes)

    return {code for code, texts in owners.items() if is_personal(texts)}


def _spelt(
    found: list[Values], texts: _Texts, planned: Mapping[str, Variable], words: Vocabulary
) -> list[Values]:
    """With each text in its input's one spelling of it."""
    spelt = {code: words.texts(planned[code], counts) for code, counts in texts.items()}
    for code, spellings in spelt.items():
        check_letter_case(spellings, words.plan, f"the texts of {code}", are_codes=True)
    if all(text == usual for spellings in spelt.values() for text, usual in spellings.items()):
        return found
    result = []
    for values in found:
        rows, index, pairs = values.variable.paired(values.text)
        usual = [spelt[code][text] for code, text in pairs]
        result.append(
            values._replace(text=Coded(index, usual).renamed(usual).placed(rows, len(values.row)))
        )
    return result


def check_letter_case(spelt: Mapping[str, str], plan: Plan, where: str, *, are_codes: bool) -> None:
    """Ask before X10a and X10A become one. Words and names such as SpO2 are typed in any case."""
    if plan.version < 2 or "case_sensitive" in plan.options:
        return
    for text, usual in spelt.items():
        if text == usual or text.casefold() != usual.casefold() or not _SHORT_CODE.fullmatch(text):
            continue
        marks = sum(letter.isdigit() or letter == "." for letter in text)
        has_digits = any(map(str.isdigit, text)) and marks >= (1 if are_codes else 2)
        are_typed = any(
            spelling in (spelling.upper(), spelling.lower(), spelling.capitalize())
            for spelling in (text, usual)
        )
        if has_digits or not are_typed:
            raise UajaxError(
                f"{text} and {usual} differ only in letter case; give --case-sensitive if they are "
                "different codes, or --ignore-case if they are one",
                path=where,
            )
