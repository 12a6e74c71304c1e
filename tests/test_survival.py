"""A time to an event: the risk by any horizon."""

import json

import numpy as np
import pandas as pd
import pytest

import uajax
from tests.helpers import call, followed, survival_run
from uajax import UajaxError, UajaxWarning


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
