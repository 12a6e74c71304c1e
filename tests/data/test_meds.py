"""MEDS 0.4. Every file is first checked against the `meds` package's own schemas."""

from datetime import datetime, timedelta

import meds
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.readings import read_texts, rows
from uajax import UajaxError, UajaxWarning
from uajax.data import read
from uajax.data.tables import cutting
from uajax.runs.outcomes.choosing import outcome_type


def at(hours):
    return None if hours is None else datetime(2024, 1, 31) + timedelta(hours=hours)


def checked(schema, names, records):
    table = pa.table(dict(zip(names, map(list, zip(*records, strict=True)), strict=True)))
    table = schema.align(table)
    schema.validate(table)
    return table


def events(records):
    names = ["subject_id", "time", "code", "numeric_value"]
    return checked(meds.DataSchema, names, [(s, at(t), c, v) for s, t, c, v in records])


def labels(records, column="boolean_value"):
    names = ["subject_id", "prediction_time", column]
    return checked(meds.LabelSchema, names, [(s, at(t), y) for s, t, y in records])


def write(file, table):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, file)
    return file


@pytest.fixture
def root(tmp_path):
    shards = {
        "train/0": [
            (1, None, "SEX//F", None),
            (1, None, "HEIGHT", 170.0),
            (1, -50 * 365.25 * 24, meds.birth_code, None),
            (1, 0, "HR", 80.0),
            (1, 2, "ICD//I10", None),
            (1, 2 + 1 / 3.6e9, "HR", 90.0),
            (1, 9, meds.death_code, None),
        ],
        "tuning/0": [(2, None, "SEX//M", None), (2, 1, "HR", 70.0)],
        "held_out/0": [(3, 5, "HR", 60.0)],
    }
    for name, records in shards.items():
        write(tmp_path / meds.data_subdirectory / f"{name}.parquet", events(records))
    splits = [(1, meds.train_split), (2, meds.tuning_split), (3, meds.held_out_split)]
    table = checked(meds.SubjectSplitSchema, ["subject_id", "split"], splits)
    write(tmp_path / meds.subject_splits_filepath, table)
    write(tmp_path / "labels/death/train/0.parquet", labels([(1, 2, False), (1, 8, True)]))
    write(tmp_path / "labels/death/held_out/0.parquet", labels([(2, 1, False), (3, 4, True)]))
    return tmp_path


def test_a_case_for_each_prediction_time(root):
    data = read(root)
    assert data.ids.tolist() == [
        f"{subject}@2024-01-31T0{hour}:00:00" for subject, hour in ((1, 2), (1, 8), (2, 1), (3, 4))
    ]
    assert data.subjects.tolist() == ["1", "1", "2", "3"] and data.labels.tolist() == [0, 1, 0, 1]
    assert data.parts.tolist() == ["train", "train", "validation", "test"] and data.task == "death"
    assert data.part("test").subjects.tolist() == ["3"]


def test_events_at_a_prediction_time_are_used_and_those_a_microsecond_later_are_not(root):
    data = read(root)
    assert [row[1:] for row in rows(data.take([0]))] == [(-2, "HR", 80), (0, "ICD//I10", 1)]
    assert np.bincount(data.events.case, minlength=4).tolist() == [2, 3, 1, 0]
    assert meds.death_code not in {name for _, _, name, _ in rows(data)}


def test_events_with_no_time_are_static_and_birth_is_age(root):
    static = read(root).static
    assert static["SEX//F"].tolist() == [1, 1, 0, 0] and static["SEX//M"].tolist() == [0, 0, 1, 0]
    np.testing.assert_array_equal(static["HEIGHT"], [170, 170, np.nan, np.nan])
    np.testing.assert_allclose(static["age"], [50, 50, np.nan, np.nan], atol=1e-3)


def test_prediction_needs_the_times_but_no_labels(root):
    data = read(root)
    unlabelled = read(root, labels=False, like=data.reading)
    assert unlabelled.labels is None and rows(unlabelled) == rows(data)
    times = checked(meds.LabelSchema, ["subject_id", "prediction_time"], [(1, at(2))])
    assert rows(read(root, labels=times, like=data.reading)) == rows(data.take([0]))


def test_a_static_code_that_no_new_subject_has_is_absent_and_not_unknown(root):
    like = read(root).reading
    static = read(root / "data/tuning/0.parquet", like=like).static
    assert (static["SEX//F"].tolist(), static["SEX//M"].tolist()) == ([0], [1])


def test_without_labels_a_subject_is_predicted_at_its_last_event(root):
    shard = root / "data/tuning/0.parquet"
    for source in (shard, shard.parent, pq.read_table(shard), pq.read_table(shard).to_pandas()):
        assert rows(read(source)) == [("2", 0, "HR", 70)]


