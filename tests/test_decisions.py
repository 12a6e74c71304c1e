import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from tests.helpers import prediction_of
from uajax import UajaxError, UajaxWarning
from uajax.decisions import (
    UNKNOWN,
    Rule,
    risk_coverage,
    rule_for_alerts,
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
    scores = [uncertainty_score(prediction, score)[0] for score in SCORES[2:]]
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


def with_intervals(risk, reach):
    risk, reach = np.broadcast_arrays(np.asarray(risk, float), reach)
    return prediction_of(risk)._replace(
        low=expit(logit(risk) - reach),
        high=expit(logit(risk) + reach),
        training_variance=(reach / 1.6449) ** 2,
        readings_variance=np.zeros_like(risk),
    )


def as_classes(binary):
    def both(first, second):
        return np.stack([first, second], axis=1)

    same = ("std", "training_variance", "readings_variance")
    return binary._replace(
        mean=both(1 - binary.mean, binary.mean),
        low=both(1 - binary.high, binary.low),
        high=both(1 - binary.low, binary.high),
        **{name: both(*[getattr(binary, name)] * 2) for name in same},
    )


def test_of_two_cases_at_one_risk_the_one_with_the_wider_interval_is_declined():
    prediction = with_intervals([0.2, 0.2, 0.05, 0.05], [0.3, 2.0, 0.3, 2.0])
    rule = rule_for_coverage(prediction, 0.5, score="reach", points=(0.1,))
    assert rule(prediction).tolist() == [1, UNKNOWN, 0, UNKNOWN]


@given(st.floats(0.02, 0.98), st.integers(0, 100))
def test_reach_passes_1_where_the_interval_holds_the_threshold_as_with_two_classes(point, seed):
    rng = np.random.default_rng(seed)
    prediction = with_intervals(rng.uniform(0.01, 0.99, 50), rng.uniform(0.1, 2, 50))
    scores = uncertainty_score(prediction, "reach", points=(point,))
    assert ((scores > 1) == ((prediction.low < point) & (point < prediction.high))).all()
    of_classes = uncertainty_score(as_classes(prediction), "reach", points=(1 - point, point))
    np.testing.assert_allclose(of_classes, scores, rtol=1e-6)


def test_a_rare_class_is_answered_once_it_is_likelier_than_usual():
    probs, zeros = np.array([[0.7, 0.1, 0.2], [0.85, 0.13, 0.02]]), np.zeros(2)
    prediction = prediction_of(probs)._replace(aleatoric=zeros, epistemic=zeros, sigma=zeros)
    assert Rule("reach", points=(0.8, 0.15, 0.05))(prediction).tolist() == [2, 0]
    assert Rule()(prediction).tolist() == [0, 0]


@pytest.mark.parametrize("coverage", [0.5, 0.8, 1])
@pytest.mark.parametrize(("score", "point"), [("reach", 0.14), ("confidence", 0.5)])
def test_a_case_whose_answer_hangs_on_a_doubted_reading_is_declined(coverage, score, point):
    reference = with_intervals(RISK[:1000].clip(0.001, 0.999), 1.2)
    sure = with_intervals([0.97, 0.97, 0.97], 1.0)
    doubted = sure._replace(low=np.array([0.07, 0.139, 0.6]), readings_variance=np.full(3, 2.0))
    rule = rule_for_coverage(reference, coverage, score=score, points=(point,))
    assert rule(sure).tolist() == [1, 1, 1] and rule(doubted).tolist() == [UNKNOWN, UNKNOWN, 1]
    of_classes = rule._replace(points=(1 - point, point))(as_classes(doubted))
    assert of_classes.tolist() == [UNKNOWN, UNKNOWN, 1]


@pytest.mark.parametrize("jitter", [0, 1e-5])
def test_a_tie_is_named_and_does_not_break_the_alert_rate(jitter):
    risks = np.r_[np.linspace(0.5, 0.9, 20), 0.1 + jitter * np.linspace(-1, 1, 980)]
    with pytest.warns(UajaxWarning, match=r"98% of the cases tie at a risk of 0\.1.* leaves 2\.0%"):
        rule = rule_for_alerts(risks, np.arange(1000) % 2, alert_rate=0.05)
    assert rule.leaning(prediction_of(risks)).sum() == 20
