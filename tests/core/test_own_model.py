"""The training tools with models, optimisers and settings that are not ours."""

import copy

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import uajax
from tests.helpers import assert_trees_close, key, pooling, pooling_state, sequences
from uajax import Batch, Hyper, Output, UajaxError
from uajax._runtime.batching import inputs_only
from uajax._runtime.chunks import gradient_chunk
from uajax._runtime.threads import usable_threads
from uajax.core.draws import as_ensemble, plan_draws
from uajax.likelihoods import Categorical, Gaussian

DATA = sequences(cases=23, steps=3)
PARAMS = {"w": np.ones(3, "f4")}


def linear(params, keys, case, hyper):
    return uajax.ops.dropout(keys.dropout, case.x[0], hyper.dropout) @ params["w"]


def three_logits(params, keys, case, hyper):
    return case.x[0] * params["w"]


def fit(model=linear, data=DATA, **options):
    options = {"params": PARAMS, "epochs": 2, "progress": False, **options}
    return uajax.fit(key(), model, data, **options)


@pytest.mark.parametrize("inside_jit", [False, True])
def test_a_step_in_parts_equals_the_whole_batchs(inside_jit):
    batch = DATA._replace(weights=np.linspace(0, 2, 23, dtype="f4"))
    state, options = pooling_state(batch), {"num_train": 99, "samples": 30, "bound": "multi-sample"}
    if jax.default_backend() == "cpu":
        assert gradient_chunk(23, 30) == 5
    sgd = optax.sgd(1.0)
    state = state._replace(opt_state=sgd.init(state.params))

    def step(state):
        return uajax.train_step(key(), pooling, state, batch, optimizer=sgd, **options)

    def loss(params):
        own = jax.random.fold_in(key(), 0)
        return uajax.negative_elbo(own, pooling, params, batch, state.hyper, **options)

    new, info = (jax.jit(step) if inside_jit else step)(state)
    moved = jax.tree.map(jnp.subtract, state.params, new.params)
    assert_trees_close((moved, info), jax.jit(jax.grad(loss, has_aux=True))(state.params))


def test_a_linen_module_gets_its_streams_and_each_layer_its_own_noise():
    class Twice(nn.Module):
        @nn.compact
        def __call__(self, keys, case, hyper):
            layer = uajax.layers.linen.MultiHeadAttention(num_heads=1)
            return jnp.sum(layer(case.x) - layer(case.x))

    state = uajax.init(key(), Twice(), DATA)
    assert uajax.predict(key(), Twice(), state, DATA).std.min() > 0


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.MultiSteps(optax.sgd(0.1), 2),
        optax.chain(optax.sgd(0.1), optax.contrib.reduce_on_plateau()),
        optax.noisy_sgd(0.1, key=0),
        optax.lbfgs(),
    ],
    ids=["accumulating", "given the loss", "with a key", "with a line search"],
)
def test_unusual_optimisers_lower_the_loss(optimizer):
    with jax.numpy_rank_promotion("allow"):
        _, history = fit(optimizer=optimizer, epochs=5)
    assert history.train_loss[-1] < history.train_loss[0]


def test_half_precision_trains_and_is_averaged_in_full():
    half = DATA._replace(x=DATA.x.astype(jnp.bfloat16))
    state, _ = fit(data=half, params={"w": jnp.ones(3, jnp.bfloat16)})
    assert state.params["w"].dtype == jnp.bfloat16
    assert uajax.predict(key(), linear, state, half).mean.dtype == np.float32


def test_a_large_model_is_given_fewer_draws_at_a_time():
    def attention(params, keys, case, hyper):
        x = case.x
        return uajax.dot_product_attention(x, x, x, sigma=0.5, rng=keys.noise).sum()

    batch = inputs_only(Batch(np.zeros((64, 512, 8, 2), "f4")))
    members = as_ensemble(uajax.TrainState(PARAMS, None, 0, Hyper()))
    plan, _, chunk = plan_draws(attention, members, batch, 30, 4, None, fixed=False)
    assert plan.width * plan.noise_samples * chunk * 8 * 512**2 * 4 <= 2**31


def test_rbg_keys_do_not_tie_a_case_to_its_neighbours():
    state, rbg = pooling_state(DATA), jax.random.key(0, impl="rbg")
    backwards = jax.tree.map(lambda leaf: leaf[::-1], DATA)
    first, second = (uajax.predict(rbg, pooling, state, b).mean for b in (DATA, backwards))
    assert_trees_close(first, second[::-1])


def test_a_context_of_this_thread_keeps_the_work_here():
    with jax.default_matmul_precision("bfloat16"):
        assert usable_threads() == 1


def test_weight_decay_leaves_the_relevance_alone():
    model, adamw = uajax.Retain(embedding_size=2, hidden_size=2), optax.adamw(0.1, weight_decay=0.5)
    state = uajax.init(key(), model, DATA, optimizer=adamw)
    new, _ = uajax.train_step(key(), model, state, DATA, num_train=23, optimizer=adamw)
    np.testing.assert_array_equal(new.params["relevance"], state.params["relevance"])


def test_a_jitted_function_makes_parameters_and_a_callbacks_count_stops_nothing():
    _, history = fit(params=jax.jit(lambda key: PARAMS), callback=lambda progress: 7)
    assert len(history.train_loss) == 2


def _moved(state, **options):
    new, _ = uajax.train_step(key(), linear, state, DATA, num_train=23, **options)
    return new, float(np.abs(new.params["w"] - state.params["w"]).max())


