"""Figures of explanations. Each draws on the axes that it is given."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import CenteredNorm
from matplotlib.figure import SubFigure
from matplotlib.patches import Rectangle

from uajax.core.summaries import Term
from uajax.data.options import from_hours
from uajax.report import style
from uajax.runs.explained import Explained
from uajax.runs.learnt import importance
from uajax.runs.reasons import value_text


def strongest(explained: Explained, n: int, top: int) -> list[tuple[int, int]]:
    """The `top` inputs of a case's strongest groups, each with its group. No group takes more than
    a third of the rows, unless there is room for all."""
    most = top if top >= len(explained.inputs) else max(top // 3, 1)
    groups = explained.ranked_groups[n].tolist()
    return [(k, g) for g in groups for k in explained.members_by_push(n, g)[:most]][:top]


def plot_contributions(
    ax: Axes, explained: Explained, case_id: str, *, top: int = 15, colorbar_ax: Axes | None = None
) -> None:
    """One case's feature-by-time map, for its `top` inputs.

    Colour is the mean contribution. A tile is full if its interval leaves out zero, and shrinks
    as its sign gets less sure. A measured value is written in its tile, or is a dot where steps
    are narrow. A static input spans all hours.
    """
    n, hours = explained.index(case_id), from_hours(explained.hours, explained.time_unit)
    rows = [k for k, _ in strongest(explained, n, top)]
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


def plot_totals(ax: Axes, explained: Explained, case_id: str, *, top: int = 15) -> None:
    """The totals of one case's `top` groups of inputs, with intervals; hollow where unsure."""
    groups = explained.ranked_groups[n := explained.index(case_id)][:top].tolist()
    draw_totals(ax, explained, n, groups)
    style.name_rows(ax, [explained.group_names[g] for g in groups])


def draw_totals(ax: Axes, explained: Explained, n: int, groups: Sequence[int]) -> None:
    """Each group's total, midway along the rows that have it."""
    shown, first, counts = np.unique(groups, return_index=True, return_counts=True)
    mean, low, high = (own[n, shown] for own in explained.terms.groups[:3])
    y, colours = first + (counts - 1) / 2, np.where(mean > 0, style.VERMILION, style.BLUE)
    shade_groups(ax, groups)
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    ax.hlines(y, low, high, colors=colours.tolist())
    faces = np.where((low > 0) | (high < 0), colours, "white").tolist()
    ax.scatter(mean, y, s=22, c=faces, edgecolors=colours.tolist(), zorder=3)
    style.label(ax, f"group’s total, {explained.level:.0%} interval")


def shade_groups(ax: Axes, groups: Sequence[int]) -> None:
    """Shade the rows of every other group."""
    for y in np.flatnonzero(np.cumsum(np.diff(groups, prepend=groups[0]) != 0) % 2):
        ax.axhspan(y - 0.5, y + 0.5, color="#f2f2f2", linewidth=0, zorder=0)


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


def plot_importance(ax: Axes, explained: Explained, *, top: int = 15) -> None:
    """The groups of inputs with the largest mean absolute contribution over the cases."""
    draw_importance(ax, [explained], top=top)


def draw_importance(ax: Axes, parts: Sequence[Explained], *, top: int = 15) -> None:
    """The same for cases that come in parts."""
    rows = importance(parts, "group")[:top]
    y = np.arange(len(rows))
    ax.barh(y, [row["importance"] for row in rows], color=style.BLUE, height=0.7)
    ax.hlines(y, [row["low"] for row in rows], [row["high"] for row in rows], color="black")
    style.name_rows(ax, [row["feature"] for row in rows])
    style.label(ax, "mean size of its contribution, 95% interval")
    first, *others = {target for part in parts for target in part.targets}
    target = "each case's likeliest class" if others else style.shorten(first, 40)
    ax.set_title(f"What moves {target}", loc="left", fontsize=10, parse_math=False)


def draw_case(figure: SubFigure, explained: Explained, case_id: str) -> None:
    """Attention, map and totals of one case together."""
    axes = figure.subplot_mosaic(
        [["attention", "key"], ["map", "totals"], ["bar", "."]],
        width_ratios=[3, 1],
        height_ratios=[4, 24, 0.8],
    )
    n = explained.index(case_id)
    plot_attention(axes["attention"], explained, case_id)
    plot_contributions(axes["map"], explained, case_id, colorbar_ax=axes["bar"])
    draw_totals(axes["totals"], explained, n, [g for _, g in strongest(explained, n, 15)])
    axes["attention"].set(xlabel="", xticks=[])
    axes["totals"].set(yticks=[], ylim=axes["map"].get_ylim())
    key = "Full tile: sure of the sign\nSmall tile: unsure\nNumber: measured\nBlank: not measured"
    key += "\nA tile can count earlier values"
    axes["key"].text(0, 0.5, key, va="center", fontsize=8, color=style.GREY)
    axes["key"].set_axis_off()
