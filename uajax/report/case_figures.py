"""Figures of one case: its readings on a time axis or, for a model of steps, a map of tiles."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from uajax.core.summaries import Term
from uajax.data.options import from_hours
from uajax.report import style
from uajax.runs.explained import Explained
from uajax.runs.reasons import value_text

_LINE = 0.19  # the height of a line of text, in inches
_TOP = 10
_HALF = 0.34  # of a row's height that its values span
_LARGEST = 190  # the area of the strongest reading's mark, in points²
_SLIGHT = 0.05  # of the strongest reading; a trend that hides nothing larger is not drawn
_TREND: dict[str, Any] = {"linewidth": 4, "alpha": 0.35}
_CENTRED: dict[str, Any] = {"ha": "center", "va": "center", "parse_math": False}


def case_figure(
    explained: Explained, title: str, steps: list[tuple[str, str]], answer: str, notes: list[str]
) -> Figure:
    """The path in words, above the record."""
    ending = textwrap.wrap(style.shorten(answer, 400), 115)
    lines = [(style.shorten(words, 135), figure, "normal") for words, figure in steps]
    lines += [(line, "", "bold") for line in ending]
    heights = [_LINE * (len(lines) + 2), 6.6]
    figure = Figure(figsize=(10, sum(heights)), layout="constrained")
    above, below = figure.subfigures(2, squeeze=False, height_ratios=heights).flat
    top = 1 - _LINE / heights[0]
    above.text(0.01, top, style.shorten(title, 100), fontsize=12, parse_math=False)
    for place, (words, amount, weight) in enumerate(lines, start=1):
        y = top - (place + 0.3) * _LINE / heights[0]
        above.text(0.06, y, amount, ha="right", fontsize=9, weight="bold")
        above.text(0.07, y, words, fontsize=9, weight=weight, parse_math=False)
    (_draw_steps if explained.readings is None else _draw_readings)(
        below, explained, explained.ids[0]
    )
    text = textwrap.fill(style.shorten(" ".join(notes), 600), 160)
    below.supxlabel(text, fontsize=8, color=style.GREY, parse_math=False)
    return figure


def plot_readings(ax: Axes, explained: Explained, case_id: str, *, top: int = _TOP) -> None:
    """The readings of the `top` inputs of one case's strongest groups, each in a band of its own.

    A mark's area is its contribution. It is hollow if its sign is unsure, and a cross if the
    reading is doubted. A thick line is a trend. The dotted line is the median in training.
    """
    n = explained.index(case_id)
    places, rows = explained.places(n), _strongest(explained, n, top)
    term = explained.terms.measurements.contributions
    hidden = np.abs(term.mean[places]) * explained.in_trend[places]
    assert explained.readings is not None
    _, hours, variable, value = explained.readings.where(places)
    in_trend, ignored = explained.in_trend[places], explained.ignored[places]
    mean, sure = term.mean[places] * ~in_trend, term.sure[places]
    last = explained.hours[-1] if explained.at is None else explained.at[n]
    first = explained.hours[0] if explained.at is None else hours.min(initial=last - 1)
    time, start, end = (from_hours(at, explained.time_unit) for at in (hours, first, last))
    largest = np.abs(mean).max(initial=1e-6)
    _shade_groups(ax, [g for _, g in rows])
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
        ax.hlines(median, start, end, colors=style.FAINT, linewidth=0.8, linestyles=":")
        beside = {"xycoords": ax.get_yaxis_transform(), "fontsize": 7, "va": "center"}
        ax.annotate(f" {value_text(usual[1])}", (1, median), color=style.GREY, **beside)  # type: ignore[arg-type]
        ax.plot(time[i][kept], height[kept], ".-", color=style.FAINT, linewidth=0.7, markersize=3)
        doubted = explained.doubted[places[i]]
        ax.plot(time[i][doubted], height[doubted], "x", color="black", markersize=5, zorder=4)
        if hidden[i].max() > _SLIGHT * largest:
            colour = style.colours_of(explained.terms.features.mean[n, k]).item()
            ax.plot(time[i][[0, -1]], trend, color=colour, **_TREND)
        colours = style.colours_of(mean[i])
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


def _draw_readings(figure: SubFigure, explained: Explained, case_id: str) -> None:
    """The readings and totals of one case, with a key."""
    n = explained.index(case_id)
    left, right = figure.subplots(1, 2, width_ratios=[3.4, 1])
    plot_readings(left, explained, case_id)
    _draw_totals(right, explained, n, [g for _, g in _strongest(explained, n, _TOP)])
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
    handles = [Line2D([], [], **dot | look) for look in key.values()]
    place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "frameon": False}
    legend = left.legend(handles, key, ncols=6, fontsize=8, columnspacing=1, **place)
    legend.get_texts()[0].set_parse_math(False)


def plot_contributions(
    ax: Axes, explained: Explained, case_id: str, *, top: int = 15, colorbar_ax: Axes | None = None
) -> None:
    """One case's feature-by-time map, for its `top` inputs.

    Colour is the mean contribution. A tile is full if its interval leaves out zero, and shrinks
    as its sign gets less sure. A measured value is written in its tile, or is a dot where steps
    are narrow. A static input spans all hours.
    """
    n, hours = explained.index(case_id), from_hours(explained.hours, explained.time_unit)
    rows = [k for k, _ in _strongest(explained, n, top)]
    names = [explained.inputs[k] for k in rows]
    series, static, steps = explained.terms.contributions, explained.terms.static, len(hours) - 1
    tiles, means = [], []

    def tile(term: Term, at: tuple[int, ...], y: int, start: float, end: float, text: str) -> None:
        sure = term.low[at] > 0 or term.high[at] < 0
        side = 1.0 if sure else 0.2 + 0.5 * max(2 * term.sign_share[at] - 1, 0)
        width, height = (end - start - 0.03 * (hours[1] - hours[0])) * side, 0.92 * side
        tiles.append(Rectangle(((start + end - width) / 2, y - height / 2), width, height))
        means.append(term.mean[at])
        text = style.shorten(text)
        ax.text((start + end) / 2, y, text, ha="center", va="center", fontsize=8, parse_math=False)

    for y, row in enumerate(rows):
        if row >= len(explained.features):
            text = explained.static_texts[row - len(explained.features)][n]
            tile(static, (n, row - len(explained.features)), y, hours[0], hours[-1], text)
            continue
        for t in range(steps):
            text = value_text(explained.values[n, t, row].item()) if steps <= 12 else "·"
            at = (n, t, row)
            tile(series, at, y, hours[t], hours[t + 1], text if explained.measured[at] else "")
    norm = CenteredNorm(halfrange=max(np.abs(means).max(), 1e-6))
    painted = PatchCollection(tiles, cmap=style.LOWERS_RAISES, norm=norm)
    painted.set_array(np.array(means))
    ax.add_collection(painted)
    style.name_rows(ax, [explained.with_unit(name) for name in names])
    ax.set(xlim=(hours[0], hours[-1]), xticks=hours[:: -(-steps // 8)])
    style.label(ax, explained.time_unit + " before the prediction" * (explained.at is not None))
    bar = ax.figure.colorbar(painted, cax=colorbar_ax, ax=ax, orientation="horizontal")
    target, scale = style.shorten(explained.targets[n], 40), explained.scale_name
    bar.set_label(
        f"lowers {target}  ←  contribution to the {scale}  →  raises it", parse_math=False
    )


def plot_attention(ax: Axes, explained: Explained, case_id: str) -> None:
    """One case's attention α by step, with its interval, and σ where there is room to write it."""
    n, weights = explained.index(case_id), explained.terms.weights
    hours = from_hours(explained.hours, explained.time_unit)
    if np.isnan(weights.mean[n]).any():  # the model has none
        ax.set_axis_off()
        return
    band = {"fill": True, "color": style.GREEN, "alpha": 0.2, "linewidth": 0}
    ax.stairs(weights.high[n], hours, baseline=weights.low[n], **band)  # type: ignore[arg-type]
    ax.stairs(weights.mean[n], hours, baseline=None, color=style.GREEN, linewidth=1.5)
    sigma, ceiling = explained.terms.sigma[n], 1.35 * weights.high[n].max()
    if len(sigma) <= 12 and sigma.any():
        for middle, value in zip((hours[1:] + hours[:-1]) / 2, sigma, strict=True):
            ax.text(middle, ceiling, f"σ {value:.2f}", ha="center", va="top", fontsize=8)
    ax.set(xlim=(hours[0], hours[-1]), ylim=(0, ceiling or 1))
    style.label(ax, explained.time_unit, "attention")


