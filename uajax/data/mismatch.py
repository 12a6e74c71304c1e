"""How new data differs from the training data: what is refused, declined or only warned of."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from uajax.data.dataset import Dataset, Events
from uajax.data.descriptors import Descriptor, known
from uajax.data.scaling import Scale
from uajax.data.text import fold_variable
from uajax.errors import UajaxError, name_some, warn

if TYPE_CHECKING:
    from uajax.data.preprocessing import Preprocessor

_EXPECTED_CASES = 5  # a variable that this many cases should have had is missing, not just rare
_MANY_CASES = 10
_SAMPLE = 2**20
_MATTERS = 0.01  # of the sum of all contributions
_COMMON, _NEARLY_ALL = 0.3, 0.9  # shares of the training cases
_LEVELS = (0.025, 0.25, 0.5, 0.75)
_ENDS = (0.005, 0.995)  # of the training values, short of their own mistakes
# A changed unit multiplies all quartiles by one factor. Sicker patients stretch one tail.
_LEAST_FACTOR, _SAME_FACTOR = 2.0, 1.4
_SURE_MOVE = 6.0  # of a median, in standard errors
_LONG_RECORD = 0.98  # a quantile of the cases' numbers of readings
_FARTHEST = 6  # the largest `Scale.excess`
_BEYOND_ILLNESS = 8  # times the range that holds 95% of the training values


class Expected(NamedTuple):
    """What a run expects of new data.

    Attributes:
        shares: for each input that matters, the share of the training cases that had it.
        scales: those of the numbers among them, unless their shift is accepted.
        categories: likewise those of the static categories.
        names: all that the training data had, whether or not the model uses them.
        extremes: of each variable that matters, its scale and its lowest and highest value.
    """

    shares: Mapping[str, float]
    scales: Mapping[str, Scale]
    categories: Mapping[str, list[str]]
    names: frozenset[str]
    extremes: Mapping[str, tuple[Scale, float, float]]

    @classmethod
    def of(
        cls, preprocessor: "Preprocessor", provenance: Mapping[str, Any], added: str
    ) -> "Expected":
        """If a run does not say how much each input matters, all the common ones do. `added` names
        an input that the run makes itself."""
        descriptors, importance = preprocessor.descriptors, provenance.get("importance", {})
        shares = dict(zip(preprocessor.scales, preprocessor.shares, strict=False))
        shares = dict.fromkeys([*preprocessor.scales, *descriptors], 1.0) | shares
        matter = {
            name: share
            for name, share in shares.items()
            if (importance[name] >= _MATTERS if name in importance else share >= _COMMON)
            and name != added
        }
        judged = matter.keys() - provenance.get("accepted_shifts", ())
        scales = {name: about.scale for name, about in descriptors.items()} | preprocessor.scales
        plan = provenance.get("reading", {})
        read = {**plan.get("series", {}), **plan.get("static", {})}
        names = [about.get("name") or code for code, about in read.items()]
        seen = provenance.get("extremes", {})
        return cls(
            matter,
            {name: about for name, about in scales.items() if about and name in judged},
            {
                n: about.categories
                for n, about in descriptors.items()
                if n in judged and not about.scale
            },
            frozenset([*shares, *names, *provenance.get("variables", ())]),
            {
                name: (scale, seen[name][0], seen[name][1])
                for name in matter
                if name in seen and (scale := scales[name]) is not None
            },
        )


def refuse_changed(data: Dataset, expected: Expected) -> None:
    """Stop if an input that matters seems to have another name, or another unit."""
    inputs = _inputs(data)
    new = [name for name in inputs if name not in expected.names]
    faults = []
    for name in _awaited(data, expected) if len(new) < len(inputs) else ():
        due = expected.shares[name] * len(data)
        if name not in inputs and due >= _EXPECTED_CASES:
            # A stray name in a few cases cannot be what became of it.
            others = {other: inputs[other] for other in new if _cases(inputs[other]) >= due / 4}
            faults += [_renamed(name, others, expected.scales.get(name))] if others else []
    for name, scale in expected.scales.items():
        if name in inputs and (fault := _shifted(name, inputs[name], scale)):
            faults.append(fault)
    for name, categories in expected.categories.items():
        column = data.static.get(name, np.array([], str))
        if len(given := column[known(column)]) >= _MANY_CASES and not {*given} & {*categories}:
            faults.append(
                f"{name} is {name_some(np.unique(given))}, where training had "
                f"{name_some(categories)}. Write it as in training, or go on without it with "
                f"--ignore {shlex.quote(name)}"
            )
    if faults:
        more = f". {len(faults) - 5} more inputs have changed too" * (len(faults) > 5)
        raise UajaxError(". Also, ".join(faults[:5]) + more, path=data.source)


def obstacles(data: Dataset, expected: Expected) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """What `refuse_changed` looks for, as far as each case shows it on its own: a reason to give
    no answer, with each case's hours from which and until which it holds, or infinity."""
    inputs, first = _inputs(data), partial(_first, cases=len(data))
    if new := [events for name, events in inputs.items() if name not in expected.names]:
        since = first(Events.joined(new))
        for name in _awaited(data, expected):
            is_blank = name in data.static  # the column is there, so it has no other name
            if expected.shares[name] >= _NEARLY_ALL and not is_blank:
                reason = (
                    f"it has no {name}, but a variable that the model does not know; --rename or "
                    "--ignore that one"
                )
                until = first(inputs[name]) if name in inputs else np.full(len(data), np.inf)
                yield reason, since, until
    for name, scale in expected.scales.items():
        if name in inputs and (is_far := _is_far(inputs[name].value, scale)).any():
            events, usual = inputs[name], f"the usual {scale.low:.4g} to {scale.high:.4g}"
            until = first(events.where(~is_far))
            start = f"its {name} lies far outside {usual} throughout"
            extreme = f"{start}, which the model has hardly seen; --accept-shift answers anyway"
            yield extreme, first(events.where(is_far)), until
            if (is_unlikely := is_far & _suggests_a_unit(events.value, scale)).any():
                remedy = "check the unit, or give --accept-shift"
                yield f"{start}; {remedy}", first(events.where(is_unlikely)), until


