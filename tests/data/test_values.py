"""What a cell means: units, pairs, codes, words among numbers, and the codes for missing."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.readings import read_texts, rows, save, with_warnings
from uajax import UajaxError
from uajax.data import from_arrays, read

pytestmark = pytest.mark.filterwarnings("ignore::uajax.errors.UajaxWarning")


def series(cells, name="x", **more):
    """A case for each cell."""
    return pd.DataFrame({"id": range(len(cells)), "time": 0, name: cells, **more})


def cells_of(data):
    """What each case's one cell became."""
    found = [{} for _ in data.ids]
    for case, _, variable, value in zip(*data.events, strict=True):
        found[case][data.variables[variable]] = value
    return found


def meaning(cells, name="x", **options):
    return cells_of(read(series(cells, name), **options))


def labs(*results):
    values, units = zip(*results, strict=True)
    return series(values, "value", variable="glucose", unit=units)


MIXED = labs((99, "mg/dL"), (5.5, "mmol/L"), (180, "MG/DL"), (7, ""))


def test_each_unit_is_a_variable_until_it_is_converted():
    data, told = with_warnings(read, MIXED)
    expected = [{"glucose": 99}, {"glucose (mmol/L)": 5.5}, {"glucose": 180}]
    assert cells_of(data) == [*expected, {"glucose (no unit)": 7}] and "--convert" in told
    assert cells_of(read(MIXED[1:2], like=data.reading)) == [{"glucose (mmol/L)": 5.5}]
    joined = read(MIXED[:3].assign(se=0.5), convert="glucose (mmol/L)=18", error_column="se")
    assert cells_of(joined) == [{"glucose": 99}, {"glucose": 99}, {"glucose": 180}]
    assert joined.events.error.tolist() == [0.5, 9, 0.5]


def test_later_data_in_another_unit_is_refused_until_it_is_converted():
    like = read(MIXED[:1]).reading
    with pytest.raises(UajaxError, match=r"is in mmol/L, and was in mg/dL.*'glucose \(mmol/L\)="):
        read(MIXED[1:2], like=like)
    for convert in ("glucose (mmol/L)=18", "glucose=18"):
        assert cells_of(read(MIXED[1:2], like=like, convert=convert)) == [{"glucose": 99}]


def test_units_beside_a_wide_column_and_within_its_cells():
    table = series([70, 80, 154], "weight", weight_unit=["kg", "kg", "lb"])
    assert cells_of(read(table))[1:] == [{"weight": 80}, {"weight (lb)": 154}]
    static = read(series([1, 2, 3]), static=table.drop(columns="time")).static
    np.testing.assert_equal(
        static, {"weight": [70, 80, np.nan], "weight (lb)": [np.nan, np.nan, 154]}
    )
    shares = ["45%", "50 %", "0.4"]
    assert meaning(shares) == [{"x": 45}, {"x": 50}, {"x (no unit)": 0.4}]
    assert meaning(shares[2:], like=read(series(shares)).reading) == [{"x (no unit)": 0.4}]
    assert meaning(shares, convert="x (no unit)=100")[2] == {"x": 40}
    assert meaning(["300", "250", "2 L"])[2] == {"x (L)": 2}
    assert meaning(["36,6 °C", "37°C", "99 F"]) == [{"x": 36.6}, {"x": 37}, {"x (F)": 99}]


def test_a_pair_is_two_numbers():
    cells = ["120/80", "111 / 71 mmHg", "refused"]
    expected = {"BP (first)": 120, "BP (second)": 80}
    assert meaning(cells[::2] + cells[:1], "BP")[:2] == [expected, {"BP=refused": 1}]
    assert meaning(cells[1:2], "BP") == [{"BP (first)": 111, "BP (second)": 71}]
    static = read(series([1]), static=pd.DataFrame({"id": [0], "BP": cells[:1]})).static
    assert {name: column[0] for name, column in static.items()} == expected


