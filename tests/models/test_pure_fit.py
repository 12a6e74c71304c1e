"""The default model as a pure function: its fit under JAX's transformations, and its gradients."""

from functools import cache

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from sklearn.metrics import roc_auc_score

import uajax
from tests.helpers import key
from uajax import Batch, EventAttention, Hyper, Measurements, UajaxError
from uajax.core.solving import RATES, solve_batch
from uajax.layers import linen as linen_layers
from uajax.layers import nnx as nnx_layers
from uajax.likelihoods import Bernoulli
from uajax.models.network import Network

MODEL = EventAttention(num_variables=2)


def cohort(count, seed):
    """The label follows the highest reading of variable 0, which has a unit like a pH's."""
    rng = np.random.default_rng(seed)
    variable, z = rng.integers(0, 2, (count, 16)), rng.normal(size=(count, 16))
    mask = np.arange(16) < rng.integers(6, 17, (count, 1))
    value = np.where(mask, np.where(variable == 0, 7.4 + 0.05 * z, 100 + 20 * z), np.nan)
    highest = np.max(z, axis=1, where=mask & (variable == 0), initial=0)
    x = Measurements(48 * rng.random((count, 16), "f4"), variable.astype("i4"), value.astype("f4"))
    return Batch(x, (highest + 0.3 * rng.normal(size=count) > 1.2).astype("f4"), mask)


TRAIN, TEST = cohort(128, 0), cohort(128, 1)


def fit(seed, batch, hyper=None):
    return uajax.fit(seed, MODEL, batch, hyper=hyper, progress=False)[0]


@cache
def fitted():
    return fit(key(), TRAIN)


def risks(state, batch=TEST, model=MODEL):
    return uajax.predict(key(), model, state, batch).mean


def test_it_learns_from_raw_values_in_any_order():
    assert roc_auc_score(TEST.y, risks(fitted())) > 0.88
    order = np.random.default_rng(0).permutation(16)
    x, mask = jax.tree.map(lambda own: own[:, order], (TEST.x, TEST.mask))
    np.testing.assert_allclose(risks(fitted(), Batch(x, mask=mask)), risks(fitted()), atol=1e-5)


def test_one_program_fits_over_keys_penalties_and_weights_and_a_weightless_case_is_nothing():
    half = np.arange(128) < 100
    weights, penalties = np.array([np.ones(128), half, half], "f4"), np.array([1, 1, 30], "f4")
    keys = jnp.stack([key(), key(), key(1)])
    changed = TRAIN.x._replace(value=np.where(half[:, None], TRAIN.x.value, 1e3))

    def one(seed, weight, penalty, x):
        return fit(seed, TRAIN._replace(x=x, weights=weight), Hyper(penalty=penalty))

    x = jax.tree.map(lambda *own: np.stack(own), TRAIN.x, changed, changed)
    states = jax.device_get(jax.jit(jax.vmap(one))(keys, weights, penalties, x))
    whole, part, shrunk = (risks(jax.tree.map(lambda a, n=n: a[n], states)) for n in range(3))
    np.testing.assert_allclose(whole, risks(fitted()), atol=5e-3)
    without = fit(key(), jax.tree.map(lambda own: own[:100], TRAIN))
    np.testing.assert_allclose(part, risks(without), atol=5e-3)
    assert np.abs(part - whole).max() > 0.02 and shrunk.std() < 0.8 * part.std()


def test_a_left_out_prediction_does_not_follow_its_own_label():
    def left_out(y):
        found = solve_batch(key(), MODEL, TRAIN._replace(y=y), RATES, Bernoulli())[1]
        return np.bincount(found.place[:, 0], found.weight * found.logits[:, 0])

    y = np.random.default_rng(0).permutation(TRAIN.y)
    before, case = left_out(y), np.arange(len(y))
    moved = [left_out(np.where(case == n, 1 - y, y))[n] - before[n] for n in range(24)]
    assert abs(np.mean(moved * (1 - 2 * y[:24]))) < 0.02


def test_it_is_swept_and_scored_without_epochs():
    grid = {"penalty": [1.0, 1e4]}
    weak, strong = uajax.sweep(key(), MODEL, TRAIN, grid=grid, progress=False).table
    assert weak["status"] == "fitted" and weak["validation_loss"] != strong["validation_loss"]
    assert weak["epistemic"] > 0 and 0 < weak["auroc"] <= 1


