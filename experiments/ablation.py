"""What each ingredient of the default model gives, by cross-validation inside set A."""

from typing import Any

from experiments import tables
from experiments.common import labels, physionet
from experiments.estimates import HEADLINE, estimate
from experiments.headline import cross_validated
from uajax import Settings

# One member in place of ten keeps the table affordable.
BASE: dict[str, Any] = {"ensemble": 1, "samples": 6}


def _without(*channels: str) -> dict[str, Any]:
    return {"channels": tuple(name for name in Settings().channels if name not in channels)}


CHANGES: dict[str, dict[str, Any]] = {
    "nothing but the seed": {"first_seed": 5},
    "no attention noise": {"noise_scale": 0.0},
    "attention that ignores the input": {"encoder_penalty": 1e4, "noise_scale": 0.0},
    "the paper's σ and objective": {"sigma_from": "encoder", "sigma_weight": 0.0},
    "no running mean or extremes": _without("running_mean", "running_max", "running_min"),
    "no magnitude": _without("magnitude"),
    "no masks or counts": _without("measured", "seen", "count"),
    "no spread, jump or excess": _without("spread", "jump", "excess"),
    "z-scores for ranks": {"ranks": False},
    "no static inputs": {"static": False},
    "no relevance": {"relevance": False},
    "no trends in time": {"time_aware": False},
    "no additive start": {"gate_start": 0.0, "encoder_penalty": 1.0},
    "no input dropout": {"input_dropout": 0.0},
    "no rescaling": {"rescale": False},
    "no weight averaging": {"averaging": 0.0},
}


def predictions(name: str) -> Any:
    """The out-of-fold probabilities of one row."""
    slug = "".join(c if c.isascii() and c.isalnum() else "-" for c in name)
    return cross_validated(slug, **{**BASE, **CHANGES.get(name, {})})["mean"]


def run() -> None:
    """Write the table: each row's paired difference from the one-member model."""
    y = labels(physionet("a"))
    probs = {name: predictions(name) for name in CHANGES}
    probs["ten members: the default"] = cross_validated()["mean"]
    metrics = {name: HEADLINE[name] for name in ("AUROC", "AUPRC", "NLL")}
    base = {name: estimate(metric, predictions("base"), y) for name, metric in metrics.items()}
    rows = {
        row: {f"Δ {name}": estimate(metric, p, y) - base[name] for name, metric in metrics.items()}
        for row, p in probs.items()
    }
    tables.save("ablation", rows)
