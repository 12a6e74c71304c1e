"""Long and wide tables, in every container."""

import bz2
import gzip
import io
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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
from uajax import UajaxError, UajaxWarning
from uajax.data import Preprocessor, read


def zipped(text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", text)
    return buffer.getvalue()


def shards(stem, text):
    save(stem, "0.parquet", frame(text)[:2].to_parquet())
    save(stem, "1.parquet", frame(text)[2:].to_parquet(index=False))
    return stem


def as_file(suffix, content):
    return lambda stem, text: save(stem.parent, stem.name + suffix, content(text))


CONTAINERS = {
    "csv": as_file(".csv", str),
    "tsv": as_file(".tsv", lambda text: text.replace(",", "\t")),
    "gzip": as_file(".csv.gz", lambda text: gzip.compress(text.encode())),
    "bzip2": as_file(".csv.bz2", lambda text: bz2.compress(text.encode())),
    "zip": as_file(".zip", zipped),
    "parquet": as_file(".parquet", lambda text: frame(text).to_parquet()),
    "shards": shards,
    "frame": lambda _, text: frame(text),
    "indexed frame": lambda _, text: frame(text).set_index("stay_id"),
    "nullable frame": lambda _, text: frame(text).convert_dtypes(),
    "categorical frame": lambda _, text: frame(text).astype("category"),
    "object frame": lambda _, text: frame(text).astype(object),
    "arrow": lambda _, text: pa.Table.from_pandas(frame(text)),
}


@pytest.mark.parametrize("layout", [LONG, WIDE], ids=["long", "wide"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_cohort(tmp_path, container, layout):
    series, static, labels = (
        CONTAINERS[container](tmp_path / name, text)
        for name, text in {"series": layout, "static": STATIC, "labels": LABELS}.items()
    )
    data = read(series, static=static, labels=labels)
    assert_is_the_cohort(data)
    assert data.task == "died"


@pytest.mark.parametrize(
    "header",
    ["PatientID,Hours,Parameter,Result", "id,t,code,numeric_value", "MRN,Time (h),Test,Value"],
)
def test_usual_names_are_recognised(tmp_path, header):
    assert rows(read_texts(tmp_path, LONG.replace(LONG.split()[0], header))) == ROWS


def test_options_name_other_columns_and_like_remembers_them(tmp_path):
    text = LONG.replace(LONG.split()[0], "Fall,Zeit,Messung,Wert")
    names = {"id": "fall", "time": "Zeit", "variable": "Messung", "value": "Wert"}
    options = {}
    for role, name in names.items():
        if role != "variable":  # without that and the value, any table could be wide
            with pytest.raises(UajaxError, match=f"among Fall, Zeit.*--{role}-column"):
                read_texts(tmp_path, text, **options)
        options[f"{role}_column"] = name
    data = read_texts(tmp_path, text, **options)
    assert rows(data) == ROWS
    for later in (text, LONG, WIDE):
        assert rows(read_texts(tmp_path, later, like=data.reading)) == ROWS


def test_tables_of_series_are_joined_by_id():
    long, wide = frame(LONG), frame(WIDE)
    assert rows(read(long[long.variable == "HR"], wide.drop(columns="HR"))) == ROWS
    with pytest.raises(UajaxError, match=r"3 ids have the same variables in two .*--id-column"):
        read(long, wide)
    with pytest.warns(UajaxWarning, match="3 ids have the same variables in two tables"):
        assert rows(read(long, wide, id_column="stay_id")) == sorted(2 * ROWS)


def test_text_is_a_category_and_an_unseen_one_is_counted(tmp_path):
    series = "id,time,rhythm\n1,0,sinus\n1,1,AF\n2,0,sinus\n"
    data = read_texts(tmp_path, series, static="id,unit\n1,ICU\n2,ward\n")
    assert rows(data) == [
        ("1", 0, "rhythm=sinus", 1),
        ("1", 1, "rhythm=AF", 1),
        ("2", 0, "rhythm=sinus", 1),
    ]
    inputs = Preprocessor.fit(data, steps=2, channels=["seen"], ranks=True, static=True)
    later = read_texts(tmp_path, series.replace("AF", "VT"), static="id,unit\n1,ICU\n2,OR\n")
    batch, told = with_warnings(inputs, later)
    assert "rhythm=VT" in told and "1 cases have a unit that training did not (OR)" in told
    assert not batch.static[1].any()


def test_numbers_can_be_categories_and_stay_so(tmp_path):
    options = {"static": "id,ward\n1,3\n", "categorical": "Mode,ward"}
    data = read_texts(tmp_path, "id,time,mode,HR\n1,0,2,80\n", **options)
    later = read_texts(tmp_path, "id,t,code,value\n1,0,mode,2\n1,0,HR,80\n", like=data.reading)
    assert rows(data) == rows(later) == [("1", 0, "HR", 80), ("1", 0, "mode=2", 1)]
    assert data.static["ward"].tolist() == ["3"]


def test_a_code_without_values_is_1_unless_training_had_values_for_it(tmp_path):
    text = "id,time,variable,value\n1,0,HR,80\n1,1,Temp,\n"
    assert rows(read_texts(tmp_path, text))[1] == ("1", 1, "Temp", 1)
    for trained_on in (LONG, WIDE):
        like = read_texts(tmp_path, trained_on).reading
        with pytest.warns(UajaxWarning, match="line 3: left out 1 rows whose value is missing"):
            assert rows(read_texts(tmp_path, text, like=like)) == [("1", 0, "HR", 80)]


def test_rows_of_a_long_table_with_no_time_are_static(tmp_path):
    extra = "1,,age,54.5\n10,,age,71\n1,,sex,F\n2,,sex,M\n"
    assert_is_the_cohort(read_texts(tmp_path, LONG + extra, labels=LABELS))


def test_sodium_is_not_a_missing_name(tmp_path):
    assert "NA" in read_texts(tmp_path, LONG + "1,3,NA,140\n").variables


def test_ignored_names_leave_and_a_misspelt_one_is_reported(tmp_path):
    for layout in (LONG, WIDE):
        data = read_texts(tmp_path, layout, static=STATIC, ignore=["temp", "sex"])
        assert (data.variables, list(data.static)) == (("HR",), ["age"])
    assert read_texts(tmp_path, LONG, like=data.reading).variables == ("HR",)
    one = read_texts(tmp_path, "id,time,state\n1,0,well\n1,1,dead\n", ignore="state=dead")
    assert rows(one) == [("1", 0, "state=well", 1)]
    with pytest.raises(UajaxError, match="has no Tmp; check the spelling in --ignore"):
        read_texts(tmp_path, LONG, ignore="Tmp")


@pytest.mark.parametrize(
    ("series", "options", "message"),
    [
        (LONG + ",3,HR,1\n,4,HR,1\n", {}, "line 8: left out 2 rows with no stay_id"),
        (LONG + "1,,HR,1\n", {}, "line 8: left out 1 rows with no time"),
        (WIDE + "1,,80,\n", {}, "line 8: left out 1 rows with no time"),
        (LONG + "1,3,,1\n", {}, "line 8: left out 1 rows with no variable"),
        (LONG + "1,3,HR,\n", {}, "line 8: left out 1 rows whose value is missing"),
        (
            WIDE + "1,3,inf,\n1,4,#DIV/0!,\n",
            {},
            "line 8: left out 2 values of HR that are infinite",
        ),
        (LONG.replace("\n", ",x\n"), {}, r"left out further columns of a long table \(x\)"),
        (frame(WIDE).to_csv(), {}, "left out column 1, which has no name"),
        (
            WIDE,
            {"static": STATIC + "5,1,F\n"},
            r"line 5: left out 1 rows whose stay_id has no series \(5",
        ),
        (WIDE, {"static": "stay_id,age\n1,50\n"}, "has no row for 2 cases"),
        (
            WIDE,
            {"static": "stay_id,seen\n1,\n2,2020-01-31\n10,\n"},
            r"1 columns of dates .*\(seen\)",
        ),
    ],
)
def test_what_is_left_out_is_counted(tmp_path, series, options, message):
    with pytest.warns(UajaxWarning, match=message):
        assert rows(read_texts(tmp_path, series, **options)) == ROWS


@pytest.mark.parametrize(
    ("series", "options", "message"),
    [
        ("", {}, "series.csv, line 1: found no header"),
        (LONG.split()[0], {}, "series.csv: has a header and no rows"),
        (LONG + "1,3,HR\n", {}, "series.csv, line 8: '1,3,HR' has 3 fields .*; mend the line"),
        (LONG + "\n\n1,3,HR,36,6\n", {}, "series.csv, line 10: .* has 5 fields"),
        (LONG + '1,3,HR,"7\n1,4,HR,8\n', {}, "line 8: a quote is not closed"),
        (LONG + '1,3,Note,"a\nb"\n1,x,HR,1\n', {}, "line 10: time is 'x'; write a number"),
        ("1,0,HR,70\n" + LONG, {}, "line 1: has data above its header"),
        (WIDE.replace("Temp", "hr"), {}, "the column hr is named twice; rename one"),
        (STATIC, {}, "found no time column .* or give this table with --static"),
        (LONG.replace("variable", "what"), {}, "found no variable column .*--variable-column"),
        (LONG.replace("value", "a").replace("\n", ",b\n"), {}, "found no value column"),
        ("id,time,HR\n1,0,\n", {}, "holds no measurements"),
        (LONG, {"id_column": "stay"}, "has no column stay; give --id-column one of stay_id, time"),
        (
            LONG,
            {"static": STATIC + "1,60,F\n"},
            "static.csv, line 5: case 1 has conflicting .* age",
        ),
        (
            LONG,
            {"static": "stay_id,age\n7,1\n"},
            r"static.csv: no stay_id here \(7\) is in the series",
        ),
        (LONG, {"id_colum": "x"}, "id_colum is not an option of read"),
        (LONG, {"time_unit": "h"}, "time_unit is 'h'; choose one of"),
        (LONG, {"max_gap": -1}, "give a positive number of hours"),
    ],
)
def test_errors_name_the_place_and_the_remedy(tmp_path, series, options, message):
    with pytest.raises(UajaxError, match=message):
        read_texts(tmp_path, series, **options)


def test_a_long_table_with_unknown_names_is_not_taken_for_wide_in_silence(tmp_path):
    text = "id,time,what,amount\n1,0,HR,80\n1,0,Temp,37\n"
    for long in (text, text.replace("HR", "220045").replace("Temp", "223762")):
        with pytest.raises(UajaxError, match=r"many rows repeat a case and .*--variable-column"):
            read_texts(tmp_path, long)
    with pytest.warns(UajaxWarning, match="is read as wide"):
        assert "what=HR" in read_texts(tmp_path, text, categorical="what").variables


def test_files_that_are_no_tables(tmp_path):
    cut = {"a.parquet": frame(LONG).to_parquet()[:-9], "a.gz": gzip.compress(LONG.encode())[:-9]}
    for name, content in cut.items():
        with pytest.raises(UajaxError, match=rf"{name}: .* again"):
            read(save(tmp_path, name, content))
    with pytest.raises(UajaxError, match="no such file"):
        read(frame(LONG), labels=tmp_path / "absent.csv")
    with pytest.raises(UajaxError, match="valuenum or value holds other things"):
        read(frame(LONG).assign(valuenum=[[1]] * 6))
    with pytest.raises(UajaxError, match="use from_arrays"):
        read(np.zeros((2, 3, 4)))


def test_an_error_in_a_shard_names_its_row(tmp_path):
    save(tmp_path, "0.parquet", frame(LONG).astype(str).to_parquet())
    save(tmp_path, "1.parquet", frame(LONG + "1,x,HR,1\n").astype(str).to_parquet())
    with pytest.raises(UajaxError, match=r"1\.parquet, row 7: time is 'x'"):
        read(tmp_path)


def test_thousands_of_sparse_codes_go_through_the_vocabulary_limit():
    code = np.r_[np.arange(5000), np.zeros(100, int)]
    table = {"id": np.arange(5100) % 100, "time": code % 48, "code": [f"ICD//{c}" for c in code]}
    data = read(pd.DataFrame(table))
    assert len(data.variables) == 5000 and data.events.value.tolist() == [1] * 5100
    with pytest.warns(UajaxWarning, match="kept the 200 of 5000 variables .* --max-variables"):
        inputs = Preprocessor.fit(data, steps=2, channels=["seen"], ranks=True, static=False)
    assert len(inputs.scales) == 200 and "ICD//0" in inputs.scales


@settings(max_examples=30)
@given(
    st.dictionaries(
        st.tuples(
            st.sampled_from(["007", "12", "a-1", "Müller, J"]),
            st.integers(-600, 6000).map(lambda minutes: minutes / 60),
            st.sampled_from(["HR", "Na+", 'SpO2; "%"', "µ/L"]),
        ),
        st.floats(-1e12, 1e12),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from([(",", "."), ("\t", "."), (";", ","), None]),
    st.booleans(),
)
def test_written_tables_read_back(measurements, marks, wide):
    written = sorted((*key, value) for key, value in measurements.items())
    table = pd.DataFrame(written, columns=["id", "time", "variable", "value"])
    table = table.pivot(index=["id", "time"], columns="variable", values="value") if wide else table
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "table")
        if marks:
            table.to_csv(file, sep=marks[0], decimal=marks[1], index=wide)
        else:
            table.to_parquet(file)
        assert rows(read(file, decimal=marks and marks[1])) == written


@settings(max_examples=100)
@given(st.sampled_from([LONG, WIDE]), st.integers(0, len(WIDE) - 1), st.binary(max_size=4))
@pytest.mark.filterwarnings("ignore::uajax.errors.UajaxWarning")
def test_garbled_bytes_give_a_message_or_finite_data(text, position, junk):
    garbled = text[:position].encode() + junk + text[position + 1 :].encode()
    with tempfile.TemporaryDirectory() as folder:
        try:
            assert np.isfinite(read_texts(Path(folder), garbled).events).all()
        except UajaxError as error:
            assert "series.csv" in str(error)
