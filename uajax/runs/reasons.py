"""One case's explanation in plain words."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from uajax.errors import name_some
from uajax.runs.extremes import Extreme

if TYPE_CHECKING:
    from uajax.runs.explained import Explained

_FEWEST_REASONS, _MOST_REASONS = 6, 12
_NEARLY_CERTAIN = 1 - 1e-6
_DOUBLING = 0.7  # of the odds or the hazard
_NOTABLE_PUSH = 0.25  # of the largest in a group, for a member to be named
_STILL_FAR = 1 / 3  # of a change, that is left to the usual value
_LARGE_CHANGE = 0.25  # of the range that holds 95% of the training readings
SAME_COHORT = (
    "“Sure” holds for these training cases only: this posterior does not allow for having "
    "trained on others."
)


def value_text(value: float | str) -> str:
    """A measurement or category, to about three digits."""
    if value != value or value == "":
        return "unknown"
    if isinstance(value, str):
        return value
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def path(explained: "Explained", n: int, stated: float | None) -> list[tuple[str, str]]:
    """`Explained.path`, for case n."""
    wording, order = explained.wording, explained.ranked_groups[n]
    sizes, figures = explained.terms.groups.mean[n, order], explained.so_far[n].tolist()
    if wording.is_share:  # only rounding makes a risk certain
        figures = [min(figure, _NEARLY_CERTAIN) for figure in figures]
    # A path that names little of what moved the risk would mislead.
    most_left = min(abs(sizes[0]), _DOUBLING if wording.is_share else math.inf)
    is_enough = np.abs(sizes.sum() - sizes.cumsum()[_FEWEST_REASONS - 1 :]) <= most_left
    count = min(_FEWEST_REASONS + [*is_enough.tolist(), True].index(True), _MOST_REASONS)
    main, rest = order[: min(count, np.count_nonzero(sizes))].tolist(), sizes[count:]
    steps = _start(explained, n, figures[0])
    steps += [(_reason(explained, n, g), figures[place]) for place, g in enumerate(main, start=1)]
    if rest.any():
        ways = f"{np.count_nonzero(rest > 0)} up, {np.count_nonzero(rest < 0)} down"
        steps.append((f"The smaller reasons ({ways}) together move it", figures[-1]))
    if stated is not None and wording.amount(stated) != wording.amount(figures[-1]):
        steps.append((wording.last_step, stated))
    return [(text, wording.amount(figure)) for text, figure in steps]


def _start(explained: "Explained", n: int, typical: float) -> list[tuple[str, float]]:
    """The steps to the figure of a case whose contributions are all 0."""
    wording, target = explained.wording, str(explained.targets[n])
    what = wording.figure + "".join(target.partition(" of ")[1:])
    if (average := explained.averages.get(target)) is None:
        return [(f"The {what} if every input had its usual value, as in few cases", typical)]
    steps = [(f"The usual {what}: the average of the cases that the run was fitted to", average)]
    if wording.amount(typical) != wording.amount(average):
        verb = "rise" if typical > average else "fall"
        steps.append((f"If every input had its usual value, it would {verb}", typical))
    return steps


def _reason(explained: "Explained", n: int, g: int) -> str:
    mean, low, high = (column.item(n, g) for column in explained.terms.groups[:3])
    named, verb = _named_members(explained, n, g), "raise" if mean > 0 else "lower"
    seen = _members_text(explained, n, g, named)
    if extreme := _opposed(explained, n, named[0], mean):
        observed = observed_text(explained, extreme)
        return f"{seen}: an offset, against what was observed. {observed}"
    does = f"{verb}s" if low > 0 or high < 0 else f"may {verb}"
    is_odd = mean < 0 and explained.wording.is_share and _is_outside(explained, n, named[0])
    return f"{seen}: {'with the other inputs counted, ' * is_odd}{does} it"


def _opposed(explained: "Explained", n: int, k: int, effect: float) -> Extreme | None:
    """An extreme of input k in case n that goes with the opposite of this effect."""
    extremes = explained.extremes_reached[n].get(k, ())
    return next((extreme for extreme in extremes if extreme.sign * effect < 0), None)


def _is_outside(explained: "Explained", n: int, k: int) -> bool:
    """Whether a variable's mean or last reading lies beyond nearly all of its training readings."""
    if k >= len(explained.features):
        return False
    low, _, high = explained.usual[k].tolist()
    levels = explained.courses.mean.item(n, k), explained.courses.last.item(n, k)
    return min(levels) < low or max(levels) > high


def extreme_text(explained: "Explained", extreme: Extreme) -> str:
    """Such as "Temp ≥ 39 °C"."""
    title, unit = explained.title_of(extreme.feature), explained.units.get(extreme.feature, "")
    if not extreme.side:
        return title if extreme.limit else f"no {title}"
    return f"{title} {'≥' if extreme.side > 0 else '≤'} {value_text(extreme.limit)} {unit}".strip()


