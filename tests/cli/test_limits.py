"""What cannot work is refused at once, with its cause."""

import errno
import gzip
import json
import os
import shutil

import filelock
import numpy as np
import pytest
from matplotlib.figure import Figure

import uajax
from tests.helpers import SAVED, call
from tests.readings import save, with_warnings
from uajax import Settings, UajaxError
from uajax._runtime import archives
from uajax._runtime.files import write_atomically
from uajax.data import archive, from_arrays, read
from uajax.report import style

X = np.random.default_rng(0).normal(size=(20, 2, 1))


def test_a_file_that_swells_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_SWOLLEN_BYTES", 2**20)
    packed = gzip.compress(b"id,time,K\n" + b"1,0,4\n" * 2**22, 6)
    with pytest.raises(UajaxError, match=r"big\.csv\.gz: unpacks to more than 50 times"):
        read(save(tmp_path, "big.csv.gz", packed[:-9]))  # its cut end is never reached


@pytest.mark.parametrize(
    ("command", "flag", "limit"),
    [
        ("predict", "--samples", "1,000,000"),
        ("train", "--samples", "1,000,000"),
        ("train", "--steps", "20,000"),
    ],
)
@pytest.mark.parametrize("number", [10**7, 10**21])
def test_a_huge_number_is_refused_with_its_limit(tmp_path, capsys, command, flag, limit, number):
    run = [SAVED / "v1-binary"] if command == "predict" else []
    assert call(command, *run, SAVED / "new.csv", "--out", tmp_path / "out", flag, number) == 2
    assert f"at most {limit}" in capsys.readouterr().err


def test_python_has_the_same_limit_of_samples():
    with pytest.raises(UajaxError, match="at most 1,000,000"):
        uajax.load(SAVED / "v1-binary").predict(read(SAVED / "new.csv"), samples=10**21)


@pytest.mark.parametrize("huge", [1e12, -1e29])
def test_a_label_that_dwarfs_the_others_is_named(huge):
    y = np.linspace(0.5, 9, 20)
    y[7] = huge
    with pytest.raises(UajaxError, match=r"the label of case 7 is -?1e\+\d\d, where most lie"):
        uajax.train(from_arrays(X, y))


def test_more_members_than_subjects_names_the_flag():
    with pytest.raises(UajaxError, match="give --ensemble 20 or fewer"):
        uajax.train(from_arrays(X, np.arange(20) % 2), Settings(ensemble=21))


@pytest.mark.parametrize("train", [uajax.train, uajax.train_sweep])
def test_a_folder_that_is_being_trained_into_is_refused(tmp_path, train):
    options = {"grid": {}} if train is uajax.train_sweep else {}
    with (
        filelock.FileLock(tmp_path / ".lock"),
        pytest.raises(UajaxError, match="another training is writing here"),
    ):
        train(from_arrays(X), out=tmp_path, overwrite=True, **options)
    with pytest.raises(UajaxError, match="no case has a label"):
        train(from_arrays(X), out=tmp_path, **options)
    assert list(tmp_path.iterdir()) == []


def test_resuming_names_the_cause(tmp_path, capsys):
    run = shutil.copytree(SAVED / "v1-binary", tmp_path / "run")
    resume = ["train", SAVED / "train.csv", "--out", run, "--resume"]
    arrays = archives.unpack((run / "checkpoint.npz").read_bytes())
    header = json.loads(arrays["header"].tobytes())
    header["settings"] |= dict.fromkeys(["conformal", "max_risk", "max_missed"])
    for more, cause in (
        ({}, "without the held-out cases that --max-risk"),
        ({"warp": 9}, "has the setting warp, so a newer version"),
    ):
        header["settings"] |= more
        arrays["header"] = np.frombuffer(json.dumps(header).encode(), "u1")
        (run / "checkpoint.npz").write_bytes(archives.pack(arrays))
        assert call(*resume, "--max-risk", 0.2) == 2 and cause in capsys.readouterr().err


def test_a_full_disk_names_the_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left on device.*run\.json"):
        write_atomically(tmp_path / "run.json", "{}")


def test_a_folder_of_other_files_is_described(tmp_path):
    for name in ("letter.txt", "minutes.txt", "scan.pdf"):
        save(tmp_path, name, "Dear all,\nwe meet on 3 May in room 12, as usual.\n")
    with pytest.raises(UajaxError, match=r"holds letter\.txt, minutes\.txt, scan\.pdf.*give CSV"):
        read(tmp_path)


def picture_of(*names):
    style.name_rows((figure := Figure(figsize=(2, 1))).add_subplot(), names)
    return with_warnings(style.png, figure)


@pytest.mark.filterwarnings("error")
def test_a_name_is_drawn_in_a_font_that_has_its_letters():
    # Of the fonts that come with Matplotlib, only STIX has this one.
    (first, told), (second, _) = picture_of("の"), picture_of("⌓")
    assert not told and first != second


def test_letters_that_no_font_has_give_one_warning(recwarn):
    figure = Figure(figsize=(2, 1))
    figure.text(0, 0, "\U000f7001\U000f7002")
    style.png(figure)
    (warning,) = (own for own in recwarn if issubclass(own.category, UserWarning))
    assert "install one, such as Noto Sans CJK" in str(warning.message)
