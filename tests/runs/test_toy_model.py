"""The seam of models: one that lives here goes through the whole job."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

import uajax
from tests.helpers import TINY
from uajax.models import MODELS


class Pooling(nn.Module):
    """Attention over steps, then a linear readout. Its fields are filled from the settings."""

    embedding_size: int

    fixed_params = ("scale",)

    @nn.compact
    def __call__(self, keys, case, hyper):
        x = case.x.reshape(len(case.x), -1) / self.param("scale", nn.initializers.ones, ())
        v = nn.Dense(self.embedding_size)(uajax.ops.dropout(keys.dropout, x, hyper.dropout))
        mu, raw = nn.Dense(2)(v).T
        context, weights = uajax.attend(keys.noise, mu, nn.softplus(raw), v, mask=case.mask)
        logit = nn.Dense(1, name="readout")(context)[0]
        return uajax.Output(logit, weights, mu, nn.softplus(raw))

    @nn.nowrap
    def adapt(self, params, batch, likelihood):
        return {**params, "scale": 1 + jnp.max(batch.x)}

    @nn.nowrap
    def rescale(self, params, slope, shift):
        kernel, bias = params["readout"]["kernel"], params["readout"]["bias"]
        return {**params, "readout": {"kernel": slope * kernel, "bias": slope * bias + shift}}


def cases(count, seed):
    x = np.random.default_rng(seed).normal(size=(count, 6, 2))
    return uajax.data.from_arrays(x, x[..., 0].sum(axis=1) > 0, ids=1000 * seed + np.arange(count))


def test_it_is_trained_saved_and_evaluated(monkeypatch, tmp_path):
    monkeypatch.setitem(MODELS, "pooling", f"{__name__}:Pooling")
    options = {"epochs": 40, "penalty": 0.1, "dropout": 0.05, "sigma_weight": 0.0}
    settings = TINY.changed(model="pooling", channels=["running_mean"], **options)
    data, test = cases(300, 0), cases(100, 1)
    trained = uajax.train(data, settings, out=tmp_path, progress=False)
    run = uajax.load(tmp_path)
    assert run.model == Pooling(TINY.embedding_size)
    assert run.state.params["scale"] == pytest.approx(1 + run.batch(data).x.max())
    np.testing.assert_array_equal(run.predict(test).mean, trained.predict(test).mean)
    result = uajax.evaluate(run, test)
    assert result["auroc"] > 0.85 and result["uncertainty"]["epistemic"] > 0
