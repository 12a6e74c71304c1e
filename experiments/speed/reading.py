"""How long reading takes, and how much memory: PhysioNet's set A, and a long table."""

import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import uajax
from experiments import tables
from experiments.speed.peak import peak_gigabytes

STAYS, ROWS_A_STAY, VARIABLES = 20_000, 500, 50
ROUNDS = 3


def _write(folder: Path) -> None:
    """A hospital's export as CSV and Parquet: stays over ten years, dated, in no order."""
    import pyarrow as pa
    from pyarrow import csv, parquet

    rng, rows = np.random.default_rng(0), STAYS * ROWS_A_STAY
    stay = rng.integers(STAYS, size=rows)
    minute = rng.integers(10 * 365 * 24 * 60, size=STAYS)[stay] + rng.integers(48 * 60, size=rows)
    names = pa.array([f"variable {number}" for number in range(VARIABLES)])
    table = pa.table(
        {
            "stay_id": 30_000_000 + stay,
            "charttime": np.datetime64("2010-01-01T00:00:00") + 60 * minute,
            "variable": names.take(rng.integers(VARIABLES, size=rows)),
            "value": rng.normal(80, 20, rows).round(2),
        }
    )
    csv.write_csv(table, folder / "long.csv")
    parquet.write_table(table, folder / "long.parquet")


def _read(path: Path) -> tuple[float, float, float]:
    read = uajax.data.read
    start, used = time.perf_counter(), time.process_time()
    read(path)
    seconds, used = time.perf_counter() - start, time.process_time() - used
    return seconds, used, peak_gigabytes()


def _in_fresh_process(function: Callable[[Path], Any], path: Path) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, path).result()


def measure() -> tables.Table:
    """Medians over fresh processes. The time includes importing pandas and Arrow where they are
    needed, and the memory is the whole process's peak."""
    from experiments.common import DATA  # here, so that the measured processes do without it

    rows = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write(folder)
        sources = {
            "4,000 PhysioNet stays": DATA / "set-a.tar.gz",
            f"{STAYS * ROWS_A_STAY:,} rows, CSV": folder / "long.csv",
            f"{STAYS * ROWS_A_STAY:,} rows, Parquet": folder / "long.parquet",
        }
        for title, path in sources.items():
            runs = [_in_fresh_process(_read, path) for _ in range(ROUNDS)]
            cells = zip(("s", "CPU s", "peak GB"), np.median(runs, axis=0), strict=True)
            rows[title] = {column: f"{value:.2f}" for column, value in cells}
    return rows