@pytest.mark.parametrize(
    ("column", "values", "read_as", "classes"),
    [
        ("integer_value", [2, 0], [2, 0], ()),
        ("float_value", [0.5, 7.25], [0.5, 7.25], ()),
        ("categorical_value", ["ward", "home"], [1, 0], ("home", "ward")),
        ("categorical_value", ["3", "12"], [0, 1], ("3", "12")),
    ],
)
def test_each_type_of_label(root, column, values, read_as, classes):
    table = labels([(1, 2, values[0]), (2, 1, values[1])], column)
    data = read(root, labels=write(root / "mine.parquet", table))
    assert (data.labels.tolist(), data.classes) == (read_as, classes)
    assert read(root, labels=table, like=data.reading).fingerprint() == data.fingerprint()


def test_one_of_several_tasks_is_chosen_and_remembered(root):
    write(root / "labels/stay.parquet", labels([(1, 2, "long")], "categorical_value"))
    with pytest.raises(UajaxError, match="has several tasks; choose with --task among death, stay"):
        read(root)
    like = read(root, task="stay").reading
    assert (
        read(root, like=like).classes == ("long",) and len(read(root, labels=False, like=like)) == 1
    )


def test_a_text_value_is_a_category():
    names = ["subject_id", "time", "code", "numeric_value", "text_value"]
    records = [(1, at(0), "RHYTHM", None, "sinus"), (1, at(1), "HR", 80.5, "80.5 bpm")]
    data = read(checked(meds.DataSchema, names, records))
    assert rows(data) == [("1", -1, "RHYTHM=sinus", 1), ("1", 0, "HR", 80.5)]


def test_too_much_look_back_is_refused_and_a_window_bounds_it(root, monkeypatch):
    monkeypatch.setattr(cutting, "_MOST_EVENTS", 10)
    many = labels([(1, hour, True) for hour in range(3, 9)])
    with pytest.raises(UajaxError, match=r"6 prediction times look back on 18 events.*--window"):
        read(root, labels=many)
    data = read(root, labels=many, window=3)
    assert data.events.time.min() == -3 and len(data.events.time) == 7
    assert rows(read(root, labels=many, like=data.reading)) == rows(data)


def test_a_mistyped_year_names_its_shard_and_row(root):
    with pytest.raises(UajaxError, match=r"the label table, row 2: .*case 1.*mistyped year"):
        read(root, labels=labels([(1, 2, True), (1, 24 * 3650, True)]))
    records = [(4, 0, "HR", 1.0), (4, 1, "HR", 1.0), (4, 24 * 3650, "HR", 1.0)]
    write(root / "data/train/1.parquet", events(records))
    with pytest.raises(UajaxError, match=r"train.1\.parquet, row 3: .*case 4.*mistyped year"):
        read(root)


def test_subjects_without_events_or_a_split_are_counted(root):
    with pytest.warns(UajaxWarning, match=r"left out 1 rows whose subject_id has no series \(9\)"):
        assert len(read(root, labels=labels([(1, 2, True), (9, 2, True)]))) == 1
    file, names = root / meds.subject_splits_filepath, ["subject_id", "split"]
    write(file, checked(meds.SubjectSplitSchema, names, [(1, "train"), (2, "other")]))
    with pytest.warns(UajaxWarning, match="2 cases are in none of train, tuning, held_out"):
        assert read(root).parts.tolist() == ["train", "train", "", ""]
    write(file, checked(meds.SubjectSplitSchema, names, [(1, "train"), (1, "tuning")]))
    with pytest.raises(UajaxError, match="row 2: subject 1 is in two splits"):
        read(root)


def test_conflicting_labels_and_a_missing_column_are_refused(root):
    with pytest.raises(UajaxError, match="row 2: case 1 has conflicting labels at one time"):
        read(root, labels=labels([(1, 2, True), (1, 2, False)]))
    with pytest.raises(UajaxError, match="has no prediction_time, which MEDS requires"):
        read(root, labels=labels([(1, 2, True)]).drop_columns("prediction_time"))


def test_the_same_tables_as_csv(root, tmp_path):
    table = pq.read_table(root / "data/train/0.parquet")
    wanted = labels([(1, 2, False), (1, 8, True)])
    series, own = (t.to_pandas().to_csv(index=False) for t in (table, wanted))
    data = read(table, labels=wanted)
    as_csv = read_texts(tmp_path, series, labels=own, like=data.reading)
    assert rows(as_csv) == rows(data) and as_csv.labels.tolist() == [0, 1]


_MOMENTS = st.tuples(st.integers(1, 3), st.integers(0, 6))


