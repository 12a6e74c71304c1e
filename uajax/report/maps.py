"""Figures of explanations. Each draws on the axes that it is given."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from uajax.core.summaries import Term
from uajax.report import style
from uajax.runs.explained import Explained


def _strongest(explained: Explained, n: int, top: int) -> tuple[np.ndarray, list[str]]:
    """The inputs that matter most to a case, as rows of its features followed by its statics."""
    terms = explained.terms
    sizes = np.r_[np.abs(terms.contributions.mean[n]).sum(axis=0), np.abs(terms.static.mean[n])]
    rows = np.argsort(-sizes, kind="stable")[:top]
    names = [*explained.features, *explained.static]
    return rows, [names[row] for row in rows]


def _totals(explained: Explained, n: int) -> Term:
    pairs = zip(explained.terms.features[:-1], explained.terms.static[:-1], strict=True)
    return Term(*(np.r_[a[n], b[n]] for a, b in pairs))


def plot_contributions(
    ax: Axes, explained: Explained, case_id: str, *, top: int = 15, colorbar_ax: Axes | None = None
) -> None:
    """One case's feature-by-time map, for its `top` inputs.

    Colour is the mean contribution. A tile is full if its interval leaves out zero, and shrinks
    as its sign gets less sure. A measured value is written in its tile, or is a dot where steps
    are narrow. A static input spans all hours.
    """
    n, hours = explained.index(case_id), explained.hours
    rows, names = _strongest(explained, n, top)
    series, static, steps = explained.terms.contributions, explained.terms.static, len(hours) - 1
    tiles, means = [], []

    def tile(term: Term, at: tuple[int, ...], y: int, start: float, end: float, text: str) -> None:
        sure = term.low[at] > 0 or term.high[at] < 0
        side = 1.0 if sure else 0.2 + 0.5 * max(2 * term.sign_share[at] - 1, 0)
        width, height = (end - start - 0.03 * hours[1]) * side, 0.92 * side
        tiles.append(Rectangle(((start + end - width) / 2, y - height / 2), width, height))
        means.append(term.mean[at])
        text = style.shorten(text)
        ax.text((start + end) / 2, y, text, ha="center", va="center", fontsize=8, parse_math=False)

    for y, (row, name) in enumerate(zip(rows, names, strict=True)):
        if row >= len(explained.features):
            text = value_text(explained.static[name][n].item())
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
    style.label(ax, "hours" if explained.at is None else "hours before the prediction")
    bar = ax.figure.colorbar(painted, cax=colorbar_ax, ax=ax, orientation="horizontal")
    target, scale = style.shorten(explained.targets[n], 40), explained.scale_name
    bar.set_label(
        f"lowers {target}  ←  contribution to the {scale}  →  raises it", parse_math=False
    )


def value_text(value: float | str) -> str:
    """A measurement or category, to about three digits."""
    if value != value or value == "":
        return "unknown"
    if isinstance(value, str):
        return value
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def plot_totals(ax: Axes, explained: Explained, case_id: str, *, top: int = 15) -> None:
    """The same inputs' contributions summed over time, with intervals; hollow where unsure."""
    n = explained.index(case_id)
    rows, names = _strongest(explained, n, top)
    draw_totals(ax, np.array(_totals(explained, n)[:3])[:, rows], explained.level)
    style.name_rows(ax, names)


def draw_totals(ax: Axes, totals: np.ndarray, level: float) -> None:
    """A row for each of `totals` [3, rows]: its mean, and its interval's ends."""
    mean, low, high = totals
    y, colours = np.arange(len(mean)), np.where(mean > 0, style.VERMILION, style.BLUE)
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    ax.hlines(y, low, high, colors=colours.tolist())
    faces = np.where((low > 0) | (high < 0), colours, "white").tolist()
    ax.scatter(mean, y, s=22, c=faces, edgecolors=colours.tolist(), zorder=3)
    style.label(ax, f"total, {level:.0%} interval")


def plot_attention(ax: Axes, explained: Explained, case_id: str) -> None:
    """One case's attention α by step, with its interval, and σ where there is room to write it."""
    n, hours, weights = explained.index(case_id), explained.hours, explained.terms.weights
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
    style.label(ax, "hours", "attention")


def plot_importance(ax: Axes, explained: Explained, *, top: int = 15) -> None:
    """The inputs with the largest mean absolute contribution over the cases."""
    rows = explained.importance()[:top]
    y = np.arange(len(rows))
    ax.barh(y, [row["importance"] for row in rows], color=style.BLUE, height=0.7)
    ax.hlines(y, [row["low"] for row in rows], [row["high"] for row in rows], color="black")
    style.name_rows(ax, [row["feature"] for row in rows])
    style.label(ax, "mean size of its contribution, 95% interval")
    first, *others = set(explained.targets)
    target = "each case's likeliest class" if others else style.shorten(first, 40)
    ax.set_title(f"What moves {target}", loc="left", fontsize=10, parse_math=False)


def case_figure(explained: Explained, case_id: str, title: str) -> Figure:
    """Attention, map and totals of one case together."""
    figure = Figure(figsize=(9, 6.8), layout="constrained")
    axes = figure.subplot_mosaic(
        [["attention", "key"], ["map", "totals"], ["bar", "."]],
        width_ratios=[3, 1],
        height_ratios=[4, 24, 0.8],
    )
    plot_attention(axes["attention"], explained, case_id)
    plot_contributions(axes["map"], explained, case_id, colorbar_ax=axes["bar"])
    plot_totals(axes["totals"], explained, case_id)
    axes["attention"].set(xlabel="", xticks=[])
    axes["totals"].set_yticks([])
    key = "Full tile: sure of the sign\nSmall tile: unsure\nNumber: measured\nBlank: not measured"
    key += "\nA tile can count earlier values"
    axes["key"].text(0, 0.5, key, va="center", fontsize=8, color=style.GREY)
    axes["key"].set_axis_off()
    figure.supxlabel(" ".join(explained.notes(case_id)), fontsize=8, color=style.GREY)
    figure.suptitle(style.shorten(title, 100), parse_math=False)
    return figure
