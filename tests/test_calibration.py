import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, log_expit, softmax

from uajax import UajaxError
from uajax.calibration import (
    conformal_intervals,
    conformal_quantile,
    conformal_sets,
    fit_conformal,
    fit_intervals,
    fit_line,
    fit_temperature,
)


def test_ten_logits_of_two_with_eight_positives():
    labels = [1] * 8 + [0] * 2
    assert fit_temperature([2.0] * 10, labels) == pytest.approx(2 / math.log(4), rel=1e-6)
    assert fit_temperature([[1.0, 3.0]] * 10, labels) == pytest.approx(2 / math.log(4), rel=1e-6)


@given(st.lists(st.tuples(st.floats(-30, 30), st.booleans()), min_size=1, max_size=20))
def test_scaling_never_raises_the_nll_of_its_own_data(cases):
    logits, labels = map(np.array, zip(*cases, strict=True))
    signed = np.where(labels, logits, -logits)
    temperature = fit_temperature(logits, labels)
    assert -log_expit(signed / temperature).sum() <= -log_expit(signed).sum() + 1e-9


def test_temperature_of_a_monte_carlo_average_and_of_three_classes():
    rng = np.random.default_rng(0)
    drawn = rng.normal(0, 3, 20_000) + rng.normal(0, 4, (8, 20_000))
    labels = rng.random(20_000) < expit(drawn / 2).mean(axis=0)
    assert fit_temperature(drawn, labels, sampled=True) == pytest.approx(2, rel=0.1)
    assert fit_temperature(drawn.mean(axis=0), labels) > 2.5  # the mean logit is another model
    logits = drawn[:3].T
    classes = (softmax(logits / 3, axis=1).cumsum(1) < rng.random((20_000, 1))).sum(1)
    assert fit_temperature(logits, classes) == pytest.approx(3, rel=0.05)


def test_a_line_undoes_shrunken_logits():
    rng = np.random.default_rng(0)
    logits = rng.normal(-1, 1.5, (1, 20_000))
    labels = rng.random(20_000) < expit(1.4 * logits[0] + 0.5)
    assert fit_line(logits, labels) == pytest.approx((1.4, 0.5), abs=0.06)


def test_conformal_quantiles_of_small_cases():
    assert conformal_quantile([1, 2, 3, 4], 0.1) == conformal_quantile([], 0.5) == math.inf
    assert conformal_quantile(np.arange(39, 0, -1), 0.1) == 36


@given(st.integers(1, 300), st.integers(1, 99))
def test_conformal_rank_is_exact(n, percent):
    rank = -(-(n + 1) * (100 - percent) // 100)
    assert conformal_quantile(range(1, n + 1), percent / 100) == (rank if rank <= n else math.inf)


@pytest.mark.parametrize("by_class", [False, True])
def test_sets_cover_as_promised_even_for_a_miscalibrated_model(by_class):
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        risk = rng.beta(1, 5, 2000)
        y, probs = (rng.random(2000) < risk).astype(int), risk**2
        thresholds = fit_conformal(probs[:1000], y[:1000], 0.1, by_class=by_class)
        hit = conformal_sets(probs, thresholds)[np.arange(2000), y][1000:]
        covered.append([hit.mean(), hit[y[1000:] == 1].mean()])
    overall, positives = np.mean(covered, axis=0)
    assert overall == pytest.approx(0.9, abs=0.004)
    assert positives == pytest.approx(0.903, abs=0.008) if by_class else positives < 0.6


def test_bad_input_is_refused():
    with pytest.raises(UajaxError, match="finite"):
        fit_temperature([np.nan], [1])
    with pytest.raises(UajaxError, match="one label from 0 to 1"):
        fit_temperature([1.0], [2])
    with pytest.raises(UajaxError, match="alpha"):
        conformal_quantile([1.0], 10)


def test_intervals_are_cut_at_their_bounds_and_still_cover():
    y = np.random.default_rng(0).normal(size=20_000).clip(-1.5, 1)
    mean, scale = y / 2 + np.random.default_rng(1).normal(size=y.size), np.ones(y.size)
    found = {}
    for bounds in ((-np.inf, np.inf), (-1.5, 1), (-1.5, 0.9)):
        thresholds = fit_intervals(mean[::2], 1, y[::2], 0.1, bounds=bounds)
        low, high = conformal_intervals(mean, scale, thresholds)[1::2].T
        found[bounds[1]] = np.mean((low <= y[1::2]) & (y[1::2] <= high)), np.mean(high - low)
        assert bounds[0] <= low.min() and high.max() <= bounds[1]
    assert found[1][0] >= found[np.inf][0] > 0.89 and found[1][1] < 0.7 * found[np.inf][1]
    assert np.isinf(thresholds[1])  # too many labels lie above 0.9 for that end to hold
