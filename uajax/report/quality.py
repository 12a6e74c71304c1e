"""Figures of a model's quality. Each draws on the axes that it is given."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter, ScalarFormatter
from numpy.typing import ArrayLike

from uajax import _checks
from uajax.core.progress import History
from uajax.decisions import RiskCoverage
from uajax.errors import UajaxError
from uajax.report import style
from uajax.runs.learnt import FEWEST_CASES, wilson
from uajax.runs.measures import risks


def plot_reliability(
    ax: Axes,
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 10,
    weights: ArrayLike | None = None,
) -> None:
    """How often y = 1 in equal bins of p(y = 1), with 95% Wilson intervals and the bins' sizes.

    For `probs` [N, C], how often the likeliest class is right in bins of its probability. If all
    probabilities are small, the bins and axes cover only their range. `weights`, such as those
    that make up for censoring, count in the frequencies but not in the sizes.
    """
    p = _checks.probabilities(probs)
    y = _checks.class_labels(labels, p.shape[:1], p.shape[1] if (top := p.ndim > 1) else 2)
    if num_bins < 1:
        raise UajaxError(f"num_bins is {num_bins}; give 1 or more")
    zoom = next(z for z in (20, 10, 5, 2, 1) if z == 1 or z * p.max() < 1)
    p, y = (p.max(axis=1), p.argmax(axis=1) == y) if top else (p, y)
    counts = np.ones(len(y)) if weights is None else _checks.for_each(weights, "weights", y.shape)
    bins = risks.bins(p, y, weights=np.c_[counts, np.ones(len(y))], count=zoom * num_bins)
    columns = np.array([bins.confidence[0], bins.frequency[0], bins.cases[1]])
    predicted, observed, cases = columns[:, columns[2] > 0]
    low, high = wilson(observed, cases)
    ax.plot([0, 1], [0, 1], color=style.GREY, linestyle=":", label="perfect calibration")
    ax.vlines(predicted, low, high, color=style.BLUE, linewidth=1)
    ax.plot(predicted, observed, "o-", color=style.BLUE, markersize=4, label="model, 95% interval")
    ceiling = max(1 / zoom, *observed, *high[cases >= FEWEST_CASES])  # a few would set the scale
    for x, y, count in zip(predicted, np.minimum(high, ceiling), cases, strict=True):
        place: dict[str, Any] = {"xytext": (0, 2), "textcoords": "offset points", "ha": "center"}
        ax.annotate(f"{count:.0f}", (x, y), fontsize=7, color=style.GREY, **place)
    ax.set(xlim=(-0.02 / zoom, 1.02 / zoom), ylim=(-0.02 / zoom, 1.08 * ceiling))
    ax.legend(frameon=False, loc="lower right" if zoom == 1 else "upper left", fontsize="small")
    style.label(ax, "predicted probability of the outcome", "share of cases with the outcome")
    if top:
        style.label(ax, "probability of the likeliest class", "share of cases in which it is right")


def plot_intervals(ax: Axes, mean: ArrayLike, ends: ArrayLike, labels: ArrayLike) -> None:
    """Observed against predicted values in up to ten bins of equal size, with the bins' mean
    intervals `ends` [N, 2] and how often those held the value."""
    y = _checks.flat(labels, "labels")
    mean, ends = (
        _checks.for_each(mean, "mean", y.shape),
        _checks.for_each(ends, "ends", (len(y), 2)),
    )
    bins = np.array_split(np.argsort(mean), min(max(len(y) // 10, 1), 10))
    held = (ends[:, 0] <= y) & (y <= ends[:, 1])
    x, observed, low, high, share = (
        np.array([part[rows].mean() for rows in bins]) for part in (mean, y, *ends.T, held)
    )
    ax.fill_between(x, low, high, color=style.BLUE, alpha=0.15, linewidth=0, label="mean interval")
    ax.plot(x, x, color=style.GREY, linestyle=":", label="perfect calibration")
    ax.plot(x, observed, "o-", color=style.BLUE, markersize=4, label="model")
    latest = -np.inf
    for left, top, held_there in zip(x, high, share, strict=True):
        if left - latest > 0.06 * np.ptp(x):  # or the numbers would overlap
            text = f"{held_there:.0%}"
            ax.text(left, top, text, fontsize=7, color=style.GREY, ha="center", va="bottom")
            latest = left
    ax.legend(frameon=False, loc="upper left", fontsize="small")
    style.label(ax, "mean prediction", "mean observed value")


def plot_decision_curve(
    ax: Axes,
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    threshold: float | None = None,
    weights: ArrayLike | None = None,
) -> None:
    """The net benefit of acting on the model at each threshold, beside acting on all and on none
    (Vickers and Elkin 2006), for every 100 cases. `threshold` marks an operating point."""
    p = _checks.probabilities(probs)
    y = _checks.class_labels(labels, p.shape, 2)
    counts = np.ones(len(y)) if weights is None else _checks.for_each(weights, "weights", y.shape)
    rate = max(float(np.average(y, weights=counts)), 1e-3)
    limits = np.linspace(0, min(max(5 * rate, 2 * (threshold or 0)), 0.9), 100)[1:]
    gains = ((y - (1 - y) * t / (1 - t), t) for t in limits)
    alerted, everyone = (
        100 * np.array([[counts @ (g * (p >= t)), counts @ g] for g, t in gains]).T / counts.sum()
    )
    ax.plot(limits, alerted, color=style.BLUE, label="act on the model's alerts")
    ax.plot(limits, everyone, color=style.VERMILION, linestyle="--", label="act on everyone")
    ax.axhline(0, color=style.GREY, linestyle=":", label="act on no one")
    if threshold is not None:
        ax.axvline(threshold, color="black", linewidth=0.8, label="this run's alert")
    ax.set(xlim=(0, limits[-1]), ylim=(-20 * rate, 110 * rate))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False, fontsize="small")
    style.label(ax, "risk at which one would act", "net true alerts for every 100")


def plot_missed(ax: Axes, groups: Sequence[Mapping[str, Any]]) -> None:
    """The share of each of `subgroups`' positives that was missed, with a 95% Wilson interval."""
    share, counts = np.array([[g["missed_positives"], g["positives"]] for g in groups]).T
    ends = np.transpose(wilson(share, counts))
    rows = zip(groups, share, ends, strict=True)
    plot_subgroups(ax, [{"name": g["name"], "score": s, "interval": e} for g, s, e in rows])
    ax.set(xlim=(-0.02, 1.02), xlabel="missed, of those with the outcome; 95% interval")
    ax.xaxis.set_major_formatter(PercentFormatter(1))


