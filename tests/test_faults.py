"""The public faults, and the damaged copy that training makes with them."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import uajax
from tests.helpers import key, sequences
from uajax import UajaxError, faults

BATCH = sequences(cases=200, steps=8)
BATCH = BATCH._replace(x=np.where(BATCH.mask[..., None], BATCH.x, np.nan))
ALL = (faults.gaps, faults.spikes, faults.swaps, faults.noise)


@pytest.mark.parametrize("fault", ALL)
@settings(max_examples=5)
@given(st.integers(0, 2**31 - 1))
def test_a_fault_strikes_some_real_steps_and_nothing_else(fault, seed):
    found = jax.jit(fault)(key(seed), BATCH)
    np.testing.assert_array_equal(np.isnan(found.x), np.isnan(BATCH.x))
    np.testing.assert_array_equal(found.y, BATCH.y)
    assert 0.08 < np.mean((found.x != BATCH.x)[BATCH.mask].any(axis=1)) < 0.55


def test_the_prior_rises_just_where_a_step_was_changed_whatever_the_unit():
    damage = jax.jit(lambda batch: faults.with_damage(key(), batch, (*ALL, lambda _, b: -b.x)))
    found = damage(BATCH)
    changed = (found.damaged != BATCH.x).any(axis=2) & BATCH.mask
    np.testing.assert_array_equal(found.sigma_prior > 0.3, changed)
    assert 0.2 < np.mean(~changed.any(axis=1)) < 0.7
    scaled = damage(BATCH._replace(x=BATCH.x * np.float32([1, 100, 0.01])))
    np.testing.assert_allclose(scaled.sigma_prior, found.sigma_prior, atol=1e-4)


def test_tokens_are_swapped_and_take_no_noise():
    tokens = uajax.Batch(np.arange(40).reshape(10, 4))
    assert (jax.jit(faults.swaps)(key(), tokens).x % 4 == tokens.x % 4).all()
    with pytest.raises(UajaxError, match="use swaps"):
        faults.noise(key(), tokens)
