"""Figures of what the model learnt of each input, beside what was observed."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from uajax.errors import UajaxError, name_some
from uajax.report import style
from uajax.runs.explained import Explained
from uajax.runs.learnt import FEWEST_CASES, Point, curves, importance, overall, targets_of
from uajax.runs.outcomes.base import Words
from uajax.runs.reasons import value_text

_SIZE = (4.6, 3.9)  # of one curve, in inches
_COLUMNS = 3
_LONGEST_GROUP = 38  # letters
_NOTABLE_TREND = 0.5  # the spread of the effect along the trend, over that along the level
_LEAST_REACH = 1.4  # of an axis of log odds
_OF_A_CASE = {
    "all": "{}",
    "mean": "a case’s mean {}",
    "lowest": "a case’s lowest {}",
    "highest": "a case’s highest {}",
    "last": "a case’s last {}",
    "number": "times that {} was recorded",
    "late less early": "change in {}, early to late",
}
_OBSERVED = {"risk": "with the outcome", "chance": "in this class"}
_INK, _SHADE = "#222222", "#fff0cc"


def plot_importance(ax: Axes, explained: Explained, *, top: int = 15) -> None:
    """The groups of inputs with the largest mean absolute contribution over the cases."""
    draw_importance(ax, [explained], top=top)


def draw_importance(ax: Axes, parts: Sequence[Explained], *, top: int = 15) -> None:
    """The same for cases that come in parts."""
    names, sizes, low, high, *_ = zip(*importance(parts, "group")[:top], strict=True)
    ax.barh(np.arange(len(names)), sizes, color="#999999", height=0.7)
    ax.hlines(np.arange(len(names)), low, high, color="black")
    style.name_rows(ax, names, _LONGEST_GROUP)
    style.label(ax, "mean size, up or down")
    first, *others = targets_of(parts)
    target = "each case's likeliest class" if others else style.shorten(first, 40)
    ax.set_title(f"What moves {target}", loc="right", fontsize=10, parse_math=False)


class Curve(NamedTuple):
    """The points of one input along one axis, and that of the cases that lack it."""

    title: str
    points: list[Point]
    absent: list[Point]
    wording: Words

    @property
    def is_trend(self) -> bool:
        return self.points[0].against == "trend"

    @property
    def heading(self) -> str:
        return f"Trend of {self.title}" if self.is_trend else self.title

    @property
    def spread(self) -> float:
        """The standard deviation of the input's own effect between the points. Of a trend only
        the straight part counts: high values both rise and fall furthest, which makes a U."""
        effects, cases = zip(*((p.mean + p.measured, p.cases) for p in self.points), strict=True)
        moments = np.cov(effects, range(len(effects)), fweights=cases, bias=True)
        return math.sqrt(moments[0, 1] ** 2 / moments[1, 1] if self.is_trend else moments[0, 0])

    def tick(self, point: Point) -> str:
        if point.against == "absence":
            return "none"
        if self.is_trend and isinstance(point.at, float) and point.at:
            return ("+" if point.at > 0 else "−") + value_text(float(f"{abs(point.at):.2g}"))
        return value_text(point.at)

    @property
    def remark(self) -> str:
        """Where the learnt effect and what was observed disagree, if they do."""
        usual, amount, sentences = overall(self.points), self.wording.amount, []
        for is_higher, verb in ((True, "lowers"), (False, "raises")):
            found = [p for p in self.points if p.disagrees and (p.observed > usual) == is_higher]
            if found:
                sentences.append(
                    f"At {'a change of ' * self.is_trend}{' or '.join(map(self.tick, found))}, "
                    f"{amount(overall(found))} was observed, against {amount(usual)} in all. The "
                    f"grey bar is no sign that such a value of {self.title} "
                    f"{verb} {found[0].target}."
                )
        return " ".join(sentences)


def _curves_in(points: Sequence[Point], parts: Sequence[Explained]) -> Iterator[Curve]:
    """Each input's curve of its level, and then that of its trend."""
    titles = {k: v for part in parts for k, v in zip(part.inputs, part.titles, strict=True)}
    for (_, name), of_input in groupby(points, lambda point: (point.target, point.feature)):
        kinds = {kind: list(of_kind) for kind, of_kind in groupby(of_input, lambda p: p.against)}
        absent = kinds.pop("absence", [])
        for kind, of_kind in kinds.items():
            yield Curve(titles[name], of_kind, absent * (kind != "trend"), parts[0].wording)


