"""A real number, with a predictive interval."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from uajax.calibration import conformal_intervals, fit_intervals
from uajax.data.dataset import Dataset
from uajax.decisions import UNKNOWN
from uajax.errors import UajaxError
from uajax.likelihoods import Gaussian, Likelihood
from uajax.runs.outcomes.base import (
    OF_ONE_RISK,
    Account,
    Answers,
    Fit,
    Horizon,
    Line,
    Metric,
    Outcome,
    Units,
    Words,
    all_rows,
    doubts,
    verdict,
)
from uajax.types import Prediction

_NORMAL_90 = np.array([-1.645, 1.645, -np.inf, np.inf])
_MISS_RATE = 0.1
_AT_A_BOUND = 0.02
_FARTHEST = 1e6  # times the usual range; beside such a label the others are all one in float32
_LARGEST = 1e15  # whose square float32 still holds
_PRIOR_CASES = 20  # that lie on the unchanged line, and steady it on few cases


def _mean_of(
    name: str,
    meaning: str,
    term: Callable[..., Array],
    finish: Callable[[Array], Array] = lambda mean: mean,
) -> Metric:
    """`finish` of the mean of `term(y, mean, scale, low, high)`."""

    def function(scored: Array, labels: Array, *, weights: Array | None = None) -> Array:
        terms = term(labels, *jnp.unstack(scored, axis=1)).astype(scored.dtype)
        return finish(jnp.average(terms, weights=weights))

    return Metric(name, meaning, function)


def _explained(scored: Array, labels: Array, *, weights: Array | None = None) -> Array:
    spread = jnp.average((labels - jnp.average(labels, weights=weights)) ** 2, weights=weights)
    return 1 - jnp.average((labels - scored[:, 0]) ** 2, weights=weights) / spread


def _bounds(labels: np.ndarray) -> tuple[float, float]:
    """Where the quantity evidently ends: at an extreme that many labels share, or else at zero."""
    y = labels[~np.isnan(labels)]
    low, high = float(y.min()), float(y.max())
    many = max(_AT_A_BOUND * y.size, 10)
    floor = low if np.sum(y == low) >= many else 0.0 if low >= 0 else -math.inf
    return floor, high if np.sum(y == high) >= many else math.inf


@dataclass(frozen=True)
class Regression(Outcome):
    """The interval is the mean plus quantiles of past errors, in units of the predicted scale.

    Attributes:
        limits: the lowest and the highest training label, between which a mean is kept.
    """

    limits: tuple[float, ...] = ()

    kind = "regression"
    likelihood = Gaussian(beta=0.5)
    headline = ("mae", "interval_coverage")
    refuses = ("max_risk", "max_missed", "calibrate", "conformal_by_class", *OF_ONE_RISK)
    compared = ("mae", "rmse", "r2")
    preset = "regression"
    miss_rate = _MISS_RATE
    report_draws = 4  # those of a prediction, so that the terms add up to the very number shown
    words = Words(
        "prediction", "Mean error among answered", ".4g", ".3f", figure="prediction", is_share=False
    )
    metrics = {  # noqa: RUF012
        "mae": _mean_of("MAE", "The mean size of the error.", lambda y, m, *_: jnp.abs(y - m)),
        "rmse": _mean_of(
            "RMSE",
            "The same, with more weight on large errors.",
            lambda y, m, *_: (y - m) ** 2,
            jnp.sqrt,
        ),
        "r2": Metric(
            "R squared", "The share of variance explained. The cases' own mean gives 0.", _explained
        ),
        "nll": _mean_of(
            "NLL",
            "How surprised a normal curve of the stated mean and scale was. Lower is better.",
            lambda y, m, s, *_: 0.5 * ((y - m) / s) ** 2 + jnp.log(s * math.sqrt(2 * math.pi)),
        ),
        "interval_coverage": _mean_of(
            "Interval coverage",
            "How often the predictive interval holds the true value.",
            lambda y, m, s, low, high: (low <= y) & (y <= high),
        )._replace(share_of=all_rows),
        "interval_width": _mean_of(
            "Interval width", "Its mean width.", lambda y, m, s, low, high: high - low
        ),
    }

    @classmethod
    def of_labels(cls, labels: np.ndarray, data: Dataset, horizon: Horizon | None = None) -> Self:
        return cls(limits=(float(np.nanmin(labels)), float(np.nanmax(labels))))

    @classmethod
    def of_model(
        cls, likelihood: Likelihood, outputs: int | None, names: tuple[str, ...]
    ) -> Self | None:
        return super().of_model(likelihood, None, ())  # its logits are no classes

    @property
    def outputs(self) -> int:
        return 2

    def stated(self, prediction: Prediction) -> Prediction:
        if not self.limits:
            return prediction
        means = {name: getattr(prediction, name) for name in ("mean", "low", "high")}
        return prediction._replace(**jax.tree.map(lambda value: value.clip(*self.limits), means))

    def calibrated(
        self, logits: np.ndarray, labels: np.ndarray, *, anew: bool = False
    ) -> tuple[Self, Line]:
        line, seen = super().calibrated(logits, labels, anew=anew)[1], np.r_[self.limits, labels]
        limits = (float(np.nanmin(seen)), float(np.nanmax(seen))) if self.limits else ()
        return replace(self, limits=limits), line

    def _recode(self, labels: np.ndarray, data: Dataset) -> np.ndarray:
        if data.classes or labels.ndim > 1:
            raise UajaxError("regression takes one column of numbers as labels", path=data.source)
        return labels

    def check(self, labels: np.ndarray, data: Dataset) -> None:
        if np.isinf(labels).any() or np.nanmin(labels) == np.nanmax(labels):
            raise UajaxError("the labels must be finite and not all equal", path=data.source)
        distinct = np.unique(labels[~np.isnan(labels)])
        tenth = math.ceil(len(distinct) / 10)
        low, high = distinct[tenth], distinct[-1 - tenth]
        reach = min(_FARTHEST * (high - low) if high > low else math.inf, _LARGEST)
        if (far := np.abs(labels - np.clip((low + high) / 2, -_LARGEST, _LARGEST)) > reach).any():
            labelled, row = data.labelled()[0], far.argmax()
            case = labelled.ids[row if labelled.timed is None else labelled.timed.case[row]]
            raise UajaxError(
                f"the label of case {case} is {labels[row]:g}, where most lie between {low:g} and "
                f"{high:g}; mend it, leave it empty if it is unknown, or use a smaller scale",
                path=data.source,
            )

    def units(self, labels: np.ndarray) -> Units:
        centre, spread = float(np.nanmean(labels)), float(np.nanstd(labels)) or 1.0
        return Units(centre, spread, [spread, 1], [centre, math.log(spread)])

    def fit_line(self, logits: np.ndarray, labels: np.ndarray) -> tuple[ArrayLike, ArrayLike]:
        known = ~np.isnan(labels)
        y, drawn = labels[known], logits[:, known].astype(float)
        mean, variance = drawn[..., 0].mean(axis=0), np.exp(2 * drawn[..., 1]).mean(axis=0)
        trust, centred = len(y) / (len(y) + _PRIOR_CASES), mean - mean.mean()
        slope = 1 + trust * centred @ (y - mean) / (centred @ centred or 1)
        slope = float(np.clip(slope, 0.5, 3))
        shift = (1 - slope) * mean.mean() + trust * np.mean(y - mean)
        low, high = self.limits or (-np.inf, np.inf)
        fitted = np.clip(slope * mean + shift, low, high)
        ratio = np.mean((y - fitted) ** 2 / variance)
        return [slope, 1], [shift, 0.5 * math.log(1 + trust * (ratio - 1))]

    def level(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.array([np.mean(labels - logits[..., 0]), 0])

    def label_groups(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        return {"with a label": ~np.isnan(labels)}

    def telling_subjects(self, scored: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> float:
        """The few with the largest errors count most, as in Satterthwaite's degrees of freedom."""
        squares = np.bincount(groups, np.square(labels - scored[:, 0], dtype=float))
        return float(squares.sum() ** 2 / (squares @ squares or 1))

    def peer(self, fit: Fit, labels: np.ndarray) -> np.ndarray:
        mean = fit("number", labels, np.ones(len(labels)))
        return np.pad(mean[:, None], ((0, 0), (0, 3)), constant_values=np.nan)  # it has no scale

    def label_columns(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        return {"label": labels}

    def fit_sets(
        self, answers: Answers, alpha: float, by_class: bool, trained: np.ndarray
    ) -> np.ndarray:
        mean, scale = answers.prediction.mean, answers.prediction.scale
        found = fit_intervals(mean, scale, answers.labels, alpha, bounds=_bounds(trained))
        return np.r_[min(found[0], 0), max(found[1], 0), found[2:]]  # so that it holds the mean

    def excludes_nothing(self, thresholds: np.ndarray) -> bool:
        return super().excludes_nothing(thresholds[:2])  # the others are the bounds

    def intervals(self, prediction: Prediction, thresholds: np.ndarray | None) -> np.ndarray:
        ends = _NORMAL_90 if thresholds is None else thresholds
        return conformal_intervals(prediction.mean, prediction.scale, ends).astype(np.float32)

    def set_figures(self, answers: Answers, thresholds: np.ndarray) -> None:
        return None  # they are among the metrics

    def scored(self, prediction: Prediction, thresholds: np.ndarray | None) -> np.ndarray:
        ends = self.intervals(prediction, thresholds)
        return np.column_stack([prediction.mean, prediction.scale, ends]).astype(np.float32)

    def summarise(self, made: np.ndarray, answers: Answers) -> dict[str, Any]:
        errors = np.abs(answers.prediction.mean - answers.labels)[made != UNKNOWN]
        error = float(errors.mean()) if errors.size else math.nan
        return {"n": len(made), "coverage": errors.size / len(made), "error": error, "by_class": {}}

    def columns(
        self, prediction: Prediction, made: np.ndarray, thresholds: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        mean, scale, low, high = self.scored(prediction, thresholds).T
        spreads = {name: getattr(prediction, name) for name in ("std", "aleatoric", "epistemic")}
        decision = np.where(made == UNKNOWN, "unknown", mean.astype(object))
        return {
            "mean": mean,
            "low": low,
            "high": high,
            "scale": scale,
            **spreads,
            "decision": decision,
        }

    def doubt_columns(self, prediction: Prediction) -> dict[str, np.ndarray]:
        names = {"low": "mean_low", "high": "mean_high"}  # `low` and `high` are the label's own
        return {
            names.get(name, name): column
            for name, column in super().doubt_columns(prediction).items()
        }

    def calibration_caption(self, miss_rate: float | None) -> str:
        return (
            "Cases are binned by their prediction. Points on the dotted line mean that predictions "
            "are right on average. The small numbers say how often a bin’s intervals held the true "
            f"value; they were set for {1 - (miss_rate or _MISS_RATE):.1%}."
        )

    def direction(
        self, label: str | None, predict: Callable[[], np.ndarray]
    ) -> tuple[np.ndarray, str]:
        if label is not None:
            raise UajaxError("a real outcome has one label; leave it out")
        return np.array([1.0, 0.0]), "the prediction"

    def link(self, scores: np.ndarray) -> np.ndarray:
        return super().link(np.stack([scores, 0 * scores], axis=-1) if self.outputs else scores)

    def account(
        self,
        prediction: Prediction,
        made: np.ndarray,
        labels: np.ndarray,
        thresholds: np.ndarray | None,
        label: str | None,
    ) -> Account:
        mean, _, low, high = self.scored(prediction, thresholds).T
        sentences = [
            f"Predicted {m:.4g} ({a:.4g} to {b:.4g}). "
            + verdict(None if d == UNKNOWN else f"{m:.4g}", None if np.isnan(y) else f"{y:.4g}")
            for m, a, b, d, y in zip(mean, low, high, made, labels, strict=True)
        ]
        wrong = (made != UNKNOWN) & ((labels < low) | (labels > high))
        captions = [f"{m:.4g}" for m in mean]
        return Account(mean, captions, sentences, made == UNKNOWN, wrong, doubts(prediction))
