from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jaxtyping import TypeCheckError
from scipy.special import expit, softmax

from tests.helpers import key
from uajax import UajaxError, attend, ops
from uajax._runtime.arithmetic import normal, softplus
from uajax.ops.attention import pool

pytestmark = pytest.mark.usefixtures("strict_dtypes")
RNG = np.random.default_rng(0)
MU, VALUES = RNG.normal(size=(2, 5)).astype("f4"), RNG.normal(size=(2, 5, 3)).astype("f4")
MASK = np.array([[1, 1, 0, 1, 0], [0, 0, 0, 0, 0]], bool)
SQUASHES = {"softmax": partial(softmax, axis=1), "sigmoid": expit, "tanh": np.tanh}
DRAWS = 20_000


@pytest.mark.parametrize("squash", SQUASHES)
@pytest.mark.parametrize("per_channel", [False, True])
def test_zero_sigma_is_deterministic_attention(squash, per_channel):
    mu = VALUES[::-1] if per_channel else MU
    context, weights = attend(key(), mu, 0.0, VALUES, squash=squash)
    expected = SQUASHES[squash](mu)
    np.testing.assert_allclose(weights, expected, atol=1e-6)
    spread = expected if per_channel else expected[..., None]
    np.testing.assert_allclose(context, (spread * VALUES).sum(1), atol=1e-5)


def test_scores_have_the_asked_moments_and_are_independent():
    sigma = np.abs(MU[::-1]) + 0.2
    draws = jax.vmap(lambda k: ops.gaussian_scores(k, MU, sigma))(jax.random.split(key(), DRAWS))
    standard = ((np.asarray(draws) - MU) / sigma).reshape(DRAWS, -1)
    np.testing.assert_allclose(standard.mean(0), 0, atol=0.03)
    np.testing.assert_allclose(np.cov(standard.T), np.eye(10), atol=0.04)


@pytest.mark.parametrize("squash", SQUASHES)
def test_nan_in_padding_changes_no_value_or_gradient(squash):
    def total(mu, sigma, values):
        return attend(key(), mu, sigma, values, mask=MASK, squash=squash)[0].sum()

    clean = (MU, np.ones_like(MU), VALUES)
    dirty = [np.where(MASK if a.ndim == 2 else MASK[..., None], a, np.nan) for a in clean]
    both = jax.jit(jax.value_and_grad(total, (0, 1, 2)))
    for a, b in zip(jax.tree.leaves(both(*clean)), jax.tree.leaves(both(*dirty)), strict=True):
        assert np.isfinite(b).all()
        np.testing.assert_array_equal(a, b)


def test_fully_masked_row_gives_zero():
    context, weights = attend(key(), MU, 1.0, VALUES, mask=MASK)
    assert not context[1].any() and not weights[1].any()
    assert weights[0].sum() == pytest.approx(1)


_attend = jax.jit(lambda mu, values, mask: attend(key(), mu, 1.0, values, mask=mask)[0])


@given(st.permutations([True] * 5 + [False] * 3))
def test_padding_anywhere_leaves_the_draw_alone(mask):
    mask = np.array(mask)
    mu, values = np.full(8, np.nan, "f4"), np.full((8, 3), np.nan, "f4")
    mu[mask], values[mask] = MU[0], VALUES[0]
    plain = _attend(MU[0], VALUES[0], np.ones(5, bool))
    np.testing.assert_allclose(_attend(mu, values, mask), plain, atol=1e-6)


def test_scan_vmap_and_plain_calls_agree():
    keys = jax.random.split(key(), 3)

    def one(k):
        return attend(k, MU, 0.5, VALUES)[0]

    scanned = jax.lax.scan(lambda _, k: (None, one(k)), None, keys)[1]
    np.testing.assert_allclose(scanned, jax.vmap(one)(keys), atol=1e-6)
    np.testing.assert_allclose(scanned[1], one(keys[1]), atol=1e-6)
    assert not np.allclose(scanned[0], scanned[1])


def test_dropout_takes_a_traced_rate_and_keeps_the_mean():
    rates = jnp.array([0.0, 0.3, 1.0])
    dropped = jax.jit(jax.vmap(partial(ops.dropout, key(), jnp.ones(DRAWS))))(rates)
    np.testing.assert_allclose(np.mean(np.asarray(dropped) == 0, axis=1), rates, atol=0.01)
    np.testing.assert_allclose(dropped.mean(axis=1), [1, 1, 0], atol=0.02)


def test_shared_dropout_uses_one_mask_over_time():
    dropped = np.asarray(ops.dropout(key(), jnp.ones((4, 50)), 0.5, shared=(0,)))
    assert (dropped == dropped[0]).all() and 0 < np.count_nonzero(dropped[0]) < 50


def test_bernoulli_weights_are_real_draws():
    draw = jax.vmap(lambda k: ops.bernoulli_weights(k, MU, mask=MASK))
    weights, log_prob = map(np.asarray, draw(jax.random.split(key(), DRAWS)))
    assert set(np.unique(weights)) == {0, 1}
    np.testing.assert_allclose(weights.mean(0), expit(MU) * MASK, atol=0.015)
    each = np.log(np.where(weights == 1, expit(MU), expit(-MU)))
    np.testing.assert_allclose(log_prob, (each * MASK).sum(-1), atol=1e-5)


def test_multinomial_weights_pick_one_real_step():
    draw = jax.vmap(lambda k: ops.multinomial_weights(k, MU, mask=MASK))
    weights, log_prob = map(np.asarray, draw(jax.random.split(key(), DRAWS)))
    assert (weights.sum(-1) == [1, 0]).all()
    expected = softmax(np.where(MASK[0], MU[0], -np.inf))
    np.testing.assert_allclose(weights[:, 0].mean(0), expected, atol=0.015)
    np.testing.assert_allclose(np.exp(log_prob[:, 0]), weights[:, 0] @ expected, atol=1e-5)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="mu has shape"):
        attend(key(), MU[:, :4], 1.0, VALUES)
    with pytest.raises(ValueError, match="squash is 'relu'"):
        attend(key(), MU, 1.0, VALUES, squash="relu")


def test_the_shapes_in_the_types_are_checked_here():
    with pytest.raises(TypeCheckError, match="values"):
        pool(jnp.ones((4, 1)), jnp.ones((1, 3)))  # which would broadcast in silence


def test_jaxs_own_softmax_respects_the_mask():
    options = {"mask": np.array([True, True, False]), "squash": jax.nn.softmax}
    weights = attend(key(), np.zeros(3, "f4"), 0.0, np.ones((3, 2), "f4"), **options)[1]
    assert weights.tolist() == [0.5, 0.5, 0]


def test_a_sigma_for_each_step_serves_all_its_channels():
    zeros = np.zeros((2, 2), "f4")
    weights = attend(key(), zeros, np.array([[0], [1]], "f4"), zeros, squash="tanh")[1]
    assert (weights != 0).tolist() == [[False, False], [True, True]]
    with pytest.raises(UajaxError, match="for each step, or"):
        attend(key(), zeros, np.array([0, 1], "f4"), zeros)


def test_the_quick_normal_and_softplus_are_those_of_jax():
    drawn = normal(jax.random.key(0), (10**6,))
    np.testing.assert_allclose(drawn, jax.random.normal(jax.random.key(0), (10**6,)), atol=1e-4)
    x = jnp.linspace(-60, 60, 2401)
    for ours, theirs in ((softplus, jax.nn.softplus), (jax.grad(softplus), jax.nn.sigmoid)):
        np.testing.assert_allclose(jax.vmap(ours)(x), theirs(x), rtol=1e-6, atol=2e-7)
