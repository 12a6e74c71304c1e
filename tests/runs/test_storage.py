import json
import math
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

import uajax
from tests.helpers import TINY, assert_trees_equal
from uajax import UajaxError
from uajax._runtime import archives
from uajax.decisions import Rule


@pytest.fixture
def copy(run_folder, tmp_path):
    return shutil.copytree(run_folder, tmp_path / "run")


def test_a_saved_run_comes_back_whole(run, unseen, tmp_path):
    extras = {"rule": Rule("spread", (-math.inf, 0.1)), "conformal": np.array([0.3, math.inf])}
    run = replace(run, temperature=1.3, **extras)
    uajax.save(tmp_path, run)
    again = uajax.load(tmp_path)
    assert_trees_equal((again.predict(unseen), again.history), (run.predict(unseen), run.history))
    assert (again.rule, again.settings, again.provenance) == (
        run.rule,
        run.settings,
        run.provenance,
    )
    assert again.conformal.tolist() == [0.3, math.inf]
    assert {"versions", "device", "generator", "data_sha256", "subjects"} <= again.provenance.keys()


@pytest.mark.parametrize("name", ["run.json", "weights-*.npz"])
@pytest.mark.parametrize(
    "damage",
    [lambda raw: raw[: len(raw) // 2], lambda raw: b"", lambda raw: raw.replace(b"4", b"5", 9)],
)
def test_damage_names_the_file_and_the_remedy(copy, name, damage):
    file = next(copy.glob(name))
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(UajaxError, match=rf"{file.name}.*is damaged.*train it again"):
        uajax.load(copy)


def test_a_damaged_checkpoint_is_named(copy, cohort):
    (copy / "checkpoint.npz").write_bytes(b"PK\3\4")
    with pytest.raises(UajaxError, match=r"checkpoint\.npz: is damaged.*--overwrite"):
        uajax.train(cohort, TINY, out=copy, resume=True)


def test_a_newer_format_an_unfinished_run_and_no_run(copy):
    (copy / "run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UajaxError, match="upgrade uajax"):
        uajax.load(copy)
    (copy / "run.json").unlink()
    with pytest.raises(UajaxError, match="--resume"):
        uajax.load(copy)
    with pytest.raises(UajaxError, match="does not exist"):
        uajax.load(copy / "nothing")


def test_pickled_arrays_are_refused(tmp_path):
    np.savez(tmp_path / "objects.npz", params=np.array([{}], object))
    with pytest.raises(ValueError, match="allow_pickle"):
        archives.unpack((tmp_path / "objects.npz").read_bytes())


@pytest.mark.parametrize("writes", [0, 1])
def test_a_kill_while_saving_leaves_the_old_run(run, copy, monkeypatch, writes):
    left = iter(range(writes))
    monkeypatch.setattr(os, "fsync", lambda _: next(left))
    with pytest.raises(StopIteration):
        uajax.save(copy, replace(run, history=None, temperature=2.0), overwrite=True)
    assert uajax.load(copy).temperature == 1 and uajax.load(copy).history is not None
