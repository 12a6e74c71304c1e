"""Working out the role of every column. A stored role is never guessed again."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.options import NAMED_ROLES, split_names
from uajax.data.plan import Layout, Plan
from uajax.data.tables import columns as names
from uajax.data.tables.columns import USUAL, key_rank, missing_role, named, task_columns, usual
from uajax.data.tables.numbers import is_numeric
from uajax.data.tables.table import Table, is_text, matches
from uajax.data.tables.times import holds_dates, plan_dates
from uajax.data.text import fold, fold_variable
from uajax.errors import UajaxError, name_some, warn

# Names that show a long table even where the other of its two columns is not found.
_ONLY_LONG = {"variable", "variablename", "parameter", "itemid"}
_ONLY_LONG |= {"value", "valuenum", "numericvalue", "valueasnumber"}
_NOT_IN = {"series": (), "static": ("time", "variable", "value"), "labels": ("variable", "value")}
_LEAST_COUNTED = 20  # rows, to take 1, 2, 3 and so on for their numbers


def plan_tables(
    series: Sequence[Table], static: Sequence[Table], labels: Table | bool, plan: Plan
) -> list[Table]:
    """The tables with their layouts: the series, then each other one after those it is joined by.

    With `labels` True, a label column is looked for among the others.
    """
    kinds = {
        "series": series,
        "static": static,
        "labels": [labels] if isinstance(labels, Table) else [],
    }
    drafts = [
        _Draft(table, kind, plan)
        for kind, tables in kinds.items()
        # The order in which they were given must leave no trace.
        for table in sorted(tables, key=lambda t: (sorted(map(fold, t.columns)), t.name))
    ]
    _check_named(drafts, plan)
    drafts = _plan_ids(drafts, plan)
    _plan_bounds(drafts)
    _plan_labels(drafts, labels is True, plan)
    for draft in sorted(drafts, key=lambda draft: draft.kind != "labels"):
        if draft.kind == "labels":
            draft.plan_unused()
        elif draft.kind == "static" or not draft.plan_series():
            draft.plan_inputs()
        draft.layout.columns = {name: draft.roles[name] for name in draft.table.columns}
    tables = [draft.table for draft in drafts]
    plan_dates(tables, plan)
    plan.tables += [table.layout for table in tables]
    return tables


class _Draft:
    """A table whose roles are being filled in: from the flags, the plan, then the usual names."""

    def __init__(self, table: Table, kind: str, plan: Plan) -> None:
        known = _closest(table, kind, plan)
        own = {fold_variable(name): name for name in table.columns}
        self.roles = {
            own[fold_variable(name)]: role
            for name, role in known.columns.items()
            if fold_variable(name) in own and not (role == "ignored" and "ignore" in plan.given)
        }
        self.layout = replace(known, name=table.stem, kind=kind, decimal={**known.decimal})
        self.layout.time_units = {table.find(c) or c: u for c, u in known.time_units.items()}
        self.layout.columns = self.roles
        self.table, self.kind, self.plan = replace(table, layout=self.layout), kind, plan
        self.roles.update(dict.fromkeys(self.layout.all("label"), "unused"))  # the task decides
        self.is_new = not self.layout.one("id")
        self.idle: list[str] = []  # new starts and ends that bound no measurement
        for role in (role for role in NAMED_ROLES if role not in _NOT_IN[kind]):
            column = named(table, plan.options.get(f"{role}_column"))
            is_vacant = column not in self.roles and not self.layout.one(role)
            if column and (is_vacant or f"{role}_column" in plan.given):
                self.assign(role, column)
        if ignored := plan.listed("ignore", table.columns):
            self.roles.update(dict.fromkeys(ignored, "ignored"))

    @property
    def free(self) -> list[str]:
        """The columns that have no role yet."""
        return [name for name in self.table.columns if name not in self.roles]

    @property
    def keys(self) -> list[str]:
        """The columns that identify something, from the narrowest."""
        keys = self.layout.all("id", "subject", "key")
        return sorted([*keys, *(c for c in self.free if names.is_key(c, self.plan))], key=key_rank)

    def key(self, name: str) -> str | None:
        """The key column of this name."""
        return next((column for column in self.keys if fold(column) == fold(name)), None)

    def assign(self, role: str, *columns: str) -> None:
        """Give a role to these columns, and to no other."""
        self.roles.update(dict.fromkeys(self.layout.all(role), "key" if role == "id" else "unused"))
        self.roles.update(dict.fromkeys(columns, role))

    def candidate(self, role: str) -> str | None:
        """The column that has a role, else the free one that is named for it and no known input."""
        return self.layout.one(role) or usual(role, [c for c in self.free if not self.is_input(c)])

    def is_input(self, column: str) -> bool:
        """Whether the plan or the user has made an input of this column."""
        plan = self.plan
        is_known = column in plan.series or column in plan.static
        return is_known or any(plan.listed(option, [column]) for option in ("keep", "categorical"))

    def plan_series(self) -> bool:
        """Find the time, and the columns of a long table. Returns whether it is one."""
        table, layout = self.table, self.layout
        if not (time := layout.all("time") or names.find_times(table, self.free)):
            raise missing_role(table, "time", ", or give this table with --static or --labels")
        self.assign("time", *time)
        free = [c for c in self.free if not (self.plan.is_old and self.is_input(c))]
        variable = layout.one("variable") or usual("variable", free)
        value = layout.one("value") or usual("value", self.free)
        others = [name for name in self.free if name not in (variable, value)]
        is_long = bool(variable and (value or others in ([], ["text_value"])))
        if not is_long and (variable or value):
            self._refuse_half_long(variable, value, others)
        if not (is_long and variable):
            self.roles.update(dict.fromkeys(layout.all("variable", "value"), "input"))
            return False
        is_named = value and value == named(table, self.plan.options.get("value_column"))
        usual_texts = {*USUAL["text"][: 2 if self.plan.is_old else None]} - {is_named and "value"}
        texts = [column for column in others if fold(column) in usual_texts]
        self.roles.update({variable: "variable"} | dict.fromkeys(texts, "text"))
        for role, column in (
            ("value", value),
            ("unit", layout.one("unit") or usual("unit", others)),
        ):
            self.assign(role, *filter(None, [column]))
        self._leave_out(
            [*self.free, *layout.all("input")],
            "left out further columns of a long table ({}); give descriptors with --static, or "
            "name these with --ignore",
        )
        return True

    def _refuse_half_long(self, variable: str | None, value: str | None, others: list[str]) -> None:
        """Reading it as wide would mix all its variables."""
        lone, label = str(variable or value), self.table.find("label")  # MIMIC's word for a name
        if value and label and len(self.table.texts(label).levels) > 2:
            others = [*others, label]
        if len(others) == 1 or (others and (fold(lone) in _ONLY_LONG or lone in self.roles)):
            role = "value" if variable else "variable"
            raise missing_role(self.table, role, f", or rename {lone} if the table is wide")

    def plan_inputs(self) -> None:
        """Make inputs of a wide or static table's free columns, but for those that cannot be."""
        table = self.table
        self.roles.update({c: "input" for c in self.layout.all("unused") if self._is_asked_for(c)})
        new = {name: table.columns[name] for name in self.free if not self.is_input(name)}
        self._leave_out(
            [name for name in new if names.is_known_at_discharge(name) and self._is_static(name)],
            "left out {}, which may be known only at discharge; if one is known in time, make it "
            "an input in the plan, or list it with the other inputs in --keep",
        )
        others = [name for name in self.free if not _can_be_input(table.columns[name], name in new)]
        self._leave_out(
            others,
            f"left out {len(others)} columns of dates or other types ({{}}); turn them into "
            "numbers to use them",
        )
        self._leave_out(
            [name for name in self.free if name in new and _holds_ids(table, name)],
            "left out {}, which look like row numbers or other tables' keys; to use one, name "
            "it with --categorical",
        )
        self.roles.update(dict.fromkeys(self.free, "input"))

    def _is_static(self, column: str) -> bool:
        """Whether no case has two values of it."""
        if self.kind == "static" or not _can_be_input(self.table.columns[column], True):
            return True
        ids, values = (self.table.texts(name) for name in (str(self.layout.one("id")), column))
        pairs = np.unique((ids.codes + 1j * values.codes)[values.codes >= 0])
        return len(pairs) == len(np.unique(pairs.real))

    def _is_asked_for(self, column: str) -> bool:
        is_label = column in _label_like(self, self.plan)
        return not is_label and any(self.plan.listed(o, [column]) for o in ("keep", "categorical"))

    def plan_unused(self) -> None:
        """A label table has no inputs. A time that it leaves unused may be meant as a limit."""
        table, free = self.table, self.free
        if self.plan.given.get("per_step") is not False:
            each = "time" if self.layout.all("time", "prediction") else "case"
            if times := [*self.idle, *(c for c in free if _is_time_like(table, c))]:
                warn(
                    f"{table.name}: has a label for each {each}, so {name_some(times, 10)} is not "
                    "used; give --per-case if that is right, or name the time after which nothing "
                    "may be used with --prediction-column"
                )
        self.roles.update(dict.fromkeys([*free, *self.layout.all("input")], "unused"))

    def _leave_out(self, columns: list[str], message: str) -> None:
        self.roles.update(dict.fromkeys(columns, "unused"))
        if columns:
            warn(f"{self.table.name}: {message.format(name_some(columns, 10))}")


