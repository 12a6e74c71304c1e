"""Inputs that give the label away, found by how they go with it."""

import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.labels import classes_of, label_columns
from uajax.data.scaling import mean_ranks
from uajax.data.text import fold_variable
from uajax.errors import UajaxError, warn

_SUSPECT = 0.98  # an AUROC or a rank correlation that an honest input hardly reaches alone
_OF_A_MARKER = 0.99  # a true measurement comes that near, shortly before the outcome
_ODDS_RATIO = 40  # two records of one outcome agree better than this, and no risk factor does
_LEAST_CASES = 10  # on each side of a comparison
_MOST_LEVELS = 15
_MOST_SHOWN = 4
_LENGTH, _LAST = "length", "its last value"
_A_TIME = re.compile(r"(?i)(?!(.*[\W_])?age).*(time|hour|day|week|month|year)")


class _Feature(NamedTuple):
    """An input as a number for each label. A fixed one never changes within a case. A step is one
    value of a number, which may be the top of a scale, where every case has the outcome."""

    name: str
    how: str
    values: np.ndarray
    is_fixed: bool = False
    is_step: bool = False


class _Target(NamedTuple):
    """One of a label's classes as 0 and 1, a real label, or the times of events."""

    name: str
    kind: str
    values: np.ndarray


class _Evidence(NamedTuple):
    """What speaks against an input, and whether that is enough to stop."""

    words: str
    is_enough: bool = True


def refuse_leaks(data: Dataset) -> None:
    """Stop training on data that was read from files, if it has a suspected leak."""
    found = _leaks(data) if "version" in data.reading else {}
    if not (names := [name for name, evidence in found.items() if evidence.is_enough]):
        for name, evidence in found.items():
            warn(_with_remedy(name, evidence))
        return
    sentences = [found[name].words for name in names[:_MOST_SHOWN]]
    sentences += [f"There are {len(names) - _MOST_SHOWN} more."] * (len(names) > _MOST_SHOWN)
    listed = ",".join(name.replace(",", "") for name in names)
    remedies = [f"leave out what is known only later with --ignore {shlex.quote(listed)}"]
    if _LENGTH in names:
        remedies = ["leave out what is known only later with --ignore"] * (len(names) > 1)
    if not data.static.keys() >= {*names}:
        remedies.append("use only the first hours of every case with --window")
    raise UajaxError(
        f"{' '.join(sentences)} Either {', or '.join(remedies)}, or say that it is known at "
        f"prediction time with allow_leak= in Python, or --allow-leak {shlex.quote(listed)}",
        path=data.source,
    )


def find_leaks(data: Dataset) -> list[str]:
    """A sentence for each suspected leak that --allow-leak does not name."""
    return [_with_remedy(name, evidence) for name, evidence in _leaks(data).items()]


def _with_remedy(name: str, evidence: _Evidence) -> str:
    remedy = "If it is not known at prediction time, leave it out with --ignore or --window"
    remedy = "Use the same hours of every case, with --window" if name == _LENGTH else remedy
    other = "; training needs that or --allow-leak" if evidence.is_enough else ""
    return f"{evidence.words} {remedy}{other}"


def _leaks(data: Dataset) -> dict[str, _Evidence]:
    """By each input's name, the evidence against it."""
    allowed = {*map(fold_variable, data.reading.get("options", {}).get("allow_leak", ()))}
    if "all" in allowed or not (targets := [*_targets(data)]):
        return {}
    owner = np.arange(len(data)) if data.timed is None else data.timed.case
    subject = np.unique(data.subject_ids, return_inverse=True)[1][owner]
    found, fixed = dict[str, _Evidence](), list[_Feature]()
    for feature in _features(data, owner):
        name, how = feature.name, feature.how
        fixed += [feature] * feature.is_fixed
        for target in targets:
            if name in found and found[name].is_enough:
                break
            if evidence := _evidence(feature, target, subject):
                who = "A record's length" if name == _LENGTH else name
                words = f"{who} may give {target.name} away: {how} {evidence.words}."
                found[name] = evidence._replace(words=words)
    for time, event in _events_with_times(fixed, subject):
        found.setdefault(
            time, _Evidence(f"{time} looks like the time to another outcome, {event}.")
        )
        found.setdefault(event, _Evidence(f"{event} looks like an outcome, whose time is {time}."))
    return {n: e for n, e in found.items() if fold_variable(n.replace(",", "")) not in allowed}


