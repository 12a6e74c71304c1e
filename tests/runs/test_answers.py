"""Every case gets a row, with its threshold and any reason, and a run's files hold no id."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import uajax
from tests.helpers import SAVED, call
from uajax import Settings, UajaxWarning
from uajax.data import from_arrays, read
from uajax.decisions import UNKNOWN
from uajax.runs.evaluation import training_overlap
from uajax.runs.predictions import prediction_columns


def linear(params, keys, case, hyper):
    return uajax.Output(case.x[-1, :, 0] @ params["w"] + params["b"])


def test_a_case_without_an_answer_has_a_row_with_its_reason_and_no_figure():
    run = uajax.load(SAVED / "v1-binary")
    data = read(SAVED / "new.csv", like=run.provenance["reading"], labels=False)
    data = data.without_answer(data.ids == "102", "it is too short")
    risks = np.array([0.01, 0.01, 0.5, 0.01])
    columns = prediction_columns(run, data, run.predict(data)._replace(mean=risks))
    assert columns["decision"].tolist() == ["0", "unknown", "unknown", "0"]
    assert columns["reason"][1] == "it is too short" and "unsure" in columns["reason"][2]
    assert np.isnan(columns["probability"]).tolist() == [False, True, False, False]


def test_predict_writes_and_prints_the_threshold_and_the_reasons(tmp_path, capsys):
    table = pd.read_csv(SAVED / "new.csv")
    table.loc[table["id"] == 103, "HR"] *= 60
    table.to_csv(new := tmp_path / "new.csv", index=False)
    out = tmp_path / "p.csv"
    assert call("predict", SAVED / "v2-events", new, "--out", out) == 0
    rows, told = pd.read_csv(out, index_col="id"), capsys.readouterr().err
    assert rows.loc[103, "decision"] == "unknown" and "its HR lies far" in rows.loc[103, "reason"]
    assert f"a risk of {rows.loc[101, 'threshold']:.3g}" in told
    assert "Declined 1 because its HR lies far" in told
    assert call("predict", SAVED / "v2-events", new, "--out", out, "--accept-shift", "HR") == 0
    assert "lies far" not in out.read_text()


@pytest.fixture(scope="module")
def two_labels(tmp_path_factory):
    """A run's folder and its data, in which one label is common and one rare."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("labels")
    x = rng.normal(size=(3000, 1, 2))
    y = rng.logistic(size=(3000, 2)) < 1.5 * x[:, 0] + [0, -3.5]
    data = from_arrays(x, y, ids=[f"patient-{n}" for n in range(3000)], per_step=False)
    settings = Settings(
        channels=("last",), steps=1, epochs=6, learning_rate=0.05, dropout=0, sigma_weight=0
    )
    params = {"w": np.zeros((2, 2), "f4"), "b": np.zeros(2, "f4")}
    run = uajax.train(data, settings, model=linear, params=params, out=folder, progress=False)
    return folder, run, data


@pytest.mark.filterwarnings("ignore:.*used in training")
def test_each_of_several_labels_has_its_own_threshold_and_operating_point(two_labels):
    _, run, data = two_labels
    np.testing.assert_allclose(run.rule.points, data.labels.mean(axis=0), rtol=0.3)
    made = run.rule(run.predict(data))
    assert np.mean(made != UNKNOWN) == pytest.approx(0.8, abs=0.05)
    assert np.mean(made[data.labels[:, 1] == 1, 1] == 1) > 0.5
    alerting = uajax.recalibrate(run, data, sensitivity=0.9)
    columns = prediction_columns(alerting, data, alerting.predict(data))
    found = (columns["alert"].reshape(-1, 2) * data.labels).sum(0) / data.labels.sum(0)
    assert found == pytest.approx([0.9, 0.9], abs=0.02)
    assert columns["threshold"][:2].tolist() == list(alerting.rule.points)


def test_only_one_file_of_a_run_holds_ids_and_the_run_opens_without_it(two_labels, tmp_path):
    folder, run, data = two_labels
    copy = shutil.copytree(folder, tmp_path / "run")

    def content(file):
        if file.suffix != ".npz":
            return file.read_bytes()
        return b"".join(own.tobytes().replace(b"\0", b"") for own in np.load(file).values())

    assert [own.name for own in copy.iterdir() if b"patient-" in content(own)] == ["subjects.json"]
    with pytest.warns(UajaxWarning, match="3000 of 3000 cases"):
        assert training_overlap(uajax.load(copy, model=linear), data) == 3000
    (copy / "subjects.json").write_text("[")
    with pytest.warns(UajaxWarning, match="subjects.json: is damaged"):
        uajax.load(copy, model=linear)
    (copy / "subjects.json").unlink()
    shared = uajax.load(copy, model=linear)
    assert training_overlap(shared, data) is None and shared.rule == run.rule


@pytest.mark.parametrize("name", ["v1-binary", "v2-events"])
def test_a_stored_run_still_checks_overlap_and_is_saved_anew_without_ids(name, tmp_path):
    uajax.save(tmp_path, old := uajax.load(SAVED / name))
    assert "subjects" not in json.loads((tmp_path / "run.json").read_text())["provenance"]
    for run in (old, uajax.load(tmp_path)):
        data = read(SAVED / "train.csv", like=run.provenance["reading"])
        with pytest.warns(UajaxWarning, match="used in training"):
            assert training_overlap(run, data) == len(data)
    uajax.save(tmp_path, replace(old, provenance={}), overwrite=True)
    assert not (tmp_path / "subjects.json").exists()
