"""What a model learnt of each input, over many cases: its importance, and its effect beside what
was observed. The cases may come in parts, each explained by a model of its own."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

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
_Z = 1.96
Row = dict[str, Any]


def importance(parts: Sequence["Explained"], by: str) -> list[Row]:
    """`Explained.importance`."""
    if by not in ("input", "group"):
        raise UajaxError(f"importance is by input or by group, not by {by!r}")
    sizes, sure, groups = defaultdict(list), defaultdict(list), {}
    for part in parts:
        terms, names = part.terms, part.group_names
        group_of, count = [names[g] for g in part.group_of], len(part.features)
        listed: list[tuple[Term, Sequence[str], list[str]]] = [(terms.groups, names, names)]
        if by == "input":
            listed = [(terms.features, part.features, group_of)]
            listed.append((terms.static, tuple(part.static), group_of[count:]))
            if terms.measurements:
                asked = [f"{name} ({BEING_MEASURED})" for name in part.features]
                listed.append((terms.measurements.measured, asked, group_of))
        for term, own, of in listed:
            for k, (name, is_sure) in enumerate(zip(own, term.sure.T, strict=True)):
                sizes[name].append(np.abs(term.mean[:, k], dtype=float))
                sure[name].append(is_sure)
                groups[name] = of[k]
    rows: list[Row] = []
    for name, each in sizes.items():
        size = np.concatenate(each)
        mean, margin = size.mean(), _Z * size.std() / math.sqrt(len(size) - 1 or math.nan)
        figures = {"importance": mean, "low": np.maximum(mean - margin, 0), "high": mean + margin}
        figures["sure"] = np.concatenate(sure[name]).mean()
        row = {key: float(figure) for key, figure in figures.items()}
        rows.append({"feature": name, **row, "group": groups[name]})
    return sorted(rows, key=lambda row: -row["importance"])


class _Cases(NamedTuple):
    """One input in many cases. Each of `sides` is a way to put them along an axis."""

    effects: dict[str, np.ndarray]
    observed: np.ndarray
    weights: np.ndarray
    sides: dict[str, np.ndarray]

    @property
    def total(self) -> np.ndarray:
        return self.effects["mean"] + self.effects["measured"]


def curves(parts: Sequence["Explained"], most: int | None = None) -> list[Row]:
    """`Explained.curves`, for the `most` first inputs of each target that have a curve."""
    rank = {row["feature"]: place for place, row in enumerate(importance(parts, "group"))}
    strength: dict[str, float] = defaultdict(float)
    for row in importance(parts, "input"):
        strength[row["feature"].removesuffix(f" ({BEING_MEASURED})")] += row["importance"]
    about = {
        name: {"feature": name, "unit": part.units.get(name), "group": part.group_names[g]}
        for part in parts
        for name, g in zip(part.inputs, part.group_of, strict=True)
    }
    strongest = sorted(about, key=lambda name: -strength[name])
    rows, is_share = [], parts[0].wording.is_share
    for target in dict.fromkeys(target for part in parts for target in np.unique(part.targets)):
        found: list[list[Row]] = []
        for name in strongest:
            if own := _curves_of(_gather(parts, name, target), is_share):
                found.append([{"target": str(target), **about[name], **row} for row in own])
            if len(found) == most:
                break
        rows += [row for own in sorted(found, key=lambda own: rank[own[0]["group"]]) for row in own]
    return rows


def _gather(parts: Sequence["Explained"], name: str, target: str) -> _Cases:
    each = [_cases_of(part, name, part.targets == target) for part in parts if name in part.inputs]
    return jax.tree.map(lambda *columns: np.concatenate(columns), *each)


def _cases_of(part: "Explained", name: str, chosen: np.ndarray) -> _Cases:
    k, count, terms = part.inputs.index(name), len(part.features), part.terms
    term, place = (terms.features, k) if k < count else (terms.static, k - count)
    effects = {"measured": part.being_measured[:, k] if k < count else np.zeros(len(part.ids))}
    for field in ("mean", "low", "high"):
        effects[field] = getattr(term, field)[:, place]
        effects[f"group_{field}"] = getattr(terms.groups, field)[:, part.group_of[k]]
    if k < count:
        sides = {key: column[:, k] for key, column in part.courses._asdict().items()}
        sides["change"] = sides.pop("late") - sides.pop("early")
    else:
        sides = {"value": part.static[name], "text": np.array(part.static_texts[place])}
    return _Cases(
        {key: column[chosen].astype(float) for key, column in effects.items()},
        part.observed[chosen],
        part.observed_weights[chosen],
        {key: column[chosen] for key, column in sides.items()},
    )


def _curves_of(cases: _Cases, is_share: bool) -> list[Row]:
    rows = []
    for against, readings, x, bins in _axes(cases):
        points = [
            {"against": against, "readings": readings, **_point(cases, x, member, is_share)}
            for member in bins
        ]
        if against != "absence":
            _compare(points)
        rows += points
    return rows if any(row["against"] in ("value", "category") for row in rows) else []


def _axes(cases: _Cases) -> Iterator[tuple[str, str, np.ndarray, list[np.ndarray]]]:
    """Each curve's kind, what its x is, that x, and the cases in each of its bins."""
    sides, total = cases.sides, cases.total
    if "text" in sides:
        x, texts = sides["value"], sides["text"]
        if x.dtype.kind == "U" or len(np.unique(x)) <= 3:
            bins = [np.flatnonzero(texts == text) for text in np.unique(texts)]
            if len(bins := [own for own in bins if len(own) >= FEWEST_CASES]) > 1:
                yield "category", "all", texts, bins
        elif bins := _bins(x):
            yield "value", "all", x, bins
        return
    levels = {key: _bins(sides[key]) for key in _LEVELS}
    fits = {key: _accounted(total, own) for key, own in levels.items()}
    best = max(fits, key=lambda key: fits[key] * (_BETTER if key == "mean" else 1))
    if not levels[best]:  # it has one value, as a code has
        if bins := _bins(sides["number"].astype(float)):
            yield "value", "number", sides["number"], bins
        return
    yield "value", best, sides[best], levels[best]
    if len(absent := np.flatnonzero(sides["number"] == 0)) >= FEWEST_CASES:
        yield "absence", "none", sides[best], [absent]
    if bins := _bins(sides["change"]):
        yield "trend", "late less early", sides["change"], bins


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
    means, sizes = [effect[own].mean() for own in bins], [len(own) for own in bins]
    return float(np.cov(means, fweights=sizes, bias=True))


