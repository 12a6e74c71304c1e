import csv

import jax
import numpy as np
import optax
import pytest
from sklearn.metrics import roc_auc_score

import uajax
from tests.helpers import (
    TINY,
    TINY_FLAGS,
    assert_trees_close,
    assert_trees_equal,
    call,
    key,
    pooling,
    pooling_state,
    sequences,
)
from uajax import Hyper, UajaxError, UajaxWarning
from uajax.core.cases import choose_splits

DATA = sequences(cases=150, steps=2)._replace(subjects=np.arange(150) // 3)
OPTIONS = {"params": pooling_state(DATA).params, "epochs": 4, "batch_size": 32, "progress": False}
GRID = {"seed": [0, 1], "learning_rate": [0.02, 0.1], "dropout": [0.0, 0.4], "noise_scale": [0, 2]}


def sweep(grid, model=pooling, **options):
    return uajax.sweep(key(), model, DATA, grid=grid, **{**OPTIONS, **options})


def mean_risk(prediction, labels):
    return prediction.mean.mean()


def test_sixteen_members_compile_once_and_each_equals_the_model_trained_alone():
    traces = []

    def counted(*args):
        traces.append(1)
        return pooling(*args)

    result = sweep(GRID, counted)
    assert len(traces) <= 6  # to train, validate and predict, and to look at the model
    assert len({row["validation_loss"] for row in result.table}) == 16
    for row in result.table[::5]:
        hyper = Hyper(**{name: row[name] for name in list(GRID)[1:]})
        own = jax.random.fold_in(key(), row["seed"])
        state, history = uajax.fit(own, counted, DATA, hyper=hyper, **OPTIONS)
        assert_trees_close(result.runs[row["member"]].state.params, state.params)
        assert row["validation_loss"] == pytest.approx(history.validation_loss.min())
    best = result.ranking()[0]
    assert best["validation_loss"] == pytest.approx(
        min(np.reshape([row["validation_loss"] for row in result.table], (2, 8)).mean(axis=0))
    )


def test_members_stop_alone_and_a_diverged_one_is_reported(tmp_path):
    with pytest.warns(UajaxWarning, match=r"1 of 3 members diverged \(1\)"):
        result = sweep({"learning_rate": [0.02, 1e20, 0.0]}, patience=2, out=tmp_path)
    assert [(row["status"], row["epochs"]) for row in result.table] == [
        ("unfinished", 4),
        ("diverged", 1),
        ("stopped", 3),
    ]
    assert result.runs[1] is None and result.ranking()[-1]["members"] == [1]
    assert_trees_equal(result.runs[0].state, sweep({"learning_rate": [0.02]}).runs[0].state)
    with (tmp_path / "sweep.csv").open() as file:
        assert [row["validation_loss"] == "" for row in csv.DictReader(file)] == [
            False,
            True,
            False,
        ]
    with pytest.raises(UajaxError, match="every member diverged"):
        sweep({"learning_rate": [1e20]})


def test_members_are_scored_on_validation_and_test_cases_and_ranked_by_validation_alone():
    held, test = (sequences(cases=40, steps=2, seed=seed) for seed in (1, 2))
    grid = [{"dropout": 0.0, "noise_scale": 0.0}, {"dropout": [0.5]}]
    result = sweep(grid, validation=held, test=test, metrics=mean_risk)
    assert [row["noise_scale"] for row in result.table] == [0, None]
    for row, run in zip(result.table, result.runs, strict=True):
        for prefix, cases in (("", held), ("test_", test)):
            found = run.predict(cases)
            assert row[prefix + "auroc"] == pytest.approx(roc_auc_score(cases.y, found.mean))
            assert row[prefix + "mean_risk"] == pytest.approx(found.mean.mean())
            assert row[prefix + "spread"] == pytest.approx(found.std.mean())
    assert [row["members"] for row in result.ranking("spread", descending=True)] == [[1], [0]]
    with pytest.raises(UajaxError, match="figure of the validation cases"):
        result.ranking("test_auroc")


def test_schedules_can_be_swept_beside_numbers():
    rates = [0.02, optax.constant_schedule(0.02), optax.constant_schedule(0.0)]
    plain, scheduled, still = sweep({"learning_rate": rates}, epochs=1).runs
    assert_trees_close(scheduled.state.params, plain.state.params)
    assert_trees_close(still.state.params, OPTIONS["params"])


def test_folds_hold_every_subject_once_and_whole():
    splits = choose_splits(key(), DATA, 0.2, 5)
    held = [set(DATA.subjects[split.validation]) for split in splits]
    assert sum(map(len, held)) == len(set.union(*held)) == 50
    assert [row["fold"] for row in sweep({}, folds=5).table] == [0, 1, 2, 3, 4]


def test_a_killed_sweep_of_two_groups_resumes_to_the_same_result(tmp_path):
    grid, epochs = {"optimizer": [optax.adam, optax.sgd], "penalty": [0.1, 9.0]}, []

    def kill(progress):
        epochs.append(progress.epoch)
        if len(epochs) == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(grid, out=tmp_path, callback=kill)
    with pytest.raises(UajaxError, match="already holds a sweep"):
        sweep(grid, out=tmp_path)
    with pytest.raises(UajaxError, match="another grid"):
        sweep({**grid, "penalty": [0.1, 8.0]}, out=tmp_path, resume=True)
    resumed = sweep(grid, out=tmp_path, resume=True, callback=kill)
    assert epochs == [1, 2, 3, 4, 1, 2, 3, 4]
    assert resumed.table == sweep(grid).table
    (tmp_path / "notes.txt").write_text("mine")
    sweep({"penalty": [1.0]}, out=tmp_path, overwrite=True)
    assert {file.name for file in tmp_path.iterdir()} == {
        *("notes.txt", "checkpoint-0.npz", "member-0", "sweep.csv", "sweep.png")
    }


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"size": [1]}, {}, "'size' cannot be swept"),
        ({"dropout": 0.1}, {}, "give a list"),
        ({"dropout": [0.1, 0.1]}, {}, "none twice"),
        ({"seed": range(10**6)}, {}, "1000000 members"),
        ({}, {"folds": 0}, "folds must be"),
        ([0.1, 0.2], {}, r"write grid=\{'penalty'"),
        ({}, {"hyper": Hyper(penalty=[1, 2])}, "takes one value"),
        ({}, {"metrics": {"sigma": mean_risk}}, "'sigma' is taken"),
        ({}, {"metrics": "rmse"}, "no metric 'rmse'.*one of .*auroc"),
    ],
)
def test_bad_grids_are_refused(grid, options, message):
    with pytest.raises(UajaxError, match=message):
        sweep(grid, **options)


