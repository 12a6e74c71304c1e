"""The figures of a time to an event: risk curves, hazard ratios, and a subject's visits."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from uajax.report import style
from uajax.runs.follow_up.curves import Curve
from uajax.runs.follow_up.ratios import Row
from uajax.runs.follow_up.visits import Visits
from uajax.runs.outcomes.survival import Survival

_GROUP_COLOURS = (style.VERMILION, style.ORANGE, style.BLUE)  # from the highest risk down
_MOST_CAUSES, _MOST_RATIOS, _MOST_INPUTS, _MOST_VISITS = 4, 16, 10, 20
_VISIBLE = 0.02  # the smallest change in the log hazard that a picture gives a row for


def curves_figure(outcome: Survival, curves: Sequence[Curve]) -> Figure:
    """A row of panels for each landmark, with a panel for each cause."""
    landmarks = list(dict.fromkeys(curve.landmark for curve in curves))
    causes, times = outcome.causes[:_MOST_CAUSES], outcome.curve_times
    size = (1.2 + 4.2 * len(causes), 0.8 + 2.6 * len(landmarks))
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(len(landmarks), len(causes), squeeze=False, sharex=True, sharey="col")
    since = " since the landmark" * bool(outcome.landmarks)
    for (row, k), ax in np.ndenumerate(axes):
        of_panel = [c for c in curves if (c.landmark, c.cause) == (landmarks[row], causes[k])]
        for curve, colour in zip(of_panel[::-1], _GROUP_COLOURS, strict=False):
            ax.plot(times, curve.predicted, color=colour, label=f"{curve.group} ({curve.cases})")
            ax.plot(times, curve.observed, "o", color=colour, markersize=3.5, fillstyle="none")
        title = style.shorten(outcome.cause_name(k), 28) + _landmark_text(outcome, landmarks[row])
        ax.set_title(title, fontsize=10, loc="left", parse_math=False)
        ax.legend(frameon=False, fontsize=8, loc="upper left")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        is_last = row == len(landmarks) - 1
        style.label(ax, f"{outcome.unit or 'time'}{since}" * is_last, "risk" * (k == 0))
    marks = [Line2D([], [], color="k"), Line2D([], [], color="k", marker="o", ls="", mfc="none")]
    names = ["predicted", "observed (Aalen–Johansen)"]
    figure.legend(marks, names, loc="outside upper center", ncols=2, frameon=False)
    return figure


def _landmark_text(outcome: Survival, landmark: str) -> str:
    if landmark == "all":
        return ", all landmarks" * outcome.has_several_landmarks
    return f", from {landmark} {outcome.unit}".rstrip()


def ratios_figure(outcome: Survival, rows: Sequence[Row]) -> Figure:
    """A forest plot for each cause, of the inputs that matter most to the first."""
    causes = outcome.causes[:_MOST_CAUSES]
    names = [contrast_text(row) for row in rows if row["cause"] == causes[0]][:_MOST_RATIOS]
    figure = Figure(figsize=(3 + 3.4 * len(causes), 1.2 + 0.28 * len(names)), layout="constrained")
    for k, ax in enumerate(figure.subplots(1, len(causes), squeeze=False, sharey=True)[0]):
        rows_by_name = {contrast_text(row): row for row in rows if row["cause"] == causes[k]}
        ratio, low, high = (
            np.array([rows_by_name[name][key] for name in names])
            for key in ("ratio", "low", "high")
        )
        ax.axvline(1, color=style.GREY, linestyle=":")
        ax.errorbar(ratio, range(len(names)), xerr=(ratio - low, high - ratio), fmt="o", color="k")
        ax.set_xscale("log")
        ticks = (1, 1.5, 2, 3, 5, 7) if high.max() < 25 * low.min() else (1, 3)
        ax.xaxis.set_major_locator(LogLocator(subs=ticks, numticks=99))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
        ax.set_title(style.shorten(outcome.cause_name(k)), fontsize=10, parse_math=False)
        style.label(ax, "hazard ratio, with its 95% interval")
        style.name_rows(ax, names)
    return figure


def contrast_text(row: Row) -> str:
    """Such as "bili: 0.8 → 3.9"."""
    low, high = (end if isinstance(end, str) else f"{end:.4g}" for end in (row["from"], row["to"]))
    return f"{row['input']}: {low} → {high}"


def visits_figure(visits: Visits) -> Figure:
    """The risks above, and below them each visit's readings, coloured by what they changed."""
    outcome, shown = visits.outcome, np.s_[-_MOST_VISITS:]
    risks, changes, places = (
        visits.risks[shown],
        visits.changes[shown],
        np.arange(len(visits.times[shown])),
    )
    moved = np.abs(changes).max(axis=0)
    inputs = np.argsort(-moved, kind="stable")[: np.clip(np.sum(moved > _VISIBLE), 1, _MOST_INPUTS)]
    heights = [2.6, 0.5 + 0.3 * len(inputs)]
    size = (max(3.6 + 0.52 * len(places), 7), 1 + sum(heights))
    figure = Figure(figsize=size, layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=heights)
    order = sorted(range(len(outcome.causes)), key=lambda k: k != visits.cause)[:_MOST_CAUSES]
    for k, line in zip(order, style.LINES, strict=False):
        name = style.shorten(outcome.cause_name(k)).replace("$", r"\$")
        above.plot(places, risks[:, k, 0], marker="o", markersize=4, label=name, **line)
        above.fill_between(places, *risks[:, k, 1:].T, color=line["color"], alpha=0.13, linewidth=0)
    above.set_ylim(bottom=0)
    above.yaxis.set_major_formatter(PercentFormatter(1))
    above.legend(frameon=False, fontsize=9)
    title = (
        f"Subject {style.shorten(visits.subject)}: the risk at each visit, with its 90% interval"
    )
    above.set_title(title, fontsize=11, loc="left", parse_math=False)
    style.label(above, "", f"risk within {outcome.spelt(outcome.horizon)}")

    limit = max(moved.max(), _VISIBLE)
    colours = {"cmap": style.LOWERS_RAISES, "vmin": -limit, "vmax": limit}
    painted = below.imshow(changes[:, inputs].T, aspect="auto", **colours)
    for (v, i), text in np.ndenumerate(visits.values[shown][:, inputs]):
        below.text(v, i, style.shorten(text, 7), ha="center", va="center", size=8, parse_math=False)
    style.name_rows(below, [visits.inputs[i] for i in inputs])
    below.set_xticks(places, [f"{time:.5g}" for time in visits.times[shown]], fontsize=8)
    style.label(below, f"visit ({outcome.unit or 'time'}); the numbers are its new readings")
    figure.colorbar(painted, ax=below, label="change in the log hazard", pad=0.02)
    return figure
