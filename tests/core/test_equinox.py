"""Equinox modules as models."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import uajax
from tests.helpers import assert_trees_close, assert_trees_equal, key
from uajax import Batch, Hyper, UajaxError

X = np.random.default_rng(0).normal(size=(120, 2, 3)).astype("f4")
DATA = Batch(X, X[:, 1, 0] > 0)
OPTIONS = {"epochs": 12, "hyper": Hyper(learning_rate=0.1, penalty=0.1), "progress": False}


class Net(eqx.Module):
    order: jax.Array
    scale: jax.Array
    dropout: eqx.nn.Dropout
    layers: eqx.nn.MLP
    mc_dropout: bool
    fixed_params = ("scale",)

    def __init__(self, width=4, mc_dropout=True, *, key):
        self.order, self.scale = jnp.arange(6)[::-1], jnp.ones(6)
        self.dropout, self.mc_dropout = eqx.nn.Dropout(0.1), mc_dropout
        self.layers = eqx.nn.MLP(6, "scalar", width, 1, jnp.tanh, key=key)

    def __call__(self, keys, case, hyper):
        x = case.x.ravel()[self.order] * self.scale
        return self.layers(self.dropout(x, key=keys.dropout))


@pytest.fixture(scope="module")
def trained():
    model = Net(key=key())
    return model, uajax.fit(key(), model, DATA, optimizer=optax.adamw, **OPTIONS)[0]


def test_a_module_learns_and_its_integers_and_fixed_parameters_stay(trained):
    model, state = trained
    prediction = uajax.predict(key(), model, state, DATA)
    assert np.mean((prediction.mean > 0.5) == DATA.y) > 0.9 and prediction.std.min() > 0
    learnt = eqx.combine(state.params, model)
    assert_trees_equal((learnt.order, learnt.scale), (model.order, model.scale))
    assert not np.allclose(learnt.layers.layers[0].weight, model.layers.layers[0].weight)


def test_without_mc_dropout_it_predicts_in_inference_mode():
    model = Net(mc_dropout=False, key=key())
    prediction = uajax.predict(key(), model, uajax.init(key(), model, DATA), DATA)
    plain = jax.vmap(lambda x: model.layers(x.ravel()[::-1]))(X)
    assert_trees_close(prediction.mean, jax.nn.sigmoid(plain))


def test_it_takes_a_laplace_posterior_and_is_saved_and_loaded(trained, tmp_path):
    model, state = trained
    run = uajax.Run(model, uajax.laplace(key(), model, state, DATA))
    uajax.save(tmp_path, run)
    loaded = uajax.load(tmp_path, model=Net(key=key(1)))
    assert_trees_equal(loaded.model.layers.layers[0].weight, state.params.layers.layers[0].weight)
    assert_trees_close(loaded.predict(DATA).std, run.predict(DATA).std)
    with pytest.raises(UajaxError, match="holds another model"):
        uajax.load(tmp_path, model=Net(5, key=key()))


def test_a_class_is_built_for_each_member_of_a_sweep():
    result = uajax.sweep(key(), Net, DATA, grid={"width": [2], "seed": [0, 1]}, **OPTIONS)
    first, second = (run.model.layers.layers[0].weight for run in result.runs)
    assert first.shape == (2, 6) and not np.allclose(first, second)


def test_the_whole_job_takes_a_module_and_an_optimiser(tmp_path):
    data = uajax.data.from_arrays(X, DATA.y)
    settings = uajax.Settings(channels=["mean"], steps=2, epochs=1, samples=2, rescale=False)
    still = optax.sgd(optax.constant_schedule(0.0))
    options = {"model": Net(key=key()), "out": tmp_path, "progress": False}
    run = uajax.train(data, settings, optimizer=still, **options)
    start = options["model"].layers.layers[0].weight
    assert_trees_close(run.state.params.layers.layers[0].weight[0], start)
    with pytest.raises(UajaxError, match="another optimizer"):
        uajax.train(data, settings, resume=True, **options)


def test_a_module_of_another_signature_is_named():
    with pytest.raises(UajaxError, match=r"must be called as \(keys, case, hyper\)"):
        uajax.init(key(), eqx.nn.Linear(3, 1, key=key()), DATA)
