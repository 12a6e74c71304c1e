"""LightGBM and a linear model on summaries, each tuned by cross-validation in the training data.

A peer is a function of a name for its cache, the training data and the task's metric. It returns a
function that gives, for each label of other data, a probability, a value, or a probability for
each class.
"""

import warnings
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import lightgbm
import numpy as np
from scipy.special import expit, ndtri
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, QuantileTransformer, StandardScaler

from experiments.benchmark.summaries import Summariser
from experiments.benchmark.tasks import Metric, fold_numbers, labelled_rows
from experiments.common import Arrays, cached
from uajax.data import Dataset

Predictor = Callable[[Dataset], np.ndarray]
Fold = tuple[np.ndarray, np.ndarray]

_MOST_ROWS = 40_000  # neighbouring steps of one case add little but time
_OBJECTIVES = {"AUROC": "binary", "RMSE": "regression", "accuracy": "multiclass"}
_TREES = [
    {"num_leaves": leaves, "colsample_bytree": columns, "extra_trees": extra}
    for leaves, columns, extra in product((6, 16), (0.08, 0.25), (False, True))
]
_THEN_TRIED = ({"min_child_samples": 5}, {"min_child_samples": 60}, {"colsample_bytree": 0.6})
_FIXED = {"subsample": 0.8, "subsample_freq": 1, "reg_lambda": 5}
_FIXED |= {"num_threads": 1, "deterministic": True, "force_col_wise": True, "verbose": -1}
_SEARCH_RATE, _FINAL_RATE = 0.1, 0.03
_PENALTIES = np.logspace(5, -1, 13)


class _Table(NamedTuple):
    """Training rows in five folds of subjects. `log_kept` is the log of the share of negative
    labels that were kept, which the logits have to get back."""

    x: np.ndarray
    y: np.ndarray
    folds: list[Fold]
    log_kept: float

    @property
    def tuning_folds(self) -> list[Fold]:
        """Fewer of a large table, where each is precise enough."""
        return self.folds[: 5 if len(self.y) < 2000 else 3 if len(self.y) < 10_000 else 2]


def _table(train: Dataset, metric: Metric) -> _Table:
    case, y = labelled_rows(train)
    is_rare = (y > 0) & (metric == "AUROC")
    share = min(1.0, (_MOST_ROWS - is_rare.sum()) / (~is_rare).sum())
    rows = np.flatnonzero(is_rare | (np.random.default_rng(0).random(len(y)) < share))
    fold = fold_numbers(train, 5)[case[rows]]
    folds = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(5)]
    return _Table(Summariser.fit(train)(train, rows), y[rows], folds, np.log(share))


def _within_labels(values: np.ndarray, train: Dataset) -> np.ndarray:
    y = labelled_rows(train)[1]
    return np.clip(values, y.min(), y.max())


def _fit_trees(train: Dataset, metric: Metric) -> Arrays:
    table = _table(train, metric)
    binning = {"max_bin": 63, "feature_pre_filter": False}
    data = lightgbm.Dataset(table.x, table.y, params=binning, free_raw_data=False)
    classes = int(table.y.max()) + 1 if metric == "accuracy" else 1
    fixed = _FIXED | {"objective": _OBJECTIVES[metric], "num_class": classes}

    def cross_validate(options: dict[str, Any], folds: list[Fold], rate: float) -> dict[str, Any]:
        stop = lightgbm.early_stopping(round(2 / rate), verbose=False)
        params = fixed | options | {"learning_rate": rate}
        return lightgbm.cv(
            params, data, round(50 / rate), folds, callbacks=[stop], return_cvbooster=True
        )

    def tried(options: dict[str, Any]) -> tuple[float, dict[str, Any]]:
        found = cross_validate(options, table.tuning_folds, _SEARCH_RATE)
        return next(min(losses) for name, losses in found.items() if "-mean" in name), options

    best = min(map(tried, _TREES), key=lambda trial: trial[0])
    trials = [best, *(tried(best[1] | change) for change in _THEN_TRIED)]
    options = min(trials, key=lambda trial: trial[0])[1]
    models = cross_validate(options, table.folds, _FINAL_RATE)["cvbooster"].boosters
    fitted = {
        "options": np.array(str(options)),
        "models": np.array([model.model_to_string().encode() for model in models]),
    }
    if metric != "AUROC":
        return fitted
    logits = np.zeros(len(table.y))
    for model, (_, held) in zip(models, table.folds, strict=True):
        logits[held] = model.predict(table.x[held], raw_score=True)
    line = LogisticRegression(C=1e4).fit(logits[:, None], table.y)
    return fitted | {"line": np.r_[line.coef_[0], line.intercept_ + table.log_kept]}


