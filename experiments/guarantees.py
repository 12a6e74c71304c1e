"""Do the bound on the error and the conformal sets hold?"""

import numpy as np

import uajax
from experiments import tables
from experiments.common import Arrays, cached, summary
from experiments.estimates import estimate, mean
from uajax import Prediction, calibration, decisions
from uajax.data import simulate

SPLITS = 200
HELD_OUT = 1000  # what `--max-risk` keeps of 4,000 stays


def _population() -> tuple[Prediction, np.ndarray]:
    """One trained model's prediction for 20,000 new simulated cases, and their true risk."""

    def compute() -> Arrays:
        run = uajax.train(simulate(3000, seed=0)[0], uajax.Settings(model="retain"), progress=False)
        data, truth = simulate(20_000, seed=101)
        return {**summary(run.predict(data, samples=20)), "risk": truth.risk}

    arrays = cached("guarantees/population", compute)
    risk = arrays.pop("risk")
    return Prediction(**arrays), risk


def _take(prediction: Prediction, rows: np.ndarray) -> Prediction:
    return Prediction(**{name: field[rows] for name, field in summary(prediction).items()})


def _draw(prediction: Prediction, risk: np.ndarray, split: int) -> tuple[Prediction, np.ndarray]:
    rng = np.random.default_rng(split)
    rows = rng.integers(len(risk), size=HELD_OUT)
    return _take(prediction, rows), (rng.random(HELD_OUT) < risk[rows]).astype(int)


def _risk_bounds() -> tables.Table:
    prediction, risk = _population()
    reference = _take(prediction, np.arange(3000))
    wrong = np.where(prediction.mean > 0.5, 1 - risk, risk)
    order = np.argsort(decisions.uncertainty_score(prediction, "confidence"))
    running = np.cumsum(wrong[order]) / np.arange(1, len(risk) + 1)
    rows = {}
    for bound in (0.08, 0.1, 0.12, 0.15):
        passed, coverage = 0, []
        for split in range(SPLITS):
            held = _draw(prediction, risk, split)
            rule = decisions.rule_for_risk(*held, reference=reference, max_risk=bound, delta=0.1)
            answered = rule(prediction) != decisions.UNKNOWN
            passed += bool(answered.any() and wrong[answered].mean() > bound)
            coverage.append(answered.mean())
        best = float(np.flatnonzero(running <= bound).max() + 1) / len(risk)
        rows[f"R = {bound:g}"] = {
            "splits with true risk above R": f"{passed} of {SPLITS}",
            "mean coverage": estimate(mean, coverage),
            "best coverage in hindsight": best,
            "their ratio": estimate(mean, np.divide(coverage, best)),
        }
    return rows


def _conformal() -> tables.Table:
    prediction, risk = _population()
    chances, rows = np.stack([1 - risk, risk], axis=1), {}
    for name, by_class in (("marginal", False), ("by class", True)):
        figures = []
        for split in range(SPLITS):
            held, y = _draw(prediction, risk, split)
            thresholds = calibration.fit_conformal(held.mean, y, 0.1, by_class=by_class)
            sets = calibration.conformal_sets(prediction.mean, thresholds)
            covered = (sets * chances).sum(axis=0)
            figures.append(
                [covered.sum() / len(risk), *covered / chances.sum(axis=0), sets.sum(1).mean()]
            )
        columns = ("coverage", "of negatives", "of positives", "set size")
        rows[name] = {
            c: estimate(mean, f) for c, f in zip(columns, np.transpose(figures), strict=True)
        }
    return rows


def run() -> None:
    """Write the tables on declining and conformal sets."""
    tables.save("risk-bounds", _risk_bounds())
    tables.save("conformal", _conformal())
