"""One of several classes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from uajax import metrics
from uajax.calibration import fit_temperature
from uajax.data.dataset import Dataset
from uajax.decisions import UNKNOWN, Points, uncertainty_score
from uajax.errors import UajaxError, name_some
from uajax.likelihoods import Categorical
from uajax.runs.outcomes import binary
from uajax.runs.outcomes.base import (
    OF_ONE_RISK,
    Account,
    Horizon,
    Metric,
    Outcome,
    Words,
    all_rows,
    doubts,
    label_texts,
    percent,
    verdict,
)
from uajax.runs.outcomes.multilabel import averaged, column
from uajax.types import Prediction

MAX_CLASSES = 100


def _accuracy(probs: Array, labels: Array, *, weights: Array | None = None) -> Array:
    right = jnp.argmax(probs, axis=1) == labels.astype(jnp.int32)
    return jnp.average(right.astype(probs.dtype), weights=weights)


def _against_the_rest(key: str) -> Metric:
    mean = averaged(binary.METRICS[key], "classes, each against the rest")

    def function(
        probs: Array, labels: Array, *, weights: Array | None = None
    ) -> Array | np.ndarray:
        return mean.function(
            probs, jax.nn.one_hot(labels.astype(int), probs.shape[1]), weights=weights
        )

    return mean._replace(function=function)


def _likeliest(prediction: Prediction) -> Prediction:
    return column(prediction, np.arange(len(prediction.mean)), prediction.mean.argmax(axis=1))


@dataclass(frozen=True)
class Multiclass(Outcome):
    """A class is explained by its logit less the mean of all, since only differences count."""

    kind = "multiclass"
    likelihood = Categorical()
    has_mean = False
    words = Words(
        figure="chance",
        last_step="So far the other classes counted alike; their own evidence, and doubt, move it",
    )
    refuses = ("max_missed", *OF_ONE_RISK)
    compared = ("accuracy", "auroc", "nll", "brier")
    metrics = {  # noqa: RUF012
        "accuracy": Metric(
            "Accuracy", "How often the likeliest class is right.", _accuracy, share_of=all_rows
        ),
        "auroc": _against_the_rest("auroc"),
        "auprc": _against_the_rest("auprc"),
        "nll": binary.METRICS["nll"],
        "brier": binary.METRICS["brier"],
        "ece": Metric(
            "ECE, top label",
            "The mean gap between the likeliest class's probability and how often it is right.",
            partial(metrics.expected_calibration_error, kind="top"),
            partial(metrics.reliability_bins, kind="top"),
        ),
    }

    @classmethod
    def of_labels(cls, labels: np.ndarray, data: Dataset, horizon: Horizon | None = None) -> Self:
        return cls(label_texts(np.unique(labels[~np.isnan(labels)]), data))

    @property
    def decision_names(self) -> tuple[str, ...]:
        return self.names

    def check(self, labels: np.ndarray, data: Dataset) -> None:
        if not 2 <= len(self.names) <= MAX_CLASSES:
            raise UajaxError(
                f"{data.task} has {len(self.names)} classes, and 2 to {MAX_CLASSES} are possible; "
                "check the label column, or merge classes",
                path=data.source,
            )
        counts = np.bincount(labels[~np.isnan(labels)].astype(int), minlength=len(self.names))
        if counts.min() < 2:
            raise UajaxError(
                f"the class {self.names[counts.argmin()]!r} has one case, and training needs two; "
                "merge it with another, or for a number give --outcome regression",
                path=data.source,
            )

    def fit_line(self, logits: np.ndarray, labels: np.ndarray) -> tuple[ArrayLike, ArrayLike]:
        known = ~np.isnan(labels)
        temperature = fit_temperature(logits[:, known], labels[known], sampled=True)
        return float(np.clip(1 / temperature, 0.5, 3)), 0.0  # the limits steady it on few cases

    def level(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        from scipy.special import softmax

        seen = np.bincount(labels.astype(int), minlength=len(self.names))
        shift = np.zeros(len(self.names))
        for _ in range(20):
            shift += np.log(seen / softmax(logits + shift, axis=-1).mean(axis=0).sum(axis=0))
        return shift

    def _probabilities(self, prediction: Prediction) -> dict[str, np.ndarray]:
        each = {f"probability_{name}": prediction.mean[:, c] for c, name in enumerate(self.names)}
        return {**each, "std": uncertainty_score(prediction, "spread")}

    def threshold_columns(self, points: Points) -> dict[str, np.ndarray]:
        shares = zip(self.names, np.divide(points, np.sum(points)), strict=True)
        return {f"threshold_{name}": share for name, share in shares}

    def threshold_text(self, points: Points) -> str:
        if not np.ptp(points):
            return "The answer is the likeliest class"
        shares = (f"{name} {point:.3g}" for name, point in zip(self.names, points, strict=True))
        return (
            "The answer is the class whose probability is the largest multiple of its threshold: "
            + name_some(shares, 10)
        )

    def doubt_columns(self, prediction: Prediction) -> dict[str, np.ndarray]:
        return super().doubt_columns(_likeliest(prediction))

    def calibration_caption(self, miss_rate: float | None) -> str:
        return (
            "Where the likeliest class is given 70%, it should be right about 70% of the time. "
            "Below the dotted line the model is too sure of itself. The small numbers count the "
            "cases in each bin."
        )

    def direction(
        self, label: str | None, predict: Callable[[], np.ndarray]
    ) -> tuple[np.ndarray, ArrayLike]:
        chosen = predict().argmax(axis=-1) if label is None else self.position(label)
        names = np.array([f"the chance of {name}" for name in self.names])
        return np.eye(len(names))[chosen] - 1 / len(names), names[chosen]

    def link(self, scores: np.ndarray) -> np.ndarray:
        """A class's chance, were the others equally likely."""
        from scipy.special import expit

        others = len(self.names) - 1
        return expit(scores * (others + 1) / others - np.log(others))

    def observed(
        self, labels: np.ndarray, direction: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        assert direction is not None
        is_it = np.where(np.isnan(labels), np.nan, labels == direction.argmax(axis=-1))
        return super().observed(is_it, None)

    @property
    def curve_labels(self) -> tuple[str | None, ...]:
        return self.names

    def account(
        self,
        prediction: Prediction,
        made: np.ndarray,
        labels: np.ndarray,
        thresholds: np.ndarray | None,
        label: str | None,
    ) -> Account:
        captions, sentences, top = [], [], _likeliest(prediction)
        for probs, low, high, d, y in zip(
            prediction.mean, top.low, top.high, made, labels, strict=True
        ):
            likeliest = [f"{self.names[c]}: {percent(probs[c])}" for c in np.argsort(-probs)[:4]]
            answer = None if d == UNKNOWN else self.names[d]
            truth = None if np.isnan(y) else self.names[int(y)]
            captions.append(likeliest[0])
            likeliest[0] += f" (90% interval {percent(low)} to {percent(high)})"
            sentences.append(f"{', '.join(likeliest)}. {verdict(answer, truth)}")
        wrong = (made != UNKNOWN) & ~np.isnan(labels) & (made != labels)
        figure = top.mean if label is None else prediction.mean[:, self.position(label)]
        return Account(figure, captions, sentences, made == UNKNOWN, wrong, doubts(top))
