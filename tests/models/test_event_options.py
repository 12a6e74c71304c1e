"""`EventAttention` with its options, and on data of other kinds."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import uajax
from tests.helpers import assert_trees_equal, key, peaks
from uajax import Batch, EventAttention, Measurements, Settings, UajaxError
from uajax.data import Events, from_arrays

X, Y = peaks()
DATA = from_arrays(X, Y)


def test_fit_takes_an_array_with_gaps_and_finds_the_highest_value():
    model, batch = EventAttention("ua+"), Batch(X, Y)
    state, history = uajax.fit(key(), model, batch, progress=False)
    terms = uajax.explain(key(), model, state, batch, return_samples=True)
    assert roc_auc_score(Y, terms.logit.mean) > 0.95 and history.validation_loss[-1] < 0.3
    strongest = terms.contributions.mean.reshape(300, -1).argmax(axis=1)
    assert np.mean((strongest == 2 * np.nan_to_num(X[..., 0], nan=-3).argmax(axis=1))[Y]) > 0.7
    summed = terms.features.samples.sum(-1) + terms.bias.samples + terms.output_noise.samples
    np.testing.assert_allclose(summed, terms.logit.samples, atol=1e-3)
    expected = terms.measurements.unmeasured.sum(axis=1)
    assert np.median(terms.output_noise.noise_variance / expected) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("attention", "posterior", "varies"),
    [("deterministic", "ensemble", (True, False)), ("independent", "dropout", (True, True))],
)
def test_the_other_kinds_and_posteriors(attention, posterior, varies):
    more = {"ensemble": 2} if posterior == "ensemble" else {"epochs": 1}
    run = uajax.train(
        DATA, Settings(attention=attention, posterior=posterior, **more), progress=False
    )
    p = run.predict(DATA)
    assert isinstance(run.model, EventAttention) and roc_auc_score(Y, p.mean) > 0.93
    assert (np.median(p.training_variance) > 1e-4, np.median(p.readings_variance) > 1e-6) == varies
    assert not hasattr(run.model.weight_posterior, "spans_cohorts")


def test_codes_without_values_count_by_being_measured_and_a_run_resumes(tmp_path):
    case, time = np.nonzero(
        np.random.default_rng(1).random((300, 6)) < np.where(Y, 0.5, 0.05)[:, None]
    )
    everyone = np.arange(300)
    case, time, variable = (
        np.r_[case, everyone],
        np.r_[time, 0 * everyone],
        np.r_[0 * case, [1] * 300],
    )
    codes = Events(case.astype("i4"), time.astype(float), variable.astype("i4"), np.ones(len(case)))
    data = replace(DATA, events=codes.where(np.argsort(case, kind="stable")))
    whole = uajax.train(data, progress=False)
    explained = whole.explain(data)
    assert explained.importance()[0]["feature"].startswith("x00")
    assert np.abs(explained.terms.measurements.measured.mean[:, 0]).mean() > 0.5
    assert roc_auc_score(Y, explained.terms.logit.mean) > 0.9

    def interrupt(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        uajax.train(data, out=tmp_path, callback=interrupt, progress=False)
    resumed = uajax.train(data, out=tmp_path, resume=True, progress=False)
    assert_trees_equal(resumed.state.params, whole.state.params)


def test_a_sweeps_member_is_the_run_that_train_gives():
    sweep = uajax.train_sweep(DATA, grid={"seed": [0, 2]}, progress=False)
    alone = uajax.train(DATA, Settings(seed=2), progress=False)
    assert_trees_equal(sweep.runs[1].state.params, alone.state.params)


def test_it_is_swept_and_scored_without_epochs(tmp_path):
    test = replace(DATA, ids=np.char.add("other", DATA.ids))
    options = {"grid": {"penalty": [1.0, 1e4]}, "progress": False}
    weak, strong = uajax.train_sweep(DATA, test=test, out=tmp_path, **options).table
    assert weak["status"] == "fitted" and weak["validation_loss"] != strong["validation_loss"]
    assert weak["epistemic"] > 0 and 0 < weak["auroc"] <= 1
    assert weak["test_auroc"] > 0.5 and (tmp_path / "sweep.png").is_file()


def test_an_effect_that_is_said_to_rise_never_falls():
    """The label follows the size of x00, so a free fit would be shaped like a U."""
    labels = np.abs(np.nan_to_num(np.nanmean(np.c_[X[..., 0], np.zeros(300)], axis=1)) + 0.1) > 0.3
    run = uajax.train(from_arrays(X, labels), Settings(rises=["x00"]), progress=False)
    x = np.repeat(X[:20], 15, axis=0)
    x[..., 0] += np.tile(np.linspace(-1, 1, 15), 20)[:, None]
    found = run.predict(from_arrays(x), noise_scale=0.0)
    logit = (np.log(found.low / (1 - found.low)) + np.log(found.high / (1 - found.high))) / 2
    assert (
        np.diff(logit.reshape(20, 15)).min() > -0.01
        and np.ptp(logit.reshape(20, 15), axis=1).max() > 1
    )
    with pytest.raises(UajaxError, match="no numeric input"):
        uajax.train(DATA, Settings(falls=["x07"]), progress=False)


def test_a_signal_in_codes_beyond_the_pooled_ones_is_found_and_split_exactly():
    rng = np.random.default_rng(1)
    common, rare = rng.integers(0, 100, (1600, 12)), rng.integers(100, 400, (1600, 4))
    logits = np.where((np.arange(400) >= 100) & (np.arange(400) % 5 == 0), 3.0, 0)[rare].sum(axis=1)
    y = rng.random(1600) < 1 / (1 + np.exp(2 - logits))
    x = Measurements(rng.random((1600, 16), "f4"), np.c_[common, rare], np.ones((1600, 16), "f4"))
    train, test = (
        Batch(Measurements(*(own[rows] for own in x[:3])), y[rows])
        for rows in (np.s_[64:], np.s_[:64])
    )
    model = EventAttention(num_variables=400)
    state = uajax.fit(key(), model, train)[0]
    terms, whole = (uajax.explain(key(), model, state, test, by_reading=b) for b in (True, False))
    np.testing.assert_allclose(whole.features.high, terms.features.high, atol=1e-4)
    assert roc_auc_score(test.y, terms.logit.mean) > roc_auc_score(test.y, logits[:64]) - 0.1 > 0.7
    np.testing.assert_allclose(
        terms.features.mean.sum(1) + terms.bias.mean, terms.logit.mean, atol=1e-3
    )


def test_a_numbers_interval_follows_its_noise_and_holds_a_mean_within_the_labels():
    def cohort(seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(1200, 1, 2)) + 0.2 * rng.normal(size=(1200, 6, 2))
        noise = 0.5 * np.exp(0.7 * x[..., 1].mean(axis=1))
        return from_arrays(
            x, np.minimum(2 * x[..., 0].mean(axis=1) + noise * rng.normal(size=1200), 3)
        ), noise

    run, (test, noise) = uajax.train(cohort(0)[0], progress=False), cohort(1)
    found = run.predict(test)
    low, high = run.outcome.intervals(found, run.conformal).T
    held = (low <= test.labels) & (test.labels <= high)
    assert all(0.84 < held[third].mean() < 0.96 for third in np.array_split(np.argsort(noise), 3))
    assert found.mean.max() == 3 and np.all((low <= found.mean) & (found.mean <= high))


def test_a_numbers_scale_does_not_collapse_where_labels_repeat_exactly():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1200, 1, 2)) + 0.2 * rng.normal(size=(1200, 6, 2))
    y = np.maximum(x[..., 0].mean(axis=1) - 1, 0) ** 2
    data = from_arrays(x, y)
    found = uajax.train(data, progress=False).predict(data)
    assert np.sqrt(np.mean((found.mean - y) ** 2)) < 0.5 * y.std()
    assert np.median(found.scale) > 0.02 * y.std()


def test_discrete_attention_is_refused():
    with pytest.raises(UajaxError, match="for retain and transformer"):
        EventAttention("bernoulli")
