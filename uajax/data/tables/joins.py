"""Choosing the id by which each table is joined."""

import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.plan import Plan
from uajax.data.tables.columns import key_rank, missing_role, usual
from uajax.data.tables.drafts import Draft
from uajax.data.text import fold


def plan_ids(drafts: list[Draft], plan: Plan) -> list[Draft]:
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


def _own_id(draft: Draft, series: list[Draft]) -> str:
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
