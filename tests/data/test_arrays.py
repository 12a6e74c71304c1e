"""Arrays in memory, as NPZ and in the layout of the paper's code."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

from tests.readings import rows, save
from uajax import UajaxError, UajaxWarning
from uajax.data import from_arrays, read

NAN = np.nan
X = np.arange(12.0).reshape(2, 3, 2)


def npz(folder, **named):
    np.savez(folder / "data.npz", **named)
    return folder / "data.npz"


def paper_layout(folder, task=1):
    for number, part in enumerate(("train", "val", "eval")):
        np.save(folder / f"{task}_{part}_x.npy", X + 100 * number)
        np.save(folder / f"{task}_{part}_y.npy", [[0], [task]])
    return folder


def test_an_npz_with_names_times_and_subjects(tmp_path):
    x = [[[1, NAN], [NAN, 2]], [[NAN, NAN], [3, NAN]]]
    names = {"variables": ["HR", "pH"], "ids": ["007", "b"], "subjects": [5, 5]}
    data = read(npz(tmp_path, X=x, y=[True, False], times=[0, 0.5], **names))
    assert rows(data) == [("007", 0, "HR", 1), ("007", 0.5, "pH", 2), ("b", 0.5, "HR", 3)]
    assert data.labels.tolist() == [1, 0] and data.subjects.tolist() == ["5", "5"]
    assert read(tmp_path / "data.npz", labels=False).labels is None
    assert rows(read(tmp_path / "data.npz", ignore="HR")) == [("007", 0.5, "pH", 2)]


def test_the_papers_layout(tmp_path):
    data = read(paper_layout(tmp_path))
    assert data.parts.tolist() == [*2 * ["train"], *2 * ["validation"], *2 * ["test"]]
    assert data.labels.tolist() == [0, 1] * 3 and len(set(data.subject_ids)) == 6
    assert_array_equal(data.part("test").events.value, X.ravel() + 200)
    with pytest.raises(UajaxError, match="choose with --task among 1, 2"):
        read(paper_layout(tmp_path, task=2))
    assert read(tmp_path, like=data.reading).fingerprint() == data.fingerprint()
    assert read(tmp_path, task="2").labels.tolist() == [0, 2] * 3


def test_parts_named_as_in_scikit_learn(tmp_path):
    data = read(npz(tmp_path, X_test=X[:1], X_train=X, y_train=[0, 1]))
    assert data.parts.tolist() == ["train", "train", "test"]
    assert_array_equal(data.labels, [0, 1, NAN])


@pytest.mark.parametrize("name", ["mask", "y_test"])
def test_arrays_that_are_not_used_are_counted(tmp_path, name):
    with pytest.warns(UajaxWarning, match=rf"left out 1 arrays .*\({name}\)"):
        assert len(read(npz(tmp_path, x=X, **{name: [0, 1]}))) == 2


def test_shapes_and_types_of_labels():
    several = from_arrays(X, [[1, NAN], [0, 1]])
    assert several.label_names == ("y00", "y01") and np.isnan(several.labels[0, 1])
    steps = [[0, 1, NAN], [NAN, NAN, 1]]
    assert_array_equal(from_arrays(X, steps).timed, [[0, 0, 1], [0, 1, 2], [0, 1, 1]])
    assert_array_equal(from_arrays(X, steps, per_step=False).labels, steps)
    assert from_arrays(X, np.zeros((2, 3, 4))).timed.value.shape == (6, 4)
    text = from_arrays(X, np.array(["ward", None]), static={"sex": np.array(["F", NAN], object)})
    assert text.classes == ("ward",) and text.static["sex"].tolist() == ["F", ""]
    assert_array_equal(text.labels, [0, NAN])


def test_a_masked_value_is_missing():
    assert from_arrays(np.ma.masked_greater(X, 1)).events.value.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X[0], {}, r"x has shape \(3, 2\); give \[cases, steps, variables\]"),
        ([[[1.0]], [[1.0], [2.0]]], {}, "pad short cases with NaN"),
        (np.where(X == 7, np.inf, X), {}, r"x\[1, 0, 1\] is infinite"),
        (X, {"y": [0, 1, 1]}, r"y has shape \(3,\); give \[2\]"),
        (X, {"y": [["a", "b"], ["c", "d"]]}, "several labels must each be 0 or 1"),
        (X, {"times": [0, 1]}, "times must be 3 numbers"),
        (X, {"ids": [1, 1]}, "some ids occur twice"),
        (X, {"variables": ["HR"]}, "give 2 values"),
    ],
)
def test_bad_arrays_are_refused(x, options, message):
    with pytest.raises(UajaxError, match=message):
        from_arrays(x, **options)


def test_bad_files_are_refused_and_objects_never_loaded(tmp_path):
    with pytest.raises(UajaxError, match="holds Python objects, which are never loaded"):
        read(npz(tmp_path, x=np.array([{}, []], object)))
    with pytest.raises(UajaxError, match=r"cut\.npz: is damaged"):
        read(save(tmp_path, "cut.npz", npz(tmp_path, x=X).read_bytes()[:-30]))
    with pytest.raises(UajaxError, match="has no array named x"):
        read(npz(tmp_path, inputs=X))
    with pytest.raises(UajaxError, match="parts differ in their number of variables"):
        read(npz(tmp_path, x_train=X, x_test=X[..., :1]))


@settings(max_examples=25)
@given(arrays("f4", array_shapes(min_dims=3, max_dims=3), elements=st.sampled_from([NAN, 0, -1.5])))
def test_saved_arrays_read_back(x):
    with tempfile.TemporaryDirectory() as folder:
        case, time, variable, value = read(npz(Path(folder), x=x)).events
    again = np.full(x.shape, NAN)
    again[case, time.astype(int), variable] = value
    assert_array_equal(again, x)
