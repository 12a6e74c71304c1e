"""The picture of one case under attention over measurements: its real readings, on a time axis."""

import textwrap
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from uajax.core.summaries import Term
from uajax.report import style
from uajax.report.maps import draw_totals, value_text
from uajax.runs.explained import BEING_MEASURED, DOUBTED, Explained

_TOP = 9
_HALF = 0.34  # of a row's height that its values span
_LARGEST = 190  # the area of the strongest reading's mark, in points²
_FAINT = "#b5b5b5"


class _Row(NamedTuple):
    """A term of the logit: a variable's values, or else what `text` says."""

    name: str
    size: float
    total: tuple[float, float, float]
    variable: int | None = None
    text: str = ""


def _rows(explained: Explained, n: int) -> list[_Row]:
    """All of a case's terms but the bias, strongest first."""
    terms, places = explained.terms, explained.places(n)
    assert explained.readings is not None
    counts = np.bincount(explained.readings.variable[places], minlength=len(explained.features))

    def row(name: str, term: Term, k: int, **more: int | str) -> _Row:
        mean, low, high = (float(part[n, k]) for part in term[:3])
        return _Row(name, abs(mean), (mean, low, high), **more)  # type: ignore[arg-type]

    rows = []
    for f, (name, count) in enumerate(zip(explained.features, counts, strict=True)):
        if count:
            rows.append(row(explained.with_unit(name), terms.features, f, variable=f))
        text = {0: "never measured", 1: "measured once"}.get(count, f"measured {count} times")
        label = f"{style.shorten(name, 16)}, {BEING_MEASURED}"
        rows.append(row(label, terms.measurements.measured, f, text=text))
    for g, (name, column) in enumerate(explained.static.items()):
        text = value_text(column[n].item())
        rows.append(row(explained.with_unit(name), terms.static, g, text=text))
    return sorted(rows, key=lambda own: -own.size)


def plot_readings(ax: Axes, explained: Explained, case_id: str, *, top: int = _TOP) -> None:
    """The readings of one case's `top` inputs, each variable in a band of its own.

    A mark's area is its contribution. It is hollow if its sign is unsure, and a cross if the
    reading is doubted. The dotted line is the variable's median in training.
    """
    n = explained.index(case_id)
    places, rows, own = explained.places(n), _rows(explained, n)[:top], explained.terms.measurements
    assert explained.readings is not None and explained.usual is not None
    _, time, variable, value = explained.readings.where(places)
    mean, sure = own.contributions.mean[places], own.contributions.sure[places]
    doubted = own.fault_chance[places] > DOUBTED
    end = explained.hours[-1] if explained.at is None else explained.at[n]
    start = explained.hours[0] if explained.at is None else time.min(initial=end - 1)
    largest = np.abs(mean).max(initial=1e-6)
    for y, row in enumerate(rows):
        ax.axhspan(y - 0.5, y + 0.5, color="#f5f5f5" if y % 2 else "white", linewidth=0, zorder=0)
        if row.variable is None:
            text = style.shorten(row.text)
            ax.text((start + end) / 2, y, text, ha="center", va="center", parse_math=False)
            continue
        i = np.flatnonzero(variable == row.variable)
        i, usual = i[np.argsort(time[i], kind="stable")], explained.usual[row.variable]
        # A band spans the usual values at least, so that ordinary readings look flat.
        span = np.r_[usual, value[i][~doubted[i]]]
        heights = y + _HALF * (1 - 2 * _share(np.r_[usual[1], value[i]], span.min(), span.max()))
        median, height, kept = heights[0], heights[1:], ~doubted[i]
        ax.hlines(median, start, end, colors=_FAINT, linewidth=0.8, linestyles=":")
        beside = {"xycoords": ax.get_yaxis_transform(), "fontsize": 7, "va": "center"}
        ax.annotate(f" {value_text(usual[1])}", (1, median), color=style.GREY, **beside)  # type: ignore[arg-type]
        ax.plot(time[i][kept], height[kept], ".-", color=_FAINT, linewidth=0.7, markersize=3)
        ax.plot(time[i][~kept], height[~kept], "x", color="black", markersize=5)
        colours = np.where(mean[i] > 0, style.VERMILION, style.BLUE)
        marks = {"c": np.where(sure[i], colours, "none").tolist(), "edgecolors": colours.tolist()}
        area = _LARGEST * np.abs(mean[i]) / largest
        ax.scatter(time[i], height, area, linewidths=np.minimum(area / 12, 0.9), zorder=3, **marks)
        for k in {int(np.abs(mean[i]).argmax()), *np.flatnonzero(~kept)[:3].tolist()}:
            side = 1 if height[k] > y else -1  # towards the band's middle, clear of its neighbours
            ax.annotate(
                value_text(value[i][k].item()),
                (time[i][k], height[k]),
                (0, side * (4 + np.sqrt(area[k]) / 2)),
                textcoords="offset points",
                ha="center",
                va="bottom" if side > 0 else "top",
                fontsize=8,
                bbox={"color": "white", "alpha": 0.75, "pad": 0.5, "linewidth": 0},
            )
    style.name_rows(ax, [row.name for row in rows])
    ax.set_xlim(start - 0.02 * (end - start), end + 0.02 * (end - start))
    style.label(ax, "hours")


def _share(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.clip((values - low) / (high - low), -0.1, 1.1) if high > low else 0 * values + 0.5


def readings_figure(explained: Explained, case_id: str, title: str) -> Figure:
    """The readings and totals of one case, with a key and its notes."""
    rows = _rows(explained, explained.index(case_id))
    shown, rest = rows[:_TOP], sum(row.total[0] for row in rows[_TOP:])
    figure = Figure(figsize=(10, 2.4 + 0.56 * len(shown)), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[3.4, 1])
    plot_readings(left, explained, case_id)
    draw_totals(right, np.transpose([row.total for row in shown]), explained.level)
    right.set(yticks=[], ylim=left.get_ylim())
    target = style.shorten(explained.targets[explained.index(case_id)], 30)
    key = {
        f"raises {target}": {"marker": "o", "color": style.VERMILION},
        "lowers it": {"marker": "o", "color": style.BLUE},
        "direction unsure": {"marker": "o", "color": style.GREY, "fillstyle": "none"},
        "reading doubted": {"marker": "x", "color": "black"},
        "training median": {"linestyle": ":", "color": style.GREY},
    }
    handles = [Line2D([], [], **{"linestyle": "", **own}) for own in key.values()]  # type: ignore[arg-type]
    place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "frameon": False}
    legend = left.legend(handles, key, ncols=5, fontsize=8, columnspacing=1, **place)
    legend.get_texts()[0].set_parse_math(False)
    notes = [f"The larger a mark, the more that reading adds to the {explained.scale_name}."]
    notes += [f"The other {len(rows) - _TOP} terms add {rest:+.2f}."] * (len(rows) > _TOP)
    text = textwrap.fill(style.shorten(" ".join(notes + explained.notes(case_id)), 600), 160)
    figure.supxlabel(text, fontsize=8, color=style.GREY, parse_math=False)
    figure.suptitle(style.shorten(title, 110), parse_math=False)
    return figure
