"""The Linen and NNX layers against Flax's own."""

import subprocess
import sys
from functools import partial

import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx

from tests.ops.test_dot_product import close, normal
from uajax import UajaxError, UajaxWarning
from uajax.layers import linen as ua_linen
from uajax.layers import nnx as ua_nnx

pytestmark = pytest.mark.usefixtures("exact_products")
KEY, OTHER = jax.random.key(0), jax.random.key(1)
X, COTANGENT = normal((2, 5, 8), (2, 5, 8))
REAL = np.array([[1, 1, 1, 1, 1], [0, 1, 1, 1, 0]], bool)
PAIRS = (REAL[:, :, None] & REAL[:, None])[:, None]
CAUSAL = np.asarray(nn.make_causal_mask(REAL))


def randomised(tree):
    """Values for a tree of shapes, so that no bias is 0 and no initialiser is compiled."""
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, [x / 3 for x in normal(*(x.shape for x in leaves))])


def linen_params(module, *args, **options):
    return randomised(jax.eval_shape(partial(module.init, **options), KEY, *args)["params"])


def nnx_layer(cls, *args, **options):
    """The graph and the parameters of a layer that keeps no key."""
    layer = nnx.eval_shape(lambda: cls(*args, rngs=nnx.Rngs(0), keep_rngs=False, **options))
    graph, state = nnx.split(layer)
    return graph, randomised(state)


def as_function(api, ours, **options):
    """A layer as (params, x, key, **call options) -> output, and its parameters."""
    if api == "linen":
        layer = (ua_linen if ours else nn).MultiHeadAttention(2, **options)

        def apply(params, x, key, **call):
            return layer.apply({"params": params}, x, rngs={"noise": key, "dropout": key}, **call)

        return apply, linen_params(layer, X)
    cls = (ua_nnx if ours else nnx).MultiHeadAttention
    graph, state = nnx_layer(cls, 4, 8, 16, num_kv_heads=2, decode=False, **options)

    def call(params, x, key, **call):
        layer = nnx.merge(graph, nnx.State(params))
        return layer(x, rngs=nnx.Rngs(noise=key, dropout=key), **call)

    return call, dict(state)


@pytest.mark.parametrize("api", ["linen", "nnx"])
@pytest.mark.parametrize(
    "options", [{}, {"dropout_rate": 0.3, "deterministic": False, "normalize_qk": True}]
)
def test_without_noise_outputs_and_gradients_are_flaxs(api, options):
    theirs, trained = as_function(api, False, **options)
    ours, fresh = as_function(api, True, sigma_scale=0.0, **options)

    @jax.jit
    def both(mask, alive):
        def run(function, params, x):
            output, pull = jax.vjp(lambda p, x: function(p, x, KEY, mask=mask), params, x)
            return output, pull(COTANGENT * alive)

        return run(lambda p, *a, **k: ours(fresh | p, *a, **k), trained, X), run(theirs, trained, X)

    for mask in (CAUSAL, CAUSAL * PAIRS, np.ones_like(CAUSAL)):
        alive = mask.any(-1).transpose(0, 2, 1).astype("f4")
        actual, (output, gradients) = both(mask, alive)
        close(actual, (output * alive, gradients))


@pytest.mark.usefixtures("strict_dtypes", "exact_products")
@pytest.mark.parametrize("api", ["linen", "nnx"])
def test_noise_follows_the_key_trains_sigma_and_ignores_padding(api):
    layer, params = as_function(api, True)

    @jax.jit
    def run(x, key):
        output, pull = jax.vjp(lambda p: layer(p, x, key, mask=PAIRS), params)
        return output, pull(COTANGENT)[0]

    output, gradients = run(X, KEY)
    assert abs(output - run(X, OTHER)[0]).max() > 0.01
    for name in ("sigma_query", "sigma_key", "sigma_bias"):
        assert np.all(jax.tree.leaves(gradients[name])[0] != 0)
    close(run(np.where(REAL[..., None], X, np.nan), KEY), (output, gradients), 0)


class Stack(nn.Module):
    source: object

    @nn.compact
    def __call__(self, x):
        shared = self.source.MultiHeadDotProductAttention(2)
        return self.source.MultiHeadAttention(2)(shared(shared(x)))


def test_a_linen_model_keeps_its_automatic_names():
    trained = linen_params(Stack(nn), X)
    fresh = jax.eval_shape(Stack(ua_linen).init, KEY, X)["params"]
    params = ua_linen.load_params(fresh, trained)
    assert jax.tree.structure(params) == jax.tree.structure(fresh)
    for name, layer in trained.items():
        close({part: params[name][part] for part in layer}, layer, 0)
        assert not params[name]["sigma_query"].any()
    with pytest.warns(UajaxWarning, match="load_params"):
        jax.eval_shape(partial(Stack(ua_linen).apply, rngs={"noise": KEY}), {"params": trained}, X)
    for wrong in ({}, trained | {"extra": X}, linen_params(Stack(nn), X[..., :4])):
        with pytest.raises(UajaxError, match="the two models differ at"):
            ua_linen.load_params(fresh, wrong)


def check_readouts(found, sigma_scale):
    mu, sigma, weights = (found[name][0] for name in ("mu", "sigma", "attention_weights"))
    assert mu.shape == sigma.shape == (2, 2, 5, 5)
    assert sigma.std() > 0 if sigma_scale else np.allclose(weights, jax.nn.softmax(mu), atol=1e-6)


