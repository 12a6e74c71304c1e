"""What `uajax inspect` says, and its warning of an input that gives the label away."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from tests.helpers import call
from tests.readings import LABELS, LONG, STATIC, save
from uajax.data import from_arrays, read
from uajax.data.leaks import find_leaks

CASES = 200
NUMBER = np.arange(CASES)
DIED = NUMBER % 4 == 0


@pytest.fixture
def arguments(tmp_path):
    series = save(tmp_path, "series.csv", LONG + "1,3,HR,\n")
    static, labels = save(tmp_path, "static.csv", STATIC), save(tmp_path, "labels.csv", LABELS)
    return ["inspect", series, "--static", static, "--labels", labels]


def test_the_text_says_what_was_understood(arguments, capsys):
    assert call(*arguments) == 0
    text = " ".join(capsys.readouterr().out.split())
    for part in (
        "3 cases of 3 subjects, 6 measurements",
        "Hours: 0 to 24",
        "Label died: 0: 1 (50.0%), 1: 1 (50.0%); 1 unknown",
        "Temp 2 33.3% 36.6 to 38.25",
        "sex: F: 1 (50.0%), M: 1 (50.0%); 1 unknown",
        "series, a long table id: stay_id time: time (hours) variable: variable",
        "line 8: left out 1 rows whose value is missing",
    ):
        assert part in text


def test_the_json_says_the_same(arguments, capsys):
    assert call(*arguments, "--json", "--time-unit", "days", "--ignore", "sex") == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["cases"], result["hours"]["max"], list(result["static"])) == (3, 576, ["age"])
    assert result["variables"]["Temp"]["missing"] == pytest.approx(1 / 3)
    assert result["labels"] == {"died": {"unknown": 1, "counts": {"0": 1, "1": 1}}}
    assert len(result["skipped"]) == 1 and result["warnings"] == []


def test_an_error_is_one_line_with_file_line_and_remedy(tmp_path, capsys):
    assert call("inspect", save(tmp_path, "a.csv", "id,time,HR\n1,01/02/2024,80\n")) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(
        "a.csv, line 2: '01/02/2024' is ambiguous; give --day-first or --month-first"
    )


def test_data_without_labels_is_inspected(tmp_path, files, capsys):
    assert call("inspect", shutil.copytree(files / "set-b", tmp_path / "new")) == 0
    assert "No labels were read" in capsys.readouterr().out


def test_many_codes_are_cut_short_and_control_characters_escaped(tmp_path, capsys):
    text = "id,time,code\n1,0,\x1b[2J\n" + "".join(f"1,0,c{n}\n" for n in range(99))
    assert call("inspect", save(tmp_path, "a.csv", text)) == 0
    out = capsys.readouterr().out
    assert "and 40 rarer ones" in out and r"\x1b[2J" in out and "\x1b" not in out


def noise(steps=2):
    return np.random.default_rng(0).normal(size=(CASES, steps, 2))


def with_last(column, y=DIED):
    x = noise()
    x[:, 0, 1], x[:, 1, 1] = np.nan, column
    return from_arrays(x, y, variables=["HR", "culprit"])


SOME_OF_THE_DEAD = np.where(DIED & (NUMBER < 80), 1, np.nan)
LEAKS = {
    "last value alone has AUROC 1.000": with_last(noise()[:, 0, 0] - 9 * DIED),
    "presence alone has AUROC 1.000": with_last(np.where(DIED, 1, np.nan)),
    "always goes with one class, 20 times": with_last(SOME_OF_THE_DEAD),
    "one class, 20 times": with_last(SOME_OF_THE_DEAD, ~DIED),
    "rank correlation 1.000": with_last(NUMBER**2, NUMBER / 7),
    "being morgue": from_arrays(
        noise(), DIED, static={"culprit": np.where(DIED, "morgue", "ward")}
    ),
    "give y01 away": with_last(DIED, np.c_[NUMBER % 3 == 0, DIED, np.full(CASES, np.nan)]),
    "AUROC 1.000": with_last(DIED, np.where(DIED, "dead", ["home", "ward"] * (CASES // 2))),
}


@pytest.mark.parametrize("evidence", LEAKS)
def test_an_input_that_gives_the_label_away(evidence):
    (warning,) = find_leaks(LEAKS[evidence])
    assert warning.startswith("culprit may give") and evidence in warning and "--ignore" in warning


def test_a_label_at_each_step_is_given_away_only_by_what_is_known_by_then():
    x = noise(steps=4)
    assert "x01 may give" in find_leaks(from_arrays(x, x[..., 1] > 0))[0]
    assert not find_leaks(from_arrays(x, np.roll(x[..., 1], -1, axis=1) > 0))


def test_a_records_length_gives_the_length_of_stay_away_until_a_window_hides_it():
    stay = 30.0 + NUMBER
    data = from_arrays(noise(), stay, times=np.c_[np.zeros(CASES), stay])
    assert "length may give outcome away" in find_leaks(data)[0]
    assert not find_leaks(replace(data, reading={"options": {"window": 24}}))


def test_the_command_warns_and_its_remedy_works(tmp_path, capsys):
    np.savez(tmp_path / "a.npz", x=noise() + DIED[:, None, None] * np.array([[[0, 9]]]), y=DIED)
    for flags, warns in (([], True), (["--ignore", "x01"], False)):
        assert call("inspect", tmp_path / "a.npz", *flags) == 0
        assert ("x01 may give outcome away" in capsys.readouterr().out) == warns


def test_thousands_of_random_codes_raise_no_alarm():
    x = np.where(np.random.default_rng(0).random((CASES, 1, 2000)) < 0.06, 1, np.nan)
    assert find_leaks(from_arrays(x, DIED)) == []


@pytest.mark.parametrize("task", ["physionet", "mortality24", "kidney_function", "sepsis", "los"])
def test_the_real_data_raises_no_alarm(physionet, task):
    cohorts = [physionet.parent / "yaib" / task / name for name in ("eicu_demo", "mimic_demo")]
    for source in [physionet / "set-a.tar.gz"] if task == "physionet" else cohorts:
        assert find_leaks(read(source)) == []
