"""Our risks and scores beside those of other libraries, which the `references` extra installs."""

from functools import partial

import numpy as np
import pandas as pd

import uajax
from experiments import tables
from experiments.common import Arrays, cached
from uajax.runs.measures.censoring import as_asked
from uajax.runs.outcomes.survival_metrics import TABULATED, tabulated

HORIZONS = (30.0, 7.0, 365.0, 3000.0)
CASES, SEEDS = 3000, range(1)


def _cohort(seed: int, late: bool) -> pd.DataFrame:
    """One case in twenty has cause 1 within 30 days, and the rest have either over years. If
    `late`, half enter up to 1,500 days in, provided that they had no event by then."""
    rng = np.random.default_rng(seed)
    first = np.where(rng.random(CASES) < 0.05, rng.uniform(0, 30, CASES), np.inf)
    first = np.minimum(first, 30 + rng.exponential(5000, CASES))
    entry = rng.uniform(-1500, 1500, CASES).clip(0) * late
    ends = np.c_[entry + rng.uniform(0, 6000, CASES), first, 6000 * rng.weibull(2, CASES)]
    cohort = pd.DataFrame({"cause": ends.argmin(axis=1), "time": ends.min(axis=1), "entry": entry})
    return cohort[cohort["time"] > entry]


def _both_risks(seed: int, late: bool) -> Arrays:
    """[horizons, causes] each. The run's only variable is the same for everybody."""
    from lifelines import AalenJohansenFitter

    cause, time, entry = _cohort(seed, late).to_numpy().T
    x = np.ones((len(time), 1, 1))
    data = uajax.data.from_arrays(x, cause, durations=time, entries=entry if late else None)
    run = uajax.train(data, uajax.Settings(horizon=HORIZONS, seed=seed), progress=False)
    fitter = partial(AalenJohansenFitter, calculate_variance=False)
    curves = (fitter().fit(time, cause, k, entry=entry).cumulative_density_ for k in (1, 2))
    return {
        "ours": run.predict(data.take(np.s_[:64])).risks[:, : len(HORIZONS), :, 0].mean(axis=0),
        "theirs": np.column_stack([own.iloc[:, 0].asof(list(HORIZONS)) for own in curves]),
    }


def _no_inputs() -> None:
    table = {}
    for late, name in ((False, "all from the start"), (True, "delayed entry")):
        found = [
            cached(f"survival/plain-{late:d}-{s}", partial(_both_risks, s, late)) for s in SEEDS
        ]
        gaps = np.abs([own["ours"] - own["theirs"] for own in found]).max(axis=(0, 2))
        table[name] = {
            f"{HORIZONS[h]:,.0f} days": f"{gaps[h]:.4f} (risk {found[0]['theirs'][h, 0]:.3f})"
            for h in np.argsort(HORIZONS)
        }
    tables.save("survival-no-inputs", table)


def _scores() -> None:
    from hazardous.metrics import brier_score_incidence, concordance_index_incidence
    from lifelines import AalenJohansenFitter, KaplanMeierFitter
    from sklearn.metrics import roc_auc_score

    rng = np.random.default_rng(0)
    rates = np.exp(rng.normal(-1, 1, (1000, 2)))
    ends = np.c_[rng.uniform(0, 3, 1000), rng.exponential(1 / rates)]
    cause, time = ends.argmin(axis=1), ends.min(axis=1)
    y, labels = pd.DataFrame({"event": cause, "duration": time}), np.c_[cause, time, 0 * time]
    followed = KaplanMeierFitter().fit(time, cause == 0).predict(np.minimum(time, 1)).to_numpy()
    weights, table = ((cause > 0) | (time > 1)) / followed, {}
    for k in (1, 2):
        risks, own = -np.expm1(-rates[:, k - 1 : k]), as_asked(labels, k)
        observed = AalenJohansenFitter(calculate_variance=False).fit(time, cause, k).predict(1)
        theirs = {
            "concordance": concordance_index_incidence(
                y, risks, y, time_grid=np.ones(1), taus=1.0, event_of_interest=k
            )[0],
            "auroc": roc_auc_score((cause == k) & (time <= 1), risks, sample_weight=weights),
            "brier": brier_score_incidence(y, y, risks, np.ones(1), k)[0],
            "observed_expected": observed / risks.mean(),
        }
        ours = dict(zip(TABULATED, tabulated(risks[:, 0], own, np.ones((1000, 1)))[0], strict=True))
        for name, found in (("uajax", ours), ("reference", theirs)):
            table[f"cause {k}, {name}"] = {f"`{key}`": f"{found[key]:.4f}" for key in theirs}
    tables.save("survival-scores", table)


def run() -> None:
    """Write both tables."""
    _scores()
    _no_inputs()
