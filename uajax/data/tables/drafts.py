"""The roles of one table's columns, which need no look at the other tables."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.options import NAMED_ROLES
from uajax.data.plan import Layout, Plan
from uajax.data.tables import columns as names
from uajax.data.tables.columns import USUAL, key_rank, missing_role, named, task_columns, usual
from uajax.data.tables.dates import holds_dates
from uajax.data.tables.numbers import is_numeric
from uajax.data.tables.table import Table, is_text, matches
from uajax.data.text import fold, fold_variable
from uajax.errors import name_some, warn

# Names that show a long table even where the other of its two columns is not found.
_ONLY_LONG = {"variable", "variablename", "parameter", "itemid"}
_ONLY_LONG |= {"value", "valuenum", "numericvalue", "valueasnumber"}
_OF_LONG = ("variable", "value", "error", "unit")
_NOT_IN = {"series": (), "static": ("time", *_OF_LONG), "labels": _OF_LONG}
_LEAST_COUNTED = 20  # rows, to take 1, 2, 3 and so on for their numbers


class Draft:
    """A table whose roles are being filled in: from the flags, the plan, then the usual names."""

    def __init__(self, table: Table, kind: str, plan: Plan) -> None:
        known = _closest(table, kind, plan)
        spelt = {fold_variable(name): name for name in table.columns}
        self.roles = {
            spelt[fold_variable(name)]: role
            for name, role in known.columns.items()
            if fold_variable(name) in spelt
        }
        self.layout = replace(known, name=table.stem, kind=kind, decimal={**known.decimal})
        self.layout.time_units = {table.find(c) or c: u for c, u in known.time_units.items()}
        self.layout.columns = self.roles
        self.table, self.kind, self.plan = replace(table, layout=self.layout), kind, plan
        self.roles.update(dict.fromkeys(self.layout.all("label"), "unused"))  # the task decides
        self.is_new = not self.layout.one("id")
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
        free = [column for column in self.free if not self.is_input(column)]
        landmarks = (c for c in free if role == "prediction" and fold(c).startswith("landmark"))
        return self.layout.one(role) or usual(role, free) or next(landmarks, None)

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
        had_value = value or usual("value", layout.all("ignored"))
        is_long = bool(variable and (had_value or others in ([], ["text_value"])))
        if not is_long and (variable or value):
            self._refuse_half_long(variable, value, others)
        if not (is_long and variable):
            if error := layout.one("error"):
                raise missing_role(table, "variable", f", since {error} is of a long table")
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
        for name in self.free if self.plan.version > 1 else ():
            is_unit = (
                name in new and is_text(new[name]) and fold(name).endswith(("unit", "units", "uom"))
            )
            if is_unit and any(names.is_unit_of(name, other) for other in table.columns):
                self.roles[name] = "unit"
        self.roles.update(dict.fromkeys(self.free, "input"))

    def _is_static(self, column: str) -> bool:
        """Whether no case has two values of it."""
        if self.kind == "static" or not _can_be_input(self.table.columns[column], True):
            return True
        ids, values = (self.table.texts(name) for name in (str(self.layout.one("id")), column))
        pairs = np.unique((ids.codes + 1j * values.codes)[values.codes >= 0])
        return len(pairs) == len(np.unique(pairs.real))

    def _is_asked_for(self, column: str) -> bool:
        is_label = column in label_like(self, self.plan)
        return not is_label and any(self.plan.listed(o, [column]) for o in ("keep", "categorical"))

    def _leave_out(self, columns: list[str], message: str) -> None:
        self.roles.update(dict.fromkeys(columns, "unused"))
        if columns:
            warn(f"{self.table.name}: {message.format(name_some(columns, 10))}")


def _closest(table: Table, kind: str, plan: Plan) -> Layout:
    """The stored layout of this kind that has most of the table's columns."""
    ours = set(map(fold_variable, table.columns))

    def likeness(layout: Layout) -> tuple[float, bool]:
        theirs = set(map(fold_variable, layout.columns))
        return len(ours & theirs) / len(ours | theirs), layout.name == table.stem

    return max((t for t in plan.known_tables if t.kind == kind), key=likeness, default=Layout())


def _can_be_input(column: pa.ChunkedArray, is_new: bool) -> bool:
    return is_numeric(column) or (is_text(column) and not (is_new and holds_dates(column)))


def _holds_ids(table: Table, name: str) -> bool:
    column = table.columns[name]
    keys = table.layout.all("id", "subject", "key")
    if names.is_surely_id(name) or any(_is_second_id(table, name, key) for key in keys):
        return True
    if not (names.may_be_id(name) or len(pc.unique(column[:1000])) == min(len(table), 1000)):
        return False
    text = column.cast(pa.string())
    if not matches(text, r"\d{1,15}").all():
        return False
    counts = len(table) >= _LEAST_COUNTED and (np.diff(text.cast(pa.int64()).to_numpy()) == 1).all()
    return names.may_be_id(name) or bool(counts and text[0].as_py() in ("0", "1"))


def _is_second_id(table: Table, name: str, key: str) -> bool:
    """Whether a column repeats a key, or gives each of its ids a long number of its own."""
    column = table.columns[name]
    if len(table) < _LEAST_COUNTED or column.equals(table.columns[key]):
        return len(table) >= _LEAST_COUNTED
    if not matches(column[:_LEAST_COUNTED].cast(pa.string()), r"\d{6,}(\.0)?").all():
        return False
    if len(pc.unique(column[:1000])) != len(pc.unique(table.columns[key][:1000])):
        return False  # which spares reading a long table's every id
    ids, numbers = table.texts(key), table.texts(name)
    is_one_each = len(ids.paired(numbers)[2]) == len(ids.levels) == len(numbers.levels)
    is_round = all(number.endswith("00") for number in numbers.levels)
    return is_one_each and len(ids.levels) >= _LEAST_COUNTED and not is_round


def label_like(draft: Draft, plan: Plan) -> list[str]:
    """The columns of a series or static table that must never become inputs."""
    tasks = (source.get("task") for source in (plan.given, plan.saved, plan.options))
    found = [column for task in tasks for column in task_columns(draft.table, task)]
    found += [column for column in draft.table.columns if fold(column) in USUAL["label"]]
    open_to = (None, "input", "unused", "label")
    return [column for column in dict.fromkeys(found) if draft.roles.get(column) in open_to]