def boosted(name: str, train: Dataset, metric: Metric = "AUROC") -> Predictor:
    """The mean of five LightGBM models, one for each fold. A risk is calibrated out of fold."""
    saved = cached(f"benchmark/trees/{name}", lambda: _fit_trees(train, metric))
    models = [lightgbm.Booster(model_str=text.decode()) for text in saved["models"]]
    summarise = Summariser.fit(train)

    def predict(data: Dataset) -> np.ndarray:
        x = np.ascontiguousarray(summarise(data))
        each = np.array([model.predict(x, raw_score=metric == "AUROC") for model in models])
        if metric == "AUROC":
            return expit(np.polyval(saved["line"], each)).mean(axis=0)
        return _within_labels(each.mean(axis=0), train) if metric == "RMSE" else each.mean(axis=0)

    return predict


def _scaler(by_rank: bool) -> Pipeline:
    """Normal scores by rank, or standard scores cut off at 6. Unknown becomes 0."""
    if by_rank:
        first = QuantileTransformer(n_quantiles=100, random_state=0)
        bound = FunctionTransformer(lambda share: ndtri(share.clip(0.005, 0.995)))
    else:
        first, bound = StandardScaler(), FunctionTransformer(lambda z: z.clip(-6, 6))
    return make_pipeline(first, bound, FunctionTransformer(np.nan_to_num))


def _linear_model(metric: Metric, penalty: float) -> Ridge | LogisticRegression:
    return Ridge(penalty) if metric == "RMSE" else LogisticRegression(C=1 / penalty, max_iter=500)


def _search_linear(table: _Table, metric: Metric) -> Arrays:
    """For each scaling, the penalty falls until the validation loss has risen twice."""

    def loss(x: np.ndarray, penalty: float, fold: Fold) -> float:
        fit, held = fold
        model = _linear_model(metric, penalty).fit(x[fit], table.y[fit])
        if metric == "RMSE":
            return mean_squared_error(table.y[held], model.predict(x[held]))
        return log_loss(table.y[held], model.predict_proba(x[held]), labels=model.classes_)

    losses = np.full((2, len(_PENALTIES)), np.inf)
    for by_rank, row in enumerate(losses):
        x = _scaler(bool(by_rank)).fit_transform(table.x)
        for number, penalty in enumerate(_PENALTIES):
            row[number] = np.mean([loss(x, penalty, fold) for fold in table.tuning_folds])
            if number >= row.argmin() + 2:
                break
    return {"losses": losses}


def linear(name: str, train: Dataset, metric: Metric = "AUROC") -> Predictor:
    """Logistic or ridge regression, refitted to all the rows with the best scaling and penalty."""
    table, summarise = _table(train, metric), Summariser.fit(train)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # empty columns
        losses = cached(f"benchmark/penalties/{name}", lambda: _search_linear(table, metric))
        by_rank, number = np.unravel_index(losses["losses"].argmin(), losses["losses"].shape)
        model = make_pipeline(_scaler(bool(by_rank)), _linear_model(metric, _PENALTIES[number]))
        model.fit(table.x, table.y)

    def predict(data: Dataset) -> np.ndarray:
        x = summarise(data)
        if metric == "AUROC":
            return expit(model.decision_function(x) + table.log_kept)
        if metric == "RMSE":
            return _within_labels(model.predict(x), train)
        return model.predict_proba(x)

    return predict


PEERS = {"LightGBM": boosted, "linear": linear}
