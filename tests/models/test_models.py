"""One contract for every model and kind of attention, and RETAIN against the equations in NumPy."""

from functools import cache, partial

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax

import uajax
from tests.helpers import assert_trees_close, key, sequences
from uajax import Hyper, Keys, Retain
from uajax.models.kinds import KINDS

pytestmark = pytest.mark.usefixtures("strict_dtypes")
BATCH = sequences()
SMALL = {"embedding_size": 4, "hidden_size": 3}
PAPER = {"reverse": True, "time_aware": False, "sigma_from": "encoder", "gate_start": 0.0}
PAPER |= {"relevance": False, "encoder_penalty": 1.0}
MODELS = {kind: Retain(kind, **SMALL, **PAPER) for kind in KINDS} | {"default": Retain(**SMALL)}
MODELS["transformer"] = uajax.Transformer(embedding_size=4, hidden_size=4)
every_model = pytest.mark.parametrize("name", MODELS)


@cache
def state_of(name):
    """Random values everywhere, so that no term is hidden by a zero start."""
    shapes = jax.eval_shape(lambda: uajax.init(key(), MODELS[name], BATCH)).params
    rng, size = np.random.default_rng(0), 0.6 if name in KINDS else 0.2
    params = jax.tree.map(lambda p: rng.normal(0, size, p.shape).astype("f4"), shapes)
    return uajax.TrainState(params, None, 0, Hyper(dropout=0.3))


def explain(name, batch=BATCH, state=None):
    options = {"samples": 3, "noise_samples": 2, "return_samples": True}
    return uajax.explain(key(), MODELS[name], state or state_of(name), batch, **options)


def without(name, **hyper):
    state = state_of(name)
    return state._replace(hyper=state.hyper._replace(**hyper))


@every_model
def test_terms_add_up_to_the_logit_in_every_sample(name):
    terms = explain(name)
    total = terms.contributions.samples.sum((-1, -2)) + terms.static.samples.sum(-1)
    total += terms.bias.samples + terms.output_noise.samples
    np.testing.assert_allclose(total, terms.logit.samples, atol=1e-5)
    assert terms.output_noise.samples.any() == (name == "ua+")


@every_model
def test_nan_in_padding_changes_nothing(name):
    dirty = BATCH._replace(x=np.where(BATCH.mask[..., None], BATCH.x, np.nan))
    assert_trees_close(explain(name, dirty), explain(name), atol=0)
    assert not explain(name).weights.samples[:, :, ~BATCH.mask].any()


@every_model
def test_gradients_are_finite_reach_every_parameter_and_reuse_no_key(name):
    def loss(params, rng, batch):
        return uajax.negative_elbo(rng, MODELS[name], params, batch, Hyper(penalty=0.0))[0]

    dirty = BATCH._replace(x=np.where(BATCH.mask[..., None], BATCH.x, np.nan))
    with jax.debug_key_reuse(True):
        gradient = jax.jit(jax.grad(loss))(state_of(name).params, key(), dirty)
    gradient.pop("relevance", None)
    for place, leaf in jax.tree.leaves_with_path(gradient):
        assert np.isfinite(leaf).all() and leaf.any(), place


@every_model
def test_each_kind_varies_by_its_own_sources(name):
    logit = explain(name).logit
    assert logit.noise_variance.any() == (name not in ("deterministic", "mc-dropout"))
    assert np.ptp(logit.samples, axis=(0, 1)).any() == (name != "deterministic")


@pytest.mark.parametrize("name", ["default", "ua", "transformer"])
def test_more_padding_changes_nothing(name):
    pad = ((0, 0), (2, 1))
    longer = BATCH._replace(x=np.pad(BATCH.x, (*pad, (0, 0))), mask=np.pad(BATCH.mask, pad))
    assert_trees_close(explain(name, longer).logit.samples, explain(name).logit.samples)


