"""Are the doubted readings the wrong ones, and does doubt keep a prediction right?"""

import numpy as np
import pandas as pd

from experiments import corruptions, tables
from experiments.common import Arrays, labels, physionet
from experiments.estimates import HEADLINE, Estimate, estimate, share
from experiments.events import river, runs

# A yardstick, which the model never sees. A language model chose it, and no clinician.
POSSIBLE = {
    "HR": (20, 250),
    **dict.fromkeys(("SysABP", "NISysABP"), (30, 280)),
    **dict.fromkeys(("DiasABP", "NIDiasABP"), (10, 170)),
    **dict.fromkeys(("MAP", "NIMAP"), (20, 200)),
    "Temp": (28, 43),
    "RespRate": (1, 70),
    "pH": (6.5, 8),
    "Weight": (25, 350),
    "SaO2": (30, 100),
    "Urine": (0, 5000),
    "Mg": (0.3, 9),
    "Glucose": (15, 2000),
    "HCT": (9, 70),
    "WBC": (0, 300),
}
# A stay whose extreme readings confirm each other.
_STAY, _VARIABLE, _EXTREME = "143915", "PaCO2", 80
_DRAWS = 2
_MODELS = {"uajax": "ua", "without doubt": "deterministic"}
_MOST_LOST = {"in the wrong field": 0.004, "multiplied or divided by 2 to 10": 0.007}
_TARGETS = {
    "doubted readings that are wrong": "at least 0.80",
    "wrong readings that are doubted": "at least 0.75",
    "doubted readings in their variable's central 90%": "under 0.05",
}


def impossible(found: Arrays) -> np.ndarray:
    """Which readings lie outside `POSSIBLE`."""
    limits = np.array([POSSIBLE.get(name, (-np.inf, np.inf)) for name in found["variables"]])
    low, high = limits[found["variable"]].T
    return (found["value"] < low) | (found["value"] > high)


def _agreement(found: Arrays, wrong: np.ndarray) -> dict[str, Estimate | str]:
    doubted, case, value = found["doubted"], found["case"], found["value"]
    by_variable = pd.Series(value).groupby(found["variable"])
    low, high = (by_variable.transform("quantile", level).to_numpy() for level in (0.05, 0.95))
    figures = (
        share(wrong, doubted, case),
        share(doubted, wrong, case),
        share((low <= value) & (value <= high), doubted, case),
    )
    return {
        "readings": f"{len(value):,}",
        "wrong readings": f"{wrong.sum():,}",
        "doubted readings": f"{doubted.sum():,}",
        **dict(zip(_TARGETS, figures, strict=True)),
    }


def _on_set_b() -> dict[str, Estimate | str]:
    found = runs.set_b_explained()
    extreme = (
        (physionet("b").ids == _STAY)[found["case"]]
        & (found["variables"] == _VARIABLE)[found["variable"]]
        & (found["value"] >= _EXTREME)
    )
    title = f"stay {_STAY}: doubted {_VARIABLE} readings of {_EXTREME} or more"
    count = f"{found['doubted'][extreme].sum()} of {extreme.sum()}"
    return _agreement(found, impossible(found)) | {title: count}


def _above_zero() -> dict[str, Estimate | str]:
    """Most impossible readings are zeros, which are easy to find."""
    found = runs.set_b_explained()
    kept = found["value"] > 0
    found |= {name: found[name][kept] for name in ("case", "variable", "value", "doubted")}
    return _agreement(found, impossible(found))


def _on_river() -> dict[str, Estimate | str]:
    test, flagged = river.days(1)
    found = runs.explained("river", runs.default("river", lambda: river.days(0)[0]), test)
    case, time, variable, value = test.events
    order = np.lexsort((time, variable, case))
    own_order = np.lexsort((found["time"], found["variable"], found["case"]))
    np.testing.assert_allclose(found["value"][own_order], value[order], rtol=1e-6)
    return _agreement(found, flagged[order][np.argsort(own_order)])


def doubted_readings() -> None:
    """Write the table of real records, untouched."""
    columns: tables.Table = {
        "set B": _on_set_b(),
        "target on set B": _TARGETS,
        "set B, values above 0": _above_zero(),
        "Logan River": _on_river(),
    }
    tables.save("events-doubt", tables.from_columns(columns))


def _under_faults(attention: str) -> dict[str, Estimate]:
    run, data = runs.on_set_a(attention), physionet("b")
    y, risks = labels(data), runs.set_b_predicted(attention)["mean"]
    rows = {f"intact, {name}": estimate(HEADLINE[name], risks, y) for name in ("AUROC", "ECE")}
    for number, family in enumerate(corruptions.FAULTS):
        damaged = (corruptions.with_faults(data, family, seed=seed)[0] for seed in range(_DRAWS))
        faulty = [
            runs.predicted(f"fault{number}-{seed}-{attention}", run, own)["mean"]
            for seed, own in enumerate(damaged)
        ]
        rows[f"Δ AUROC, {family}"] = estimate(HEADLINE["AUROC"], faulty, y) - rows["intact, AUROC"]
    return rows


def injected_faults() -> None:
    """Write the table of set B with 5% of its values struck."""
    own, without = map(_under_faults, _MODELS.values())
    columns: tables.Table = {
        **dict(zip(_MODELS, (own, without), strict=True)),
        "Δ": {row: own[row] - without[row] for row in own},
        "target": {f"Δ AUROC, {name}": f"at least −{most}" for name, most in _MOST_LOST.items()},
    }
    tables.save("events-faults", tables.from_columns(columns))
