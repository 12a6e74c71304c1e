"""Working out the role of every column. A stored role is never guessed again."""

from collections.abc import Sequence

from uajax.data.options import NAMED_ROLES, split_names
from uajax.data.plan import Plan
from uajax.data.tables import columns as names
from uajax.data.tables.columns import named
from uajax.data.tables.dates import holds_dates
from uajax.data.tables.drafts import Draft
from uajax.data.tables.joins import plan_ids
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
                raise UajaxError(
                    f"has no column {item}; give --{role}-column one of "
                    f"{name_some(drafts[0].table.columns, 10)}",
                    path=" and ".join(
                        draft.table.name for draft in drafts if draft.kind == "series"
                    ),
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
