"""Folders of Yet Another ICU Benchmark: `dyn`, `sta` and `outc`."""

from pathlib import Path

import numpy as np

from uajax.data.dataset import Dataset, Events, TimedLabels


def read_yaib(path: Path, labels: bool) -> Dataset:
    """Read one cohort."""
    import pandas as pd

    dyn, sta, outc = (pd.read_parquet(path / f"{n}.parquet") for n in ("dyn", "sta", "outc"))
    ids, hour = np.unique(dyn.stay_id), pd.Timedelta(hours=1)
    dyn, sta = dyn.sort_values(["stay_id", "time"]), sta.set_index("stay_id").loc[ids]
    names = sorted(dyn.columns[2:])
    x = dyn[names].to_numpy(float)
    row, variable = np.nonzero(~np.isnan(x))
    case, time = np.searchsorted(ids, dyn.stay_id).astype("i4"), (dyn.time / hour).to_numpy()
    static = {n: c.fillna("").to_numpy(str) if n == "sex" else c.to_numpy() for n, c in sta.items()}
    y = timed = None
    if labels and "time" in outc:
        outc = outc.sort_values(["stay_id", "time"])
        at = np.searchsorted(ids, outc.stay_id).astype("i4")
        timed = TimedLabels(at, (outc.time / hour).to_numpy(), outc.label.to_numpy(float))
    elif labels:
        y = outc.set_index("stay_id").label.loc[ids].to_numpy(float)
    events = Events(case[row], time[row], variable.astype("i4"), x[row, variable])
    task, reading = path.resolve().parent.name, {"format": "yaib", "options": {}}
    more = {"task": task, "source": str(path), "timed": timed, "reading": reading}
    return Dataset(ids.astype(str), tuple(names), events, static, y, **more)  # type: ignore[arg-type]
