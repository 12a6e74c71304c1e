"""What happens to a dataset of any format once it is read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.options import conversion
from uajax.data.plan import Plan, Variable
from uajax.data.vocabulary import Vocabulary
from uajax.errors import UajaxError, name_some, warn


def finish(data: Dataset, plan: Plan) -> Dataset:
    """The data without what is ignored, in the units that are asked for, and with its plan."""
    plan.warn_of_counted()
    if ignored := plan.listed("ignore", [*data.variables, *data.static]):
        plan.note(f"{data.source}: ignored {name_some(ignored, 10)}.")
        data = without(data, ignored)
    if plan.options.get("convert"):
        data = _converted(data, plan)
    reading = {**data.reading, **plan.to_json()}
    inputs = (plan.series | plan.static).items()
    named = {
        variable.name or code: variable.categories
        for code, variable in inputs
        if variable.categories
    }
    return replace(
        data,
        reading=reading,
        notes=(*data.notes, *plan.notes),
        category_names={**data.category_names, **named},
    )


def _converted(data: Dataset, plan: Plan) -> Dataset:
    """A conversion may call a variable by its name, its code, or what it was renamed from."""
    codes = {variable.name: code for code, variable in (plan.static | plan.series).items()}
    renamed = [item.rpartition("=") for item in plan.options.get("rename", ())]

    def factor_and_offset(name: str) -> tuple[float, float]:
        names = [name, codes.get(name, name)]
        names += [old for old, _, new in renamed if plan.loose(new) in map(plan.loose, names)]
        return conversion(plan.paired("convert", names) or "1")

    events, static = data.events, dict(data.static)
    pairs = np.reshape([factor_and_offset(name) for name in data.variables], (-1, 2))
    factor, offset = pairs[events.variable].T
    error = None if events.error is None else events.error * np.abs(factor)
    for name, column in data.static.items():
        if column.dtype.kind == "f":
            static[name] = np.polyval(factor_and_offset(name), column)
    events = events._replace(value=events.value * factor + offset, error=error)
    units = {name: unit for name, unit in data.units.items() if factor_and_offset(name) == (1, 0)}
    return replace(data, events=events, static=static, units=units)


def conform(data: Dataset, plan: Plan) -> Dataset:
    """For a format that is not made of tables: the inputs that the plan keeps, by its names."""
    words = Vocabulary(plan, data.source, {})
    series, static = (
        {name: words.known([new := plan.renamed(name)], planned)[new] for name in inputs}
        for inputs, planned in ((data.variables, plan.series), (data.static, plan.static))
    )
    kept = words.select([*series.values()], [*static.values()])
    data = without(data, [name for name, code in (series | static).items() if code not in kept])
    for name in data.variables:
        plan.series.setdefault(series[name], Variable("number", unit=data.units.get(name, "")))
    for name, column in data.static.items():
        kind = "category" if column.dtype.kind == "U" else "number"
        plan.static.setdefault(static[name], Variable(kind, unit=data.units.get(name, "")))
    if plan.clock.origin is None:
        plan.clock.origin, plan.clock.calendar = "zero", False
    names = {name: words.name(code) for name, code in (series | static).items()}
    if len({names[name] for name in data.static}) < len(data.static):
        raise UajaxError("two static inputs would have one name; check --rename", path=data.source)
    index = {name: i for i, name in enumerate(dict.fromkeys(names[n] for n in data.variables))}
    if len(index) < len(data.variables):  # two were given one name
        number = np.array([index[names[name]] for name in data.variables], np.int32)
        data = replace(data, events=data.events._replace(variable=number[data.events.variable]))
    return replace(
        data,
        variables=tuple(index),
        static={names[name]: column for name, column in data.static.items()},
        units={names.get(name, name): unit for name, unit in data.units.items()},
        category_names={
            names.get(name, name): categories for name, categories in data.category_names.items()
        },
    )


def report_unmet(plans: Sequence[Plan], source: str) -> None:
    """Refuse listed names that the data lacks: a misspelt --ignore would leave a leak in.

    A name is harmless if the stored plan knows it, or stands in --keep beside one that is found.
    A sample of shards may lack a rare one.
    """
    met, first = set().union(*(plan.met for plan in plans)), plans[0]
    planned = [
        n for code, variable in (first.series | first.static).items() for n in (code, variable.name)
    ]
    planned += [column for plan in plans for table in plan.tables for column in table.columns]
    for option in ("ignore", "keep", "categorical", "rename", "convert", "missing"):
        given = [item for plan in plans for item in plan.given.get(option, ())]
        names = [item for item in dict.fromkeys(given) if item not in first.saved.get(option, ())]
        if option in ("rename", "convert", "missing"):
            names = [name for item in names if (name := item.rpartition("=")[0])]
        if not names:
            continue
        known = {item for met_in, item in met if met_in == option}
        known |= {*map(first.loose, planned)} if option in ("ignore", "missing") else set()
        if unmet := [name for name in names if first.loose(name) not in known]:
            message = f"has no {name_some(unmet, 10)}; check the spelling in --{option}"
            is_left_out = option == "missing" and first.options.keys() & {"keep", "ignore"}
            if not (first.piece or is_left_out or (option == "keep" and known)):
                raise UajaxError(message, path=source)
            warn(f"{source}: {message}")


def without(data: Dataset, names: Sequence[str]) -> Dataset:
    """The data less these variables and static inputs."""
    if not (gone := set(names)):
        return data
    keep = np.array([name not in gone for name in data.variables], bool)
    events = data.events.where(keep[data.events.variable])
    number = np.cumsum(keep, dtype=np.int32) - 1
    return replace(
        data,
        variables=tuple(name for name in data.variables if name not in gone),
        events=events._replace(variable=number[events.variable]),
        static={name: column for name, column in data.static.items() if name not in gone},
    )