def test_a_state_of_another_optimiser_is_not_stepped_by_the_usual_one():
    adam, seen = optax.adam(1e-5), []
    slow = uajax.init(key(), linear, DATA, params=PARAMS, optimizer=adam)
    trained, _ = fit(optimizer=adam, callback=seen.append)
    for state in (slow, jax.jit(lambda state: state)(slow), copy.deepcopy(slow), trained):
        assert type(state) is uajax.TrainState and 0 < _moved(state, optimizer=adam)[1] < 2e-5
        with pytest.raises(UajaxError, match="give the same one"):
            _moved(state)
    with pytest.raises(UajaxError, match="give the same one"):
        fit(start=seen[0])


def test_fit_follows_a_schedule():
    hyper = Hyper(learning_rate=optax.linear_schedule(0.5, 0, 1))
    state, _ = fit(hyper=hyper, averaging=0)
    np.testing.assert_allclose(np.abs(state.params["w"] - 1), 0.5, atol=1e-4)


def test_a_rate_that_is_varied_and_never_read_is_warned_of():
    state = uajax.TrainState(PARAMS, None, 0, Hyper())
    with pytest.warns(uajax.UajaxWarning, match=r"does not read hyper\.noise_scale"):
        uajax.predict_grid(key(), linear, state, DATA, noise_scale=[0, 1], dropout=[0, 0.1])


def test_arrays_lists_and_tuples_stand_for_a_batch():
    state = uajax.TrainState(PARAMS, None, 0, Hyper())
    expected = uajax.predict(key(), linear, state, Batch(DATA.x)).mean
    halves = [Batch(DATA.x[:9]), Batch(DATA.x[9:])]
    for cases in (DATA.x, DATA.x.tolist(), list(DATA.x), DATA[:2], {"x": DATA.x}, halves):
        assert_trees_close(uajax.predict(key(), linear, state, cases).mean, expected)


def test_a_grid_of_predictions_is_each_of_them():
    state = pooling_state(DATA)
    grid = uajax.predict_grid(key(), pooling, state, DATA, noise_scale=[0, 1, 3], dropout=[0, 0.3])
    one = uajax.predict(key(), pooling, state, DATA, noise_scale=3.0, dropout=0.3)
    assert_trees_close(jax.tree.map(lambda leaf: leaf[2, 1], grid), one, atol=1e-4)
    assert not grid.std[0, 0].any() and grid.mean.shape == (3, 2, 23)


def test_damage_for_a_model_without_sigma_is_warned_of():
    with pytest.warns(uajax.UajaxWarning, match="gives no σ"):
        fit(data=DATA._replace(damaged=DATA.x, sigma_prior=np.ones((23, 3))))


def _predict(model, **options):
    return uajax.predict(key(), model, uajax.TrainState(PARAMS, None, 0, Hyper()), DATA, **options)


class _Listed(nn.Module):
    sizes: list

    def __call__(self, keys, case, hyper):
        return case.x.sum()


def _scheduled(rate):
    return optax.adam(optax.warmup_cosine_decay_schedule(0.0, rate, 2, 9))


def _sweep_rates(optimizer):
    grid = {"learning_rate": [0.1, 1.0]}
    return uajax.sweep(key(), linear, DATA, grid=grid, params=PARAMS, optimizer=optimizer)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: _predict(three_logits), "give the likelihood"),
        (lambda: _predict(three_logits, likelihood=Gaussian(), temperature=2.0), "real outcome"),
        (lambda: _predict(lambda *_: Output(jnp.zeros(()), sigma=jnp.ones((2, 3)))), "each step"),
        (lambda: fit(data=DATA._replace(weights=np.ones((23, 1), "f4"))), "Batch.weights"),
        (lambda: fit(data=DATA._replace(y=DATA.y - 1), likelihood=Categorical()), "from 0"),
        (lambda: fit(hyper=Hyper(dropout=1.5)), "dropout is 1.5"),
        (lambda: fit(start=pooling_state(DATA)), "has parameters already"),
        (lambda: fit(_Listed([3])), "tuples"),
        (lambda: uajax.predict(key(), linear, PARAMS, DATA), r"uajax\.init\(key"),
        (lambda: _moved(pooling_state(DATA)._replace(params=PARAMS)), "not of this optimiser"),
        (lambda: fit(hyper=Hyper(penalty=lambda step: 1.0)), "Only the learning rate"),
        (lambda: _predict(linear, dropout=[0.1, 0.2]), "predict_grid"),
        (lambda: _predict(lambda *_: (0.0, 1.0)), "returned a tuple"),
        (lambda: fit(_Listed), "give an instance"),
        (lambda: fit(faults="spikes"), "is no fault"),
        (lambda: fit(optimizer=_scheduled), "for a schedule"),
        (lambda: _sweep_rates(optax.adam(0.1)), "give a factory"),
    ],
)
def test_mistakes_that_would_give_wrong_numbers_are_named(mistake, message):
    with pytest.raises(UajaxError, match=message):
        mistake()


def test_a_models_methods_with_everyday_names_are_its_own_affair():
    class Mine:
        def encode(self, x):
            return x[0]

        def solve(self, hidden, w):
            return hidden @ w

        def __call__(self, params, keys, case, hyper):
            return self.solve(self.encode(case.x), params["w"])

    model = Mine()
    state = uajax.init(key(), model, DATA, params=PARAMS)
    found = uajax.predict(key(), model, state, DATA).mean
    np.testing.assert_allclose(found, jax.nn.sigmoid(DATA.x[:, 0].sum(axis=1)), atol=1e-5)
