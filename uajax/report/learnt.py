"""Figures of what the model learnt of each input, beside what was observed."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.axes_grid1 import make_axes_locatable

from uajax.errors import UajaxError, name_some
from uajax.report import style
from uajax.runs.explained import Explained
from uajax.runs.learnt import FEWEST_CASES, Row, overall
from uajax.runs.outcomes.base import Words
from uajax.runs.reasons import value_text

_SIZE = (4.6, 3.9)  # of one curve, in inches
_COLUMNS = 3
_NOTABLE_TREND = 0.5  # the spread of the effect along the trend, over that along the level
_OF_A_CASE = {
    "all": "{}",
    "mean": "a case’s mean {}",
    "lowest": "a case’s lowest {}",
    "highest": "a case’s highest {}",
    "last": "a case’s last {}",
    "number": "times that {} was recorded",
    "late less early": "change in {}, early to late",
}
_INK = "#222222"
_CORNER: dict[str, Any] = {"fontsize": 7, "color": style.GREY, "ha": "right", "va": "top"}


class Curve(NamedTuple):
    """Rows of `Explained.curves` for one input and axis, and those of the cases that lack it."""

    title: str
    points: list[Row]
    absent: list[Row]
    wording: Words

    @property
    def is_trend(self) -> bool:
        return self.points[0]["against"] == "trend"

    @property
    def is_in_group(self) -> bool:
        return self.points[0]["group"] != self.title

    @property
    def heading(self) -> str:
        return f"Trend of {self.title}" if self.is_trend else self.title

    @property
    def spread(self) -> float:
        """The standard deviation of the input's effect between the points."""
        effects = [row["mean"] + row["measured"] for row in self.points]
        return math.sqrt(np.cov(effects, fweights=[row["cases"] for row in self.points], bias=True))

    def tick(self, row: Row) -> str:
        if row["against"] == "absence":
            return "none"
        if self.is_trend and row["at"]:
            return ("+" if row["at"] > 0 else "−") + value_text(float(f"{abs(row['at']):.2g}"))
        return value_text(row["at"])

    @property
    def remark(self) -> str:
        """Where the learnt effect and what was observed disagree, if they do."""
        usual, amount, told = overall(self.points), self.wording.amount, []
        for is_higher in (True, False):
            found = [
                r for r in self.points if r["disagrees"] and (r["observed"] > usual) == is_higher
            ]
            if not found:
                continue
            does, opposite = ("lower", "raises") if is_higher else ("raise", "lowers")
            where = f"At {'a change of ' * self.is_trend}{', '.join(map(self.tick, found))}"
            text = (
                f"{where}, the model has {self.title} {does} {found[0]['target']}, yet "
                f"{amount(overall(found))} was observed there, against {amount(usual)} in all."
            )
            if all((row["group_mean"] > 0) == is_higher for row in found):
                told.append(f"{text} Its group as a whole {opposite} it.")
            else:
                told.append(f"{text} Do not read this as an effect of {self.title} alone.")
        return " ".join(told)


def curves_in(rows: Sequence[Row], parts: Sequence[Explained]) -> Iterator[Curve]:
    """Each input's curve of its level, and then that of its trend."""
    titles = {k: v for part in parts for k, v in zip(part.inputs, part.titles, strict=True)}
    for (_, name), each in groupby(rows, lambda row: (row["target"], row["feature"])):
        kinds = {kind: list(own) for kind, own in groupby(each, lambda row: row["against"])}
        absent = kinds.pop("absence", [])
        for kind, points in kinds.items():
            yield Curve(titles[name], points, absent * (kind != "trend"), parts[0].wording)


def notable_curves(rows: Sequence[Row], parts: Sequence[Explained]) -> list[Curve]:
    """The same, without the trends that have little effect."""
    kept: list[Curve] = []
    for curve in curves_in(rows, parts):
        if not curve.is_trend or curve.spread > _NOTABLE_TREND * kept[-1].spread:
            kept.append(curve)
    return kept


def plot_learnt(ax: Axes, explained: Explained, name: str, *, against: str = "value") -> None:
    """One input's effect against its "value" or its "trend", from `Explained.curves`. The lower
    part of the axes is split off for what was observed."""
    if name not in explained.inputs:
        raise UajaxError(f"no input is named {name!r}; there are {name_some(explained.inputs, 10)}")
    if against not in ("value", "trend"):
        raise UajaxError(f"an effect is drawn against value or trend, not {against!r}")
    if len(set(explained.targets)) > 1:
        raise UajaxError("these cases are explained for different classes; give explain a label")
    rows = [row for row in explained.curves() if row["feature"] == name]
    found = [own for own in curves_in(rows, [explained]) if own.is_trend == (against == "trend")]
    if not found:
        raise UajaxError(
            f"a curve needs {2 * FEWEST_CASES} cases that differ in {name}’s {against}"
        )
    _draw(ax, make_axes_locatable(ax).append_axes("bottom", "80%", 0.12), found[0])


