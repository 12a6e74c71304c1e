"""Does σ inform? Faults that training never drew, beside simpler scores."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import uajax
from experiments import corruptions, tables
from experiments.common import Arrays, cached, labels, physionet, summary
from experiments.estimates import detection, estimate, mean
from experiments.headline import default_run, fit
from uajax.data import Dataset, simulate
from uajax.metrics import auroc

SEEDS = range(2)
SAMPLES = 20
LEFT_OUT_UNIT = "4"
_DEGRADED: dict[str, Callable[[Dataset], Dataset]] = {
    "intact": lambda data: data,
    **{f"{s:.0%} removed": partial(corruptions.remove, share=s) for s in (0.25, 0.5, 0.75)},
    **{f"noise of {s:g} SD": partial(corruptions.add_noise, level=s) for s in (0.25, 0.5, 1.0)},
}


def simulated_run(seed: int) -> uajax.Run:
    """The default model on a simulated cohort of 3,000."""
    return fit(f"simulated/{seed}", simulate(3000, seed=seed)[0], seed=seed)


def _trivial(train: Dataset, data: Dataset) -> Arrays:
    """The empty cells of an hourly grid, and the largest absolute z-score."""
    assert train.variables == data.variables
    known = [train.events.value[rows] for rows in train.rows_by_variable()]
    center, spread = np.array([[values.mean(), values.std() or 1] for values in known]).T
    case, time, variable, value = data.events
    filled = np.zeros((len(data), 48, len(known)), bool)
    filled[case, np.minimum(time, 47).astype(int), variable] = True
    largest = np.zeros(len(data))
    np.maximum.at(largest, case, np.abs(value - center[variable]) / spread[variable])
    return {"missing values": np.sum(~filled, axis=(1, 2)), "largest z-score": largest}


def _out_of_range(run: uajax.Run, batch: uajax.Batch) -> np.ndarray:
    """The `excess` channel that σ reads, summed with no training: what preprocessing alone gives.
    A variable counts by its mean over the steps, so one stray value counts little."""
    assert run.settings and run.settings.channels
    return batch.x[..., run.settings.channels.index("excess")].mean(axis=1).sum(axis=1)


def _scores(name: str, run: uajax.Run, train: Dataset, data: Dataset) -> Arrays:
    """Every score of doubt. The deep ensemble has the run's settings but for its attention, and
    MC dropout is its first member."""
    assert run.settings
    changes = {"seed": run.settings.seed, "ensemble": run.settings.ensemble, "samples": 1}
    ensemble = fit(f"{name}-deterministic", train, attention="deterministic", **changes)
    first = jax.tree.map(lambda leaf: leaf[0], ensemble.state)
    dropout = replace(ensemble, model=ensemble.model.clone(attention="mc-dropout"), state=first)
    batch = run.batch(data)
    ours = summary(run.predict(batch, samples=SAMPLES))
    return {
        "mean": ours["mean"],
        "σ": ours["sigma"],
        "spread": ours["std"],
        "confidence": np.minimum(ours["mean"], 1 - ours["mean"]),
        "MC dropout alone": dropout.predict(batch, samples=SAMPLES, noise_samples=1).epistemic,
        "deep ensemble": ensemble.predict(batch, noise_samples=1).epistemic,
        **_trivial(train, data),
        "values out of range": _out_of_range(run, batch),
    }


def _over_seeds(name: str, compute: Callable[[int], Arrays]) -> Arrays:
    parts = [cached(f"sigma/{name}-{seed}", partial(compute, seed)) for seed in SEEDS]
    return {field: np.array([part[field] for part in parts]) for field in parts[0]}


def _on_set_b(name: str, change: Callable[[Dataset], Dataset]) -> Arrays:
    changed = cache(lambda: change(physionet("b")))
    return _over_seeds(
        name, lambda seed: _scores(f"default/{seed}", default_run(seed), physionet("a"), changed())
    )


def _degradation() -> tables.Table:
    y = labels(physionet("b"))
    rows: dict[str, Any] = {}
    before: dict[bool, Any] = {}
    for name, change in _DEGRADED.items():
        scores = _on_set_b(name, change)
        row = {column: estimate(mean, scores[column]) for column in ("σ", "spread")}
        # Each level is compared with the one before it in its own family.
        previous = before.get(name.split()[0] == "noise", rows.get("intact"))
        before[name.split()[0] == "noise"] = row
        steps = {f"Δ {column}": row[column] - previous[column] for column in row if previous}
        rows[name] = {**row, **steps, "AUROC": estimate(auroc, scores["mean"], y)}
    return rows


def _faults() -> dict[str, dict[str, Any]]:
    """Each column's figure for every score."""
    clean, columns = _on_set_b("intact", _DEGRADED["intact"]), {}
    for variable in corruptions.WRONG_UNITS:
        faulty, affected = corruptions.wrong_unit(physionet("b"), variable)
        scores = _on_set_b(variable, lambda _, data=faulty: data)  # type: ignore[misc]
        columns[variable] = {
            n: detection(clean[n][:, affected], scores[n][:, affected]) for n in clean
        }
    return columns


