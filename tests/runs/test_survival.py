"""A time to an event: the risk by any horizon."""

import json

import numpy as np
import pandas as pd
import pytest

import uajax
from tests.helpers import call, followed, survival_run
from uajax import Prediction, UajaxError, UajaxWarning
from uajax.runs.outcomes.survival import Survival


def test_the_risk_by_any_horizon_is_the_true_one_and_its_terms_add_up():
    (test, rate), run = followed(300, 1), survival_run()
    for horizon in (2.0, 5.0, 12.0):
        found, truth = run.at_horizon(horizon).predict(test), -np.expm1(-rate * horizon)
        assert np.abs(found.mean - truth).mean() < 0.06
        assert np.mean((found.low < truth) & (truth < found.high)) > 0.6
    explained = run.at_horizon(12.0).explain(test)
    total = sum(row["mean"] for row in explained.measurements(test.ids[0]))
    assert total == pytest.approx(
        np.log(-np.log1p(-np.r_[found.low[0], found.high[0]])).mean(), abs=0.1
    )
    assert explained.importance()[0]["feature"] == "x00"
    with pytest.raises(UajaxError, match="follow-up lasts up to"):
        run.at_horizon(99.0)


def test_it_is_saved_evaluated_recalibrated_and_written(tmp_path, capsys):
    (test, _), slow = followed(300, 1), followed(300, 2, shift=-1.0)[0]
    uajax.save(tmp_path / "run", survival_run())
    series = pd.DataFrame(test.events._asdict()).assign(id=test.ids[test.events.case])
    series = series.assign(variable=np.array(test.variables)[test.events.variable])
    series.drop(columns="case").to_csv(events := tmp_path / "events.csv", index=False)
    labels = {"id": test.ids, "outcome": test.labels, "hours": test.durations}
    pd.DataFrame(labels).to_csv(tmp_path / "labels.csv", index=False)
    flags = [tmp_path / "run", events, "--labels", tmp_path / "labels.csv", "--duration", "hours"]
    assert call("evaluate", *flags, "--json", "--horizon", 8) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["c_index"] > 0.68 and result["horizon"] == 8 and result["outcome"] == "survival"
    assert result["observed_expected"] == pytest.approx(1, abs=0.15)
    assert call("predict", *flags, "--with-labels", "--out", tmp_path / "p.csv") == 0
    rows = pd.read_csv(tmp_path / "p.csv")
    np.testing.assert_allclose(
        rows[["label", "duration"]].T, [test.labels, test.durations], rtol=1e-5
    )
    assert uajax.evaluate(survival_run(), slow)["observed_expected"] < 0.65
    with pytest.warns(UajaxWarning, match="too few cases for a steady|used in training"):
        mended = uajax.evaluate(uajax.recalibrate(survival_run(), slow), slow)
    assert mended["observed_expected"] == pytest.approx(1, abs=0.12)


