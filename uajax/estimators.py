"""A scikit-learn classifier and regressor over arrays [N, T, F], or over a long data frame."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from uajax.calibration import conformal_intervals
from uajax.data import Dataset, from_arrays, read
from uajax.errors import UajaxError, name_some
from uajax.runs.settings import Settings
from uajax.runs.training import train
from uajax.types import Prediction

__all__ = ["UAClassifier", "UARegressor"]

# An array [N, T, F] with NaN for what is missing, a long data frame, or a frame for each case.
Cases: TypeAlias = ArrayLike | pd.DataFrame | Sequence[pd.DataFrame]


class _Estimator(BaseEstimator):
    """The arguments are fields of `uajax.Settings`; `settings` is a dict of any others.

    None stands for the model's default. A setting that only RETAIN has needs `model="retain"`.

    `reading` is a dict of options for `uajax.data.read`, which reads a data frame.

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
        random_state: int | np.random.RandomState | None = 0,
        settings: dict[str, Any] | None = None,
        reading: dict[str, Any] | None = None,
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
        self.reading = reading

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = False
        return tags

    def _cases(
        self, X: Cases, *columns: ArrayLike | None, is_new: bool = True
    ) -> tuple[Dataset | np.ndarray, list[Any]]:
        """A frame's cases in the order of their first rows, and the columns in that order."""
        if not is_new:
            check_is_fitted(self, "run_")
        parts = list(X) if isinstance(X, list | pd.Series) else []
        is_split = bool(parts) and isinstance(parts[0], pd.DataFrame)
        if not is_split and not hasattr(X, "__arrow_c_stream__"):
            return np.asarray(X), list(columns)
        frame = pd.concat(parts) if is_split else X
        frame = frame if isinstance(frame, pd.DataFrame) else pa.table(frame).to_pandas()
        like = None if is_new else self.run_.provenance["reading"]
        data = read(frame, labels=False, like=like, **(self.reading or {}))
        roles = data.reading["tables"][0]["columns"]
        ids = frame[next(name for name in frame if roles.get(str(name).strip()) == "id")]
        order = _places(data, ids.dropna().unique())
        if is_split and len(order) != len(parts):
            raise UajaxError(
                f"X has {len(parts)} frames and {len(order)} ids; give each case a frame"
            )
        is_sorted = bool(np.all(np.diff(order) > 0)) or ids.is_monotonic_increasing
        if not is_split:
            columns = tuple(c if c is None else _by_case(c, ids, is_sorted) for c in columns)
        return data.take(order), list(columns)

    def _fit(
        self,
        cases: Dataset | np.ndarray,
        y: np.ndarray,
        groups: ArrayLike | None,
        weights: ArrayLike | None,
        outcome: str,
    ) -> Self:
        values = {name: value for name, value in self.get_params().items() if value is not None}
        extra, _ = values.pop("settings", {}), values.pop("reading", None)
        seed = values.pop("random_state", None)
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        values |= {"seed": seed, "outcome": outcome}
        if isinstance(cases, Dataset):
            check_consistent_length(cases.ids, y, groups)
            subjects = cases.subjects if groups is None else np.asarray(groups, str)
            data = replace(cases, labels=y.astype(float), subjects=subjects)
            self.n_steps_in_, self.n_features_in_ = None, len(data.variables)
        else:
            data = _rounded(from_arrays(cases, y, subjects=groups))
            _, self.n_steps_in_, self.n_features_in_ = cases.shape
            values["window"] = max(cases.shape[1] - 1, 1)
        data = data if weights is None else _weighted(data, weights)
        self.run_ = train(data, Settings().changed(**values | extra), progress=False)
        return self

    def predict_uncertainty(self, X: Cases) -> Prediction:
        """The whole `uajax.Prediction`. A frame's cases come in the order of their first rows."""
        check_is_fitted(self, "run_")
        if self.n_steps_in_ is None:
            if not isinstance(data := self._cases(X, is_new=False)[0], Dataset):
                raise UajaxError("this was fitted on a data frame; give it one like that")
            return self.run_.predict(data)
        if np.shape(X)[2:] != (self.n_features_in_,):
            raise UajaxError(f"X has shape {np.shape(X)}; give [N, T, {self.n_features_in_}]")
        return self.run_.predict(_by_content(np.asarray(X, float)))