def _targets(data: Dataset) -> Iterator[_Target]:
    for name, y in label_columns(data).items():
        if (levels := classes_of(y, data)) is None:
            yield _Target(name, "real", y)
            continue
        for level in levels[1:] if len(levels) == 2 else levels:
            yield _Target(name, "class", np.where(np.isnan(y), np.nan, y == level))
    if data.durations is not None and data.labels is not None:
        at_risk = data.durations - (0 if data.entries is None else data.entries)
        yield _Target("the duration", "time", np.where(data.labels > 0, at_risk, np.nan))


def _features(data: Dataset, owner: np.ndarray) -> Iterator[_Feature]:
    """What is known of each input by each label's time."""
    case, time, _, value = data.events
    if data.timed is not None:
        when = data.timed.time
    else:
        end = min(time.max(initial=0), data.reading.get("options", {}).get("window", np.inf))
        when, length = np.full(len(data), end), np.zeros(len(data))
        np.maximum.at(length, case, time.clip(max=end))
        yield _Feature(_LENGTH, "it", length)
    for name, column in data.static.items():
        yield from _fixed_features(name, column[owner])
    wanted = owner + 1j * when  # complex numbers sort by one part, then the other
    for name, rows in zip(data.variables, data.rows_by_variable(), strict=True):
        if len(rows) < _LEAST_CASES:
            continue
        keys = case[rows] + 1j * time[rows]
        if (keys[1:] < keys[:-1]).any():
            order = np.argsort(keys, kind="stable")
            rows, keys = rows[order], keys[order]
        last = rows[np.searchsorted(keys, wanted, side="right") - 1]
        seen = (case[last] == owner) & (time[last] <= when)
        values = np.where(seen, value[last], np.nan)
        yield _Feature(name, _LAST, values)
        yield _Feature(name, "its presence", seen * 1.0)
        # A wide table repeats a case's outcomes in each of its rows.
        is_next = np.diff(case[rows]) == 0
        is_repeated = is_next.mean() >= 1 / 3 or (np.ptp(time[rows]) == 0 and np.ptp(value[rows]))
        if is_repeated and not np.diff(value[rows])[is_next].any():
            yield from _fixed_features(name, values)


def _fixed_features(name: str, column: np.ndarray) -> Iterator[_Feature]:
    """An outcome may be one of a column's codes, or the number that all survivors share."""
    is_text = column.dtype.kind == "U"
    levels, counts = np.unique(column if is_text else column[~np.isnan(column)], return_counts=True)
    if not is_text:
        yield _Feature(name, "its value", column, True)
        yield _Feature(name, "its presence", ~np.isnan(column) * 1.0, True)
    for level in levels[counts >= _LEAST_CASES] if is_text or len(levels) > 2 else ():
        if is_text or len(levels) <= _MOST_LEVELS or level in (levels[0], levels[-1]):
            how = f"being {level or 'unknown'}" if is_text else f"being {level:g}"
            yield _Feature(name, how, (column == level) * 1.0, True, not is_text)


