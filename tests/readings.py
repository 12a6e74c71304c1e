"""One small cohort in several layouts, and ways to compare what is read."""

import io
import warnings

import numpy as np
import pandas as pd

from uajax import UajaxWarning
from uajax.data import read

LONG = """stay_id,time,variable,value
1,0,HR,80
1,0.5,Temp,36.6
1,2,HR,90.5
2,0,Temp,38.25
2,24,HR,70
10,0,HR,60
"""
WIDE = """stay_id,time,HR,Temp
1,0,80,
1,0.5,,36.6
1,2,90.5,
2,0,,38.25
2,24,70,
10,0,60,
"""
STATIC = "stay_id,age,sex\n1,54.5,F\n2,,M\n10,71,\n"
LABELS = "stay_id,died\n1,0\n2,1\n10,\n"
ROWS = [
    ("1", 0, "HR", 80),
    ("1", 0.5, "Temp", 36.6),
    ("1", 2, "HR", 90.5),
    ("10", 0, "HR", 60),
    ("2", 0, "Temp", 38.25),
    ("2", 24, "HR", 70),
]


def frame(text):
    return pd.read_csv(io.StringIO(text))


def save(folder, name, content):
    file = folder / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def read_texts(folder, series, **options):
    """Read `series.csv`, with `labels.csv` and `static.csv` where those are given as content."""
    for name in ("labels", "static"):
        if isinstance(options.get(name), str | bytes):
            options[name] = save(folder, f"{name}.csv", options[name])
    return read(save(folder, "series.csv", series), **options)


def rows(data):
    return sorted(
        (data.ids[c], t, data.variables[v], x) for c, t, v, x in zip(*data.events, strict=True)
    )


def assert_is_the_cohort(data):
    assert rows(data) == ROWS and data.ids.tolist() == ["1", "2", "10"]
    assert list(data.static) == ["age", "sex"] and data.static["sex"].tolist() == ["F", "M", ""]
    np.testing.assert_array_equal(data.static["age"], [54.5, np.nan, 71])
    np.testing.assert_array_equal(data.labels, [0, 1, np.nan])


def with_warnings(function, *arguments, **options):
    """A function's result, and its warnings as one text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UajaxWarning)
        result = function(*arguments, **options)
    return result, "\n".join(str(w.message) for w in caught if w.category is UajaxWarning)