def test_the_command_writes_runs_that_equal_those_of_train(files, unseen, tmp_path, capsys):
    run = uajax.train(uajax.data.read(files / "set-a"), TINY, progress=False)
    grid = ["--grid", "learning-rate=0.005,0.02", "dropout=0.2"]
    more = ["--test", files / "set-b", "--metric", "Brier", "--metric", f"{__name__}:mean_risk"]
    assert call("sweep", files / "set-a", "--out", tmp_path, *TINY_FLAGS, *more, *grid) == 0
    assert capsys.readouterr().out.split()[:3] == ["learning_rate", "dropout", "validation_loss"]
    member = uajax.load(tmp_path / "member-1")
    assert member.settings == run.settings
    assert uajax.load(tmp_path / "member-0").settings.learning_rate == 0.005
    np.testing.assert_allclose(member.predict(unseen).mean, run.predict(unseen).mean, atol=1e-6)
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
    with (tmp_path / "sweep.csv").open() as file:
        row = list(csv.DictReader(file))[1]
    test, labels = uajax.data.read(files / "set-b").labelled()
    risk = member.predict(test).mean
    assert float(row["test_auroc"]) == pytest.approx(roc_auc_score(labels, risk), abs=1e-5)
    assert float(row["test_mean_risk"]) == pytest.approx(risk.mean(), abs=1e-5)
    assert min(float(row[name]) for name in ("sigma", "epistemic", "auroc", "brier")) > 0
