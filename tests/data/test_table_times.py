"""Times as numbers, durations and dates, and times that cannot be right."""

import pandas as pd
import pytest

from tests.readings import read_texts, rows
from uajax import UajaxError, UajaxWarning
from uajax.data import read


def table(*times, name="time"):
    return f"id;{name};HR\n" + "".join(f"1;{time};80\n" for time in times)


def hours(data):
    return data.events.time.tolist()


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (["0", "1.5", "36"], {}),
        (["0", "1,5", "36"], {}),
        (["0", "90", "2160"], {"time_unit": "minutes"}),
        (["00:00", "1:30", "36:00:00"], {}),
        (["0h", "90min", "1d 12h"], {}),
        (["0 days 00:00:00", "0 days 01:30:00", "1 days 12:00:00"], {}),
        (["PT0H", "PT1H30M", "P1DT12H"], {}),
        (["2024-02-28", "2024-02-28 01:30", "2024-02-29T12:00:00.000"], {}),
        (["2024/2/28 0:00", "2024/2/28 1:30", "2024/2/29 12:00"], {}),
        (["28.02.2024 00:00", "28.02.2024 01:30", "29.02.2024 12:00"], {}),
        (["2/28/24 12:00 AM", "2/28/24 1:30 AM", "2/29/24 12:00 PM"], {}),
        (["28 Feb 2024 00:00", "28-Feb-2024 01:30", "Feb 29, 2024 12:00"], {}),
        (["01/02/2024 00:00", "01/02/2024 01:30", "02/02/2024 12:00"], {"day_first": True}),
        (["01/02/2024 00:00", "01/02/2024 01:30", "01/03/2024 12:00"], {"day_first": False}),
        (["2024-03-31T01:00+01:00", "2024-03-31T03:30+02:00", "2024-04-01T12:00Z"], {}),
        (["2300-01-01 00:00", "2300-01-01 01:30", "2300-01-02 12:00"], {}),
        (["0 Days", "1.5 hours", "1 day, 12:00:00"], {}),
        (["28FEB2024:00:00:00", "28feb2024 01:30:00", "February 29th, 2024 12:00 p.m."], {}),
        (["20240228T0000", "20240228T013000,0", "2024-02-29 12:00:00.000000000"], {}),
        (["31/12/99 23:00", "1/1/00 00:30", "02/01/00 11:00"], {}),
        (["2024-02-27 24:00", "2024-02-28 1:30\u202fAM", "2024-02-29 12 PM"], {}),
        (
            [
                "Wed Feb 28 2024 00:00:00 GMT-0500 (Eastern Standard Time)",
                "Wed, 28 Feb 2024 12:00:00 +0530",
                "2024-02-29 19:00 UTC+2",
            ],
            {},
        ),
        (["45000", "45000.0625", "45001.5"], {"time_unit": "days"}),
        (["1700000000", "1700005400", "1700129600"], {"time_unit": "seconds"}),
    ],
)
def test_times_as_text(tmp_path, times, options):
    assert hours(read_texts(tmp_path, table(*times), **options)) == [0, 1.5, 36]


@pytest.mark.parametrize("zone", ["elapsed", None, "Europe/Berlin", "+05:30"])
@pytest.mark.parametrize("unit", ["s", "ns"])
def test_typed_times_across_a_change_of_clocks(zone, unit):
    time = pd.to_timedelta([0, 90, 2160], unit="min")
    time = time if zone == "elapsed" else pd.Timestamp("2024-03-31", tz=zone) + time
    assert hours(read(pd.DataFrame({"id": 1, "time": time.as_unit(unit), "HR": 80}))) == [
        0,
        1.5,
        36,
    ]


@pytest.mark.parametrize("name", ["minutes", "Time (min)", "minutes_since_admission", "timeMins"])
def test_a_name_gives_the_unit(tmp_path, name):
    assert hours(read_texts(tmp_path, table(0, 90, name=name))) == [0, 1.5]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("-1 days +23:00:00", -1), ("-1 day, 23:00:00", -1), ("-01:30", -1.5), ("P1M", 730.5)],
)
def test_signs_and_months_of_durations(tmp_path, text, expected):
    assert hours(read_texts(tmp_path, table(text))) == [expected]


