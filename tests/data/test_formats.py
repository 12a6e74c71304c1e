"""The same cases in different formats, and several sources as one dataset."""

import io
import json
from dataclasses import replace

import meds
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from tests.readings import LABELS, LONG, STATIC, WIDE, assert_is_the_cohort, read_texts, rows, save
from uajax import UajaxError, UajaxWarning
from uajax.data import from_arrays, read
from uajax.data.dataset import concatenate


@pytest.fixture
def yaib(tmp_path):
    texts = {"dyn": WIDE, "sta": STATIC, "outc": LABELS.replace("died", "label")}
    frames = {name: pd.read_csv(io.StringIO(text)) for name, text in texts.items()}
    frames["dyn"]["time"] = pd.to_timedelta(frames["dyn"]["time"], unit="h")
    for name, frame in frames.items():
        save(tmp_path, f"mortality24/demo/{name}.parquet", frame.to_parquet())
    return tmp_path / "mortality24/demo"


def test_a_yaib_folder(yaib):
    data = read(yaib)
    assert_is_the_cohort(data)
    assert data.task == "mortality24" and read(yaib, labels=False).labels is None
    assert read(yaib, task="mortality24").fingerprint() == data.fingerprint()
    with pytest.raises(UajaxError, match=r"holds YAIB cohorts; name one, such as .*demo"):
        read(yaib.parent)
    (yaib / "sta.parquet").unlink()
    with pytest.warns(UajaxWarning, match="has no sta table"):
        assert not read(yaib).static


@pytest.mark.parametrize(
    ("task", "stays", "per_step"),
    [("mortality24", 99, 0), ("kidney_function", 69, 0), ("sepsis", 115, 1), ("los", 132, 1)],
)
def test_the_real_yaib_cohorts(physionet, task, stays, per_step):
    folder = physionet.parent / "yaib" / task / "mimic_demo"
    data, dyn = read(folder), pd.read_parquet(folder / "dyn.parquet")
    assert (len(data), data.task, data.timed is not None) == (stays, task, per_step)
    assert len(data.events.value) == dyn.drop(columns=["stay_id", "time"]).count().sum()
    labels = pd.read_parquet(folder / "outc.parquet").sort_values("stay_id", kind="stable").label
    assert_array_equal(data.labelled()[1], labels.astype(float))


def test_like_carries_over_between_formats(tmp_path, yaib):
    table = read_texts(tmp_path, LONG, static=STATIC, labels=LABELS)
    assert_is_the_cohort(read(yaib, like=json.loads(json.dumps(table.reading))))
    like = read(yaib).reading
    assert_is_the_cohort(read_texts(tmp_path, LONG, static=STATIC, labels=LABELS, like=like))


def test_a_table_read_like_physionet_has_its_categories(tmp_path, files):
    like = read(files / "set-b").reading
    data = read_texts(tmp_path, "id,time,HR\n1,0,80\n", static="id,ICUType\n1,2\n", like=like)
    assert data.static["ICUType"].tolist() == ["2"]


def test_options_for_tables_are_not_dropped_in_silence(files):
    with pytest.warns(UajaxWarning, match="is not a table, so time_unit has no effect"):
        data = read(files / "set-b", time_unit="days", ignore="HR,Age")
    assert not {"HR", "Age"} & {*data.variables, *data.static}


def test_sources_of_two_formats_are_one_dataset(tmp_path, yaib):
    other = save(tmp_path, "more.csv", "id,time,pH,HR,label\n3,1,7.5,99,1\n")
    data = read(yaib, other)
    assert rows(data) == [*rows(read(yaib)), ("3", 1, "HR", 99), ("3", 1, "pH", 7.5)]
    assert data.static["sex"].tolist() == ["F", "M", "", ""]
    assert_array_equal(data.labels, [0, 1, np.nan, 1])
    with pytest.raises(UajaxError, match="3 ids occur twice"):
        read(yaib, yaib)


def one_case(name, y=None, **options):
    return from_arrays(np.ones((1, 2, 1)), y, ids=[name], **options)


