"""Finding and reading the labels of tables."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.readings import LABELS, LONG, ROWS, WIDE, read_texts, rows
from uajax import UajaxError, UajaxWarning
from uajax.data import from_arrays

NAN = np.nan
INSIDE = "id,time,HR,died\n1,0,80,0\n1,1,81,0\n2,0,70,\n2,1,71,1\n"


def labels(*cells):
    return "stay_id,y\n" + "".join(f"{i},{c}\n" for i, c in zip((1, 2, 10), cells, strict=True))


@pytest.mark.parametrize(
    ("cells", "values", "classes"),
    [
        (["0", "1.0", "NA"], [0, 1, NAN], ()),
        (["No", "YES", "None"], [0, 1, NAN], ()),
        (["FALSE", "true", "1"], [0, 1, 1], ()),
        (["no", "yes", "Unknown"], [0, 1, NAN], ()),
        (["no", "1", ""], [0, 1, NAN], ()),
        (["Y", "N", "NULL"], [1, 0, NAN], ("N", "Y")),
        (["none", "severe", "mild"], [1, 2, 0], ("mild", "none", "severe")),
        (["-1.5", "2e3", ""], [-1.5, 2000, NAN], ()),
    ],
)
def test_kinds_of_label(tmp_path, cells, values, classes):
    data = read_texts(tmp_path, LONG, labels=labels(*cells))
    assert_array_equal(data.labels, values)
    assert data.classes == classes


@pytest.mark.parametrize(
    ("event", "other"),
    [
        ("Died", "Survived"),
        ("dead", "alive"),
        ("Expired", "Alive"),
        ("deceased", "living"),
        ("Non-survivor", "Survivor"),
        ("nonsurvivor", "survivor"),
        ("did not survive", "survived"),
        ("AKI", "no AKI"),
        ("case", "control"),
        ("abnormal", "normal"),
        ("relapse", "relapse-free"),
        ("Death in hospital", "Discharged home"),
        ("+", "-"),
    ],
)
def test_the_event_is_the_positive_class_in_this_and_later_data(tmp_path, event, other):
    data = read_texts(tmp_path, LONG, labels=labels(event, other, event))
    assert data.labels.tolist() == [1, 0, 1] and data.classes == (other, event)
    for word, number in ((event.upper(), 1), (other, 0)):
        later = read_texts(tmp_path, LONG, labels=labels(word, word, word), like=data.reading)
        assert later.labels.tolist() == [number] * 3 and later.classes == data.classes
    assert from_arrays(np.ones((2, 1, 1)), [event, other]).labels.tolist() == [1, 0]


@pytest.mark.parametrize("pair", [("A", "B"), ("home", "alive"), ("responder", "refractory")])
def test_words_that_do_not_settle_the_positive_class_are_asked_about(tmp_path, pair):
    text = labels(*pair, pair[0])
    with pytest.raises(UajaxError, match=r"name the one that is the event.*--event"):
        read_texts(tmp_path, LONG, labels=text)
    for event, expected in zip(pair, ([1, 0, 1], [0, 1, 0]), strict=True):
        data = read_texts(tmp_path, LONG, labels=text, event=event)
        later = read_texts(tmp_path, LONG, labels=text, like=data.reading)
        assert data.labels.tolist() == later.labels.tolist() == expected


def test_the_lower_of_two_numbers_may_be_the_event(tmp_path):
    data = read_texts(tmp_path, LONG, labels=labels(1, 2, 2), event=1)
    later = read_texts(tmp_path, LONG, labels=labels(2, 2, 2), like=data.reading)
    assert data.labels.tolist() == [1, 0, 0] and later.labels.tolist() == [0, 0, 0]
    with pytest.raises(UajaxError, match="--event chooses between two"):
        read_texts(tmp_path, LONG, labels=labels(1, 2, 3), event=1)


def test_a_stored_plan_keeps_its_positive_class(tmp_path):
    like = {"version": 1, "options": {"task": "y"}, "label": {"classes": ["died", "survived"]}}
    data = read_texts(tmp_path, LONG, labels=labels("died", "survived", "died"), like=like)
    assert data.classes == ("died", "survived") and data.labels.tolist() == [0, 1, 0]


def test_several_labels_with_some_missing(tmp_path):
    text = "stay_id,aki,note,sepsis\n1,1,x,\n2,,x,NA\n10,no,x,yes\n"
    data = read_texts(tmp_path, LONG, labels=text, task=["sepsis", "aki"])
    assert_array_equal(data.labels, [[NAN, 1], [NAN, NAN], [1, 0]])
    assert data.label_names == ("sepsis", "aki") and not data.static
    assert_array_equal(
        read_texts(tmp_path, WIDE, labels=text, like=data.reading).labels, data.labels
    )
    with pytest.warns(UajaxWarning, match=r"left out 1 of 3 cases .*\(2\)"):
        assert data.labelled()[0].ids.tolist() == ["1", "10"]


def test_a_label_among_the_inputs_is_never_an_input(tmp_path):
    data = read_texts(tmp_path, INSIDE, task="Died")
    assert data.variables == ("HR",) and data.labels.tolist() == [0, 1]
    unlabelled = read_texts(tmp_path, INSIDE, labels=False, like=data.reading)
    assert unlabelled.variables == ("HR",) and unlabelled.labels is None
    data = read_texts(tmp_path, LONG, static="stay_id,age,outcome\n1,5,0\n2,6,1\n10,7,1\n")
    assert list(data.static) == ["age"] and data.labels.tolist() == [0, 1, 1]
    with pytest.warns(UajaxWarning, match="left out died, since a label is never an input"):
        assert read_texts(tmp_path, INSIDE, labels="id,died\n1,1\n").variables == ("HR",)


def test_labels_for_each_step(tmp_path):
    own = read_texts(tmp_path, LONG, labels="stay_id,time,y\n2,24,1\n1,2,1\n1,0,0\n1,0,0\n")
    assert [column.tolist() for column in own.timed] == [[0, 0, 1], [0, 2, 24], [0, 1, 1]]
    one = read_texts(tmp_path, LONG, labels="stay_id,time,y\n2,24,1\n", like=own.reading)
    assert one.timed.time.tolist() == [24] and one.labels is None
    inside = read_texts(tmp_path, INSIDE, task="died", per_step=True)
    assert_array_equal(inside.timed, [[0, 0, 1, 1], [0, 1, 0, 1], [0, 0, NAN, 1]])


def test_a_date_beside_one_label_for_each_case_does_not_make_it_timed(tmp_path):
    text = "stay_id,date,died\n1,2024-01-31,0\n2,2024-02-01,1\n"
    with pytest.warns(UajaxWarning, match="so date is not used; give --per-case"):
        assert_array_equal(read_texts(tmp_path, LONG, labels=text).labels, [0, 1, NAN])
    assert read_texts(tmp_path, LONG, labels=text, per_step=False).timed is None


def test_prediction_times_make_cases_that_see_nothing_later(tmp_path):
    data = read_texts(tmp_path, LONG, labels="stay_id,prediction_time,y\n1,0.5,0\n1,3,1\n")
    assert data.ids.tolist() == ["1@0.5", "1@3"] and data.subjects.tolist() == ["1", "1"]
    assert rows(data)[:2] == [("1@0.5", -0.5, "HR", 80), ("1@0.5", 0, "Temp", 36.6)]
    assert len(rows(data)) == 5 and data.labels.tolist() == [0, 1]


def test_ids_that_lost_their_zeros_are_matched(tmp_path):
    data = read_texts(tmp_path, LONG.replace("\n1,", "\n001,"), labels=LABELS.replace("2,", "2.0,"))
    assert data.ids.tolist() == ["001", "2", "10"] and data.labels[:2].tolist() == [0, 1]
    with pytest.raises(UajaxError, match=r"2 ids differ only in zeros .*\(01, 1\)"):
        read_texts(tmp_path, LONG + "01,0,HR,1\n")
    assert rows(read_texts(tmp_path, LONG + "01,0,HR,1\n", case_sensitive=True))[1:] == ROWS


@pytest.mark.parametrize(
    ("series", "options", "message"),
    [
        (
            LONG,
            {"labels": LABELS + "1,1\n"},
            "labels.csv, line 5: case 1 has conflicting .*keep one",
        ),
        (LONG, {"labels": "stay_id,time,y\n1,0,0\n1,0,1\n"}, "line 3: .*conflicting labels at one"),
        (INSIDE + "1,2,82,1\n", {"task": "died"}, "series.csv, line 6: .*give --per-step"),
        (LONG, {"labels": labels(0, 1, "maybe")}, "line 4: y is 'maybe'; write a number"),
        (LONG, {"labels": "stay_id,a,b\n1,0,1\n"}, "unclear which .*--task among a, b; --task A,B"),
        (
            LONG,
            {"labels": LABELS, "task": "dead"},
            "has no column dead; choose with --task among died",
        ),
        (LONG, {"labels": LABELS, "task": "died,aki"}, "has no column aki"),
        (LONG, {"labels": LABELS, "per_step": True}, "found no time column .*leave out --per-step"),
        (LONG, {"labels": "who,y\n1,0\n"}, "labels.csv: found no id column"),
        (LONG, {"task": "died"}, "has no column died; .*--labels"),
    ],
)
def test_unclear_labels_are_refused(tmp_path, series, options, message):
    with pytest.raises(UajaxError, match=message):
        read_texts(tmp_path, series, **options)