def _places(data: Dataset, ids: np.ndarray) -> np.ndarray:
    """Where the dataset, whose ids are text, has the cases of a frame's ids."""
    texts = [str(int(i) if isinstance(i, float) and i % 1 == 0 else i).strip() for i in ids]
    places = pd.Index(data.ids).get_indexer(texts)
    if (places < 0).any():
        lost = np.array(texts)[places < 0]
        raise UajaxError(f"the ids {name_some(lost)} are not read as cases; leave their rows out")
    return places


def _by_case(column: Any, ids: pd.Series, is_sorted: bool) -> np.ndarray:
    """A value for each case, from one for each row, a Series by id, or one for each case."""
    cases, is_series = pd.Index(ids.dropna().unique()), isinstance(column, pd.Series)
    if np.ndim(column) == 0:
        return column
    if len(column) == len(ids) and (not is_series or column.index.equals(ids.index)):
        by_id = pd.Series(np.ravel(column)).groupby(ids.to_numpy(), sort=False)
        if (varies := by_id.nunique() > 1).any():
            raise UajaxError(
                f"the label, group or weight varies within the ids {name_some(cases[varies])}; "
                "give each case one"
            )
        return by_id.first().to_numpy()
    if is_series and column.index.is_unique and cases.isin(column.index).all():
        return column.loc[cases].to_numpy()
    is_plain = not is_series or column.index.equals(pd.RangeIndex(len(column)))
    if len(column) != len(cases) or not (is_sorted and is_plain):
        raise UajaxError(
            f"cannot tell which of {len(column)} values belongs to which of the {len(cases)} ids; "
            "give a pandas Series whose index is the ids"
        )
    return column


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
        X: Cases,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """`groups` are subjects, which the inner validation folds keep whole. `sample_weight`
        counts in training and in calibration, and only its ratios matter."""
        data, (y, groups, sample_weight) = self._cases(X, y, groups, sample_weight)
        y = column_or_1d(y)
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        return self._fit(
            data,
            numbers,
            groups,
            sample_weight,
            "multiclass" if len(self.classes_) > 2 else "binary",
        )

    def predict_proba(self, X: Cases) -> np.ndarray:
        """[N, classes]."""
        probs = self.predict_uncertainty(X).mean.astype(float)
        probs = np.stack([1 - probs, probs], axis=1) if probs.ndim == 1 else probs
        return probs / probs.sum(axis=1, keepdims=True)

    def predict(self, X: Cases) -> np.ndarray:
        """The likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def score(self, X: Cases, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy."""
        return super().score(X, *self._cases(X, y, sample_weight, is_new=False)[1])


class UARegressor(RegressorMixin, _Estimator):
    """Predicts a real number. The arguments are fields of `uajax.Settings`."""

    def fit(
        self,
        X: Cases,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """`groups` are subjects, which the inner validation folds keep whole. `sample_weight`
        counts in training and in calibration, and only its ratios matter."""
        data, (y, groups, sample_weight) = self._cases(X, y, groups, sample_weight)
        return self._fit(data, column_or_1d(y, dtype=float), groups, sample_weight, "regression")

    def predict(
        self, X: Cases, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The mean, and if asked the predictive standard deviation."""
        prediction = self.predict_uncertainty(X)
        return (prediction.mean, prediction.scale) if return_std else prediction.mean

    def score(self, X: Cases, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R²."""
        return super().score(X, *self._cases(X, y, sample_weight, is_new=False)[1])

    def predict_interval(self, X: Cases) -> np.ndarray:
        """[N, 2]: 90% intervals, unless `settings` gives `conformal` another rate."""
        prediction = self.predict_uncertainty(X)
        assert self.run_.conformal is not None
        return conformal_intervals(prediction.mean, prediction.scale, self.run_.conformal)
