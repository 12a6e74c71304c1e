"""What settings mean for each model. Nothing here trains."""

import json
from dataclasses import asdict, replace

import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uajax
from tests.helpers import SAVED, call
from uajax import Settings, UajaxError
from uajax.data import from_arrays
from uajax.runs.defaults import for_custom_model, settle

X = np.random.default_rng(0).normal(size=(20, 3, 2))
DATA = from_arrays(X, np.arange(20) % 2)
REAL = from_arrays(X, X[:, 0, 0])
PER_STEP = from_arrays(X, X[..., 0] > 0, per_step=True)
SHARED = st.fixed_dictionaries(
    {},
    optional={
        "penalty": st.sampled_from([0.5, 1.0, 20.0]),
        "epochs": st.sampled_from([1, 6, 60]),
        "ensemble": st.sampled_from([1, 10]),
        "validation": st.just(0.3),
        "max_variables": st.just(200),
    },
)


@given(SHARED, st.sampled_from(["auto", "retain"]), st.sampled_from([DATA, REAL, PER_STEP]))
def test_what_is_given_is_kept_however_it_was_written(values, model, data):
    chosen = Settings(model=model, **values)
    assert chosen == replace(Settings(), model=model, **values)
    assert chosen == Settings().changed(**values).changed(model=model)
    settled = settle(chosen, data)
    assert settled.model == ("events" if model == "auto" else model)
    assert values.items() <= asdict(settled).items() and settle(settled, data) == settled


def test_each_model_has_its_own_defaults_for_the_labels():
    default, retain = settle(Settings(), DATA), settle(Settings(model="retain"), DATA)
    assert (default.penalty, default.pooling, default.max_variables) == (1, "fixed", None)
    assert (retain.penalty, retain.pooling, retain.max_variables) == (20, None, 200)
    assert default.hidden_size is None and retain.hidden_size == 16
    assert [settle(Settings(model="retain"), d).epochs for d in (REAL, PER_STEP)] == [200, 20]
    assert settle(for_custom_model(Settings(model="retain", hidden_size=4)), DATA).penalty == 3


def test_every_posterior_has_a_spread():
    assert settle(Settings(posterior="ensemble"), DATA).ensemble == 5
    assert settle(Settings(posterior="dropout"), DATA).dropout == 0.1


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        ({"hidden_size": 16}, "no setting hidden_size; give --model retain"),
        ({"model": "events", "dropout": 0.1}, "or --posterior dropout"),
        ({"attention": "bernoulli"}, "give --model retain"),
        ({"model": "retain", "pooling": "fixed"}, "for the events model"),
        ({"model": "retain", "posterior": "laplace"}, "for the events model"),
        ({"posterior": "ensemble", "ensemble": 1}, "--ensemble 2"),
        ({"learning_rate": optax.constant_schedule(0.1)}, r"optimizer=optax.adam\(schedule\)"),
        ({"penalty": [1, 2]}, r"train_sweep\(data, grid=\{'penalty'"),
        ({"learning_rate": np.array([0.1, 0.2])}, "train_sweep"),
    ],
)
def test_a_setting_that_cannot_apply_says_what_to_write(values, remedy):
    with pytest.raises(UajaxError, match=remedy):
        uajax.train(DATA, Settings(**values))


def test_the_command_refuses_before_it_reads_the_data(tmp_path, capsys):
    assert call("train", tmp_path / "absent.csv", "--out", tmp_path / "run", "--hidden-size", 4)
    assert "--model retain" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["v1-binary", "v2-events"])
def test_a_saved_runs_settings_serve_another_training(name):
    settings = uajax.load(SAVED / name).settings
    stored = json.loads((SAVED / name / "run.json").read_text())["settings"]
    kept = {name: value for name, value in asdict(settings).items() if value is not None}
    assert kept.items() <= asdict(settle(settings, DATA)).items()
    assert (settings.model, settings.epochs) == (stored["model"], stored["epochs"])