@pytest.mark.parametrize(
    "cell", ["5.4*", "5.4 H", "~5", "(2.5)", "about 5", "1.2.3", "1,200 mL", "120/80/93"]
)
def test_a_number_that_cannot_be_read_is_refused(cell):
    with pytest.raises(UajaxError, match=r"row 3: x is .* no plain number.*--missing 'x=\*'"):
        meaning(["4.1", "3.9", cell])
    assert meaning(["4.1", "3.9", cell], missing="x=*")[1:] == [{"x": 3.9}, {}]


@pytest.mark.parametrize(
    "cells",
    [
        [f"{age} Jahre" for age in range(60, 75)],
        ["120/80 (93)", "130/85 (99)"],
        ["120-80", "130-85"],
        ["5.1 ± 0.2"],
        ["1.2x10^3", "900"],
    ],
)
def test_numbers_in_an_unknown_form_are_no_categories(cells):
    with pytest.raises(UajaxError, match=r"row 1: x is .* no plain number"):
        meaning(cells)
    assert meaning(cells, categorical="x")[0] == {f"x={cells[0]}": 1}


@pytest.mark.parametrize("cell", ["haemolysed", "3+", "10-40", "1:80", "3a"])
def test_a_word_or_a_grade_among_numbers_is_a_category_beside_them(cell):
    assert meaning(["4.1", "3.9", cell])[1:] == [{"x": 3.9}, {f"x={cell}": 1}]
    table = pd.DataFrame({"id": range(3), "CRP": ["4.1", "3.9", cell]})
    static = read(series([1, 2, 3]), static=table).static
    np.testing.assert_equal(static, {"CRP": [4.1, 3.9, np.nan], "CRP (text)": ["", "", cell]})


def test_words_that_begin_with_digits_stay_words():
    cells = ["3 rails up", "1st degree", "2 L", "5F"]
    assert meaning(cells) == [{f"x={cell}": 1} for cell in cells]
    stages = pd.DataFrame({"id": range(4), "stage": ["1", "2", "3a", "4"]})
    assert read(series(cells), static=stages).static["stage"].tolist() == ["1", "2", "3a", "4"]


def test_none_is_a_finding_among_words_and_missing_among_numbers():
    assert meaning(["Weak", "None", ""]) == [{"x=Weak": 1}, {"x=None": 1}, {}]
    assert meaning(["4", "None"]) == [{"x": 4}, {}]
    assert meaning(["Weak", "None"], missing="None") == [{"x=Weak": 1}, {}]
    like = read(series(["Weak"])).reading
    assert meaning(["None"], like=like) == [{"x=None": 1}]
    static = pd.DataFrame({"id": [0, 1], "aid": ["None", "stick"]})
    assert read(series([1, 2]), static=static).static["aid"].tolist() == ["None", "stick"]


@pytest.mark.parametrize(
    ("others", "code"),
    [
        ([7.35, 7.41], -1),
        ([80, 200], 999),
        ([-2.5, 3], -999),
        ([0, 1] * 10, -9),
        ([1, 2, 3, 4] * 5, 99),
        ([0, 0.5, 300] * 7, -1),
    ],
)
def test_a_code_that_stands_apart_is_missing(others, code):
    data, told = with_warnings(read, series([code, *others]))
    assert data.events.value.tolist() == others and f"(x={code})" in told
    assert meaning([code], like=data.reading) == [{}]
    assert meaning([code, *others], missing="x=")[0] == {"x": code}
    static = pd.DataFrame({"id": range(len(others) + 1), "z": [code, *others]})
    np.testing.assert_equal(
        read(series([0, *others]), static=static).static["z"], [np.nan, *others]
    )


@pytest.mark.parametrize(
    "cells",
    [[-1, 0, 1, 2] * 9, [-1, 1] * 20, [-1, -2.5, 3], [-9, -2, 1.5], [999, 400], [99, 14.5] * 20],
)
def test_a_number_among_its_like_is_a_value(cells):
    assert read(series(cells)).events.value.tolist() == cells


