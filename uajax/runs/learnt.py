"""What a model learnt of each input, over many cases: its importance, and its effect beside what
was observed. The cases may come in parts, each explained by a model of its own."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from uajax._runtime.batching import concatenate, take
from uajax.core.summaries import Term
from uajax.errors import UajaxError

if TYPE_CHECKING:
    from uajax.runs.explained import Explained

BEING_MEASURED = "being measured"
FEWEST_CASES = 20  # behind a point of a curve
_EDGES = np.array([0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.99])  # finer in the tails
_LEVELS = ("mean", "lowest", "highest", "last")
_BETTER = 1.1  # how much more of an effect another level must account for, to replace the mean
_NOTABLE, _LARGE = 0.1, 0.5  # of a curve's largest effect
_Z95 = 1.96
_Share = TypeVar("_Share", float, np.ndarray)


class Importance(NamedTuple):
    """A row of `Explained.importance`."""

    feature: str
    importance: float
    low: float
    high: float
    sure: float
    group: str


def importance(parts: Sequence["Explained"], by: str) -> list[Importance]:
    """`Explained.importance`."""
    if by not in ("input", "group"):
        raise UajaxError(f"importance is by input or by group, not by {by!r}")
    sizes, sure, group_of = defaultdict(list), defaultdict(list), {}
    for part in parts:
        for term, names, groups in _named_terms(part, by):
            columns = zip(
                names, np.abs(term.mean.T, dtype=float), term.sure.T, groups, strict=False
            )
            for name, size, is_sure, group_of[name] in columns:
                sizes[name].append(size)
                sure[name].append(is_sure)
    rows = []
    for name, of_parts in sizes.items():
        size, share = np.concatenate(of_parts), float(np.concatenate(sure[name]).mean())
        mean, margin = size.mean(), _Z95 * size.std() / math.sqrt(len(size) - 1 or math.nan)
        low, high = float(np.maximum(mean - margin, 0)), float(mean + margin)
        rows.append(Importance(name, float(mean), low, high, share, group_of[name]))
    return sorted(rows, key=lambda row: -row.importance)


def _named_terms(part: "Explained", by: str) -> Iterator[tuple[Term, Sequence[str], list[str]]]:
    """Terms, with the name and the group of each column."""
    terms, groups = part.terms, [part.group_names[g] for g in part.group_of]
    if by == "group":
        yield terms.groups, part.group_names, part.group_names
        return
    yield terms.features, part.features, groups
    yield terms.static, tuple(part.static), groups[len(part.features) :]
    if terms.measurements:
        names = [f"{name} ({BEING_MEASURED})" for name in part.features]
        yield terms.measurements.measured, names, groups


class Effects(NamedTuple):
    """The contributions of an input's values and of its being measured, and those of its group."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    measured: np.ndarray
    group_mean: np.ndarray
    group_low: np.ndarray
    group_high: np.ndarray

    @property
    def total(self) -> np.ndarray:
        return self.mean + self.measured


class Cases(NamedTuple):
    """One input in many cases. Each of `axes` is a way to sort them."""

    effects: Effects
    stated: np.ndarray
    observed: np.ndarray
    weights: np.ndarray
    axes: dict[str, np.ndarray]

    @classmethod
    def of(cls, parts: Sequence["Explained"], name: str, target: str) -> "Cases":
        """Those that are explained for this target."""
        having = [part for part in parts if name in part.inputs]
        return concatenate([take(_cases_of(part, name), part.targets == target) for part in having])


