"""The Laplace posterior of any model."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import uajax
from tests.helpers import assert_trees_equal, key
from uajax import Batch, Hyper, TrainState, UajaxError
from uajax.core import laplace

RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 1, 2)).astype("f4")
DATA = Batch(X, X[:, 0, 0] > RNG.logistic(size=100), weights=RNG.uniform(0, 2, 100).astype("f4"))
PARAMS = {
    "a_head": {"bias": np.float32([0.3]), "kernel": RNG.normal(size=(3, 1)).astype("f4")},
    "body": {"kernel": RNG.normal(size=(2, 3)).astype("f4")},
    "unused": np.ones(4, "f4"),
}
STATE = TrainState(PARAMS, None, 0, Hyper())


@jax.jit
def network(params, keys, case, hyper):
    hidden = jnp.tanh(
        uajax.ops.dropout(keys.dropout, case.x, hyper.dropout) @ params["body"]["kernel"]
    )
    terms = hidden[0] * params["a_head"]["kernel"][:, 0]
    logit = terms.sum() + params["a_head"]["bias"][0]
    return uajax.Output(logit, contributions=terms[None] + 0 * params["unused"][0])


def variances(state):
    return uajax.predict(key(), network, state, DATA, samples=6000).training_variance


def expected(jacobian, precision):
    p = expit(np.tanh(X[:, 0] @ PARAMS["body"]["kernel"]) @ PARAMS["a_head"]["kernel"][:, 0] + 0.3)
    curvature = jacobian.T @ ((DATA.weights * p * (1 - p))[:, None] * jacobian)
    covariance = np.linalg.inv(curvature + precision * np.eye(len(curvature)))
    return np.einsum("np,pq,nq->n", jacobian, covariance, jacobian), covariance


def test_the_last_layer_is_found_and_has_the_textbook_covariance(tmp_path):
    features = np.c_[np.ones(100), np.tanh(X[:, 0] @ PARAMS["body"]["kernel"])]
    weights, precision = np.r_[0.3, PARAMS["a_head"]["kernel"][:, 0]], 1.0
    for _ in range(50):
        precision = (4 - precision * np.trace(expected(features, precision)[1])) / (
            weights @ weights
        )
    state = uajax.laplace(key(), network, STATE, DATA)
    np.testing.assert_allclose(variances(state), expected(features, precision)[0], rtol=0.1)
    uajax.save(tmp_path, state)
    loaded = uajax.load(tmp_path, model=network).state
    assert_trees_equal(variances(loaded), variances(state))


def test_a_named_part_is_linearised_and_its_terms_still_add_up():
    slopes = (1 - np.tanh(X[:, 0] @ PARAMS["body"]["kernel"]) ** 2) * PARAMS["a_head"]["kernel"].T
    jacobian = (X[:, 0, :, None] * slopes[:, None]).reshape(100, 6)
    state = uajax.laplace(key(), network, STATE, DATA, where="body", prior_precision=0.5)
    np.testing.assert_allclose(variances(state), expected(jacobian, 0.5)[0], rtol=0.1)
    terms = uajax.explain(key(), network, state, DATA)
    np.testing.assert_allclose(np.array(terms.bias[:3]), 0.3, atol=1e-5)
    assert np.isnan(terms.weights.mean).all() and terms.static.mean.shape == (100, 0)


def test_an_unknown_name_and_too_many_weights_are_refused(monkeypatch):
    with pytest.raises(UajaxError, match="there are a_head/bias, a_head/kernel"):
        uajax.laplace(key(), network, STATE, DATA, where="head")
    monkeypatch.setattr(laplace, "MOST_WEIGHTS", 3)
    with pytest.raises(UajaxError, match="would cover 4 weights"):
        uajax.laplace(key(), network, STATE, DATA)
