"""Training and predicting shard by shard, with pieces and samples made tiny."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import uajax
from tests.helpers import ROOT, assert_trees_close, assert_trees_equal, call
from uajax import Settings, UajaxError, UajaxWarning
from uajax._runtime import shelf
from uajax.cli import reading
from uajax.data import read, shards
from uajax.data.dataset import concatenate
from uajax.data.sharded import reader, store
from uajax.data.tables import cutting

SUBJECTS, EACH, FILES = 240, 12, 4
BEGIN = pd.Timestamp("2024-01-01")
SHORT = Settings(samples=4)
SPLITS = np.array(["train"] * 4 + ["tuning", "held_out"])[np.arange(SUBJECTS) % 6]


def tables():
    """Events in MEDS's columns, and labels at two times for each subject."""
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(SUBJECTS), EACH)
    level, code = rng.normal(size=(SUBJECTS, 2)), np.tile([0, 1], len(subject) // 2)
    events = {
        "subject_id": subject,
        "time": BEGIN + pd.to_timedelta(np.tile(np.arange(EACH), SUBJECTS), "h"),
        "code": np.array(["HR", "SBP"])[code],
        "numeric_value": 80 + 10 * level[subject, code] + rng.normal(size=len(subject)),
    }
    labels = {
        "subject_id": np.repeat(np.arange(SUBJECTS), 2),
        "prediction_time": BEGIN + pd.to_timedelta(np.tile([8, EACH], SUBJECTS), "h"),
        "boolean_value": np.repeat(2 * level[:, 0] + rng.logistic(size=SUBJECTS) > 0, 2),
    }
    return pd.DataFrame(events), pd.DataFrame(labels)


def save(file, frame):
    file.parent.mkdir(parents=True, exist_ok=True)
    frame.to_parquet(file, index=False, row_group_size=200)
    return file


def write(folder, events, key="subject_id"):
    for number, own in events.groupby(events[key] * FILES // SUBJECTS):
        save(folder / f"{number}.parquet", own)
    return folder


def meds(root, events, labels, splits=SPLITS):
    write(root / "data", events)
    save(root / "labels/death.parquet", labels)
    if splits is not None:
        table = pd.DataFrame({"subject_id": np.arange(SUBJECTS), "split": splits})
        save(root / "metadata/subject_splits.parquet", table)
    return root


@pytest.fixture
def tiny(monkeypatch):
    monkeypatch.setattr(reader, "PIECE_ROWS", 400)
    monkeypatch.setattr(reader, "SAMPLE_ROWS", 300)
    monkeypatch.setattr(reading, "SHARDED_ROWS", 1000)
    monkeypatch.setattr(shelf, "IN_MEMORY", 20_000)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return meds(tmp_path_factory.mktemp("meds"), *tables())


@pytest.fixture(scope="module")
def trained(root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    uajax.train(shards(root), SHORT, out=folder, progress=False)
    return folder


def whole(source):
    """All pieces as one dataset."""
    pieces = []
    source.visit(pieces.append, learn=True)
    return concatenate(pieces[-len(source.visit(lambda data: None)[1]) :])


def assert_same_cases(found, expected):
    assert found.fingerprint() == expected.fingerprint()
    np.testing.assert_array_equal(found.parts, expected.parts)


def assert_same_fit(found, expected, data):
    """By its answers, since rounding may turn the embedding's directions."""
    assert_trees_close(found.state.params["survey"], expected.state.params["survey"])
    assert_trees_close(found.history, expected.history, atol=1e-3)
    first, second = found.predict(data), expected.predict(data)
    for name in ("mean", "std", "low", "high"):
        np.testing.assert_allclose(getattr(first, name), getattr(second, name), atol=1e-3)


def test_the_pieces_of_meds_are_the_dataset(root, tiny):
    source = shards(root)
    assert 0 < len(source.sample) < SUBJECTS and len(source.visit(len)[1]) == 2 * FILES
    assert_same_cases(whole(source), read(root))
    assert_same_cases(whole(source.part("test")), read(root).part("test"))


def test_a_piece_is_halved_where_prediction_times_multiply_its_events(root, monkeypatch):
    monkeypatch.setattr(cutting, "_MOST_OF_PIECE", 700)
    source = shards(root)
    assert len(source.visit(len)[1]) == 2 * FILES
    assert_same_cases(whole(source), read(root))


def test_the_pieces_of_a_long_table_join_their_labels_and_static_rows(tmp_path, tiny):
    events = tables()[0].rename(columns={"subject_id": "stay_id", "code": "variable"})
    folder = write(tmp_path / "events", events.sample(frac=1, random_state=0), "stay_id")
    stays = pd.DataFrame({"stay_id": [f"{n:05}" for n in range(SUBJECTS + 3)]})
    stays.assign(label=np.arange(len(stays)) % 2).to_csv(tmp_path / "labels.csv", index=False)
    static = stays[:SUBJECTS].assign(sex=np.where(np.arange(SUBJECTS) < 200, "F", "M"))
    options = {"labels": tmp_path / "labels.csv", "static": static}
    with pytest.warns(UajaxWarning, match="labels.csv: left out 3 rows whose id has no series"):
        found = whole(shards(folder, **options))
    with pytest.warns(UajaxWarning, match="left out 3 rows"):
        expected = read(folder, **options)
    order = np.argsort(found.ids.astype(int))
    np.testing.assert_array_equal(found.labels[order], expected.labels)
    np.testing.assert_array_equal(found.static["sex"][order], expected.static["sex"])
    assert sorted(zip(found.ids[found.events.case], *found.events[1:], strict=True)) == sorted(
        zip(expected.ids[expected.events.case], *expected.events[1:], strict=True)
    )


def test_what_only_a_late_shard_has_joins_the_plan(tmp_path, tiny):
    events, labels = tables()
    rare = {
        "subject_id": [70, 238, 239],
        "time": [BEGIN, BEGIN, pd.NaT],
        "code": ["A", "B", "TWIN"],
    }
    root = meds(tmp_path, pd.concat([events, pd.DataFrame(rare)]), labels[labels.subject_id >= 60])
    save(root / "metadata/codes.parquet", pd.DataFrame({"code": ["A", "B"], "description": "Fall"}))
    source = shards(root)
    assert source.sample.variables == ("HR", "SBP") and not source.sample.static
    assert_same_cases(found := whole(source), read(root))
    assert {"Fall (A)", "Fall (B)"} < {*found.variables} and found.static["TWIN"].sum() == 2


IDS = np.arange(SUBJECTS)
FIRST, LAST = IDS < SUBJECTS // FILES, IDS == SUBJECTS - 1
SURVIVAL = {"duration": "days", "task": "status"}


def by_stay(**columns):
    return pd.DataFrame({"stay_id": IDS, **columns})


def late_lactate(events):
    rare = {"stay_id": [70, 238, 239], "time": 1, "code": "LAC", "value": [np.nan, 3, 4]}
    return pd.concat([events, pd.DataFrame(rare)])


UNEVEN = {
    "a rare event, coded 2": (None, by_stay(days=IDS + 1, status=1 + LAST), SURVIVAL),
    "a shard with no event": (
        None,
        by_stay(days=IDS + 1, status=np.where(FIRST, "alive", "dead")),
        SURVIVAL | {"event": "dead"},
    ),
    "a shard with nobody past the landmark": (
        None,
        by_stay(days=np.where(FIRST, 1, IDS), status=IDS % 2),
        SURVIVAL | {"landmark": 3},
    ),
    "a shard of short stays": (
        lambda own: own[~FIRST[own.stay_id] | (own.time < 3)],
        by_stay(label=IDS % 2),
        {"min_stay": 4, "window": 4},
    ),
    "a shard of late values": (
        lambda own: own.assign(time=own.time + 10 * FIRST[own.stay_id]),
        by_stay(label=IDS % 2),
        {"window": 4},
    ),
    "a shard with no label times": (
        None,
        by_stay(label=IDS % 2, prediction_time=np.where(FIRST, np.nan, 3)),
        {},
    ),
    "a rare class": (
        None,
        by_stay(label=np.where(LAST, "maybe", np.where(FIRST, "yes", "no"))),
        {},
    ),
    "a tiny cohort": (None, by_stay(label=IDS % 2, prediction_time=3)[-2:], {}),
    "a shard with no subjects": (None, by_stay(label=IDS % 2, subject_id=IDS % 60)[~FIRST], {}),
    "a rare variable that is first empty": (late_lactate, by_stay(label=IDS % 2), {}),
    "a rare static text": (
        None,
        by_stay(label=IDS % 2),
        {"static": by_stay(ward=np.where(LAST, "burns", None))},
    ),
}


@pytest.mark.filterwarnings("ignore::uajax.UajaxWarning")
@pytest.mark.parametrize(("change", "labels", "options"), UNEVEN.values(), ids=UNEVEN)
def test_what_the_sample_or_a_shard_lacks_changes_nothing(tmp_path, tiny, change, labels, options):
    events = tables()[0].rename(columns={"subject_id": "stay_id", "numeric_value": "value"})
    events["time"] = (events.time - BEGIN) / pd.Timedelta(hours=1)
    folder = write(tmp_path, change(events) if change else events, "stay_id")
    source = shards(folder, labels=labels, **options)
    assert str(SUBJECTS - 1) not in source.sample.ids or len(labels) == 2

    def facts(data):
        case, time, variable, value = data.events
        columns = (data.labels, data.durations, data.subject_ids, *data.static.values())
        return (
            data.classes,
            {*zip(data.ids[case], time, np.array(data.variables)[variable], value, strict=True)},
            [dict(zip(data.ids, map(str, own), strict=True)) for own in columns if own is not None],
        )

    assert facts(whole(source)) == facts(read(folder, labels=labels, **options))


def test_a_test_part_that_the_sample_misses_is_still_the_one_predicted(trained, tmp_path, tiny):
    root = meds(tmp_path / "meds", *tables(), np.where(LAST, "held_out", "train"))
    assert "test" not in shards(root).sample.parts
    assert call("predict", trained, root, "--out", tmp_path / "out.csv") == 0
    assert len(pd.read_csv(tmp_path / "out.csv")) == 2


def test_a_warning_of_many_pieces_is_given_once_with_its_file_and_row(tmp_path, tiny):
    events, labels = tables()
    events.loc[events.index % 360 == 359, "code"] = None
    with pytest.warns(UajaxWarning) as caught:
        shards(meds(tmp_path, events, labels)).visit(len)
    (message,) = (str(own.message) for own in caught)
    assert "0.parquet, row 360: left out 1 rows with no code" in message and "7 more" in message


@pytest.mark.parametrize("more", [{}, {"conformal": 0.2}], ids=["tuning part", "left out"])
def test_training_is_that_of_memory(tmp_path, tiny, more):
    root = meds(tmp_path, *tables(), None if more else SPLITS)
    settings = SHORT.changed(**more)
    found, expected = (uajax.train(own(root), settings, progress=False) for own in (shards, read))
    assert found.preprocessor == expected.preprocessor
    assert_same_fit(found, expected, read(root))
    assert_trees_close(
        (found.rule.thresholds, found.conformal),
        (expected.rule.thresholds, expected.conformal),
        1e-3,
    )
    assert found.provenance["subjects"] == expected.provenance["subjects"]


def test_a_subject_with_stays_in_several_shards_is_left_out_as_one(tmp_path, tiny):
    events, labels = (own.rename(columns={"subject_id": "stay_id"}) for own in tables())
    labels = labels.rename(columns={"boolean_value": "label"})
    labels["subject_id"] = labels.stay_id % 100
    folder = write(tmp_path, events, "stay_id")
    found, expected = (
        uajax.train(own(folder, labels=labels), SHORT, progress=False) for own in (shards, read)
    )
    assert_same_fit(found, expected, read(folder, labels=labels))


def test_held_out_subjects_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SAMPLE_EVENTS", 1000)
    events, labels = tables()
    first = uajax.train(shards(meds(tmp_path / "a", events, labels)), SHORT, progress=False)
    events.loc[SPLITS[events.subject_id] == "held_out", "numeric_value"] *= 100
    labels.loc[SPLITS[labels.subject_id] == "held_out", "boolean_value"] ^= True
    second = uajax.train(shards(meds(tmp_path / "b", events, labels)), SHORT, progress=False)
    assert first.preprocessor == second.preprocessor
    assert_trees_equal(first.state.params, second.state.params)
    assert {*SPLITS[np.array(first.provenance["subjects"]["fitted"], int)]} == {"train", "tuning"}


def test_the_commands_give_what_they_give_in_memory(root, trained, tmp_path, request, capsys):
    def results(name):
        assert call("predict", trained, root, "--out", tmp_path / f"{name}.csv") == 0
        assert call("predict", trained, root, "--out", tmp_path / f"{name}.parquet") == 0
        assert call("evaluate", trained, root, "--json") == 0
        out, err = capsys.readouterr()
        written = (
            pd.read_csv(tmp_path / f"{name}.csv"),
            pd.read_parquet(tmp_path / f"{name}.parquet"),
        )
        return written, json.loads(out), "shard by shard" in err

    expected = results("whole")
    request.getfixturevalue("tiny")
    found = results("pieces")
    assert (expected[2], found[2]) == (False, True) and len(found[0][0]) == SUBJECTS // 3
    for first, second in zip(found[0], expected[0], strict=True):
        pd.testing.assert_frame_equal(first, second, atol=1e-5)
    assert found[1]["auroc"] == pytest.approx(expected[1]["auroc"]) and found[1]["auroc"] > 0.7
    assert found[1]["intervals"]["auroc"] == pytest.approx(expected[1]["intervals"]["auroc"])


def test_a_stopped_training_resumes_to_the_same_run(root, trained, tmp_path, monkeypatch, capsys):
    def kill(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        uajax.train(shards(root), SHORT, out=tmp_path / "run", callback=kill, progress=False)
    assert {own.name for own in (tmp_path / "run").iterdir()} == {"checkpoint.npz", "unfinished"}
    monkeypatch.setattr(reading, "SHARDED_ROWS", 1000)
    events, labels = tables()
    events.loc[0, "numeric_value"] += 1
    other = meds(tmp_path / "other", events, labels)
    assert call("train", other, "--out", tmp_path / "run", "--resume") == 2
    assert "trained with other cases" in capsys.readouterr().err
    assert call("train", root, "--out", tmp_path / "run", "--resume") == 0
    assert_trees_equal(*(uajax.load(own).state.params for own in (tmp_path / "run", trained)))


def test_two_processes_give_the_result_of_one(root, trained, tmp_path):
    broken = shutil.copytree(root, tmp_path / "broken")
    save(broken / "data/3.parquet", tables()[0][-EACH:].drop(columns="code"))
    commands = [
        ["train", root, "--out", tmp_path / "run", "--samples", 4],
        ["predict", tmp_path / "run", root, "--out", tmp_path / "p.csv"],
        ["train", broken, "--out", tmp_path / "other"],  # which only the second can see
    ]
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        words = [sys.executable, "-m", "tests.runs.on_shards", str(free.getsockname()[1])]
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    options = {"cwd": ROOT, "env": environment, "stdout": subprocess.PIPE, "text": True}
    commands = [json.dumps([*map(str, own)]) for own in commands]
    processes = [subprocess.Popen([*words, rank, *commands], **options) for rank in "01"]
    try:
        said = [json.loads(own.communicate(timeout=300)[0].splitlines()[-1]) for own in processes]
    finally:
        for process in processes:
            process.kill()
    assert said == [[[0, 0, 2], [f"{n}.parquet", f"{n + 2}.parquet"]] for n in (0, 1)]
    found, expected = uajax.load(tmp_path / "run"), uajax.load(trained)
    assert found.preprocessor == expected.preprocessor
    assert_same_fit(found, expected, read(root))
    risk = expected.predict(test := read(root).part("test")).mean
    written = pd.read_csv(tmp_path / "p.csv")
    assert written["id"].tolist() == test.ids.tolist()
    np.testing.assert_allclose(written["probability"], risk, atol=1e-3)


def test_the_manuals_example_runs(root, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "hospitals.md").read_text(encoding="utf-8")
    shutil.copytree(root, tmp_path / "meds")
    monkeypatch.chdir(tmp_path)
    exec(re.findall(r"```py\n(.*?)```", page, re.DOTALL)[0], names := {})
    assert list(names["risk"]) == read(root).part("test").ids.tolist()


def test_a_subject_in_two_shards_is_refused(root, tmp_path):
    copy = shutil.copytree(root, tmp_path / "copy")
    save(copy / "data/9.parquet", tables()[0][:1])
    with pytest.raises(UajaxError, match=r"0.parquet: subject_id 0 is in .*9.parquet too"):
        shards(copy)


def test_a_prediction_that_fails_in_a_late_shard_writes_nothing(trained, tmp_path, tiny, capsys):
    events, labels = tables()
    events.loc[events.subject_id >= 210, "code"] = "OTHER"
    assert (
        call("predict", trained, meds(tmp_path / "a", events, labels), "--out", tmp_path / "p.csv")
        == 2
    )
    assert "3.parquet: has none of the model's variables" in capsys.readouterr().err
    assert [own.name for own in tmp_path.iterdir()] == ["a"]


@pytest.mark.parametrize(
    "words",
    [
        "inspect DATA",
        "crossval DATA --out OUT",
        "report RUN DATA --out OUT",
        "train DATA --out OUT --model retain",
    ],
)
def test_other_commands_refuse_what_is_too_large(
    words, root, trained, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(reading, "MOST_WHOLE_ROWS", 1000)
    places = {"DATA": root, "RUN": trained, "OUT": tmp_path / "out"}
    assert call(*(places.get(word, word) for word in words.split())) == 2
    assert "has 2,880 rows, and 1,000 can be read at once" in capsys.readouterr().err


def test_what_shards_cannot_do_is_refused(root, trained, files):
    with pytest.raises(UajaxError, match="only the events model"):
        uajax.train(shards(root), Settings(model="retain"))
    with pytest.raises(UajaxError, match="leave out --devices and --validation"):
        uajax.train(shards(root), validation=read(root))
    with pytest.raises(UajaxError, match="has no train part"):
        shards(root).part("test").part("train")
    for refused in (
        lambda: uajax.train(read(root), validation=shards(root)),
        lambda: uajax.train_sweep(shards(root), grid={"seed": [0, 1]}),
        lambda: uajax.recalibrate(uajax.load(trained), shards(root)),
    ):
        with pytest.raises(UajaxError, match="takes a Dataset, not Shards"):
            refused()
    with pytest.raises(UajaxError, match="only those are read in shards"):
        shards(files / "set-a")
