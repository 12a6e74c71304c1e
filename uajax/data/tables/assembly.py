"""Tables of series, static inputs and labels as one dataset: first their plan, then its use."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.finishing import without
from uajax.data.plan import Plan
from uajax.data.tables.anchoring import Anchors
from uajax.data.tables.cases import Cases
from uajax.data.tables.inputs import read_inputs
from uajax.data.tables.layouts import plan_tables
from uajax.data.tables.loading import load
from uajax.data.tables.stays import rows_with_cases
from uajax.data.tables.values import warn_of_sentinels


def read_tables(series: Sequence[Any], labels: Any, static: Sequence[Any], plan: Plan) -> Dataset:
    """Join paths, data frames or tables by id. With `labels` True, look for a label column."""
    loaded = [load(source, plan) for source in series]
    source = " and ".join(table.name for table in loaded)
    tables = plan_tables(
        loaded,
        [load(table, plan, "the static table") for table in static],
        labels if isinstance(labels, bool) else load(labels, plan, "the label table"),
        plan,
    )
    own, others = tables[: len(loaded)], tables[len(loaded) :]
    if plan.piece:
        others = plan.piece.others(own[0], others)
    cases = Cases([rows_with_cases(table, tables, plan) for table in own], others, plan)
    anchors = Anchors(cases, plan)
    data, birth = read_inputs(anchors.timeline, cases, plan, source)
    data = replace(data, subjects=cases.subjects(), task=plan.options.get("task", "outcome"))
    data = anchors.apply(data, birth)
    if not plan.is_old:  # a variable that only occurs too late is not even named
        counts = np.bincount(data.events.variable, minlength=len(data.variables))
        unseen = [name for name, count in zip(data.variables, counts, strict=True) if not count]
        data = replace(without(data, unseen), static=data.static)
    warn_of_sentinels(data)
    return replace(data, static=dict(sorted(data.static.items())))