def _closest(table: Table, kind: str, plan: Plan) -> Layout:
    """The stored layout of this kind that has most of the table's columns."""
    own = set(map(fold_variable, table.columns))

    def likeness(layout: Layout) -> tuple[float, bool]:
        theirs = set(map(fold_variable, layout.columns))
        return len(own & theirs) / len(own | theirs), layout.name == table.stem

    return max((t for t in plan.known_tables if t.kind == kind), key=likeness, default=Layout())


def _can_be_input(column: pa.ChunkedArray, is_new: bool) -> bool:
    return is_numeric(column) or (is_text(column) and not (is_new and holds_dates(column)))


def _is_time_like(table: Table, name: str) -> bool:
    is_named = re.search(r"time|date|offset$|hours?$|cutoff", fold(name))
    return bool(is_named or names.usual_times([name])) or holds_dates(table.columns[name])


def _holds_ids(table: Table, name: str) -> bool:
    column = table.columns[name]
    if names.is_surely_id(name):
        return True
    if not (names.may_be_id(name) or len(pc.unique(column[:1000])) == min(len(table), 1000)):
        return False
    text = column.cast(pa.string())
    if not matches(text, r"\d{1,15}").all():
        return False
    counts = len(table) >= _LEAST_COUNTED and (np.diff(text.cast(pa.int64()).to_numpy()) == 1).all()
    return names.may_be_id(name) or bool(counts and text[0].as_py() in ("0", "1"))


