import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.readings import rows
from uajax import UajaxError, UajaxWarning
from uajax.data import Dataset, Events, archive, read
from uajax.data.formats.physionet import write_physionet

RECORD = """Time,Parameter,Value
00:00,RecordID,1
00:00,Age,54
00:00,Gender,0
00:00,Height,-1
00:00,ICUType,2
00:00,Weight,70.5
00:30,HR,73
01:15,Temp,35.1
02:00,HR,-1
48:00,Weight,71
"""
EMPTY = "Time,Parameter,Value\n00:00,RecordID,2\n00:00,ICUType,4\n"
OUTCOMES = (
    "RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death\n1,6,1,2,-1,0\n2,9,3,-1,5,1\n"
)
VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "tabs": lambda text: text.replace(",", "\t").encode(),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ",").encode(),
    "upper case": lambda text: text.upper().encode(),
    "title": lambda text: f"Export of 2012\n\n{text}".encode(),
    "empty rows": lambda text: text.replace("\n", "\n,,\n\n").encode(),
    "spaces": lambda text: text.replace(",", " , ").encode(),
    "quotes": lambda t: "\n".join('"' + r.replace(",", '","') + '"' for r in t.split()).encode(),
    "comments": lambda text: text.replace("\n", '\n# bed 3,"east\n').encode(),
    "NA": lambda text: text.replace("-1", "NA").encode(),
    "an unused column": lambda text: text.replace("Value", "Value,Comment").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}


def write(folder, record=RECORD, outcomes=OUTCOMES, save=str.encode):
    (folder / "set-a").mkdir(parents=True)
    for name, text in {
        "set-a/1.txt": record,
        "set-a/2.txt": EMPTY,
        "Outcomes-a.txt": outcomes,
    }.items():
        (folder / name).write_bytes(save(text))
    return folder / "set-a"


def test_a_clean_set(tmp_path):
    data = read(write(tmp_path))
    assert rows(data) == [("1", 0.5, "HR", 73), ("1", 1.25, "Temp", 35.1), ("1", 48, "Weight", 71)]
    assert data.ids.tolist() == ["1", "2"] and data.labels.tolist() == [0, 1]
    assert np.isnan(data.static["Height"]).all() and data.static["AdmissionWeight"][0] == 70.5


@pytest.mark.parametrize(
    ("task", "labels"),
    [("mortality", [0, 1]), ("short-stay", [1, np.nan]), ("cardiac", [1, 0]), ("surgery", [1, 1])],
)
def test_tasks_and_no_leak(tmp_path, task, labels):
    data = read(write(tmp_path), task=task)
    np.testing.assert_array_equal(data.labels, labels)
    for given_data in (data, read(tmp_path / "set-a", task=task, labels=False)):
        inputs = {*given_data.static, *given_data.variables}
        assert ("ICUType" in inputs) == (task in ("mortality", "short-stay"))
        assert not inputs & {*OUTCOMES.split()[0].split(",")}


@pytest.mark.parametrize("variant", VARIANTS)
def test_files_as_people_save_them(tmp_path, variant):
    saved = read(write(tmp_path / "saved", save=VARIANTS[variant]))
    assert saved.fingerprint() == read(write(tmp_path / "clean")).fingerprint()


@pytest.mark.parametrize("form", ["gztar", "tar", "zip", "xztar"])
def test_archives_equal_the_folder_and_truncation_is_noticed(tmp_path, form):
    folder = write(tmp_path)
    packed = Path(shutil.make_archive(str(folder), form, tmp_path, "set-a"))
    assert read(packed).fingerprint() == read(folder).fingerprint()
    packed.write_bytes(packed.read_bytes()[: 2048 if form == "tar" else -30])
    with pytest.raises(UajaxError, match=rf"{packed.name}: the archive is truncated.*again"):
        read(packed)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("03:00,HR,high", "'high' is not a usable number; write one"),
        ("03:00,HR,inf", "not a usable number"),
        ("03:00,HR,1e99", "not a usable number"),
        ("3 pm,HR,70", "not a time; write hours"),
        ("03:00,HR", "has 2 fields"),
        ("03:00,HR,1,5", "has 4 fields"),
        ('03:00,HR,"70\n04:00,HR,71', "a quote is not closed"),
        ("#VALUE!,HR,70", "not a time"),
    ],
)
def test_an_unreadable_line_is_named(tmp_path, line, message):
    with pytest.raises(UajaxError, match=rf"1\.txt, line 12: .*{message}"):
        read(write(tmp_path, RECORD + line + "\n"))


@pytest.mark.parametrize(
    ("record", "outcomes", "message"),
    [
        (RECORD.replace("00:00,RecordID,1\n", ""), OUTCOMES, r"1\.txt: has no RecordID"),
        (RECORD.replace("RecordID,1", "RecordID,2"), OUTCOMES, "RecordID 2 is also in"),
        (RECORD.replace("ICUType,2", "ICUType,7"), OUTCOMES, "line 6: ICUType must be one of"),
        (RECORD.replace("RecordID,1", "RecordID,P1"), OUTCOMES, "line 2: the RecordID must be"),
        (RECORD.replace("Value", "Value,") + "03:00,Temp,37,5", OUTCOMES, "line 12: .*4 fields"),
        (RECORD.replace(",", ";").replace(".", "") + "03:00;Urine;1.200", OUTCOMES, "ambiguous"),
        ("00:10,HR,70\n" + RECORD, OUTCOMES, "line 1: has data above its header"),
        (RECORD, "RecordID,Died\n1,0", "no header with In-hospital_death;"),
        ("", OUTCOMES, r"1\.txt, line 1: found no header"),
        (RECORD, OUTCOMES + "3,1,1,1,1,2\n", r"Outcomes-a\.txt, line 4: .*write 0 or 1"),
        (RECORD, OUTCOMES + "1,1,1,1,1,1\n", "line 4: record 1 has two values"),
        (RECORD, OUTCOMES.split()[0], "lists none of the records"),
    ],
)
def test_bad_records_and_outcomes(tmp_path, record, outcomes, message):
    with pytest.raises(UajaxError, match=message):
        read(write(tmp_path, record, outcomes))