def test_sigma_depends_on_the_input_only_where_it_should():
    varies = {
        n: np.ptp(explain(n).sigma[BATCH.mask]) > 1e-4 for n in ("independent", "ua", "default")
    }
    assert varies == {"independent": False, "ua": True, "default": True}


def test_discrete_kinds_draw_zeros_and_ones():
    for name in ("bernoulli", "multinomial"):
        assert set(np.unique(explain(name).weights.samples)) == {0, 1}
    assert (explain("multinomial").weights.samples.sum(-1)[..., 1:] == 1).all()


def retain_by_hand(params, x, static):
    def read_backwards(name):
        h, c, states = np.zeros(3), np.zeros(3), []
        for v_t in v[::-1]:
            gates = np.r_[v_t, h] @ params[f"lstm_{name}"] + params[f"lstm_{name}_bias"]
            i, f, g, o = np.split(gates, 4)
            c = expit(f) * c + expit(i) * np.tanh(g)
            h = expit(o) * np.tanh(c)
            states.append(h)
        return np.array(states[::-1]) @ params["mu"] + params["mu_bias"]

    v = x @ params["embed"][:, 0] + static @ params["embed_static"][:, 0]
    alpha, beta = softmax(read_backwards("alpha")[:, 0]), np.tanh(read_backwards("beta")[:, 1:])
    w = params["readout"][:, 0]
    contributions = alpha[:, None] * ((beta * w) @ params["embed"][:, 0].T) * x
    return alpha @ (beta * v) @ w + params["bias"][0], contributions


@pytest.mark.parametrize("name", ["deterministic", "independent", "ua", "ua+"])
def test_no_noise_and_no_dropout_is_the_deterministic_retain(name):
    terms = explain(name, state=without(name, dropout=0.0, noise_scale=0.0))
    for n in range(1, 6):
        real = BATCH.mask[n]
        logit, parts = retain_by_hand(state_of(name).params, BATCH.x[n, real], BATCH.static[n])
        np.testing.assert_allclose(terms.logit.samples[..., n], logit, atol=1e-5)
        np.testing.assert_allclose(terms.contributions.mean[n, real], parts, atol=1e-5)


def test_scores_are_drawn_with_the_reported_mu_and_sigma():
    case = jax.tree.map(lambda leaf: leaf[1], BATCH)
    apply = partial(MODELS["ua"].apply, {"params": state_of("ua").params})
    draw = jax.jit(jax.vmap(lambda noise: apply(Keys(key(1), noise), case, Hyper())))
    out = jax.device_get(draw(jax.random.split(key(), 20_000)))
    gap = np.log(out.weights[:, 0] / out.weights[:, 1])  # z₀ − z₁
    assert gap.mean() == pytest.approx(out.mu[0, 0] - out.mu[0, 1], abs=0.04)
    assert gap.std() == pytest.approx(np.hypot(*out.sigma[0, :2]), rel=0.03)


def noise_draws(model, params, case, read, **options):
    def one(noise):
        keys = Keys(key(1), noise)
        return read(model.apply({"params": params}, keys, case, Hyper(dropout=0.0), **options))

    return jax.device_get(jax.jit(jax.vmap(one))(jax.random.split(key(), 20_000)))


def assert_independent_standard_normals(columns):
    np.testing.assert_allclose(np.corrcoef(columns.T), np.eye(columns.shape[1]), atol=0.03)
    assert stats.kstest(columns, "norm").statistic.max() < 0.015


