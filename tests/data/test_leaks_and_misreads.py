"""Inputs in which later data could leak, or a value or name could change its meaning."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.readings import read_texts, rows, save, with_warnings
from uajax import UajaxError, UajaxWarning
from uajax.data import from_arrays, read
from uajax.data.timeline import fit_clock, fit_window

SERIES = "id,hours,K\n1,2,4\n1,30,9\n"


@pytest.mark.parametrize(
    ("series", "options"),
    [
        (SERIES, {"static": "id,prediction_time,label\n1,12,1\n"}),
        (SERIES, {"static": "id,prediction_time\n1,12\n", "labels": "id,died\n1,1\n"}),
        (SERIES, {"labels": "id,seen,died\n1,12,1\n", "prediction_column": "seen"}),
        (SERIES, {"labels": "id,landmark,label\n1,12,1\n"}),
        (SERIES, {"static": "id,Landmark (h),label\n1,12,1\n"}),
        (SERIES, {"labels": "id,Prediction Hour,died\n1,12,1\n"}),
        ("id,hours,K,prediction_time,label\n1,2,4,12,1\n1,30,9,12,1\n", {}),
        (
            "id,time,K\n1,2031-05-01 14:00,4\n1,2031-05-02 09:00,9\n",
            {"labels": "id,prediction_date,died\n1,2031-05-02,1\n"},
        ),
    ],
)
def test_a_prediction_time_cuts_wherever_it_is_written(tmp_path, series, options):
    data = read_texts(tmp_path, series, **options)
    assert [row[1:] for row in rows(data)] == [(-10, "K", 4)]
    assert not data.static and data.labels.tolist() == [1]


@pytest.mark.parametrize(("name", "cell"), [("as_of", "2031-05-02"), ("end_time", "2031-05-02")])
def test_an_unused_time_of_a_label_table_is_named(tmp_path, name, cell):
    with pytest.warns(UajaxWarning, match=f"{name} is not used.*--prediction-column"):
        read_texts(tmp_path, SERIES, labels=f"id,{name},label\n1,{cell},1\n")


@pytest.mark.parametrize("kind", [str, pd.to_datetime, lambda day: pd.Timestamp(day).date()])
def test_a_date_alone_is_not_known_before_its_day_ends(kind):
    days = [kind("2031-05-01"), kind("2031-05-02")]
    series = pd.DataFrame({"id": 1, "date": days, "code": ["biopsy", "surgery"]})
    labels = pd.DataFrame({"id": [1], "prediction_time": ["2031-05-02 06:00"], "label": [1]})
    with pytest.warns(UajaxWarning, match="left out 1 on the day of a prediction"):
        data = read(series, labels=labels)
    assert data.variables == ("biopsy",) and data.events.time[0] == pytest.approx(-6, abs=1e-3)


def test_a_date_beside_an_empty_time_of_day_is_a_date_alone(tmp_path):
    series = "id,date,time,code\n1,2031-05-01,00:00,biopsy\n1,2031-05-01,09:00,scan\n"
    labels = "id,prediction_time,label\n1,2031-05-01 12:00,1\n"
    with pytest.warns(UajaxWarning, match="left out 1 on the day of a prediction"):
        data = read_texts(tmp_path, series + "1,2031-05-01,,surgery\n", labels=labels)
    assert data.variables == ("biopsy", "scan") and not data.static


def test_a_prediction_time_beside_labels_at_each_step_is_refused(tmp_path):
    options = {"static": "id,prediction_time\n1,12\n", "labels": "id,hours,y\n1,2,0\n1,30,1\n"}
    with pytest.raises(UajaxError, match="a label at each step, so prediction_time cannot cut"):
        read_texts(tmp_path, SERIES, **options)


def test_a_date_alone_is_not_known_to_an_earlier_step_of_its_day(tmp_path):
    series, labels = "id,date,K\n1,2031-05-01,4\n", "id,time,y\n1,2031-05-01 06:00,0\n"
    data, told = with_warnings(read_texts, tmp_path, series, labels=labels, per_step=True)
    assert data.timed.time[0] < data.events.time[0] and "only a date" in told


def test_every_table_tells_whose_a_case_is():
    first = pd.DataFrame({"person_id": 5, "visit_id": [1], "time": 0, "K": 4})
    second = pd.DataFrame({"person_id": 5, "visit_id": [1, 2], "time": 0, "Mg": 1})
    for tables in ((first, second), (second, first), (first.drop(columns="person_id"), second)):
        assert read(*tables).subjects.tolist() == ["5", "5"]


@pytest.mark.parametrize(
    "other", ["Base\u00a0excess", "Base  excess", "Base excess\0", "Base excess\u200b"]
)
def test_invisible_differences_make_no_second_variable(tmp_path, other):
    series = f"id,time,variable,value\n1,0,Base excess,1\n2,0,{other},2\n"
    assert read_texts(tmp_path, series).variables == ("Base excess",)


def test_coded_results_are_categories(tmp_path):
    series = (
        "person_id,measurement_date,measurement_concept_id,value_as_number,value_as_concept_id\n"
        "1,2031-05-01,11,,501\n2,2031-05-01,11,,502\n3,2031-05-01,12,7,0\n"
    )
    found = [row[2:] for row in rows(read_texts(tmp_path, series))]
    assert found == [("11=concept 501", 1), ("11=concept 502", 1), ("12", 7)]


def test_ids_in_rs_exponent_form_are_whole_numbers(tmp_path):
    first = save(tmp_path, "a.csv", "id,time,K\n3e+05,0,4\n299999,0,4\n")
    data = read(first, save(tmp_path, "b.csv", "id,time,Mg\n300000,0,1\n"))
    assert data.ids.tolist() == ["299999", "300000"]


def test_a_categorical_column_of_numbers_holds_categories(tmp_path):
    modes = pd.Categorical([12, 3])
    frame = pd.DataFrame({"id": [1, 2], "time": 0, "mode": pd.Categorical([12.0, np.nan])})
    assert read(save(tmp_path, "a.parquet", frame.to_parquet())).variables == ("mode=12",)
    static = pd.DataFrame({"id": [1, 2], "ward": modes})
    data = read(pd.DataFrame({"id": [1, 2], "time": 0, "mode": modes}), static=static)
    assert data.variables == ("mode=12", "mode=3") and data.static["ward"].tolist() == ["12", "3"]
    arrays = from_arrays(np.ones((2, 1, 1)), static={"ward": modes})
    assert arrays.static["ward"].tolist() == ["12", "3"]


def test_a_dictionary_of_string_views_is_read():
    texts = pa.array(["dry", "moist"], pa.string_view())
    skin = pa.DictionaryArray.from_arrays(pa.array([1, None, 0], pa.uint32()), texts)
    data = read(pa.table({"id": [1, 1, 1], "time": [0, 1, 2], "skin": skin}))
    assert rows(data) == [("1", 0, "skin=moist", 1), ("1", 2, "skin=dry", 1)]


def test_the_index_of_a_filtered_frame_is_no_input(tmp_path):
    frame = pd.DataFrame({"id": 1, "time": range(5), "K": 4}).iloc[[0, 1, 4]]
    assert read(save(tmp_path, "a.parquet", frame.to_parquet())).variables == ("K",)


@pytest.mark.parametrize(
    ("name", "times", "options", "days"),
    [
        ("year", (2011, 2013), {}, 730.5),
        ("month", (0, 12), {}, 365.25),
        ("t", (0, 2), {"time_unit": "years"}, 730.5),
    ],
)
def test_years_and_months(tmp_path, name, times, options, days):
    series = "id,{},K\n1,{},4\n1,{},5\n".format(name, *times)
    assert read_texts(tmp_path, series, **options).events.time.tolist() == [0, days * 24]


def hourly(first, stray=None):
    series = pd.DataFrame({"id": np.repeat(range(30), 6), "hours": first + np.tile(range(6), 30)})
    labels = series if stray is None else pd.concat([series, series[:1].assign(hours=stray)])
    return read(series.assign(K=4), labels=labels.assign(label=0))


@pytest.mark.parametrize("stray", [-0.25, 0.4, -3000])
def test_a_stray_label_does_not_move_the_steps(stray):
    start, _, step = fit_clock(hourly(0, stray), None)
    assert (start, step) == (0, 1)


@pytest.mark.parametrize(("first", "start"), [(3, 0), (900, 900), (-900, -900)])
def test_the_window_and_the_steps_begin_near_the_data(first, start):
    data = hourly(first)
    assert fit_window(data, None) == (start, first + 5 - start)
    assert fit_clock(data, None)[0] == start


def test_the_window_of_the_plan_is_the_models(tmp_path):
    assert fit_window(read_texts(tmp_path, SERIES + "1,-5,4\n", window=12), None) == (0, 12)


def test_a_window_that_holds_nothing_is_refused(tmp_path):
    with pytest.raises(UajaxError, match=r"no value in the first 1 hours.*begin at 2"):
        read_texts(tmp_path, SERIES, window=1)
