import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from tests.helpers import key
from uajax import metrics
from uajax.uncertainty import decompose

pytestmark = pytest.mark.usefixtures("strict_dtypes")
ece = metrics.expected_calibration_error
PEERS = {
    metrics.auroc: sk.roc_auc_score,
    metrics.auprc: sk.average_precision_score,
    metrics.brier_score: sk.brier_score_loss,
    metrics.negative_log_likelihood: sk.log_loss,
}
COMPILED = {metric: jax.jit(metric) for metric in PEERS}


def twelve(elements):
    return st.lists(elements, min_size=12, max_size=12).map(np.array)


def calibrated(cases, seed=0):
    rng = np.random.default_rng(seed)
    probs = rng.beta(1, 3, cases).astype("f4")
    return probs, (rng.random(cases) < probs).astype(int)


@pytest.mark.parametrize("metric", PEERS)
@given(twelve(st.integers(1, 7)), twelve(st.integers(0, 1)), twelve(st.integers(0, 3)))
def test_metrics_match_scikit_learn_with_ties_and_weights(metric, eighths, labels, weights):
    labels[:2], weights[:2] = [0, 1], 1
    ours = COMPILED[metric](eighths / 8, labels, weights=weights)
    assert ours == pytest.approx(
        PEERS[metric](labels, eighths / 8, sample_weight=weights), abs=1e-5
    )


@pytest.mark.parametrize(("binning", "strategy"), [("width", "uniform"), ("mass", "quantile")])
def test_reliability_bins_match_scikit_learn(binning, strategy):
    probs, labels = calibrated(1000)
    bins = jax.device_get(metrics.reliability_bins(probs, labels, binning=binning))
    frequency, confidence = calibration_curve(labels, probs, n_bins=10, strategy=strategy)
    np.testing.assert_allclose(bins.frequency[bins.cases > 0], frequency, atol=1e-5)
    np.testing.assert_allclose(bins.confidence[bins.cases > 0], confidence, atol=1e-5)
    worst = metrics.maximum_calibration_error(probs, labels, binning=binning)
    assert worst == pytest.approx(np.abs(frequency - confidence).max(), abs=1e-5)


@pytest.mark.parametrize(
    ("probs", "labels", "kind", "expected"),
    [
        ([0.3, 1.0], [0, 0], "positive", 0.65),
        ([0.0, 0.7], [1, 1], "positive", 0.65),
        ([0.25, 0.75], [1, 1], "positive", 0.5),
        ([0.25, 0.75], [1, 1], "top", 0.25),
        ([[0.75, 0.25], [0.25, 0.75]], [1, 1], "positive", 0.5),
        ([[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]], [0, 1], "top", 0.1),
        ([0.0, 1.0], [0, 1], "positive", 0.0),
    ],
)
def test_ece_of_small_cases(probs, labels, kind, expected):
    assert ece(probs, labels, kind=kind) == pytest.approx(expected, abs=1e-6)


def test_a_perfect_model_shows_the_predicted_ece_and_debiasing_lowers_it():
    cohorts = [
        np.array(part) for part in zip(*(calibrated(500, s) for s in range(200)), strict=True)
    ]
    plain = float(jax.vmap(ece)(*cohorts).mean())
    debiased = jax.vmap(lambda p, y: ece(p, y, debiased=True))(*cohorts).mean()
    assert metrics.perfect_calibration_error(key(), cohorts[0][0]) == pytest.approx(plain, rel=0.1)
    assert debiased < 0.7 * plain


def test_debiasing_keeps_a_real_gap():
    probs, labels = calibrated(5000)
    gap = labels.mean() - probs.mean() / 2
    assert ece(probs / 2, labels, debiased=True) == pytest.approx(gap, abs=0.002)


def test_bootstrap_has_the_standard_error_and_respects_subjects():
    probs, labels = calibrated(400)
    error = np.std((probs - labels) ** 2) / 20
    assert metrics.bootstrap(key(), metrics.brier_score, probs, labels).std() == pytest.approx(
        error, rel=0.1
    )
    copies = (np.tile(part, 4) for part in (probs, labels))
    grouped = metrics.bootstrap(key(), metrics.brier_score, *copies, groups=np.arange(1600) % 400)
    assert grouped.std() == pytest.approx(error, rel=0.1)


def test_one_class_and_extreme_probabilities():
    assert np.isnan(metrics.auroc([0.1, 0.2], [1, 1]))
    assert np.isfinite(metrics.negative_log_likelihood([0.0, 1.0], [1, 0]))
    with pytest.raises(ValueError, match="shape"):
        ece([0.1, 0.2], [1])


_decompose = jax.jit(decompose)


@given(twelve(st.floats(0, 1, width=32, allow_subnormal=False)))
def test_epistemic_is_never_negative_and_zero_for_identical_samples(p):
    probs = np.stack([1 - p, p], axis=-1).astype("f4")
    parts = _decompose(probs.reshape(3, 4, 2))
    assert (parts.epistemic >= 0).all()
    np.testing.assert_allclose(parts.aleatoric + parts.epistemic, parts.total, atol=1e-6)
    assert not _decompose(np.tile(probs[:4], (3, 1, 1))).epistemic.any()


def test_nested_noise_is_not_epistemic():
    noisy = np.eye(2, dtype="f4")[:, None]
    assert decompose(noisy).epistemic[0] == pytest.approx(np.log(2))
    nested = decompose(np.stack([noisy, noisy[::-1]]))
    assert (nested.epistemic[0], nested.aleatoric[0]) == pytest.approx((0, np.log(2)))


def test_signed_labels_and_logits_are_refused():
    with pytest.raises(ValueError, match="recode them"):
        metrics.auroc(np.array([0.1, 0.9]), np.array([-1, 1]))
    with pytest.raises(ValueError, match="not logits"):
        metrics.expected_calibration_error(np.array([-2.0, 3.0]), np.array([0, 1]))
