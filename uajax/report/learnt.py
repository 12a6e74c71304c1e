"""Figures of what the model learnt of each input."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from uajax.errors import UajaxError, name_some
from uajax.report import style
from uajax.runs.explained import Explained

Rows = Sequence[Mapping[str, Any]]
_MANY_HOURS = 500


def plot_learnt(ax: Axes, explained: Explained, name: str, *, against: str = "value") -> None:
    """One input's contribution against its "value" or against "time", from `Explained.curves`."""
    if name not in (names := [*explained.features, *explained.static]):
        raise UajaxError(f"no input is named {name!r}; there are {name_some(names, 10)}")
    if against not in ("value", "time"):
        raise UajaxError(f"a contribution is drawn against value or time, not {against!r}")
    _draw(ax, explained, explained.curves(), name, against)


def _draw(ax: Axes, explained: Explained, rows: Rows, name: str, against: str) -> None:
    rows = [row for row in rows if (row["feature"], row["against"]) == (name, against)]
    is_long = against == "time" and np.ptp(explained.hours) > _MANY_HOURS
    unit, hours = ("day", 24) if is_long else ("hour", 1)
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    for which in dict.fromkeys(row["readings"] for row in rows):
        own = [
            [row[k] for k in ("at", "mean", "low", "high")]
            for row in rows
            if row["readings"] == which
        ]
        x, mean, low, high = np.transpose(own)
        # Vermilion and blue mean raising and lowering elsewhere.
        colour = style.PURPLE if "least" in which else style.GREEN if "most" in which else "#333333"
        x = x / hours
        ax.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
        ax.vlines(x, low, high, color=colour, alpha=0.18 * (len(x) == 1), linewidth=8)
        ax.plot(
            x, mean, "o--" if "most" in which else "o-", color=colour, markersize=3, label=which
        )
    if against == "time" and rows:
        ax.legend(frameon=False, fontsize=8, title="readings", title_fontsize=8)
    when = f"{unit} of the reading" if explained.at is None else f"{unit}s before the prediction"
    style.label(ax, "", "one reading adds" if name in explained.features else "what it adds")
    ax.set_xlabel(
        style.shorten(explained.with_unit(name), 40) if against == "value" else when,
        parse_math=False,
    )


def learnt_figure(explained: Explained, top: int = 6) -> Figure | None:
    """A row for each of the most important inputs, if there are cases enough for any curve."""
    rows = explained.curves()
    drawn = [row["feature"] for row in rows if row["against"] == "value"]
    names = [row["feature"] for row in explained.importance() if drawn.count(row["feature"]) > 1][
        :top
    ]
    if not names:
        return None
    figure = Figure(figsize=(8.4, 0.4 + 2.1 * len(names)), layout="constrained")
    axes = figure.subplots(len(names), 2, sharey="row", squeeze=False)
    for name, (left, right) in zip(names, axes, strict=True):
        _draw(left, explained, rows, name, "value")
        left.set_title(
            style.shorten(name), loc="left", fontsize=10, weight="bold", parse_math=False
        )
        if any((row["feature"], row["against"]) == (name, "time") for row in rows):
            _draw(right, explained, rows, name, "time")
            right.set_ylabel("")
        else:
            right.set_axis_off()
    first, *others = set(explained.targets)
    target = "each case's likeliest class" if others else style.shorten(first, 40)
    figure.suptitle(f"Above 0 raises {target}; below 0 lowers it", fontsize=10, parse_math=False)
    return figure
