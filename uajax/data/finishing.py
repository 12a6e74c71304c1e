"""What happens to a dataset of any format once it is read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.plan import Plan, Variable
from uajax.data.vocabulary import Vocabulary
from uajax.errors import name_some, warn


def finish(data: Dataset, plan: Plan) -> Dataset:
    """The data without what is ignored, and with its plan."""
    if ignored := plan.listed("ignore", [*data.variables, *data.static]):
        plan.note(f"{data.source}: ignored {name_some(ignored, 10)}.")
        data = without(data, ignored)
    reading = {**data.reading, **plan.to_json()}
    return replace(data, reading=reading, notes=(*data.notes, *plan.notes))


def conform(data: Dataset, plan: Plan) -> Dataset:
    """For a format that is not made of tables: the inputs that the plan keeps, by its names."""
    words = Vocabulary(plan, data.source, {})
    series, static = words.known(data.variables, plan.series), words.known(data.static, plan.static)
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
    return replace(
        data,
        variables=tuple(names[name] for name in data.variables),
        static={names[name]: column for name, column in data.static.items()},
        units={names.get(name, name): unit for name, unit in data.units.items()},
    )


def report_unmet(plans: Sequence[Plan], source: str) -> None:
    """Warn of listed names that the data lacks: a misspelt --ignore would leave a leak in."""
    met = set().union(*(plan.met for plan in plans))
    for option in ("ignore", "keep", "categorical"):
        given = {name: plan.loose(name) for plan in plans for name in plan.given.get(option, ())}
        if unmet := [name for name, item in given.items() if (option, item) not in met]:
            warn(f"{source}: has no {name_some(unmet, 10)}; check the spelling in --{option}")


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