def _check_named(drafts: list[_Draft], plan: Plan) -> None:
    for role in NAMED_ROLES:
        option = plan.given.get(f"{role}_column")
        if not option or any(draft.table.find(option) for draft in drafts):
            continue
        for item in split_names(option):
            if not any(named(draft.table, item) for draft in drafts):
                raise UajaxError(
                    f"has no column {item}; give --{role}-column one of "
                    f"{name_some(drafts[0].table.columns, 10)}",
                    path=" and ".join(
                        draft.table.name for draft in drafts if draft.kind == "series"
                    ),
                )


def _plan_ids(drafts: list[_Draft], plan: Plan) -> list[_Draft]:
    """Cases are what the narrowest id of the series identifies. Returns the order of joining."""
    linked = [draft for draft in drafts if draft.kind == "series"]
    others = [draft for draft in drafts if draft.kind != "series"]
    for draft in linked:
        draft.assign("id", draft.layout.one("id") or _own_id(draft, linked))
    ids = [str(draft.layout.one("id")) for draft in linked]
    for draft in others:  # a table of stays may name cases that no series does
        if (own := draft.layout.one("id")) and draft.layout.by_case and draft.key(ids[0]):
            ids.append(own)
    case = min(ids, key=key_rank)
    for draft in linked:
        own = str(draft.layout.one("id"))
        if fold(case) != "id" and (column := draft.key(case)):
            draft.assign("id", own := column)
        wider = [
            d for d in drafts if fold(own) not in (fold(case), "id") and d.key(case) and d.key(own)
        ]
        draft.layout.by_case = not wider and (draft.is_new or draft.layout.by_case)
    for draft in sorted(others, key=lambda d: (not d.key(case), [*map(key_rank, d.keys)][:1])):
        _link(draft, case, linked)
        linked.append(draft)
    for draft in linked:
        if subject := draft.layout.one("subject") or usual("subject", draft.free):
            draft.assign("subject", subject)
        draft.roles.update({key: "key" for key in draft.keys if key in draft.free})
    return linked


