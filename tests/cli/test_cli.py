import csv
import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import uajax
from tests.helpers import SAVED, TINY_FLAGS, call
from uajax._runtime.files import write_csv


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_report_warns_once_of_an_unknown_variable(run_folder, files, tmp_path, capsys):
    data = shutil.copytree(files, tmp_path / "data") / "set-b"
    with min(data.glob("*.txt")).open("a") as record:
        record.write("01:00,Novel,1\n")
    assert call("report", run_folder, data, "--out", tmp_path / "report.html") == 0
    assert capsys.readouterr().err.count("(Novel)") == 1


def test_train_evaluate_and_predict(files, unseen, tmp_path, capsys):
    run, out = tmp_path / "run", tmp_path / "predictions.csv"
    assert call("train", files / "set-a", "--task", "mortality", "--out", run, *TINY_FLAGS) == 0
    printed = capsys.readouterr()
    assert "sigma" in printed.err and "label 1:" in printed.out
    assert call("evaluate", run, files / "set-b", "--json") == 0
    result = json.loads(capsys.readouterr().out)
    for name in ("auroc", "auprc", "nll", "brier"):
        assert result["intervals"][name][0] < result[name] < result["intervals"][name][1]
    assert result["n"] == 90 and 0 < result["ece"] < 1

    unlabelled = shutil.copytree(files / "set-b", tmp_path / "new")
    (unlabelled / "7.txt").write_text("Time,Parameter,Value\n00:00,RecordID,7\n")
    assert call("predict", run, unlabelled, "--out", out) == 0
    rows = table(out)
    assert list(rows[0])[:6] == ["id", "probability", "std", "aleatoric", "epistemic", "decision"]
    assert all(float(row["low"]) <= float(row["probability"]) <= float(row["high"]) for row in rows)
    assert [row["id"] for row in rows] == ["7", *unseen.ids]
    assert {"0", "unknown"} <= {row["decision"] for row in rows} <= {"0", "1", "unknown"}
    probs = [float(row["probability"]) for row in rows]
    assert roc_auc_score(unseen.labels, probs[1:]) == pytest.approx(result["auroc"], abs=1e-5)


def test_guarantees_can_be_added_and_are_shown(files, tmp_path, capsys):
    flags = ["--max-risk", "0.45", "--conformal", "0.2", "--calibrate", "--ensemble", "1"]
    assert call("train", files / "set-a", "--out", tmp_path, *TINY_FLAGS, *flags) == 0
    assert "On 60 held-out labels" in capsys.readouterr().out
    assert call("evaluate", tmp_path, files / "set-b") == 0
    assert "Conformal sets hold" in capsys.readouterr().out
    assert call("predict", tmp_path, files / "set-b", "--out", tmp_path / "p.csv", "--sigma") == 0
    rows = table(tmp_path / "p.csv")
    assert {row["set"] for row in rows} <= {"{}", "{0}", "{1}", "{0 1}"}
    assert all(float(row["sigma"]) > 0 for row in rows)
    changes = ["--coverage", "0.7", "--conformal-by-class", "--no-calibrate"]
    assert call("train", files / "set-a", "--out", tmp_path, "--resume", *changes) == 0
    run = uajax.load(tmp_path)
    assert (run.settings.max_risk, run.settings.conformal, run.temperature) == (None, 0.2, 1)


def test_an_input_is_protected_under_another_name(files, run_folder, tmp_path, capsys):
    record = shutil.copy(next((files / "set-b").iterdir()), tmp_path / "stay.txt")
    os.link(record, tmp_path / "p.csv")
    assert call("predict", run_folder, record, "--out", tmp_path / "p.csv") == 2
    assert "among this command's inputs" in capsys.readouterr().err


