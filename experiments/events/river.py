"""The Logan River's sensors in 2019, whose faults the technicians flagged."""

from functools import cache

import numpy as np
import pandas as pd

from experiments.common import DATA
from uajax.data import Dataset, Events

_SITES = ("MainStreet", "Mendon")
_SENSORS = ("cond", "do", "ph", "stage", "temp", "turb")
_NO_VALUE = -9999
_SATURDAY = 5


@cache
def days(remainder: int) -> tuple[Dataset, np.ndarray]:
    """A case for each site on every second day, and which of their readings are flagged.

    Doubt needs no label, so this one only says whether the day is in a weekend.
    """
    files = {site: DATA.parent / "logan-river" / f"{site}2019.csv.gz" for site in _SITES}
    table = pd.concat(
        pd.read_csv(path, parse_dates=["datetime"]).assign(site=site)
        for site, path in files.items()
    )
    table = table[table["datetime"].dt.dayofyear % 2 == remainder]
    when = table["datetime"].dt
    ids, first, case = np.unique(
        (table["site"] + when.strftime(" %F")).to_numpy(str), return_index=True, return_inverse=True
    )
    values = table[list(_SENSORS)].to_numpy(float)
    flagged = table[[f"{name}_qual" for name in _SENSORS]].notna().to_numpy()
    row, sensor = np.nonzero(values != _NO_VALUE)
    hour = (when.hour + when.minute / 60).to_numpy()
    events = Events(case[row].astype("i4"), hour[row], sensor.astype("i4"), values[row, sensor])
    weekend = (when.dayofweek >= _SATURDAY).to_numpy(float)[first]
    return Dataset(ids, _SENSORS, events, labels=weekend, task="weekend"), flagged[row, sensor]
