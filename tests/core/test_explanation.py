from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uajax
from tests.helpers import key, pooling, pooling_state, sequences
from uajax import Batch, Hyper, Output, TrainState, UajaxError
from uajax.data import Events


def additive(params, keys, case, hyper):
    """A member's level, plus dropout's part of variance 4 and noise of variance 1."""
    total = params + 2 * jax.random.normal(keys.dropout) + jax.random.normal(keys.noise)
    one, zero = jnp.ones(1), jnp.zeros(())
    return Output(total, one, one, one, None, total.reshape(1, 1), jnp.zeros(0), zero, zero)


def test_the_variance_is_split_by_source_and_the_interval_is_the_normal_one():
    members = TrainState(np.array([-3, 3], "f4"), None, np.zeros(2), Hyper())
    batch = Batch(np.zeros((64, 1, 1), "f4"))
    term = uajax.explain(key(), additive, members, batch, samples=200, return_samples=True).logit
    parts = np.array([term.weights_variance, term.noise_variance, term.ensemble_variance])
    np.testing.assert_allclose(parts.mean(axis=1), [4, 1, 9], rtol=0.04)
    np.testing.assert_allclose(parts.sum(axis=0), term.samples.var(axis=(0, 1)), rtol=1e-4)
    alone = TrainState(np.float32(3), None, 0, Hyper())
    term = uajax.explain(key(), additive, alone, batch, samples=200).logit
    assert not term.ensemble_variance.any()
    figures = [term.low.mean(), term.high.mean(), term.sign_share.mean()]
    assert figures == pytest.approx([3 - 1.645 * 5**0.5, 3 + 1.645 * 5**0.5, 0.91], abs=0.12)


def test_it_explains_the_very_samples_of_the_prediction(run, unseen):
    terms = run.explain(unseen, return_samples=True).terms
    logits = run.predict(unseen, return_samples=True).logits
    total = terms.contributions.samples.sum((-1, -2)) + terms.static.samples.sum(-1)
    np.testing.assert_allclose(total + terms.bias.samples, logits, atol=1e-4)
    cells = terms.contributions
    assert (cells.low <= cells.high).all() and (cells.sign_share[cells.sure] >= 0.9).all()


def test_the_table_has_units_hours_and_tells_measured_from_imputed(run, unseen):
    hr = unseen.variables.index("HR")
    events = Events(
        np.zeros(2, int), np.array([9.0, 10.0]), np.full(2, hr), np.array([100.0, 120.0])
    )
    case = replace(unseen.take([0]), events=events)
    explained = run.explain(case)
    rows = explained.table(case.ids[0])
    own = [
        (r["time"], r["time_end"], r["source"], r["value"]) for r in rows if r["feature"] == "HR"
    ]
    assert own[0][:3] == (0, 8, "missing") and np.isnan(own[0][3])
    assert own[1:3] == [(8, 16, "measured", 110), (16, 24, "imputed", 110)]
    by_name = {row["feature"]: row for row in rows}
    assert (by_name["HR"]["unit"], by_name["Age"]["value"]) == ("/min", case.static["Age"][0])
    assert sum(row["mean"] for row in rows) == pytest.approx(
        explained.terms.logit.mean[0], abs=1e-4
    )
    with pytest.raises(UajaxError, match="no case has the id 'x'"):
        explained.table("x")


def test_importance_is_the_mean_size_of_a_features_total(run, unseen):
    explained = run.explain(unseen)
    rows = explained.importance()
    assert [row["importance"] for row in rows] == sorted(
        (r["importance"] for r in rows), reverse=True
    )
    row = next(row for row in rows if row["feature"] == "HR")
    totals = explained.terms.contributions.mean[:, :, explained.features.index("HR")].sum(axis=1)
    assert row["low"] < row["importance"] == pytest.approx(np.abs(totals).mean(), rel=1e-4)


def test_a_model_without_contributions_is_refused():
    with pytest.raises(UajaxError, match="gives no contributions"):
        uajax.explain(key(), pooling, pooling_state(sequences()), sequences())
