import pandas as pd
import pytest

from uajax import UajaxError
from uajax.data import read

EVENTS = pd.DataFrame({"id": [1, 2, 3], "time": 0, "HR": [80, 90, 70], "rhythm": [1, 2, 2]})
PATIENTS = pd.DataFrame({"id": [1, 2, 3], "sex": [1, 2, 9]})
KEY = "variable,value,label\nHR,,Pulse\nSex,1,male\nSex,2,female\nrhythm,2,flutter\n"


@pytest.mark.parametrize("categorical", ["rhythm", "rhythm,sex"])
def test_a_dictionary_names_categories_and_later_data_keeps_the_names(categorical, tmp_path):
    (key := tmp_path / "key.csv").write_text(KEY)
    first = read(EVENTS, static=PATIENTS, labels=False, dictionary=key, categorical=categorical)
    for data in (first, read(EVENTS, static=PATIENTS, labels=False, like=first.reading)):
        names = [data.category_name("sex", value) for value in data.static["sex"].tolist()]
        assert names == ["male", "female", "9"] and "Pulse" in data.variables
        assert data.category_name("rhythm", "2") == "flutter"


def test_physionet_names_its_categories_and_keeps_their_codes(files):
    data = read(files / "set-a", files / "set-b", rename="Gender=Sex")
    assert set(data.static["Sex"]) <= {"0", "1", ""}
    assert (data.category_name("Sex", "0"), data.category_name("ICUType", "3")) == (
        "female",
        "medical",
    )


def test_a_plan_whose_names_are_no_texts_is_refused():
    like = dict(read(EVENTS, static=PATIENTS, labels=False).reading)
    like["static"] = {"sex": {"type": "number", "categories": ["male"]}}
    with pytest.raises(UajaxError, match="gives each value a name"):
        read(EVENTS, static=PATIENTS, labels=False, like=like)
