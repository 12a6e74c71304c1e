"""What users were promised: their programs keep working, and their stored runs keep opening.

`saved/` was written by format version 1, from `uajax.data.simulate`. Never make it anew; a later
format adds its own runs beside these.
"""

import csv
import shutil
from pathlib import Path

import pytest

import uajax
from tests.helpers import call
from tests.public_surface import surface

HERE = Path(__file__).parent
SAVED = HERE / "saved"


def table(path):
    def cell(text):
        return text if text.startswith(("{", "unknown")) else float(text)

    with path.open(newline="", encoding="utf-8") as file:
        return [{name: cell(text) for name, text in row.items()} for row in csv.DictReader(file)]


def test_the_public_signatures_and_flags_are_the_pinned_ones():
    assert surface() == (HERE / "public_api.txt").read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("name", ["v1-binary", "v1-per-step-regression"])
def test_a_saved_run_opens_with_the_same_predictions(name, tmp_path):
    assert call("predict", SAVED / name, SAVED / "new.csv", "--out", tmp_path / "p.csv") == 0
    expected = table(SAVED / f"{name}.csv")
    found = [{key: row[key] for key in expected[0]} for row in table(tmp_path / "p.csv")]
    assert found == [pytest.approx(row, rel=1e-3, abs=1e-4) for row in expected]


def test_a_saved_checkpoint_resumes(tmp_path):
    run = shutil.copytree(SAVED / "v1-binary", tmp_path / "run")
    before = uajax.load(run).history.train_loss
    assert call("train", SAVED / "train.csv", "--out", run, "--resume", "--epochs", 5) == 0
    after = uajax.load(run).history.train_loss
    assert len(after) == 5 and (after[: len(before)] == before).all()
