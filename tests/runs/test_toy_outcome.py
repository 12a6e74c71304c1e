"""The seam of outcomes: counts, which live here, go from a dataset to a report."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import poisson
from scipy import stats

import uajax
from tests.helpers import TINY
from uajax.likelihoods import Gaussian
from uajax.runs.outcomes import OUTCOMES
from uajax.runs.outcomes.base import Metric
from uajax.runs.outcomes.regression import Regression


@dataclass(frozen=True)
class Poisson:
    def log_prob(self, logits, y):
        return poisson.logpmf(y, jnp.exp(logits))

    def mean(self, logits):
        return jnp.exp(logits)

    variance = mean

    def entropy(self, variance):
        return Gaussian().entropy(variance)

    def base_logits(self, y, weights, outputs):
        return jnp.log(jnp.average(y, weights=weights))


def surprise(scored, labels, *, weights=None):
    return -jnp.average(poisson.logpmf(labels, scored[:, 0]), weights=weights)


class Count(Regression):
    kind = "count"
    likelihood = Poisson()
    outputs = None
    metrics = Regression.metrics | {"nll": Metric("Poisson NLL", "Lower is better.", surprise)}
    words = Regression.words._replace(scale="log of the rate")

    def units(self, labels):
        return None

    def fit_line(self, logits, labels):
        return 1.0, np.log(labels.mean() / np.exp(logits).mean())

    def direction(self, label, predict):
        return None, "the rate"

    def more_figures(self, key, scored, labels):
        return {"events": int(labels.sum())}


def cases(count, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 2, 2))
    y = rng.poisson(np.exp(1.5 + 0.7 * x[:, -1, 0]))
    return uajax.data.from_arrays(x, y, ids=1000 * seed + np.arange(count))


def test_it_is_trained_saved_evaluated_and_reported(monkeypatch, tmp_path):
    monkeypatch.setitem(OUTCOMES, "count", f"{__name__}:Count")
    small = {"attention": "mc-dropout", "steps": 2, "channels": ["last"], "input_dropout": 0.0}
    settings = TINY.changed(outcome="count", ensemble=1, epochs=30, penalty=1.0, **small)
    uajax.train(cases(400, 0), settings, out=tmp_path, progress=False)
    run, test = uajax.load(tmp_path), cases(200, 1)
    result, rate = uajax.evaluate(run, test), run.predict(test).mean
    assert (result["outcome"], result["events"]) == ("count", test.labels.sum())
    assert result["nll"] == pytest.approx(-stats.poisson.logpmf(test.labels, rate).mean(), rel=1e-4)
    assert result["r2"] > 0.6 and result["interval_coverage"] == pytest.approx(0.9, abs=0.08)
    uajax.report.write_report(tmp_path / "report.html", run, test, cases=False)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Poisson NLL" in page and "adds to the log of the rate" in page
