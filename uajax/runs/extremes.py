"""Extreme values that go with another outcome than the usual one.

A contribution holds with the other inputs given. Once the pulse and the pressures have counted a
fever, the temperature's own part may be below zero, though patients with a fever die more often.
Such a part is an offset, and no sign that fever protects.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uajax.runs.courses import Courses
from uajax.runs.learnt import FEWEST_CASES, Cases, observed_mean, strongest_inputs, targets_of

if TYPE_CHECKING:
    from uajax.runs.explained import Explained

_TAILS = (0.1, 0.03, 0.01)  # of the cases that have a variable; the widest that differs is taken
_TIES = 1.5  # how much larger ties may make a tail
_Z99 = 2.58  # many tails are tried
_MOST_INPUTS = 100


class Extreme(NamedTuple):
    """The cases in which a variable reached a limit.

    Attributes:
        target: what they are explained for.
        feature: the variable.
        side: −1 for a reading at or below the limit, 1 at or above it, 0 for a code.
        limit: in the variable's unit; for a code, 1 if it was recorded and 0 if it was not.
        cases: their number.
        observed: their mean outcome, which surely differs from `overall`.
        overall: that of all cases that have the variable; for a code, of all cases.
        predicted: the mean of what the model states for them.
        effect: the mean of all that the variable contributes in them.
        group_effect: likewise its group's.
    """

    target: str
    feature: str
    side: int
    limit: float
    cases: int
    observed: float
    overall: float
    predicted: float
    effect: float
    group_effect: float

    @property
    def sign(self) -> int:
        """That of a contribution which agrees with what was observed."""
        return 1 if self.observed > self.overall else -1

    def holds_in(self, courses: Courses, k: int) -> np.ndarray:
        """Which cases are among these, if the variable is number k."""
        return _reaches(courses.lowest[:, k], courses.highest[:, k], self.side, self.limit)


def find_extremes(parts: Sequence["Explained"]) -> list[Extreme]:
    """Those of the strongest variables. Cases without labels show none."""
    if all(np.isnan(part.observed).all() for part in parts):
        return []
    variables = {name for part in parts for name in part.features}
    names = [name for name in strongest_inputs(parts) if name in variables][:_MOST_INPUTS]
    return [
        Extreme(target, name, *figures)
        for target in targets_of(parts)
        for name in names
        for figures in _extremes_of(Cases.of(parts, name, target), parts[0].wording.is_share)
    ]


def _extremes_of(
    cases: Cases, is_share: bool
) -> Iterator[tuple[int, float, int, float, float, float, float, float]]:
    lowest, highest = cases.axes["lowest"], cases.axes["highest"]
    if (among := ~np.isnan(lowest)).sum() < FEWEST_CASES:
        return
    if lowest[among].min() == highest[among].max():
        limits, among = [(0, [1.0]), (0, [0.0])], np.ones(len(among), bool)
    else:
        limits = [(-1, _limits(lowest[among])), (1, [-end for end in _limits(-highest[among])])]
    overall = observed_mean(cases.observed[among], cases.weights[among], is_share)[0]
    for side, candidates in limits:
        for limit in candidates:
            member = _reaches(lowest, highest, side, limit)
            seen, low, high = observed_mean(
                cases.observed[member], cases.weights[member], is_share, _Z99
            )
            if low > overall or high < overall:
                columns = (cases.stated, cases.effects.total, cases.effects.group_mean)
                predicted, effect, of_group = (float(column[member].mean()) for column in columns)
                yield (
                    side,
                    float(limit),
                    int(member.sum()),
                    seen,
                    overall,
                    predicted,
                    effect,
                    of_group,
                )
                break


def _limits(values: np.ndarray) -> list[float]:
    """The upper ends of the low tails that have enough cases."""
    ends = np.quantile(values, _TAILS, method="lower").tolist()
    return [
        end
        for end in ends
        if FEWEST_CASES <= np.sum(values <= end) <= _TIES * max(_TAILS) * len(values)
    ]


def _reaches(lowest: np.ndarray, highest: np.ndarray, side: int, limit: float) -> np.ndarray:
    if not side:
        return np.isnan(lowest) != bool(limit)
    return lowest <= limit if side < 0 else highest >= limit
