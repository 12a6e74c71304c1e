"""The ops of attention over measurements, against their definitions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from tests.helpers import key
from uajax import UajaxError
from uajax.ops import attend_segments

pytestmark = pytest.mark.usefixtures("exact_products")
attend = jax.jit(attend_segments, static_argnames=("num_segments", "return_residual"))


@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 300]))
def test_each_segment_is_a_softmax_of_its_own_whatever_the_padding_holds(seed, size):
    rng = np.random.default_rng(seed)
    mu, values = size * rng.normal(size=(12, 2)).astype("f4"), rng.normal(size=(12, 3))
    segments, real = rng.integers(5, size=12), rng.random(12) < 0.7
    padded = (np.where(real[:, None], own, np.nan) for own in (mu, values))
    context, weights = attend(key(), next(padded), 0.0, next(padded), segments, 5, mask=real)
    assert not weights[~real].any()
    for g in range(5):
        own = real & (segments == g)
        alpha = softmax(mu[own], axis=0) if own.any() else mu[own]
        np.testing.assert_allclose(weights[own], alpha, atol=1e-5)
        np.testing.assert_allclose(context[g], alpha.T @ values[own], atol=1e-5)


def test_scores_have_each_entrys_sigma_and_gradients_are_finite_when_all_is_padding():
    def weights(key, mu, mask=None):
        sigma = jnp.array([0.3, 0.4])
        return attend_segments(key, mu, sigma, jnp.eye(2), jnp.zeros(2, int), 2, mask=mask)[1]

    drawn = jax.vmap(weights, (0, None))(jax.random.split(key(), 4000), jnp.array([1.0, 0.0]))
    lead = np.log(drawn[:, 0] / drawn[:, 1])
    assert (lead.mean(), lead.std()) == pytest.approx((1, 0.5), abs=0.03)
    gradient = jax.grad(lambda mu: weights(key(), mu, jnp.zeros(2, bool))[0])(jnp.full(2, jnp.nan))
    assert not gradient.any()
    with pytest.raises(UajaxError, match="must be"):
        attend_segments(key(), jnp.zeros(3), 0.0, jnp.zeros((2, 1)), jnp.zeros(3, int), 1)
