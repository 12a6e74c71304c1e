"""The statistics that the published intervals rest on."""

import numpy as np
import pytest

from experiments import corruptions
from experiments.estimates import aurc, detection, estimate, mean, proportion, share
from tests.helpers import prediction_of
from uajax.decisions import risk_coverage

RNG = np.random.default_rng(0)
VALUES = RNG.normal(size=400)


def test_an_interval_counts_cases_and_seeds_and_differences_are_paired():
    plain = estimate(mean, VALUES)
    assert plain.resamples.std() == pytest.approx(VALUES.std() / 20, rel=0.1)
    assert estimate(mean, [VALUES - 1, VALUES + 1]).resamples.std() > 0.6
    assert (estimate(mean, VALUES + 0.5) - plain).to_json() == pytest.approx([0.5] * 3, abs=1e-4)


def test_a_share_resamples_whole_cases_and_a_proportion_of_none_has_a_width():
    case = np.repeat(np.arange(400), 25)
    found = share((VALUES > 0)[case], case < 100, case)
    assert found.value == pytest.approx(np.mean(VALUES[:100] > 0))
    assert found.resamples.std() == pytest.approx(0.05, rel=0.15)
    assert proportion(np.zeros(100, bool)).to_json() == pytest.approx([0, 0, 0.037], abs=1e-3)


def test_the_weighted_aurc_is_the_librarys():
    probs, labels = RNG.random(400) / 2, RNG.random(400) < 0.2
    expected = risk_coverage(prediction_of(probs), labels).area
    assert estimate(aurc, probs, labels).value == pytest.approx(expected, abs=1e-5)


def test_a_score_that_ignores_a_fault_detects_nothing():
    assert detection(VALUES[:200], VALUES[:200]).to_json() == pytest.approx([0.5] * 3)


def test_thinning_removes_its_share(unseen):
    kept = len(corruptions.remove(unseen, 0.75).events.value) / len(unseen.events.value)
    assert kept == pytest.approx(0.25, abs=0.01)
