"""`EventAttention` with each kind of attention and posterior."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import uajax
from tests.helpers import assert_trees_equal, key
from uajax import Batch, EventAttention, Hyper, Settings, UajaxError
from uajax.data import Events, from_arrays

RNG = np.random.default_rng(0)
X = np.where(RNG.random((300, 6, 2)) < 0.3, np.nan, RNG.normal(size=(300, 6, 2))).astype("f4")
Y = np.nan_to_num(X[..., 0], nan=-3).max(axis=1) + 0.2 * RNG.normal(size=300) > 1
DATA = from_arrays(X, Y)


def test_fit_takes_an_array_with_gaps_and_finds_the_highest_value():
    model, batch = EventAttention("ua+"), Batch(X, Y)
    hyper = Hyper(dropout=0.0, penalty=1.0)
    state, history = uajax.fit(key(), model, batch, epochs=2, hyper=hyper, progress=False)
    terms = uajax.explain(key(), model, state, batch, return_samples=True)
    assert roc_auc_score(Y, terms.logit.mean) > 0.95 and history.validation_loss[-1] < 0.3
    strongest = terms.contributions.mean.reshape(300, -1).argmax(axis=1)
    assert np.mean((strongest == 2 * np.nan_to_num(X[..., 0], nan=-3).argmax(axis=1))[Y]) > 0.8
    summed = terms.features.samples.sum(-1) + terms.bias.samples + terms.output_noise.samples
    np.testing.assert_allclose(summed, terms.logit.samples, atol=1e-3)
    expected = terms.measurements.unmeasured.sum(axis=1)
    assert np.median(terms.output_noise.noise_variance / expected) == pytest.approx(0.8, abs=0.25)


@pytest.mark.parametrize(
    ("attention", "posterior", "varies"),
    [("deterministic", "ensemble", (True, False)), ("independent", "dropout", (True, True))],
)
def test_the_other_kinds_and_posteriors(attention, posterior, varies):
    more = {"ensemble": 2} if posterior == "ensemble" else {}
    chosen = Settings(attention=attention, posterior=posterior, epochs=1, **more)
    run = uajax.train(DATA, chosen, progress=False)
    p = run.predict(DATA)
    assert isinstance(run.model, EventAttention) and roc_auc_score(Y, p.mean) > 0.93
    assert (np.median(p.training_variance) > 1e-4, np.median(p.readings_variance) > 1e-6) == varies
    assert not run.explain(DATA, samples=2).sure_across_cohorts


def test_codes_without_values_count_by_being_measured_and_a_run_resumes(tmp_path):
    case, time = np.nonzero(RNG.random((300, 6)) < np.where(Y, 0.5, 0.05)[:, None])
    everyone = np.arange(300)
    case, time, variable = (
        np.r_[case, everyone],
        np.r_[time, 0 * everyone],
        np.r_[0 * case, [1] * 300],
    )
    codes = Events(case.astype("i4"), time.astype(float), variable.astype("i4"), np.ones(len(case)))
    data = replace(DATA, events=codes.where(np.argsort(case, kind="stable")))
    whole = uajax.train(data, Settings(epochs=2), progress=False)
    explained = whole.explain(data, samples=2)
    assert explained.importance()[0]["feature"] == "x00 (being measured)"
    assert roc_auc_score(Y, explained.terms.logit.mean) > 0.9
    uajax.train(data, Settings(epochs=1), out=tmp_path, progress=False)
    resumed = uajax.train(data, Settings(epochs=2), out=tmp_path, resume=True, progress=False)
    assert_trees_equal(resumed.state.params, whole.state.params)


def test_a_sweep_over_what_both_models_have_stays_with_the_default():
    sweep = uajax.train_sweep(DATA, Settings(epochs=1), grid={"seed": [0, 1, 2]}, progress=False)
    alone = uajax.train(DATA, Settings(epochs=1, seed=2), progress=False)  # there beside another
    assert_trees_equal(sweep.runs[2].state.params, alone.state.params)


def test_it_stays_in_single_precision_under_x64():
    def job():
        batch, model = Batch(X.astype(float), Y), EventAttention("ua+")
        state, _ = uajax.train_step(
            key(), model, uajax.init(key(), model, batch), batch, num_train=9
        )
        return state.params, uajax.predict(key(), model, state, batch).high

    with jax.enable_x64():
        assert {leaf.dtype.name for leaf in jax.tree.leaves(jax.eval_shape(job))} == {"float32"}


def test_a_flag_that_is_raised_only_once_is_believed():
    x = X.copy()
    x[..., 0] = 0
    x[Y, RNG.integers(6, size=Y.sum()), 0] = 1
    run = uajax.train(data := from_arrays(x, Y), Settings(epochs=2), progress=False)
    explained = run.explain(data, samples=2)
    assert not explained.terms.measurements.sigma[explained.readings.variable == 0].any()
    assert explained.terms.logit.mean[Y].min() > 1


def test_discrete_attention_is_refused():
    with pytest.raises(UajaxError, match="for retain and transformer"):
        EventAttention("bernoulli")
