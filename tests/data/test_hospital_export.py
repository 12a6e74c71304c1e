"""Tables shaped like MIMIC's, with made-up rows: stays within admissions within subjects."""

import pytest

from tests.readings import read_texts, rows, save, with_warnings
from uajax import UajaxError
from uajax.data import read

CHART = """subject_id,hadm_id,stay_id,charttime,storetime,itemid,value,valuenum,valueuom
1,11,111,2180-07-23 14:00:00,2180-07-23 14:20:00,220045,91,91,bpm
1,11,111,2180-07-23 15:30:00,2180-07-23 15:40:00,220739,To Speech,3,
1,12,121,2181-01-02 08:00:00,2181-01-02 08:10:00,220048,1st AV Block,,
2,21,211,2150-03-01 10:00:00,2150-03-01 10:05:00,220045,70,70,bpm
2,21,212,2150-03-09 10:00:00,2150-03-09 10:05:00,220045,75,75,bpm
"""
ADMISSIONS = """subject_id,hadm_id,admittime,dischtime,insurance,hospital_expire_flag
1,11,2180-07-23 12:00:00,2180-07-25 12:00:00,Other,0
1,12,2181-01-02 07:00:00,2181-01-05 12:00:00,Other,1
2,21,2150-03-01 10:00:00,2150-03-20 12:00:00,Medicare,0
"""
PATIENTS = "row_id,subject_id,gender,anchor_age\n7,1,F,52\n8,2,M,67\n"


def test_stays_take_their_admissions_labels_and_their_subjects_descriptors(tmp_path):
    options = {"labels": ADMISSIONS, "static": PATIENTS, "task": "hospital_expire_flag"}
    data, told = with_warnings(read_texts, tmp_path, CHART, **options)
    assert rows(data) == [
        ("111", 2, "220045", 91),
        ("111", 3.5, "220739", 3),
        ("121", 1, "220048=1st AV Block", 1),
        ("211", 0, "220045", 70),
        ("212", 192, "220045", 75),
    ]
    assert data.subjects.tolist() == ["1", "1", "2", "2"] and data.labels.tolist() == [0, 1, 0, 0]
    assert {name: column.tolist() for name, column in data.static.items()} == {
        "anchor_age": [52, 52, 67, 67],
        "gender": ["F", "F", "M", "M"],
    }
    assert data.units == {"220045": "bpm"}
    assert told.endswith("(storetime); give descriptors with --static, or name these with --ignore")


def test_a_subject_with_two_outcomes_cannot_label_its_stays(tmp_path):
    chart = CHART.replace("hadm_id", "other")
    options = {"task": "hospital_expire_flag", "ignore": "other,storetime,admittime,dischtime"}
    with pytest.raises(UajaxError, match=r"labels\.csv, line 3: case 111 has conflicting values"):
        read_texts(tmp_path, chart, labels=ADMISSIONS, **options)


def test_tables_by_stay_and_by_admission_are_not_mixed(tmp_path):
    labs = "subject_id,hadm_id,charttime,itemid,valuenum\n1,11,2180-07-23 13:00:00,50912,0.9\n"
    files = save(tmp_path, "chart.csv", CHART), save(tmp_path, "labs.csv", labs)
    with pytest.raises(UajaxError, match=r"chart\.csv: has cases by stay_id.* --id-column hadm_id"):
        read(*files, ignore="storetime")
    data = read(*files, ignore="storetime", id_column="hadm_id")
    assert rows(data)[:2] == [("11", 0, "50912", 0.9), ("11", 1, "220045", 91)]


@pytest.mark.parametrize("options", [{}, {"labels": "stay_id,died\n1,0\n"}])
@pytest.mark.filterwarnings("ignore:.*a label is never an input")
def test_a_column_called_label_that_names_the_variable(tmp_path, options):
    text = "stay_id,time,label,valuenum\n1,0,HR,80\n1,1,Temp,37\n1,2,MAP,70\n"
    with pytest.raises(UajaxError, match="--variable-column"):
        read_texts(tmp_path, text, **options)
    data = read_texts(tmp_path, text, variable_column="label", **options)
    assert data.variables == ("HR", "MAP", "Temp")


def test_a_row_number_called_id_is_not_the_case(tmp_path):
    text = "id,patient_id,time,HR\n1,7,0,80\n2,7,1,81\n3,8,0,70\n"
    data = read_texts(tmp_path, text, labels="id,patient_id,y\n1,8,1\n2,7,0\n")
    assert (data.ids.tolist(), data.labels.tolist(), data.variables) == (
        ["7", "8"],
        [0, 1],
        ("HR",),
    )


def test_eicus_offsets_are_minutes(tmp_path):
    text = "patientunitstayid,labresultoffset,labname,labresult\n1,-90,K,4\n"
    assert rows(read_texts(tmp_path, text, time_column="labresultoffset")) == [("1", -1.5, "K", 4)]


def test_a_folder_of_tables_is_not_taken_for_physionet(tmp_path):
    save(tmp_path, "chartevents.csv", CHART)
    with pytest.raises(UajaxError, match=r"is a folder of tables; name .*chartevents\.csv"):
        read(tmp_path)


