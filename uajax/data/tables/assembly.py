"""Tables of series, static inputs and labels as one dataset: first their plan, then its use."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from uajax.data.dataset import Dataset, no_events
from uajax.data.finishing import without
from uajax.data.options import from_hours
from uajax.data.plan import Plan, Source
from uajax.data.tables import cutting
from uajax.data.tables.cases import Cases, rows_with_cases
from uajax.data.tables.clock import Clock
from uajax.data.tables.follow_up import during_follow_up
from uajax.data.tables.inputs import AGE, read_inputs
from uajax.data.tables.layouts import plan_tables
from uajax.data.tables.loading import load
from uajax.data.tables.table import Table
from uajax.data.tables.targets import plan_causes
from uajax.data.tables.times import ELAPSED


def read_tables(
    series: Sequence[Source | Table],
    labels: Source | Table | bool,
    static: Sequence[Source | Table],
    plan: Plan,
) -> Dataset:
    """Join paths, data frames or tables by id. With `labels` True, look for a label column."""
    loaded = [load(source, plan) for source in series]
    source = " and ".join(table.name for table in loaded)
    tables = plan_tables(
        loaded,
        [load(table, plan, "the static table") for table in static],
        labels if isinstance(labels, bool) else load(labels, plan, "the label table"),
        plan,
    )
    plan_causes(tables, plan)  # from all labels, of which a piece has only some
    of_series, others = tables[: len(loaded)], tables[len(loaded) :]
    if plan.piece:
        others = plan.piece.others(of_series[0], others)
    cases = Cases([rows_with_cases(table, tables, plan) for table in of_series], others, plan)
    clock = Clock(cases, plan, source)
    cuts = _cuts(clock, cases, plan, source)
    known = cutting.known_rows(clock, cuts, plan)
    inputs, has_age = read_inputs(known, cases, not np.isnan(clock.birth).all(), plan, source)
    data = cutting.cut(inputs, clock, cuts, plan)
    if has_age:
        age = from_hours((cuts.zero - clock.birth[cuts.case]) / clock.hour, "years")
        data = replace(data, static={**data.static, AGE: np.where(age < 0, np.nan, age)})
    data = cutting.long_enough(data, clock, cuts, plan)
    if not plan.is_old:  # a variable that no prediction looks back on is not even named
        counts = np.bincount(data.events.variable, minlength=len(data.variables))
        unseen = [name for name, count in zip(data.variables, counts, strict=True) if not count]
        data = replace(without(data, unseen), static=data.static)
    return replace(data, static=dict(sorted(data.static.items())))


def _cuts(clock: Clock, cases: Cases, plan: Plan, source: str) -> cutting.Cuts:
    blank = Dataset(
        cases.ids,
        (),
        no_events(),
        subjects=cases.subjects,
        task=plan.options.get("task", "outcome"),
        source=source,
        time_unit=clock.unit if clock.kind == ELAPSED and clock.unit else "hours",
    )
    is_backwards = "prediction" in clock.others or plan.clock.origin == "prediction time"
    is_followed = cases.holder("label") or "landmark" in plan.options or not is_backwards
    if "duration" in plan.options and is_followed:
        return during_follow_up(clock, cases, blank, plan)
    if is_backwards:
        return cutting.at_prediction_times(clock, cases, blank, plan)
    return cutting.from_the_start(clock, cases, blank, plan)