def _draw(upper: Axes, lower: Axes, curve: Curve) -> None:
    rows, first = curve.absent + curve.points, curve.points[0]
    x = np.r_[[-1.3] * len(curve.absent), np.arange(len(curve.points))]
    line = np.s_[len(curve.absent) :] if first["against"] != "category" else np.s_[:0]

    def column(name: str) -> np.ndarray:
        return np.array([row[name] for row in rows])

    def points(ax: Axes, names: Sequence[str], colour: str, label: str = "") -> None:
        mean, low, high = map(column, names)
        ax.vlines(x, low, high, color=colour, alpha=0.25, linewidth=5)
        ax.plot(x[line], mean[line], color=colour, linewidth=1.2)
        ax.plot(x, mean, "o", color=colour, markersize=3.5, label=label)

    own = column("mean") + column("measured")
    upper.axhline(0, color=style.GREY, linewidth=0.8)
    points(
        upper, ("group_mean", "group_low", "group_high"), _INK, style.shorten(first["group"], 34)
    )
    if curve.is_in_group:
        upper.plot(x[line], own[line], "--", color=style.PURPLE, linewidth=1.2)
        upper.plot(x, own, "s", color=style.PURPLE, markersize=3, label="its own part")
        for text in upper.legend(frameon=False, fontsize=8, handletextpad=0.1).get_texts():
            text.set_parse_math(False)
    if math.isnan(usual := overall(curve.points)):
        lower.bar(x, column("cases"), color="#cccccc")
    else:
        lower.axhline(usual, color=style.GREY, linewidth=0.8, linestyle=":")
        points(lower, ("observed", "observed_low", "observed_high"), style.GREEN)
        if curve.wording.is_share:
            lower.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
            lower.set_ylim(bottom=0)
    for ax in (upper, lower):
        for place in x[column("disagrees") > 0]:
            ax.axvspan(place - 0.5, place + 0.5, color="#fff0cc", linewidth=0, zorder=0)
        ax.set(xlim=(x[0] - 0.6, x[-1] + 0.6), xticks=[])
        ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        ax.tick_params(labelsize=8)
    most = max(60 // len(rows), 6)
    ticks = [f"{style.shorten(curve.tick(row), most)}\n{row['cases']}" for row in rows]
    lower.set_xticks(x, ticks, fontsize=7, parse_math=False)
    lower.annotate("\ncases", (0, 0), (-6, -7), "axes fraction", "offset points", **_CORNER)
    style.label(upper, "", "learnt effect")
    target = f"on {style.shorten(first['target'], 30)}"
    upper.set_title(target, loc="right", fontsize=8, color=style.GREY, parse_math=False)
    style.label(lower, "", "cases" if math.isnan(usual) else "observed")
    unit = f" ({first['unit']})" if first["unit"] and first["readings"] != "number" else ""
    name = _OF_A_CASE[first["readings"]].format(style.shorten(curve.title, 24)) + unit
    lower.set_xlabel(name, fontsize=9, parse_math=False)
    heading = style.shorten(curve.heading, 26)
    upper.set_title(heading, loc="left", fontsize=10, weight="bold", parse_math=False)


def _fill(figure: Figure | SubFigure, curve: Curve, bottom: float, top: float) -> None:
    # Fixed margins, since fitting a layout takes longer than drawing.
    margins = {"left": 0.15, "right": 0.98, "bottom": bottom, "top": top, "hspace": 0.08}
    upper, lower = figure.subplots(2, height_ratios=[5, 4], gridspec_kw=margins)
    _draw(upper, lower, curve)


def curve_figure(curve: Curve) -> Figure:
    """One curve, for a page."""
    _fill(figure := Figure(figsize=_SIZE), curve, 0.16, 0.92)
    return figure


def learnt_figure(curves: Sequence[Curve]) -> Figure:
    """Several curves, each with its remark."""
    rows = math.ceil(len(curves) / _COLUMNS)
    figure = Figure(figsize=(_COLUMNS * _SIZE[0], rows * (_SIZE[1] + 1)))
    cells = figure.subfigures(rows, _COLUMNS, squeeze=False).flat
    for curve, cell in zip(curves, cells, strict=False):
        _fill(cell, curve, 0.3, 0.93)
        lines = textwrap.fill(style.shorten(curve.remark, 370), 76)
        cell.text(0.04, 0.17, lines, va="top", fontsize=7.5, parse_math=False)
    return figure