def test_numbers_that_spell_dates_are_dates(tmp_path):
    assert hours(read_texts(tmp_path, table(20240131, 20240201))) == [0, 24]


def test_a_plain_date_among_zoned_times_is_a_day_in_their_zone(tmp_path):
    series = table("2024-03-01", "2024-03-02T08:00-05:00")
    assert hours(read_texts(tmp_path, series)) == [0, 32]
    labels = "id,prediction_time,y\n1,2024-03-02T04:00Z,1\n1,2024-03-02T06:00Z,1\n"
    with pytest.warns(UajaxWarning, match="left out 1 on the day of a prediction"):
        data = read_texts(tmp_path, series, labels=labels)
    assert data.events.case.tolist() == [1] and hours(data) == [pytest.approx(-1, abs=1e-3)]


@pytest.mark.parametrize(
    "zone", ["Europe/Berlin", "Europe/London", "America/Denver", "Asia/Kolkata"]
)
@pytest.mark.parametrize(
    "stored",
    [
        lambda days: days,
        lambda days: days.tz_convert("UTC"),
        lambda days: days.tz_convert("UTC").strftime("%Y-%m-%dT%H:%M:%SZ"),
        lambda days: days.astype(str),
    ],
)
def test_dates_that_were_stored_as_local_midnights_are_dates(zone, stored):
    days = pd.DatetimeIndex(["2024-01-10", "2024-07-01", "2024-07-02"], tz=zone)
    series = pd.DataFrame({"id": 1, "time": stored(days), "code": ["cough", "fever", "surgery"]})
    at = days[-1] + pd.Timedelta(hours=8)
    labels = pd.DataFrame({"id": [1], "prediction_time": [at.tz_convert("UTC")], "y": 1})
    with pytest.warns(UajaxWarning, match="left out 1 on the day of a prediction"):
        data = read(series, labels=labels)
    assert data.variables == ("cough", "fever") and hours(data)[1] == pytest.approx(-8, abs=1e-3)
    with pytest.warns(UajaxWarning, match="left out 1 on the day of a prediction"):
        assert not hours(read(series[2:], labels=labels, like=data.reading))


def test_a_spreadsheets_whole_numbers_are_dates(tmp_path):
    labels = "id,prediction_time,y\n1,45001.25,1\n"
    with pytest.warns(UajaxWarning, match="left out 1 on the day of a prediction"):
        data = read_texts(tmp_path, table(45000, 45001), labels=labels, time_unit="days")
    assert hours(data) == [pytest.approx(-6, abs=1e-3)]


def test_a_code_that_is_always_at_midnight_among_timed_ones_has_only_dates():
    days = pd.date_range("2024-01-01", periods=3)
    times = [*days, days[2], days[2] + pd.Timedelta(hours=5)]
    series = pd.DataFrame({"id": 1, "time": times, "code": [*"DDDKK"], "value": range(5)})
    labels = pd.DataFrame({"id": [1], "prediction_time": ["2024-01-03 08:00"], "y": 1})
    with pytest.warns(UajaxWarning, match="3 rows have only a date.*left out 1 on the day"):
        assert sorted(read(series, labels=labels).events.value) == [0, 1, 3, 4]


def test_a_date_column_and_a_time_column_are_one_time(tmp_path):
    text = "id,Date,Time,HR\n1,31.01.2024,23:30,80\n1,01.02.2024,01:00,81\n"
    assert hours(read_texts(tmp_path, text)) == [0, 1.5]


def test_dates_count_from_the_admission_if_there_is_one(tmp_path):
    series = table("2024-01-31 08:00", "2024-01-31 12:00")
    data = read_texts(tmp_path, series, static="id,admittime,age\n1,2024-01-31 09:00,50\n")
    assert hours(data) == [-1, 3] and list(data.static) == ["age"]
    with pytest.warns(UajaxWarning, match="found no admittime, so times count from each case's"):
        assert hours(read_texts(tmp_path, series, like=data.reading)) == [0, 4]


