"""The picture of one case under attention over measurements: its real readings, on a time axis."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D

from uajax.data.options import from_hours
from uajax.report import style
from uajax.report.maps import draw_totals, shade_groups, strongest
from uajax.runs.explained import Explained
from uajax.runs.reasons import value_text

_TOP = 10
_HALF = 0.34  # of a row's height that its values span
_LARGEST = 190  # the area of the strongest reading's mark, in points²
_SLIGHT = 0.05  # of the strongest reading; a trend that hides nothing larger is not drawn
_FAINT = "#b5b5b5"
_TREND: dict[str, Any] = {"linewidth": 4, "alpha": 0.35}
_CENTRED: dict[str, Any] = {"ha": "center", "va": "center", "parse_math": False}


def plot_readings(ax: Axes, explained: Explained, case_id: str, *, top: int = _TOP) -> None:
    """The readings of the `top` inputs of one case's strongest groups, each in a band of its own.

    A mark's area is its contribution. It is hollow if its sign is unsure, and a cross if the
    reading is doubted. A thick line is a trend. The dotted line is the median in training.
    """
    n = explained.index(case_id)
    places, rows, own = (
        explained.places(n),
        strongest(explained, n, top),
        explained.terms.measurements,
    )
    assert explained.readings is not None
    _, hours, variable, value = explained.readings.where(places)
    in_trend, ignored = explained.in_trend[places], explained.ignored[places]
    mean, sure = own.contributions.mean[places] * ~in_trend, own.contributions.sure[places]
    last = explained.hours[-1] if explained.at is None else explained.at[n]
    first = explained.hours[0] if explained.at is None else hours.min(initial=last - 1)
    time, start, end = (from_hours(own, explained.time_unit) for own in (hours, first, last))
    largest = np.abs(mean).max(initial=1e-6)
    shade_groups(ax, [g for _, g in rows])
    for y, (k, _) in enumerate(rows):
        if not (i := np.flatnonzero(variable == k)).size:
            static = k - len(explained.features)
            text = "never measured" if static < 0 else explained.static_texts[static][n]
            ax.text((start + end) / 2, y, style.shorten(text), **_CENTRED)
            continue
        i, usual = i[np.argsort(time[i], kind="stable")], explained.usual[k]
        # A band spans the usual values at least, so that ordinary readings look flat.
        span, kept = np.r_[usual, value[i][~ignored[i]]], ~ignored[i]
        levels = np.r_[usual[1], explained.courses.early[n, k], explained.courses.late[n, k]]
        heights = y + _HALF * (1 - 2 * _share(np.r_[levels, value[i]], span.min(), span.max()))
        median, trend, height = heights[0], heights[1:3], heights[3:]
        ax.hlines(median, start, end, colors=_FAINT, linewidth=0.8, linestyles=":")
        beside = {"xycoords": ax.get_yaxis_transform(), "fontsize": 7, "va": "center"}
        ax.annotate(f" {value_text(usual[1])}", (1, median), color=style.GREY, **beside)  # type: ignore[arg-type]
        ax.plot(time[i][kept], height[kept], ".-", color=_FAINT, linewidth=0.7, markersize=3)
        doubted = explained.doubted[places[i]]
        ax.plot(time[i][doubted], height[doubted], "x", color="black", markersize=5, zorder=4)
        if (
            np.abs(own.contributions.mean[places[i]][in_trend[i]]).max(initial=0)
            > _SLIGHT * largest
        ):
            colour = style.VERMILION if explained.terms.features.mean[n, k] > 0 else style.BLUE
            ax.plot(time[i][[0, -1]], trend, color=colour, **_TREND)
        colours = np.where(mean[i] > 0, style.VERMILION, style.BLUE)
        marks = {"c": np.where(sure[i], colours, "none").tolist(), "edgecolors": colours.tolist()}
        area = _LARGEST * np.abs(mean[i]) / largest
        ax.scatter(time[i], height, area, linewidths=np.minimum(area / 12, 0.9), zorder=3, **marks)
        for j in {int(np.abs(mean[i]).argmax()), *np.flatnonzero(doubted)[:3].tolist()}:
            side = 1 if height[j] > y else -1  # towards the band's middle, clear of its neighbours
            ax.annotate(
                value_text(value[i][j].item()),
                (time[i][j], height[j]),
                (0, side * (4 + np.sqrt(area[j]) / 2)),
                textcoords="offset points",
                ha="center",
                va="bottom" if side > 0 else "top",
                fontsize=8,
                bbox={"color": "white", "alpha": 0.75, "pad": 0.5, "linewidth": 0},
            )
    style.name_rows(ax, [explained.with_unit(explained.inputs[k]) for k, _ in rows])
    ax.set_xlim(start - 0.02 * (end - start), end + 0.02 * (end - start))
    style.label(ax, explained.time_unit)


def _share(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.clip((values - low) / (high - low), -0.1, 1.1) if high > low else 0 * values + 0.5


def draw_case(figure: SubFigure, explained: Explained, case_id: str) -> None:
    """The readings and totals of one case, with a key."""
    n = explained.index(case_id)
    left, right = figure.subplots(1, 2, width_ratios=[3.4, 1])
    plot_readings(left, explained, case_id)
    draw_totals(right, explained, n, [g for _, g in strongest(explained, n, _TOP)])
    right.set(yticks=[], ylim=left.get_ylim())
    key: dict[str, dict[str, Any]] = {
        f"raises {style.shorten(explained.targets[n], 30)}": {"color": style.VERMILION},
        "lowers it": {"color": style.BLUE},
        "unsure": {"color": style.GREY, "fillstyle": "none"},
        "trend": {"marker": "", "linestyle": "-", "color": style.GREY, **_TREND},
        "doubted": {"marker": "x", "color": "black"},
        "usual value": {"marker": "", "linestyle": ":", "color": style.GREY},
    }
    dot: dict[str, Any] = {"marker": "o", "linestyle": ""}
    handles = [Line2D([], [], **dot | own) for own in key.values()]
    place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "frameon": False}
    legend = left.legend(handles, key, ncols=6, fontsize=8, columnspacing=1, **place)
    legend.get_texts()[0].set_parse_math(False)