def _point(cases: _Cases, x: np.ndarray, member: np.ndarray, is_share: bool) -> Row:
    at = str(x[member[0]]) if x.dtype.kind == "U" else float(np.median(x[member]))
    order = ("mean", "low", "high", "measured", "group_mean", "group_low", "group_high")
    effects = {key: float(cases.effects[key][member].mean()) for key in order}
    rates = _observed(cases.observed[member], cases.weights[member], is_share)
    observed = dict(zip(("observed", "observed_low", "observed_high"), rates, strict=True))
    return {"at": at, "cases": len(member), **effects, **observed, "disagrees": 0}


def _observed(y: np.ndarray, weights: np.ndarray, is_share: bool) -> tuple[float, float, float]:
    """The mean outcome and its 95% interval, if enough cases have a known one."""
    y, weights = y[known := ~np.isnan(y)], weights[known]
    if len(y) < FEWEST_CASES / 2:
        return math.nan, math.nan, math.nan
    mean, size = float(np.average(y, weights=weights)), weights.sum() ** 2 / (weights @ weights)
    margin = _Z * math.sqrt(np.average((y - mean) ** 2, weights=weights) / size)
    low, high = wilson(mean, size) if is_share else (mean - margin, mean + margin)
    return mean, float(low), float(high)


def wilson(share: Any, cases: Any) -> tuple[Any, Any]:
    """The 95% interval of a share of so many cases."""
    pull = _Z**2 / cases
    margin = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return (share + pull / 2 - margin) / (1 + pull), (share + pull / 2 + margin) / (1 + pull)


def overall(points: Sequence[Row]) -> float:
    """What was observed in all the cases of a curve."""
    known = [row for row in points if not math.isnan(row["observed"])]
    cases = sum(row["cases"] for row in known)
    return sum(row["observed"] * row["cases"] for row in known) / (cases or math.nan)


def _compare(points: list[Row]) -> None:
    """Mark the points whose effect is opposed to what was observed, if the latter is sure, or the
    effect both sure and large."""
    effects = np.array([row["mean"] + row["measured"] for row in points])
    centred = effects - np.average(effects, weights=[row["cases"] for row in points])
    usual, largest = overall(points), np.abs(centred).max()
    for row, effect, against_others in zip(points, effects, centred, strict=True):
        seen = np.sign(row["observed"] - usual)
        opposed = -max(seen * effect, seen * against_others)
        is_seen = row["observed_low"] > usual or row["observed_high"] < usual
        is_sure = row["low"] + row["measured"] > 0 or row["high"] + row["measured"] < 0
        least = _NOTABLE if is_seen else _LARGE if is_sure else math.inf
        row["disagrees"] = int(opposed > least * (largest or math.inf))