def test_like_remembers_the_unit_and_the_order_of_day_and_month(tmp_path):
    like = read_texts(tmp_path, table(0, 90), time_unit="minutes").reading
    assert hours(read_texts(tmp_path, table(30), like=like)) == [0.5]
    assert hours(read_texts(tmp_path, table(30, name="hours"), like=like)) == [30]
    like = read_texts(tmp_path, table("31/01/2024")).reading
    assert hours(read_texts(tmp_path, table("01/02/2024", "02/02/2024"), like=like)) == [0, 24]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2024", "02/02/2024"], "line 2: '01/02/2024' is ambiguous; give --day-first or"),
        (["13/02/2024", "02/14/2024"], "line 3: time is '02/14/2024'; write a date"),
        (["2024-02-28", "2024-02-30"], "line 3: time is '2024-02-30'; write a date"),
        (["2024-02-28", "2024-02-29", "45000"], "line 4: time is '45000'; write a date"),
        (["2024-02-28 08:00Z", "2024-02-28 09:00"], "line 3: .*write its time zone"),
        (["1", "2", "noon"], "line 4: time is 'noon'; write a number"),
        (["8:00 AM", "9:00 PM"], "line 2: .*write a time such as"),
        (["45000.5", "45001"], "line 2: .*looks like a date; give its unit with --time-unit"),
        (["2024-02-28 08:00 UTC", "2024-02-28 09:00 EST"], "line 3: .*any zone as"),
        (["28 Feb 2024 08:00 CET"], "line 2: .*any zone as"),
        (["2024-02-28 08:00+25:00"], "line 2: .*write a date"),
        (["2024-02-28 08:30.5"], "line 2: .*write a date"),
        (["2024-02-28 08-10"], "line 2: .*write a date"),
        (["2024-02-28 13:00 AM"], "line 2: .*write a date"),
        (["28 Feb 2024 08:00 or so"], "line 2: .*write a date"),
        (["2024-02-28", "0024-02-28"], "line 3: .*a year from 1000 to 2999"),
        (["2024-02-28", "9999-12-31"], "line 3: .*a year from 1000 to 2999"),
        (["1h", "1h 30"], "line 3: .*write a time such as"),
        (["1h", "3M"], "line 3: .*write a time such as"),
        (["1", "<2"], "line 3: .*not a bound"),
        (["", "NA"], "time is empty"),
    ],
)
def test_unclear_times_are_refused(tmp_path, times, message):
    with pytest.raises(UajaxError, match=message):
        read_texts(tmp_path, table(*times))


def test_two_time_columns_and_two_kinds_of_time_are_refused(tmp_path):
    with pytest.raises(UajaxError, match="hour and charttime could each be the time"):
        read_texts(tmp_path, "id,hour,charttime,HR\n1,0,2024-01-31,80\n")
    with pytest.raises(UajaxError, match="has elapsed times where the series has dates"):
        read_texts(tmp_path, table("2024-01-31"), labels="id,time,y\n1,0,0\n1,1,1\n")


@pytest.mark.parametrize("year", [2042, 2023, 2025, 1024])
def test_a_mistyped_year_is_refused_with_its_line_and_the_remedy(tmp_path, year):
    lines = [f"{case},2024-01-0{day} 08:00,80" for case in range(5) for day in (1, 2, 3)]
    lines[7] = lines[7].replace("2024", str(year))
    text = "\n".join(["id,time,HR", *lines])
    message = r"series\.csv, line 9: this time is .* days from the rest of case 2.*mistyped year"
    with pytest.raises(UajaxError, match=message) as caught:
        read_texts(tmp_path, text)
    data = read_texts(tmp_path, text, max_gap=float(str(caught.value).split("--max-gap ")[1]))
    assert len(rows(data)) == 15
    assert rows(read_texts(tmp_path, text, like=data.reading)) == rows(data)


def test_a_mistyped_year_of_admission_is_refused(tmp_path):
    series = table("2024-01-31 08:00", "2024-01-31 12:00")
    with pytest.raises(UajaxError, match=r"static\.csv, line 2: this time is 3,652 days"):
        read_texts(tmp_path, series, static="id,intime\n1,2014-01-31 08:00\n")


def test_years_between_visits_are_no_mistake_where_they_are_usual(tmp_path):
    lines = [f"{case},{2010 + visit * case}-01-31,80" for case in (1, 2, 5) for visit in (0, 1)]
    assert max(hours(read_texts(tmp_path, "\n".join(["id,date,HR", *lines])))) == 1826 * 24