def test_concatenate_matches_classes_by_name_and_keeps_parts_and_steps():
    tested = replace(one_case("b", ["home"]), parts=np.array(["test"]))
    data = concatenate([one_case("a", ["ward"]), tested, one_case("c")])
    assert data.classes == ("home", "ward") and data.parts.tolist() == ["", "test", ""]
    assert_array_equal(data.labels, [1, 0, np.nan])
    timed = concatenate([one_case("a", [[0, 1]]), one_case("b"), one_case("c", [[1, 1]])]).timed
    assert_array_equal(timed, [[0, 0, 2, 2], [0, 1, 0, 1], [0, 1, 1, 1]])
    several = concatenate([one_case("a"), one_case("b", [[0, 1, 1]])])
    assert_array_equal(several.labels, [[np.nan] * 3, [0, 1, 1]])


def test_concatenate_refuses_what_does_not_match():
    with pytest.raises(UajaxError, match="labels are of different kinds"):
        concatenate([one_case("a", [1]), one_case("b", [[0, 1]])])
    with pytest.raises(UajaxError, match="sex is text in one and numbers in another"):
        concatenate([one_case("a", static={"sex": ["F"]}), one_case("b", static={"sex": [1]})])


@pytest.fixture(scope="module")
def set_a(physionet):
    """The native reading, and its measurements as a long table in the records' own order."""
    data = read(physionet / "set-a.tar.gz")
    case, time, variable, value = data.events
    return data, pa.table(
        {
            "id": data.ids.astype(int)[case],
            "minutes": np.round(time * 60).astype(int),
            "variable": pa.array(data.variables).take(variable),
            "value": value,
        }
    )


def assert_same_series(data, native, *, end=0, dtype=float):
    def canonical(own, shift):
        case, time, variable, value = own.events
        subject = np.searchsorted(native.ids, own.subject_ids)[case]
        key = (subject * 2881 + np.round((time + shift) * 60)) * 37 + variable
        return np.sort(key + 1j * value.astype(dtype))

    assert data.variables == native.variables
    assert_array_equal(canonical(data, end), canonical(native, 0))
    assert_array_equal(data.labels, native.labels[np.isin(native.ids, data.subject_ids)])


# Three stays have no measurement, and so no row in a table of measurements.
@pytest.mark.filterwarnings("ignore:.*left out 3 rows whose RecordID has no series")
@pytest.mark.parametrize("form", ["long.csv", "wide.parquet"])
def test_set_a_as_a_table_equals_the_native_reading(tmp_path, physionet, set_a, form):
    native, long = set_a
    if form == "long.csv":
        pyarrow.csv.write_csv(long, tmp_path / form)
    else:
        frame = long.to_pandas()
        frame["repeat"] = frame.groupby(["id", "minutes", "variable"]).cumcount()
        wide = frame.pivot(index=["id", "minutes", "repeat"], columns="variable", values="value")
        wide.droplevel("repeat").to_parquet(tmp_path / form)
    data = read(tmp_path / form, labels=physionet / "Outcomes-a.txt", task="In-hospital_death")
    assert_same_series(data, native)


def test_set_a_as_meds_equals_the_native_reading(tmp_path, set_a):
    native, long = set_a
    start, ids = np.datetime64("2012-01-01T00:00", "us"), native.ids.astype(int)
    events = {
        "subject_id": long["id"],
        "time": start + long["minutes"].to_numpy().astype("m8[m]"),
        "code": long["variable"],
        "numeric_value": long["value"].cast(pa.float32()),
    }
    end = np.full(len(ids), start + np.timedelta64(48, "h"))
    labels = {"subject_id": ids, "prediction_time": end, "boolean_value": native.labels == 1}
    (tmp_path / "data").mkdir()
    pq.write_table(meds.DataSchema.align(pa.table(events)), tmp_path / "data/0.parquet")
    with pytest.warns(UajaxWarning, match="left out 3 rows whose subject_id has no series"):
        data = read(tmp_path, labels=meds.LabelSchema.align(pa.table(labels)))
    assert_same_series(data, native, end=48, dtype=np.float32)