def plot_risk_coverage(
    ax: Axes,
    curves: Mapping[str, RiskCoverage],
    *,
    point: tuple[float, float] | None = None,
    real: bool = False,
) -> None:
    """Error among answered cases against the share answered. `point` marks a rule's two values.

    A `real` outcome's error is in its own unit.
    """
    for (name, curve), line in zip(curves.items(), cycle(style.LINES)):
        steady = curve.coverage >= 0.02  # the first few cases would set the scale
        text = f"{name} (area {curve.area:.3g})"
        ax.plot(curve.coverage[steady], curve.risk[steady], label=text, **line)
    if point is not None:
        ax.plot(*point, "ko", label="this run's rule")
    _finish_shares(ax, "cases answered", "error among answered cases")
    if real:
        ax.yaxis.set_major_formatter(ScalarFormatter())


def plot_declining(ax: Axes, curves: Mapping[str, RiskCoverage]) -> None:
    """The paper's "I don't know" curve: shares of all cases answered wrongly and rightly."""
    for (name, curve), line in zip(curves.items(), cycle(style.LINES)):
        ax.plot(curve.wrong, curve.right, label=name, **line)
    _finish_shares(ax, "all cases answered wrongly", "all cases answered rightly")


def _finish_shares(ax: Axes, x: str, y: str) -> None:
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    ax.set(xlim=(0, None), ylim=(0, None))
    ax.locator_params(axis="x", nbins=6)
    for text in ax.legend(frameon=False, fontsize="small").get_texts():
        text.set_parse_math(False)
    style.label(ax, x, y)


def plot_subgroups(ax: Axes, groups: Sequence[Mapping[str, Any]], *, name: str = "AUROC") -> None:
    """The score of each of `subgroups`' rows, with its interval."""
    rows = np.arange(len(groups))
    low, high = np.array([group["interval"] for group in groups]).reshape(-1, 2).T
    ax.hlines(rows, low, high, color=style.BLUE)
    ax.plot([group["score"] for group in groups], rows, "o", color=style.BLUE, markersize=4)
    style.name_rows(ax, [group["name"] for group in groups])
    ax.grid(axis="x", color="#e5e5e5")
    style.label(ax, f"{name}, 95% interval")


def plot_training(ax: Axes, history: History, *, sigma: bool = False) -> None:
    """Each member's validation loss by epoch, its best one marked; or else σ's mean and spread."""
    figures = History(*(np.reshape(part, (len(part), -1)) for part in history))
    epochs = np.arange(1, len(figures.train_loss) + 1)
    validated = not np.isnan(figures.validation_loss).all()
    loss = figures.validation_loss if validated else figures.train_loss
    shown = figures.sigma_mean if sigma else loss
    ax.plot(epochs, shown, color=style.BLUE, linewidth=1, alpha=0.6)
    if sigma:
        mean, std = np.nanmean(shown, axis=1), np.nanmean(figures.sigma_std, axis=1)
        ax.fill_between(epochs, mean - std, mean + std, color=style.BLUE, alpha=0.15, linewidth=0)
    else:
        best = figures.best_epoch
        ax.plot(best + 1, shown[best, np.arange(len(best))], "ko", markersize=4, label="kept")
        ax.legend(frameon=False, fontsize="small")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    name = "validation NLL" if validated else "training loss"
    style.label(ax, "epoch", "attention σ, with its spread" if sigma else name)