@pytest.mark.parametrize("size", [2, 20])
def test_a_code_that_training_lacked_is_missing_later(size):
    like = read(series(np.linspace(7.1, 7.6, size))).reading
    assert meaning([-1, 9999, 6.5, -2], like=like) == [{}, {}, {"x": 6.5}, {"x": -2}]


def test_a_code_in_doubt_is_asked_about():
    with pytest.raises(UajaxError, match=r"-1 may be a value of x.*--missing x=-1 .*--missing x= "):
        meaning([-1, 0.5, 2])
    assert meaning([-1, 0.5, 2], missing="x=-1") == [{}, {"x": 0.5}, {"x": 2}]


@pytest.mark.parametrize("codes", [("X10a", "X10A"), ("G20z.", "G20Z."), ("XaIyz", "XaIYz")])
@pytest.mark.parametrize("name", ["code", "finding"])
def test_codes_that_differ_in_letter_case_are_asked_about(codes, name):
    for table, like in ((codes, None), (codes[1:], read(series(codes[:1], name)).reading)):
        with pytest.raises(UajaxError, match=r"only in letter case.*--case-sens.*--ignore-case"):
            read(series(table, name), like=like)
    apart = read(series(codes, name), case_sensitive=True)
    assert len(apart.variables) == 2
    assert cells_of(read(series(codes[1:], name), like=apart.reading)) == cells_of(apart)[1:]
    assert len(read(series(codes, name), case_sensitive=False).variables) == 1


def test_wide_letters_and_digits_are_the_usual_ones():
    table = series(["８０．５", "70", "60"], "value", variable=["ＨＲ", "HR", "HR"])
    assert cells_of(read(table)) == [{"HR": 80.5}, {"HR": 70}, {"HR": 60}]


def test_names_are_typed_in_any_letter_case():
    table = series([95, 96, 97], "value", variable=["SpO2", "SpO2", "SPO2"])
    assert read(table).variables == ("SpO2",)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("diagnosis_code", [44054006, 38341003]),
        ("ICD9", [250.01, 401.9]),
        ("admissionType", [1, 3]),
        ("problem", [44054006, 38341003, 44054006]),
        ("condition", [44054006, 195967001]),
        ("cause", ["0389", "486"]),
        ("loinc", ["4548-4", "718-7"]),
        ("reason", ["4019", "25000", "V3000"]),
    ],
)
def test_codes_that_are_numbers_are_categories(name, cells):
    assert meaning(cells, name) == [{f"{name}={cell}": 1} for cell in cells]
    static = read(series(range(len(cells))), static=series(cells, name).drop(columns="time")).static
    assert static[name].tolist() == list(map(str, cells))


@pytest.mark.parametrize(
    ("name", "cells"),
    [("age_at_diagnosis", [61, 70]), ("has_code", [0, 1]), ("platelets", [250000, 250000, 310000])],
)
def test_quantities_are_not_taken_for_codes(name, cells):
    assert meaning(cells, name) == [{name: cell} for cell in cells]


def test_ranges_from_pandas_are_categories():
    static = pd.DataFrame({"id": range(3), "band": pd.cut([20, 70, np.nan], [18, 65, 100])})
    bands = read(series([1, 2, 3]), static=static).static["band"]
    assert bands.tolist() == ["(18, 65]", "(65, 100]", ""]


def test_redcaps_checkboxes_are_two_variables():
    table = series([1, 0], "symptom___1", symptom____1=[0, 1], q1_1=5, q11=6)
    data = read(table)
    assert cells_of(data)[0] == {"symptom___1": 1, "symptom____1": 0, "q1_1": 5, "q11": 6}
    assert rows(read(table, like=data.reading)) == rows(data)


@pytest.mark.parametrize(
    "ids",
    [
        np.array([5e18 + 1, 5e18 + 2]),
        np.float32([2**24, 2**24 + 1]),
        ["5000000000000000000.0"] * 2,
        ["123456789012345000", "223456789012345000"],
    ],
)
def test_ids_that_lost_digits_are_refused(ids):
    with pytest.raises(UajaxError, match=r"row 1: id is .* has lost digits"):
        read(series([1, 2]).assign(id=ids))
    exact = [5 * 10**18, 5 * 10**18 + 1]
    assert read(series([1, 2]).assign(id=exact)).ids.tolist() == list(map(str, exact))
    with pytest.raises(UajaxError, match="subjects are floats that have lost digits"):
        from_arrays(np.ones((2, 1, 1)), subjects=np.array(exact, float))