def test_a_record_shows_its_decimal_mark_as_a_table_does(tmp_path):
    data = read(write(tmp_path, RECORD + '03:00,Urine,"1,200"\n'))
    assert ("1", 3, "Urine", 1200) in rows(data)


def test_an_id_keeps_its_leading_zeros_and_finds_its_outcome_without_them(tmp_path):
    data = read(write(tmp_path, RECORD.replace("RecordID,1", "RecordID,001")))
    assert data.ids.tolist() == ["001", "2"] and data.labels.tolist() == [0, 1]


def test_records_read_together_as_they_do_one_by_one(files, tmp_path):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    for file in sorted((tmp_path / "set-b").iterdir())[::3]:
        file.write_text(f"Record {file.stem}\n{file.read_text()}", encoding="utf-16")
    assert read(tmp_path / "set-b").fingerprint() == read(files / "set-b").fingerprint()


def test_missing_labels(tmp_path):
    folder = write(tmp_path, outcomes=OUTCOMES.rpartition("2,9")[0])
    with pytest.warns(UajaxWarning, match="left out 1 of 2 cases"):
        assert len(read(folder).labelled()[0]) == 1
    (tmp_path / "Outcomes-a.txt").rename(tmp_path / "mine.csv")
    with pytest.raises(UajaxError, match="--labels"):
        read(folder)
    assert read(folder, labels=tmp_path / "mine.csv").labels[0] == 0
    assert read(folder, labels=False).labels is None


@pytest.mark.parametrize(
    ("name", "message", "kept"),
    [("Pulse", "its 2 values are read as", True), ("SOFA", "left out 2 values", False)],
)
def test_unknown_variables_get_a_counted_warning(tmp_path, name, message, kept):
    with pytest.warns(UajaxWarning, match=f"line 12: .*{message}"):
        data = read(write(tmp_path, RECORD + f"03:00,{name},5\n04:00,{name},6\n"))
    assert (name in data.variables) == kept


def test_punctuation_tells_variables_apart_and_warnings_are_few(tmp_path):
    names = [f"CD{number}{sign}" for number in range(9) for sign in "+-"]
    with pytest.warns(UajaxWarning) as caught:
        data = read(write(tmp_path, RECORD + "".join(f"03:00,{name},5\n" for name in names)))
    assert {*names} < {*data.variables} and "8 more names" in str(caught[-1].message)


def test_hidden_folders_are_passed_over_and_broken_links_counted(tmp_path):
    folder = write(tmp_path / ".data")
    (folder / ".ipynb_checkpoints").mkdir()
    shutil.copy(folder / "1.txt", folder / ".ipynb_checkpoints")
    (folder / "3.txt").symlink_to("nothing")
    with pytest.warns(UajaxWarning, match="passed over 1 links"):
        assert len(read(folder)) == 2


def test_a_failed_download_is_named(tmp_path):
    (tmp_path / "set-a.tar.gz").write_text("<html>Not found</html>")
    with pytest.raises(UajaxError, match="download or pack it again"):
        read(tmp_path / "set-a.tar.gz")


def test_too_large_an_archive_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_MAX_BYTES", 1000)
    shutil.make_archive(str(tmp_path / "big"), "gztar", write(tmp_path))
    with pytest.raises(UajaxError, match="holds more than"):
        read(tmp_path / "big.tar.gz")


@given(
    st.lists(
        st.tuples(
            st.integers(0, 2), st.integers(1, 2880), st.integers(0, 1), st.integers(0, 10**6)
        ),
        min_size=1,
        max_size=12,
    )
)
def test_written_records_read_back(measurements):
    case, minute, variable, value = np.array(measurements).T
    events = Events(case, minute / 60, variable, value / 100)
    data = Dataset(np.array(["5", "6", "7"]), ("HR", "pH"), events, labels=np.array([0, 1, np.nan]))
    with tempfile.TemporaryDirectory() as folder:
        write_physionet(data, Path(folder, "set-x"), Path(folder, "Outcomes-x.txt"))
        again = read(Path(folder, "set-x"))
    assert [(c, round(t * 60), v, x) for c, t, v, x in rows(again)] == [
        (c, round(t * 60), v, x) for c, t, v, x in rows(data)
    ]
    np.testing.assert_array_equal(again.labels, data.labels)


@given(st.integers(0, len(RECORD) - 1), st.binary(max_size=4))
@pytest.mark.filterwarnings("ignore::uajax.errors.UajaxWarning")
def test_garbled_bytes_give_a_message_or_finite_data(position, junk):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "1.txt")
        file.write_bytes(RECORD[:position].encode() + junk + RECORD[position + 1 :].encode())
        try:
            assert np.isfinite(read(file, labels=False).events.value).all()
        except UajaxError as error:
            assert "1.txt" in str(error)


def test_the_real_set_a_has_its_published_counts(physionet):
    data = read(physionet / "set-a.tar.gz")
    assert (len(data), len(data.variables), data.labels.sum()) == (4000, 37, 554)
    assert 4000 - len(np.unique(data.events.case)) == 3 and (data.events.value != -1).all()
    assert np.isnan(read(physionet / "set-a.tar.gz", task="short-stay").labels).sum() == 60