def _own_id(draft: _Draft, series: list[_Draft]) -> str:
    keys = [key for key in draft.keys if key != draft.layout.one("subject")]
    if not (column := usual("id", keys) or draft.layout.one("subject")):
        raise missing_role(draft.table, "id")
    if fold(column) == "id":  # which is a database's row number, unless some table repeats one
        plain = [other.table.columns[key] for other in series if (key := other.key("id"))]
        if all(len(pc.unique(ids.cast(pa.string()))) == len(ids) for ids in plain):
            return usual("id", {*keys} - {column}) or column
    return column


def _link(draft: _Draft, case: str, linked: list[_Draft]) -> None:
    """Choose the id by which a static or label table is joined: the cases', or a wider one."""
    table, layout = draft.table, draft.layout
    shared = [
        key
        for key in draft.keys
        if fold(key) not in ("id", "rowid", fold(case))
        and any(other.key(key) not in (None, other.layout.one("id")) for other in linked)
    ]
    if not (column := layout.one("id") or draft.key(case)):
        subject = layout.one("subject") or usual("subject", shared)
        wider = [key for key in shared if key != subject]
        own = usual("id", [key for key in draft.keys if key != subject])
        ids = {
            i
            for d in linked
            if d.kind == "series"
            for i in d.table.texts(str(d.layout.one("id"))).levels
        }
        is_alike = own and (subject not in shared or {*table.texts(own).levels} <= ids)
        if not (column := wider[0] if wider else own if is_alike else subject):
            raise missing_role(table, "id")
    layout.by_case = column not in shared and (draft.is_new or layout.by_case)
    draft.assign("id", column)


def _plan_bounds(drafts: list[_Draft]) -> None:
    """One table gives the cases' start and end, and one their prediction times."""
    for role in ("start", "end", "prediction"):
        found = []
        for draft in drafts:
            if not (column := draft.candidate(role)):
                continue
            is_chosen = draft.roles.get(column) == role
            is_first_kind = draft.kind == "labels" and fold(column) == "predictiontime"
            if draft.plan.is_old and role == "prediction" and not (is_chosen or is_first_kind):
                continue
            is_time = holds_dates(draft.table.columns[column]) or fold(column).endswith("offset")
            if role == "end" and draft.kind == "series" and not is_chosen:
                continue
            if is_chosen or is_time or role == "prediction":
                first = (
                    draft.kind == "labels" if role == "prediction" else draft.layout.one("start")
                )
                found.append(((not is_chosen, not first, not draft.layout.by_case), draft, column))
            elif role == "start" and _has_dates(drafts):
                warn(f"{draft.table.name}: {column} holds no dates, so times do not count from it")
                draft.roles[column] = "unused"
        for place, (_, draft, column) in enumerate(sorted(found, key=lambda item: item[0])):
            if column not in draft.roles and (place or role == "end"):
                draft.idle.append(column)
            draft.roles[column] = "unused" if place else role


def _has_dates(drafts: list[_Draft]) -> bool:
    times = drafts[0].layout.all("time") or names.usual_times(drafts[0].free)
    return any(holds_dates(drafts[0].table.columns[name][:1000]) for name in times)


def _label_like(draft: _Draft, plan: Plan) -> list[str]:
    """The columns of a series or static table that must never become inputs."""
    tasks = (source.get("task") for source in (plan.given, plan.saved, plan.options))
    found = [column for task in tasks for column in task_columns(draft.table, task)]
    found += [column for column in draft.table.columns if fold(column) in USUAL["label"]]
    open_to = (None, "input", "unused", "label")
    return [column for column in dict.fromkeys(found) if draft.roles.get(column) in open_to]


