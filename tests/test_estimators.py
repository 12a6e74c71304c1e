"""Each fit has 100 cases for RETAIN, or 257 to 512 for the default model, so that few compile."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

from uajax.estimators import UAClassifier, UARegressor


def cases(count):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(count, 1, 2)) + 0.2 * rng.normal(size=(count, 4, 2))
    return np.where(rng.random(signal.shape) < 0.3, np.nan, signal), signal[:, :, 0].mean(axis=1)


X, Y = cases(200)
SMALL = {
    "model": "retain",
    "embedding_size": 3,
    "hidden_size": 2,
    "steps": 2,
    "ensemble": 1,
    "epochs": 15,
}
SMALL |= {"attention": "mc-dropout", "samples": 2, "learning_rate": 0.03, "penalty": 1.0}
SMALL["settings"] = {"channels": ["last"], "input_dropout": 0.0, "rescale": False}


def test_a_grid_search_prefers_the_classifier_that_can_learn():
    y = np.where(np.median(Y) < Y, "ill", "well")
    grid = {"learning_rate": np.array([1e-9, 0.03])}
    estimator = UAClassifier(**SMALL)
    search = GridSearchCV(estimator, grid, cv=2, scoring="neg_log_loss", refit=False)
    assert search.fit(X, y).best_params_ == {"learning_rate": 0.03}
    best = clone(search.estimator).fit(X[:100], y[:100], groups=np.arange(100))
    assert best.score(X[100:], y[100:]) > 0.85
    backwards = best.predict_proba(X[:99:-1])[::-1]
    np.testing.assert_allclose(backwards, best.predict_proba(X[100:]), atol=1e-6)
    rounded = best.predict_proba(X[100:].astype(np.float32))
    np.testing.assert_allclose(rounded, backwards, atol=1e-6)
    with pytest.raises(NotFittedError):
        clone(best).predict(X)


def test_the_regressor_cross_validates_and_gives_intervals():
    estimator = UARegressor(**SMALL)
    assert cross_val_score(estimator, X, Y, cv=2).min() > 0.7
    fitted = estimator.fit(X[:100], Y[:100])
    low, high = fitted.predict_interval(X[100:]).T
    assert np.mean((low < Y[100:]) & (Y[100:] < high)) > 0.75 and np.mean(high - low) < 2.5
    with pytest.raises(ValueError, match=r"give \[N, T, 2\]"):
        fitted.predict(X[..., :1])


@pytest.mark.parametrize(
    ("options", "count"),
    [({}, 300), (SMALL | {"settings": SMALL["settings"] | {"rescale": True}}, 100)],
    ids=["default", "retain"],
)
def test_sample_weights_move_the_risk_and_calibration_keeps_that(options, count):
    x, y = cases(count + 20)[0], np.arange(count + 20) % 2
    weights = np.where(np.arange(len(y)) < 20, 0, 1 + 3 * y)
    fitted = UAClassifier(**options).fit(x, y, sample_weight=weights)
    assert fitted.predict_proba(x)[:, 1].mean() == pytest.approx(0.8, abs=0.07)
    assert len(fitted.run_.provenance["subjects"]["fitted"]) == count
    with pytest.raises(ValueError, match=f"sample_weight must be {len(y)} numbers"):
        fitted.fit(x, y, sample_weight=-weights)


def long_frame():
    case, step, variable = np.nonzero(~np.isnan(X))
    columns = {"id": 1000 - case, "time": step, "variable": np.array(["a", "b"])[variable]}
    frame = pd.DataFrame(columns | {"value": X[case, step, variable]})
    return frame.sample(frac=1, random_state=0), pd.Series(Y > 0, 1000 - np.arange(len(Y)))


def test_a_long_frame_is_matched_with_its_labels_by_id():
    frame, y = long_frame()
    fitted = UAClassifier(**SMALL, reading={"allow_leak": "a"})
    fitted.fit(frame[frame.id > 900], y[y.index > 900])
    assert fitted.score(frame, y) > 0.85
    assert np.mean(fitted.predict(frame) == y[frame.id.unique()]) == fitted.score(frame, y)
    assert fitted.score(frame, frame.id.map(y)) == fitted.score(frame, y)
    each = [case for _, case in frame.groupby("id")]
    assert fitted.score(each, y.sort_index().to_numpy()) == fitted.score(frame, y)
    assert cross_val_score(fitted, each, y.sort_index(), cv=2).min() > 0.8


def test_labels_that_cannot_be_matched_with_a_frames_cases_are_refused():
    frame, y = long_frame()
    with pytest.raises(ValueError, match="Series whose index is the ids"):
        UAClassifier().fit(frame, y.to_numpy())
    with pytest.raises(ValueError, match="varies within the ids"):
        UAClassifier().fit(frame, frame.value > 0)


def test_a_search_over_the_penalty_keeps_the_default_model():
    estimator = UAClassifier()
    (x, y), split = cases(400), (np.arange(300), np.arange(300, 400))
    search = GridSearchCV(estimator, {"penalty": [1.0, 20.0]}, cv=[split]).fit(x, y > 0)
    assert search.best_estimator_.run_.settings.model == "events" and search.best_score_ > 0.85
