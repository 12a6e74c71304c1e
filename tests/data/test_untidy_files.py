"""Tables as people and spreadsheets save them."""

import re

import numpy as np
import pytest

from tests.readings import (
    LABELS,
    LONG,
    ROWS,
    STATIC,
    WIDE,
    assert_is_the_cohort,
    read_texts,
    rows,
    with_warnings,
)
from uajax import UajaxError, UajaxWarning


def semicolons(text):
    return text.replace(",", ";").replace(".", ",")


def unsorted(text):
    header, *lines = text.split()
    return "\n".join([header, *reversed(lines)])


def missing_as(word):
    return lambda text: re.sub(r",(?=[,\n])", f",{word}", text)


SAVED = {
    "semicolons and decimal commas": semicolons,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "upper case": lambda t: re.sub("stay_id|time|variable|value|died", lambda m: m[0].upper(), t),
    "title": lambda text: f"ICU export, ward 3\nMade on 31.01.2024\n\n{text}",
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,\n,,,\n"),
    "unsorted rows": unsorted,
    "NA": missing_as("NA"),
    "NULL": missing_as("NULL"),
    "a database's null": missing_as(r"\\N"),
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda t: "\n".join('"' + row.replace(",", '","') + '"' for row in t.split()),
    "a last separator": lambda text: text.replace("\n", ",\n"),
    "comments": lambda text: text.replace("\n", "\n# bed 3\n"),
    "the header again": lambda text: text + text.split()[0],
    "Excel in Germany": lambda t: f"sep=;\n{semicolons(t)};;;\n".replace("\n", "\r\n").encode(
        "cp1252"
    ),
}


@pytest.mark.parametrize("layout", [LONG, WIDE], ids=["long", "wide"])
@pytest.mark.parametrize("way", SAVED)
def test_files_as_people_save_them_give_the_clean_result(tmp_path, way, layout):
    series, static, labels = map(SAVED[way], (layout, STATIC, LABELS))
    assert_is_the_cohort(read_texts(tmp_path, series, static=static, labels=labels))


def test_ids_keep_their_leading_zeros(tmp_path):
    series, labels = (re.sub(r"\n(?=\d)", "\n00", text) for text in (LONG, LABELS))
    data = read_texts(tmp_path, series, labels=labels, static=STATIC)
    assert rows(data) == [("00" + case, *rest) for case, *rest in ROWS]
    np.testing.assert_array_equal(data.labels, [0, 1, np.nan])
    np.testing.assert_array_equal(data.static["age"], [54.5, np.nan, 71])


def test_names_in_another_letter_case_are_merged_and_counted(tmp_path):
    with pytest.warns(UajaxWarning, match=r"read 1 texts in their usual case \(hr as HR\)"):
        assert rows(read_texts(tmp_path, LONG.replace("2,HR", "2,hr"))) == ROWS


def test_like_gives_names_their_letter_case_of_training(tmp_path):
    like = read_texts(tmp_path, LONG, static=STATIC).reading
    series, static, labels = (text.upper() for text in (WIDE, STATIC, LABELS))
    assert_is_the_cohort(read_texts(tmp_path, series, static=static, labels=labels, like=like))


def test_a_row_of_totals_is_no_case(tmp_path):
    with pytest.warns(UajaxWarning, match="line 8: left out 1 rows of totals"):
        assert read_texts(tmp_path, WIDE + "Total,26.5,300.5,74.85\n").ids.tolist() == [
            "1",
            "2",
            "10",
        ]


def test_ids_that_became_floats(tmp_path):
    assert rows(read_texts(tmp_path, re.sub(r"(\n\d+)", r"\1.0", LONG))) == ROWS
    with pytest.raises(
        UajaxError, match=r"line 8: stay_id is '1.23E\+11', as a spreadsheet rounds"
    ):
        read_texts(tmp_path, LONG + "1.23E+11,0,HR,80\n")


def test_columns_that_lost_their_content_are_reported(tmp_path):
    lost = "id,time,variable,value,unit\n1,0,HR,,bpm\n"
    with pytest.raises(UajaxError, match=r"value is empty; check the export.*--ignore value"):
        read_texts(tmp_path, lost)
    assert rows(read_texts(tmp_path, lost, ignore="value")) == [("1", 0, "HR", 1)]
    series, labels = "id,time,HR\n1,2024-01-31,80\n", "id,admittime,y\n1,45322,0\n"
    _, told = with_warnings(read_texts, tmp_path, series, labels=labels)
    assert "admittime holds no dates, so times do not count from it" in told


def test_windows_letters(tmp_path):
    assert read_texts(tmp_path, WIDE.replace("Temp", "°C").encode("cp1252")).variables[1] == "°C"


def values(folder, *cells, separator=",", **options):
    lines = [separator.join(["1", str(hour), f'"{cell}"']) for hour, cell in enumerate(cells)]
    text = "\n".join([separator.join(["id", "time", "CRP"]), *lines])
    return [(name, value) for _, _, name, value in rows(read_texts(folder, text, **options))]


def test_a_bound_is_read_as_itself_and_counted(tmp_path):
    found, told = with_warnings(values, tmp_path, "3", "<0.1", "> 200", "≤0,5")
    assert found == [("CRP", 3), ("CRP", 0.1), ("CRP", 200), ("CRP", 0.5)]
    assert "line 3: read 3 bounds in CRP, such as '<0.1', as the bound itself" in told


@pytest.mark.parametrize(
    ("cells", "options", "first"),
    [
        (["1,200", "3.5"], {}, 1200),
        (["1,200", "3,5"], {}, 1.2),
        (["1.200", "3,5"], {"separator": ";"}, 1200),
        (["1.200", "3"], {}, 1.2),
        (["1,200", "3"], {"decimal": "."}, 1200),
        (["1,200", "3"], {"decimal": ","}, 1.2),
        (["1 200,5", "3"], {}, 1200.5),
        (["−1.5", "3"], {}, -1.5),
    ],
)
def test_the_decimal_mark_is_shown_by_the_file_or_given(tmp_path, cells, options, first):
    assert values(tmp_path, *cells, **options)[0] == ("CRP", first)


@pytest.mark.parametrize(("cell", "separator"), [("1,200", ","), ("1.200", ";")])
def test_a_number_with_two_readings_is_refused(tmp_path, cell, separator):
    with pytest.raises(UajaxError, match=f"line 3: '{cell}' is ambiguous; .*--decimal"):
        values(tmp_path, "3", cell, separator=separator)
