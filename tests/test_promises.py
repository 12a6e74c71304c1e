"""What users were promised: their programs keep working, and their stored runs keep opening.

The runs in `saved/` were written from `uajax.data.simulate`, by the format version in their names.
Never make them anew; a later format adds its own runs beside these.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uajax
from tests.helpers import SAVED, call, pooling, sequences
from tests.public_surface import surface

HERE = Path(__file__).parent


def table(path):
    """A real outcome's decision is its mean, so it is kept only as answered or not."""
    rows = pd.read_csv(path)
    return rows.assign(decision=rows["decision"] == "unknown") if "mean" in rows else rows


def test_the_public_signatures_and_flags_are_the_pinned_ones():
    assert surface() == (HERE / "public_api.txt").read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize(
    "name",
    ["v1-binary", "v1-per-step-regression", "v2-events", "v2-survival", "v3-events", "v3-per-step"],
)
def test_a_saved_run_opens_with_the_same_predictions(name, tmp_path):
    assert call("predict", SAVED / name, SAVED / "new.csv", "--out", tmp_path / "p.csv") == 0
    expected = table(SAVED / f"{name}.csv")
    found = table(tmp_path / "p.csv")[expected.columns]
    if name.startswith("v3"):  # these tables' intervals lack the variance beyond the prototypes
        low, high = ("mean_low", "mean_high") if "mean" in found else ("low", "high")
        added = found["training_variance"] / expected["training_variance"]
        assert (found[low] <= expected[low]).all() and (found[high] >= expected[high]).all()
        assert added.between(1, 2).all()
        found, expected = (
            rows.drop(columns=[low, high, "training_variance"]) for rows in (found, expected)
        )
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["v2-events", "v3-events"])
def test_a_saved_run_explains_as_it_did(name):
    run = uajax.load(SAVED / name)
    data = uajax.data.read(SAVED / "new.csv", like=run.provenance["reading"])
    own = run.explain(data).terms.measurements
    expected = pd.read_csv(SAVED / f"{name}-readings.csv")
    found = [own.contributions.mean, own.contributions.high, own.fault_chance]
    np.testing.assert_allclose(found, expected.T, rtol=1e-3, atol=1e-4)


def test_a_saved_model_of_ones_own_opens_with_the_same_predictions():
    found = uajax.load(SAVED / "v2-own", model=pooling).predict(sequences())
    expected = pd.read_csv(SAVED / "v2-own.csv")
    np.testing.assert_allclose([found.mean, found.std], expected.T, atol=1e-4)


def test_a_saved_checkpoint_resumes(tmp_path):
    run = shutil.copytree(SAVED / "v1-binary", tmp_path / "run")
    before = uajax.load(run).history.train_loss
    assert call("train", SAVED / "train.csv", "--out", run, "--resume", "--epochs", 5) == 0
    after = uajax.load(run).history.train_loss
    assert len(after) == 5 and (after[: len(before)] == before).all()


@pytest.mark.parametrize(("flags", "status"), [("", 0), ("--epochs 5", 2), ("--coverage 0.7", 2)])
def test_resuming_never_replaces_a_finished_run_of_format_2(tmp_path, flags, status):
    run = shutil.copytree(SAVED / "v2-events", tmp_path / "run")
    shutil.copy(SAVED / "v2-checkpoint" / "checkpoint.npz", run)
    before = {file.name: file.read_bytes() for file in run.iterdir()}
    assert call("train", SAVED / "train.csv", "--out", run, "--resume", *flags.split()) == status
    assert {file.name: file.read_bytes() for file in run.iterdir()} == before
