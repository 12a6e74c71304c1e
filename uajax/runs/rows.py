"""A dataset's predictions have a row for each case or, with timed labels, for each step."""

from typing import Any, NamedTuple

import jax
import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.preprocessing import Preprocessor
from uajax.data.timeline import ranks_within
from uajax.types import Prediction


class Rows(NamedTuple):
    """The case, the time and the label that belong to each row of a prediction.

    Attributes:
        case: index into `Dataset.ids`.
        time: the hour of the prediction, or None if a case has one prediction.
        labels: in the model's numbering, NaN where unknown; None if the data has none.
    """

    case: np.ndarray
    time: np.ndarray | None
    labels: Any

    @classmethod
    def of(cls, data: Dataset, preprocessor: Preprocessor) -> "Rows":
        """The rows of this data."""
        if (clock := preprocessor.clock) is None:
            return cls(np.arange(len(data)), None, data.labels)
        lengths = clock.lengths(data)
        case, step = ranks_within(lengths)
        return cls(case, clock.start + step * clock.step, clock.labels(data, lengths))


def rows_first(prediction: Prediction, real: np.ndarray | None) -> Prediction:
    """With rows first in every field, samples included; `real` [N, T] picks the steps."""
    logits, weights = jax.tree.map(
        lambda leaf: np.moveaxis(leaf, 2, 0), (prediction.logits, prediction.weights)
    )
    if real is None:
        return prediction._replace(logits=logits, weights=weights)
    draws = np.broadcast_to(prediction.draws[:, None], real.shape)
    logits = None if logits is None else np.moveaxis(logits, 3, 1)
    steps = prediction._replace(logits=logits, weights=None, draws=draws)
    return jax.tree.map(lambda leaf: leaf[real], steps)


def by_weight(weights: np.ndarray) -> np.ndarray:
    """Rows repeated in proportion to their weights, for fits that take none. Without that,
    calibration would undo the weights."""
    total = np.cumsum(weights, dtype=float)
    return np.searchsorted(total, (np.arange(4 * len(total)) + 0.5) * total[-1] / (4 * len(total)))
