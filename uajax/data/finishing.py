"""What happens to a dataset of any format once it is read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.options import LISTS, Options
from uajax.data.text import fold_variable
from uajax.errors import name_some, warn

_MOST_VALUED = 1000


def finish(data: Dataset, options: Options) -> Dataset:
    """The data without what is ignored, and with a record of how it was read."""
    if ignored := options.listed("ignore", [*data.variables, *data.static]):
        options.note(f"{data.source}: ignored {name_some(ignored, 10)}.")
        data = without(data, ignored)
    data = _respelt(data, options)
    kept = {**options.kept, "valued": _valued(data, options)}
    reading = {**data.reading, "format": options.format, "options": dict(sorted(kept.items()))}
    return replace(data, reading=reading, notes=(*data.notes, *options.notes))


def report_unmet(readings: Sequence[Options], source: str) -> None:
    """Warn of listed names that the data lacks: a misspelt --ignore would leave a leak in."""
    met = set().union(*(options.met for options in readings))
    for option in LISTS:
        given = dict.fromkeys(name for told in readings for name in told.given.get(option, ()))
        if unmet := [name for name in given if (option, fold_variable(name)) not in met]:
            warn(f"{source}: has no {name_some(unmet, 10)}; check the spelling in --{option}")


def without(data: Dataset, names: list[str]) -> Dataset:
    """The data less these variables and static inputs."""
    keep = ~np.isin(data.variables, names)
    events = data.events.where(keep[data.events.variable])
    number = np.cumsum(keep, dtype=np.int32) - 1
    return replace(
        data,
        variables=tuple(name for name in data.variables if name not in names),
        events=events._replace(variable=number[events.variable]),
        static={name: column for name, column in data.static.items() if name not in names},
    )


def _respelt(data: Dataset, options: Options) -> Dataset:
    """With names in the letter case and spacing of `like`, since a model matches them exactly."""
    known = options.saved.get("valued", ())
    names = {name.partition("=")[0] for name in data.variables} | data.static.keys()
    absent = {fold_variable(name): name for name in known if name not in names}
    new = {
        name: absent.pop(fold_variable(name))
        for name in sorted(names.difference(known))
        if fold_variable(name) in absent
    }
    if not new:
        return data
    options.note(f"{data.source}: read {name_some(f'{a} as {b}' for a, b in new.items())}.")
    parts = (name.partition("=") for name in data.variables)
    return replace(
        data,
        variables=tuple(new.get(name, name) + sign + text for name, sign, text in parts),
        static={new.get(name, name): column for name, column in data.static.items()},
        units={new.get(name, name): unit for name, unit in data.units.items()},
    )


def _valued(data: Dataset, options: Options) -> list[str]:
    """The commonest names that have values, so that later data with none is not read as codes."""
    order = np.argsort(-np.bincount(data.events.variable, minlength=len(data.variables)))
    names = dict.fromkeys([*data.static, *(data.variables[i].partition("=")[0] for i in order)])
    return sorted([name for name in names if name not in options.codes][:_MOST_VALUED])