def observed_text(explained: "Explained", extreme: Extreme) -> str:
    """A sentence on what was observed in the cases with this extreme."""
    seen, overall = map(explained.wording.amount, (extreme.observed, extreme.overall))
    what = f"{seen} had the outcome" if explained.wording.is_share else f"the mean was {seen}"
    return (
        f"Of the {extreme.cases:,} cases with {extreme_text(explained, extreme)}, {what}, against "
        f"{overall} in all"
    )


def group_text(explained: "Explained", n: int, g: int) -> str:
    """What was seen of a group's inputs, from those that push most in its direction."""
    return _members_text(explained, n, g, _named_members(explained, n, g))


def _named_members(explained: "Explained", n: int, g: int) -> list[int]:
    """The two that push most, if notably. A mere offset is named only if there is no other."""
    if len(members := explained.members_by_push(n, g)) == 1:
        return members
    pushes = explained.totals[n, members].tolist()
    reasons = [
        k
        for k, push in zip(members, pushes, strict=True)
        if push * pushes[0] > _NOTABLE_PUSH * pushes[0] ** 2 and not _opposed(explained, n, k, push)
    ]
    return reasons[:2] or members[:1]


def _members_text(explained: "Explained", n: int, g: int, named: Sequence[int]) -> str:
    texts = [_input_text(explained, n, k) for k in named]
    if more := len(explained.members[g]) - len(named):
        return f"{', '.join(texts)} and {more} related input{'s' * (more > 1)}"
    return " and ".join(texts)


def _input_text(explained: "Explained", n: int, k: int) -> str:
    title, unit = explained.titles[k], explained.units.get(explained.inputs[k], "")
    if k >= len(explained.features):
        text = explained.static_texts[k - len(explained.features)][n]
        return f"{title} = {text} {'' if text == 'unknown' else unit}".strip()
    count, mean, lowest, highest, last, early, late = [c.item(n, k) for c in explained.courses]
    low, median, high = explained.usual[k].tolist()
    is_code = low == high == 1 and not (lowest < 1 or highest > 1)
    verb = "recorded" if is_code else "measured"
    if not count:
        was_measured = explained.measured[n, :, k].any()
        return f"{title} {'has only readings that look wrong' if was_measured else f'never {verb}'}"
    often = f"{title} {verb} {'once' if count == 1 else f'{count} times'}"
    if is_code:
        return often
    least, most, usual = value_text(lowest), value_text(highest), f"usual {value_text(median)}"
    amount = f"{least if least == most else f'{least} to {most}'} {unit}".strip()
    if abs(explained.being_measured.item(n, k)) > abs(explained.terms.features.mean.item(n, k)):
        return f"{often} ({amount})"
    # A mean gets about two digits of the usual range, or of itself: Temp 37.2, pH 7.38, WBC 1.4.
    size = min(high - low or highest - lowest or 1, abs(mean) or math.inf)
    digits = max(1 - math.floor(math.log10(size)), 0)
    start, end, middle = [value_text(round(value, digits)) for value in (early, late, mean)]
    change = abs(late - early)
    is_large = change > max(_LARGE_CHANGE * (high - low), (highest - lowest) / 2)
    if start != end and (is_large or (explained.trends[n, k] and change > (highest - lowest) / 4)):
        # Or "Urine rose: raises it" would blame the rise, where the level is the reason.
        if (median - late) / (late - early) > _STILL_FAR:
            usual = f"still {'below' if late < median else 'above'} the {usual}"
        moved = f"{'rose' if late > early else 'fell'} from {start} to {end} {unit}".strip()
        return f"{title} {moved} ({usual})"
    typical = f"mean {middle}, last {value_text(last)}; " if count > 2 and least != most else ""
    return f"{title} {amount} ({typical}{usual})"


def notes(explained: "Explained", n: int) -> list[str]:
    """`Explained.notes`, for case n."""
    told = []
    if explained.readings is not None and explained.unusual is not None:
        for f in np.flatnonzero(~np.isnan(explained.unusual[n])):
            low, _, high = map(value_text, explained.usual[f])
            told.append(
                f"{explained.titles[f]} is unlike the training data: its median is "
                f"{explained.unusual[n, f]:.4g}, where most readings are {low} to {high}. The "
                "model has seen few such cases."
            )
        places = explained.places(n)
        doubted, ignored = explained.doubted[places], explained.ignored[places]
        if (believed := places[doubted & ~ignored]).size:
            told.append(
                "Possibly wrong, but mostly believed; the interval also holds the answer without "
                f"{'it' if believed.size == 1 else 'them'}: {_readings_text(explained, believed)}."
            )
        if ignored.any():
            listed = _readings_text(explained, places[ignored])
            told.append(f"Doubted, and mostly ignored: {listed}.")
    return told if explained.sure_across_cohorts else [*told, SAME_COHORT]


def _readings_text(explained: "Explained", places: np.ndarray) -> str:
    assert explained.readings is not None
    chance = explained.terms.measurements.fault_chance[places]
    _, time, variable, value = explained.readings.where(places[np.argsort(-chance, kind="stable")])
    texts = (
        f"{explained.titles[f]} {reading:.4g} at {explained.when(hour)}"
        for f, reading, hour in zip(variable, value, time, strict=True)
    )
    return name_some(texts, 6)