def test_linen_sows_mu_and_sigma():
    layer = ua_linen.MultiHeadAttention(2)
    variables = {"params": linen_params(layer, X)}
    apply = jax.jit(partial(layer.apply, sow_weights=True, noise_rng=KEY, mutable="intermediates"))
    for scale in (0.0, 1.0):
        check_readouts(apply(variables, X, sigma_scale=scale)[1]["intermediates"], scale)


def test_an_nnx_layer_loads_flaxs_parameters_keeps_a_stream_and_sows():
    layer = nnx.jit(lambda: ua_nnx.MultiHeadAttention(2, 8, decode=False, rngs=nnx.Rngs(0)))()
    plain = nnx.merge(*nnx_layer(nnx.MultiHeadAttention, 2, 8, decode=False))
    nnx.update(layer, nnx.state(plain, nnx.Param))

    @nnx.jit
    def run(layer, scale):
        capture = nnx.capture(layer, nnx.Intermediate)
        output, found = capture(X, sow_weights=True, is_causal=True, sigma_scale=scale)
        return output, nnx.to_pure_dict(found)

    (first, found), (second, _) = run(layer, 0.5), run(layer, 0.5)
    assert abs(first - second).max() > 0.01
    close(found["sigma"][0], np.full((2, 2, 5, 5), 0.5))
    output, found = run(layer, 0.0)
    close(output, nnx.jit(lambda plain: plain(X, is_causal=True))(plain))
    close(found["attention_weights"][0], jax.nn.softmax(found["mu"][0], where=CAUSAL > 0))


def test_nnx_takes_a_noise_key_alone_when_it_has_dropout():
    options = {"dropout_rate": 0.1, "deterministic": True, "decode": False}
    layer = nnx.merge(*nnx_layer(ua_nnx.MultiHeadAttention, 2, 8, **options))
    assert jax.eval_shape(lambda: layer(X, rngs=nnx.Rngs(noise=KEY))).shape == X.shape


def test_decoding_step_by_step_is_causal_attention():
    whole = ua_linen.MultiHeadAttention(2, sigma_scale=0.0)
    stepwise, params = whole.clone(decode=True), linen_params(whole, X)
    shapes = jax.eval_shape(stepwise.init, KEY, X)["cache"]
    cache = {"cache": jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)}
    step, outputs = jax.jit(partial(stepwise.apply, mutable="cache", noise_rng=KEY)), []
    for t in range(5):
        output, cache = step({"params": params, **cache}, X[:, t : t + 1])
        outputs.append(output)
    close(np.hstack(outputs), jax.jit(whole.apply)({"params": params}, X, mask=CAUSAL))

    layer = nnx.merge(*nnx_layer(ua_nnx.MultiHeadAttention, 2, 8, sigma_scale=0.0))
    nnx.update(layer, params)
    layer.init_cache(X.shape)
    step = nnx.jit(lambda layer, x: layer(x, decode=True, noise_rng=KEY))
    close([step(layer, X[:, t : t + 1]) for t in range(5)], outputs)


def test_both_poolings_agree_are_noisy_and_ignore_padding():
    linen = ua_linen.AttentionPooling(2)
    params = linen_params(linen, X)
    other = nnx.jit(lambda: ua_nnx.AttentionPooling(2, 8, rngs=nnx.Rngs(0)))()
    nnx.update(other, params)
    pool = jax.jit(partial(linen.apply, {"params": params}))
    real = REAL & np.array([[False], [True]])
    output = pool(np.where(real[..., None], X, np.nan), mask=real, noise_rng=KEY)
    assert output.shape == (2, 8) and not output[0].any()
    assert abs(output - pool(X, mask=real, noise_rng=OTHER)).max() > 0.001
    close(output, jax.jit(lambda x: other(x, mask=real, noise_rng=KEY))(X))


@pytest.mark.parametrize("batch", [(), (3, 2)])
def test_any_number_of_batch_axes_and_bfloat16(batch):
    layer, x = ua_linen.MultiHeadAttention(2, dtype="bfloat16"), np.ones((*batch, 5, 8), "f4")
    run = partial(layer.init_with_output, mask=CAUSAL if batch else CAUSAL[0])
    output, _ = jax.eval_shape(run, KEY, x)
    assert (output.shape, output.dtype) == (x.shape, "bfloat16")


def test_misuse_is_refused():
    layer = ua_linen.MultiHeadAttention(2)
    variables = {"params": linen_params(layer, X)}
    keyless = nnx.merge(*nnx_layer(ua_nnx.MultiHeadAttention, 2, 8, decode=False))
    for call, message in [
        (lambda: layer.apply(variables, X), "needs a key"),
        (lambda: keyless(X), "needs a key"),
        (lambda: keyless(X, sigma_scale=-1.0), "at least 0"),
        (lambda: keyless(X, mask=REAL, noise_rng=KEY), "mask has shape"),
        (lambda: layer.clone(attention_fn=max).apply(variables, X), "leave attention_fn out"),
        (lambda: nnx_layer(ua_nnx.MultiHeadAttention, 2, 8, attention_fn=max), "attention_fn out"),
        (lambda: linen_params(ua_linen.AttentionPooling(), X, mask=PAIRS), r"give \[..., T, D\]"),
    ]:
        with pytest.raises(UajaxError, match=message):
            call()


def test_importing_the_linen_layers_leaves_nnx_out():
    code = "import sys, uajax; uajax.layers.linen; print('flax.nnx' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "False\n", result.stderr
