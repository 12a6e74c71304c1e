"""Reading the label columns, for each case or for each time, and what their codes mean."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uajax.data.labels import MOST_CAUSES, TRUTH, is_unknown_class, number_classes, positive_class
from uajax.data.options import split_names
from uajax.data.plan import Plan
from uajax.data.tables.cases import Cases, Keyed, one_each
from uajax.data.tables.ids import id_order
from uajax.data.tables.missing import codes_of_label, is_among
from uajax.data.tables.numbers import read_cells
from uajax.data.tables.pieces import NoneLeftError
from uajax.data.tables.table import Coded, Table
from uajax.data.tables.times import Times
from uajax.data.text import is_missing, tidy
from uajax.data.vocabulary import Vocabulary
from uajax.errors import UajaxError, name_some, warn


def labels_by_case(keyed: Keyed, cases: Cases, plan: Plan) -> dict[str, Any]:
    """The dataset's label fields, with one row for each case."""
    inside = keyed.table.layout.kind == "series"
    remedy = "keep one, or " + ("give --per-step" if inside else "add a time column")
    remedy += " if the label changes with time"
    values, names = _values(keyed.table, plan, "case")
    if inside and names["classes"]:
        remedy += ", or name it with --variable-column if it says what was measured"
    columns = [cases.one_each(keyed, v, name, remedy) for name, v in values.items()]
    return {"labels": _stacked(columns), **names}


def moments(
    keyed: Keyed, times: Times, what: str
) -> tuple[np.ndarray, Times, np.ndarray, np.ndarray]:
    """The sorted distinct pairs of case and time; the rows with a time; and each one's pair."""
    table, case = keyed
    if not (rows := np.flatnonzero(~np.isnan(times.value))).size:
        raise NoneLeftError(
            f"its {what} times are empty; fill them in or remove them", path=table.name
        )
    pairs, group = np.unique(case[rows] + 1j * times.value[rows], return_inverse=True)
    at = Times(pairs.imag.copy(), times.kind, times.unit)
    return pairs.real.astype(np.int32), at, rows, group


def labels_by_time(
    keyed: Keyed, times: Times, cases: Cases, plan: Plan, each: str = "time"
) -> tuple[np.ndarray, Times, dict[str, Any]]:
    """The distinct pairs of case and time, sorted, and the label fields with a row for each."""
    case, at, rows, group = moments(keyed, times, "label")
    values, names = _values(keyed.table, plan, each)
    lost = np.isnan(times.value) & ~np.isnan([*values.values()]).all(axis=0)
    keyed.table.warn(lost, "left out {n} labels with no time; fill it in to use them")

    def clash(pair: int) -> str:
        return f"case {cases.ids[case[pair]]} has conflicting labels at one time; keep one"

    table = keyed.table.only().take(rows)
    columns = [
        one_each(table, group, v[rows], np.full(len(case), np.nan), clash) for v in values.values()
    ]
    return case, at, {"labels": _stacked(columns), **names}


def _stacked(columns: list[np.ndarray]) -> np.ndarray:
    return columns[0] if len(columns) == 1 else np.stack(columns, axis=1)