def test_betas_scores_are_independent_normals_with_their_own_mu_and_sigma():
    """With W = I and w = I, and x = 1, the contributions are α_t β_t."""
    model = Retain("independent", embedding_size=2, hidden_size=3, classes=2, **PAPER)
    case = uajax.Batch(np.ones((3, 2), "f4"))
    shapes = jax.eval_shape(model.init, key(), Keys(key(), key()), case, Hyper())["params"]
    mu, sigma, eye = np.array([0.5, -0.3, 0.4]), np.array([0.9, 0.2, 0.6]), np.eye(2)
    params = jax.tree.map(lambda leaf: np.zeros(leaf.shape), shapes)
    params |= {
        "embed": eye[:, None],
        "readout": eye,
        "mu_bias": mu,
        "sigma": np.log(np.expm1(sigma)),
    }
    out = noise_draws(model, jax.tree.map(np.float32, params), case, lambda out: out)
    beta = out.contributions.sum(axis=2) / out.weights[..., None]
    epsilon = ((np.arctanh(beta) - mu[1:]) / sigma[1:]).reshape(len(beta), -1)
    of_alpha = np.log(out.weights[:, 0] / out.weights[:, 1]) / (sigma[0] * 2**0.5)
    assert_independent_standard_normals(np.c_[epsilon, of_alpha])


def test_a_self_attention_score_has_the_sigma_of_the_step_that_it_points_at():
    """Of two steps, each query's mix of the values gives its weights away."""
    model, case = MODELS["transformer"], jax.tree.map(lambda leaf: leaf[1], BATCH)
    case = case._replace(x=case.x[:2] * np.array([[4], [1]], "f4"), mask=None)
    params = state_of("transformer").params
    options = {"capture_intermediates": lambda module, method: True}

    def read(result):
        out, seen = result[0], result[1]["intermediates"]
        q, k, v = (seen[f"DenseGeneral_{n}"]["__call__"][0] for n in range(3))
        return out.sigma, q, k, v, seen["_self_attend"][0].reshape(v.shape)

    sigma, q, k, v, mixed = noise_draws(model, params, case, read, **options)
    sigma, q, k, v = (fixed[0].astype(float) for fixed in (sigma, q, k, v))
    first = np.sum((mixed - v[1]) * (v[0] - v[1]), axis=-1) / np.sum((v[0] - v[1]) ** 2, axis=-1)
    gap = np.sum(q * (k[0] - k[1]), axis=-1) / q.shape[-1] ** 0.5  # μ_t0 − μ_t1, for each head
    assert abs(sigma[0] / sigma[1] - 1) > 0.3
    standard = (np.log(first / (1 - first)) - gap) / np.hypot(*sigma)
    assert_independent_standard_normals(standard.reshape(len(standard), -1))


def test_a_forward_encoder_does_not_look_ahead():
    later = BATCH._replace(x=np.where(np.arange(5)[:, None] >= 3, 9, BATCH.x).astype("f4"))
    np.testing.assert_array_equal(explain("default", later).mu[:, :3], explain("default").mu[:, :3])
    assert not np.allclose(explain("ua", later).mu[1, :3], explain("ua").mu[1, :3])


@pytest.mark.parametrize("kind", [Retain, uajax.Transformer])
def test_a_step_is_predicted_as_if_the_case_ended_there(kind):
    model, rng = (
        kind("ua+", embedding_size=4, hidden_size=4, per_step=True),
        np.random.default_rng(0),
    )
    case, keys = jax.tree.map(lambda leaf: leaf[1], BATCH), Keys(key(1), key(2))
    shapes = jax.eval_shape(model.init, key(), keys, case, Hyper())
    params = jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype("f4"), shapes)
    apply = jax.jit(lambda case: model.apply(params, keys, case, Hyper()))
    whole = apply(case).logits
    for steps in (1, 3):
        mask = np.arange(5) < steps
        short = apply(case._replace(x=np.where(mask[:, None], case.x, np.nan), mask=mask))
        np.testing.assert_allclose(short.logits[:steps], whole[:steps], atol=1e-6)
        terms = short.contributions.sum() + short.static_contributions.sum()
        total = terms + (short.bias + short.output_noise)[steps - 1]
        assert total == pytest.approx(float(whole[steps - 1]), abs=1e-5)


def test_unknown_options_are_refused():
    with pytest.raises(uajax.UajaxError, match="choose one of deterministic"):
        Retain("soft")
