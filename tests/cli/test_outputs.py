"""No command writes over a run's file, or into a folder that another is writing to."""

import shutil
from pathlib import Path

import filelock
import pytest

import uajax
from tests.helpers import SAVED
from uajax.cli import main

DATA = SAVED / "train.csv"


@pytest.fixture
def run(tmp_path):
    return Path(shutil.copytree(SAVED / "v2-events", tmp_path / "run"))


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file()}


def assert_refused(folder, capsys, message, *command):
    before = contents(folder)
    assert main([*map(str, command)]) == 2
    assert message in capsys.readouterr().err and contents(folder) == before


def test_no_file_of_a_run_is_written_over(run, tmp_path, capsys):
    (run / "more.json").write_text("{}")
    for number, file in enumerate(list(run.iterdir())):
        (link := tmp_path / f"link-{number}.json").symlink_to(file)
        for out in (file, link):
            assert_refused(run, capsys, "another name", "inspect", DATA, "--save-plan", out)
            for command in ("predict", "explain", "report"):
                assert_refused(run, capsys, "another name", command, run, DATA, "--out", out)


@pytest.mark.parametrize(
    ("inner", "name"), [("fold-1", "predictions.csv"), ("member-0", "sweep.csv")]
)
def test_nor_is_a_table_of_a_study(run, tmp_path, capsys, inner, name):
    run = run.rename(tmp_path / inner)
    (out := tmp_path / name).write_text("kept")
    assert_refused(tmp_path, capsys, "belongs to the run", "predict", run, DATA, "--out", out)


def test_a_plan_replaces_only_a_plan(tmp_path, capsys):
    (plan := tmp_path / "study.json").write_text('{"auroc": 0.9}')
    assert_refused(tmp_path, capsys, "other than a plan", "inspect", DATA, "--save-plan", plan)
    plan.write_text('{"version": 2,,}')
    assert main(["inspect", str(DATA), "--save-plan", str(plan)]) == 0
    assert main(["inspect", str(plan), "--save-plan", str(plan)]) == 0


def test_no_command_passes_a_lock(run, tmp_path, capsys):
    busy = Path(shutil.copytree(run, tmp_path / "busy"))
    with filelock.FileLock(busy / ".lock"):
        for command in (
            ["recalibrate", run, DATA, "--overwrite", "--out", busy],
            ["train", DATA, "--overwrite", "--out", busy / "fold-1"],
            ["demo", "--overwrite", "--out", busy],
            ["predict", run, DATA, "--out", busy / "risks.csv"],
            ["inspect", DATA, "--save-plan", busy / "study.json"],
        ):
            assert_refused(busy, capsys, "another training is writing here", *command)
        with pytest.raises(uajax.UajaxError, match="another training is writing here"):
            uajax.save(busy, uajax.load(run), overwrite=True)
    uajax.save(busy, uajax.load(run), overwrite=True)
