"""The intervals of `evaluate` hold the truth. `experiments/coverage.py` has more cohorts."""

from functools import partial

import jax
import numpy as np
import pytest
from scipy.stats import binomtest

from experiments.coverage import holds, holds_across_folds, risks
from tests.helpers import key
from uajax.runs.outcomes import binary
from uajax.runs.outcomes.binary import Binary
from uajax.runs.scoring import score


@pytest.mark.parametrize(("slope", "each", "alert"), [(1, 1, 0.5), (1.6, 1, 0.2), (1, 5, 0.5)])
def test_every_interval_holds_among_60_subjects(slope, each, alert):
    cohort = partial(risks, slope=slope, each=each)
    held = holds(Binary(), cohort, 60 * each, 60, calibrated=slope == 1, alert=alert)
    # Of 60 cohorts, a sound interval misses ten once in about 1,400 tries.
    assert [name for name, own in held.items() if own.mean() < 0.85] == []


def test_so_do_those_of_a_cross_validation_of_noise():
    held = holds_across_folds(60, 0.0, 40)
    assert min(held[name].mean() for name in ("auroc", "nll", "brier", "ppv")) >= 0.85


def test_a_perfect_score_on_a_few_cases_is_not_certain():
    y = np.r_[np.ones(5), np.zeros(20)].astype("f4")
    scored = np.c_[0.1 + 0.8 * y, np.full(25, 0.5)].astype("f4")
    names = "sensitivity", "specificity", "ppv"
    values, ends = score(key(), Binary(), names, scored, y, np.arange(25), resamples=64)
    exact = [binomtest(count, count).proportion_ci() for count in (5, 20, 5)]
    assert (values == 1).all() and np.allclose(ends, exact)
    ends = score(key(), Binary(), ("auroc",), scored[:, 0], y, np.arange(25), resamples=64)[1]
    assert ends[0, 0] < 0.8


def test_miscalibration_lifts_the_lower_end_above_zero():
    p, y, subjects = risks(np.random.default_rng(0), 3000, slope=1.6)
    arrays = p.astype("f4"), y.astype("f4"), subjects
    values, ends = score(key(), Binary(), ("ece", "mce"), *arrays, resamples=256)
    assert (ends[:, 0] > 0.01).all() and ends[0, 1] < values[0] + 0.03


@pytest.mark.parametrize("name", binary.METRICS)
def test_the_scores_of_all_resamples_at_once_are_the_public_ones(name):
    rng = np.random.default_rng(0)
    p = rng.random(60).round(1).astype("f4")  # with ties, and on the bins' edges
    y, weights = (rng.random(60) < p).astype("f4"), rng.poisson(1.0, (60, 5)).astype(float)
    expected = jax.jit(jax.vmap(lambda w: binary.METRICS[name].function(p, y, weights=w), 1))
    found = Binary.metrics[name].function(p, y, weights=weights)
    np.testing.assert_allclose(found, expected(weights), atol=1e-5)