def notable_curves(points: Sequence[Point], parts: Sequence[Explained]) -> list[Curve]:
    """Each input's curve of its level, and then that of its trend if that is sure and large."""
    kept: list[Curve] = []
    for curve in _curves_in(points, parts):
        is_sure = any(point.is_sure for point in curve.points)
        if not curve.is_trend or (is_sure and curve.spread > _NOTABLE_TREND * kept[-1].spread):
            kept.append(curve)
    return kept


def plot_learnt(ax: Axes, explained: Explained, name: str, *, against: str = "value") -> None:
    """The effect of one input's group against that input's "value" or its "trend", from
    `Explained.curves`. The upper part of the axes is split off for what was observed."""
    from mpl_toolkits.axes_grid1 import make_axes_locatable

    if name not in explained.inputs:
        raise UajaxError(f"no input is named {name!r}; there are {name_some(explained.inputs, 10)}")
    if against not in ("value", "trend"):
        raise UajaxError(f"an effect is drawn against value or trend, not {against!r}")
    if len(set(explained.targets)) > 1:
        raise UajaxError("these cases are explained for different classes; give explain a label")
    points = [point for point in curves([explained]) if point.feature == name]
    found = [c for c in _curves_in(points, [explained]) if c.is_trend == (against == "trend")]
    if not found:
        raise UajaxError(
            f"a curve needs {2 * FEWEST_CASES} cases that differ in {name}’s {against}"
        )
    _draw(make_axes_locatable(ax).append_axes("top", "100%", 0.3), ax, found[0])