def extremes(data: Dataset, names: Sequence[str]) -> np.ndarray:
    """[2, names]: each one's lowest and highest reading, or infinities if it has none."""
    ends = np.repeat([[np.inf], [-np.inf]], len(data.variables) + 1, axis=1)
    np.fmin.at(ends[0], data.events.variable, data.events.value)
    np.fmax.at(ends[1], data.events.variable, data.events.value)
    places = {name: place for place, name in enumerate(data.variables)}
    return ends[:, [places.get(name, -1) for name in names]]


def unseen(data: Dataset, expected: Expected) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Like `obstacles`, for single readings that are far out and beyond all of training. The model
    takes their effect to stay level there, but no label has shown that."""
    lowest, highest = np.repeat([[-np.inf], [np.inf]], len(data.variables), axis=1)
    for place, name in enumerate(data.variables):
        if name in expected.extremes:
            lowest[place], highest[place] = expected.extremes[name][1:]
    variable, value = data.events.variable, data.events.value
    beyond = data.events.where((value < lowest[variable]) | (value > highest[variable]))
    for place in np.unique(beyond.variable):
        name, events = data.variables[place], beyond.where(beyond.variable == place)
        since = _first(events.where(_is_far(events.value, expected.extremes[name][0])), len(data))
        reason = f"a reading of its {name} lies beyond all that the model has seen"
        yield reason, since, np.full(len(data), np.inf)


def _first(events: Events, cases: int) -> np.ndarray:
    times = np.full(cases, np.inf)
    np.minimum.at(times, events.case, events.time)
    return times


def _inputs(data: Dataset) -> dict[str, Events]:
    """The events of each input that has any. A static one is known from the very start."""
    rows = zip(data.variables, data.rows_by_variable(), strict=True)
    inputs = {name: data.events.where(places) for name, places in rows if places.size}
    for name, column in data.static.items():
        if (case := np.flatnonzero(known(column))).size:
            value = column[case] if column.dtype.kind == "f" else np.full(len(case), np.nan)
            inputs[name] = Events(case, np.full(len(case), -np.inf), np.zeros_like(case), value)
    return inputs


def _cases(events: Events) -> int:
    return int(np.count_nonzero(np.bincount(events.case)))


def _awaited(data: Dataset, expected: Expected) -> list[str]:
    """The inputs that matter, less those that the user chose to go on without."""
    ignored = {*map(fold_variable, data.reading.get("options", {}).get("ignore", ()))}
    return [name for name in expected.shares if fold_variable(name) not in ignored]


def _renamed(name: str, others: Mapping[str, Events], scale: Scale | None) -> str:
    def misfit(other: str) -> float:
        distance = abs(np.median(others[other].value) - scale.middle) if scale else 0.0
        return np.nan_to_num(distance, nan=np.inf)

    likeliest = sorted(others, key=misfit)
    renaming, both = (shlex.quote(f"{likeliest[0]}{mark}{name}") for mark in "=,")
    return (
        f"has no {name}, which matters to the model, but has {name_some(likeliest)}, which "
        f"training did not. If it is the same, give --rename {renaming}; to go on without it, "
        f"--ignore {both}"
    )


def _shifted(name: str, events: Events, scale: Scale) -> str | None:
    """How the values as a whole have moved, if that looks like another unit."""
    if (cases := _cases(events)) < _MANY_CASES or np.isnan(events.value).any():
        return None
    # Readings count alike, as in the training quantiles, since the sick are measured more often.
    # But the few longest records must not speak for all.
    counts = np.bincount(events.case)
    most = np.quantile(counts[counts > 0], _LONG_RECORD, method="lower")
    weights = np.minimum(most / counts[events.case], 1)
    tail, *others = np.quantile(events.value, _LEVELS, weights=weights, method="inverted_cdf")
    quartiles = np.array(others)
    factor = _common_factor(tail, quartiles, scale, cases)
    is_outside = quartiles[0] > scale.knots[-1] or quartiles[-1] < scale.knots[0]
    is_outside = (is_outside and scale.low < scale.high) or _is_far(quartiles, scale).all()
    if not (factor or is_outside):
        return None
    about = f", where the factor may be about {factor:.2g}" if factor else ""
    quoted = shlex.quote(name)
    return (
        f"{name} is shifted throughout: its median is {quartiles[1]:.4g}, and in training it was "
        f"{scale.middle:.4g}. If its unit differs, give --convert {quoted}=FACTOR{about}; to go on "
        f"without it, --ignore {quoted}; if the shift is real, --accept-shift {quoted}"
    )


def _common_factor(tail: float, quartiles: np.ndarray, scale: Scale, cases: int) -> float | None:
    """The factor that takes all these quartiles to those of training, if there is a large one that
    chance cannot explain. Only a scale by ranks knows those of training."""
    usual_tail, *usual = _quantiles(scale, _LEVELS)
    if len(scale.knots) <= 2 or min(*quartiles, *usual) <= 0:
        return None
    factors = np.log(np.divide(usual, quartiles))
    middle, moved = factors.mean(), abs(scale.score(quartiles[1]) - scale.score(usual[1]))
    leeway = max(np.log(_SAME_FACTOR), abs(middle) / 3)
    is_common = abs(middle) >= np.log(_LEAST_FACTOR) and np.ptp(factors) <= leeway
    is_sure = moved >= _SURE_MOVE / np.sqrt(cases)
    # Cases that were chosen for a low value, such as the young, begin where the training cases do.
    is_chosen = middle > 0 and tail * np.exp(middle / 2) > usual_tail > 0
    return float(np.exp(middle)) if is_common and is_sure and not is_chosen else None


def _quantiles(scale: Scale, levels: tuple[float, ...]) -> np.ndarray:
    return np.interp([NormalDist().inv_cdf(level) for level in levels], scale.scores, scale.knots)


def _is_far(values: np.ndarray, scale: Scale) -> np.ndarray:
    """Whether each value is beyond the training values, by more than illness is likely to take it.
    A flag that is seldom raised has no range to be beyond, and 0 is the same in most units."""
    least, most = _quantiles(scale, _ENDS)
    is_beyond = (values != 0) & ((values < least) | (values > most))
    is_fraction = (least >= 0) & (values < scale.low / 3)
    return (
        (scale.low < scale.high) & is_beyond & (is_fraction | (scale.excess(values) >= _FARTHEST))
    )


def _suggests_a_unit(values: np.ndarray, scale: Scale) -> np.ndarray:
    """Whether each value is so far out that another unit is likelier than a real extreme. A
    small fraction of the usual value is not: white cells and platelets do fall that far."""
    reach = _BEYOND_ILLNESS * (scale.high - scale.low)
    return (values < scale.low - reach) | (values > scale.high + reach)


def report_variables(data: Dataset, shares: Mapping[str, float]) -> None:
    """Extra variables, and missing ones; `shares` is the share of training cases with each."""
    counts = np.bincount(data.events.variable, minlength=len(data.variables))
    present = {name: count for name, count in zip(data.variables, counts, strict=True) if count}
    new = [name for name in present if name not in shares]
    if new and len(new) == len(present):
        raise UajaxError(
            f"has none of the model's variables ({name_some(shares)}); use those names",
            path=data.source,
        )
    are_columns = all(re.fullmatch(r"x\d\d+", name) for name in (*shares, *data.variables))
    if (
        are_columns
        and data.reading.get("by_position", not data.reading)
        and shares.keys() - {*data.variables}
    ):
        raise UajaxError(
            f"has {len(data.variables)} unnamed variables, fewer than in training; give the same "
            "columns in the same order",
            path=data.source,
        )
    if new:
        warn(
            f"{data.source}: left out {sum(present[name] for name in new)} values of variables "
            f"that training did not have or keep ({name_some(new)}); rename any that are misspelt"
        )
    expected = [name for name, share in shares.items() if share * len(data) >= _EXPECTED_CASES]
    if missing := [name for name in expected if name not in present]:
        warn(
            f"{data.source}: has no value of {name_some(missing, 10)}, which the model uses; "
            "that counts as never measured, so check the names"
        )


def report_units(
    data: Dataset, scales: Mapping[str, Scale], descriptors: Mapping[str, Descriptor]
) -> None:
    """Variables whose median lies outside the central 95% of the training values.

    A few patients can really be that ill, so among few cases it must lie far outside.
    """
    events = data.events
    if len(events.value) > _SAMPLE:
        events = events.where(np.random.default_rng(0).integers(len(events.value), size=_SAMPLE))
    columns = [
        (name, scales[name], events.value[rows], len(np.unique(events.case[rows])))
        for name, rows in zip(
            data.variables, replace(data, events=events).rows_by_variable(), strict=True
        )
        if name in scales
    ]
    for name, descriptor in descriptors.items():
        column = data.static.get(name)
        if descriptor.scale and column is not None and column.dtype.kind == "f":
            values = column[~np.isnan(column)]
            columns.append((name, descriptor.scale, values, len(values)))
    for name, scale, values, cases in columns:
        middle = np.median(values) if cases else scale.middle
        if not scale.low <= middle <= scale.high and (
            cases >= _MANY_CASES
            or (
                scale.excess(medians := np.asarray(middle)) >= _FARTHEST
                and _suggests_a_unit(medians, scale)
            )
        ):
            warn(
                f"{data.source}: the median of {name} is {middle:.4g}, where training mostly had "
                f"{scale.low:.4g} to {scale.high:.4g}; check its unit"
            )
