"""The baselines of a cross-validation. Each is tuned by subject, inside the cases it is given."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from uajax.core.splits import Split, folds
from uajax.data.dataset import Dataset
from uajax.data.summaries import SUMMARIES, static_features, summary_features
from uajax.runs.follow_up.cox import cox_risks
from uajax.runs.outcomes.survival import Survival
from uajax.runs.run import Run

_MOST_ROWS = 40_000
_INNER_FOLDS = 5
# Of the features, labels, weights and inner folds; gives a function of other features.
Peer = Callable[[str, np.ndarray, np.ndarray, np.ndarray, list[Split]], Callable[..., np.ndarray]]


def _normal_scores(x: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Fitted to these features, with a further one for each that can be missing."""
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, QuantileTransformer, StandardScaler

    return (
        make_pipeline(
            QuantileTransformer(
                n_quantiles=min(100, len(x)), output_distribution="normal", random_state=0
            ),
            FunctionTransformer(partial(np.clip, min=-3, max=3)),
            SimpleImputer(add_indicator=True, keep_empty_features=True),
            StandardScaler(),
        )
        .fit(x)
        .transform
    )


def _linear(task: str, x: Any, y: Any, weights: Any, inner: list[Split]) -> Callable[..., Any]:
    """A logistic or linear regression on normal scores, with a tuned ridge penalty."""
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.model_selection import GridSearchCV

    scores, penalties = _normal_scores(x), np.logspace(0, 4, 9)
    model, grid, scoring = {
        "classes": (LogisticRegression(max_iter=300), {"C": 1 / penalties}, "neg_log_loss"),
        "number": (Ridge(), {"alpha": penalties}, "neg_mean_squared_error"),
    }[task]
    search = GridSearchCV(model, grid, scoring=scoring, cv=inner[:3])
    search.fit(scores(x), y, sample_weight=weights)
    predict = search.predict_proba if task == "classes" else search.predict
    return lambda other: predict(scores(other))


def _boosted(task: str, x: Any, y: Any, weights: Any, inner: list[Split]) -> Callable[..., Any]:
    """A LightGBM model for each inner fold, stopped early on it. The first chooses their size."""
    import lightgbm

    def fitted(split: Split, leaves: int) -> Any:
        options: dict[str, Any] = {
            "num_leaves": leaves,
            "n_estimators": 2000,
            "learning_rate": 0.03,
        }
        options |= {"colsample_bytree": 0.3, "subsample": 0.8, "subsample_freq": 1, "max_bin": 63}
        options |= {"reg_lambda": 10, "min_child_samples": min(20, len(x) // 10 + 1), "verbose": -1}
        options |= {"objective": "poisson"} if task == "rate" else {}
        kind = lightgbm.LGBMClassifier if task == "classes" else lightgbm.LGBMRegressor
        own, held = split
        return kind(n_jobs=1, random_state=0, **options).fit(
            x[own],
            y[own],
            sample_weight=weights[own],
            eval_set=[(x[held], y[held])],
            eval_sample_weight=[weights[held]],
            callbacks=[lightgbm.early_stopping(50, verbose=False)],
        )

    # A fold that lacks a class can neither be fitted to nor judge.
    inner = [s for s in inner if task != "classes" or set(y[s.train]) == set(y)] or inner
    tried = [fitted(inner[0], leaves) for leaves in (4, 16)]
    best = min(tried, key=lambda model: min(model.best_score_["valid_0"].values()))
    models = [best, *(fitted(split, best.num_leaves) for split in inner[1:])]
    method = "predict_proba" if task == "classes" else "predict"
    return lambda other: np.mean([getattr(model, method)(other) for model in models], axis=0)


def available() -> dict[str, Peer]:
    """The peers, by name."""
    return {"regression": _linear} | ({"LightGBM": _boosted} if find_spec("lightgbm") else {})


def predict_peers(run: Run, train: Dataset, test: Dataset) -> dict[str, np.ndarray]:
    """Each peer's `Outcome.scored` for the rows of `test`, from the inputs that the run reads."""
    assert run.preprocessor is not None and run.settings is not None
    outcome, peers = run.outcome, available()
    train, test = outcome.inputs(train), outcome.inputs(test)
    window, rng = run.preprocessor, np.random.default_rng(run.settings.seed)

    def features(data: Dataset, chosen: np.ndarray | slice) -> np.ndarray:
        case, time, _ = run.rows(data)
        case, start = case[chosen], window.start if time is None else -np.inf
        time = np.full(len(case), window.start + window.hours) if time is None else time[chosen]
        series = summary_features(data, case, time, list(window.scales), start)
        return np.c_[
            series, static_features(data, train, list(window.descriptors))[case], time
        ].astype(np.float32)

    rows = run.rows(train)
    known = np.flatnonzero(~np.isnan(rows.labels).reshape(len(rows.case), -1).all(axis=1))
    chosen = np.sort(rng.permutation(known)[:_MOST_ROWS])
    x, other, subjects = (
        features(train, chosen),
        features(test, np.s_[:]),
        train.subject_ids[rows.case[chosen]],
    )

    def fit(peer: Peer, task: str, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        own = ~np.isnan(y)
        strata = y[own] if task == "classes" else y[own] > 0
        count = min(_INNER_FOLDS, len(np.unique(subjects[own])))
        inner = folds(np.random.default_rng(0), subjects[own], strata, count)
        with warnings.catch_warnings(action="ignore"):  # of weak penalties that tuning then drops
            return peer(task, x[own], y[own], weights[own], inner)(other)

    labels, found = rows.labels[chosen], {}
    if isinstance(outcome, Survival):
        del peers["regression"]
        found["Cox"] = cox_on_summaries(outcome, x, labels, subjects, other, len(window.scales))
    found |= {name: outcome.peer(partial(fit, peer), labels) for name, peer in peers.items()}
    return {name: own.astype(np.float32) for name, own in found.items()}


def cox_on_summaries(
    outcome: Survival,
    x: np.ndarray,
    labels: np.ndarray,
    subjects: np.ndarray,
    other: np.ndarray,
    variables: int,
) -> np.ndarray:
    """On the variables' last values or on all their summaries, whichever validates better."""
    cases, tables = outcome.follow_up(labels), []
    last = np.r_[0 : SUMMARIES * variables : SUMMARIES, SUMMARIES * variables : x.shape[1]]
    for columns in (last, np.s_[:]):
        scores = _normal_scores(x[:, columns])
        tables.append((scores(x[:, columns]), scores(other[:, columns])))
    count = min(_INNER_FOLDS, len(np.unique(subjects)))
    inner = folds(np.random.default_rng(0), subjects, cases.cause, count)
    return cox_risks(tables, cases, inner[:3], len(outcome.causes), outcome.horizons)
