"""A scikit-learn classifier and regressor over arrays [N, T, F], with NaN for what is missing."""

import hashlib
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from uajax.calibration import conformal_intervals
from uajax.data import Dataset, from_arrays
from uajax.errors import UajaxError
from uajax.runs.settings import Settings
from uajax.runs.training import train
from uajax.types import Prediction

__all__ = ["UAClassifier", "UARegressor"]


class _Estimator(BaseEstimator):
    """The arguments are fields of `uajax.Settings`; `settings` is a dict of any others.

    None stands for the model's default. A setting that only RETAIN has needs `model="retain"`.

    After `fit`, `run_` is the `uajax.Run`, which explains, declines and can be saved.
    """

    def __init__(
        self,
        *,
        model: str = Settings.model,
        attention: str = Settings.attention,
        embedding_size: int | None = None,
        hidden_size: int | None = None,
        steps: int | None = None,
        ensemble: int | None = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        penalty: float | None = None,
        dropout: float | None = None,
        samples: int | None = None,
        random_state: Any = 0,
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.model = model
        self.attention = attention
        self.embedding_size = embedding_size
        self.hidden_size = hidden_size
        self.steps = steps
        self.ensemble = ensemble
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.penalty = penalty
        self.dropout = dropout
        self.samples = samples
        self.random_state = random_state
        self.settings = settings

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = False
        return tags

    def _fit(self, x: ArrayLike, y: np.ndarray, groups: Any, weights: Any, outcome: str) -> Self:
        values = {
            k: v.item() if isinstance(v, np.generic) else v for k, v in self.get_params().items()
        }
        extra, seed = values.pop("settings") or {}, values.pop("random_state")
        seed = seed if isinstance(seed, int) else int(check_random_state(seed).randint(2**31 - 1))
        data = _rounded(from_arrays(x, y, subjects=groups))
        data = data if weights is None else _weighted(data, weights)
        _, self.n_steps_in_, self.n_features_in_ = np.shape(x)
        values = {name: value for name, value in values.items() if value is not None}
        values |= {"window": max(self.n_steps_in_ - 1, 1), "seed": seed, "outcome": outcome}
        settings = Settings().changed(**values | extra)
        self.run_ = train(data, settings, progress=False)
        return self

    def predict_uncertainty(self, X: ArrayLike) -> Prediction:
        """The whole `uajax.Prediction`."""
        check_is_fitted(self, "run_")
        if np.shape(X)[2:] != (self.n_features_in_,):
            raise UajaxError(f"X has shape {np.shape(X)}; give [N, T, {self.n_features_in_}]")
        return self.run_.predict(_by_content(np.asarray(X, float)))


def _weighted(data: Dataset, sample_weight: ArrayLike) -> Dataset:
    """Without the cases of weight 0, so that they touch not even the scaling."""
    weights = np.asarray(sample_weight, float)
    weights = np.full(len(data), weights) if weights.ndim == 0 else weights
    if weights.shape != (len(data),) or not (
        np.all((weights >= 0) & (weights < np.inf)) and weights.any()
    ):
        raise UajaxError(f"sample_weight must be {len(data)} numbers of at least 0, not all zero")
    is_even = np.ptp(weights[weights > 0]) == 0
    return replace(data, weights=None if is_even else weights).take(weights > 0)


def _by_content(x: np.ndarray) -> Dataset:
    """Ids seed the noise. Made from a case's values, they keep its result whatever its place."""
    data = _rounded(from_arrays(x))
    plain = np.where(np.isnan(x), np.inf, x).astype(np.float32) + 0  # which makes -0 plain 0
    ids = [hashlib.blake2s(case.tobytes(), digest_size=8).hexdigest() for case in plain]
    return replace(data, ids=np.array(ids))


def _rounded(data: Dataset) -> Dataset:
    """To float32, so that a value ties with the same training values in either type."""
    value = data.events.value.astype(np.float32).astype(float)
    return replace(data, events=data.events._replace(value=value))


class UAClassifier(ClassifierMixin, _Estimator):
    """Predicts one of two or more classes. The arguments are fields of `uajax.Settings`."""

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """`groups` are subjects, which the inner validation folds keep whole. `sample_weight`
        counts in training and in calibration, and only its ratios matter."""
        y = column_or_1d(y)
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        return self._fit(
            X, numbers, groups, sample_weight, "multiclass" if len(self.classes_) > 2 else "binary"
        )

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """[N, classes]."""
        probs = self.predict_uncertainty(X).mean.astype(float)
        probs = np.stack([1 - probs, probs], axis=1) if probs.ndim == 1 else probs
        return probs / probs.sum(axis=1, keepdims=True)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class UARegressor(RegressorMixin, _Estimator):
    """Predicts a real number. The arguments are fields of `uajax.Settings`."""

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """`groups` are subjects, which the inner validation folds keep whole. `sample_weight`
        counts in training and in calibration, and only its ratios matter."""
        return self._fit(X, column_or_1d(y, dtype=float), groups, sample_weight, "regression")

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The mean, and if asked the predictive standard deviation."""
        prediction = self.predict_uncertainty(X)
        return (prediction.mean, prediction.scale) if return_std else prediction.mean

    def predict_interval(self, X: ArrayLike) -> np.ndarray:
        """[N, 2]: 90% intervals, unless `settings` gives `conformal` another rate."""
        prediction = self.predict_uncertainty(X)
        assert self.run_.conformal is not None
        return conformal_intervals(prediction.mean, prediction.scale, self.run_.conformal)
