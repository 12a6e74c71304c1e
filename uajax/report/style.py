"""Colours that stay apart under colour blindness (Okabe and Ito), and what all figures share."""

import io
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from uajax.report.fonts import fonts_for

BLUE, VERMILION, GREEN, PURPLE, ORANGE = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"
GREY = "#666666"
LINES: tuple[dict[str, Any], ...] = tuple(
    {"color": colour, "linestyle": dashes}
    for colour, dashes in zip(
        (BLUE, VERMILION, GREEN, PURPLE, ORANGE, "black"),
        ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (1, 3))),
        strict=True,
    )
)
LOWERS_RAISES = LinearSegmentedColormap.from_list("lowers_raises", [BLUE, "#efefef", VERMILION])


def png(figure: Figure) -> bytes:
    """A figure as a picture."""
    buffer = io.BytesIO()
    with fonts_for(figure):
        figure.savefig(buffer, format="png", dpi=150)
    return buffer.getvalue()


def label(ax: Axes, x: str, y: str = "") -> None:
    """Name the axes, and drop the frame's top and right."""
    ax.set(xlabel=x, ylabel=y)
    ax.spines[["top", "right"]].set_visible(False)


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """One row for each name, from the top. Users' text is never read as a formula."""
    ax.set_yticks(range(len(names)), [shorten(name) for name in names], parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def shorten(text: str, most: int = 32) -> str:
    """Text that fits beside an axis."""
    text = "".join(c if c.isprintable() else " " for c in text)
    return text if len(text) <= most else text[: most - 1] + "…"