def _plan_labels(drafts: list[_Draft], look: bool, plan: Plan) -> None:
    """Choose the label columns, and keep all that is named like one out of the inputs."""
    inputs = sorted((d for d in drafts if d.kind != "labels"), key=lambda d: d.kind == "series")
    holder = next((draft for draft in drafts if draft.kind == "labels"), None)
    if holder:
        _plan_label_table(holder, plan)
    elif look:
        choices = [(draft, _asked_for(draft, plan)) for draft in inputs]
        if "task" not in plan.given:
            choices += [(draft, _usual_label(_label_like(draft, plan))) for draft in inputs]
        holder, columns = next((choice for choice in choices if choice[1]), (None, []))
        if holder:
            _choose(holder, columns, plan)
        elif "task" in plan.given:
            raise UajaxError(
                f"has no column {plan.given['task']}; name the label column with --task, or its "
                "table with --labels",
                path=drafts[0].table.name,
            )
    for draft in inputs:
        if others := [c for c in _label_like(draft, plan) if draft.roles.get(c) != "label"]:
            if (
                holder
                and holder is not draft
                and any(draft.roles.get(c) != "unused" for c in others)
            ):
                warn(
                    f"{draft.table.name}: left out {name_some(others)}, since a label is never an "
                    "input"
                )
            draft.roles.update(dict.fromkeys(others, "unused"))


def _plan_label_table(draft: _Draft, plan: Plan) -> None:
    table, layout, task = draft.table, draft.layout, plan.given.get("task")
    free = [c for c in table.columns if draft.roles.get(c) in (None, "unused", "input")]
    if (cut := layout.one("prediction")) and not free:
        return
    columns = _asked_for(draft, plan) or _usual_label(free)
    others, per_step = [c for c in draft.free if c not in columns], plan.options.get("per_step")
    ids = table.columns[str(layout.one("id"))]
    # Beside one label for each case, a date is more likely the outcome's than a prediction's.
    is_timed = per_step or (per_step is None and len(pc.unique(ids)) < len(table))
    if cut or plan.given.get("per_step") is False or (draft.is_new and not is_timed):
        draft.assign("time")
    elif is_timed and len(free) > 1 and not layout.one("time"):
        draft.assign("time", *names.find_times(table, others))
    if len(free) > 1:
        free = [c for c in free if c not in (layout.all("time") or names.usual_times(free))]
    if (task and not task_columns(table, task)) or not (columns or len(free) == 1):
        raise UajaxError(
            f"{f'has no column {task}' if task else 'it is unclear which column is the label'}; "
            f"choose with --task among {name_some(free, 10) or 'the columns of another table'}"
            + ("; --task A,B takes several" if len(free) > 1 else ""),
            path=table.name,
        )
    if plan.given.get("per_step") and not (layout.one("time") or cut):
        raise missing_role(table, "time", ", or leave out --per-step")
    if not cut:
        plan.options["per_step"] = bool(layout.one("time"))
    _choose(draft, columns or free, plan)


def _asked_for(draft: _Draft, plan: Plan) -> list[str]:
    table, task = draft.table, plan.options.get("task", "")
    found = [c for c in task_columns(table, task) if draft.roles.get(c) != "ignored"]
    absent = [name for name in split_names(task) if not table.find(name)]
    if found and absent and not table.find(task) and "task" in plan.given:
        raise UajaxError(f"has no column {name_some(absent)}; check --task", path=table.name)
    return found


def _usual_label(columns: list[str]) -> list[str]:
    found = [column for column in columns if fold(column) in USUAL["label"]]
    return found if len(found) == 1 else []


def _choose(draft: _Draft, columns: list[str], plan: Plan) -> None:
    task, saved = ",".join(columns), plan.saved.get("task")
    is_other = saved and not {*map(fold, columns)} <= {*map(fold, [saved, *split_names(saved)])}
    if is_other and plan.same_format and "task" not in plan.given and not plan.event_stream:
        warn(f"{draft.table.name}: has no column {saved}, so {task} is read as the label")
    if is_other and "task" in plan.given:
        plan.label.clear()
    plan.options["task"] = task
    draft.assign("label", *columns)
