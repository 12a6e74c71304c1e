"""What each ingredient of RETAIN gives, by cross-validation inside set A."""

from typing import Any

from experiments import tables
from experiments.common import labels, physionet
from experiments.estimates import HEADLINE, estimate
from experiments.headline import cross_validated
from uajax.runs.defaults import CHANNELS

# One member in place of ten keeps the table affordable.
BASE: dict[str, Any] = {"ensemble": 1, "samples": 6}
# Each step is described by its own measurements alone.
NO_HISTORY = ("mean", "measured", "count", "spread", "excess")


def _without(*channels: str) -> dict[str, Any]:
    return {"channels": tuple(name for name in CHANNELS if name not in channels)}


CHANGES: dict[str, dict[str, Any]] = {
    "no attention noise": {"noise_scale": 0.0},
    "attention that ignores the input": {"encoder_penalty": 1e4, "noise_scale": 0.0},
    "the paper's σ and objective": {"sigma_from": "encoder", "sigma_weight": 0.0},
    "no running mean or extremes": _without("running_mean", "running_max", "running_min"),
    "no history at all": {"channels": NO_HISTORY},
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


# One seed left these in doubt, so they get three.
REPEATED = ("no relevance", "no trends in time")


def predictions(name: str, first_seed: int = 0) -> Any:
    """The out-of-fold probabilities of one row."""
    slug = "".join(c if c.isascii() and c.isalnum() else "-" for c in name)
    slug += f"-from-{first_seed}" if first_seed else ""
    return cross_validated(slug, first_seed, **{**BASE, **CHANGES.get(name, {})})["mean"]


def run() -> None:
    """Write the table: each row's paired difference from the one-member model."""
    y = labels(physionet("a"))

    def change(probs: Any, base: Any) -> dict[str, Any]:
        return {
            f"Δ {name}": estimate(HEADLINE[name], probs, y) - estimate(HEADLINE[name], base, y)
            for name in ("AUROC", "AUPRC", "NLL")
        }

    rows = {"nothing but the seed": change(predictions("base", 5), predictions("base"))}
    for name in CHANGES:
        seeds = (0, 5, 10) if name in REPEATED else (0,)
        pair = ([predictions(row, seed) for seed in seeds] for row in (name, "base"))
        rows[name + (" (three seeds)" if name in REPEATED else "")] = change(*pair)
    rows["ten members: the default"] = change(cross_validated()["mean"], predictions("base"))
    tables.save("ablation", rows)
