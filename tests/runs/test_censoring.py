"""The estimators and scores of a time to an event, against other libraries and plain sums."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sksurv import metrics as sksurv
from sksurv.nonparametric import cumulative_incidence_competing_risks, kaplan_meier_estimator
from sksurv.util import Surv

from tests.helpers import SAVED
from uajax import UajaxError
from uajax.core.splits import folds
from uajax.data import from_arrays
from uajax.likelihoods import PERIODS, Hazard, to_link
from uajax.runs.follow_up.cox import cox_risks
from uajax.runs.measures.censoring import FollowUp, as_asked
from uajax.runs.outcomes.survival import Survival
from uajax.runs.outcomes.survival_metrics import TABULATED, tabulated

SEEDS = st.integers(0, 10_000)
N = 150


def cohort(seed, *, competing=False, late=False, decimals=5):
    """Risks, and labels whose horizon is 1."""
    rng = np.random.default_rng(seed)
    rate = np.exp(rng.normal(-0.5, 1, N))
    entry = np.where(rng.random(N) < 0.5 * late, rng.uniform(0, 1.3, N), 0).round(decimals)
    ends = [rng.uniform(0, 3, N), rng.exponential(1 / rate), rng.exponential(3, N)]
    ends = np.stack(ends[: 2 + competing])
    time = (entry + ends.min(axis=0) + 10.0**-decimals).round(decimals)
    labels = np.column_stack([ends.argmin(axis=0), time, np.zeros(N), *[entry] * late])
    return -np.expm1(-rate).astype("f4"), labels.astype("f4")


def scores(risks, labels, weights=1):
    found = tabulated(risks, labels, np.ones((N, 1)) * np.c_[weights])[0]
    return dict(zip(TABULATED, found, strict=True))


def aalen_johansen(cases, horizon, cause=1):
    """The product-limit sum, one time of events after another."""
    risk, free, entry = 0.0, 1.0, 0 if cases.entry is None else cases.entry
    for time in np.unique(cases.time[(cases.cause > 0) & (cases.time <= horizon)]):
        ended = cases.cause[cases.time == time]
        count = np.sum((entry < time) & (time <= cases.time))
        risk += free * np.sum(ended == cause) / count
        free *= 1 - np.sum(ended > 0) / count
    return risk


@settings(max_examples=10)
@given(SEEDS)
def test_with_one_cause_the_scores_are_those_of_scikit_survival(seed):
    risks, labels = cohort(seed)
    happened, times = labels[:, 0] > 0, labels[:, 1]
    y, (steps, alive) = Surv.from_arrays(happened, times), kaplan_meier_estimator(happened, times)
    inner = times < times.max()
    expected = {
        "c_index": sksurv.concordance_index_censored(happened, times, risks)[0],
        "concordance": sksurv.concordance_index_ipcw(y, y, risks, tau=1.0)[0],
        "brier": sksurv.brier_score(y, y, 1 - risks, [1.0])[1][0],
        "observed_expected": (1 - alive[steps <= 1][-1]) / risks.mean(),
    }
    found = jax.tree.map(float, scores(risks, labels))
    auc = sksurv.cumulative_dynamic_auc(y, y[inner], risks[inner], [1.0])[1]
    assert found["auroc"] == pytest.approx(auc, abs=0.02)
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-3)


@settings(max_examples=10)
@given(SEEDS)
def test_with_causes_entries_ties_and_weights_the_scores_are_their_sums_over_pairs(seed):
    risks, labels = cohort(seed, competing=True, late=True, decimals=1)
    risks, counts = risks.round(1), np.random.default_rng(seed).integers(0, 3, N)
    found = jax.tree.map(float, scores(risks, labels, counts.astype("f4")))
    risks, cases = np.repeat(risks, counts), FollowUp(*np.repeat(labels, counts, axis=0).T)
    cause, time, _, entry = cases
    free = [1 - sum(aalen_johansen(cases, t - 0.01, k) for k in (1, 2)) for t in time]
    at_risk = (entry < time[:, None]) & (time[:, None] <= time)
    unseen = free / at_risk.mean(axis=1)
    later = at_risk & ((time > time[:, None]) | (cause == 0))
    competed = (cause == 2) & (time <= time[:, None])
    right = (np.sign(risks[:, None] - risks) + 1) / 2
    harrell = (cause == 1)[:, None] * (later | competed)
    events = (cause == 1) * (time <= 1) * unseen
    wolbers = events[:, None] * (later * unseen[:, None] + competed * unseen)
    assert found["c_index"] == pytest.approx(np.average(right, weights=harrell), abs=1e-4)
    assert found["concordance"] == pytest.approx(np.average(right, weights=wolbers), abs=1e-4)
    assert found["observed"] == pytest.approx(aalen_johansen(cases, 1), abs=1e-4)


def test_past_the_end_of_follow_up_no_risk_is_observed():
    risks, labels = cohort(0)
    assert labels[labels[:, 1].argmax(), 0] == 0
    assert np.isnan(scores(risks, as_asked(labels, horizon=3.5))["observed_expected"])
    data = dataset(labels)
    with pytest.raises(UajaxError, match="follow-up lasts up to"):
        Survival.of_labels(data.labels, data, 3.5)
    with pytest.raises(UajaxError, match="follow-up lasts up to"):
        Survival(horizon=3.5).undefined_metrics(as_asked(labels, horizon=3.5), data)


def dataset(labels):
    cases = FollowUp(*labels.astype(float).T)
    x = np.ones((len(labels), 1, 1))
    return from_arrays(x, cases.cause, durations=cases.time, entries=cases.entry)


def with_no_inputs(data, horizons):
    """[horizons, causes], at logits of 0 before the calibration's shift."""
    outcome = Survival.of_labels(data.labels, data, horizons).under_evidence()
    labels = outcome.recode(data).labels.astype("f4")
    outcome, line = outcome.calibrated(np.zeros((1, len(data), outcome.outputs)), labels)
    risks = jax.jit(outcome.stating.mean)(line.shift)
    return np.reshape(risks, (-1, len(outcome.causes)))[: len(horizons)]


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("decimals", [1, 5])
def test_with_no_inputs_the_risks_are_aalen_and_johansens(late, decimals):
    labels = cohort(1, competing=True, late=late, decimals=decimals)[1]
    horizons, cases = (1.0, 0.05, 0.1, 0.35, 2.0), FollowUp(*labels.T)
    expected = [[aalen_johansen(cases, np.float32(t), k) for k in (1, 2)] for t in horizons]
    np.testing.assert_allclose(with_no_inputs(dataset(labels), horizons), expected, atol=0.004)
    if not late:
        times, curves = cumulative_incidence_competing_risks(cases.cause.astype(int), cases.time)
        np.testing.assert_allclose(curves[1:, times <= 1][:, -1], expected[0], atol=1e-6)


