"""Rows that have a date and no time of day."""

import numpy as np

from uajax.data.plan import Plan
from uajax.data.tables.cases import Keyed
from uajax.data.tables.clock import Timeline
from uajax.data.tables.times import DAY, Times

_LAST_MOMENT = DAY - 1000


def move_whole_days(
    series: Timeline, anchors: Timeline, cut: tuple[Keyed, Times] | None, plan: Plan
) -> None:
    """Move them to the end of their day, since beside times of day they are not known sooner.

    `anchors` are the starts, labels and predictions, of which `cut` is the last.
    """
    if plan.clock.day_end is None:
        matters = bool(anchors) or "window" in plan.options
        has_hours = any((times.value % DAY > 0).any() for _, times in [*series, *anchors])
        plan.clock.day_end = matters and has_hours
    days = np.zeros(0, complex)  # each pair of a case and the day of a prediction
    if cut:
        case, at = cut[0].case, cut[1].value
        days = (case + 1j * (at - at % DAY))[plan.clock.day_end | (at % DAY > 0)]
    for (table, case), times in series:
        if not times.whole_days.any():
            continue
        same_day = times.whole_days & np.isin(case + 1j * times.value, days)
        if plan.clock.day_end:
            times.value[times.whole_days] += _LAST_MOMENT
            lost = (
                f"left out {same_day.sum()} on the day of a prediction; " if same_day.any() else ""
            )
            table.warn(
                times.whole_days,
                f"{{n}} rows have only a date, and count at the end of that day; {lost}"
                "write their times of day to use them sooner",
            )
        elif same_day.any():
            raise table.error(
                same_day.argmax(),
                "has only a date, on the day of a prediction that has a time of day; write the "
                "prediction times as dates, as in training",
            )
