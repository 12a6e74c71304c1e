"""NNX and Linen modules: their random streams, their mutable state and their layers' σ."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import uajax
from tests.helpers import assert_trees_close, assert_trees_equal, key
from uajax import Batch, Hyper, UajaxError, UajaxWarning
from uajax.layers.nnx import AttentionPooling, MultiHeadAttention

X = np.random.default_rng(0).normal(size=(70, 4, 3)).astype("f4")
DATA = Batch(X, X[..., 0].sum(axis=1) > 0)
SHIFTED = DATA._replace(x=5 + 3 * X)


class Twins(nnx.Module):
    """The difference of two layers that are equal but for their random streams."""

    def __init__(self, make):
        self.first, self.second = make(), make()

    def __call__(self, keys, case, hyper):
        return jnp.sum(self.first(case.x) - self.second(case.x))


@pytest.mark.parametrize(
    ("make", "source"),
    [
        (lambda: AttentionPooling(1, 3, rngs=nnx.Rngs(params=0, dropout=1)), "readings_variance"),
        (lambda: nnx.Dropout(0.5, rngs=nnx.Rngs(0)), "training_variance"),
    ],
)
def test_each_stream_is_reseeded_apart_and_counts_as_its_source(make, source):
    net = Twins(make)
    found = uajax.predict(key(), net, uajax.init(key(), net, DATA), DATA, samples=60)
    whole = found.readings_variance + found.training_variance
    assert whole.min() > 0 and np.mean(getattr(found, source) / whole) > 0.9
    still = uajax.predict(key(), net, uajax.init(key(), net, DATA), DATA, noise_scale=0.0)
    assert not still.readings_variance.any()


class Count(nnx.Variable):
    pass


class Normed(nnx.Module):
    def __init__(self, rngs, width=1):
        self.norm, self.calls = nnx.BatchNorm(3, momentum=0.5, rngs=rngs), Count(jnp.int32(0))
        self.head = nnx.List([nnx.Linear(3, width, rngs=rngs)])

    def __call__(self, keys, case, hyper):
        self.calls[...] += 1
        return self.head[0](self.norm(case.x.mean(axis=0))).sum()


class LinenNormed(nn.Module):
    @nn.compact
    def __call__(self, keys, case, hyper):
        calls = self.variable("counts", "calls", lambda: jnp.int32(-1))
        calls.value += 1
        return nn.Dense(1)(nn.BatchNorm(momentum=0.5)(case.x.mean(axis=0)))[0]


@pytest.mark.parametrize(
    ("model", "read"),
    [
        (Normed(nnx.Rngs(0)), lambda p: (p["norm"], p["calls"])),
        (LinenNormed(), lambda p: (p["batch_stats"]["BatchNorm_0"], p["counts"]["calls"])),
    ],
    ids=["nnx", "linen"],
)
def test_batch_statistics_are_across_cases_and_fixed_in_prediction(model, read):
    decaying, pooled = optax.adamw(0.1, weight_decay=0.1), SHIFTED.x.mean(axis=1)
    options = {"optimizer": decaying, "batch_size": 23, "progress": False, "epochs": 9}
    state, history = uajax.fit(key(), model, SHIFTED, None, **options)
    stats, calls = read(state.params)
    assert calls == state.step == 36 and history.best_epoch == 8
    np.testing.assert_allclose(stats["mean"], pooled.mean(axis=0), atol=0.4)
    np.testing.assert_allclose(stats["var"], pooled.var(axis=0), rtol=0.3)
    found = uajax.predict(key(), model, state, SHIFTED).mean
    assert uajax.metrics.auroc(found, DATA.y) > 0.95
    assert_trees_close(uajax.predict(key(), model, state, [SHIFTED.x[5]] * 70).mean[0], found[5])


class Masked(nnx.Module):
    def __init__(self, **options):
        self.norm = nnx.BatchNorm(3, momentum=0.0, rngs=nnx.Rngs(0), **options)

    def __call__(self, keys, case, hyper):
        return self.norm(case.x, mask=case.mask[:, None]).sum(where=case.mask[:, None])


class LinenMasked(nn.Module):
    @nn.compact
    def __call__(self, keys, case, hyper):
        norm = nn.BatchNorm(momentum=0.0, axis=1, name="norm")
        return norm(case.x, mask=case.mask[:, None]).sum(where=case.mask[:, None])


def test_batch_statistics_count_each_real_step_once_and_frozen_ones_stay():
    batch = SHIFTED._replace(mask=np.arange(4) < np.arange(70)[:, None] % 5)

    def mean(model):
        state, _ = uajax.train_step(
            key(), model, uajax.init(key(), model, batch), batch, num_train=9
        )
        return state.params.get("batch_stats", state.params)["norm"]["mean"]

    assert_trees_close(
        [mean(Masked()), mean(LinenMasked())], [batch.x[batch.mask].mean(axis=0)] * 2
    )
    assert not mean(Masked(use_running_average=True)).any()


def test_an_nnx_module_starts_from_its_own_values_and_takes_the_trained_ones():
    first, second = Normed(nnx.Rngs(0)), Normed(nnx.Rngs(1))
    before = np.array(second.head[0].kernel[...])
    uajax.init(key(), first, DATA)
    state = uajax.init(key(), second, DATA)
    assert_trees_equal(state.params["head"][0]["kernel"], before)
    state, _ = uajax.train_step(key(), second, state, DATA, num_train=70)
    assert_trees_equal(second.head[0].kernel[...], before)
    nnx.update(second, state.params)
    assert second.calls[...] == 1 and (second.head[0].kernel[...] != before).all()


def test_a_sweep_builds_an_nnx_class_for_each_width_and_seed(tmp_path):
    grid = {"width": [1, 2], "seed": [0, 1]}
    result = uajax.sweep(key(), Normed, DATA, grid=grid, epochs=1, out=tmp_path, progress=False)
    kernels = [run.state.params["head"][0]["kernel"] for run in result.runs]
    assert [kernel.shape[1] for kernel in kernels] == [1, 1, 2, 2]
    assert np.abs(kernels[2] - kernels[3]).max() > 0.1
    loaded = uajax.load(tmp_path / "member-3", model=Normed(nnx.Rngs(9), width=2))
    assert_trees_equal(loaded.model.head[0].kernel[...], kernels[3])
    with (
        pytest.raises(UajaxError, match=r"head/0/kernel is \[3, 2\], not \[3, 1\]"),
        pytest.warns(UajaxWarning, match="head/0/out_features was 2"),
    ):
        uajax.load(tmp_path / "member-3", model=Normed(nnx.Rngs(9)))
    with pytest.raises(UajaxError, match="'width' cannot be swept"):
        uajax.sweep(key(), Normed(nnx.Rngs(0)), DATA, grid=grid)


def test_what_a_linen_module_only_sows_is_not_kept():
    class Sowing(nn.Module):
        @nn.compact
        def __call__(self, keys, case, hyper):
            self.sow("losses", "size", case.x.sum())
            return nn.Dense(1)(case.x).sum()

    assert list(uajax.init(key(), Sowing(), DATA).params) == ["Dense_0"]


def test_equal_samples_are_warned_of_unless_the_model_draws_nothing():
    graph, params, rest = nnx.split(
        AttentionPooling(1, 3, rngs=nnx.Rngs(params=0, dropout=1)), nnx.Param, ...
    )

    def by_hand(params, keys, case, hyper, reseed, scale=0.3):
        net = nnx.merge(graph, params, rest, copy=True)
        nnx.reseed(net, **{reseed: keys.noise})
        return net(case.x, sigma_scale=scale).sum()

    def spread(**options):
        state = uajax.TrainState(params, None, 0, Hyper())
        return uajax.predict(key(), partial(by_hand, **options), state, DATA).std

    assert spread(reseed="default").min() > 0
    assert not spread(reseed="other", scale=0).any()
    with pytest.warns(UajaxWarning, match="all samples are equal"):
        spread(reseed="other")


def test_the_nnx_layer_leaves_later_layers_as_flaxs_does():
    def later(kind):
        kind(1, 3, decode=False, rngs=(rngs := nnx.Rngs(0)))
        return jax.random.key_data(rngs.params())

    assert_trees_equal(later(MultiHeadAttention), later(nnx.MultiHeadAttention))


def test_causal_decoding_is_the_causal_pass_and_a_mask_may_have_a_batch_of_one():
    layer, x = MultiHeadAttention(1, 3, decode=False, sigma_scale=0, rngs=nnx.Rngs(0)), X[0]
    call = nnx.jit(lambda layer, x, **options: layer(x, **options), static_argnames="is_causal")
    whole = call(layer, x, is_causal=True)
    assert_trees_close(call(layer, x, mask=np.tri(4, dtype=bool)[None, None]), whole)
    layer.init_cache(x.shape)
    layer.decode = True
    assert_trees_close(np.vstack([call(layer, row[None], is_causal=True) for row in x]), whole)


class Attending(nn.Module):
    extra: int = 0

    @nn.compact
    def __call__(self, keys, case, hyper):
        x, real = (jnp.concat([own[: self.extra], own]) for own in (case.x, case.mask))
        return uajax.layers.linen.AttentionPooling(2)(nn.Dense(2)(jnp.nan_to_num(x)), mask=real)[0]


@pytest.mark.parametrize("extra", [0, 1], ids=["a key for each step", "a further token"])
def test_a_layers_sigma_is_reported_and_trained(extra):
    model, batch = Attending(extra), DATA._replace(mask=np.tile(np.arange(4) < 3, (70, 1)))
    state = uajax.init(key(), model, batch, hyper=Hyper(learning_rate=0.1))
    sigma = uajax.predict(key(), model, state, batch).sigma
    np.testing.assert_allclose(sigma, 0.3, rtol=1e-3)
    for _ in range(9):
        wanted = batch._replace(damaged=X, sigma_prior=np.full((70, 4), 2.0))
        state, info = uajax.train_step(key(), model, state, wanted, num_train=70)
    assert info.sigma_mean > 0.6
