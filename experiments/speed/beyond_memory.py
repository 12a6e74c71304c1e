"""Training and predicting shard by shard, on simulated MEDS data."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from experiments import tables
from experiments.speed.timing import with_cache

MEASUREMENTS = 100_000_000
ROWS_A_SHARD, ROWS_A_STAY, VARIABLES = 2_000_000, 250, 40
HELD_OUT = 0.2

# The peak is the child's own; on Linux, `ru_maxrss` would start at this process's.
_CHILD = """import sys
from experiments.speed.peak import peak_gigabytes
from uajax.cli import main
status = main(sys.argv[1:])
print(peak_gigabytes())
sys.exit(status)
"""


def write(root: Path, measurements: int) -> tuple[np.ndarray, np.ndarray]:
    """Two-day stays, whose risk follows three variables' levels and one's trend.

    Returns each stay's label and true risk; a stay's number is its subject's id.
    """
    import pyarrow as pa
    from pyarrow import parquet

    def save(name: str, **columns: object) -> None:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(pa.table(columns), root / name)

    rng, stays = np.random.default_rng(0), measurements // ROWS_A_STAY
    codes = pa.array([f"LAB//{number}" for number in range(VARIABLES)])
    level, trend = rng.standard_normal((2, stays, VARIABLES), np.float32)
    risk = 1 / (1 + np.exp(2 - level[:, :3] @ [0.9, -0.7, 0.5] - 0.6 * trend[:, 3]))
    label, subject = rng.random(stays) < risk, np.arange(stays)
    begin = np.datetime64("2010-01-01", "us") + rng.integers(3650, size=stays).astype("m8[D]")
    for shard, own in enumerate(np.array_split(subject, -(-measurements // ROWS_A_SHARD))):
        stay = np.repeat(own, ROWS_A_STAY)
        minute = np.sort(rng.integers(48 * 60, size=(len(own), ROWS_A_STAY))).ravel()
        code = rng.integers(VARIABLES, size=len(stay))
        value = level[stay, code] + trend[stay, code] * (minute / (24 * 60) - 1)
        value += 0.5 * rng.standard_normal(len(stay))
        save(
            f"data/{shard}.parquet",
            subject_id=stay,
            time=begin[stay] + minute.astype("m8[m]"),
            code=codes.take(code),
            numeric_value=(80 + 10 * value).round(1).astype(np.float32),
        )
    at = begin + np.timedelta64(48, "h")
    save("labels/death.parquet", subject_id=subject, prediction_time=at, boolean_value=label)
    split = np.where(subject < (1 - HELD_OUT) * stays, "train", "held_out")
    save("metadata/subject_splits.parquet", subject_id=subject, split=split)
    return label, risk


def _command(folder: Path, *arguments: object) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a fresh process with an empty compilation cache."""
    with tempfile.TemporaryDirectory(dir=folder) as cache:
        words = [sys.executable, "-c", _CHILD, *map(str, arguments)]
        options = {"env": with_cache(Path(cache)), "cwd": Path(__file__).parents[2]}
        start = time.perf_counter()
        output = subprocess.check_output(words, **options)  # type: ignore[call-overload]
        return time.perf_counter() - start, float(output.split()[-1])


def measure() -> tables.Table:
    """Once. `train` takes the training part, and `predict` the stays that are held out."""
    import pandas as pd
    from sklearn.metrics import roc_auc_score

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data, run, out = folder / "meds", folder / "run", folder / "predictions.csv"
        label, risk = write(data, MEASUREMENTS)
        training = _command(folder, "train", data, "--out", run)
        predicting = _command(folder, "predict", run, data, "--out", out)
        found = pd.read_csv(out)
    stay = found["id"].str.partition("@")[0].astype(int).to_numpy()
    return {
        f"{MEASUREMENTS:,} measurements": {
            "`train`, s": f"{training[0]:.0f}",
            "`predict`, s": f"{predicting[0]:.0f}",
            "peak GB": f"{max(training[1], predicting[1]):.2f}",
            "held-out AUROC": f"{roc_auc_score(label[stay], found['probability']):.3f}",
            "of the true risk": f"{roc_auc_score(label[stay], risk[stay]):.3f}",
        }
    }
