"""The plot of a sweep."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from uajax.core.progress import History
from uajax.report import style

_Rows = Sequence[Mapping[str, Any]]


def write_sweep_plot(
    path: Path, names: Sequence[str], rows: _Rows, histories: Sequence[History | None]
) -> None:
    """A panel of validation losses for each name that varies, and one of any learning curves."""
    varied = [name for name in names if len({row[name] for row in rows}) > 1]
    has_curves = any(history is not None and len(history.criterion) for history in histories)
    varied = varied or ([] if has_curves else ["member"])
    panels = len(varied) + has_curves
    columns = min(panels, 3)
    lines = -(-panels // columns)
    figure = Figure(figsize=(4 * columns, 3.4 * lines), layout="constrained")
    for place, name in enumerate(varied, start=1):
        _plot_values(figure.add_subplot(lines, columns, place), name, rows)
    if has_curves:
        _plot_curves(figure.add_subplot(lines, columns, panels), rows, histories)
    style.write_png(path, figure)


def _plot_values(ax: Axes, name: str, rows: _Rows) -> None:
    ticks, means = [], []
    for x, value in enumerate(dict.fromkeys(row[name] for row in rows)):
        losses = np.array([row["validation_loss"] for row in rows if row[name] == value])
        sound = losses[~np.isnan(losses)]
        beside = np.linspace(-0.15, 0.15, len(sound) + 2)[1:-1]
        ax.plot(x + beside, sound, "o", color=style.BLUE, alpha=0.5, markersize=4)
        means.append(sound.mean() if len(sound) else np.nan)
        lost = f"\n{len(losses) - len(sound)} diverged" if len(sound) < len(losses) else ""
        ticks.append(style.shorten(str(value), 16) + lost)
    ax.plot(means, "_", color="black", markersize=26, label="mean")
    ax.set_xticks(range(len(ticks)), ticks, parse_math=False, rotation=45 * (len(ticks) > 5))
    ax.set_xlim(-0.5, len(ticks) - 0.5)
    style.label(ax, name.replace("_", " "), "best validation loss (bar: mean)")


def _plot_curves(ax: Axes, rows: _Rows, histories: Sequence[History | None]) -> None:
    losses = np.nan_to_num([row["validation_loss"] for row in rows], nan=np.inf)
    for number, history in enumerate(histories):
        if history is not None and len(history.criterion):
            look: dict[str, Any] = {"color": style.BLUE, "alpha": 0.4, "linewidth": 1}
            if number == np.argmin(losses):
                look = {"color": style.VERMILION, "zorder": 3, "label": f"member {number}"}
            ax.plot(
                np.arange(len(history.criterion)) + 1, history.validation_loss.mean(axis=1), **look
            )
    if np.isfinite(losses).any():
        ax.legend(frameon=False, fontsize="small")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    style.label(ax, "epoch", "validation loss")
