"""The objective against quadrature and enumeration, written out in NumPy."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import expit, log_expit, softmax

import uajax
from tests.helpers import key, pooling, pooling_state, sequences
from uajax import Batch, Hyper, Output, negative_elbo, ops

pytestmark = pytest.mark.usefixtures("strict_dtypes", "exact_products")
VALUES = np.array([1.5, -2.0], "f4")
THETA = np.array([0.3, -0.4, 0.8, 1.2, 0.9])  # μ₁, μ₂, σ₁, σ₂, w
ONE_CASE = Batch(VALUES.reshape(1, 2, 1), np.ones(1, "f4"))


def gaussian(params, keys, case, hyper):
    context, _ = uajax.attend(keys.noise, params["mu"], params["sigma"], case.x)
    return ops.dropout(keys.dropout, params["w"], hyper.dropout)[0, 0] * context[0]


def by_quadrature(theta, bound):
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    epsilon = np.stack(np.meshgrid(nodes, nodes), axis=-1)
    mass = np.outer(weights, weights) / weights.sum() ** 2
    kept = theta[4] / 0.75 * softmax(theta[:2] + theta[2:4] * epsilon, axis=-1) @ VALUES
    if bound == "elbo":
        fit = 0.75 * np.sum(mass * log_expit(kept)) + 0.25 * np.log(0.5)
    else:
        fit = np.log(0.75 * np.sum(mass * expit(kept)) + 0.25 * 0.5)
    return -fit + 2.0 * theta[4] ** 2 / 10


@pytest.mark.parametrize("bound", ["elbo", "multi-sample"])
def test_loss_and_gradient_match_quadrature(bound):
    def loss(theta):
        params = {"mu": theta[:2], "sigma": theta[2:4], "w": theta[4].reshape(1, 1)}
        hyper = Hyper(penalty=2.0, dropout=0.25)
        options = {"num_train": 10, "samples": 200_000, "bound": bound}
        return negative_elbo(key(), gaussian, params, ONE_CASE, hyper, **options)[0]

    value, gradient = jax.jit(jax.value_and_grad(loss))(jnp.array(THETA, "f4"))
    assert value == pytest.approx(by_quadrature(THETA, bound), abs=4e-3)
    expected = approx_fprime(THETA, by_quadrature, 1e-6, bound)
    np.testing.assert_allclose(gradient, expected, atol=4e-3)


def by_enumeration(theta, kind, bound, draws):
    if kind == "bernoulli":
        outcomes = np.array(list(product([0, 1], repeat=2)))
        chances = np.prod(np.where(outcomes, expit(theta[:2]), expit(-theta[:2])), axis=1)
    else:
        outcomes, chances = np.eye(2), softmax(theta[:2])
    likelihood = expit(theta[2] * outcomes @ VALUES)
    tuples = np.array(list(product(range(len(outcomes)), repeat=draws)))
    p = likelihood[tuples]
    value = np.log(p).mean(axis=1) if bound == "elbo" else np.log(p.mean(axis=1))
    return -chances[tuples].prod(axis=1) @ value


@pytest.mark.parametrize("kind", ["bernoulli", "multinomial"])
@pytest.mark.parametrize(("bound", "draws"), [("elbo", 1), ("elbo", 3), ("multi-sample", 3)])
def test_discrete_gradient_is_unbiased(kind, bound, draws):
    def model(theta, keys, case, hyper):
        weights, log_prob = getattr(ops, f"{kind}_weights")(keys.noise, theta[:2])
        return Output(theta[2] * weights @ case.x[:, 0], log_prob=log_prob)

    copies = jax.tree.map(lambda leaf: np.repeat(leaf, 100_000, axis=0), ONE_CASE)

    def loss(theta):
        options = {"noise_samples": draws, "bound": bound}
        return negative_elbo(key(), model, theta, copies, Hyper(), **options)[0]

    theta = THETA[[0, 1, 4]]
    value, gradient = jax.jit(jax.value_and_grad(loss))(jnp.array(theta, "f4"))
    assert value == pytest.approx(by_enumeration(theta, kind, bound, draws), abs=8e-3)
    expected = approx_fprime(theta, by_enumeration, 1e-6, kind, bound, draws)
    np.testing.assert_allclose(gradient, expected, atol=8e-3)


def _info(batch, hyper=Hyper()):
    loss, params = jax.jit(negative_elbo, static_argnums=1), pooling_state(sequences()).params
    return jax.tree.map(float, loss(key(), pooling, params, batch, hyper)[1])


def test_beta_weights_the_gaussians_gradient_and_keeps_its_value():
    logits, y = jnp.array([0.3, np.log(4.0)], "f4"), jnp.float32(2)
    plain, weighted = (
        jax.value_and_grad(uajax.likelihoods.Gaussian(beta).log_prob)(logits, y)
        for beta in (0.0, 0.5)
    )
    np.testing.assert_allclose(weighted[0], plain[0], rtol=1e-6)
    np.testing.assert_allclose(weighted[1], 4 * plain[1], rtol=1e-5)


def test_a_weight_of_two_counts_a_case_twice():
    batch = sequences()
    doubled = jax.tree.map(lambda leaf: leaf[[0, 1, 2, 3, 4, 5, 2]], batch)
    weighted = batch._replace(weights=np.array([1, 1, 2, 1, 1, 1], "f4"))
    assert _info(weighted).nll == pytest.approx(_info(doubled).nll, abs=1e-6)
    assert _info(weighted).nll != pytest.approx(_info(batch).nll, abs=1e-4)


def test_an_unknown_label_counts_for_nothing():
    batch = sequences()
    known = np.arange(6) < 5
    masked = batch._replace(y=np.where(known, batch.y, np.nan), label_mask=known)
    fewer = jax.tree.map(lambda leaf: leaf[:5], batch)
    assert _info(masked).nll == pytest.approx(_info(fewer).nll, abs=1e-6)


def test_sigma_is_logged_and_its_prior_adds_the_gaussian_kl():
    batch = jax.tree.map(lambda leaf: leaf[1:], sequences())
    twin = batch._replace(damaged=batch.x, sigma_prior=np.full(batch.mask.shape, 2.0, "f4"))
    plain, info, sigma = _info(batch), _info(twin, Hyper(sigma_weight=3.0)), np.log1p(np.exp(0.2))
    kl = np.log(2 / sigma) + sigma**2 / 8 - 0.5
    assert (info.sigma_mean, info.sigma_std) == pytest.approx((sigma, 0), abs=1e-5)
    assert (plain.sigma_kl, info.loss - plain.loss) == pytest.approx((0, 3 * kl), abs=1e-5)


def test_the_model_never_sees_the_label():
    def peeking(params, keys, case, hyper):
        assert case.y is None
        return params

    loss = negative_elbo(key(), peeking, jnp.float32(0), sequences(), Hyper())[0]
    assert loss == pytest.approx(np.log(2))
