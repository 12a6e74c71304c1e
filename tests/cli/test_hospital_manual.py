"""The commands of docs/hospitals.md, on the real demos. One section trains, and all read."""

import json
import re
import shlex
import tarfile
from itertools import islice
from pathlib import Path

import pytest

from tests.helpers import ROOT, call
from uajax.cli.parser import build_parser
from uajax.data import read

DATA = ROOT.parent / "shared" / "data"
# Real exports have rows to leave out and codes to read as missing, of which reading warns.
pytestmark = pytest.mark.filterwarnings("ignore::uajax.UajaxWarning")


def commands(title):
    page = (ROOT / "docs" / "hospitals.md").read_text(encoding="utf-8")
    block = re.search(rf"## {title}\n.*?```sh\n(.*?)```", page, re.DOTALL)[1]
    return [shlex.split(line)[1:] for line in block.replace("\\\n", "").splitlines()]


@pytest.fixture
def follow(tmp_path, monkeypatch, capsys):
    """Run a section's `inspect`. Gives what it found, and the cases of the section's report."""
    monkeypatch.chdir(tmp_path)

    def run_section(title, *folders):
        for name in folders:
            if not (DATA / name).is_dir():
                pytest.skip(f"needs ../shared/data/{name}")
            (tmp_path / name).symlink_to(DATA / name)
        first, *others = commands(title)
        assert call(*first, "--json") == 0
        found = json.loads(capsys.readouterr().out)
        for command in others:
            build_parser().parse_args(command)
        assert found["warnings"] == []
        plan, later = others[0][1], others[1][2]
        data = read(plan)
        return found, data if later == plan else read(later, like=data.reading)

    return run_section


def at_discharge(found):
    return " ".join(text for text in found["skipped"] if "known only at discharge" in text)


def test_mimic(follow):
    found, data = follow("MIMIC-IV", "mimic4-demo")
    assert found["subjects"] <= 100 < found["cases"] and found["hours"]["max"] <= 24
    assert list(found["static"]) == ["anchor_age", "first_careunit", "gender"]
    assert all(name in at_discharge(found) for name in ("los", "last_careunit", "dod"))
    assert {"Heart Rate", "Creatinine"} <= {*data.variables} and "220045" not in found["variables"]


def test_meds(follow, tmp_path):
    import polars as pl
    from meds_evaluation.evaluate import evaluate_binary_classification
    from meds_evaluation.schema import PredictionSchema

    found, _ = follow("MEDS", "mimic4-demo", "mimic4-demo-meds")
    for command in commands("MEDS")[1:]:
        assert call(*command) == 0
    page = (tmp_path / "meds.html").read_text(encoding="utf-8")
    assert found["hours"]["max"] <= 0 and "Heart Rate" in page and "Creatinine" in page
    predictions = pl.read_parquet(tmp_path / "predictions.parquet")
    PredictionSchema.validate(predictions.to_arrow())
    assert len(predictions) == found["parts"]["test"]
    assert evaluate_binary_classification(predictions)


def test_eicu(follow):
    found, data = follow("eICU", "eicu-demo")
    assert list(found["static"]) == ["age", "gender", "unittype"]
    assert "unitdischargestatus" in at_discharge(found) and found["hours"]["max"] <= 24
    assert {"noninvasivemean", "creatinine"} <= {*data.variables}


def test_physionet_2019(follow, tmp_path):
    for name in ("training_setA", "training_setB"):
        if not (packed := DATA / "physionet2019" / f"{name}.tar.xz").exists():
            pytest.skip("needs ../shared/data/physionet2019")
        (tmp_path / name).mkdir()
        with tarfile.open(packed, "r|xz") as archive:
            for member in islice(filter(tarfile.TarInfo.isfile, archive), 60):
                content = archive.extractfile(member).read()
                (tmp_path / name / Path(member.name).name).write_bytes(content)
    found, data = follow("PhysioNet 2019")
    assert found["cases"] == 60 and found["per_step"] and "Age" in found["static"]
    assert "SepsisLabel" not in found["variables"] and "O2Sat" in data.variables and len(data) == 60


def test_tongji(follow):
    found, data = follow("Tongji", "tongji")
    assert found["cases"] == 375 and found["hours"]["max"] <= 72 and len(data.labelled()[1]) == 110