def test_a_later_cases_decimal_mark_does_not_come_from_another(tmp_path):
    header, own, other = "id,time,urine\n", '9,0,"1,200"\n', '8,0,"0,5"\n'
    like = read_texts(tmp_path, header + "1,0,900\n").reading
    for later in (own, own + other):
        with pytest.raises(UajaxError, match=r"line 2: '1,200' is ambiguous"):
            read_texts(tmp_path, header + later, like=like)
        assert rows(read_texts(tmp_path, header + later, like=like, decimal="."))[-1][3] == 1200
    like = read_texts(tmp_path, header + other).reading
    for later in (own, own + other):
        assert rows(read_texts(tmp_path, header + later, like=like))[-1][3] == 1.2


CELLS = ["4", "-1", "999", "1,200", "1.200", "0,5", "2.5", "None", "high", "12 mg", "120/80", "5*"]


@settings(max_examples=40)
@given(*[st.lists(st.sampled_from(CELLS), min_size=1, max_size=4)] * 2)
def test_a_later_cell_never_has_two_meanings(training, later):
    try:
        like = read(series(training), decimal=None).reading
        alone, beside = meaning(later[:1], like=like), meaning(later, like=like)
    except UajaxError:
        return
    assert alone[0] == beside[0]


def test_an_earlier_plan_keeps_its_rules():
    cells = {"pH": [-1, 7.4], "BP": ["120/80", "None"], "icd_code": [401, 250]}
    table = pd.DataFrame({"id": [0, 1], "time": 0, **cells})
    types = {"pH": "number", "BP": "text", "icd_code": "number"}
    like = {"version": 1, "series": {name: {"type": own} for name, own in types.items()}}
    expected = [{"pH": -1, "BP=120/80": 1, "icd_code": 401}, {"pH": 7.4, "icd_code": 250}]
    assert cells_of(read(table, like=like)) == expected


def test_no_patient_is_named_in_a_plan_or_a_variable(tmp_path):
    people = [f"Zq{number:04}" for number in range(12)]
    table = series(range(12), "K", who=people, patient_number=range(5000, 5012))
    static = pd.DataFrame({"id": range(12), "contact": people, "sex": ["F", "M"] * 6})
    data = read(table, static=static)
    later = read(table[:2], static=static[:2], like=data.reading)
    files = [save(tmp_path, f"{name}.csv", f"id,time,K\n{name},0,4\n") for name in people[:2]]
    folder = save(tmp_path / "cases", f"{people[0]}.csv", "time,K\n0,4\n").parent
    single = read(folder / f"{people[0]}.csv", like=read(folder).reading)
    for own in (data, later, read(*files), single):
        assert "Zq0" not in json.dumps([own.reading, own.variables, list(own.static)])
        assert own.variables == ("K",) and set(own.static) <= {"sex"}


def test_a_second_number_for_each_patient_is_no_input():
    table = series(range(20), "K", ref=np.arange(20) * 7919 + 4000001, copy=range(20))
    assert read(table.assign(K=4, cells=np.arange(20) * 1000 + 150000)).variables == ("K", "cells")


def test_one_warning_stands_for_many_columns():
    _, told = with_warnings(read, series(["<1", "2"], a=["<3", "4"], b=[">5", "6"]))
    assert told.count("\n") == 0 and "read 3 bounds in x, a, b" in told


def test_a_table_that_loses_most_of_its_rows_is_refused():
    table = pd.DataFrame({"id": 1, "time": [0, *[None] * 11], "K": 4})
    with pytest.raises(UajaxError, match="row 2: has 11 of 12 rows with no time"):
        read(table)