def test_a_private_file_stays_private(tmp_path):
    (tmp_path / "p.csv").touch(mode=0o600)
    write_csv(tmp_path / "p.csv", ["id"], [])
    assert (tmp_path / "p.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_resume_after_a_signal(files, tmp_path, how):
    flags = [str(files / "set-a"), "--out", str(tmp_path), *TINY_FLAGS]
    endless = ["--epochs", "9999", "--patience", "9999"]
    command = [sys.executable, "-m", "uajax", "train", *flags, *endless]
    # A job in the background ignores SIGINT, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("epoch 2"))
        process.send_signal(how)
        rest = process.stderr.read()
    if how == signal.SIGINT:
        assert process.returncode == 130 and "--resume" in rest and "Traceback" not in rest
    done = len(np.load(tmp_path / "checkpoint.npz")["history/train_loss"])
    assert call("train", flags[0], "--out", tmp_path, "--resume", "--epochs", done + 1) == 0
    run = uajax.load(tmp_path)
    assert len(run.history.train_loss) == done + 1 and run.settings.hidden_size == 3


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train {data}/nothing --out {tmp}/run", "no such file"),
        ("train {data}/set-a --out {run}", "already holds a run"),
        ("train {data}/set-a --out {tmp}/run --task fever", "choose one of mortality"),
        ("train {data}/set-a --out {tmp}/run --attention soft", "choose one of"),
        ("train {data}/set-a --out {tmp}/run {tiny} --channels mode", "are ('mode',); choose"),
        ("train {data}/set-a --out {tmp}/run --task short-stay", "Length_of_stay"),
        ("train {data}/set-a --out {tmp}/run --coverage 0.5 --max-risk 0.1", "not both"),
        ("train {data}/set-a --out {tmp}/run {tiny} --learning-rate 1e20", "lower the learning"),
        ("evaluate {tmp} {data}/set-b", "is not a run"),
        ("evaluate {run} {data}/set-b --labels {data}/Outcomes-a.txt", "lists none"),
        ("predict {run} {data}/set-b --out {tmp}", "is a folder"),
        ("predict {run} {data}/set-b --out {run}/run.json", "named like a run's"),
        ("predict {run} {data}/set-b --out {data}/set-b/p.csv", "among this command's inputs"),
        ("report {run} {data}/set-b --out {data}/Outcomes-b.txt", "a set's file"),
        ("predict {run} {data}/set-b --out {data}/Outcomes-b.txt/p.csv", "check the path"),
        ("predict {run} {data}/set-b --out {tmp}/p.csv --samples 0", "at least 1"),
        ("explain {run} {data}/set-b --id 5 --out {tmp}/e.csv", "no case has the id '5'"),
        ("explain {run} {data}/set-b --out {tmp}/e.pdf", "must end in"),
        ("demo --out {data}", "--overwrite"),
    ],
)
def test_bad_input_exits_with_two(files, run_folder, tmp_path, capsys, command, message):
    words = command.replace("{tiny}", " ".join(TINY_FLAGS)).split()
    assert call(*(word.format(data=files, run=run_folder, tmp=tmp_path) for word in words)) == 2
    printed = capsys.readouterr()
    assert message in printed.err.splitlines()[-1] and not printed.out


def test_explain_writes_each_format(files, run_folder, unseen, tmp_path):
    for chosen in (["--id", unseen.ids[3]], []):
        for suffix in ("png", "html", "csv"):
            out = tmp_path / f"{len(chosen)}.{suffix}"
            assert call("explain", run_folder, files / "set-b", *chosen, "--out", out) == 0
        assert (tmp_path / f"{len(chosen)}.png").read_bytes().startswith(b"\x89PNG")
    rows = table(tmp_path / "2.csv")
    assert list(rows[0])[:5] == ["feature", "time", "mean", "low", "high"]
    assert len(rows) == 12 * 6 + 3 + 1 and len(table(tmp_path / "0.csv")) == 12 + 3


@given(st.text(max_size=8).filter(lambda text: "\0" not in text), st.sampled_from("=+-@\ta"))
def test_text_stays_text_in_a_csv(tmp_path_factory, text, first):
    path = tmp_path_factory.getbasetemp() / "text.csv"
    write_csv(path, ["id", "value"], [[first + "x" + text, -1.5]])
    expected = ("a" if first == "a" else "'" + first) + "x" + text
    assert table(path) == [{"id": expected, "value": "-1.5"}]


def test_with_labels_every_case_keeps_its_row(tmp_path):
    """The last case has no prediction time, and so no answer."""
    new = (SAVED / "new.csv").read_text().splitlines()
    first, *_, last = dict.fromkeys(line.partition(",")[0] for line in new[1:])
    labels, out = tmp_path / "labels.csv", tmp_path / "p.csv"
    labels.write_text(f"id,prediction_time,label\n{first},3,1\n{last},,\n")
    flags = [SAVED / "new.csv", "--labels", labels, "--with-labels", "--out", out]
    assert call("predict", SAVED / "v1-binary", *flags) == 0
    found = [(row["id"], row["label"], "prediction time" in row["reason"]) for row in table(out)]
    assert found == [(f"{first}@3", "1", False), (last, "", True)]
