"""What a user waits for at the shell, on PhysioNet 2012, beside another way of doing the same."""

import tarfile
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from experiments import tables
from experiments.common import DATA, labels, physionet
from experiments.speed.scripts import FITS
from experiments.speed.timing import Times, command, in_turns, race, script, seconds

SET_A, SET_B = (DATA.resolve() / f"set-{name}.tar.gz" for name in "ab")
COHORT = 200
_PEER = "five LightGBM models with TreeSHAP"


def _three_commands(folder: Path, out: Path) -> None:
    run, uajax = folder / "run", partial(command, cache=folder / "commands")
    uajax("train", SET_A, "--out", run, "--overwrite")
    uajax("predict", run, SET_B, "--out", out)
    uajax("explain", run, SET_B, "--out", folder / "importance.csv")


def _auroc(predictions: Path) -> float:
    test, found = physionet("b"), pd.read_csv(predictions, dtype={"id": str}, index_col="id")
    return roc_auc_score(labels(test), found.loc[test.ids, "probability"])


def whole_job(rounds: int) -> tables.Table:
    """Train on set A, and then predict and explain set B."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        jobs: dict[str, Callable[[Path], None]] = {
            "uajax, as three commands": partial(_three_commands, folder),
            "uajax, as one script": partial(script, "with_uajax", SET_A, SET_B, cache=folder / "a"),
            _PEER: partial(script, "with_lightgbm", SET_A, SET_B, cache=folder / "b"),
        }
        outs = {job: folder / f"{number}.csv" for number, job in enumerate(jobs)}
        times = race({job: partial(jobs[job], outs[job]) for job in jobs}, rounds)
        aurocs = {job: _auroc(out) for job, out in outs.items()}
    peer = times[_PEER]
    return {
        job: {
            "cold, s": f"{own.first:.1f}",
            "warm, s": f"{own.median:.1f}",
            "cold, times LightGBM": "" if own is peer else f"{own.first / peer.median:.2f}",
            "warm, times LightGBM": "" if own is peer else own.ratio(peer),
            "AUROC": aurocs[job],
        }
        for job, own in times.items()
    }


def _extract(source: Path, count: int, folder: Path) -> Path:
    with tarfile.open(source) as archive:
        records = [member for member in archive if Path(member.name).stem.isdigit()]
        archive.extractall(folder, records[:count], filter="data")
    return folder


def _compared(times: Mapping[str, np.ndarray]) -> dict[str, str]:
    now, before = (Times(np.nan, rounds) for rounds in times.values())
    return {
        "now, s": f"{now.median:.1f}",
        "before, s": f"{before.median:.1f}",
        "times as fast": before.ratio(now),
    }


def against_release(checkout: Path, rounds: int) -> tables.Table:
    """Today's commands beside those of another checkout. Each uses the run that it trained."""
    if not (checkout / "uajax" / "__main__.py").is_file():  # or today's code would race itself
        raise SystemExit(f"{checkout} is not a checkout of uajax")
    with tempfile.TemporaryDirectory() as name:
        folder, codes = Path(name), {"now": tables.ROOT, "before": checkout}
        cohort = _extract(SET_A, COHORT, folder / "cohort")
        patient = _extract(SET_B, 1, folder / "patient")

        def train(side: str) -> None:
            options = ("--labels", SET_A.with_name("Outcomes-a.txt"), "--overwrite")
            cache = Path(tempfile.mkdtemp(dir=folder))
            command("train", cohort, "--out", folder / side, *options, cache=cache, cwd=codes[side])

        def use(verb: str, data: Path, out: str, side: str) -> None:
            cache = folder / f"{verb}-{side}"
            command(verb, folder / side, data, "--out", folder / out, cache=cache, cwd=codes[side])

        def timed(job: Callable[[str], None], rounds: int) -> dict[str, np.ndarray]:
            return in_turns({side: partial(job, side) for side in codes}, rounds)

        predict = partial(use, "predict", patient, "risk.csv")
        report = partial(use, "report", SET_B, "report.html")
        times = {f"`train` on {COHORT} stays, cold": timed(train, rounds)}
        timed(predict, 1)  # fills the caches
        times["`predict` for one patient, warm"] = timed(predict, rounds)
        times["`report` of set B, cold"] = timed(report, 1)
        times["`report` of set B, warm"] = timed(report, 1)
    return {job: _compared(own) for job, own in times.items()}


def bootstrap() -> tables.Table:
    """Fits to set A under `jax.vmap`, beside as many commands, which share a cache."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def commands() -> None:
            for seed in range(FITS):
                out = folder / f"run-{seed}"
                command("train", SET_A, "--seed", seed, "--out", out, cache=folder / "commands")

        mapped = seconds(partial(script, "bootstrap", SET_A, cache=folder / "script"))
        one_by_one = seconds(commands)
    return {
        f"{FITS} fits under `jax.vmap`": {"s": f"{mapped:.0f}"},
        f"{FITS} commands `uajax train`": {
            "s": f"{one_by_one:.0f}",
            "times as long": f"{one_by_one / mapped:.2f}",
        },
    }
