"""Three small simulations, each of one thing that is hard for the default model."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import uajax
from experiments import tables
from experiments.common import labels
from experiments.estimates import HEADLINE, estimate, mean, proportion
from experiments.events import runs
from uajax.data import Dataset, Events

_TRAIN, _TEST = 201, 202  # seeds
_CASES, _HOURS, _SERIES = 3000, 48, ("a", "b", "c", "d")
_SPIKED, _SPIKE, _RISK_WITH, _RISK_WITHOUT = 0.1, 6.0, 0.8, 0.1
_CODES, _CODED_CASES, _CODES_EACH = 20_000, 8000, 60
_SIGNAL_RANKS, _SIGNAL_CODES, _EFFECT = (200, 2000), 100, 1.5


def _smooth(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Hourly values [cases, hours, series], and the levels [cases, series] that they drift from."""
    level = rng.normal(size=(_CASES, len(_SERIES)))
    drift = rng.normal(0, 0.05, (_CASES, _HOURS, len(_SERIES))).cumsum(axis=1)
    return level[:, None] + drift, level


def _hourly(values: np.ndarray, y: np.ndarray) -> Dataset:
    case, hour, variable = np.indices(values.shape, "i4").reshape(3, -1)
    events = Events(case, hour.astype(float), variable, values.ravel())
    return Dataset(np.arange(len(y)).astype(str), _SERIES, events, labels=y.astype(float))


def with_spikes(seed: int) -> tuple[Dataset, np.ndarray]:
    """A cohort, and which cases have the lone spike that raises the risk."""
    rng = np.random.default_rng(seed)
    values, spiked = _smooth(rng)[0], rng.random(_CASES) < _SPIKED
    values[spiked, rng.integers(_HOURS, size=spiked.sum()), 0] += _SPIKE
    died = rng.random(_CASES) < np.where(spiked, _RISK_WITH, _RISK_WITHOUT)
    return _hourly(values, died), spiked


def with_uneven_noise(seed: int) -> tuple[Dataset, np.ndarray]:
    """A cohort whose label is a number, and the standard deviation of each label's noise."""
    rng = np.random.default_rng(seed)
    values, level = _smooth(rng)
    noise = np.exp(0.6 * level[:, 1])
    return _hourly(values, 2 * level[:, 0] + rng.normal(0, noise)), noise


def with_codes(seed: int) -> tuple[Dataset, np.ndarray]:
    """A cohort of sparse codes, numbered from the commonest, and each case's true risk."""
    signal = np.random.default_rng(0).choice(np.arange(*_SIGNAL_RANKS), _SIGNAL_CODES, False)
    rng, frequency = np.random.default_rng(seed), 1 / (np.arange(_CODES) + 10)
    codes = rng.choice(_CODES, (_CODED_CASES, _CODES_EACH), p=frequency / frequency.sum())
    risk = expit(_EFFECT * np.isin(codes, signal).sum(axis=1) - 3)
    case = np.indices(codes.shape, "i4")[0].ravel()
    hour = rng.uniform(0, _HOURS, codes.size)
    data = Dataset(
        np.arange(_CODED_CASES).astype(str),
        tuple(f"code {rank}" for rank in range(_CODES)),
        Events(case, hour, codes.ravel().astype("i4"), np.ones(codes.size)),
    )
    return replace(data, labels=(rng.random(_CODED_CASES) < risk).astype(float)), risk


def _spikes() -> tables.Table:
    test, spiked = with_spikes(_TEST)
    run = runs.default("spikes", lambda: with_spikes(_TRAIN)[0])
    risks = runs.predicted("spikes", run, test)["mean"]
    return {
        "spikes: mean risk with one": {
            "figure": estimate(mean, risks[spiked]),
            "truth": _RISK_WITH,
            "target": "at least 0.70",
        },
        "spikes: mean risk without": {
            "figure": estimate(mean, risks[~spiked]),
            "truth": _RISK_WITHOUT,
        },
    }


def _noise() -> tables.Table:
    test, noise = with_uneven_noise(_TEST)
    run = runs.default("noise", lambda: with_uneven_noise(_TRAIN)[0])
    ends = run.outcome.intervals(run.predict(test), run.conformal)
    assert ends is not None
    y = test.labelled()[1]
    held = (ends[:, 0] <= y) & (y <= ends[:, 1])
    thirds = np.array_split(np.argsort(noise), 3)
    return {
        f"noise of {noise[rows].mean():.1f}: labels in their 90% interval": {
            "figure": proportion(held[rows]),
            "truth": 0.9,
            "target": "0.85 to 0.95",
        }
        for rows in thirds
    }


def _counts(data: Dataset) -> csr_array:
    case, _, code, ones = data.events
    return csr_array((ones, (case, code)), shape=(len(data), _CODES))


def _codes() -> tables.Table:
    train, (test, true_risk) = with_codes(_TRAIN)[0], with_codes(_TEST)
    risks = runs.predicted("codes", runs.default("codes", lambda: train), test)["mean"]
    lasso = GridSearchCV(
        LogisticRegression(l1_ratio=1, solver="liblinear", random_state=0),
        {"C": np.geomspace(0.03, 3, 9)},
        scoring="neg_log_loss",
    ).fit(_counts(train), labels(train))
    scores = {"AUROC": risks, "AUROC of a tuned lasso": lasso.decision_function(_counts(test))}
    best = float(uajax.metrics.auroc(true_risk, labels(test)))
    return {
        f"codes: {name}": {"figure": estimate(HEADLINE["AUROC"], own, labels(test)), "truth": best}
        for name, own in scores.items()
    }


def run() -> None:
    """Write the table."""
    tables.save("events-cohorts", {**_spikes(), **_noise(), **_codes()})