def _draw_steps(figure: SubFigure, explained: Explained, case_id: str) -> None:
    """Attention, map and totals of one case together."""
    axes = figure.subplot_mosaic(
        [["attention", "key"], ["map", "totals"], ["bar", "."]],
        width_ratios=[3, 1],
        height_ratios=[4, 24, 0.8],
    )
    n = explained.index(case_id)
    plot_attention(axes["attention"], explained, case_id)
    plot_contributions(axes["map"], explained, case_id, colorbar_ax=axes["bar"])
    _draw_totals(axes["totals"], explained, n, [g for _, g in _strongest(explained, n, 15)])
    axes["attention"].set(xlabel="", xticks=[])
    axes["totals"].set(yticks=[], ylim=axes["map"].get_ylim())
    key = "Full tile: sure of the sign\nSmall tile: unsure\nNumber: measured\nBlank: not measured"
    key += "\nA tile can count earlier values"
    axes["key"].text(0, 0.5, key, va="center", fontsize=8, color=style.GREY)
    axes["key"].set_axis_off()


def plot_totals(ax: Axes, explained: Explained, case_id: str, *, top: int = 15) -> None:
    """The totals of one case's `top` groups of inputs, with intervals; hollow where unsure."""
    groups = explained.ranked_groups[n := explained.index(case_id)][:top].tolist()
    _draw_totals(ax, explained, n, groups)
    style.name_rows(ax, [explained.group_names[g] for g in groups])


