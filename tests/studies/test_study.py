"""An operating point, cross-validation and recalibration."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import uajax
from tests.helpers import call
from uajax import Settings, UajaxError, UajaxWarning
from uajax.data import from_arrays
from uajax.runs.recalibration import steadying

SMALL = {"steps": 1, "channels": ["mean"], "ranks": False, "epochs": 12, "learning_rate": 0.1}
SETTINGS = Settings(model="retain", **SMALL, samples=6, batch_size=256)


def linear(params, keys, case, hyper):
    terms = uajax.ops.dropout(keys.dropout, case.x[..., 0], hyper.dropout) * params["w"][None]
    return uajax.Output(terms.sum() + params["b"], contributions=terms)


OWN = {"model": linear, "params": {"w": np.zeros(2, "f4"), "b": 0.0}, "progress": False}


def site(count, seed, slope=1.0, shift=-3.5):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 1, 2))
    y = rng.random(count) < expit(slope * x[:, 0, 0] + shift)
    return from_arrays(x, y, ids=seed * 10**5 + np.arange(count), task="sepsis")


@pytest.fixture(autouse=True)
def _fewer_resamples(monkeypatch):
    """No test here reads the intervals of a large site."""
    monkeypatch.setattr("uajax.runs.evaluation._MANY_ROWS", 1000)


@pytest.fixture(scope="module")
def alerting():
    return uajax.train(site(8000, 1), SETTINGS.changed(sensitivity=0.8), **OWN)


def test_a_rare_outcome_is_warned_of_and_an_operating_point_finds_it(alerting):
    with pytest.warns(UajaxWarning, match="never answers 1"):
        uajax.train(site(8000, 1), SETTINGS.changed(score="confidence"), **OWN)
    result = uajax.evaluate(alerting, site(4000, 2))
    assert result["sensitivity"] == pytest.approx(0.8, abs=0.12) and result["specificity"] > 0.4
    assert result["threshold"] == alerting.rule.operating_point < 0.1
    assert 0.5 < result["decisions"]["coverage"] < 1
    with pytest.raises(UajaxError, match="each set the rule"):
        Settings(sensitivity=0.8, coverage=0.5)


def test_by_default_a_rare_outcome_is_answered_from_its_prevalence():
    run, test = (
        uajax.train(data := site(8000, 1), SETTINGS.changed(dropout=0.02), **OWN),
        site(4000, 2),
    )
    result, made = uajax.evaluate(run, test), run.rule(run.predict(test))
    assert result["threshold"] == pytest.approx(data.labels.mean(), rel=0.2)
    assert result["decisions"]["coverage"] == pytest.approx(0.8, abs=0.05)
    assert min(np.mean(made[test.labels == own] == own) for own in (0, 1)) > 0.45


def test_recalibration_mends_level_and_slope_and_the_terms_still_add_up(alerting):
    new, test = site(4000, 3, 2.0, -1.0), site(4000, 4, 2.0, -1.0)
    before = uajax.evaluate(alerting, test)
    assert before["observed_expected"] > 3 and before["calibration_slope"] > 1.5
    run = uajax.recalibrate(alerting, new, alert_rate=0.2, conformal=0.1)
    after = uajax.evaluate(run, test)
    for key, wanted in {"observed_expected": 1, "calibration_slope": 1}.items():
        assert after[key] == pytest.approx(wanted, abs=0.13)
    assert after["conformal"]["coverage"] == pytest.approx(0.9, abs=0.03)
    assert np.mean(run.predict(test).mean >= after["threshold"]) == pytest.approx(0.2, abs=0.03)
    terms = run.explain(test.take(np.s_[:9])).terms
    assert np.ptp(terms.logit.mean - terms.features.mean.sum(axis=1)) < 1e-4
    with pytest.warns(UajaxWarning, match="4000 of 4000 cases"):
        uajax.evaluate(run, new)


def test_a_level_is_moved_only_as_far_as_the_subjects_bear_out():
    def kept(subjects, steps, ratio):
        """Observed / expected after recalibration, where one subject in twenty has the outcome."""
        whose = np.arange(subjects).repeat(steps)
        labels = (whose % 20 == 0).astype(float)
        return 1 / steadying(np.full(len(whose), 0.05 / ratio), labels, whose)

    assert kept(1000, 1, 0.95) == pytest.approx(0.95) and 0.88 < kept(1000, 1, 0.3) < 0.93
    assert kept(1000, 40, 0.7) == pytest.approx(kept(1000, 1, 0.7))
    assert kept(100_000, 1, 0.7) == pytest.approx(1, abs=0.01)


def test_recalibration_says_when_there_are_too_few(alerting):
    with pytest.raises(UajaxError, match="too few cases to recalibrate"):
        uajax.recalibrate(alerting, site(60, 5))
    with pytest.warns(UajaxWarning, match="too few cases for a steady"):
        uajax.recalibrate(alerting, site(600, 5))
    with pytest.warns(UajaxWarning, match="hardly tells these cases apart"):
        uajax.recalibrate(alerting, site(600, 5, -1.0, 0.0))
    with pytest.raises(UajaxError, match="epochs cannot change"):
        uajax.recalibrate(alerting, site(60, 5), epochs=3)


def test_the_commands_recalibrate_and_write_labels_and_alerts(run_folder, files, tmp_path, capsys):
    new, out = tmp_path / "new", tmp_path / "p.csv"
    assert call("recalibrate", run_folder, files / "set-b", "--out", new, "--sensitivity", 0.9) == 0
    assert "too few cases for a steady" in capsys.readouterr().err
    assert call("predict", new, files / "set-b", "--out", out, "--with-labels") == 0
    rows = pd.read_csv(out)
    assert 0.9 <= rows["alert"][rows["label"] == 1].mean() <= 1 > rows["alert"].mean()
    # The level follows so few subjects only to within their standard error.
    assert abs(rows["probability"].mean() - rows["label"].mean()) < rows["label"].sem()
    assert call("recalibrate", new, files / "set-b", "--out", new, "--overwrite") == 2


def test_crossval_fits_inside_each_fold_and_writes_its_tables(tmp_path, visit):
    data = replace(site(300, 6, 2.0, 0.0), subjects=(np.arange(300) // 2).astype(str))
    study = uajax.crossval(data, SETTINGS, folds=3, baseline=True, out=tmp_path, **OWN)
    rows = pd.read_csv(tmp_path / "predictions.csv", dtype={"id": str})
    assert rows["id"].tolist() == data.ids.tolist() and (rows["label"] == data.labels).all()
    for fold, run in enumerate(study.runs, start=1):
        assert set(run.provenance["subjects"]["fitted"]) == set(data.subjects[rows["fold"] != fold])
        assert not set(data.subjects[rows["fold"] == fold]) & set(
            data.subjects[rows["fold"] != fold]
        )
    auroc, peer = (
        roc_auc_score(rows["label"], rows["probability"]),
        study.result["baselines"]["regression"],
    )
    assert json.loads((tmp_path / "evaluation.json").read_text())["auroc"] == pytest.approx(auroc)
    assert peer["difference"]["auroc"] == pytest.approx(auroc - peer["auroc"], abs=1e-5)
    assert peer["auroc"] > 0.8 and np.ptp(peer["difference"]["intervals"]["auroc"]) < 0.06
    assert ("uajax - regression", "auroc") in pd.read_csv(
        tmp_path / "metrics.csv", index_col=[0, 1]
    ).index
    cohort = pd.read_csv(tmp_path / "cohort.csv", index_col=0)
    assert cohort.loc["cases", "sepsis = 1"] == str(int(data.labels.sum()))
    assert (
        cohort.loc["x00", "all"]
        .lstrip("'")
        .startswith(f"{np.median(data.events.value[::2]):.4g} (")
    )
    for fold, run in enumerate(study.runs, start=1):  # each explains the cases that it left out
        case = data.take([np.argmax(rows["fold"] == fold)])
        page = visit(tmp_path / "report.html", f"#case={case.ids[0]}")
        path = run.explain(case).path(case.ids[0], run.predict(case).mean[0])
        assert page.texts("#path strong") == [risk for _, risk in path]
    assert page.inner_text("#count").endswith("of 300 cases")
    assert "cross-validation in 3 folds" in page.inner_text("body")
    with pytest.raises(UajaxError, match="already holds a cross-validation"):
        uajax.crossval(data, SETTINGS, out=tmp_path, **OWN)
    with pytest.raises(UajaxError, match="horizon does not apply"):
        uajax.crossval(data, SETTINGS.changed(horizon=3.0), out=tmp_path, overwrite=True, **OWN)
    again = uajax.crossval(data, folds=3, out=tmp_path, resume=True, **OWN)
    np.testing.assert_array_equal(
        again.predictions["probability"], study.predictions["probability"]
    )


def test_on_pure_noise_crossvals_interval_holds_a_half():
    for seed in (7, 8):
        low, high = uajax.crossval(site(300, seed, 0, 0), SETTINGS, folds=3, **OWN).result[
            "intervals"
        ]["auroc"]
        assert 0.25 < low < 0.5 < high < 0.75
