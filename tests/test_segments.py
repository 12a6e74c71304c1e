"""The ops of attention over measurements, against their definitions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

from tests.helpers import key
from uajax import Batch, UajaxError
from uajax._runtime.chunks import cut, take_chunk
from uajax._runtime.ragged import Ragged
from uajax.ops import attend_segments
from uajax.ops.readout import STRIDE, Laplace, gate, init_posterior, read_out
from uajax.ops.segments import merge_so_far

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


def test_merged_steps_are_attention_over_all_so_far():
    rng = np.random.default_rng(0)
    mu, values, step = 5 * rng.normal(size=9), rng.normal(size=(9, 2)), np.repeat([0, 1, 3], 3)
    context, _, residual = attend(None, mu, 0.0, values, step, 4, return_residual=True)
    for t, (merged, total) in enumerate(zip(*merge_so_far(context, residual), strict=True)):
        np.testing.assert_allclose(merged, softmax(mu[step <= t]) @ values[step <= t], atol=1e-5)
        assert total == pytest.approx(logsumexp(mu[step <= t]), abs=1e-5)


def test_the_gate_splits_the_readout_exactly():
    rng = np.random.default_rng(0)
    c, directions, weights = (jnp.asarray(rng.normal(size=s)) for s in ((4, 5), (5, 3), (11, 2)))
    summed = jnp.einsum("nd,ncd->nc", c, gate(c, directions, weights))
    np.testing.assert_allclose(summed, read_out(c, directions, weights), rtol=1e-4)


def test_laplace_draws_have_the_stated_covariance_and_no_error_in_their_mean():
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 2)))[0].astype("f4")
    own = init_posterior(np.ones((1, 4), int), 1)
    own |= {"basis": basis, "curvature": np.float32([[3], [24]])}
    params = {"posterior": own, "readout": jnp.zeros((4, 1)), "bias": jnp.zeros(1)}
    drawn = jax.vmap(lambda n: Laplace().sample(key(), n, params)["readout"])(jnp.arange(8000))
    drawn = STRIDE * np.asarray(drawn[..., 0])
    precision = np.eye(4) + basis * [3, 24] @ basis.T
    np.testing.assert_allclose(np.cov(drawn.T), np.linalg.inv(precision), atol=0.06)
    np.testing.assert_allclose(drawn.mean(axis=0), 0, atol=1e-6)


@given(st.lists(st.integers(0, 60) | st.just(50_000), min_size=1, max_size=40))
def test_chunks_hold_every_entry_once_and_pad_no_row_to_the_longest(counts):
    counts = np.array(counts)
    batch = Batch(Ragged.of(np.cumsum(counts) - counts, counts, np.arange(counts.sum() + 1)))
    chunks = cut(batch, np.arange(len(counts)), 8)
    lists = [take_chunk(batch, *chunk).x for chunk in chunks]
    found = np.concatenate([own.columns[: own.count.sum()] for own in lists])
    np.testing.assert_array_equal(found, np.arange(counts.sum()))
    if np.median(counts) <= 60:
        short = [room for rows, room in chunks if counts[rows[rows >= 0]].max() <= 60]
        assert max(short) < 10_000
