"""Known errors, and what later data may add to a run's plan: names, units and lists."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.readings import LONG, ROWS, STATIC, WIDE, read_texts, rows, with_warnings
from uajax import UajaxError
from uajax.data import Events, from_arrays, read, shards
from uajax.data.dataset import concatenate

ERRORS = """id,time,variable,value,se
2,1,g,17.5,0.25
1,3,r,16,
1,0,g,17,0.5
1,2,flag,red,9
"""


def errors(data):
    case, time, _, _ = data.events
    return {(data.ids[c], t): e for c, t, e in zip(case, time, data.events.error, strict=True)}


def test_a_stated_error_stays_with_its_reading_and_is_no_input(tmp_path):
    data = read_texts(tmp_path, ERRORS, error_column="se")
    expected = {("1", 0): 0.5, ("1", 2): np.nan, ("1", 3): np.nan, ("2", 1): 0.25}
    assert data.variables == ("flag=red", "g", "r")
    later = read_texts(tmp_path, ERRORS, like=data.reading)
    for same in (data, later, data.take([1, 0]), concatenate(list(data.blocks(1)))):
        np.testing.assert_equal(errors(same), expected)
    plain = read_texts(tmp_path, ERRORS, ignore="se")
    assert plain.events.error is None and plain.fingerprint() != data.fingerprint()
    np.testing.assert_equal(
        concatenate([plain.take([0]), data.take([1])]).events.error[-2:], [np.nan, 0.25]
    )
    labels = "id,prediction_time,label\n1,1,0\n2,2,1\n"
    assert read_texts(tmp_path, ERRORS, error_column="se", labels=labels).events.error.tolist() == [
        0.5,
        0.25,
    ]


def test_errors_are_read_in_shards(tmp_path):
    frame = pd.DataFrame({"id": [1, 2], "time": 0, "variable": "g", "value": 3.0, "se": [0.5, 2]})
    frame.to_parquet(tmp_path / "0.parquet")
    assert shards(tmp_path, error_column="se").cases.events.error.tolist() == [0.5, 2]


@pytest.mark.parametrize(
    ("content", "column", "message"),
    [
        (ERRORS.replace("0.5", "-0.5"), "se", "line 4: se is '-0.5'; a standard error is at least"),
        (ERRORS.replace("0.5", "big"), "se", "line 4: 'big' is not a usable number"),
        (WIDE, "Temp", "since Temp is of a long table"),
    ],
)
def test_unusable_errors_are_refused(tmp_path, content, column, message):
    with pytest.raises(UajaxError, match=message):
        read_texts(tmp_path, content, error_column=column)


def test_arrays_take_errors():
    x = [[[1, np.nan], [2, 3]]]
    assert from_arrays(x, errors=[[[0.1, 9], [0.2, 0.3]]]).events.error.tolist() == [0.1, 0.2, 0.3]
    assert from_arrays(x, errors=[1, 2]).events.error.tolist() == [1, 1, 2]
    assert Events(*from_arrays(x, errors=1).events).error is None
    for wrong, message in (([1, 2, 3], "errors has shape"), (-1, "at least 0")):
        with pytest.raises(UajaxError, match=message):
            from_arrays(x, errors=wrong)


@pytest.mark.parametrize("layout", [LONG, WIDE])
def test_later_data_is_renamed_and_converted(tmp_path, layout):
    like = read_texts(tmp_path, layout, static=STATIC, keep="HR,Temp").reading
    changed = layout.replace("HR", "Pulse").replace("36.6", "97.88").replace("38.25", "100.85")
    static = STATIC.replace("age", "months").replace("54.5", "654").replace("71", "852")
    data = read_texts(
        tmp_path,
        changed,
        static=static,
        like=like,
        rename="pulse=HR,months=age",
        convert={"Temp": f"{5 / 9}{-160 / 9}", "months": 1 / 12},
    )
    assert [row[:3] for row in rows(data)] == [row[:3] for row in ROWS]
    np.testing.assert_allclose([row[3] for row in rows(data)], [row[3] for row in ROWS])
    np.testing.assert_allclose(data.static["age"], [54.5, np.nan, 71])


def test_arrays_are_renamed_and_converted_with_their_errors(tmp_path):
    np.savez(tmp_path / "a.npz", x=[[[1.0, 2.0]]], errors=[0.5, 1], variables=["a", "b"])
    data = read(tmp_path / "a.npz", rename="a=b", convert="b=-2+1")
    assert data.variables == ("b",) and data.events.value.tolist() == [-1, -3]
    assert data.events.error.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename": "HR"}, "write OLD=NEW"),
        ({"rename": "Puls=HR"}, "has no Puls; check the spelling in --rename"),
        ({"convert": "HR=0"}, "give a factor"),
        ({"convert": "HR=twice"}, "give a factor"),
        ({"convert": "BUN=2"}, "has no BUN; check the spelling in --convert"),
        ({"missing": "Puls=-1"}, "has no Puls; check the spelling in --missing"),
        ({"keep": "Puls"}, "has no Puls; check the spelling in --keep"),
    ],
)
def test_a_remedy_that_would_do_nothing_is_refused(tmp_path, options, message):
    with pytest.raises(UajaxError, match=message):
        read_texts(tmp_path, LONG, **options)


def test_a_later_list_adds_to_the_saved_one(tmp_path):
    table = "id,time,a,b,c,d\n1,0,1,2,3,4\n1,1,1,2,77,88\n"
    like = read_texts(tmp_path, table, ignore="a", missing="77", convert="c=2").reading
    data = read_texts(tmp_path, table, like=like, ignore="b", missing="88", convert="d=10")
    assert rows(data) == [("1", 0, "c", 6), ("1", 0, "d", 40)]
    assert rows(read_texts(tmp_path, table, like=data.reading, convert="c=1"))[0][3] == 3


def test_a_variable_that_is_gone_may_be_ignored(tmp_path):
    like = read_texts(tmp_path, LONG).reading
    later = read_texts(
        tmp_path, "stay_id,time,variable,value\n1,0,HR,8\n", like=like, ignore="Temp"
    )
    assert later.reading["options"]["ignore"] == ["Temp"]


def test_later_short_cases_are_kept_with_their_reason(tmp_path):
    labels = "stay_id,died\n1,0\n2,1\n10,0\n"
    first, _ = with_warnings(read_texts, tmp_path, LONG, labels=labels, min_stay=2)
    assert first.ids.tolist() == ["1", "2"] and first.unanswered is None
    later = read_texts(tmp_path, LONG, labels=labels, like=first.reading)
    assert later.unanswered.tolist() == ["", "", "it lasts under 2 hours (--min-stay)"]
    (judged, _), told = with_warnings(later.labelled)
    assert judged.ids.tolist() == ["1", "2"] and "can have no answer (10)" in told


def test_a_case_with_no_prediction_time_is_kept_for_prediction(tmp_path):
    static = "stay_id,prediction_time\n1,1\n2,\n10,3\n"
    like = with_warnings(read_texts, tmp_path, LONG, static=static)[0].reading
    data = read_texts(tmp_path, LONG, static=static, labels=False, like=like)
    assert data.ids.tolist() == ["1@1", "2", "10@3"] and 1 not in data.events.case
    assert data.unanswered.tolist() == ["", "it has no prediction time", ""]


def test_a_case_that_ended_before_the_landmark_is_kept_for_prediction(tmp_path):
    (tmp_path / "labels.csv").write_text("stay_id,died,hours\n1,0,50\n2,1,40\n10,1,1\n")
    files = {"data": ["series.csv"], "labels": ["labels.csv"]}
    options = {"labels": tmp_path / "labels.csv", "task": "died", "duration": "hours"}
    first, _ = with_warnings(read_texts, tmp_path, LONG, landmark=5, **options)
    (tmp_path / "study.json").write_text(json.dumps({"files": files, **first.reading}))
    data = read(tmp_path / "study.json", labels=False)
    assert first.ids.tolist() == ["1", "2"] and data.ids.tolist() == ["1", "2", "10"]
    assert [bool(reason) for reason in data.unanswered] == [False, False, True]
    labelled = read(tmp_path / "study.json", keeps_all=True)  # as predict --with-labels does
    np.testing.assert_array_equal(labelled.labels, [0, 1, np.nan])
