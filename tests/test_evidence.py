"""The Laplace posterior of a linear readout, against exact computations."""

import jax
import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from uajax.core.evidence import Design, Fitter, Readout
from uajax.core.features import Features
from uajax.likelihoods import Bernoulli
from uajax.models.unmeasured import fit_unmeasured, unmeasured_variance
from uajax.ops.readout import init_posterior

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 12)).astype("f4")
Y = (RNG.random(400) < expit(X[:, :4] @ [1, -1, 0.7, 0.5] - 1)).astype("f4")
GROUPS = np.array([[0] * 12, [2] * 4 + [3] * 8])  # one scale for all; then signal and noise


def fitted(copies=1, *, evidence=False):
    """Each case is a subject with so many equal rows."""
    rows = np.repeat(np.arange(400), copies)
    design = Design(
        Features(X[rows]), Y[rows], np.ones(len(rows), bool), np.ones(len(rows), "f4"), rows
    )
    fitter, variance = Fitter(design, Bernoulli(), True, GROUPS), None
    prior = jax.device_get(init_posterior(GROUPS, 1))
    readout = Readout(np.zeros((12, 1), "f4"), np.zeros(1, "f4"), prior)
    for _ in range(8):
        readout, variance = fitter.step(
            fitter.reweigh(readout) if evidence and _ else readout, variance
        )
    return fitter, readout, variance[::copies, 0]


def exact(rows=slice(None)):
    return LogisticRegression(C=2 / 12, tol=1e-8).fit(X[rows].astype(float), Y[rows])


def test_the_mean_and_the_variance_are_laplaces():
    _, readout, variance = fitted()
    np.testing.assert_allclose(
        readout.weights[:, 0], exact().coef_[0], rtol=0.06
    )  # which is the mode
    p, x = exact().predict_proba(X)[:, 1], np.c_[X, np.ones(400)]
    precision = x.T * (p * (1 - p)) @ x + np.diag([6] * 12 + [0.01])
    np.testing.assert_allclose(variance, np.diag(x @ np.linalg.solve(precision, x.T)), rtol=0.1)


def test_the_evidence_turns_down_inputs_that_are_noise():
    _, readout, _ = fitted(evidence=True)
    scale, plain = readout.posterior["scale"][:, 0], fitted()[1].weights[4:]
    assert scale[4] < scale[0] / 3 and np.abs(readout.weights[4:]).sum() < 0.8 * np.abs(plain).sum()


def test_leaving_a_case_out_in_closed_form_moves_its_logit_as_refitting_does():
    fitter, readout, _ = fitted()
    moved = fitter.left_out(readout).mean - (
        fitter.design.features.times(readout.weights) + readout.bias
    )
    refitted = [exact(np.arange(400) != n).decision_function(X[[n]])[0] for n in range(20)]
    expected = refitted - exact().decision_function(X[:20])
    np.testing.assert_allclose(moved[:20, 0], expected, rtol=0.2, atol=0.005)


def test_a_subjects_repeated_rows_say_no_more_than_one_does():
    (fitter, once, variance), (repeater, often, repeated) = fitted(), fitted(3)
    np.testing.assert_allclose(repeated, variance, rtol=0.05)
    np.testing.assert_allclose(
        repeater.left_out(often).mean[::3], fitter.left_out(once).mean, atol=0.03
    )


def test_the_unmeasured_variances_are_those_of_the_changes():
    presence = RNG.random((6000, 2, 4))
    truth = np.exp(presence @ [0, -2, 0, 1]) * [1, 0.1]
    each = (np.sqrt(truth) * RNG.normal(size=truth.shape))[..., None]
    params = fit_unmeasured(presence, each, each.sum(axis=1), np.ones(6000))
    found = unmeasured_variance(params, jax.numpy.asarray(presence))[..., 0]
    assert np.median(found / truth, axis=0) == pytest.approx([1, 1], abs=0.08)
