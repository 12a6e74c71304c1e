"""Every public function that takes probabilities or labels reads them through one check."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from tests.helpers import key
from uajax import (
    Prediction,
    Settings,
    UajaxError,
    calibration,
    decisions,
    metrics,
    report,
    uncertainty,
)

# Sixteenths, which every type holds exactly.
P = np.array([1, 3, 6, 7, 9, 10, 13, 15, 2, 14, 5, 11]) / 16
Y = np.array([0, 0, 1, 0, 0, 1, 1, 1, 0, 1, 0, 1])
FORMS = {
    "float16": lambda x: x.astype(np.float16),
    "bfloat16": lambda x: jnp.asarray(x, jnp.bfloat16),
    "float64": lambda x: x.astype(np.float64),
    "column": lambda x: x[:, None],
    "list": lambda x: x.tolist(),
    "series": lambda x: pd.Series(x, index=np.argsort(x, kind="stable") + 100),
    "nullable": lambda x: pd.Series(x).convert_dtypes(),
    "frame": lambda x: pd.DataFrame({"x": x}),
}


def predicted(p):
    return Prediction(p, *[np.zeros(len(P))] * 4)


def drawn(plot, *arguments):
    plot(ax := Figure().add_subplot(), *arguments)
    return [line.get_xydata() for line in ax.lines]


def as_classes(p):
    """[2, N, 1], of the same element type."""
    return np.stack([np.asarray(p).reshape(-1, 1), np.asarray(p).reshape(-1, 1)[::-1]])


PLAIN = ["auprc", "auroc", "brier_score", "negative_log_likelihood", "reliability_bins"]
PLAIN += ["expected_calibration_error", "maximum_calibration_error"]
CALLS = {
    **{name: getattr(metrics, name) for name in PLAIN},
    "bootstrap": lambda p, y: metrics.bootstrap(key(), metrics.brier_score, p, y, resamples=2),
    "perfect_calibration_error": lambda p, y: metrics.perfect_calibration_error(key(), p, draws=2),
    "fit_temperature": calibration.fit_temperature,
    "conformal_quantile": lambda p, y: calibration.conformal_quantile(p, 0.2),
    "fit_conformal": lambda p, y: calibration.fit_conformal(p, y, 0.2),
    "conformal_sets": lambda p, y: calibration.conformal_sets(p, [0.4, 0.6]),
    "fit_intervals": lambda p, y: calibration.fit_intervals(p, p, y, 0.2),
    "conformal_intervals": lambda p, y: calibration.conformal_intervals(p, p, [-1, 1, 0, 1]),
    "risk_coverage": lambda p, y: decisions.risk_coverage(predicted(p), y),
    "rule_for_risk": lambda p, y: decisions.rule_for_risk(
        predicted(p), y, reference=predicted(p), max_risk=0.7
    )[1],
    "rule_for_alerts": lambda p, y: (
        decisions.rule_for_alerts(p, y, sensitivity=0.8).operating_point
    ),
    "plot_decision_curve": lambda p, y: drawn(report.plot_decision_curve, p, y),
    "summarise": lambda p, y: decisions.summarise(Y[::-1], y),
    "entropy": lambda p, y: uncertainty.entropy(as_classes(p)),
    "decompose": lambda p, y: uncertainty.decompose(as_classes(p)),
    "plot_reliability": lambda p, y: drawn(report.plot_reliability, p, y),
    "plot_intervals": lambda p, y: drawn(report.plot_intervals, p, np.c_[P - 1, P + 1], y),
}
ANY_SCALE = {"auprc", "auroc", "fit_temperature", "conformal_quantile", "summarise", "bootstrap"}
ANY_SCALE |= {"fit_intervals", "conformal_intervals", "plot_intervals"}
NO_LABELS = {"perfect_calibration_error", "conformal_quantile", "conformal_sets", "entropy"}
NO_LABELS |= {"conformal_intervals", "decompose"}


def test_no_public_function_is_left_out():
    for module in (calibration, decisions, metrics, report, uncertainty):
        for name in module.__all__:
            if inspect.isfunction(function := getattr(module, name)):
                takes = {"probs", "labels", "scores"} & {*inspect.signature(function).parameters}
                assert name in CALLS or not takes, name


@pytest.mark.parametrize("name", CALLS)
def test_the_type_and_form_of_the_inputs_change_nothing(name):
    expected = jax.tree.leaves(CALLS[name](P.astype(np.float32), Y))
    for form, convert in FORMS.items():
        for p, y in ((convert(P), convert(Y)), (convert(P), Y)):
            for own, wanted in zip(jax.tree.leaves(CALLS[name](p, y)), expected, strict=True):
                np.testing.assert_allclose(own, wanted, 1e-5, 1e-6, err_msg=form)
                assert np.shape(own) == np.shape(wanted), form


@pytest.mark.parametrize("name", sorted(CALLS.keys() - ANY_SCALE))
def test_logits_are_refused_as_probabilities(name):
    with pytest.raises(UajaxError, match="not logits"):
        CALLS[name](8 * P - 4, Y)


@pytest.mark.parametrize("name", sorted(CALLS.keys() - NO_LABELS))
def test_labels_of_another_length_are_refused(name):
    with pytest.raises(UajaxError, match="give"):
        CALLS[name](P, Y[:5])


def test_small_differences_between_half_precision_samples_count():
    p = np.array([[[0.75, 0.25]], [[0.6875, 0.3125]]])
    exact = -np.sum(p.mean(0) * np.log(p.mean(0))) + np.sum(p * np.log(p)) / 2
    found = uncertainty.decompose(jnp.asarray(p, jnp.bfloat16)).epistemic
    np.testing.assert_allclose(found, [exact], rtol=1e-3)


def test_float64_scores_keep_their_order():
    scores, labels = 1 - np.array([4e-10, 3e-10, 2e-10, 1e-10]), np.array([0, 0, 1, 1])
    assert metrics.auroc(scores, labels) == metrics.auprc(scores, labels) == 1
    assert np.nanmin(metrics.bootstrap(key(), metrics.auroc, scores, labels, resamples=8)) == 1


def test_settings_take_numpys_numbers():
    settings = Settings().changed(patience=np.int64(3), learning_rate=np.float32(0.5))
    assert (type(settings.patience), type(settings.learning_rate)) == (int, float)
