"""RETAIN against the peers, from set A to set B."""

from functools import partial
from typing import Any

import numpy as np

import uajax
from experiments import peers, tables
from experiments.common import SEEDS, Arrays, cached, labels, physionet, summary, trained
from experiments.estimates import HEADLINE, estimate

OURS = "RETAIN"


def _trained_on_set_a(model: str, seed: int) -> uajax.Run:
    settings = uajax.Settings(model=model, seed=seed)
    return trained(f"{model}/{seed}", lambda: uajax.train(physionet("a"), settings, progress=False))


def _on_set_b(model: str, seed: int) -> np.ndarray:
    def compute() -> Arrays:
        return summary(_trained_on_set_a(model, seed).predict(physionet("b")))

    return cached(f"{model}/{seed}", compute)["mean"]


def _peer_on_set_b(peer: str, seed: int) -> Arrays:
    run = _trained_on_set_a("retain", seed)
    return {"mean": peers.on_folds_of(run, peer, physionet("a"), physionet("b"))}


def _compare(probs: dict[str, Any], y: np.ndarray) -> tuple[tables.Table, tables.Table]:
    rows = {name: {m: estimate(f, p, y) for m, f in HEADLINE.items()} for name, p in probs.items()}
    leads = {
        f"{OURS} − {peer}": {f"Δ {m}": rows[OURS][m] - rows[peer][m] for m in HEADLINE}
        for peer in probs
        if peer != OURS
    }
    return rows, leads


def run() -> None:
    """The headline table."""
    probs = {OURS: [_on_set_b("retain", seed) for seed in SEEDS]}
    for peer in peers.PEERS:
        score = partial(_peer_on_set_b, peer)
        seeds = SEEDS[:2] if peer.startswith("GRU") else SEEDS  # ten slow fits for each seed
        probs[peer] = [cached(f"retain/{peer}-{s}", partial(score, s))["mean"] for s in seeds]
    y = labels(physionet("b"))
    rows, leads = _compare(probs, y)
    tables.update("headline", rows)
    tables.save("headline-lead", leads)


def run_transformer() -> None:
    """The transformer's row in the headline table. It trains slowly, so it has fewer seeds."""
    probs = [_on_set_b("transformer", seed) for seed in SEEDS[:3]]
    y = labels(physionet("b"))
    row = {name: estimate(metric, probs, y) for name, metric in HEADLINE.items()}
    tables.update("headline", {"transformer": row})
