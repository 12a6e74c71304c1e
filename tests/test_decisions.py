import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import prediction_of
from uajax import UajaxError
from uajax.decisions import (
    UNKNOWN,
    Rule,
    risk_coverage,
    rule_for_coverage,
    rule_for_risk,
    summarise,
    uncertainty_score,
)
from uajax.runs.settings import SCORES

RNG = np.random.default_rng(0)
RISK = RNG.beta(0.6, 2.5, 20_000)
POPULATION, REFERENCE = prediction_of(RISK), prediction_of(RISK[:1000])


def rules(**bounds):
    rng = np.random.default_rng(1)
    for _ in range(200):
        risk = rng.choice(RISK, 1000)
        yield rule_for_risk(
            prediction_of(risk), rng.random(1000) < risk, reference=REFERENCE, **bounds
        )


def test_the_risk_bound_holds_and_is_not_timid():
    error = np.minimum(RISK, 1 - RISK)
    answered = [rule(POPULATION) != UNKNOWN for rule in rules(max_risk=0.1, delta=0.1)]
    assert sum(mask.any() and error[mask].mean() > 0.1 for mask in answered) <= 30
    best = np.mean(np.cumsum(np.sort(error)) / np.arange(1, len(error) + 1) <= 0.1)
    assert np.mean(answered) >= 0.8 * best


def test_the_bound_on_missed_positives_holds():
    decisions = [rule(POPULATION) for rule in rules(max_missed=0.2, delta=0.1)]
    missed = np.array([RISK[d == 0].sum() / RISK.sum() for d in decisions])
    assert np.sum(missed > 0.2) <= 30 and missed.mean() > 0.12
    assert all((d[RISK > 0.5] == 1).all() for d in decisions)


def test_a_bound_that_cannot_be_met_declines_all():
    rule = rule_for_risk(REFERENCE, np.arange(1000) % 2, reference=REFERENCE, max_risk=0.01)
    assert rule.declines_all and (rule(prediction_of([0.0, 0.5, 1.0])) == UNKNOWN).all()


@given(st.integers(1, 100))
def test_a_coverage_rule_answers_that_share(percent):
    rule = rule_for_coverage(REFERENCE, percent / 100)
    assert np.mean(rule(REFERENCE) != UNKNOWN) == pytest.approx(percent / 100, abs=0.0011)


def test_every_score_reads_its_own_field():
    prediction = prediction_of([0.9])._replace(
        std=[2.0], aleatoric=[3.0], epistemic=[4.0], sigma=[5.0]
    )
    scores = [uncertainty_score(prediction, score)[0] for score in SCORES]
    assert scores == pytest.approx([0.1, 7, 4, 2, 5])
    with pytest.raises(UajaxError, match="choose one of"):
        uncertainty_score(prediction, "luck")


def test_summary_by_class():
    decisions = Rule("confidence", (0.25, 0.25))(prediction_of([0.1, 0.2, 0.4, 0.9, 0.6]))
    assert decisions.tolist() == [0, 0, UNKNOWN, 1, UNKNOWN]
    figures = summarise(decisions, [0, 1, 0, 1, 1])
    assert [figures[k] for k in ("coverage", "error", "missed_positives")] == [0.6, 1 / 3, 1 / 3]
    assert figures["by_class"] == {
        "0": {"n": 2, "coverage": 0.5, "error": 0.0},
        "1": {"n": 3, "coverage": 2 / 3, "error": 0.5},
    }


def test_curves_of_a_small_case_with_a_tie():
    curve = risk_coverage(prediction_of([0.4, 0.25, 0.1, 0.25]), [1, 1, 0, 0])
    np.testing.assert_allclose(curve.risk, [0, 1 / 4, 1 / 3, 1 / 2])
    np.testing.assert_allclose([curve.wrong[-1], curve.right[0], curve.area], [0.5, 0.25, 13 / 48])
