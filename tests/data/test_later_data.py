"""Data that is read or prepared after the training data must mean what that did."""

import numpy as np
import pytest

from tests.helpers import TINY
from tests.readings import read_texts, with_warnings
from uajax import UajaxError, UajaxWarning
from uajax.data import Preprocessor, from_arrays, read
from uajax.runs.defaults import settle
from uajax.runs.outcomes.multiclass import Multiclass
from uajax.runs.outcomes.multilabel import Multilabel
from uajax.runs.preparing import prepare
from uajax.runs.splitting import training_parts

SERIES = "id,{},HR\n1,0,80\n1,60,90\n1,3000,99\n"
CUT = "id,prediction_time,label\n1,1440,1\n"
TWO = "id,time,HR\n1,0,80\n2,0,90\n"
X = np.random.default_rng(0).normal(size=(60, 2, 3))


def preprocessor(data):
    return Preprocessor.fit(data, steps=2, channels=("last",), ranks=False, static=True)


@pytest.mark.parametrize("classes", [(-2, -1, 0), (5, 10), tuple(range(1, 11))])
def test_a_validation_set_keeps_the_numbering_of_classes(classes):
    y = np.resize(classes, 60)
    data = from_arrays(X, y)
    job = prepare(
        data.take(slice(40)), settle(TINY.changed(sigma_weight=0), data), data.take(slice(40, 60))
    )
    assert [job.outcome.names[int(k)] for k in job.labels] == [str(label) for label in y]


def test_a_prediction_time_has_the_unit_of_the_series(tmp_path):
    first = read_texts(tmp_path, SERIES.format("time"), labels=CUT, time_unit="minutes")
    later = read_texts(tmp_path, SERIES.format("timestamp"), labels=CUT, like=first.reading)
    with pytest.warns(UajaxWarning, match="prediction_time is read as minutes, like the series"):
        named = read_texts(tmp_path, SERIES.format("minutes"), labels=CUT)
    for data in (first, later, named):
        assert data.events.time.tolist() == [-24, -23]


def test_without_prediction_times_later_cases_end_at_their_last_event(tmp_path):
    first = read_texts(tmp_path, SERIES.format("time"), labels=CUT)
    with pytest.warns(UajaxWarning, match="predicted at its last event"):
        later = read_texts(tmp_path, SERIES.format("time"), labels=False, like=first.reading)
    assert later.events.time.tolist() == [-3000, -2940, 0]
    with pytest.raises(UajaxError, match="no value lies in the model's window"):
        preprocessor(read_texts(tmp_path, SERIES.format("time")))(first)


def test_a_label_among_a_long_tables_rows_is_no_input(tmp_path):
    series = "id,time,variable,value\n1,0,HR,80\n1,1,Sepsis,1\n"
    with pytest.warns(UajaxWarning, match="left out Sepsis, since a label is never an input"):
        data = read_texts(tmp_path, series, labels="id,sepsis\n1,1\n")
    assert data.variables == ("HR",) and data.events.value.tolist() == [80]


def test_a_split_validation_file_keeps_its_test_part_and_unplaced_cases_are_counted(tmp_path):
    parts = {"train": slice(30), "val": slice(30, 40), "test": slice(40, 60)}
    np.savez(tmp_path / "split.npz", **{f"x_{name}": X[rows] for name, rows in parts.items()})
    np.savez(tmp_path / "plain.npz", x=X[:7])
    split, plain = (read(tmp_path / f"{name}.npz", labels=False) for name in ("split", "plain"))
    assert len(training_parts(plain, split)[1]) == 10
    both = read(tmp_path / "split.npz", tmp_path / "plain.npz", labels=False)
    with pytest.warns(UajaxWarning, match="left out 7 cases that are in no part"):
        training_parts(both, None)


def test_one_subject_in_two_spellings_is_reported(tmp_path):
    series = "stay_id,subject_id,time,HR\n1,007,0,80\n2,7,0,90\n"
    with pytest.raises(UajaxError, match="--case-sensitive if they are separate subjects"):
        read_texts(tmp_path, series)
    assert read_texts(tmp_path, series, case_sensitive=True).subjects.tolist() == ["007", "7"]


def test_a_later_table_may_lack_one_of_several_labels(tmp_path):
    like = read_texts(tmp_path, TWO, labels="id,a,b\n1,0,1\n2,1,0\n", task="a,b").reading
    later = read_texts(tmp_path, TWO, labels="id,b\n1,1\n2,0\n", like=like)
    with pytest.warns(UajaxWarning, match="has no label a"):
        labels = Multilabel(("a", "b")).recode(later).labels
    np.testing.assert_array_equal(labels, [[np.nan, 1], [np.nan, 0]])


@pytest.mark.parametrize("words", [("yes", "no"), ("none", "none")])
def test_classes_stay_classes_whichever_a_later_file_holds(tmp_path, words):
    first, _ = with_warnings(read_texts, tmp_path, TWO, labels="id,grade\n1,maybe\n2,yes\n")
    labels = "id,grade\n1,{}\n2,{}\n".format(*words)
    later = read_texts(tmp_path, TWO, labels=labels, like=first.reading)
    outcome = Multiclass(("maybe", "no", "none", "yes"))
    assert tuple(outcome.names[int(k)] for k in outcome.recode(later).labels) == words


def test_fewer_unnamed_columns_are_refused_and_extra_static_inputs_reported(tmp_path):
    with pytest.raises(UajaxError, match="2 unnamed variables"):
        preprocessor(from_arrays(X))(from_arrays(X[:3, :, :2]))
    series = TWO + "2,1,85\n"
    fitted = preprocessor(read_texts(tmp_path, series, static="id,age\n1,50\n2,60\n"))
    with pytest.warns(UajaxWarning, match="left out the static height"):
        fitted(read_texts(tmp_path, series, static="id,age,height\n1,50,170\n2,60,180\n"))
