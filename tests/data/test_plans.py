"""Later data is read by the plan of the training data, and a plan can be saved and edited."""

import io
import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import uajax
from tests.helpers import SAVED, call
from tests.readings import LABELS, LONG, STATIC, read_texts, rows, save, with_warnings
from uajax import UajaxError, UajaxWarning
from uajax.data import read

quiet = pytest.mark.filterwarnings("ignore::uajax.errors.UajaxWarning")
COLUMNS = ["id", "days", "variable", "value"]
TRAINING = [
    ("a", "1", "Pulse", "61"),
    ("a", "2", "Dialysis", ""),
    ("a", "2", "Skin", "dry"),
    ("a", "", "Height", "170"),
    ("a", "", "Smoker", ""),
    ("a", "", "Ward", "North"),
    ("b", "3", "Pulse", "75"),
]
KNOWN = {"Pulse", "Dialysis", "Skin=dry"}

_NAMES = ["Pulse", "PULSE", "Dialysis", "Skin", "skin", "Height", "Smoker", "Ward", "Fresh"]
_VALUES = ["", "1", "64.5", "dry", "DRY", "north", "None", "<3"]
_ROWS = st.lists(
    st.tuples(st.sampled_from(["", "0", "2.5", "30000"]), *map(st.sampled_from, (_NAMES, _VALUES))),
    max_size=6,
    unique_by=lambda row: (row[0], row[1].casefold()),
)


def table(records):
    return pd.DataFrame(records, columns=COLUMNS)


def of_case(data, case):
    """What a model that was trained on `TRAINING` sees of one case."""
    own = data.take(data.ids == case)
    static = {n: str(c[0]) for n, c in own.static.items() if n in ("Height", "Smoker", "Ward")}
    static = {name: value for name, value in static.items() if value not in ("", "nan")}
    if static.get("Ward") != "North":
        static.pop("Ward", None)
    return [row for row in rows(own) if row[2] in KNOWN], static


@pytest.fixture(scope="module")
def plan():
    return json.loads(json.dumps(read(table(TRAINING), max_gap=1e7).reading))


@quiet
@given(_ROWS, _ROWS)
def test_a_case_is_read_the_same_alone_and_beside_others(plan, own, others):
    own = [("x", "30001", "Pulse", "80"), *(("x", *row) for row in own)]
    others = [("y", *row) for row in others]
    alone, beside = (read(table(records), like=plan) for records in (own, others + own))
    assert of_case(beside, "x") == of_case(alone, "x")
    assert ("x", 30001 * 24, "Pulse", 80) in rows(alone)