def test_early_events_keep_their_risk_under_a_long_follow_up():
    rng = np.random.default_rng(0)
    event = np.where(rng.random(5000) < 0.05, rng.uniform(0, 30, 5000), rng.uniform(30, 9000, 5000))
    labels = np.c_[event < 3650, np.minimum(event, 3650), 0 * event]
    horizons = (30.0, 7.0, 365.0, 3650.0)
    expected = [[np.mean(event <= t)] for t in horizons]
    np.testing.assert_allclose(with_no_inputs(dataset(labels), horizons), expected, atol=0.002)


def test_the_likelihood_peaks_at_the_baseline_and_its_logits_are_about_uncorrelated():
    data = dataset(np.vstack([cohort(seed, competing=True, late=True)[1] for seed in range(8)]))
    outcome = Survival.of_labels(data.labels, data, 1.0).under_evidence()
    y = outcome.targets(outcome.recode(data).labels)
    assert y.shape == (len(data), 2 * PERIODS) and outcome.likelihood == Hazard(2, 2)

    def mean(logits):
        return jax.vmap(outcome.likelihood.log_prob, (None, 0))(logits, y).sum(axis=1).mean()

    slope, bend = jax.jit(lambda z: (jax.grad(mean)(z), -jax.hessian(mean)(z)))(np.zeros(4, "f4"))
    scale = np.sqrt(np.diag(bend))
    np.testing.assert_allclose(slope / scale**2, 0, atol=0.03)
    np.testing.assert_allclose(bend / np.outer(scale, scale), np.eye(4), atol=0.05)


