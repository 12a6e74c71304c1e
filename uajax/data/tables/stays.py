"""Rows that have an admission or a subject but no stay go to the stay that holds their time."""

from collections.abc import Sequence

import numpy as np

from uajax.data.plan import Plan
from uajax.data.tables.clock import check_kind
from uajax.data.tables.columns import key_rank
from uajax.data.tables.ids import match_ids, pairs, read_ids, with_id
from uajax.data.tables.table import Coded, Table
from uajax.data.tables.times import DAY, read_times
from uajax.data.text import fold
from uajax.errors import UajaxError


def rows_with_cases(table: Table, tables: Sequence[Table], plan: Plan) -> tuple[Table, Coded]:
    """The rows of a table of series that belong to a case, and their cases' ids."""
    layout, column = table.layout, str(table.layout.one("id"))
    ids = read_ids(table, column)
    bounded = (t for t in tables if t.layout.by_case and len(t.layout.all("start", "end")) == 2)
    stays = None if plan.is_old else next(bounded, None)
    wider = [key for key in layout.all("id", "subject", "key") if fold(key) not in ("id", "rowid")]
    wider = [k for k in wider if stays and stays.find(k) not in (None, stays.layout.one("id"))]
    if layout.by_case and not (wider and (ids.codes < 0).any()):
        return with_id(table, ids)
    if stays is None or not wider:
        other = next((t for t in tables if t.layout.by_case), table)
        raise UajaxError(
            f"has cases by {other.layout.one('id')}, and {table.name} by {column}; give --static a "
            f"table with each stay's start and end, or make cases by it with --id-column {column}",
            path=other.name,
        )

    stay_ids = read_ids(stays, str(stays.layout.one("id")))
    found, first = np.unique(stay_ids.codes, return_index=True)
    stays, found = stays.take(first[found >= 0]), found[found >= 0]
    times = read_times(table, "time", plan)
    start, end = (read_times(stays, role, plan, times.unit) for role in ("start", "end"))
    for bound in (start, end):
        check_kind(bound, times.kind, stays.name)
    latest = times.value + (DAY - 1) * times.whole_days

    is_open = (ids.codes < 0) | (not layout.by_case)
    rows, codes = [np.flatnonzero(~is_open)], [ids.codes[~is_open] + len(stay_ids.levels)]
    for key in sorted(wider, key=key_rank):
        own, theirs = read_ids(table, key), read_ids(stays, str(stays.find(key)))
        row, stay = pairs(np.where(is_open, match_ids(own, theirs.levels), -1), theirs.codes)
        # A stay with no end has not ended, and a row with no time is true of every stay.
        holds = (start.value[stay] <= latest[row]) & ~(times.value[row] > end.value[stay])
        holds |= np.isnan(times.value[row])
        rows.append(row[holds])
        codes.append(found[stay[holds]])
        is_open &= own.codes < 0
    row, code = np.concatenate(rows), np.concatenate(codes)
    lost = np.bincount(row, minlength=len(table)) == 0
    table.warn(lost, f"left out {{n}} rows whose time lies in no stay of {stays.name}")
    plan.note(f"{table.name}: {len(row) - len(rows[0])} rows go to the stay that holds their time.")
    order, names = np.argsort(row, kind="stable"), [*stay_ids.levels, *ids.levels]
    used = np.bincount(code, minlength=len(names)) > 0
    placed = Coded(code[order], names).renamed(
        [n if u else None for n, u in zip(names, used, strict=True)]
    )
    return with_id(table.take(row[order]), placed)
