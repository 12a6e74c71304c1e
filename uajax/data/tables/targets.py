"""Finding the label columns, and reading them for each case or for each time."""

from typing import Any, NamedTuple

import numpy as np

from uajax.data.labels import TRUTH, is_unknown_class, number_classes
from uajax.data.options import Options, split_names
from uajax.data.tables.cases import Cases, Keyed, one_each
from uajax.data.tables.columns import (
    USUAL,
    find,
    find_times,
    missing_role,
    named,
    task_columns,
    usual_times,
)
from uajax.data.tables.numbers import read_cells
from uajax.data.tables.table import Table
from uajax.data.tables.times import Times
from uajax.data.text import fold
from uajax.errors import UajaxError, name_some, warn


class Target(NamedTuple):
    """Where the labels are.

    Attributes:
        keyed: their table.
        columns: theirs; none if the table only gives prediction times.
        time: the columns of their time, if they have one.
        cuts: whether that is a prediction time, which makes a case of each row.
    """

    keyed: Keyed
    columns: list[str]
    time: list[str]
    cuts: bool = False


def label_like(table: Table, options: Options) -> list[str]:
    """The columns of a series or static table that must never become inputs."""
    tasks = (source.get("task") for source in (options.given, options.saved, options.kept))
    found = [column for task in tasks for column in task_columns(table, task)]
    found += [column for column in table.columns if fold(column) in USUAL["label"]]
    roles = [named(table, role, options) for role in ("time", "variable", "value")]
    return [column for column in dict.fromkeys(found) if column not in roles]


def in_own_table(keyed: Keyed, options: Options) -> Target:
    """The labels of a label table."""
    table = keyed.table
    cut = find(table, "prediction", options)
    taken = [*keyed.keys, cut, find(table, "start", options)]
    free = [column for column in table.columns if column not in taken]
    if cut and not free:
        return Target(keyed, [], [cut], cuts=True)
    columns = _asked_for(table, options) or _usual(free)
    others = [column for column in free if column not in columns]
    time = [] if cut or len(free) == 1 else _time_of_labels(keyed, others, options)
    if len(free) > 1:
        free = [column for column in free if column not in (time or usual_times(others))]
    task = options.given.get("task")
    if (task and not task_columns(table, task)) or not (columns or len(free) == 1):
        raise UajaxError(
            f"{f'has no column {task}' if task else 'it is unclear which column is the label'}; "
            f"choose with --task among {name_some(free, 10) or 'the columns of another table'}"
            + ("; --task A,B takes several" if len(free) > 1 else ""),
            path=table.name,
        )
    columns = columns or free
    if options.given.get("per_step") and not (time or cut):
        raise missing_role(table, "time", ", or leave out --per-step")
    if unused := [column for column in others if column not in (*columns, *time)]:
        options.note(f"{table.name}: neither labels nor inputs: {name_some(unused, 10)}.")
    return _chosen(Target(keyed, columns, [cut] if cut else time, bool(cut)), options)


def _time_of_labels(keyed: Keyed, others: list[str], options: Options) -> list[str]:
    """Beside one label for each case, a date is more likely the outcome's than a prediction's."""
    table, per_step = keyed.table, options.get("per_step")
    if per_step or (per_step is None and len(np.unique(keyed.case)) < len(table)):
        return find_times(table, options, table.columns.keys() - others)
    if per_step is None and (unused := usual_times(others)):
        warn(
            f"{table.name}: has one row for each case, so {name_some(unused)} is not used; give "
            "--per-case if that is right, or rename it prediction_time to use nothing later"
        )
    return []


def among_inputs(static: list[Keyed], series: list[Keyed], options: Options) -> Target | None:
    """The labels inside a static table or a table of series, if there are any."""
    task = options.given.get("task")
    for asked in (True,) if task else (True, False):
        for keyed in [*static, *series]:
            table = keyed.table
            columns = _asked_for(table, options) if asked else _usual(label_like(table, options))
            if columns:
                timed = any(keyed is other for other in series) and options.get("per_step")
                time = find_times(table, options, [*keyed.keys, *columns]) if timed else []
                return _chosen(Target(keyed, columns, time), options)
    if task:
        raise UajaxError(
            f"has no column {task}; name the label column with --task, or its table with --labels",
            path=series[0].table.name,
        )
    return None


def _asked_for(table: Table, options: Options) -> list[str]:
    task = options.given.get("task", options.saved.get("task", ""))
    found = task_columns(table, task)
    is_partial = found and not table.find(task) and len(found) < len(split_names(task))
    if is_partial and "task" in options.given:
        absent = [name for name in split_names(task) if not table.find(name)]
        raise UajaxError(f"has no column {name_some(absent)}; check --task", path=table.name)
    return found