def _cases_of(part: "Explained", name: str) -> Cases:
    k, variables, terms = part.inputs.index(name), len(part.features), part.terms
    if k < variables:
        term, place, measured = terms.features, k, part.being_measured[:, k]
        axes = {key: column[:, k] for key, column in part.courses._asdict().items()}
        axes["change"] = axes.pop("late") - axes.pop("early")
    else:
        term, place, measured = terms.static, k - variables, np.zeros(len(part.ids))
        axes = {"value": part.static[name], "text": np.array(part.static_texts[place])}
    of_values = [column[:, place] for column in term[:3]]
    of_group = [column[:, part.group_of[k]] for column in terms.groups[:3]]
    effects = Effects(*np.array([*of_values, measured, *of_group], float))
    stated = np.full(len(part.ids), np.nan) if part.stated is None else part.stated
    return Cases(effects, stated, part.observed, part.observed_weights, axes)


def targets_of(parts: Sequence["Explained"]) -> list[str]:
    """What the cases are explained for."""
    return list(dict.fromkeys(str(name) for part in parts for name in np.unique(part.targets)))


def strongest_inputs(parts: Sequence["Explained"]) -> list[str]:
    """By the importance of their values and of their being measured, together."""
    strength: dict[str, float] = defaultdict(float)
    for row in importance(parts, "input"):
        strength[row.feature.removesuffix(f" ({BEING_MEASURED})")] += row.importance
    return sorted(strength, key=lambda name: -strength[name])


class Point(NamedTuple):
    """A row of `Explained.curves`. `docs/commands.md` describes the fields."""

    target: str
    feature: str
    unit: str | None
    group: str
    against: str
    readings: str
    at: float | str
    cases: int
    mean: float
    low: float
    high: float
    measured: float
    group_mean: float
    group_low: float
    group_high: float
    predicted: float
    observed: float
    observed_low: float
    observed_high: float
    disagrees: int = 0

    @property
    def is_sure(self) -> bool:
        return self.group_low > 0 or self.group_high < 0


def curves(parts: Sequence["Explained"], most: int | None = None) -> list[Point]:
    """`Explained.curves`, for the `most` first inputs of each target that have a curve."""
    rank = {row.feature: place for place, row in enumerate(importance(parts, "group"))}
    about = {
        name: (name, part.units.get(name), part.group_names[g])
        for part in parts
        for name, g in zip(part.inputs, part.group_of, strict=True)
    }
    rows, strongest, is_share = [], strongest_inputs(parts), parts[0].wording.is_share
    for target in targets_of(parts):
        found: list[list[Point]] = []
        for name in strongest:
            if points := _points(Cases.of(parts, name, target), (target, *about[name]), is_share):
                found.append(points)
            if len(found) == most:
                break
        for points in sorted(found, key=lambda points: rank[points[0].group]):
            rows += points
    return rows


def _points(cases: Cases, about: tuple[str | None, ...], is_share: bool) -> list[Point]:
    """Those of all the curves of one input."""
    found = []
    for against, readings, x, bins in _binnings(cases):
        points = []
        for member in bins:
            at = str(x[member[0]]) if x.dtype.kind == "U" else float(np.median(x[member]))
            means = (float(column[member].mean()) for column in (*cases.effects, cases.stated))
            seen = observed_mean(cases.observed[member], cases.weights[member], is_share)
            points.append(
                Point._make((*about, against, readings, at, len(member), *means, *seen, 0))
            )
        found += points if against == "absence" else _compared(points)
    return found if any(point.against in ("value", "category") for point in found) else []


def _binnings(cases: Cases) -> Iterator[tuple[str, str, np.ndarray, list[np.ndarray]]]:
    """Each curve's kind, what its x is, that x, and the cases in each of its bins."""
    axes = cases.axes
    if "text" in axes:
        x, texts = axes["value"], axes["text"]
        if x.dtype.kind == "U" or len(np.unique(x)) <= 3:
            bins = [np.flatnonzero(texts == text) for text in np.unique(texts)]
            if len(bins := [member for member in bins if len(member) >= FEWEST_CASES]) > 1:
                yield "category", "all", texts, bins
        elif bins := _bins(x):
            yield "value", "all", x, bins
        return
    levels = {key: _bins(axes[key]) for key in _LEVELS}
    fits = {key: _accounted(cases.effects.total, bins) for key, bins in levels.items()}
    best = max(fits, key=lambda key: fits[key] * (_BETTER if key == "mean" else 1))
    if not levels[best]:  # it has one value, as a code has
        if bins := _bins(axes["number"].astype(float)):
            yield "value", "number", axes["number"], bins
        return
    yield "value", best, axes[best], levels[best]
    if len(absent := np.flatnonzero(axes["number"] == 0)) >= FEWEST_CASES:
        yield "absence", "none", axes[best], [absent]
    if bins := _bins(axes["change"]):
        yield "trend", "late less early", axes["change"], bins


