"""Workbooks, the files of Stata, SAS and SPSS, and tables with no header."""

import datetime as dt
import io
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

from tests.helpers import SHARED
from tests.readings import (
    LABELS,
    LONG,
    ROWS,
    STATIC,
    WIDE,
    assert_is_the_cohort,
    frame,
    read_texts,
    rows,
    save,
    with_warnings,
)
from uajax import UajaxError
from uajax.data import read


def cells(text):
    table = frame(text).astype(object)
    return [list(table.columns), *table.where(table.notna(), None).to_numpy().tolist()]


def workbook(folder, merged=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, content in sheets.items():
        sheet = book.create_sheet(name)
        for row in content:
            sheet.append(row)
    for span in merged:
        book.worksheets[0].merge_cells(span)
    book.save(path := folder / "study.xlsx")
    return path


def test_sheets_are_named_after_their_workbook(tmp_path):
    book = workbook(tmp_path, Labs=cells(LONG), patients=cells(STATIC), outcomes=cells(LABELS))
    assert_is_the_cohort(read(book / "labs", static=book / "patients", labels=book / "outcomes"))
    with pytest.raises(UajaxError, match=r"several tables; name a sheet, as in \S*xlsx/Labs"):
        read(book)
    with pytest.raises(UajaxError, match=r"no table of that name; .*xlsx/patients"):
        read(book / "vitals")


def test_a_title_merged_cells_and_a_sheet_of_notes_change_nothing(tmp_path):
    title = [["Ward 3", None, "made in 2024"], [], ["stay_id", "time", "Vital signs"]]
    notes = [[], ["Source: the ward's charts"]]
    spans = ["A3:A4", "B3:B4", "C3:D3", "A5:A7", "A8:A9"]
    book = workbook(tmp_path, spans, data=title + cells(WIDE) + notes, about=[["Read me", "first"]])
    assert rows(read(book)) == ROWS


def test_a_header_of_two_rows_names_every_column(tmp_path):
    text = "id,time,BP,,Pulse,\n,,high,low,high,rest\n1,0,120,80,90,60\n"
    book = workbook(tmp_path, data=[line.split(",") for line in text.split()])
    expected = [("BP high", 120), ("Pulse high", 90), ("low", 80), ("rest", 60)]
    for data in (read_texts(tmp_path, text), read(book)):
        assert [row[2:] for row in rows(data)] == expected


def test_a_sheets_dates_and_numbers_keep_their_meaning(tmp_path):
    content = [
        ["id", "time", "K"],
        ["a", dt.datetime(2031, 5, 1, 12), 1.234],
        ["a", dt.datetime(2031, 5, 2), "0,5"],
    ]
    assert rows(read(workbook(tmp_path, labs=content))) == [
        ("a", 0, "K", 1.234),
        ("a", 12, "K", 0.5),
    ]
    content = [["id", "time", "K"], [1, dt.timedelta(hours=25.5), 4], [1, dt.time(1, 30), True]]
    assert rows(read(workbook(tmp_path, labs=content))) == [("1", 1.5, "K", 1), ("1", 25.5, "K", 4)]


def test_a_mistake_in_a_sheet_is_named_by_its_row(tmp_path):
    with pytest.raises(UajaxError, match=r"study\.xlsx, row 10: time is 'x'"):
        read(workbook(tmp_path, labs=[[], ["Title"], *cells(LONG), [1, "x", "HR", 1]]))


def test_a_stray_cell_far_away_is_refused_before_it_fills_the_memory(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "id", "x"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(UajaxError, match=r"over 10,000,000 cells.*delete stray cells"):
        read(tmp_path / "a.xlsx")


@pytest.mark.parametrize("name", ["a.xlsx", "a.dta", "a.sav", "a.sas7bdat"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as packed:
        packed.writestr("table.csv", LONG)
    with pytest.raises(UajaxError, match=rf"{name}: is not a readable .* save it again"):
        read(save(tmp_path, name, buffer.getvalue()))


def test_other_programs_files_are_named(tmp_path):
    with pytest.raises(UajaxError, match=r"\.rds files are not read; save the table as CSV"):
        read(save(tmp_path, "a.rds", b"X\n\0\0\0\3"))


WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}


@pytest.mark.parametrize("suffix", WRITERS)
def test_statistical_files_give_the_cohort(tmp_path, suffix):
    series, static = tmp_path / f"series.{suffix}", tmp_path / f"static.{suffix}"
    WRITERS[suffix](frame(LONG), series)
    WRITERS[suffix](frame(STATIC).fillna({"sex": ""}), static)
    assert_is_the_cohort(read(series, static=static, labels=frame(LABELS)))


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_file_that_is_cut_short_is_refused(tmp_path, suffix):
    WRITERS[suffix](frame(LONG), path := tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[:-90])
    with pytest.raises(UajaxError, match="is not a readable"):
        read(path)


def test_value_labels_and_missing_codes(tmp_path):
    table = pd.DataFrame(
        {
            "id": [1, 1, 2],
            "month": [0, 6, 0],
            "ward": [1, 2, 3],
            "pain": [0, 4, 88],
            "K": [4.5, 7, 5],
        }
    )
    labels = {
        "month": {0: "baseline", 6: "half a year"},
        "ward": {1: "ICU", 2: "HDU", 3: "day unit"},
        "pain": {0: "no pain", 10: "worst", 88: "Refused"},
    }

    def read_sav(table, **options):
        about = {"variable_value_labels": labels, "missing_ranges": {"K": [7]}}
        pyreadstat.write_sav(table, tmp_path / "a.sav", **about)
        return read(tmp_path / "a.sav", **options)

    data = read_sav(table)
    first = [("1", 0, "K", 4.5), ("1", 0, "pain", 0), ("1", 0, "ward=ICU", 1)]
    assert rows(data)[:5] == [*first, ("1", 4383, "pain", 4), ("1", 4383, "ward=HDU", 1)]
    assert rows(data)[5:] == [("2", 0, "K", 5), ("2", 0, "ward=day unit", 1)]
    assert rows(read_sav(table[:1], like=data.reading)) == first


def test_statas_dates_short_floats_and_lettered_missing_values(tmp_path):
    times = pd.to_datetime(["2031-05-01 08:00", "2031-05-01 09:30"])
    table = pd.DataFrame({"id": np.float32([1, 1]), "time": times, "pH": np.float32([7.4, 7.1])})
    table.to_stata(tmp_path / "a.dta", write_index=False)
    assert rows(read(tmp_path / "a.dta")) == [("1", 0, "pH", 7.4), ("1", 1.5, "pH", 7.1)]
    table.assign(id=np.float32([2**24, 2**24 + 1])).to_stata(tmp_path / "a.dta", write_index=False)
    with pytest.raises(UajaxError, match="has lost digits"):
        read(tmp_path / "a.dta")
    lettered = pd.DataFrame(
        {"id": [1, 1], "time": [0, 1], "K": pd.Series([4.0, "a"], dtype=object)}
    )
    pyreadstat.write_dta(lettered, tmp_path / "a.dta", missing_user_values={"K": ["a"]})
    assert rows(read(tmp_path / "a.dta")) == [("1", 0, "K", 4)]


def headless(text):
    return text.partition("\n")[2]


@pytest.mark.parametrize("layout", [LONG, WIDE])
def test_a_table_with_no_header_takes_names(tmp_path, layout):
    with pytest.raises(UajaxError, match=r"has no header, since it begins with 1, 0.*--columns"):
        read_texts(tmp_path, headless(layout))
    columns = f"{layout.split()[0]},labels=stay_id,died"
    data = read_texts(
        tmp_path, headless(layout), static=STATIC, labels=headless(LABELS), columns=columns
    )
    assert_is_the_cohort(data)
    for later in (layout, headless(layout)):
        assert rows(read(save(tmp_path, "new.txt", later), like=data.reading)) == ROWS
    assert rows(read(workbook(tmp_path, a=cells(layout)[1:]), like=data.reading)) == ROWS


def test_columns_without_a_given_name_are_numbered(tmp_path):
    data = read_texts(tmp_path, "1 1 0.5 7  \n1 2 0.25 8  \n", columns=["id", "time", "a"])
    assert data.variables == ("a", "column 4") and data.events.value.tolist() == [0.5, 7, 0.25, 8]


def test_ids_that_were_merged_cells_are_filled_in(tmp_path):
    sparse = re.sub(r"\n(1,0.5|1,2|2,24)", lambda match: "\n" + match[1][1:], LONG)
    assert rows(read_texts(tmp_path, sparse)) == ROWS


def test_a_writers_leftovers_are_no_shards(tmp_path):
    for name in ("0.parquet", "_temporary/0/1.parquet", "_2.parquet", ".3.parquet"):
        save(tmp_path / "_data", name, frame(LONG)[:3].to_parquet())
    save(tmp_path / "elsewhere", "4.parquet", frame(LONG)[3:].to_parquet())
    (tmp_path / "_data/more").symlink_to(tmp_path / "elsewhere")
    assert rows(read(tmp_path / "_data")) == ROWS


@pytest.mark.skipif(not (SHARED / "tongji").is_dir(), reason="needs the shared data")
def test_tongjis_workbook_is_read_whole(tmp_path):
    path = SHARED / "tongji/train-375.xlsx"
    table = pd.read_excel(path)
    data, _ = with_warnings(read, path, time_column="RE_DATE")
    assert len(table) == 6120 and len(data) == 375 and data.labels.sum() == 174
    sodium = data.events.variable == data.variables.index("serum sodium")
    assert sorted(data.events.value[sodium]) == sorted(table["serum sodium"].dropna())
    table.to_csv(tmp_path / "a.csv", index=False)
    assert rows(with_warnings(read, tmp_path / "a.csv", time_column="RE_DATE")[0]) == rows(data)


@pytest.mark.skipif(not (SHARED / "turbofan").is_dir(), reason="needs the shared data")
def test_turbofan_is_read_with_names():
    path = SHARED / "turbofan/train_FD001.txt.gz"
    with pytest.raises(UajaxError, match=r"has no header.* its 26 columns"):
        read(path)
    data = read(path, columns="id,time")
    assert len(data) == 100 and len(data.events.value) == 20631 * 24
