"""A model of the user's own through `train`, `save`, `load`, `evaluate`, the report and sweeps."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import uajax
from tests.helpers import SAVED, assert_trees_close, assert_trees_equal, call, key
from uajax import Batch, Hyper, Run, Settings, TrainState, UajaxError, UajaxWarning
from uajax.data import from_arrays
from uajax.likelihoods import Bernoulli, Categorical

X = np.random.default_rng(0).normal(size=(200, 2, 3)).astype("f4")
QUICK = Settings(channels=["mean"], steps=2, ranks=False, epochs=9, learning_rate=0.1, samples=6)


class Sum(nn.Module):
    """It gives contributions, and nothing else."""

    logits: tuple = ()

    @nn.compact
    def __call__(self, keys, case, hyper):
        weights = self.param("w", nn.initializers.zeros, (*case.x.shape, *self.logits))
        terms = jnp.einsum("tfj,tfj...->tfj...", case.x, weights)
        bias = self.param("b", nn.initializers.zeros, self.logits)
        return uajax.Output(terms.sum(axis=(0, 1, 2)) + bias, contributions=terms)


def test_a_real_outcome_is_trained_saved_explained_and_reported(tmp_path, capsys):
    y = 100 + 10 * X[:, 0, 1] + np.random.default_rng(1).normal(size=200)
    data, test = from_arrays(X, y), from_arrays(X, y, ids=1000 + np.arange(200))
    settings, folder = QUICK.changed(posterior="laplace", epochs=30, model="auto"), tmp_path / "run"
    trained = uajax.train(data, settings, model=Sum((2,)), out=folder, progress=False)
    run = uajax.load(folder, model=Sum((2,)))
    assert_trees_equal(run.predict(test), trained.predict(test))
    assert np.abs(run.predict(test).mean - y).mean() < 1.5
    explained = run.explain(test)
    assert explained.importance()[0]["feature"] == "x01" and explained.sure_across_cohorts
    total = sum(row["mean"] for row in explained.table("1003"))
    assert total == pytest.approx(run.predict(test).mean[3], abs=1e-3)
    uajax.report.write_report(page := tmp_path / "report.html", run, test)
    assert 'id="cases"' in page.read_text("utf-8") and "sigma by epoch" not in page.read_text(
        "utf-8"
    )
    uajax.report.write_explanation(tmp_path / "case.png", run, test, "1003")
    assert call("predict", folder, SAVED / "new.csv", "--out", tmp_path / "p.csv") == 2
    assert "uajax.load(path, model=...)" in capsys.readouterr().err
    with pytest.raises(UajaxError, match=r"logits have shape \(\), and this regression"):
        uajax.train(data, QUICK, model=Sum())


def bare(params, keys, case, hyper):
    return case.x[0] @ params["w"]


def test_a_batch_is_evaluated_and_a_report_leaves_out_what_it_cannot_give(tmp_path):
    y, run = X[:, 0, 0] > X[:, 1, 0], Run(bare, TrainState({"w": np.eye(3)[0]}, None, 0, Hyper()))
    known = np.arange(200) > 9
    result = uajax.evaluate(run, batch := Batch(X, y, label_mask=known))
    assert result["auroc"] == pytest.approx(roc_auc_score(y[known], X[known, 0, 0]))
    uajax.report.write_report(page := tmp_path / "report.html", run, batch)
    text = page.read_text("utf-8")
    assert "Reliability" in text and "Importance" not in text and "the model bare" in text
    classes = Run(bare, TrainState({"w": np.eye(3)}, None, 0, Hyper()), likelihood=Categorical())
    assert uajax.evaluate(classes, (X, X[:, 0].argmax(axis=1)))["accuracy"] == 1


class Pair(NamedTuple):
    first: object
    second: object


@dataclass(frozen=True)
class Mine(Bernoulli):
    pass


def test_any_tree_and_type_is_saved_and_what_is_code_is_asked_for(tmp_path):
    hyper, half = Hyper().extend(slope=0.5), jnp.ones(2, jnp.bfloat16)
    params = {"a/b": [half, (np.int32([3]), None)], "c": {0: np.float32(2)}}
    uajax.save(tmp_path, Run(bare, TrainState(params, None, 7, hyper), likelihood=Mine()))
    state = uajax.load(tmp_path, model=bare, likelihood=Mine()).state
    assert_trees_equal(state.params, {"a/b": [half[None], (3, None)], "c": {0: 2}})
    assert state.params["a/b"][0].dtype == half.dtype and state.hyper.slope == 0.5
    with pytest.raises(UajaxError, match="give it as `likelihood`"):
        uajax.load(tmp_path, model=bare)
    uajax.save(tmp_path, TrainState(Pair(half, half), None, 0, hyper), overwrite=True)
    assert isinstance(uajax.load(tmp_path, model=bare, params=Pair(half, half)).state.params, Pair)
    with pytest.raises(UajaxError, match="an example as `params`"):
        uajax.load(tmp_path, model=bare)


def test_a_template_with_other_options_is_warned_of(tmp_path):
    state = TrainState({"w": np.ones(3)}, None, 0, Hyper())
    uajax.save(tmp_path, Run(partial(scaled, feature=1), state))
    for other, cause in (
        (partial(scaled, feature=2), "feature was 1"),
        (bare, "name was 'scaled'"),
    ):
        with pytest.warns(UajaxWarning, match=cause):
            uajax.load(tmp_path, model=other)


def scaled(params, keys, case, hyper, *, feature=0):
    return hyper.slope * params * case.x[0, feature]


def test_a_sweep_varies_traced_and_static_options_of_a_function(capsys):
    grid, hyper = {"slope": [0.0, 1.0], "feature": [0, 1]}, Hyper(learning_rate=0.1).extend(slope=1)
    options = {"hyper": hyper, "epochs": 5, "params": lambda key, feature: np.float32(feature)}
    result = uajax.sweep(key(), scaled, (X, X[:, 0, 1] > 0), grid=grid, **options)
    assert result.ranking()[0]["members"] == [3] and "group 2 of 2" in capsys.readouterr().err
    assert_trees_close([row["validation_loss"] for row in result.table[:2]], [np.log(2)] * 2)
    assert result.runs[1].state.params == 1
