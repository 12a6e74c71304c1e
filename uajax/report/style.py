"""Colours that stay apart under colour blindness (Okabe and Ito), and what all figures share."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from uajax._runtime.files import write_atomically
from uajax.report.fonts import fonts_for

BLUE, VERMILION, GREEN, PURPLE, ORANGE = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"
GREY, FAINT = "#666666", "#b5b5b5"
LINES: tuple[dict[str, Any], ...] = tuple(
    {"color": colour, "linestyle": dashes}
    for colour, dashes in zip(
        (BLUE, VERMILION, GREEN, PURPLE, ORANGE, "black"),
        ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (1, 3))),
        strict=True,
    )
)
LOWERS_RAISES = LinearSegmentedColormap.from_list("lowers_raises", [BLUE, "#efefef", VERMILION])


def colours_of(contributions: np.ndarray) -> np.ndarray:
    """The colour of raising or of lowering, for each."""
    return np.where(contributions > 0, VERMILION, BLUE)


def figure_of(plot: Callable[..., None], *args: object, rows: int = 0, **options: object) -> Figure:
    """A figure that `plot` has drawn on, tall enough for `rows` names."""
    figure = Figure(figsize=(5.6, max(3.9, 0.8 + 0.22 * rows)), layout="constrained")
    plot(figure.add_subplot(), *args, **options)
    return figure


def write_png(path: Path, figure: Figure) -> None:
    """Write a figure as a picture."""
    write_atomically(path, png(figure))


def png(figure: Figure) -> bytes:
    """A figure as a picture."""
    buffer = io.BytesIO()
    figure.set_dpi(150)
    with fonts_for(figure):  # `savefig` would draw it twice
        FigureCanvasAgg(figure).print_png(buffer)
    return buffer.getvalue()


def label(ax: Axes, x: str, y: str = "") -> None:
    """Name the axes, and drop the frame's top and right."""
    ax.set(xlabel=x, ylabel=y)
    ax.spines[["top", "right"]].set_visible(False)


def name_rows(ax: Axes, names: Sequence[str], most: int = 32) -> None:
    """One row for each name, from the top. Users' text is never read as a formula."""
    ax.set_yticks(range(len(names)), [shorten(name, most) for name in names], parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def shorten(text: str, most: int = 32) -> str:
    """Text that fits beside an axis."""
    text = "".join(c if c.isprintable() else " " for c in text)
    return text if len(text) <= most else text[: most - 1] + "…"
