"""Choosing the columns of the outcome: its labels, and any duration and entry."""

import pyarrow.compute as pc

from uajax.data.options import split_names
from uajax.data.plan import Plan
from uajax.data.tables import columns as names
from uajax.data.tables.columns import USUAL, missing_role, task_columns
from uajax.data.tables.drafts import Draft, label_like
from uajax.data.text import fold
from uajax.errors import UajaxError, name_some, warn


def plan_follow_up(drafts: list[Draft], plan: Plan) -> None:
    """One table gives the durations, and one the entries. Their columns are inputs in none."""
    if plan.options.get("origin") == "entry" and "entry" not in plan.options:
        raise UajaxError("--origin entry needs the column of entries; give --entry too")
    if "duration" not in plan.options:
        if asked := sorted(plan.given.keys() & {"landmark", "censored", "entry"}):
            raise UajaxError(f"--{asked[0]} is for a time to event; give --duration too")
        return
    kinds = ("labels", "static", "series")
    drafts = sorted(drafts, key=lambda draft: kinds.index(draft.kind))
    for role, what in (("duration", "durations"), ("entry", "entries")):
        if not (name := plan.options.get(role)):
            continue
        found = [(d, c) for d in drafts if (c := d.table.find(name)) and not _is_series_time(d, c)]
        if not found and role in plan.given:
            tables = " and ".join(draft.table.name for draft in drafts)
            raise UajaxError(f"has no column of {what} named {name}; check --{role}", path=tables)
        for place, (draft, column) in enumerate(found):
            draft.assign(role)
            draft.roles[column] = "unused" if place else role


def _is_series_time(draft: Draft, column: str) -> bool:
    """A series may well call its times as another table does its durations."""
    times = draft.layout.all("time") or names.usual_times(list(draft.table.columns))
    return draft.kind == "series" and times == [column]


def plan_labels(drafts: list[Draft], look: bool, plan: Plan) -> None:
    """Choose the label columns, and keep all that is named like one out of the inputs."""
    inputs = sorted((d for d in drafts if d.kind != "labels"), key=lambda d: d.kind == "series")
    holder = next((draft for draft in drafts if draft.kind == "labels"), None)
    if holder:
        _plan_label_table(holder, plan)
    elif look:
        choices = [(draft, _asked_for(draft, plan)) for draft in inputs]
        if "task" not in plan.given:
            choices += [(draft, _usual_label(label_like(draft, plan))) for draft in inputs]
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
        if others := [c for c in label_like(draft, plan) if draft.roles.get(c) != "label"]:
            is_new = any(draft.roles.get(column) != "unused" for column in others)
            if is_new and holder and holder is not draft:
                warn(
                    f"{draft.table.name}: left out {name_some(others)}, since a label is never an "
                    "input"
                )
            draft.roles.update(dict.fromkeys(others, "unused"))


def _plan_label_table(draft: Draft, plan: Plan) -> None:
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


def _asked_for(draft: Draft, plan: Plan) -> list[str]:
    table, task = draft.table, plan.options.get("task", "")
    found = [c for c in task_columns(table, task) if draft.roles.get(c) != "ignored"]
    absent = [name for name in split_names(task) if not table.find(name)]
    if found and absent and not table.find(task) and "task" in plan.given:
        raise UajaxError(f"has no column {name_some(absent)}; check --task", path=table.name)
    return found


def _usual_label(columns: list[str]) -> list[str]:
    found = [column for column in columns if fold(column) in USUAL["label"]]
    return found if len(found) == 1 else []


def _choose(draft: Draft, columns: list[str], plan: Plan) -> None:
    task, saved = ",".join(columns), plan.saved.get("task")
    is_other = saved and not {*map(fold, columns)} <= {*map(fold, [saved, *split_names(saved)])}
    if is_other and plan.same_format and "task" not in plan.given and not plan.event_stream:
        warn(f"{draft.table.name}: has no column {saved}, so {task} is read as the label")
    if is_other and "task" in plan.given:
        plan.label.clear()
        for option in {"event", "censored"} - plan.given.keys():
            plan.options.pop(option, None)
    plan.options["task"] = task
    draft.assign("label", *columns)
