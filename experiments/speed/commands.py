"""How long the commands take from the shell, with the default model on PhysioNet."""

import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

from experiments import tables
from experiments.common import DATA
from experiments.speed.timing import command, race, seconds, with_cache


def measure() -> tables.Table:
    """Whole jobs once, from an empty compilation cache; quick ones as the median of five."""
    with tempfile.TemporaryDirectory() as name, tarfile.open(DATA / "set-b.tar.gz") as archive:
        folder = Path(name)
        run, stays, test = folder / "run", folder / "stays", DATA / "set-b.tar.gz"
        uajax = partial(command, env=with_cache(folder / "cache"))
        records = [m for m in archive if Path(m.name).stem.isdigit()][:5]
        archive.extractall(stays, records, filter="data")
        jobs = {
            "`train` on set A": uajax("train", DATA / "set-a.tar.gz", "--out", run),
            "`evaluate` on set B": uajax("evaluate", run, test),
            "`report` on set B": uajax("report", run, test, "--out", folder / "report.html"),
        }
        times = {name: seconds(job) for name, job in jobs.items()}
        bare = partial(subprocess.run, [sys.executable, "-c", "import flax.linen"], check=True)
        quick = {
            "a second `predict` on 5 stays": uajax(
                "predict", run, stays, "--out", folder / "p.csv"
            ),
            "`--help`": uajax("--help"),
            "importing Flax, for comparison": lambda: bare().returncode,
        }
        times |= {name: own.median for name, own in race(quick, 5).items()}
    return {name: {"s": f"{own:.3g}"} for name, own in times.items()}
