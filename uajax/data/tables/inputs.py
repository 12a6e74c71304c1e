"""Which of the tables' names are variables, and which are static."""

from collections import Counter, defaultdict

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.options import split_names
from uajax.data.plan import Plan, Variable
from uajax.data.tables.cases import Cases
from uajax.data.tables.clock import BIRTH, Timeline
from uajax.data.tables.columns import USUAL
from uajax.data.tables.dictionary import read_dictionaries
from uajax.data.tables.quantities import Column
from uajax.data.tables.series import columns_of, read_events
from uajax.data.tables.static import read_static, static_column
from uajax.data.tables.table import Coded
from uajax.data.tables.values import check_letter_case
from uajax.data.text import fold, fold_variable
from uajax.data.vocabulary import Vocabulary
from uajax.errors import name_some, warn

_MOST_STATIC = 2000  # each takes a number for every case
AGE = "age"


def read_inputs(
    timeline: Timeline, cases: Cases, has_births: bool, plan: Plan, source: str
) -> tuple[Dataset, bool]:
    """The events and static inputs of all tables, on their own clock; and whether the age that the
    times of birth give is an input too."""
    words = Vocabulary(plan, source, read_dictionaries(plan))
    columns = [
        column for keyed, times in timeline for column in columns_of(keyed, times.value, plan)
    ]
    columns = [
        c._replace(variable=_renamed(c.variable, {n: plan.renamed(n) for n in c.variable.levels}))
        for c in columns
    ]
    counts = Counter[str]()
    for column in columns:
        counts.update(column.variable.tally())
    codes = _without_labels(words.codes(counts, plan.static | plan.series), plan, source)
    for keyed, _, _, variable in (column for column in columns if column.is_long):
        spelt, table = {n: codes[n] for n in variable.levels if n in codes}, keyed.table
        check_letter_case(spelt, plan, table.name, are_codes=not table.layout.one("value"))
    columns = [c._replace(variable=_renamed(c.variable, codes)) for c in columns]

    columns, places = _split_static(columns, plan)
    for keyed in cases.of_kind("static"):
        names = keyed.table.layout.all("input")
        known = words.known(map(plan.renamed, names), plan.static)
        for name in names:
            code = known[plan.renamed(name)]
            places[code].append(static_column(keyed, name, code))
        if names and (absent := len(cases) - len(np.unique(keyed.case))):
            warn(f"{keyed.table.name}: has no row for {absent} cases, whose values are unknown")
    series = {code for column in columns for code in column.variable.levels}
    kept = words.select(series, [*places, *([AGE] if has_births else [])])

    found = {
        code: read_static(code, places[code], cases, words) for code in sorted(kept & {*places})
    }
    # A code that none of these cases has is absent, as it would be beside a case that has it.
    absent_codes = [
        c for c, variable in plan.static.items() if variable.type == "code" and c not in found
    ]
    found |= {code: {"": np.zeros(len(cases))} for code in absent_codes}
    if has_age := has_births and AGE in kept:
        plan.note(f"{BIRTH} is read as {AGE}, in years.")
        plan.static[AGE] = Variable("number", unit="years")
    columns = [c._replace(variable=_renamed(c.variable, {k: k for k in kept})) for c in columns]
    variables, events = read_events([c for c in columns if c.variable.levels], cases, words, source)
    words.report()
    units = {words.name(code): v.unit for code, v in (plan.static | plan.series).items() if v.unit}
    static = {words.name(code) + end: parts[end] for code, parts in found.items() for end in parts}
    data = Dataset(cases.ids, variables, events, static, units=units, source=source)
    return data, has_age


def _renamed(variable: Coded, codes: dict[str, str]) -> Coded:
    """By new names; a level that has none is left out."""
    names = [codes.get(level) for level in variable.levels]
    return variable if names == variable.levels else variable.renamed(names)


def _without_labels(codes: dict[str, str], plan: Plan, source: str) -> dict[str, str]:
    """A long table holds a label as rows, which no check of its columns finds."""
    labels = (
        set() if plan.event_stream else {*map(fold_variable, split_names(plan.options.get("task")))}
    )
    if found := sorted({code for code in codes.values() if fold_variable(code) in labels}):
        warn(
            f"{source}: left out {name_some(found)}, since a label is never an input; if it is "
            "known in time, rename the label"
        )
    return {name: code for name, code in codes.items() if code not in found}


def _split_static(
    columns: list[Column], plan: Plan
) -> tuple[list[Column], dict[str, list[Column]]]:
    """The rows of long tables that have no time are static, unless their variable is timed."""
    timed, untimed = Counter[str](), Counter[str]()
    for _, _, time, variable in (column for column in columns if column.is_long):
        timed.update(variable.tally(~np.isnan(time)))
        untimed.update(variable.tally(np.isnan(time)))
    planned = {code for code, variable in plan.static.items() if variable.type}
    new = [
        code
        for code in sorted((+untimed).keys() - planned, key=lambda code: (-untimed[code], code))
        if plan.event_stream or not (timed[code] or plan.series.get(code, Variable()).type)
    ]
    if labels := [code for code in new if fold(code) in USUAL["label"]]:
        warn(f"left out the static {name_some(labels)}, since a label is never an input")
    if rare := new[_MOST_STATIC:]:
        warn(f"left out the {len(rare)} rarest static codes ({name_some(rare)})")
    static, rest = planned | {*new}, []
    places: dict[str, list[Column]] = defaultdict(list)
    for column in columns:
        keyed, name, time, variable = column
        if column.is_long and (rows := np.flatnonzero(np.isnan(time) & (variable.codes >= 0))).size:
            keyed.table.leave_out(
                np.isnan(time) & variable.has(lambda code: code not in static),
                "with no time, of variables that have one elsewhere",
                "fill it in",
            )
            for index in np.unique(variable.codes[rows]):
                if (code := variable.levels[index]) in static and code not in (*labels, *rare):
                    of_code = keyed.take(rows[variable.codes[rows] == index])
                    places[code].append(static_column(of_code, name, code))
            variable = _renamed(variable.without(np.isnan(time)), {code: code for code in +timed})
        rest.append(column._replace(variable=variable))
    return rest, places