def _bins(x: np.ndarray) -> list[np.ndarray]:
    """Two or more bins of enough cases each, or else none. Equal values share a bin."""
    known = np.flatnonzero(~np.isnan(x))
    if len(known) < 2 * FEWEST_CASES:
        return []
    values, edges = np.sort(x[known]), list[int]()
    steps = 1 + np.flatnonzero(np.diff(values))  # where an edge can be
    if len(steps) > len(_EDGES):
        steps = steps[np.abs(steps[:, None] - _EDGES * len(values)).argmin(axis=0)]
    # The tails say most, so they get their edges first.
    for cut in sorted(steps.tolist(), key=lambda cut: min(cut, len(values) - cut)):
        if all(abs(cut - other) >= FEWEST_CASES for other in (0, len(values), *edges)):
            edges.append(cut)
    place = np.searchsorted(values[sorted(edges)], x[known], "right")
    return [known[place == number] for number in range(len(edges) + 1)] if edges else []


def _accounted(effect: np.ndarray, bins: list[np.ndarray]) -> float:
    """The variance of an effect that lies between the bins."""
    if not bins:
        return -1.0
    means = [effect[member].mean() for member in bins]
    return float(np.cov(means, fweights=list(map(len, bins)), bias=True))


def observed_mean(
    y: np.ndarray, weights: np.ndarray, is_share: bool, z: float = _Z95
) -> tuple[float, float, float]:
    """The mean outcome and its interval, if enough cases have a known one."""
    y, weights = y[known := ~np.isnan(y)], weights[known]
    if len(y) < FEWEST_CASES / 2:
        return math.nan, math.nan, math.nan
    mean, size = float(np.average(y, weights=weights)), weights.sum() ** 2 / (weights @ weights)
    margin = z * math.sqrt(np.average((y - mean) ** 2, weights=weights) / size)
    low, high = wilson(mean, size, z) if is_share else (mean - margin, mean + margin)
    return mean, float(low), float(high)


def wilson(share: _Share, cases: _Share, z: float = _Z95) -> tuple[_Share, _Share]:
    """The interval of a share of so many cases, by default at 95%."""
    pull = z**2 / cases
    margin = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return (share + pull / 2 - margin) / (1 + pull), (share + pull / 2 + margin) / (1 + pull)


def overall(points: Sequence[Point]) -> float:
    """What was observed in all the cases of these points."""
    known = [point for point in points if not math.isnan(point.observed)]
    cases = sum(point.cases for point in known)
    return sum(point.observed * point.cases for point in known) / (cases or math.nan)


def _compared(points: list[Point]) -> list[Point]:
    """With a mark where the group's effect is opposed to what was observed, if the latter is sure,
    or the effect both sure and large."""
    effects = np.array([point.group_mean for point in points])
    centred = effects - np.average(effects, weights=[point.cases for point in points])
    usual, largest, marked = overall(points), np.abs(centred).max(), []
    for point, against_others in zip(points, centred, strict=True):
        seen = np.sign(point.observed - usual)
        opposed = -max(seen * point.group_mean, seen * against_others)
        is_seen = point.observed_low > usual or point.observed_high < usual
        least = _NOTABLE if is_seen else _LARGE if point.is_sure else math.inf
        marked.append(point._replace(disagrees=int(opposed > least * (largest or math.inf))))
    return marked
