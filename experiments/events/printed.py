"""Are the figures that `train` prints those that new cases give?"""

from functools import partial

import numpy as np
from scipy.special import expit
from sklearn.metrics import log_loss

import uajax
from experiments import tables
from experiments.common import Arrays, cached, labels, physionet
from experiments.estimates import estimate, mean
from experiments.events import runs
from uajax.data import Dataset, from_arrays
from uajax.decisions import UNKNOWN

_CASES, _NEW, _COHORTS = 120, 512, 12
_VARIABLES, _THAT_MATTER, _READINGS = 24, 3, 5
_SIGNALS = {"no signal": 0.0, "a weak signal": 0.9, "a strong signal": 3.5}


def _cohort(cases: int, effect: float, rng: np.random.Generator) -> Dataset:
    level = rng.normal(size=(cases, _VARIABLES))
    x = level[:, None] + rng.normal(0, 0.5, (cases, _READINGS, _VARIABLES))
    risk = expit(effect * level[:, :_THAT_MATTER].sum(axis=1) - 0.7)
    return from_arrays(x, rng.random(cases) < risk)


def _figures(run: uajax.Run, new: Dataset) -> Arrays:
    """Each as it is printed, and on new cases."""
    assert run.history is not None
    prediction, y, rule = run.predict(new), labels(new), run.provenance["rule"]
    made = run.decide(new, prediction).made
    return {
        "NLL": np.array([run.history.validation_loss.item(), log_loss(y, prediction.mean)]),
        "error": np.array([rule["error"], np.mean((made != y)[made != UNKNOWN])]),
    }


def _simulated(effect: float) -> Arrays:
    rng = np.random.default_rng(301)
    found = [
        _figures(
            uajax.train(_cohort(_CASES, effect, rng), progress=False), _cohort(_NEW, effect, rng)
        )
        for _ in range(_COHORTS)
    ]
    return {name: np.array([own[name] for own in found]).T for name in found[0]}


def _across_sets(trained: str, new: str) -> Arrays:
    return _figures(runs.default(f"set-{trained}-ua", partial(physionet, trained)), physionet(new))


def run() -> None:
    """Write the table."""
    rows: dict[str, dict[str, object]] = {}
    for trained, new in ("a", "b"), ("b", "a"):
        found = cached(f"events/printed-{trained}", partial(_across_sets, trained, new))
        rows[f"set {trained.upper()}, and then set {new.upper()}"] = {
            f"{name}, {when}": float(figure)
            for name, pair in found.items()
            for when, figure in zip(("printed", "new"), pair, strict=True)
        }
    for signal, effect in _SIGNALS.items():
        cells = rows[f"{_CASES} cases, {signal}"] = {}
        for name, (printed, new_cases) in cached(
            f"events/printed-{effect}", partial(_simulated, effect)
        ).items():
            cells[f"{name}, printed"] = float(printed.mean())
            cells[f"{name}, new"] = float(new_cases.mean())
            cells[f"Δ {name}"] = estimate(mean, printed - new_cases)
    tables.save("events-printed", rows)
