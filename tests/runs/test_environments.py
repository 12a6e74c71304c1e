"""The job under settings of JAX other than those of the tests."""

import os
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest

import uajax
from tests.helpers import SAVED, TINY, key, pooling, pooling_state, sequences


def test_the_command_line_compiles_as_in_production_and_agrees(tmp_path):
    """The other tests turn most of the compiler off. A checkpoint of format 2 is fitted anew."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("XLA_", "JAX_"))}
    run = shutil.copytree(SAVED / "v2-checkpoint", tmp_path / "run")
    command = [sys.executable, "-m", "uajax", "train", SAVED / "train.csv", "--out", run]
    subprocess.run([*command, "--resume"], env=environment, check=True)
    resumed, data = uajax.load(run), uajax.data.read(SAVED / "train.csv")
    expected = uajax.train(data, resumed.settings, progress=False).history.validation_loss
    assert isinstance(resumed.model, uajax.EventAttention)
    np.testing.assert_allclose(resumed.history.validation_loss, expected, atol=5e-3)


def test_x64_gives_the_same_run(cohort, unseen, run):
    with jax.enable_x64():
        wide = uajax.train(cohort, TINY, progress=False).predict(unseen)
    np.testing.assert_allclose(wide.mean, run.predict(unseen).mean, atol=1e-3)


@pytest.mark.parametrize(
    ("model", "likelihood"),
    [
        (uajax.Retain("bernoulli", classes=2), uajax.likelihoods.Categorical()),
        (uajax.Retain("independent", classes=2), uajax.likelihoods.Gaussian(0.5)),
        (
            uajax.Transformer("ua+", per_step=True, sigma_from="encoder"),
            uajax.likelihoods.Bernoulli(),
        ),
    ],
    ids=["discrete", "real", "per-step"],
)
def test_x64_keeps_our_models_in_single_precision(model, likelihood):
    batch = sequences(cases=40)
    batch = batch._replace(
        x=batch.x.astype(float), y=batch.x[..., 0] > 0 if model.per_step else batch.y
    )

    def job():
        state = uajax.init(key(), model, batch, likelihood=likelihood)
        options = {"num_train": 40, "samples": 9, "likelihood": likelihood}
        state, _ = uajax.train_step(key(), model, state, batch, **options)
        return state.params, uajax.predict(key(), model, state, batch, likelihood=likelihood).mean

    with jax.enable_x64():
        assert {leaf.dtype.name for leaf in jax.tree.leaves(jax.eval_shape(job))} == {"float32"}


def test_x64_keeps_a_users_model_in_double_precision():
    batch = sequences(cases=40)
    params = jax.tree.map(np.float64, pooling_state(batch).params)
    with jax.enable_x64():
        state, history = uajax.fit(key(), pooling, batch, params=params, epochs=3, progress=False)
        prediction = uajax.predict(key(), pooling, state, batch)
    assert state.params["read"].dtype == prediction.mean.dtype == np.float64
    assert np.isfinite(history.validation_loss).all() and prediction.std[1] > 0
