"""A layer's σ and the noise scale cross the transformations inside a model."""

from functools import partial

import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx

import uajax
from tests.helpers import assert_trees_close, key
from uajax import Batch, Hyper, UajaxWarning
from uajax.layers import linen
from uajax.layers.nnx import MultiHeadAttention

X = np.random.default_rng(0).normal(size=(4, 3, 2)).astype("f4")
DATA = Batch(X, np.arange(4) % 2, damaged=X, sigma_prior=np.full((4, 3), 2.0, "f4"))
STREAMS = {"variable_axes": {"params": 0}, "split_rngs": {"params": True, "noise": True}}


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, _=None):
        return x + linen.MultiHeadAttention(1)(x), None


class LinenStack(nn.Module):
    @nn.compact
    def __call__(self, keys, case, hyper):
        return nn.scan(nn.remat(nn.jit(Block)), length=2, **STREAMS)()(case.x, None)[0].sum()


class NnxStack(nnx.Module):
    def __init__(self, rngs):
        build = nnx.vmap(lambda k: MultiHeadAttention(1, 2, decode=False, rngs=nnx.Rngs(k)))
        self.layers = build(jax.random.split(rngs.params()))

    def __call__(self, keys, case, hyper):
        return through(self.layers, case.x).sum()


@nnx.jit
@nnx.scan(in_axes=(0, nnx.Carry), out_axes=nnx.Carry)
def through(layer, x):
    return x + layer(x)


@pytest.mark.parametrize("build", [LinenStack, lambda: NnxStack(nnx.Rngs(0))], ids=["linen", "nnx"])
def test_a_scanned_stack_reports_its_sigma_learns_it_and_heeds_the_noise_scale(build):
    model, hyper = build(), Hyper(learning_rate=0.1, penalty=0.0, sigma_weight=100.0)
    state = uajax.init(key(), model, DATA, hyper=hyper)
    noisy, still = (uajax.predict(key(), model, state, DATA, noise_scale=s) for s in (1.0, 0.0))
    np.testing.assert_allclose(noisy.sigma, 0.3, rtol=1e-3)
    assert noisy.readings_variance.min() > 1e-4 > still.readings_variance.max()
    for _ in range(9):
        state, info = uajax.train_step(key(), model, state, DATA, num_train=4)
    assert info.sigma_mean > 0.6


def blocks(params, keys, case, hyper, how):
    def one(x, pair):
        return Block().apply(pair[0], x, rngs={"noise": pair[1]})

    x, pairs = case.x, (params, jax.random.split(keys.noise))
    first, second = (jax.tree.map(lambda leaf, n=n: leaf[n], pairs) for n in range(2))
    if how == "scan":
        return jax.lax.scan(one, x, pairs)[0].sum()
    if how == "cond":
        return jax.lax.cond(x[0, 0] > 0, lambda: one(x, first)[0], lambda: x).sum()
    return one(one(x, first)[0], second)[0].sum()


def loss_and_gradient(how):
    shapes = jax.eval_shape(Block().init, key(), X[0])
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda leaf: rng.uniform(-0.5, 1, (2, *leaf.shape)).astype("f4"), shapes)

    def loss(params):
        model = partial(blocks, how=how)
        return uajax.negative_elbo(key(), model, params, DATA, Hyper(noise_scale=2.0))

    return jax.jit(jax.grad(loss, has_aux=True))(params)


def test_a_scan_gives_the_loss_and_the_gradient_of_the_loop():
    assert_trees_close(loss_and_gradient("scan"), loss_and_gradient("loop"), atol=1e-4)


def test_a_layer_that_cannot_be_heard_is_warned_of():
    with pytest.warns(UajaxWarning) as found:
        jax.eval_shape(lambda: loss_and_gradient("cond"))
    assert "inside a cond" in str(found[0].message)