@quiet
@settings(max_examples=25)
@given(st.lists(_ROWS, min_size=3, max_size=3), st.permutations(range(3)), st.booleans())
def test_the_order_of_tables_changes_nothing(parts, order, planned):
    tables = [
        table(
            [*((str(i), day, "Pulse", "70") for day in "12"), *((str(i + 1), *row) for row in part)]
        ).assign(patient_id=lambda frame: frame["id"].astype(int) // 2)
        for i, part in enumerate(parts)
    ]
    static = [pd.DataFrame({"id": ["0", "1"], name: [1, 2]}) for name in "pqr"]
    like = read(table(TRAINING)).reading if planned else None
    options = {"max_gap": 1e7, "id_column": "id", "like": like}
    first = read(*tables, static=static, **options)
    second = read(*(tables[i] for i in order), static=[static[i] for i in order], **options)
    assert second.fingerprint() == first.fingerprint() and second.reading == first.reading


@quiet
@given(_ROWS)
def test_nothing_after_a_prediction_time_is_read(later):
    times = pd.DataFrame({"id": ["a", "b"], "prediction_days": [3, 3], "label": [0, 1]})
    clean = read(table(TRAINING), labels=times)
    later = [("a", str(3.01 + float(day or 0)), *rest) for day, *rest in later]
    found = read(table(TRAINING + later), labels=times, like=clean.reading)
    assert found.fingerprint() == clean.fingerprint()


@pytest.fixture(scope="module")
def predict():
    """A saved model, which here reads its data by a plan of today."""
    run, plan = uajax.load(SAVED / "v1-binary"), read(SAVED / "train.csv").reading

    def of_first(records):
        frame = pd.DataFrame(records, columns=["id", "hours", "variable", "value"])
        times = frame[["id"]].drop_duplicates().assign(prediction_time=20)
        found = run.predict(read(frame, labels=times, like=plan))
        return found.mean[0], found.std[0]

    return of_first


_VITALS = st.lists(
    st.tuples(st.floats(0, 20), st.sampled_from(["HR", "hr", "MAP"]), st.sampled_from(_VALUES)),
    max_size=4,
)


@quiet
@settings(max_examples=15)
@given(_VITALS, _VITALS, _VITALS)
def test_neither_other_cases_nor_later_rows_change_a_prediction(predict, own, others, later):
    own = [("a", 1, "HR", "120"), *(("a", *row) for row in own)]
    others = [("b", 1, "Lactate", ""), *(("b", *row) for row in others)]
    later = [("a", 20.01 + hour, *rest) for hour, *rest in later]
    assert predict(others + later + own) == pytest.approx(predict(own), abs=1e-5)


def test_numbers_that_were_dates_in_training_stay_dates(tmp_path):
    options = {"time_unit": "days"}
    like = read_texts(tmp_path, "id,t,K\n1,45000,4\n1,45001,5\n", **options).reading
    later = read_texts(tmp_path, "id,t,K\n1,45100,4\n1,45102,5\n2,3,4\n", like=like)
    assert later.events.time.tolist() == [0, 48, 0]


def test_the_order_of_day_and_month_is_not_changed_by_another_row(tmp_path):
    like = read_texts(tmp_path, "id,date,K\n1,25/01/2024,4\n").reading
    later = "id,date,K\n1,01/02/2024,4\n1,02/02/2024,4\n2,02/25/2024,4\n"
    with pytest.raises(UajaxError, match=r"line 4: .*give --month-first"):
        read_texts(tmp_path, later, like=like)
    assert read_texts(tmp_path, later, like=like, day_first=False).events.time[1] == 31 * 24


def test_one_table_shows_the_order_of_day_and_month_for_all(tmp_path):
    series, static = "id,date,K\n1,25/01/2024,4\n", "id,admission_date\n1,02/01/2024\n"
    assert read_texts(tmp_path, series, static=static).events.time.tolist() == [23 * 24]


def test_the_decimal_mark_is_not_changed_by_another_row(tmp_path):
    like = read_texts(tmp_path, "id;time;K\n1;0;1.200\n1;1;3,5\n").reading
    assert read_texts(tmp_path, "id;time;K\n1;0;4.100\n", like=like).events.value[0] == 4100
    with pytest.raises(UajaxError, match=r"line 2: '4\.100' is ambiguous; give the decimal mark"):
        read_texts(tmp_path, "id;time;K\n1;0;4.100\n2;0;3.5\n", like=like)


def test_a_renamed_time_column_keeps_its_unit_with_a_warning(tmp_path):
    like = read_texts(tmp_path, "id,minutes,K\n1,30,4\n").reading
    with pytest.warns(UajaxWarning, match="time is read as minutes"):
        assert read_texts(tmp_path, "id,time,K\n1,90,4\n", like=like).events.time[0] == 1.5


def test_a_numbered_category_is_the_same_when_it_is_written_as_a_float(tmp_path):
    like = read_texts(tmp_path, "id,time,mode\n1,0,2\n", categorical="mode").reading
    assert read_texts(tmp_path, "id,time,mode\n1,0,2.0\n", like=like).variables == ("mode=2",)


def test_a_static_input_keeps_its_type(tmp_path):
    like = read_texts(tmp_path, LONG, static="stay_id,bed\n1,A\n2,B\n10,7\n").reading
    later = read_texts(tmp_path, LONG, static="stay_id,bed\n1,7\n2,7\n10,b\n", like=like)
    assert later.static["bed"].tolist() == ["7", "7", "B"]


def test_the_options_of_an_early_run_read_as_they_did(tmp_path):
    like = {"format": "table", "options": {"valued": ["K", "los"], "time_column": "year"}}
    labels, static = "id,prediction_date,label\n1,1,0\n", "id,los\n1,3\n"
    data, _ = with_warnings(
        read_texts, tmp_path, "id,year,K\n1,2,4\n", labels=labels, static=static, like=like
    )
    assert rows(data) == [("1", 2, "K", 4)] and list(data.static) == ["los"]
    assert data.reading == like


@pytest.fixture
def study(tmp_path):
    series = save(tmp_path, "tables/series.csv", LONG.replace("time", "when"))
    flags = ["--static", save(tmp_path, "tables/static.csv", STATIC), "--time-column", "when"]
    flags += ["--labels", save(tmp_path, "tables/labels.csv", LABELS)]
    assert call("inspect", series, *flags, "--save-plan", tmp_path / "study.json") == 0
    return tmp_path / "study.json"


def edit(file, old, new):
    text = file.read_text(encoding="utf-8")
    assert old in text
    file.write_text(text.replace(old, new), encoding="utf-8")


def test_a_saved_plan_stands_for_the_files_and_flags_wherever_they_are_moved(study, tmp_path):
    expected = read_texts(tmp_path, LONG, static=STATIC, labels=LABELS).fingerprint()
    moved = tmp_path / "moved"
    moved.mkdir()
    for name in ("tables", "study.json"):
        (tmp_path / name).rename(moved / name)
    assert read(moved / "study.json").fingerprint() == expected
    assert call("inspect", moved / "study.json", "--save-plan", tmp_path / "again.json") == 0
    assert read(tmp_path / "again.json").fingerprint() == expected


def test_a_plan_reads_other_data_without_its_own_tables(study):
    data = read(pd.read_csv(io.StringIO("stay_id,when,variable,value\n1,3,hr,70\n")), plan=study)
    assert rows(data) == [("1", 3, "HR", 70)] and data.labels is None and not data.static


def test_edits_to_a_plan_are_followed(study):
    edit(study, '"when": "hours"', '"when": "days"')
    edit(study, '"sex": "input"', '"sex": "ignored"')
    edit(study, '"HR": {"type": "number"', '"HR": {"type": "category", "name": "Pulse"')
    edit(study, '"options": {', '"options": {"missing": ["Temp=36.6"], ')
    data = read(study)
    assert rows(data)[:2] == [("1", 0, "Pulse=80", 1), ("1", 48, "Pulse=90.5", 1)]
    assert list(data.static) == ["age"]
    edit(study, '"options": {', '"options": {"time_unit": "weeks", ')
    assert rows(read(study))[1][1] == 2 * 168


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 2,', '"version": 2', r"study\.json, line \d+: is not JSON"),
        ('"version": 2', '"version": 99', "a newer version of uajax wrote"),
        ('"sex": "input"', '"sex": "inptu"', "the role of sex is 'inptu'; choose one of"),
        ('"type": "number"', '"typ": "number"', r"study\.json: is not a usable plan \(.*'typ'"),
        ('"clock"', '"clocks"', "it has clocks"),
        ('"options": {', '"options": {"kep": "HR", ', "kep is not an option"),
        ("tables/static.csv", "gone.csv", r"gone\.csv: no such file"),
    ],
)
def test_a_bad_edit_is_named(study, old, new, message):
    edit(study, old, new)
    with pytest.raises(UajaxError, match=message):
        read(study)


def test_a_plan_does_not_replace_a_table(study, capsys):
    series = study.parent / "tables/series.csv"
    assert call("inspect", study, "--save-plan", series) == 2
    assert "end it with .json" in capsys.readouterr().err and series.read_text().startswith("stay")