def _left_out_unit() -> dict[str, Any]:
    def compute(seed: int) -> Arrays:
        a, b = (physionet(name) for name in "ab")
        a = a.take(a.static["ICUType"] != LEFT_OUT_UNIT)
        a = replace(
            a, static={name: column for name, column in a.static.items() if name != "ICUType"}
        )
        name = f"sigma/left-out-run-{seed}"
        return _scores(name, fit(name, a, seed=seed, ensemble=5), a, b)

    is_new = physionet("b").static["ICUType"] == LEFT_OUT_UNIT
    return {n: estimate(auroc, s, is_new) for n, s in _over_seeds("left-out", compute).items()}


def _simulator() -> tables.Table:
    test, truth = simulate(2000, seed=100)

    def compute(seed: int) -> Arrays:
        train = simulate(3000, seed=seed)[0]
        variants: dict[str, dict[str, Any]] = {
            "σ under the paper's objective": {"sigma_from": "encoder", "sigma_weight": 0.0},
            "σ of `independent`": {"attention": "independent"},
        }
        scores = {"σ": simulated_run(seed).predict(test, samples=SAMPLES).sigma}
        for number, (name, changes) in enumerate(variants.items()):
            run = fit(
                f"simulated/{seed}-{number}", train, seed=seed, ensemble=1, samples=2, **changes
            )
            scores[name] = run.predict(test).sigma
        return scores | _trivial(train, test)

    return {
        name: {
            "noisy measurements": estimate(auroc, scores, truth.noisy_measurements),
            "noisy labels": estimate(auroc, scores, truth.noisy_labels),
        }
        for name, scores in _over_seeds("simulator", compute).items()
    }


def _beyond_confidence() -> tables.Table:
    """A logistic regression, cross-validated within set B, predicts the model's errors."""
    versions = [_on_set_b(name, change) for name, change in _DEGRADED.items()]
    y = labels(physionet("b"))
    drawn = np.random.default_rng(0).integers(len(versions), size=len(y))
    mixed = {n: np.choose(drawn, [version[n] for version in versions]) for n in versions[0]}
    rows: dict[str, dict[str, Any]] = {}
    for column, scores in {"intact": versions[0], "degraded at random": mixed}.items():
        errors = (scores["mean"] > 0.5) != y
        base = estimate(auroc, _predict_errors(scores, errors, []), errors)
        rows.setdefault("confidence alone", {})[column] = base
        for name in ("σ", "missing values", "largest z-score"):
            gain = estimate(auroc, _predict_errors(scores, errors, [name]), errors) - base
            rows.setdefault(f"Δ with {name}", {})[column] = gain
    return rows


def _predict_errors(scores: Arrays, errors: np.ndarray, extra: list[str]) -> list[np.ndarray]:
    inputs = np.stack([logit(scores["confidence"]), *(np.log1p(scores[n]) for n in extra)], axis=-1)
    model = make_pipeline(StandardScaler(), LogisticRegression())
    options = {"cv": StratifiedKFold(10, shuffle=True, random_state=0), "method": "predict_proba"}
    return [
        cross_val_predict(model, *pair, **options)[:, 1]
        for pair in zip(inputs, errors, strict=True)
    ]


def run() -> None:
    """Write the four tables on σ."""
    with warnings.catch_warnings(action="ignore", category=uajax.UajaxWarning):
        tables.save("sigma-simulator", _simulator())
        tables.save("sigma-degradation", _degradation())
        tables.save("sigma-errors", _beyond_confidence())
        columns = {**_faults(), "ICU type left out": _left_out_unit()}
    names = [name for name in columns["Temp"] if name != "mean"]
    tables.save("sigma-faults", {n: {c: column[n] for c, column in columns.items()} for n in names})