def _values(table: Table, plan: Plan, each: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    columns = table.layout.all("label")
    if len(columns) > 1:  # in the order in which they were asked for
        columns = [c for c in map(table.find, split_names(plan.options["task"])) if c in columns]
    plan.note(f"{table.name}: the label is {', '.join(columns)}, for each {each}.")
    values: dict[str, np.ndarray] = {}
    classes: tuple[str, ...] = ()
    for name in columns:
        values[name], classes = _label(table, name, len(columns) > 1, plan)
    return values, {"classes": classes, "label_names": tuple(columns) if len(columns) > 1 else ()}


def _label(
    table: Table, name: str, several: bool, plan: Plan
) -> tuple[np.ndarray, tuple[str, ...]]:
    """One column as numbers, and the classes that they stand for."""
    number, text, _, _ = read_cells(table, name, plan)
    if several and "event" in plan.given:
        raise UajaxError("--event is for one label; write each of several as 0 and 1")
    if missing := codes_of_label(name, plan):
        written = table.texts(name, lambda cell: is_among(cell, missing))
        number[written.codes < 0], text.codes[written.codes < 0] = np.nan, -1
    is_word = text.has(lambda level: level.casefold() not in TRUTH)
    known = plan.label.get("classes")
    is_declared = plan.listed("categorical", [name]) or name in table.categories
    is_declared = bool(is_declared) or plan.label.get("type") == "classes"
    # Among classes, a file that happens to hold only yes, no or none means them as classes too.
    has_digits = any(label.isdecimal() for label in known or ())
    were_classes = known is not None and bool(has_digits or np.isnan(number).all())
    were_classes |= known is None and "event" in plan.options
    if not (is_declared or were_classes or np.isnan(number).all()) or several:
        hint = "" if several else ", or name the column with --categorical if it has classes"
        table.refuse(is_word, name, f"write a number, or nothing if it is unknown{hint}")
    if not (is_word.any() or is_declared or were_classes):
        truth = text.map([TRUTH[level.casefold()] for level in text.levels], np.nan)
        return np.where(np.isnan(number), truth, number), ()

    def is_unknown(cell: str) -> bool:
        if is_among(cell, missing):
            return True
        if is_declared and not plan.is_old and not is_missing(cell):
            return False
        return is_unknown_class(cell)

    text, words = table.texts(name, is_unknown), Vocabulary(plan, table.name, {})
    spelt = words.spellings(text.tally(), known or ())
    words.report()
    text = text.renamed([spelt[level] for level in text.levels])
    numbers, classes = number_classes(
        np.array(text.levels, str), named=were_classes, all_known=True
    )
    if classes:
        plan.label["classes"] = sorted({*classes, *(known or ())})
    if classes and len(every := plan.label["classes"]) == 2:
        is_new = known is None or (plan.piece is not None and len(known) < 2)
        classes = _event_last(every, is_new, name, table, plan)
        numbers = np.array([classes.index(level) for level in text.levels], float)
    elif "event" in plan.given and plan.is_first and not plan.piece:
        raise UajaxError(
            f"{name} is one of {name_some(text.levels, 10)}, and --event chooses between two "
            "classes; leave it out, or give --duration for a time to event",
            path=table.name,
        )
    return text.map(numbers, np.nan), classes


def _event_last(
    classes: list[str], is_new: bool, name: str, table: Table, plan: Plan
) -> tuple[str, ...]:
    event = plan.options.get("event") or (positive_class(*classes) if is_new else classes[1])
    if not (found := [label for label in classes if event and _code(label) == _code(event)]):
        raise UajaxError(
            f"{name} is {' or '.join(classes)}; name the one that is the event, and so the "
            "positive class, with --event",
            path=table.name,
        )
    if is_new:
        plan.options["event"] = found[0]
    plan.note(f"{table.name}: the positive class of {name} is {found[0]}.")
    return tuple(sorted(classes, key=lambda label: label == found[0]))


def plan_causes(tables: Sequence[Table], plan: Plan) -> None:
    """For a time to event, decide which labels are causes and which mean censored."""
    table = next((table for table in tables if table.layout.one("label")), None)
    if table is None or "duration" not in plan.options:
        return
    name, *others = table.layout.all("label")
    if others:
        message = "a time to event takes one label, whose values are the causes; check --task"
        raise UajaxError(message, path=table.name)
    label, options = plan.label, plan.options
    causes = split_names(options.get("event"))
    if all(options.get(option) == plan.saved.get(option) for option in ("event", "censored")):
        if "causes" in label:
            return
        if plan.version == 1 and "unit" in label:  # whatever was not its event was censored
            label |= {"causes": causes or ["1"], "censored": None if causes else ["0"]}
            return

    written = _event_texts(table, name, plan).levels
    values = {_code(text): text for text in sorted(written, key=id_order, reverse=True)}
    values = dict(reversed(values.items()))
    if not values:
        raise UajaxError(f"{name} is empty; name the label column with --task", path=table.name)

    def refusal(remedy: str) -> UajaxError:
        message = f"{name} is one of {name_some(values.values(), 10)}; {remedy}"
        return UajaxError(message, path=table.name)

    def but(codes: list[str]) -> list[str]:
        return [text for code, text in values.items() if code not in map(_code, codes)]

    if plan.is_first and (absent := [cause for cause in causes if _code(cause) not in values]):
        raise refusal(f"it is never {absent[0]}, so check --event")
    if censored := split_names(options.get("censored")):
        if {*map(_code, causes)} & {*map(_code, censored)}:
            raise refusal("give none of them to both --event and --censored")
        if plan.is_first and len(but(censored)) == len(values) > 1:
            raise refusal(f"it is never {censored[0]}, so check --censored")
        causes += but(causes + censored)
    elif not causes and values.keys() <= {"0", "1"}:
        causes, censored = [values.get("1", "1")], [values.get("0", "0")]
    else:
        if not causes and len(values) == 2:
            causes = [*filter(None, [positive_class(*values.values())])]
        if len(censored := but(causes)) > 1 or not causes:
            raise refusal(
                "name those that mean censored with --censored, so that each other is a competing "
                "cause, and name the value that is the event of chief interest with --event"
                if len(values) > 2
                else "name the value that is the event with --event"
            )
    if not 0 < len(causes) <= MOST_CAUSES:
        raise refusal(f"from 1 to {MOST_CAUSES} may be causes, so check --task and --censored")
    label |= {"causes": causes, "censored": censored}


def causes_by_case(keyed: Keyed, cases: Cases, plan: Plan) -> np.ndarray:
    """Each case's cause by the plan's codes: 0 if it was censored, and NaN if that is unknown."""
    table, name = keyed.table, str(keyed.table.layout.one("label"))
    causes, censored = plan.label["causes"], plan.label["censored"]
    number = dict.fromkeys(map(_code, censored or ()), 0)
    number |= {_code(cause): k + 1 for k, cause in enumerate(causes)}
    text = _event_texts(table, name, plan)
    unknown = 0 if censored is None else -1
    labels = text.map([number.get(_code(level), unknown) for level in text.levels], np.nan)
    meaning = (
        f"{name_some(causes, 10)} is {'a cause' if causes[1:] else 'the event'}, and "
        f"{'any other' if censored is None else name_some(censored) or 'none'} is censored"
    )
    remedy = f"by the plan {meaning}. Write it so, or give this table's --event and --censored"
    table.refuse(labels < 0, name, remedy)
    if censored is None and not (plan.is_partial or np.any(labels > 0)):
        warn(f"{table.name}: {name} is never {causes[0]}, so every case is censored; check --event")
    plan.note(f"{table.name}: of {name}, {meaning}.")
    return cases.one_each(keyed, labels, name, "write how its follow-up ended in each of its rows")


def _event_texts(table: Table, name: str, plan: Plan) -> Coded:
    """None is a missing number, but among words it may mean that no event came."""
    missing = codes_of_label(name, plan)
    text = table.texts(name, lambda cell: is_unknown_class(cell) or is_among(cell, missing))
    words = [*text.levels, *plan.label.get("causes", ())]
    if any(_code(word)[:1].isalpha() and _code(word) != "none" for word in words):
        return text
    return text.renamed([None if _code(level) == "none" else level for level in text.levels])


def _code(text: str) -> str:
    """One spelling of a label: 1, 1.0 and Yes are the same."""
    word = tidy(text).casefold()
    try:
        return f"{TRUTH[word] if word in TRUTH else float(word):.15g}"
    except ValueError:
        return word
