"""Working out the role of every column. A stored role is never guessed again."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.options import NAMED_ROLES, split_names
from uajax.data.plan import Plan
from uajax.data.tables import columns as names
from uajax.data.tables.columns import key_rank, missing_role, named, usual
from uajax.data.tables.dates import holds_dates
from uajax.data.tables.drafts import Draft
from uajax.data.tables.label_roles import plan_follow_up, plan_labels
from uajax.data.tables.table import Table
from uajax.data.tables.times import plan_dates
from uajax.data.text import fold
from uajax.errors import UajaxError, name_some, warn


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
        Draft(table, kind, plan)
        for kind, tables in kinds.items()
        # The order in which they were given must leave no trace.
        for table in sorted(tables, key=lambda t: (sorted(map(fold, t.columns)), t.name))
    ]
    _check_named(drafts, plan)
    plan_follow_up(drafts, plan)
    drafts = plan_ids(drafts, plan)
    _plan_bounds(drafts)
    plan_labels(drafts, labels is True, plan)
    for draft in sorted(drafts, key=lambda draft: draft.kind != "labels"):
        if draft.kind == "labels":  # which has no inputs
            draft.roles |= dict.fromkeys([*draft.free, *draft.layout.all("input")], "unused")
        elif draft.kind == "static" or not draft.plan_series():
            draft.plan_inputs()
        draft.layout.columns = {name: draft.roles[name] for name in draft.table.columns}
    tables = [draft.table for draft in drafts]
    plan_dates(tables, plan)
    plan.tables += [table.layout for table in tables]
    return tables


def _check_named(drafts: list[Draft], plan: Plan) -> None:
    for role in NAMED_ROLES:
        option = plan.given.get(f"{role}_column")
        if not option or any(draft.table.find(option) for draft in drafts):
            continue
        for item in split_names(option):
            if not any(named(draft.table, item) for draft in drafts):
                series = (draft.table.name for draft in drafts if draft.kind == "series")
                raise UajaxError(
                    f"has no column {item}; give --{role}-column one of "
                    f"{name_some(drafts[0].table.columns, 10)}",
                    path=" and ".join(series),
                )


def _plan_bounds(drafts: list[Draft]) -> None:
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
            draft.roles[column] = "unused" if place else role


def _has_dates(drafts: list[Draft]) -> bool:
    times = drafts[0].layout.all("time") or names.usual_times(drafts[0].free)
    return any(holds_dates(drafts[0].table.columns[name][:1000]) for name in times)


def plan_ids(drafts: list[Draft], plan: Plan) -> list[Draft]:
    """Cases are what the narrowest id of the series identifies. Returns the order of joining."""
    linked = [draft for draft in drafts if draft.kind == "series"]
    others = [draft for draft in drafts if draft.kind != "series"]
    for draft in linked:
        draft.assign("id", draft.layout.one("id") or _usual_id(draft, linked))
    ids = [str(draft.layout.one("id")) for draft in linked]
    for draft in others:  # a table of stays may name cases that no series does
        if (id_column := draft.layout.one("id")) and draft.layout.by_case and draft.key(ids[0]):
            ids.append(id_column)
    case = min(ids, key=key_rank)
    for draft in linked:
        id_column = str(draft.layout.one("id"))
        if fold(case) != "id" and (column := draft.key(case)):
            draft.assign("id", id_column := column)
        wider = [
            d
            for d in drafts
            if fold(id_column) not in (fold(case), "id") and d.key(case) and d.key(id_column)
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


def _usual_id(draft: Draft, series: list[Draft]) -> str:
    keys = [key for key in draft.keys if key != draft.layout.one("subject")]
    if not (column := usual("id", keys) or draft.layout.one("subject")):
        raise missing_role(draft.table, "id")
    if fold(column) == "id":  # which is a database's row number, unless some table repeats one
        plain = [other.table.columns[key] for other in series if (key := other.key("id"))]
        if all(len(pc.unique(ids.cast(pa.string()))) == len(ids) for ids in plain):
            return usual("id", {*keys} - {column}) or column
    return column


def _link(draft: Draft, case: str, linked: list[Draft]) -> None:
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
        usual_id = usual("id", [key for key in draft.keys if key != subject])
        series = (other for other in linked if other.kind == "series")
        ids = {i for other in series for i in other.table.texts(str(other.layout.one("id"))).levels}
        is_alike = usual_id and (subject not in shared or {*table.texts(usual_id).levels} <= ids)
        if not (column := wider[0] if wider else usual_id if is_alike else subject):
            raise missing_role(table, "id")
    layout.by_case = column not in shared and (draft.is_new or layout.by_case)
    draft.assign("id", column)
