"""The public datasets of the benchmark, each as a `Dataset`."""

import tarfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.common import DATA, YAIB
from uajax.data import Dataset, Events, TimedLabels, from_arrays, read

_SHARED = DATA.parent
_MOST_CYCLES = 125  # the cap that papers on the turbofan data use
_PLACEHOLDER = 99  # a magnitude of about ±99.99 stands for none


@cache
def _hospital(letter: str) -> Dataset:
    path = _SHARED / "physionet2019" / f"training_set{letter}.tar.xz"
    return read(path, time_column="ICULOS", task="SepsisLabel", per_step=True)


def sepsis(letter: str, *remainders: int) -> Dataset:
    """PhysioNet 2019's stays of one hospital whose number, divided by four, leaves one of these."""
    data = _hospital(letter)
    numbers = np.array([int(name.lstrip("p")) for name in data.ids])
    return data.take(np.isin(numbers % 4, remainders))


@cache
def yaib(task: str) -> Dataset:
    """A task of Yet Another ICU Benchmark, in its eICU demo cohort."""
    return read(YAIB / task / "eicu_demo")


def vowels(part: str) -> Dataset:
    """The `train` or `test` part of Japanese Vowels."""
    with np.load(_SHARED / "japanese-vowels" / "vowels.npz") as arrays:
        x, y = arrays[f"x_{part}"], arrays[f"y_{part}"]
    return from_arrays(x, y, ids=[f"{part}-{n}" for n in range(len(x))], task="speaker")


def _from_rows(ids: pd.Index, owner: pd.Series, hours: pd.Series, values: pd.DataFrame) -> Dataset:
    """The cases `ids`, from a table with a row for each time and a column for each variable."""
    case, numbers = ids.get_indexer(owner).astype("i4"), values.to_numpy(float)
    row, variable = np.nonzero(~np.isnan(numbers) & (case >= 0)[:, None])
    time = hours.to_numpy(float)[row]
    events = Events(case[row], time, variable.astype("i4"), numbers[row, variable])
    return Dataset(ids.to_numpy(str), tuple(values.columns.str.strip()), events)


def turbofan(part: str) -> Dataset:
    """The `train` engines with their remaining cycles at each cycle, or the `test` engines with
    those at their last cycle."""
    folder = _SHARED / "turbofan"
    names = [f"setting {n}" for n in range(1, 4)] + [f"sensor {n}" for n in range(1, 22)]
    table = pd.read_csv(
        folder / f"{part}_FD001.txt.gz", sep=r"\s+", names=["engine", "cycle", *names]
    )
    owner = f"{part}-" + table["engine"].astype(str)
    data = _from_rows(pd.Index(owner.unique()), owner, table["cycle"], table[names])
    table["left"] = table.groupby("engine")["cycle"].transform("max") - table["cycle"]
    if part == "test":
        table = table[table["left"] == 0].assign(left=np.loadtxt(folder / "RUL_FD001.txt"))
    timed = TimedLabels(
        table["engine"].to_numpy("i4") - 1,
        table["cycle"].to_numpy(float),
        table["left"].clip(upper=_MOST_CYCLES).to_numpy(float),
    )
    return replace(data, timed=timed, task="remaining cycles")


def tongji(hours: float = 48) -> Dataset:
    """Death in hospital, from the first `hours` of the patients who stayed longer than that."""
    table = pd.read_excel(_SHARED / "tongji" / "train-375.xlsx", engine="calamine")
    tests, hour = table.columns[7:], pd.Timedelta(hours=1)
    table["id"] = table["PATIENT_ID"].ffill().astype(int)  # an id is one merged cell
    table["hour"] = (table["RE_DATE"] - table["Admission time"]) / hour
    patients = table.drop_duplicates("id").set_index("id")
    patients = patients[patients["Discharge time"] - patients["Admission time"] > hours * hour]
    early = table[table["hour"] <= hours]
    return replace(
        _from_rows(patients.index, early["id"], early["hour"], early[tests]),
        static={name: patients[name].to_numpy(float) for name in ("age", "gender")},
        labels=patients["outcome"].to_numpy(float),
        task="death",
    )


def cirrhosis(seen: int = 730, until: int = 2922) -> Dataset:
    """Death by day `until` in the Mayo Clinic's trial, from the visits up to day `seen`. Patients
    who were gone by day `seen`, or whose fate on day `until` is unknown, are left out."""
    table = pd.read_csv(_SHARED / "pbc" / "pbcseq.csv")
    patients = table.drop_duplicates("id").set_index("id")
    patients["died"] = (patients["status"] == 2) & (patients["futime"] <= until)
    is_known = patients["died"] | (patients["futime"] > until)
    patients = patients[is_known & (patients["futime"] > seen)]
    early = table[table["day"] <= seen]
    return replace(
        _from_rows(patients.index, early["id"], 24 * early["day"], early.loc[:, "ascites":]),
        static={
            "age": patients["age"].to_numpy(float),
            "sex": patients["sex"].to_numpy(str),
            "treatment": patients["trt"].to_numpy(float),
        },
        labels=patients["died"].to_numpy(float),
        task="death",
    )


def _light_curves() -> dict[str, np.ndarray]:
    """For each star, [nights, bands, 3]: the day, the magnitude and its standard error."""
    curves = {}
    with tarfile.open(_SHARED / "rr-lyrae" / "table1.tar.gz") as archive:
        for member in archive:
            if member.name.endswith(".dat") and (file := archive.extractfile(member)):
                curves[Path(member.name).stem] = np.loadtxt(file)[:, 2:].reshape(-1, 5, 3)
    return curves


def rr_lyrae() -> Dataset:
    """Whether a variable star is of type c, and not ab, from its brightness in five bands."""
    stars = pd.read_csv(_SHARED / "rr-lyrae" / "table2.dat.gz", sep=" ", dtype=str)
    curves, columns = _light_curves(), []
    for case, star in enumerate(stars["#id"]):
        night, band = np.nonzero(abs(curves[star][..., 1]) < _PLACEHOLDER)
        day, magnitude, error = curves[star][night, band].T
        hour = 24 * (day - day.min())
        columns.append((np.full(len(day), case, "i4"), hour, band.astype("i4"), magnitude, error))
    return Dataset(
        stars["#id"].to_numpy(str),
        tuple("ugriz"),
        Events(*map(np.concatenate, zip(*columns, strict=True))),
        labels=(stars["type"] == "c").to_numpy(float),
        task="type c",
    )
