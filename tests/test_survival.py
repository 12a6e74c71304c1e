"""A time to an event: reading it, its landmark, and the risk by any horizon."""

import json

import numpy as np
import pandas as pd
import pytest

import uajax
from tests.helpers import SAVED, call, followed, survival_run
from uajax import UajaxError, UajaxWarning
from uajax.data import read
from uajax.data.inspection import inspect

VISITS = pd.DataFrame(
    [
        (n, day, n / 7 + day / 100, 90 * n + 100, n % 3)
        for n in range(30)
        for day in range(0, 90 * n + 100, 200)
    ],
    columns=["id", "day", "bili", "futime", "status"],
)
OPTIONS = {"task": "status", "duration": "futime", "time_unit": "days"}


def test_a_landmark_keeps_those_at_risk_and_what_was_known_by_then():
    with pytest.warns(UajaxWarning, match="left out 4 of 30 cases whose follow-up ended"):
        data = read(VISITS, **OPTIONS, event=2, landmark=400)
    n = data.ids.astype(int)
    assert data.variables == ("bili",) and not data.static and data.events.time.max() == 400 * 24
    np.testing.assert_allclose([data.labels, data.durations / 24], [n % 3 == 2, 90 * n - 300])
    with pytest.warns(UajaxWarning, match="after the window"):
        later = read(VISITS, like=data.reading, labels=False)
    with pytest.warns(UajaxWarning) as caught:
        read(VISITS.assign(status=VISITS["status"] // 2), like=data.reading)
    assert any("status is never 2" in str(own.message) for own in caught)
    assert "2 (the event)" in inspect(data)["labels"]["status"]["counts"]
    with pytest.raises(UajaxError, match="trained with no landmark"):
        uajax.load(SAVED / "v2-survival").predict(data)
    assert len(later) == 30 and later.variables == ("bili",) and not later.static


def test_a_label_table_may_name_its_durations_as_the_series_does_its_times_or_give_dates():
    series = VISITS[VISITS["day"] == 0][["id", "day", "bili"]].rename(columns={"day": "time"})
    labels = pd.DataFrame({"id": range(30), "time": range(1, 31), "fate": ["dead", "alive"] * 15})
    with pytest.raises(UajaxError, match="name the value that is the event"):
        read(series, labels=labels, task="fate", duration="time")
    data = read(series, labels=labels, task="fate", duration="time", event="dead")
    np.testing.assert_allclose(data.durations, data.ids.astype(int) + 1)
    start = pd.Timestamp("2020-01-01 08:00")
    with pytest.raises(UajaxError, match="time has no unit"):
        read(series.assign(time=start), labels=labels, task="fate", duration="time", event="dead")
    labels = labels.assign(
        fate=["yes", "no"] * 15, time=start + pd.to_timedelta(labels["time"], "D")
    )
    dated = read(
        series.assign(time=start), labels=labels, task="fate", duration="time", event="yes"
    )
    np.testing.assert_allclose([dated.durations / 24, dated.labels], [data.durations, data.labels])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (VISITS, {"event": 2}, "gives the duration away; give --landmark"),
        (
            VISITS.assign(futime=VISITS["futime"].where(VISITS["status"] == 2, 9000)),
            {"event": 2},
            "gives the duration away",
        ),
        (VISITS, {"landmark": 0}, "name the value that is the event"),
        (VISITS, {"landmark": 0, "event": 7}, "is never 7"),
        (VISITS, {"landmark": 9000, "event": 2}, "no case is followed beyond"),
        (VISITS, {"duration": "end"}, "no column of durations named end"),
        (VISITS.assign(futime=-VISITS["futime"]), {"landmark": 0}, "cannot be negative"),
    ],
)
def test_what_would_mislead_is_refused(table, options, message):
    with pytest.raises(UajaxError, match=message):
        read(table, **OPTIONS | options)


def test_the_risk_by_any_horizon_is_the_true_one_and_its_terms_add_up():
    (test, rate), run = followed(300, 1), survival_run()
    for horizon in (2.0, 5.0, 12.0):
        found, truth = run.at_horizon(horizon).predict(test), -np.expm1(-rate * horizon)
        assert np.abs(found.mean - truth).mean() < 0.06
        assert np.mean((found.low < truth) & (truth < found.high)) > 0.6
    explained = run.at_horizon(12.0).explain(test)
    total = sum(row["mean"] for row in explained.measurements(test.ids[0]))
    assert total == pytest.approx(
        np.log(-np.log1p(-np.r_[found.low[0], found.high[0]])).mean(), abs=0.02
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
    labels = {"id": test.ids, "outcome": test.labels, "years": test.durations}
    pd.DataFrame(labels).to_csv(tmp_path / "labels.csv", index=False)
    flags = [tmp_path / "run", events, "--labels", tmp_path / "labels.csv", "--duration", "years"]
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
    assert "its interval includes the alert’s risk" in page.inner_text("#summary")
