"""A simulated ICU cohort whose truth is known.

Results are measured against this simulator, so its constants and its order of draws are fixed.
"""

from typing import NamedTuple

import numpy as np

from uajax.data.dataset import Dataset, Events

HOURS = 48


class _Variable(NamedTuple):
    unit: str
    mean: float
    scale: float  # negative where an episode is a fall
    rate: float  # the chance of a measurement in an hour
    matters: tuple[int, int] = (0, 0)  # the hours in which an episode raises the risk


_VARIABLES = {
    "BUN": _Variable("mg/dL", 22, 4, 0.25),
    "Glucose": _Variable("mg/dL", 130, 20, 0.25),
    "HCT": _Variable("%", 33, -2.5, 0.25),
    "HR": _Variable("/min", 82, 10, 0.8, (0, 48)),
    "K": _Variable("mEq/L", 4.1, 0.3, 0.25),
    "Lactate": _Variable("mmol/L", 2.2, 0.4, 0.4, (0, 48)),
    "MAP": _Variable("mmHg", 82, -7, 0.8, (24, 48)),
    "Na": _Variable("mEq/L", 139, 3, 0.25),
    "RespRate": _Variable("/min", 19, 3, 0.8),
    "SysABP": _Variable("mmHg", 120, 12, 0.8),
    "Temp": _Variable("°C", 37, 0.5, 0.8, (0, 24)),
    "Urine": _Variable("mL", 120, -12, 0.8),
}


class Truth(NamedTuple):
    """What generated a simulated cohort.

    Attributes:
        risk: [N], the probability of a positive label, label noise included.
        effects: [N, 48, F], what each variable adds to the true logit in each hour. The cells
            that are not zero are the planted ones.
        noisy_measurements: [N], the cases measured with four times the usual error.
        noisy_labels: [N], the cases of ICUType 4, a quarter of whose labels are flipped.
    """

    risk: np.ndarray
    effects: np.ndarray
    noisy_measurements: np.ndarray
    noisy_labels: np.ndarray


def simulate(cases: int = 3000, *, seed: int = 0) -> tuple[Dataset, Truth]:
    """Draw a cohort of 48-hour stays with 12 variables. `docs/results.md` has the recipe.

    Examples:
        >>> data, truth = simulate(5)
        >>> len(data), truth.effects.shape
        (5, (5, 48, 12))
    """
    rng = np.random.default_rng(seed)
    specs = list(_VARIABLES.values())
    shape, per_series = (cases, HOURS, len(specs)), (cases, 1, len(specs))
    hour = np.arange(HOURS)[:, None]

    drift = rng.normal(size=shape)
    for t in range(1, HOURS):
        drift[:, t] = 0.9 * drift[:, t - 1] + np.sqrt(1 - 0.9**2) * drift[:, t]
    length = rng.integers(6, 13, per_series)
    start = rng.integers(0, HOURS - length + 1)
    height = rng.uniform(2, 4, per_series) * (rng.random(per_series) < 0.3)
    episodes = height * ((hour >= start) & (hour < start + length))
    state = 0.6 * rng.normal(size=per_series) + 0.4 * drift + episodes

    first, last = np.array([spec.matters for spec in specs]).T
    effects = 0.08 * episodes * ((hour >= first) & (hour < last))
    age = np.clip(np.round(rng.normal(64, 15, cases)), 18, 90)
    unit = rng.choice(["1", "2", "3", "4"], cases, p=[0.2, 0.25, 0.4, 0.15])
    risk = 1 / (1 + np.exp(4 - 0.5 * (age - 64) / 15 - effects.sum(axis=(1, 2))))
    noisy_labels = unit == "4"
    risk = np.where(noisy_labels, 0.25 + 0.5 * risk, risk)
    labels = (rng.random(cases) < risk).astype(float)

    noisy = rng.random(cases) < 0.2
    seen = state + np.where(noisy, 1.0, 0.25)[:, None, None] * rng.normal(size=shape)
    values = np.array([s.mean for s in specs]) + np.array([s.scale for s in specs]) * seen
    case, step, variable = np.nonzero(rng.random(shape) < np.array([s.rate for s in specs]))
    events = Events(
        case.astype(np.int32),
        step + rng.integers(0, 60, len(step)) / 60,
        variable.astype(np.int32),
        np.round(np.maximum(values[case, step, variable], 0), 2),
    )
    data = Dataset(
        ids=np.array([str(seed * 10**7 + i + 1) for i in range(cases)]),
        variables=tuple(_VARIABLES),
        events=events,
        static={"Age": age, "Gender": rng.choice(["0", "1"], cases), "ICUType": unit},
        labels=labels,
        units={"Age": "years", **{name: spec.unit for name, spec in _VARIABLES.items()}},
        task="mortality",
        source=f"simulated cohort {seed}",
    )
    return data, Truth(risk, effects, noisy, noisy_labels)
