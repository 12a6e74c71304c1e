"""The table that describes a cohort: its size, labels and inputs, in all and by label."""

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.labels import classes_of, event_names, label_columns
from uajax.data.options import from_hours


def cohort_table(data: Dataset) -> list[list[str]]:
    """A header and rows. Numbers are given by their median and quartiles, and a variable by each
    case's median."""
    groups, labels = {"all": np.ones(len(data), bool)}, label_columns(data)
    if data.timed is not None:  # a case counts by its highest label
        for name, y in labels.items():
            np.fmax.at(highest := np.full(len(data), np.nan), data.timed.case, y)
            labels[name] = highest
    columns: dict[str, np.ndarray] = {}
    names = data.classes or event_names(data)
    for name, y in labels.items():
        columns[name] = y
        if (levels := classes_of(y, data)) is not None:
            texts = np.array([names[int(v)] if names else f"{v:g}" for v in levels])
            columns[name] = np.where(
                np.isnan(y), "", texts[np.searchsorted(levels, np.fmin(y, levels[-1]))]
            )
            if len(labels) == 1:
                groups |= {f"{name} = {text}": columns[name] == text for text in texts}
    if data.durations is not None:
        columns[f"follow-up, {data.time_unit}"] = from_hours(data.durations, data.time_unit)
    rows = [
        ["", "unit", "statistic", *groups],
        ["cases", "", "number", *(str(members.sum()) for members in groups.values())],
        [
            "subjects",
            "",
            "number",
            *(str(len(set(data.subject_ids[members]))) for members in groups.values()),
        ],
    ]
    for name, column in [*columns.items(), *data.static.items(), *_medians(data).items()]:
        unit, is_text = data.units.get(name, ""), column.dtype.kind == "U"
        unknown = column == "" if is_text else np.isnan(column)
        if name in data.variables and set(column[~unknown]) == {1}:  # a code, or a text's indicator
            rows.append(
                [
                    name,
                    "",
                    "number (share)",
                    *(_share(~unknown[members]) for members in groups.values()),
                ]
            )
            continue
        for level in np.unique(column[~unknown]) if is_text else ():
            shares = (_share(column[members] == level) for members in groups.values())
            rows.append(
                [f"{name} = {data.category_name(name, level)}", unit, "number (share)", *shares]
            )
        if not is_text:
            quartiles = (_quartiles(column[members & ~unknown]) for members in groups.values())
            rows.append([name, unit, "median (quartiles)", *quartiles])
        if unknown.any():
            shares = (_share(unknown[members]) for members in groups.values())
            rows.append([f"{name} unknown", "", "number (share)", *shares])
    return rows


def _medians(data: Dataset) -> dict[str, np.ndarray]:
    import pandas as pd

    case, _, variable, value = data.events
    found = pd.Series(value).groupby([case, variable]).median().unstack()
    table = found.reindex(index=range(len(data)), columns=range(len(data.variables)))
    return dict(zip(data.variables, table.to_numpy(float).T, strict=True))


def _share(marks: np.ndarray) -> str:
    return f"{marks.sum()} ({marks.mean():.1%})"


def _quartiles(values: np.ndarray) -> str:
    if not values.size:
        return ""
    return "{:.4g} ({:.4g} to {:.4g})".format(*np.quantile(values, [0.5, 0.25, 0.75]))
