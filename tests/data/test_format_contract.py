"""What every format promises. A new format adds a writer of one small cohort here."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from tests.readings import save
from uajax import UajaxError
from uajax.data import read
from uajax.data.formats import FORMATS, recognise

X = np.array([[[80, np.nan], [90, 37]], [[70, 38], [75, np.nan]]])  # two cases, hours 1 and 2
WIDE = "stay_id,time,HR,Temp\n1,1,80,\n1,2,90,37\n2,1,70,38\n2,2,75,\n"
LONG = pd.read_csv(io.StringIO(WIDE)).melt(["stay_id", "time"]).dropna()


def table(folder):
    return save(folder, "t.csv", LONG.assign(label=LONG.stay_id - 1).to_csv(index=False))


def case_files(folder):
    for case, own in pd.read_csv(io.StringIO(WIDE)).groupby("stay_id"):
        table = own.drop(columns="stay_id").assign(label=case - 1)
        save(folder, f"stays/{case}.psv", table.to_csv(index=False, sep="|"))
    return folder / "stays"


def yaib(folder):
    files = {"dyn": WIDE, "sta": "stay_id,age\n1,50\n2,60\n", "outc": "stay_id,label\n1,0\n2,1\n"}
    for name, text in files.items():
        save(folder, f"task/demo/{name}.csv", text)
    return folder / "task/demo"


def meds(folder):
    events = LONG.set_axis(["subject_id", "time", "code", "numeric_value"], axis=1)
    events["time"] = pd.to_datetime(events["time"], unit="h")
    labels = {"subject_id": [1, 2], "prediction_time": events.time.max(), "integer_value": [0, 1]}
    save(folder, "data/0.parquet", events.to_parquet(index=False))
    save(folder, "labels/death.parquet", pd.DataFrame(labels).to_parquet())
    return folder


def arrays(folder):
    np.savez(folder / "a.npz", x=X, y=[0, 1], ids=[1, 2], times=[1, 2], variables=["HR", "Temp"])
    return folder / "a.npz"


def physionet(folder):
    for case, own in LONG.groupby("stay_id"):
        lines = [f"0{row.time}:00,{row.variable},{row.value}" for row in own.itertuples()]
        header = ["Time,Parameter,Value", f"00:00,RecordID,{case}"]
        save(folder, f"set-a/{case}.txt", "\n".join(header + lines))
    save(folder, "Outcomes-a.txt", "RecordID,In-hospital_death\n1,0\n2,1\n")
    return folder / "set-a"


@pytest.fixture(params=FORMATS, ids=lambda format: format.name)
def source(request, tmp_path):
    written = globals()[request.param.name.replace(" ", "_")](tmp_path)
    assert recognise(written) is request.param
    return written


def test_it_gives_the_cohort(source):
    data = read(source)
    case, time, variable, value = data.events
    x = np.full(X.shape, np.nan)
    x[case, (time - time.min()).astype(int), variable] = value
    np.testing.assert_array_equal(x, X)
    assert data.variables == ("HR", "Temp") and len(value) == 6
    assert data.subject_ids.tolist() == ["1", "2"] and data.labels.tolist() == [0, 1]
    assert data.reading["format"] == recognise(source).name and data.notes


def test_its_reading_is_json_and_reads_the_same_again(source):
    data = read(source)
    again = read(source, like=json.loads(json.dumps(data.reading)))
    assert again.fingerprint() == data.fingerprint() and again.reading == data.reading


def test_the_inputs_do_not_depend_on_reading_the_labels(source):
    data = read(source)
    unlabelled = read(source, labels=False, like=data.reading)
    assert unlabelled.labels is None and unlabelled.static.keys() == data.static.keys()
    np.testing.assert_array_equal(unlabelled.events, data.events)


def test_a_variable_can_be_ignored(source):
    assert read(source, ignore="hr").variables == ("Temp",)


def test_damaged_files_get_a_message_that_names_them(source, tmp_path):
    for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        file.write_bytes(file.read_bytes()[:12])
    with pytest.raises(UajaxError, match=tmp_path.name):
        read(source)
