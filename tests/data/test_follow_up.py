"""Reading a time to an event: its clock and unit, its causes, entries and landmarks."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import uajax
from tests.helpers import SAVED
from tests.readings import rows, with_warnings
from uajax import UajaxError, UajaxWarning
from uajax.data import from_arrays, read
from uajax.data.dataset import concatenate
from uajax.data.inspection import inspect, inspection_text

DAY, YEAR = 24, 8766
VISITS = pd.DataFrame(
    [
        (n, day, n / 7 + day / 100, 90 * n + 100, n % 3)
        for n in range(30)
        for day in range(0, 90 * n + 100, 200)
    ],
    columns=["id", "day", "bili", "futime", "status"],
)
TASK = {"task": "status", "duration": "futime"}
DEATH = TASK | {"event": 2, "censored": 0}
SERIES = VISITS[["id", "day", "bili"]]
ENDS = VISITS.groupby("id", as_index=False)[["futime", "status"]].first()
BEGIN = pd.Timestamp("2020-01-01")


def quietly(*sources, **options):
    return with_warnings(read, *sources, **options)[0]


def assert_same_cases(found, expected):
    assert_array_equal(found.ids, expected.ids)
    assert_allclose([*found.events], [*expected.events], atol=1e-6)
    assert_allclose([found.labels, found.durations], [expected.labels, expected.durations])


def test_a_landmark_keeps_those_at_risk_and_what_was_known_by_then():
    with pytest.warns(UajaxWarning, match="left out 4 of 30 cases whose follow-up ended"):
        data = read(VISITS, **DEATH, landmark=400)
    n = data.ids.astype(int)
    assert data.variables == ("bili",) and not data.static and data.time_unit == "days"
    assert {*data.events.time / DAY} == {-400, -200, 0} and {*data.landmarks / DAY} == {400}
    assert_allclose(data.durations / DAY, 90 * n - 300)
    assert data.causes == ("2", "1") and data.labels.tolist() == [[0, 2, 1][k % 3] for k in n]
    assert len(read(VISITS, like=data.reading, labels=False)) == 30
    text = inspection_text(inspect(data))
    assert "2 (the event)" in text and "Days: -400 to 0" in text and "in days: 60 to" in text
    with pytest.raises(UajaxError, match="trained with no landmark"):
        uajax.load(SAVED / "v2-survival").predict(data)


def test_several_landmarks_are_the_cases_of_each_alone():
    data = read(VISITS, **DEATH, landmark="400,0,250")
    assert data.ids[:5].tolist() == ["0@0", "1@0", "2@0", "2@250", "3@0"]
    for landmark in (0, 250, 400):
        own = data.take(data.landmarks == landmark * DAY)
        alone = quietly(VISITS, like=data.reading, landmark=landmark)
        assert_array_equal(own.subjects, alone.ids)
        assert_array_equal([*own.events], [*alone.events])
        assert_array_equal([own.labels, own.durations], [alone.labels, alone.durations])


def test_later_data_is_read_as_of_each_visit_with_or_without_labels():
    like = read(VISITS, **DEATH, landmark=[0, 400]).reading
    later = read(SERIES[SERIES.id == 4], like=like, labels=False, landmark="visits")
    assert later.ids.tolist() == ["4@0", "4@200", "4@400"] and later.labels is None
    assert np.bincount(later.events.case).tolist() == [1, 2, 3] and {*later.subjects} == {"4"}
    labelled = read(VISITS[VISITS.id == 4], like=like, landmark="visits")
    assert_allclose(labelled.durations / DAY, [460, 260, 60])
    assert rows(labelled) == rows(later)


def test_a_window_bounds_the_look_back_from_a_landmark():
    data = quietly(VISITS, **DEATH, landmark=400, window=250 * DAY)
    assert {*data.events.time / DAY} == {-200, 0}


AGE = 40 + ENDS.id.to_numpy() % 7 * 5.0
AGES = SERIES.assign(day=AGE[SERIES.id] + SERIES.day / 365.25).rename(columns={"day": "age"})
AS_AGES = {"time_column": "age", "time_unit": "years"}
AS_DAYS = pd.to_timedelta(ENDS.futime, "D")
DATED = SERIES.assign(day=BEGIN + pd.to_timedelta(SERIES.day, "D"))


@pytest.mark.parametrize(
    ("series", "labels", "options"),
    [
        (SERIES, ENDS, {}),
        (SERIES, ENDS.assign(futime=AS_DAYS), {}),
        (SERIES, ENDS.assign(futime=ENDS.futime.astype(str) + " days"), {}),
        (SERIES.assign(day=pd.to_timedelta(SERIES.day, "D")), ENDS, {}),
        (SERIES.assign(day=SERIES.day.astype(str) + "d"), ENDS, {}),
        (SERIES.assign(day=SERIES.day + 43831), ENDS, {}),
        (DATED, ENDS, {"time_unit": "days"}),
        (DATED, ENDS.assign(futime=AS_DAYS), {}),
        (DATED, ENDS.assign(futime=BEGIN + AS_DAYS), {}),
        (AGES, ENDS.assign(futime=ENDS.futime / 365.25), AS_AGES | {"landmark": 400 / 365.25}),
        (AGES, ENDS.rename(columns={"futime": "days"}), AS_AGES | {"duration": "days"}),
        (
            AGES,
            ENDS.assign(futime=AGE + ENDS.futime / 365.25, first=AGE),
            AS_AGES | {"start_column": "first", "landmark": 400 / 365.25},
        ),
    ],
)
def test_visits_durations_and_the_landmark_share_one_clock(series, labels, options):
    found = quietly(series, labels=labels, **DEATH | {"landmark": 400} | options)
    assert_same_cases(found, quietly(VISITS, **DEATH, landmark=400))


def test_a_landmark_among_ages_is_an_age_and_takes_those_who_had_come_by_then():
    labels = ENDS.assign(futime=AGE + ENDS.futime / 365.25)
    data = quietly(AGES, labels=labels, **DEATH | AS_AGES, landmark=52)
    at_risk = labels[(AGE <= 52) & (labels.futime > 52)]
    assert_array_equal(data.ids.astype(int), at_risk.id)
    assert_allclose(data.durations / YEAR, at_risk.futime - 52)
    assert len(data.events.time) == np.sum(AGES.id.isin(at_risk.id) & (AGES.age <= 52))


def test_durations_that_may_or_may_not_count_from_the_first_visit_are_asked_about():
    series = SERIES.assign(day=SERIES.day + 1400)
    with pytest.raises(UajaxError, match=r"give --origin first if .* or --origin zero"):
        read(series, labels=ENDS, **DEATH, landmark=400)
    found = quietly(series, labels=ENDS, **DEATH, landmark=400, origin="first")
    assert_same_cases(found, quietly(VISITS, **DEATH, landmark=400))
    assert len(quietly(series, labels=ENDS, **DEATH, landmark=1500, origin="zero")) == 14


@pytest.mark.parametrize("series", [AGES, AGES.assign(age=SERIES.day / 365.25), DATED])
def test_with_delayed_entry_a_case_is_predicted_when_it_enters(series):
    labels = ENDS.assign(futime=AGE + ENDS.futime / 365.25, entered=AGE)
    options = DEATH | {"entry": "entered", "time_unit": "years", "time_column": series.columns[1]}
    data = read(series, labels=labels, **options)
    assert_allclose([data.entries / YEAR, data.durations / YEAR], [AGE, labels.futime])
    assert_allclose([data.events.time, data.events.value], [[0] * 30, ENDS.id / 7], atol=1e-6)
    assert data.time_unit == "years" and data.landmarks is None and not data.static
    at_52 = quietly(series, labels=labels, **options, landmark=52)
    assert_array_equal(at_52.ids.astype(int), labels.id[(AGE <= 52) & (labels.futime > 52)])
    assert len(at_52.events.time) == np.sum(AGES.id.isin(at_52.ids.astype(int)) & (AGES.age <= 52))
    later = read(series, static=labels[["id", "entered"]], labels=False, like=data.reading)
    assert rows(later) == rows(data) and not later.static


def test_visits_that_may_or_may_not_count_from_the_entry_are_asked_about():
    labels, options = ENDS.assign(futime=ENDS.futime + 500, t0=500), DEATH | {"entry": "t0"}
    with pytest.raises(UajaxError, match="give --origin entry if"):
        read(SERIES, labels=labels, **options)
    for origin, days in (("entry", {0}), ("zero", {-500, -300, -100})):
        assert {*read(SERIES, labels=labels, **options, origin=origin).events.time / DAY} == days


@pytest.mark.parametrize("kind", [list, pd.to_datetime])
def test_a_death_on_the_day_of_admission_is_on_that_day(kind):
    series = pd.DataFrame({"id": [1, 2], "time": ["2031-05-01 09:00", "2031-05-01 10:00"], "K": 4})
    labels = pd.DataFrame(
        {"id": [1, 2], "intime": "2031-05-01 08:00", "seen": kind(["2031-05-01", "2031-05-03"])}
    ).assign(died=[1, 0])
    options = {"task": "died", "duration": "seen"}
    data = read(series, labels=labels, **options)
    assert_allclose([data.durations, data.events.time], [[16, 64], [1, 2]], atol=1e-3)
    # It may have come before a landmark on its day, and measurements after it.
    assert quietly(series, labels=labels, **options, landmark=0.25).ids.tolist() == ["2"]
    with pytest.raises(UajaxError, match=r"row 1: seen .* cannot be negative"):
        read(series, labels=labels.assign(intime="2031-05-02 00:30"), **options)


def coded(*values, **options):
    labels = pd.DataFrame({"id": range(len(values)), "days": 9, "status": values})
    series = labels[["id"]].assign(day=0, K=4)
    return read(series, labels=labels, task="status", duration="days", **options)


@pytest.mark.parametrize(
    ("values", "options", "causes", "labels"),
    [
        ([0, 1], {}, ("1",), [0, 1]),
        ([1, 1], {}, ("1",), [1, 1]),
        ([2, 1], {}, ("2",), [1, 0]),
        ([2, 1], {"event": 1}, ("1",), [0, 1]),
        (["No", "Yes", "unknown"], {}, ("Yes",), [0, 1, np.nan]),
        (["dead", "alive"], {}, ("dead",), [1, 0]),
        ([0, 1, 2], {"censored": "0,1"}, ("2",), [0, 0, 1]),
        ([0, 10, 2], {"censored": 0}, ("2", "10"), [0, 2, 1]),
        ([0.0, 1.0, 2.0], {"event": "2,1"}, ("2", "1"), [0, 2, 1]),
        (["none", "MI", "Stroke"], {"censored": "None"}, ("MI", "Stroke"), [0, 1, 2]),
    ],
)
def test_the_codes_of_causes_are_saved_and_kept(values, options, causes, labels):
    data = coded(*values, **options)
    assert data.causes == causes
    assert_array_equal(data.labels, labels)
    for value, label in zip(values, labels, strict=True):
        later = coded(value, like=data.reading)
        assert later.causes == causes
        assert_array_equal(later.labels, [label])


@pytest.mark.parametrize(("first", "later"), [((1, 2), (0, 1)), ((0, 1), (1, 2))])
def test_later_data_in_other_codes_is_refused_until_it_names_them(first, later):
    like = coded(*first).reading
    with pytest.raises(UajaxError, match=f"by the plan {first[1]} is the event.*--event"):
        coded(*later, like=like)
    assert coded(*later, like=like, event=later[1]).labels.tolist() == [0, 1]


def test_a_plan_of_version_1_keeps_its_censoring_and_its_clock():
    options = TASK | {"event": "2", "landmark": 400.0, "window": 9600.0}
    like = {"version": 1, "options": options, "label": {"unit": "days"}}
    data = quietly(VISITS, like=like | {"clock": {"origin": "zero", "calendar": False}})
    n = data.ids.astype(int)
    assert {*data.events.time / DAY} == {0, 200, 400}
    assert_allclose([data.labels, data.durations / DAY], [n % 3 == 2, 90 * n - 300])
    with pytest.raises(UajaxError, match="the one landmark 400; for another, train anew"):
        read(VISITS, like=like, landmark="visits")


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (VISITS, DEATH, "gives the duration away; give --landmark"),
        (
            VISITS.assign(futime=VISITS.futime.where(VISITS.status == 2, 9000)),
            DEATH,
            "gives the duration away",
        ),
        (
            VISITS.assign(futime=VISITS.futime / 4),
            DEATH,
            "away",
        ),
        (VISITS, TASK | {"landmark": 0}, "name those that mean censored with --censored"),
        (VISITS, TASK | {"landmark": 0, "event": 2}, "with --censored"),
        (VISITS, DEATH | {"event": 7}, "is never 7"),
        (VISITS, DEATH | {"censored": 7}, "is never 7"),
        (VISITS, DEATH | {"censored": 2}, "both --event and --censored"),
        (VISITS, DEATH | {"landmark": 9000}, "no case is followed beyond"),
        (VISITS, DEATH | {"landmark": "1,x"}, "give times of at least 0"),
        (VISITS, DEATH | {"duration": "end"}, "no column of durations named end"),
        (VISITS.assign(futime=-VISITS.futime), DEATH, "cannot be negative"),
        (VISITS.assign(futime=">365"), DEATH, "row 1: .* not a bound"),
        (VISITS.assign(t0=150), DEATH | {"entry": "t0"}, "row 1: t0 .* is after futime"),
        (VISITS.assign(t0=np.nan), DEATH | {"entry": "t0"}, "30 cases have no t0"),
        (VISITS.assign(landmark_day=100), DEATH, "no prediction times"),
        (VISITS.assign(day=DATED.day), DEATH, "futime has no unit"),
        (
            VISITS.rename(columns={"day": "time", "futime": "days"}),
            DEATH | {"duration": "days", "landmark": 400},
            "time has no unit, and the duration is in days",
        ),
        (
            AGES.assign(days=VISITS.futime, status=VISITS.status),
            DEATH | {"duration": "days", "landmark": 400, "time_column": "age"},
            "age has no unit",
        ),
        (VISITS, {"task": "status", "censored": 0}, "give --duration too"),
    ],
)
def test_what_would_mislead_is_refused(table, options, message):
    with pytest.raises(UajaxError, match=message):
        read(table, **options)


def test_parts_of_a_dataset_keep_its_causes_entries_and_landmarks():
    data = read(VISITS, **DEATH, landmark=[0, 400])
    again = concatenate([*data.blocks(7)])
    assert again.fingerprint() == data.fingerprint() and again.time_unit == "days"
    mixed = concatenate([data, coded(1, 2, 0, censored=0)])
    assert mixed.causes == ("2", "1") and mixed.labels[-3:].tolist() == [2, 1, 0]
    x, times = np.ones((3, 1, 1)), {"durations": [3, 4, 5]}
    entered = from_arrays(x, [0, 2, 1], **times, entries=[0, 1, 2])
    assert entered.take([2, 0]).entries.tolist() == [2, 0] and entered.causes == ("1", "2")
    assert entered.fingerprint() != from_arrays(x, [0, 2, 1], **times).fingerprint()
