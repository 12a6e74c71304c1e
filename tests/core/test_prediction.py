import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import uajax
from tests.helpers import assert_trees_close, key, pooling, pooling_state, sequences
from uajax.likelihoods import Categorical

pytestmark = pytest.mark.usefixtures("strict_dtypes")
BATCH = sequences(cases=11)
STATE = pooling_state(BATCH, dropout=0.3)


def predict(batch=BATCH, state=STATE, **options):
    return uajax.predict(key(), pooling, state, batch, **{"samples": 14, **options})


def test_summaries_are_those_of_the_samples():
    result = predict(return_samples=True, temperature=2.0)
    assert (result.logits.shape, result.weights.shape) == ((14, 4, 11), (14, 4, 11, 5))
    probs = expit(result.logits / 2)
    np.testing.assert_allclose(result.mean, probs.mean((0, 1)), atol=1e-6)
    np.testing.assert_allclose(result.std, probs.std((0, 1)), atol=1e-6)
    parts = uajax.uncertainty.decompose(np.stack([1 - probs, probs], axis=-1))
    assert_trees_close((result.aleatoric, result.epistemic), (parts.aleatoric, parts.epistemic))
    assert result.epistemic[1:].min() > 0


@given(st.lists(st.integers(0, 10), min_size=1, max_size=11), st.sampled_from([1, 4, None]))
def test_a_case_does_not_depend_on_its_company_or_the_batch_size(rows, batch_size):
    def take(tree):
        return jax.tree.map(lambda leaf: leaf[rows], tree)

    assert_trees_close(predict(take(BATCH), batch_size=batch_size), take(predict()), atol=1e-6)


def test_draws_do_not_depend_on_how_they_are_chunked():
    few, many = (predict(samples=count, return_samples=True).logits for count in (5, 14))
    np.testing.assert_allclose(few, many[:5], atol=1e-6)


def test_no_two_draws_share_a_key():
    def noise(params, keys, case, hyper):
        return uajax.Output(0.0 * params["bias"], jnp.stack([jax.random.key_data(k) for k in keys]))

    with jax.debug_key_reuse(True):
        drawn = uajax.predict(key(), noise, STATE, BATCH, samples=7, return_samples=True).weights
    dropout, attention = drawn[..., 0, :], drawn[..., 1, :]
    assert (dropout == dropout[:, :1]).all()  # noise draws are nested under a weight draw
    keys = np.concatenate([dropout[:, :1], attention], axis=1).reshape(7 * 5 * 11, -1)
    assert len(np.unique(keys, axis=0)) == len(keys)


def test_identical_samples_have_no_spread():
    result = predict(state=pooling_state(BATCH, dropout=0.0, noise_scale=0.0))
    assert not result.std.any() and not result.epistemic.any()


def test_a_sweep_of_the_noise_scale_runs_under_vmap():
    def spread(scale):
        hyper = STATE.hyper._replace(dropout=0.0, noise_scale=scale)
        return predict(state=STATE._replace(hyper=hyper)).std[1]

    none, some, much = jax.jit(jax.vmap(spread))(jnp.array([0.0, 0.5, 2.0]))
    assert none == 0 < some < much


def test_it_runs_under_jit_with_nothing_traced():
    fixed = key()
    inside = jax.jit(lambda: uajax.predict(fixed, pooling, STATE, BATCH, samples=14))()
    assert_trees_close(inside, predict())


def test_an_ensemble_averages_its_members_probabilities():
    first = pooling_state(BATCH, dropout=0.0, noise_scale=0.0)
    second = first._replace(params={**first.params, "bias": jnp.float32(3)})
    both = predict(state=jax.tree.map(lambda *leaves: np.stack(leaves), first, second))
    alone = np.array([predict(state=state).mean for state in (first, second)])
    assert_trees_close((both.mean, both.std), (alone.mean(0), alone.std(0)))


def test_classes_get_probabilities_that_add_up():
    model, batch = uajax.Retain(classes=3, hidden_size=2), BATCH._replace(y=np.arange(11) % 3)
    state = uajax.init(key(), model, batch, likelihood=Categorical())
    result = uajax.predict(key(), model, state, batch, samples=2, likelihood=Categorical())
    assert result.mean.shape == (11, 3) and result.epistemic.shape == (11,)
    np.testing.assert_allclose(result.mean.sum(1), 1, atol=1e-6)
    with pytest.raises(uajax.UajaxError, match="give the likelihood"):
        uajax.Run(model, state).predict(batch)


@pytest.mark.parametrize("options", [{"samples": 0}, {"batch_size": -1}, {"temperature": 0.0}])
def test_bad_options_are_refused(options):
    with pytest.raises(uajax.UajaxError, match="must be"):
        predict(**options)


def test_samples_dropout_and_noise_change_without_a_new_compilation():
    traces = []

    def counted(*args):
        traces.append(1)
        return pooling(*args)

    changes = [{"samples": 1}, {"samples": 50}, {"dropout": 0.6}, {"noise_scale": 3.0}, {}]
    means = [uajax.predict(key(), counted, STATE, BATCH, **own).mean[1] for own in changes]
    assert len(traces) == 2 and len(set(means)) == 5  # once for its size, and once to compile


def test_the_number_of_samples_can_be_mapped_and_a_prediction_differentiated():
    mapped = jax.vmap(lambda count: predict(samples=count).mean)(jnp.array([3, 14]))
    assert_trees_close(list(mapped), [predict(samples=3).mean, predict().mean])
    slope = jax.grad(lambda x: predict(BATCH._replace(x=x)).mean.sum())(BATCH.x)
    assert (slope.any(axis=-1) == BATCH.mask).all()


def test_the_standard_error_is_the_scatter_over_keys_and_leaves_out_the_members_own():
    far = STATE._replace(params={**STATE.params, "bias": jnp.float32(3)})
    both = jax.tree.map(lambda *leaves: np.stack(leaves), STATE, far)
    options = {"samples": 14, "batch_size": 11}  # by default the cases are padded to 64
    runs = [uajax.predict(key(k), pooling, both, BATCH, **options) for k in range(300)]
    stated = np.sqrt(np.mean([run.standard_error**2 for run in runs], axis=0))
    np.testing.assert_allclose(stated, np.std([run.mean for run in runs], axis=0), 0.15, 1e-5)
    needed = predict(state=both, samples=400, batch_size=11).samples_needed(0.001)
    again = predict(state=both, samples=int(needed.max()), batch_size=11)
    assert again.standard_error.max() == pytest.approx(0.001, rel=0.15)
    with pytest.raises(uajax.UajaxError, match="at least two samples"):
        predict(samples=1).samples_needed(0.01)


def test_memory_does_not_grow_with_the_samples_unless_they_are_asked_for():
    def memory(samples, keep):
        program = jax.jit(lambda state: predict(state=state, samples=samples, return_samples=keep))
        usage = program.lower(STATE).compile().memory_analysis()
        return usage.temp_size_in_bytes + usage.output_size_in_bytes

    few = memory(12, False)
    assert memory(1200, False) < 1.1 * few < memory(1200, True) / 10