def test_a_stay_has_one_subject(tmp_path):
    with pytest.raises(UajaxError, match="line 3: case 1 has conflicting values of subject_id"):
        read_texts(tmp_path, "stay_id,subject_id,time,HR\n1,7,0,80\n1,8,1,81\n")


STAYS = """subject_id,hadm_id,stay_id,unit,intime,outtime,los
1,11,111,MICU,2180-07-23 13:00:00,2180-07-24 19:00:00,1.25
1,12,121,MICU,2181-01-02 08:00:00,2181-01-02 14:00:00,0.25
2,21,211,SICU,2150-03-01 10:00:00,2150-03-03 10:00:00,2
2,21,212,SICU,2150-03-09 09:00:00,2150-03-11 09:00:00,2
"""
LABS = """subject_id,hadm_id,charttime,itemid,valuenum
2,21,2150-03-01 12:00:00,7,1.1
2,21,2150-03-05 12:00:00,7,1.2
2,,2150-03-09 12:00:00,7,1.3
2,21,2150-03-10 12:00:00,8,1.4
"""
ITEMS = "itemid,label,unitname\n220045,Pulse,\n7,Lactate,mmol/L\n8,Lactate,\n220739,Eyes,\n"


@pytest.fixture
def export(tmp_path):
    def read_export(*series, **options):
        series = [save(tmp_path, f"{name}.csv", text) for name, text in series or tables]
        static = [save(tmp_path, "stays.csv", STAYS), save(tmp_path, "patients.csv", PATIENTS)]
        return with_warnings(read, *series, static=static, **options)

    tables = [("chart", CHART), ("labs", LABS)]
    return read_export


def test_rows_without_a_stay_go_to_the_stay_that_holds_their_time(export):
    data, told = export()
    labs = [row for row in rows(data) if row[2] in "78"]
    assert labs == [("211", 2, "7", 1.1), ("212", 3, "7", 1.3), ("212", 27, "8", 1.4)]
    assert "labs.csv, line 3: left out 1 rows whose time lies in no stay" in told
    assert data.subjects.tolist() == ["1", "1", "2", "2"]
    alone, _ = export(("labs", LABS), id_column="stay_id")
    assert rows(alone) == labs


def test_several_static_tables_without_what_is_known_at_discharge(export):
    data, told = export()
    assert list(data.static) == ["anchor_age", "gender", "unit"]
    assert "left out los, which may be known only at discharge" in told
    assert list(export(keep="los,gender")[0].static) == ["gender", "los"]


def test_a_dictionary_gives_names_and_units_that_later_data_keeps(export, tmp_path):
    data, _ = export(dictionary=save(tmp_path, "items.csv", ITEMS), ignore="220048")
    assert data.variables == ("Eyes", "Lactate (7)", "Lactate (8)", "Pulse")
    assert data.units == {"Lactate (7)": "mmol/L", "Pulse": "bpm"}
    assert rows(export(like=data.reading)[0]) == rows(data)


def test_variables_are_kept_by_name_or_code_and_short_stays_are_counted(export, tmp_path):
    options = {"dictionary": save(tmp_path, "items.csv", ITEMS), "min_stay": 24, "window": 24}
    data, told = export(keep="pulse,7,Urea", **options)
    assert data.variables == ("Lactate", "Pulse") and data.ids.tolist() == ["111", "211", "212"]
    assert "left out 1 of 4 cases that last under 24 hours (121)" in told
    assert "has no Urea; check the spelling in --keep" in told


def test_a_mistyped_year_outside_the_window_does_no_harm_unless_it_is_the_start(export):
    late = ("chart", CHART + "1,11,111,2181-07-23 15:00:00,,220045,1,1,bpm\n")
    assert rows(export(late, window=24)[0]) == rows(export(("chart", CHART), window=24)[0])
    with pytest.raises(UajaxError, match=r"stays\.csv, line 2: .*mistyped year"):
        export(("chart", CHART.replace("2180", "2182")), window=24)


def test_each_table_may_name_its_own_columns(tmp_path):
    first = save(tmp_path, "drugs.csv", "id,given,charted,drug,dose\n1,2,3,heparin,5\n")
    second = save(tmp_path, "labs.csv", "id,given,charted,assay,level\n1,4,6,K,4\n")
    options = {"variable_column": "drug,assay", "value_column": "dose,level"}
    data, _ = with_warnings(read, first, second, time_column="drugs=given,labs=charted", **options)
    assert rows(data) == [("1", 2, "heparin", 5), ("1", 6, "K", 4)]


def test_row_numbers_and_other_tables_keys_are_no_inputs(tmp_path):
    text = "vitalid,patientunitstayid,observationoffset,nurse_id,wardID,fluid\n5,1,30,8,2,100\n"
    data, told = with_warnings(read_texts, tmp_path, text)
    assert rows(data) == [("1", 0.5, "fluid", 100)]
    assert "left out vitalid, nurse_id, wardID, which look like row numbers" in told
