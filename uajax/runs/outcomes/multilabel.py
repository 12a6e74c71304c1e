"""Several binary labels, any of which may be unknown."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from uajax._runtime.compiling import tuned
from uajax.data.dataset import Dataset
from uajax.decisions import Points
from uajax.errors import UajaxError, name_some, warn
from uajax.likelihoods import Bernoulli
from uajax.runs.outcomes import binary
from uajax.runs.outcomes.base import (
    Account,
    Answers,
    Fit,
    Horizon,
    Metric,
    Outcome,
    Words,
    all_rows,
)
from uajax.types import Prediction


def for_each_label(
    function: Callable[..., Any], probs: Array, labels: Array, weights: Array | None = None
) -> Any:
    """A binary metric of each column, on the cases whose label in it is known."""
    known = ~jnp.isnan(labels)
    counts = jnp.where(known, 1.0 if weights is None else weights[:, None], 0)
    one = jax.vmap(lambda p, y, w: function(p, y, weights=w), 1)
    return one(probs, jnp.where(known, labels, 0), counts)


def averaged(metric: Metric, over: str = "labels") -> Metric:
    """Its mean over the columns in which it is defined."""

    def function(probs: Array, labels: Array, *, weights: Array | None = None) -> Array:
        return jnp.nanmean(for_each_label(metric.function, probs, labels, weights))

    bins = metric.bins and partial(for_each_label, metric.bins)
    meaning = f"{metric.meaning} Averaged over the {over}."
    return Metric(metric.name, meaning, function, bins, share_of=metric.share_of and all_rows)


@dataclass(frozen=True)
class Multilabel(Outcome):
    """Each label is calibrated on its own, and has a threshold of its own."""

    kind = "multilabel"
    likelihood = Bernoulli()
    several_labels = True
    refuses = ("horizon",)
    words = Words(classes=binary.CLASS_WORDS)
    metrics = {  # noqa: RUF012
        key: averaged(binary.METRICS[key]) for key in ("auroc", "auprc", "nll", "brier", "ece")
    }

    @classmethod
    def of_labels(cls, labels: np.ndarray, data: Dataset, horizon: Horizon | None = None) -> Self:
        return cls(data.label_names or tuple(map(str, range(labels.shape[1]))))

    def _recode(self, labels: np.ndarray, data: Dataset) -> np.ndarray:
        unnamed = (data.task,) if labels.ndim == 1 else tuple(map(str, range(labels.shape[1])))
        labels, given = labels.reshape(len(labels), -1), data.label_names or unnamed
        columns = {name.casefold(): labels[:, k] for k, name in enumerate(given)}
        absent = [name for name in self.names if name.casefold() not in columns]
        if len(absent) == len(self.names) or not np.isin(labels[~np.isnan(labels)], (0, 1)).all():
            raise UajaxError(
                f"the labels must be columns of 0 and 1 named {name_some(self.names, 10)}; mend "
                "them, or name them with --task",
                path=data.source,
            )
        if absent:
            warn(f"{data.source}: has no label {name_some(absent)}, which counts as unknown")
        unknown = np.full(len(labels), np.nan)
        return np.stack([columns.get(name.casefold(), unknown) for name in self.names], axis=1)

    def check(self, labels: np.ndarray, data: Dataset) -> None:
        for name, y in zip(self.names, labels.T, strict=True):
            binary.Binary().check(y, data, name)

    def fit_line(self, logits: np.ndarray, labels: np.ndarray) -> tuple[ArrayLike, ArrayLike]:
        lines = [binary.Binary().fit_line(logits[..., k], y) for k, y in enumerate(labels.T)]
        slopes, shifts = np.array(lines).T
        return slopes, shifts

    def answers(self, prediction: Prediction, labels: np.ndarray) -> Answers:
        rows, columns = np.nonzero(~np.isnan(labels))
        return Answers(column(prediction, rows, columns), labels[rows, columns], rows, columns)

    def label_groups(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        pairs = zip(self.names, labels.T, strict=True)
        return {
            f"{word} {name}": y == c
            for name, y in pairs
            for c, word in enumerate(("without", "with"))
        }

    def peer(self, fit: Fit, labels: np.ndarray) -> np.ndarray:
        return np.stack([binary.Binary().peer(fit, y) for y in labels.T], axis=1)

    def label_columns(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        return {"label_value": labels}  # `label` is its name

    def threshold_text(self, points: Points) -> str:
        risks = (f"{point:.3g} for {name}" for name, point in zip(self.names, points, strict=True))
        return f"The threshold between the answers 0 and 1 is a risk of {name_some(risks, 10)}"

    def more_figures(self, key: Array, scored: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        each = np.array(tuned(_by_label)(scored, labels), float).T.tolist()
        rows = (dict(zip(self.metrics, figures, strict=True)) for figures in each)
        return {"by_label": dict(zip(self.names, rows, strict=True))}

    def calibration_caption(self, miss_rate: float | None) -> str:
        return binary.CAPTION.format("; all labels are pooled here")

    def direction(
        self, label: str | None, predict: Callable[[], np.ndarray]
    ) -> tuple[np.ndarray, str]:
        k = self.position(label or self.names[0])
        return np.eye(len(self.names))[k], f"the risk of {self.names[k]}"

    def observed(
        self, labels: np.ndarray, direction: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        assert direction is not None
        return super().observed(labels[:, direction.argmax()], None)

    def account(
        self,
        prediction: Prediction,
        made: np.ndarray,
        labels: np.ndarray,
        thresholds: np.ndarray | None,
        label: str | None,
    ) -> Account:
        k = self.position(label or self.names[0])
        of_label = column(prediction, np.arange(len(made)), k)
        return binary.Binary(task=self.names[k]).account(
            of_label, made[:, k], labels[:, k], None, None
        )


def _by_label(probs: Array, labels: Array) -> Array:
    return jnp.stack(
        [for_each_label(binary.METRICS[n].function, probs, labels) for n in Multilabel.metrics]
    )


def column(prediction: Prediction, rows: np.ndarray, columns: int | np.ndarray) -> Prediction:
    """The prediction of one label or class in each row."""
    return jax.tree.map(
        lambda leaf: leaf[rows, columns] if leaf.ndim > 1 else leaf[rows], prediction
    )
