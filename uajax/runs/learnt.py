"""What a model learnt of each input: its contribution against its value, and against time."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from uajax.runs.explained import Explained

# Finer in the tails, where the episodes are.
_EDGES = (0.01, 0.03, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.97, 0.99)
_TIME_BINS, _EXTREME, _FEWEST_CASES = 6, 0.15, 10
COLUMNS = ("feature", "unit", "against", "readings", "at", "mean", "low", "high", "cases")


def curves(explained: "Explained", doubted: float) -> list[dict[str, Any]]:
    """`Explained.curves`. Readings with a chance of a fault above `doubted` are left out."""
    case, time, variable, value, terms = _readings(explained, doubted)
    rows = []

    def add(
        name: str, against: str, which: str, x: np.ndarray, edges: Any, own: Any, of: Any
    ) -> None:
        for member in _bins(x, edges, of):
            figures = (np.median(x[member]), *own[:, member].mean(axis=1))
            cells = (name, explained.units.get(name), against, which, *map(float, figures))
            rows.append(dict(zip(COLUMNS, (*cells, len(np.unique(of[member]))), strict=True)))

    for f, name in enumerate(explained.features):
        if not (own := np.flatnonzero(variable == f)).size:
            continue
        add(name, "value", "all", value[own], _quantiles(value[own]), terms[:, own], case[own])
        low, high = np.quantile(value[own], [_EXTREME, 1 - _EXTREME])
        edges = np.linspace(time[own].min(), time[own].max(), _TIME_BINS + 1)[1:-1]
        # High and low readings pull apart, so their mean over time would say nothing.
        sides = {
            "high": own[(value[own] >= high) & (value[own] > low)],
            "low": own[(value[own] <= low) & (value[own] < high)],
        }
        for side, some in sides.items() if low < high else [("all", own)]:
            limits = {"high": f"at least {high:.3g}", "low": f"at most {low:.3g}"}
            limit = limits.get(side, side)
            add(name, "time", limit, time[some], edges, terms[:, some], case[some])
    for g, (name, column) in enumerate(explained.static.items()):
        if column.dtype.kind != "U" and (known := np.flatnonzero(~np.isnan(column))).size:
            own = np.array(explained.terms.static[:3])[:, known, g]
            add(name, "value", "all", column[known], _quantiles(column[known]), own, known)
    return rows


def _readings(explained: "Explained", doubted: float) -> tuple[np.ndarray, ...]:
    """Each reading's case, time, variable and value, and its contribution with its interval. A
    model of steps has one for each measured cell. Per-step times count back from the prediction."""
    if explained.readings is None:
        case, step, variable = cells = explained.measured.nonzero()
        time = (explained.hours[1:] + explained.hours[:-1])[step] / 2
        terms = np.array([own[cells] for own in explained.terms.contributions[:3]])
        return case, time, variable, explained.values[cells], terms
    own = explained.terms.measurements
    kept = own.fault_chance <= doubted
    case, time, variable, value = explained.readings.where(kept)
    time = time if explained.at is None else time - explained.at[case]
    return case, time, variable, value, np.array(own.contributions[:3])[:, kept]


def _quantiles(values: np.ndarray) -> np.ndarray:
    """Edges, between which each of a few distinct values has a bin of its own."""
    distinct = np.unique(values)
    return distinct[:-1] if len(distinct) <= len(_EDGES) else np.quantile(values, _EDGES)


def _bins(x: np.ndarray, edges: np.ndarray, case: np.ndarray) -> list[np.ndarray]:
    """Neighbours are joined until they hold enough cases to say more of the model than of those."""
    place, bins, open_ = np.searchsorted(edges, x), [], np.arange(0)
    for number in np.unique(place):
        open_ = np.r_[open_, np.flatnonzero(place == number)]
        if len(np.unique(case[open_])) >= _FEWEST_CASES:
            bins.append(open_)
            open_ = np.arange(0)
    return [*bins[:-1], *(np.r_[last, open_] for last in bins[-1:])]