def _evidence(feature: _Feature, target: _Target, subject: np.ndarray) -> _Evidence | None:
    known = ~np.isnan(feature.values) & ~np.isnan(target.values)
    x, y, subject = feature.values[known], target.values[known], subject[known]
    if len(y) < 2 * _LEAST_CASES or np.ptp(x) == 0 or np.ptp(y) == 0:
        return None
    is_flag = bool(np.all((x == x.min()) | (x == x.max())))
    # A time that is fixed at the start, such as a gestation, seldom says as much as this.
    is_time = feature.is_fixed and bool(_A_TIME.match(feature.name)) and not 1800 < x.min() < 2300
    enough = _OF_A_MARKER if feature.how == _LAST and not is_flag else _SUSPECT
    if target.kind != "class":
        if is_flag:  # two values cannot follow the ranks of many
            return None
        rho = np.corrcoef(mean_ranks(x), mean_ranks(y))[0, 1]
        words = f"has rank correlation {abs(rho):.3f} with it"
        is_follow_up = target.kind == "time" and feature.is_fixed
        is_close = rho >= (0.6 if is_time else 0.9)
        if is_follow_up and is_close and _count(subject) >= 2 * _LEAST_CASES:
            return _Evidence(words)
        return _Evidence(words, abs(rho) >= enough) if abs(rho) >= _SUSPECT else None

    rare = y == (y.mean() <= 0.5)
    if rare.sum() < _LEAST_CASES:
        return None
    # AUROC is a half plus the gap between the classes' mean ranks; a flag needs no sorting.
    score = (x == x.max()) / 2 if is_flag else mean_ranks(x) / len(y)
    gap = score[y == 1].mean() - score[y == 0].mean()
    is_sooner = is_time and not is_flag and -gap >= max(0.25, 1.5 / np.sqrt(rare.sum()))
    if (0.5 + abs(gap) >= _SUSPECT or is_sooner) and _count(subject[rare]) >= _LEAST_CASES:
        return _Evidence(
            f"alone has AUROC {0.5 + abs(gap):.3f}", is_sooner or 0.5 + abs(gap) >= enough
        )
    if not is_flag:
        return None
    marked = x == x.max()
    # A death code that only some of the dead have gives them away, whatever its AUROC.
    count = _count(subject[marked]) if rare[marked].all() and not feature.is_step else 0
    if count >= _LEAST_CASES and rare.mean() ** count < 1e-6:
        return _Evidence(f"always goes with one class, {marked.sum()} times")
    sides = (marked, ~marked) if feature.is_fixed else ()
    if any(_agree(side, rare, subject, may_be_narrow=not feature.is_step) for side in sides):
        agreement = max(np.mean(marked == rare), np.mean(marked != rare))
        return _Evidence(f"agrees with it in {agreement:.0%} of the cases")
    return None


def _agree(
    flag: np.ndarray, event: np.ndarray, subject: np.ndarray, *, may_be_narrow: bool
) -> bool:
    """Whether a flag is the event itself but for a few cases, or a wider or a narrower one."""
    neither, missed, false, both = np.bincount(2 * flag + event, minlength=4) + 0.5
    is_weak = both * neither < _ODDS_RATIO * missed * false
    if is_weak or _count(subject[flag & event]) < _LEAST_CASES:
        return False
    is_narrow = may_be_narrow and both >= 9 * false
    return bool(is_narrow or both / (both + missed) - false / (false + neither) >= 0.6)


def _events_with_times(fixed: list[_Feature], subject: np.ndarray) -> Iterator[tuple[str, str]]:
    """Pairs of a number that stops short of its usual maximum and a flag that says when it does,
    as the days to a stroke and the stroke do, whatever they have to do with the label."""
    numbers = {feature.name: feature.values for feature in fixed if feature.how == "its value"}
    levels = {name: np.unique(values[~np.isnan(values)]) for name, values in numbers.items()}
    flags = {
        name: numbers[name] == distinct[1]
        for name, distinct in levels.items()
        if len(distinct) == 2
    }
    for time in (name for name, distinct in levels.items() if len(distinct) > _MOST_LEVELS):
        is_short = numbers[time] < levels[time][-1]
        for event, flag in flags.items() if is_short.mean() < 0.9 else ():
            if _agree(is_short, flag, subject, may_be_narrow=False):
                yield time, event


def _count(subjects: np.ndarray) -> int:
    """A subject's many cases or steps are no more evidence than one."""
    return len(np.unique(subjects))