def _draw(upper: Axes, lower: Axes, curve: Curve) -> None:
    points, first = curve.absent + curve.points, curve.points[0]
    columns = dict(zip(Point._fields, map(np.array, zip(*points, strict=True)), strict=True))
    x = np.r_[[-1.3] * len(curve.absent), np.arange(len(curve.points))]
    _draw_outcomes(upper, curve, x, columns)
    _draw_effects(lower, curve, x, columns)
    for ax in (upper, lower):
        for place in x[columns["disagrees"] > 0]:
            ax.axvspan(place - 0.5, place + 0.5, color=_SHADE, linewidth=0, zorder=0)
        ax.set(xlim=(x[0] - 0.6, x[-1] + 0.6), xticks=[])
        ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        ax.tick_params(labelsize=8)
    most = max(60 // len(points), 6)
    ticks = [f"{style.shorten(curve.tick(point), most)}\n{point.cases}" for point in points]
    lower.set_xticks(x, ticks, fontsize=7, parse_math=False)
    corner = ((0, 0), (-6, -7), "axes fraction", "offset points")
    lower.annotate("\ncases", *corner, fontsize=7, color=style.GREY, ha="right", va="top")
    unit = f" ({first.unit})" if first.unit and first.readings != "number" else ""
    name = _OF_A_CASE[first.readings].format(style.shorten(curve.title, 24)) + unit
    lower.set_xlabel(name, fontsize=9, parse_math=False)
    heading = style.shorten(curve.heading, 22)
    upper.set_title(heading, loc="left", y=1, fontsize=10, weight="bold", parse_math=False)


def _draw_outcomes(ax: Axes, curve: Curve, x: np.ndarray, columns: dict[str, np.ndarray]) -> None:
    """What happened in each point's cases, and what the whole model predicted for them."""
    joined = np.s_[:0] if curve.points[0].against == "category" else np.s_[len(curve.absent) :]
    observed, predicted, usual = columns["observed"], columns["predicted"], overall(curve.points)
    if np.isnan(observed).all() and np.isnan(predicted).all():
        ax.bar(x, columns["cases"], color="#cccccc")
        style.label(ax, "", "cases")
        return
    if not math.isnan(usual):
        ends = columns["observed_low"], columns["observed_high"]
        ax.axhline(usual, color=style.GREY, linewidth=0.8, linestyle=":")
        ax.vlines(x, *ends, color=style.GREEN, alpha=0.25, linewidth=5)
        ax.plot(x[joined], observed[joined], color=style.GREEN, linewidth=1.2)
        ax.plot(x, observed, "o", color=style.GREEN, markersize=3.5, label="observed")
    if not np.isnan(predicted).all():
        ax.plot(x, predicted, "D", color=_INK, markersize=4, fillstyle="none", label="predicted")
    ax.legend(
        frameon=False,
        fontsize=8,
        ncols=2,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        borderaxespad=0,
        handletextpad=0,
        columnspacing=0.5,
    )
    if curve.wording.is_share:
        ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
        ax.set_ylim(bottom=0)
    style.label(ax, "", _OBSERVED.get(curve.wording.figure, "outcome"))


def _draw_effects(ax: Axes, curve: Curve, x: np.ndarray, columns: dict[str, np.ndarray]) -> None:
    """Only the group's effect is drawn, since a member's own part is badly known."""
    mean, low, high = (columns[f"group_{name}"] for name in ("mean", "low", "high"))
    colours = np.where(columns["disagrees"], style.FAINT, style.colours_of(mean))
    faces = np.where((low > 0) | (high < 0), colours, "white")
    ax.bar(x, mean, 0.55, color=faces.tolist(), edgecolor=colours.tolist(), linewidth=1)
    ax.vlines(x, low, high, color=style.GREY, linewidth=0.7)
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    # Or a slight effect would fill the picture. A number's is on the scale of the upper part.
    seen = np.r_[columns["observed"], columns["predicted"]]
    reach = _LEAST_REACH if curve.wording.is_share else np.fmax.reduce(seen) - np.fmin.reduce(seen)
    if reach > 0:
        ax.set_ylim(min(1.05 * low.min(), -reach / 2), max(1.05 * high.max(), reach / 2))
    first = curve.points[0]
    group, target = style.shorten(first.group, _LONGEST_GROUP), style.shorten(first.target, 30)
    text = f"What {group} adds to {target}"
    ax.set_title(text, loc="left", y=1, pad=3, fontsize=8, parse_math=False)
    style.label(ax, "", curve.wording.scale)


def _fill(figure: Figure | SubFigure, curve: Curve, bottom: float, top: float) -> None:
    # Fixed margins, since fitting a layout takes longer than drawing.
    margins = {"left": 0.15, "right": 0.98, "bottom": bottom, "top": top, "hspace": 0.24}
    upper, lower = figure.subplots(2, height_ratios=[6, 5], gridspec_kw=margins)
    _draw(upper, lower, curve)


def curve_figure(curve: Curve) -> Figure:
    """One curve, for a page."""
    _fill(figure := Figure(figsize=_SIZE), curve, 0.16, 0.92)
    return figure


def learnt_figure(drawn: Sequence[Curve]) -> Figure:
    """Several curves, each with its remark."""
    rows = math.ceil(len(drawn) / _COLUMNS)
    figure = Figure(figsize=(_COLUMNS * _SIZE[0], rows * (_SIZE[1] + 0.7)))
    cells = figure.subfigures(rows, _COLUMNS, squeeze=False).flat
    for curve, cell in zip(drawn, cells, strict=False):
        _fill(cell, curve, 0.26, 0.93)
        lines = textwrap.fill(style.shorten(curve.remark, 370), 80)
        cell.text(0.04, 0.135, lines, va="top", fontsize=7.5, parse_math=False)
    return figure
