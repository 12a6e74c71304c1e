"""A study's metrics against scikit-learn, and the rule around an alert."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from tests.helpers import prediction_of
from uajax.decisions import UNKNOWN, rule_for_alerts
from uajax.runs.measures import alerts
from uajax.runs.outcomes.binary import CLINICAL

SEEDS = st.integers(0, 2**31 - 1)


@settings(max_examples=10)
@given(SEEDS, st.floats(0.3, 3), st.floats(-3, 2))
def test_the_clinical_metrics_are_those_of_scikit_learn(seed, slope, shift):
    rng = np.random.default_rng(seed)
    z, w = rng.normal(-1, 1, 400), rng.integers(0, 3, 400).astype("f4")
    y, p = 1.0 * (rng.random(400) < expit(z)), expit(slope * z + shift).astype("f4")
    t = np.quantile(p, 0.7, method="lower")
    tn, fp, _, tp = metrics.confusion_matrix(y, p >= t, sample_weight=w).ravel()
    line = LogisticRegression(C=1e12, tol=1e-8).fit(logit(p.astype(float))[:, None], y, w)
    expected = {
        "sensitivity": metrics.recall_score(y, p >= t, sample_weight=w),
        "specificity": tn / (tn + fp),
        "ppv": metrics.precision_score(y, p >= t, sample_weight=w),
        "net_benefit": (tp - fp * t / (1 - t)) / w.sum(),
        "observed_expected": (w @ y) / (w @ p),
        "calibration_slope": line.coef_.item(),
        "calibration_intercept": brentq(lambda a: w @ (y - expit(a + logit(p))), -20, 20),
    }
    scored = np.c_[p, np.full(400, t)]
    found = {name: m.function(scored, y, weights=w[:, None]).item() for name, m in CLINICAL.items()}
    assert found == pytest.approx(expected, rel=2e-3, abs=2e-4)


@given(SEEDS, st.floats(0.05, 0.95))
def test_an_operating_point_is_the_highest_that_reaches_what_was_asked(seed, share):
    rng = np.random.default_rng(seed)
    p, y = rng.random(99).astype("f4"), np.arange(99) % 3 == 0
    for options, among in (({"sensitivity": share}, p[y]), ({"alert_rate": share}, p)):
        point = rule_for_alerts(p, y, **options).operating_point
        assert np.mean(among > point) < share + 1e-9 and share <= np.mean(among >= point) + 1e-9


def test_the_rule_declines_where_the_interval_straddles_the_threshold():
    p = np.array([0.005, 0.015, 0.025, 0.04])
    rule, made = rule_for_alerts(p, [0, 0, 1, 1], threshold=0.02), prediction_of(p)
    assert rule(made._replace(low=p - 0.01, high=p + 0.01)).tolist() == [0, UNKNOWN, UNKNOWN, 1]


def test_alerts_are_counted_within_a_stay_and_lead_from_its_first():
    case, time = np.repeat([3, 5, 8], 3), np.tile([1.0, 2.0, 4.0], 3)
    found = alerts.by_stay(
        case, time, np.r_[1, 0, 1, 1, 1, 0, 0, 0, 0], np.r_[0, 0, 1, 0, 0, 0, 0, 1, 1]
    )
    summary = alerts.summarise_stays(0, found, np.array(["a", "b", "c"]))
    values = {name: own[0] for name, own in summary.items()}
    assert values == {"alerts_per_stay": 1, "stays_found": 0.5, "lead_time": 3}