def test_risks_rise_with_time_and_stay_within_one_at_any_logits():
    data = dataset(cohort(2, competing=True)[1])
    own = Survival.of_labels(data.labels, data, 2.0).under_evidence().stating
    logits = np.random.default_rng(0).normal(0, [[1], [5], [50]] * 20, (60, 4)).astype("f4")
    risks, links = jax.jit(jax.vmap(lambda z: (own.mean(z), to_link(own, z))))(logits)
    curves = np.reshape(risks, (60, -1, 2))[:, 1:]
    assert (np.diff(curves, axis=1) >= -1e-6).all() and curves.sum(axis=2).max() <= 1 + 1e-5
    assert np.isfinite(links).all()
    np.testing.assert_allclose(-np.expm1(-np.exp(links, dtype=float)), risks, atol=1e-5)


def test_a_cause_is_matched_by_its_name():
    data = replace(dataset(cohort(3, competing=True)[1]), causes=("death", "transplant"))
    outcome = Survival.of_labels(data.labels, data, 1.0)
    swapped = replace(data, causes=data.causes[::-1], labels=(3 - data.labels) % 3)
    np.testing.assert_array_equal(outcome.recode(swapped).labels, outcome.recode(data).labels)
    with pytest.raises(UajaxError, match="has the cause relapse"):
        outcome.recode(replace(data, causes=("death", "relapse")))


def test_the_cox_baseline_finds_each_causes_true_risk_under_delayed_entry():
    rng = np.random.default_rng(0)
    x, entry = rng.normal(size=(3000, 3)), rng.uniform(-1, 1, 3000).clip(0)
    rates = 0.3 * np.exp(x[:, :2] * [1, -0.7])
    ends = np.c_[entry + rng.uniform(0, 4, 3000), rng.exponential(1 / rates)]
    kept = ends.min(axis=1) > entry
    cases = FollowUp(*np.c_[ends.argmin(axis=1), ends.min(axis=1), 0 * entry, entry][kept].T)
    inner = folds(rng, np.arange(kept.sum()), cases.cause, 3)[:1]
    risks = cox_risks([(x[kept, 2:], x[:, 2:]), (x[kept], x)], cases, inner, 2, [2.0])[:, 0]
    total = rates.sum(axis=1, keepdims=True)
    assert np.abs(risks - rates / total * -np.expm1(-2 * total)).mean() < 0.02


@given(SEEDS)
def test_folds_are_balanced_in_events_and_size_when_subjects_have_several_cases(seed):
    rng = np.random.default_rng(seed)
    subjects = np.repeat(np.arange(200), rng.integers(1, 7, 200))
    is_last = np.r_[np.diff(subjects) > 0, True]
    events = is_last * (rng.random(200) < 0.1)[subjects]
    held = [own.validation for own in folds(rng, subjects, events, 5)]
    assert np.ptp([events[own].sum() for own in held]) <= 1
    assert np.ptp([len(own) for own in held]) <= 6
    assert sum(len(set(subjects[own])) for own in held) == 200


@pytest.mark.parametrize("horizon", [0.5, 8.0, 11.0, 20.0])
def test_a_run_of_format_2_keeps_its_straight_baseline_at_any_horizon(horizon):
    details = json.loads((SAVED / "v2-survival" / "run.json").read_text())["details"]
    outcome, shift = Survival(**details).at_horizon(horizon)
    logits = np.linspace(-6, 3, 10, dtype="f4")
    risks = jax.jit(jax.vmap(outcome.stating.mean))(logits + shift)[:, 0]
    hazard = np.interp(horizon, details["times"], details["hazards"])
    np.testing.assert_allclose(risks, -np.expm1(-hazard * np.exp(logits)), rtol=1e-4)
