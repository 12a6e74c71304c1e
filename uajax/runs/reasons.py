"""One case's explanation in plain words."""

import math
from typing import TYPE_CHECKING

import numpy as np

from uajax.errors import name_some

if TYPE_CHECKING:
    from uajax.runs.explained import Explained

_FEWEST_REASONS, _MOST_REASONS = 6, 12
_NAMED_MEMBERS = 2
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
    wording, term = explained.wording, explained.terms.groups
    order, figures = explained.ranked_groups[n], explained.so_far[n]
    sizes = term.mean[n, order]
    # A path that names little of what moved the risk would mislead.
    is_enough = np.abs(sizes.sum() - sizes.cumsum()[_FEWEST_REASONS - 1 :]) <= abs(sizes[0])
    count = min(_FEWEST_REASONS + np.argmax([*is_enough, True]), _MOST_REASONS)
    main, rest = order[: min(count, np.count_nonzero(sizes))], sizes[count:]
    what = wording.figure + "".join(explained.targets[n].partition(" of ")[1:])
    steps = [(f"The usual {what}, in a case that is average in every input", figures[0])]
    for place, g in enumerate(main, start=1):
        verb = "raise" if term.mean[n, g] > 0 else "lower"
        does = f"{verb}s" if term.low[n, g] > 0 or term.high[n, g] < 0 else f"may {verb}"
        steps.append((f"{group_text(explained, n, g)}: {does} it", figures[place]))
    if rest.any():
        ways = f"{np.sum(rest > 0)} up, {np.sum(rest < 0)} down"
        steps.append((f"The smaller reasons ({ways}) together move it", figures[-1]))
    if stated is not None and wording.amount(stated) != wording.amount(figures[-1]):
        steps.append((wording.last_step, stated))
    return [(text, wording.amount(figure)) for text, figure in steps]


def group_text(explained: "Explained", n: int, g: int) -> str:
    """What was seen of a group's inputs, from those that push most in its direction."""
    members = explained.members_by_push(n, g)
    named = [_input_text(explained, n, k) for k in members[:_NAMED_MEMBERS]]
    more = len(members) - len(named)
    related = f" and {more} related input{'s' * (more > 1)}" if more else ""
    return ", with ".join(named) + related


def _input_text(explained: "Explained", n: int, k: int) -> str:
    title, unit = explained.titles[k], explained.units.get(explained.inputs[k], "")
    if k >= len(explained.features):
        text = explained.static_texts[k - len(explained.features)][n]
        return f"{title} = {text} {'' if text == 'unknown' else unit}".strip()
    count, mean, lowest, highest, last, early, late = (own[n, k] for own in explained.courses)
    low, median, high = explained.usual[k]
    is_code = low == high == 1 and not (lowest < 1 or highest > 1)
    verb = "recorded" if is_code else "measured"
    if not explained.measured[n, :, k].any():
        return f"{title} never {verb}"
    if not count:
        return f"{title} has only readings that look wrong"
    often = f"{title} {verb} {'once' if count == 1 else f'{count} times'}"
    if is_code:
        return often
    least, most, usual = value_text(lowest), value_text(highest), f"usual {value_text(median)}"
    amount = f"{least if least == most else f'{least} to {most}'} {unit}".strip()
    if abs(explained.being_measured[n, k]) > abs(explained.terms.features.mean[n, k]):
        return f"{often} ({amount})"
    # A mean gets about two digits of the usual range: GCS 15, Temp 37.2, pH 7.38.
    digits = max(1 - math.floor(math.log10(high - low or highest - lowest or 1)), 0)
    start, end, middle = (value_text(round(float(own), digits)) for own in (early, late, mean))
    change = abs(late - early)
    is_large = change > max(_LARGE_CHANGE * (high - low), (highest - lowest) / 2)
    if start != end and (is_large or (explained.trends[n, k] and change > (highest - lowest) / 4)):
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
        if (own := places[doubted & ~ignored]).size:
            told.append(
                "Possibly wrong, but mostly believed; the interval also holds the answer without "
                f"{'it' if own.size == 1 else 'them'}: {_readings_text(explained, own)}."
            )
        if (own := places[ignored]).size:
            told.append(f"Doubted, and mostly ignored: {_readings_text(explained, own)}.")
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
