"""Errors are doubted, and sick patients are not. One cohort serves all, so one model is fitted."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import uajax
from uajax.data import from_arrays
from uajax.ops.doubt import DOUBTED

STEPS, NAMES = 30, ["smooth", "sick", "flag", "grade"]


def cohort(count, seed):
    """Three causes: a single spike of `smooth`, a high level of `sick`, and a very rare flag."""
    rng = np.random.default_rng(seed)
    x = np.zeros((count, STEPS, 4))
    x[..., :2] = 20 + rng.normal(size=(count, 1, 2)) + 0.2 * rng.normal(size=(count, STEPS, 2))
    x[..., 3] = rng.integers(3, 9, (count, 1))
    x[rng.random((count, STEPS)) < 0.003, 1] = 0  # a line that was closed
    spiked, flagged, when = (
        rng.random(count) < 0.1,
        rng.random(count) < 0.04,
        rng.integers(STEPS, size=count),
    )
    x[spiked, when[spiked], 0] += rng.uniform(6, 9, spiked.sum())
    x[flagged, when[flagged], 2] = 1
    risk = 1 / (1 + np.exp(2.5 - 1.5 * (np.median(x[..., 1], axis=1) - 20)))
    return x, rng.random(count) < np.where(spiked | flagged, 0.8, risk), spiked, flagged


X, Y, SPIKED, FLAGGED = cohort(256, 1)
PLAIN = ~SPIKED & ~FLAGGED


def dataset(x, y=Y):
    return from_arrays(x, y, variables=NAMES)


@cache
def run():
    return uajax.train(dataset(*cohort(2000, 0)[:2]), progress=False).accepting_shift(*NAMES)


def by_reading(x):
    """Each reading's chance of a fault and its trust, shaped like x."""
    explained = run().explain(dataset(x))
    (case, time, variable, _), own = explained.readings, explained.terms.measurements
    found = np.zeros((2, *x.shape))
    place = np.array([NAMES.index(name) for name in explained.features])[variable]
    found[:, case, time.astype(int), place] = own.fault_chance, own.trust
    return found


def test_a_single_real_spike_and_a_very_rare_flag_are_learnt():
    risk = run().predict(dataset(X)).mean
    assert X[..., 2].mean() < 0.002
    assert risk[SPIKED].mean() > 0.7 and risk[FLAGGED].mean() > 0.6 and risk[PLAIN].mean() < 0.25


def test_extremes_that_confirm_each_other_are_believed_and_a_placeholder_is_ignored():
    x = X.copy()
    x[0, 10:20, 1] = 24 + 0.1 * np.arange(10)
    x[1, 5, 1], x[2, 7, 3] = 200, 4.5
    chance, trust = by_reading(x)
    assert chance[0, 10:20, 1].max() < 0.01 and min(chance[1, 5, 1], chance[2, 7, 3]) > DOUBTED
    assert trust[..., 1][x[..., 1] == 0].max() < 0.01
    assert not chance[..., 2].any() and np.mean(chance[x != 0] > DOUBTED) < 0.002


def test_a_worse_value_never_looks_safer_and_the_interval_holds_both_answers():
    x, before = X.copy(), run().predict(dataset(X))
    x[:, 15, 0] = 100  # beyond every spike in training
    doubted, after = by_reading(x)[0][:, 15, 0] > DOUBTED, run().predict(dataset(x))
    assert doubted.mean() > 0.95 and np.mean(after.mean < before.mean - 0.05) < 0.05
    x[:, 15, 0] = np.nan
    without = run().predict(dataset(x)).mean
    assert np.all((after.low <= without + 0.02) & (without - 0.02 <= after.high))
    matters = (without < run().rule.points[0] / 2) & (after.mean > 0.5)
    assert matters.sum() > 20 and np.all(run().rule(after)[matters] == uajax.decisions.UNKNOWN)


def test_two_extremes_in_a_short_record_and_a_repeated_new_grade_are_believed():
    x = X.copy()
    x[PLAIN.argmax(), 15, :2], x[-1, 20:, 3] = 100, 12
    chance, trust = by_reading(x)
    assert chance[PLAIN.argmax(), 15, :2].min() > DOUBTED
    assert trust[PLAIN.argmax(), 15, :2].min() > 0.4 and trust[-1, 20:, 3].min() > 0.99


def test_in_a_record_full_of_faults_they_are_ignored():
    rng = np.random.default_rng(2)
    struck = (rng.random(X.shape) < 0.05) & (X != 0)
    x = np.where(struck, X * rng.uniform(2, 10, X.shape) ** rng.choice([-1, 1], X.shape), X)
    chance, trust = by_reading(x)
    assert roc_auc_score(struck.ravel(), chance.ravel()) > 0.97 and trust[struck].mean() < 0.25
    moved = run().predict(dataset(x)).mean - run().predict(dataset(X)).mean
    assert np.median(np.abs(moved)) < 0.02


def test_an_ignored_reading_that_would_matter_is_held_by_the_interval():
    x = X.copy()
    x[:, 2::6, 0] += 8 + 10 * np.arange(5)  # so many spikes that they are taken for faults
    before, after = run().predict(dataset(X)), run().predict(dataset(x))
    is_low = before.high < 0.3
    assert is_low.sum() > 20 and np.median(after.mean[is_low]) < 0.3
    assert np.median(after.high[is_low]) > 0.5


def test_no_result_depends_on_the_ids():
    data = dataset(X)
    renamed = replace(data, ids=np.char.add("other-", data.ids))
    np.testing.assert_array_equal(run().predict(renamed).high, run().predict(data).high)


def test_a_stated_error_sets_sigma_and_lowers_a_readings_attention():
    errors = np.where(np.arange(STEPS)[:, None] % 2, 3.0, 0.1) * np.ones_like(X)
    explained = run().explain(from_arrays(X[:8], variables=NAMES, errors=errors[:8]))
    own, readings = explained.terms.measurements, explained.readings
    of_smooth = (readings.variable == explained.features.index("smooth")) & (
        own.fault_chance < 0.001
    )
    noisy, precise = (of_smooth & (readings.error == size) for size in (3.0, 0.1))
    assert own.sigma[noisy].mean() == pytest.approx(30 * own.sigma[precise].mean(), rel=0.05)
    assert own.trust[noisy].mean() < 0.3 * own.trust[precise].mean()