def _draw_totals(ax: Axes, explained: Explained, n: int, groups: Sequence[int]) -> None:
    """Each group's total, midway along the rows that have it."""
    shown, first, counts = np.unique(groups, return_index=True, return_counts=True)
    mean, low, high = (column[n, shown] for column in explained.terms.groups[:3])
    y, colours = first + (counts - 1) / 2, style.colours_of(mean)
    _shade_groups(ax, groups)
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    ax.hlines(y, low, high, colors=colours.tolist())
    faces = np.where((low > 0) | (high < 0), colours, "white").tolist()
    ax.scatter(mean, y, s=22, c=faces, edgecolors=colours.tolist(), zorder=3)
    style.label(ax, f"group’s total, {explained.level:.0%} interval")


def _shade_groups(ax: Axes, groups: Sequence[int]) -> None:
    """Shade the rows of every other group."""
    for y in np.flatnonzero(np.cumsum(np.diff(groups, prepend=groups[0]) != 0) % 2):
        ax.axhspan(y - 0.5, y + 0.5, color="#f2f2f2", linewidth=0, zorder=0)


def _strongest(explained: Explained, n: int, top: int) -> list[tuple[int, int]]:
    """The `top` inputs of a case's strongest groups, each with its group. No group takes more than
    a third of the rows, unless there is room for all."""
    most = top if top >= len(explained.inputs) else max(top // 3, 1)
    groups = explained.ranked_groups[n].tolist()
    return [(k, g) for g in groups for k in explained.members_by_push(n, g)[:most]][:top]