@settings(max_examples=30)
@given(st.lists(_MOMENTS, max_size=10), st.sets(_MOMENTS, min_size=1), st.sampled_from([None, 2]))
def test_each_case_holds_exactly_its_past(moments, predictions, window):
    records = [
        (s, t, "HR", float(i)) for i, (s, t) in enumerate([(1, 3), (2, 3), (3, 3), *moments])
    ]
    data = read(events(records), labels=labels([(*p, True) for p in predictions]), window=window)
    assert rows(data) == sorted(
        (f"{subject}@{at(now).isoformat()}", time - now, code, value)
        for subject, now in predictions
        for owner, time, code, value in records
        if owner == subject and 0 <= now - time <= (window or 6)
    )


@pytest.mark.parametrize("has_file", [True, False])
def test_the_splits_hold_however_the_data_is_named(root, has_file):
    if not has_file:
        (root / meds.subject_splits_filepath).unlink()
    for source in (root, root / "data"):
        assert read(source).parts.tolist() == ["train", "train", "validation", "test"]
    folders = root / "data/train", root / "data/held_out/0.parquet"
    assert read(*folders).parts.tolist() == ["train", "test"]


def test_the_code_of_birth_may_be_a_prefix():
    data = read(events([(1, -30 * 365.25 * 24, f"{meds.birth_code}//X/1", None), (1, 0, "K", 4.0)]))
    assert rows(data) == [("1", 0, "K", 4)] and data.static["age"].tolist() == [30]


@pytest.mark.parametrize("doses", [1, 8])
def test_an_event_without_a_value_still_occurred(doses):
    data = read(events([(1, hour, "DRUG", 5.0 if hour < doses else None) for hour in range(10)]))
    assert {time for _, time, _, _ in rows(data)} == set(range(-9, 1))
    assert np.sum(data.events.value == 5) == doses


@pytest.mark.parametrize("name", ["return/{}/0.parquet", "return/{}.parquet"])
def test_a_number_may_name_a_task(root, name):
    for days in (7, 28):
        write(root / "labels" / name.format(days), labels([(1, 2, days == 7)]))
    with pytest.raises(UajaxError, match="among death, return/28, return/7"):
        read(root)
    assert read(root, task="return/7").labels.tolist() == [1]


def test_the_column_of_a_label_says_what_kind_it_is(root):
    data = read(root, labels=labels([(1, n, float(n)) for n in range(3)], "float_value"))
    assert outcome_type(data, data.labels).kind == "regression"
    places = [(1, 0, "ward"), (1, 1, "unknown"), (1, 2, "home")]
    data = read(root, labels=labels(places, "categorical_value"))
    assert data.classes == ("home", "unknown", "ward") and data.labels.tolist() == [2, 1, 0]


def test_codes_take_their_descriptions_and_keep_them(root):
    codes = pa.table({"code": ["HR", "ICD//I10"], "description": ["Pulse", None]})
    write(root / meds.code_metadata_filepath, codes)
    data = read(root)
    assert data.variables == ("ICD//I10", "Pulse")
    assert read(events([(8, 0, "HR", 70.0)]), like=data.reading).variables == ("Pulse",)
    for bare in (codes.slice(0, 0), codes.select(["code"])):
        write(root / meds.code_metadata_filepath, bare)
        assert read(root).variables == ("HR", "ICD//I10")


@pytest.mark.parametrize("shards", [("north/a", "south/x/b"), ("train/0", "extra/0"), ("p", "q")])
def test_a_tasks_labels_are_all_the_files_below_its_folder(tmp_path, shards):
    write(tmp_path / "data/train/a/b/0.parquet", events([(1, 0, "HR", 80.0), (2, 0, "HR", 70.0)]))
    for subject, shard in enumerate(shards, 1):
        write(tmp_path / f"tasks/icu/death/{shard}.parquet", labels([(subject, 1, subject == 2)]))
    for task in (None, "icu/death"):
        data = read(tmp_path, task=task)
        assert (data.task, data.labels.tolist()) == ("icu/death", [0, 1])
        assert data.parts.tolist() == ["train", "train"]
        assert read(tmp_path, like=data.reading).ids.tolist() == data.ids.tolist()


def test_a_codes_modifiers_are_part_of_it(tmp_path):
    table = events([(1, 0, "BP", 80.0), (1, 1, "BP", 90.0), (1, 2, "BP", 70.0)])
    table = table.append_column("site", pa.array(["arm", "leg", None]))
    write(tmp_path / "data/0.parquet", table)
    write(
        tmp_path / "metadata/codes.parquet", pa.table({"code": ["BP"], "description": ["Pressure"]})
    )
    (tmp_path / "metadata/dataset.json").write_text('{"code_modifier_columns": ["site"]}')
    data = read(tmp_path)
    expected = [("Pressure (arm)", 80), ("Pressure (leg)", 90), ("Pressure", 70)]
    assert [row[2:] for row in rows(data)] == expected
    assert rows(read(table, like=data.reading)) == rows(data)
    with pytest.raises(UajaxError, match="has no site"):
        read(table.drop_columns("site"), like=data.reading)
