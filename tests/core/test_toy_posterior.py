"""The seam of posteriors: one that lives here is trained, sampled and evaluated."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uajax
from tests.helpers import key


class MeanField:
    """q(w) = N(m, diag s²)."""

    def sample(self, key, number, params):
        epsilon = jax.random.normal(jax.random.fold_in(key, number), params["m"].shape)
        return params["m"] + jnp.exp(params["log_s"]) * epsilon


@dataclass(frozen=True)
class Logistic:
    weight_posterior = MeanField()
    mc_dropout = False

    def __call__(self, w, keys, case, hyper):
        return case.x.mean(axis=0).ravel() @ w

    def squared_norm(self, params):
        """KL(q ‖ N(0, I)), so that λ = 1 gives the ELBO."""
        log_s = params["log_s"]
        return jnp.sum((params["m"] ** 2 + jnp.exp(2 * log_s) - 1) / 2 - log_s)


def cases(count, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 1, 2))
    return uajax.data.from_arrays(x, 2 * x[:, 0, 0] > rng.logistic(size=count))


def test_it_learns_its_scales_and_is_evaluated():
    data, options = cases(300, 0), {"steps": 1, "channels": ["mean"], "window": 1}
    preprocessor = uajax.data.Preprocessor.fit(data, ranks=False, static=False, **options)
    batch, start = preprocessor(data), {"m": jnp.zeros(2), "log_s": jnp.zeros(2)}
    hyper, seen = uajax.Hyper(learning_rate=0.03, penalty=1.0), []
    options = {"epochs": 200, "patience": 200, "callback": seen.append, "progress": False}
    uajax.fit(key(), Logistic(), batch, batch, params=start, hyper=hyper, samples=4, **options)
    state = seen[-1].state._replace(params=seen[-1].average)

    x = batch.x.reshape(-1, 2)
    p = np.asarray(jax.nn.sigmoid(x @ state.params["m"][0]))
    laplace = (1 + p * (1 - p) @ x**2) ** -0.5
    assert np.exp(state.params["log_s"][0]) == pytest.approx(laplace, rel=0.25)
    result = uajax.evaluate(uajax.Run(Logistic(), state, preprocessor), cases(200, 1))
    assert result["auroc"] > 0.8 and result["uncertainty"]["epistemic"] > 0


def test_all_cases_share_a_draw_and_members_keep_their_own_posteriors():
    means, scales = np.array([[1, -2], [5, 0]], "f4"), np.array([[0.5, 2], [1, 0.1]], "f4")
    state = uajax.TrainState(
        {"m": means, "log_s": np.log(scales)}, None, np.zeros(2), uajax.Hyper()
    )
    batch = uajax.Batch(np.array([[[1, 0]], [[0, 1]], [[1, 1]]], "f4"))
    options = {"samples": 4000, "noise_samples": 1, "return_samples": True, "batch_size": 2}
    logits = uajax.predict(key(), Logistic(), state, batch, **options).logits.reshape(2, 2000, 3)
    np.testing.assert_allclose(logits[..., 2], logits[..., :2].sum(axis=-1), atol=1e-5)
    np.testing.assert_allclose(logits[..., :2].mean(axis=1), means, atol=0.15)
    np.testing.assert_allclose(logits[..., :2].std(axis=1), scales, rtol=0.06)