def _usual(columns: list[str]) -> list[str]:
    found = [column for column in columns if fold(column) in USUAL["label"]]
    return found if len(found) == 1 else []


def _chosen(target: Target, options: Options) -> Target:
    name, task = target.keyed.table.name, ",".join(target.columns)
    saved = options.saved.get("task")
    is_other = saved and not {*map(fold, target.columns)} <= {
        fold(saved),
        *map(fold, split_names(saved)),
    }
    if is_other and options.same_format and "task" not in options.given:
        warn(f"{name}: has no column {saved}, so {task} is read as the label")
    options.kept["task"] = task
    if target.time and not target.cuts:
        options.kept["per_step"] = True
    each = "prediction time" if target.cuts else "time" if target.time else "case"
    options.note(f"{name}: the label is {task}, for each {each}.")
    return target


def labels_by_case(target: Target, cases: Cases, options: Options) -> dict[str, Any]:
    """The dataset's label fields, with one row for each case."""
    inside = any(target.keyed is keyed for keyed in cases.series)
    remedy = "keep one, or " + ("give --per-step" if inside else "add a time column")
    remedy += " if the label changes with time"
    values, names = _values(target, options)
    if inside and names["classes"]:
        remedy += ", or name it with --variable-column if it says what was measured"
    columns = [cases.one_each(target.keyed, v, name, remedy) for name, v in values.items()]
    return {"labels": _stacked(columns), **names}


def labels_by_time(
    target: Target, times: Times, cases: Cases, options: Options
) -> tuple[np.ndarray, Times, dict[str, Any]]:
    """The distinct pairs of case and time, sorted, and the label fields with a row for each."""
    table, case, _ = target.keyed
    table.warn(np.isnan(times.value), "left out {n} labels with no time; fill it in to use them")
    rows = np.flatnonzero(~np.isnan(times.value))
    if not rows.size:
        raise UajaxError(f"{target.time[-1]} is empty; fill it in or remove it", path=table.name)
    pairs, group = np.unique(case[rows] + 1j * times.value[rows], return_inverse=True)
    case, table = pairs.real.astype(np.int32), table.take(rows)

    def clash(pair: int) -> str:
        return f"case {cases.ids[case[pair]]} has conflicting labels at one time; keep one"

    values, names = _values(target, options)
    columns = [one_each(table, group, v[rows], len(pairs), clash) for v in values.values()]
    fields = {"labels": _stacked(columns), **names} if columns else {}
    return case, Times(pairs.imag.copy(), times.kind), fields


def _stacked(columns: list[np.ndarray]) -> np.ndarray:
    return columns[0] if len(columns) == 1 else np.stack(columns, axis=1)


def _values(target: Target, options: Options) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    table, several = target.keyed.table, len(target.columns) > 1
    values: dict[str, np.ndarray] = {}
    classes: tuple[str, ...] = ()
    for name in target.columns:
        number, text, _ = read_cells(table, name, options)
        is_word = text.map([level.casefold() not in TRUTH for level in text.levels], False)
        is_category = options.listed("categorical", [name]) or name == "categorical_value"
        # Among classes, a file that happens to hold only yes, no or none means them as classes too.
        were_classes = bool(options.saved.get("classes") == name and np.isnan(number).all())
        is_category = is_category or were_classes
        if is_word.any() and (several or not (is_category or np.isnan(number).all())):
            row = is_word.argmax()
            raise table.error(
                row,
                f"{name} is {table.cell(name, row)}; write a number, or nothing if it is unknown"
                + ("" if several else ", or name the column with --categorical if it has classes"),
            )
        if is_word.any() or is_category:
            text = table.texts(name, is_unknown_class)
            text = text.one_spelling(table.name) if is_word.any() else text
            numbers, classes = number_classes(np.array(text.levels, str), named=were_classes)
            if classes:
                options.kept["classes"] = name
            values[name] = text.map(numbers, np.nan)
            if len(classes) == 2 and fold(classes[1]) not in ("y", "t") and not options.saved:
                warn(
                    f"{table.name}: {classes[1]} is the positive class of {name}, since it sorts "
                    f"after {classes[0]}; write 1 and 0 to choose"
                )
        else:
            truth = text.map([TRUTH[level.casefold()] for level in text.levels], np.nan)
            values[name] = np.where(np.isnan(number), truth, number)
    return values, {"classes": classes, "label_names": tuple(target.columns) if several else ()}