def test_its_report_names_the_horizon_and_the_operating_point(tmp_path, visit):
    uajax.report.write_report(tmp_path / "report.html", survival_run(), followed(300, 1)[0])
    (page := visit(tmp_path / "report.html")).wait_for_selector("#map .mark")
    assert "(outcome within 5), once censoring" in page.inner_text("#summary-of-results")
    page.select_option("#group", "declined")
    assert "its interval includes the threshold" in page.inner_text("#summary")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A cross-validation in years. A marker brings on death, and age a transplant."""
    rng, folder, count = np.random.default_rng(0), tmp_path_factory.mktemp("study"), 500
    level, age = rng.normal(size=(2, count))
    rates = np.c_[0.15 * np.exp(level), 0.08 * np.exp(0.8 * age)]
    ends = np.c_[rng.uniform(2, 12, count), rng.exponential(1 / rates)]
    status = np.array(["alive", "death", "transplant"])[ends.argmin(axis=1)]
    rows = [
        (n, year, level[n] + rng.normal(0, 0.2), 50 + 10 * age[n], ends[n].min(), status[n])
        for n in range(count)
        for year in range(3)
        if year < ends[n].min()
    ]
    columns = ["id", "year", "marker", "age", "followed", "status"]
    pd.DataFrame(rows, columns=columns).round(4).to_csv(folder / "visits.csv", index=False)
    flags = "--task status --censored alive --event death --duration followed --time-unit years"
    flags += " --time-column year --landmark 0,1,2 --horizon 4,1 --folds 2 --samples 16 --baseline"
    assert call("crossval", folder / "visits.csv", *flags.split(), "--out", folder / "study") == 0
    return folder


def test_competing_risks_add_up_to_one_and_are_right_at_each_landmark(study):
    rows = pd.read_csv(study / "study" / "predictions.csv")
    for by in ("", "_by_1"):
        parts = rows[[f"probability_death{by}", f"probability_transplant{by}", f"no_event{by}"]]
        np.testing.assert_allclose(parts.sum(axis=1), 1, atol=1e-5)
        assert (
            rows[f"probability_transplant{by}"]
            .between(rows[f"low_transplant{by}"], rows[f"high_transplant{by}"])
            .all()
        )
    assert (rows["probability"] == rows["probability_death"]).all()
    assert (
        set(rows["landmark"]) == {0, 1, 2} and rows.groupby("subject")["fold"].nunique().max() == 1
    )
    assert np.ptp(rows.groupby("fold")["label"].sum()) <= 3
    causes = json.loads((study / "study" / "evaluation.json").read_text())["causes"]
    for found in causes.values():
        assert found["c_index"] > 0.63 and found["observed_expected"] == pytest.approx(1, abs=0.1)
        assert abs(found["baselines"]["Cox"]["difference"]["concordance"]) < 0.04
    table = pd.read_csv(study / "study" / "causes.csv").query("model == 'uajax - Cox'")
    assert len(table.groupby(["cause", "landmark", "horizon"])) == 2 * 4 * 2


def test_the_curves_and_the_hazard_ratios_show_what_was_planted(study):
    curves = pd.read_csv(study / "study" / "curves.csv").query("landmark == 'all' and time == 4")
    np.testing.assert_allclose(curves["predicted"], curves["observed"], atol=0.1)
    ratios = pd.read_csv(study / "study" / "hazard-ratios.csv").set_index(["cause", "input"])
    for planted, slope in ((("death", "marker"), 1), (("transplant", "age"), 0.08)):
        own = ratios.loc[planted]
        assert 1 < own["low"] < own["ratio"] < own["high"]
        assert np.log(own["ratio"]) == pytest.approx(slope * (own["to"] - own["from"]), rel=0.5)
    assert ratios.loc["death", "age"]["low"] < 1 < ratios.loc["death", "age"]["high"]
    page = (study / "study" / "report.html").read_text(encoding="utf-8")
    assert "Risk over time" in page and "Times are in years" in page


def test_a_visits_risk_uses_only_what_was_known_and_its_changes_add_up(study, tmp_path):
    table = pd.DataFrame({"id": 7, "year": [0, 1, 2], "marker": [-1, -0.8, 1.5], "age": 50})
    found = []
    for visits in (table, table[:2]):
        visits.to_csv(new := tmp_path / "new.csv", index=False)
        arguments = ["explain", study / "study" / "fold-1", new, "--out"]
        assert call(*arguments, tmp_path / "v.csv", "--id", 7, "--by", "visit") == 0
        found.append(pd.read_csv(tmp_path / "v.csv"))
    whole, early = (own.groupby("landmark").first() for own in found)
    np.testing.assert_allclose(whole["probability"][:2], early["probability"], rtol=1e-4)
    assert whole["probability"][2] > 1.5 * whole["probability"][1]
    assert (whole["input"][2], whole["value"][2]) == ("marker", 1.5)
    totals = []
    for case in ("7@0", "7@1"):
        assert call(*arguments, tmp_path / "t.csv", "--id", case, "--by", "measurement") == 0
        totals.append((terms := pd.read_csv(tmp_path / "t.csv"))["mean"].sum())
    assert terms["time"].min() == -1  # years
    moved = found[1].query("landmark == 1")["change"].sum()
    assert moved == pytest.approx(totals[1] - totals[0], abs=1e-3)
    assert call(*arguments, tmp_path / "v.png", "--id", 7, "--by", "visit") == 0
    assert call(*arguments, tmp_path / "v.png", "--id", 8, "--by", "visit") != 0


def test_with_delayed_entry_a_risk_from_entry_is_that_of_the_time_left():
    rng = np.random.default_rng(0)
    entry = rng.uniform(40, 75, 4000)
    end = entry + rng.exponential(20, 4000)
    options = {"durations": np.minimum(end, 90), "entries": entry}
    data = uajax.data.from_arrays(np.ones((4000, 1, 1)), end < 90, **options)
    outcome = Survival.of_labels(data.labels, data, 70.0)
    risks = np.tile(outcome.stating.mean(np.float32(0)), (4000, 1))
    columns = outcome.case_columns(data, outcome.stated(Prediction(*[risks] * 5)))
    truth = np.where(entry < 70, -np.expm1((entry - 70) / 20), np.nan)
    np.testing.assert_allclose(columns["from_entry"], truth, atol=0.04)