def test_a_risk_is_differentiable_in_the_raw_values():
    batch = jax.tree.map(lambda own: own[:8], TEST)

    def risk(value):
        return risks(fitted(), batch._replace(x=batch.x._replace(value=value)))

    slopes = jax.jit(jax.grad(lambda value: risk(value).sum()))(batch.x.value)
    step = np.where(batch.x.variable == 0, np.float32(2e-4), 0)
    change = (risk(batch.x.value + step) - risk(batch.x.value - step)) / 2
    assert not np.any(slopes[~batch.mask]) and np.abs(change).max() > 1e-4
    np.testing.assert_allclose((slopes * step).sum(axis=1), change, rtol=0.1, atol=2e-5)


def test_train_step_trains_every_parameter_and_the_posterior_must_then_be_fitted():
    start = uajax.init(key(), MODEL, TRAIN, hyper=Hyper(learning_rate=0.02, penalty=1.0))

    def step(state, _):
        return uajax.train_step(key(), MODEL, state, TRAIN, num_train=128)

    state, infos = jax.lax.scan(step, start, length=40)
    assert infos.nll[-1] < 0.75 * infos.nll[0]
    for name, before in start.params.items():
        same = jax.tree.all(jax.tree.map(np.array_equal, before, state.params[name]))
        assert same == (name in MODEL.fixed_params)
    for call in (uajax.predict, uajax.explain):
        with pytest.raises(UajaxError, match="never fitted"):
            call(key(), MODEL, state, TEST)
    found = uajax.predict(key(), MODEL, uajax.laplace(key(), MODEL, state, TRAIN), TEST)
    assert roc_auc_score(TEST.y, found.mean) > 0.85 and np.median(found.high - found.low) > 0.05


def test_no_prototype_is_one_cases_record():
    params = jax.device_put(fitted().params)

    def embedded(case):
        network = Network(params, "ua", per_step=False)
        terms = network.terms(network.read(case))
        sums = terms.sums(jnp.ones(len(terms.cell)))
        return network.embed(network.context(sums, terms.ends, case))[0]

    with jax.numpy_rank_promotion("allow"):
        cases = np.asarray(jax.jit(jax.vmap(embedded))(TRAIN))
    apart = np.linalg.norm(cases[:, None] - np.asarray(params["frame"]["prototypes"]), axis=2)
    assert apart.min() > 0.05 * np.median(apart)


def test_an_exported_run_predicts_any_number_of_cases_and_slots(tmp_path):
    run = uajax.Run(MODEL, fitted())
    run.export(tmp_path / "model.jax")
    program = jax.export.deserialize(bytearray((tmp_path / "model.jax").read_bytes()))
    longer = jax.tree.map(lambda own: np.pad(own[:3], ((0, 0), (0, 5))), TEST.x)
    longer.value[:, 16:] = np.nan
    expected = run.predict(TEST._replace(ids=np.zeros(128, "u4")))
    for field in ("mean", "low", "high"):
        found = getattr(program.call(longer), field)
        np.testing.assert_allclose(found, getattr(expected, field)[:3], atol=1e-5)


class WithLinen(nn.Module):
    @nn.compact
    def __call__(self, keys, case, hyper):
        return nn.Dense(1)(linen_layers.EventPooling(2)(case.x, case.mask))[0]


class WithNnx(nnx.Module):
    def __init__(self):
        self.pool = nnx_layers.EventPooling(2, rngs=(rngs := nnx.Rngs(0)))
        self.read = nnx.Linear(self.pool.out_features, 1, rngs=rngs)

    def __call__(self, keys, case, hyper):
        return self.read(self.pool(case.x, case.mask))[0]


@pytest.mark.parametrize("kind", [WithLinen, WithNnx])
def test_event_pooling_learns_from_raw_values_inside_a_module(kind):
    model, hyper = kind(), Hyper(learning_rate=0.03, penalty=0.5)
    state, _ = uajax.fit(key(), model, TRAIN, None, hyper=hyper, epochs=25, progress=False)
    assert roc_auc_score(TEST.y, risks(state, model=model)) > 0.85


def test_what_cannot_work_says_what_to_write():
    with pytest.raises(UajaxError, match="EventPooling"):
        MODEL(uajax.Keys(key(), key()), TRAIN, Hyper())
    with pytest.raises(UajaxError, match="num_variables"):
        uajax.fit(key(), EventAttention(), TRAIN)
    with pytest.raises(UajaxError, match="stay below num_variables"):
        uajax.fit(key(), EventAttention(num_variables=1), TRAIN)


def test_it_stays_in_single_precision_under_x64():
    def job():
        state = fit(key(), TRAIN._replace(x=TRAIN.x._replace(value=TRAIN.x.value.astype(float))))
        return state.params, uajax.predict(key(), MODEL, state, TEST).high

    with jax.enable_x64():
        assert {leaf.dtype.name for leaf in jax.tree.leaves(jax.eval_shape(job))} == {"float32"}
