"""The default answers on set B, and whether a worse value can make a stay look safer."""

from dataclasses import replace

import numpy as np

from experiments import tables
from experiments.common import Arrays, labels, physionet
from experiments.estimates import Estimate, proportion
from experiments.events import runs
from uajax.decisions import UNKNOWN

NO, YES = 0, 1
_VARIABLES, _STAYS = 10, 512
_RAISES = 0.02  # the least contribution to the logit of a reading that is pushed
_BEYOND = 0.1  # of the training values' central 95%
_FALL = 0.05


def _by_outcome() -> tables.Table:
    made, died = runs.set_b_predicted()["decision"], labels(physionet("b")) == 1
    answers = {'"no"': NO, '"yes"': YES, "declined": UNKNOWN}
    groups = {
        "deaths": (died, 'at most 0.15 "no", and at least 0.60 "yes"'),
        "survivors": (~died, 'at least 0.60 "no"'),
    }
    return {
        f"{among.sum():,} {group}": {
            **{name: proportion(made[among] == answer) for name, answer in answers.items()},
            "target": target,
        }
        for group, (among, target) in groups.items()
    }


def _pushed(found: Arrays, name: str) -> dict[str, Estimate | int]:
    """The readings of one variable that raised a risk go on, away from its median, until they are
    beyond every training value."""
    train, readings = physionet("a"), runs.readings(found)
    seen = train.events.value[train.events.variable == train.variables.index(name)]
    low, median, high = np.quantile(seen, [0.025, 0.5, 0.975])
    margin = _BEYOND * (high - low)
    beyond = np.where(readings.value > median, seen.max() + margin, seen.min() - margin)
    moves = (found["variables"] == name)[readings.variable] & (found["contribution"] > _RAISES)
    moves &= readings.value != median
    events = readings._replace(value=np.where(moves, beyond, readings.value))
    stays = np.unique(readings.case[moves])[:_STAYS]
    data = replace(physionet("b"), variables=tuple(found["variables"].tolist()), events=events)
    run = runs.on_set_a().accepting_shift(name)
    before = runs.predicted(f"unpushed-{name}", run, physionet("b").take(stays))
    after = runs.predicted(f"pushed-{name}", run, data.take(stays))
    was = before["decision"][after["decision"] == NO]
    return {
        "stays": len(stays),
        f"risk falls by over {_FALL}": proportion(before["mean"] - after["mean"] > _FALL),
        '"yes" turns to "no"': int(np.sum(was == YES)),
        'declined turns to "no"': int(np.sum(was == UNKNOWN)),
    }


def run() -> None:
    """Write the tables."""
    tables.save("events-answers", _by_outcome())
    found = runs.set_b_explained()
    strongest = found["variables"][np.argsort(-np.abs(found["total"]).mean(axis=0))[:_VARIABLES]]
    tables.save("events-pushed", {name: _pushed(found, name) for name in strongest.tolist()})
