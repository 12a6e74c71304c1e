"""A folder or an archive with a table for each case."""

import shutil

import numpy as np
import pytest

from tests.readings import rows, save
from uajax import UajaxError, UajaxWarning
from uajax.data import read

OPTIONS = {"time_column": "ICULOS", "task": "Sepsis", "per_step": True}


@pytest.fixture
def stays(tmp_path):
    for case in range(12):
        text = f"HR|Age|ICULOS|Sepsis\nNaN|{50 + case}|1|0\n{80 + case}|{50 + case}|2|{case % 2}\n"
        save(tmp_path, f"stays/p{case:02}.psv", text)
    return tmp_path / "stays"


def test_names_are_ids_and_constant_columns_are_static(stays):
    data = read(stays, **OPTIONS)
    assert rows(data) == [(f"p{case:02}", 2, "HR", 80 + case) for case in range(12)]
    assert list(data.static) == ["Age"] and data.static["Age"].tolist() == list(range(50, 62))
    assert data.timed.value[:4].tolist() == [0, 0, 0, 1] and data.timed.time[:2].tolist() == [1, 2]


@pytest.mark.parametrize("form", ["xztar", "zip"])
def test_an_archive_equals_its_folder(stays, form):
    packed = shutil.make_archive(str(stays), form, stays.parent, "stays")
    assert read(packed, **OPTIONS).fingerprint() == read(stays, **OPTIONS).fingerprint()


def test_files_may_differ_in_their_spelling(stays):
    clean = read(stays, **OPTIONS)
    text = "Bed 3\n\niculos;sepsis;age;hr\r\n1;0;53;\r\n2;1;53;83,0"
    save(stays, "p03.psv", text.encode("utf-16"))
    assert read(stays, **OPTIONS).fingerprint() == clean.fingerprint()


def test_an_error_names_the_file_and_its_line(stays):
    save(stays, "p07.psv", "HR|Age|ICULOS|Sepsis\n80|57|1|0\n80|57|noon|0\n")
    with pytest.raises(UajaxError, match=r"p07\.psv, line 3: ICULOS is 'noon'"):
        read(stays, **OPTIONS)


def test_empty_files_are_counted_and_a_name_is_used_once(stays):
    save(stays, "p99.psv", "HR|Age|ICULOS|Sepsis\n")
    with pytest.warns(UajaxWarning, match=r"left out 1 files with no rows \(.*p99"):
        assert len(read(stays, **OPTIONS)) == 12
    save(stays, "more/p01.psv", "HR|Age|ICULOS|Sepsis\n80|57|1|0\n")
    with pytest.raises(UajaxError, match="give each case's file its own"):
        read(stays, **OPTIONS)


def test_a_label_table_may_lie_among_the_files(stays):
    labels = save(stays, "labels.csv", "id,died\n" + "".join(f"p{n:02},1\n" for n in range(12)))
    data = read(stays, time_column="ICULOS", labels=labels)
    np.testing.assert_array_equal(data.labels, np.ones(12))


def test_a_single_later_file_has_the_same_static_inputs(stays, tmp_path):
    data = read(stays, **OPTIONS)
    save(tmp_path, "later/p03.psv", (stays / "p03.psv").read_text())
    for source in (tmp_path / "later", stays / "p03.psv"):
        assert read(source, like=data.reading).fingerprint() == data.take([3]).fingerprint()
