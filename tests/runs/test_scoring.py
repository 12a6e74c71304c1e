"""The intervals of `evaluate` hold the truth. `experiments/coverage.py` has more cohorts."""

from functools import partial

import jax
import numpy as np
import pytest

from experiments.coverage import holds, risks
from tests.helpers import key
from uajax.runs.outcomes import binary
from uajax.runs.outcomes.binary import Binary
from uajax.runs.scoring import score


@pytest.mark.parametrize(("slope", "each"), [(1.0, 1), (1.6, 1), (1.0, 5)])
def test_every_interval_covers(slope, each):
    held = holds(Binary(), partial(risks, slope=slope, each=each), 200 * each + 100, 40, slope == 1)
    # Of 40 cohorts, a sound interval misses nine once in about 2,000 tries.
    assert [name for name, own in held.items() if own.mean() < 0.8] == []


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
