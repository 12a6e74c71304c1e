"""RETAIN against the peers: by cross-validation inside set A, and from A to B."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import uajax
from experiments import peers, tables
from experiments.common import SEEDS, Arrays, cached, folds, labels, physionet, summary, trained
from experiments.estimates import HEADLINE, estimate
from uajax.data import Dataset

OURS = "RETAIN"


def fit(name: str, data: Dataset, **changes: Any) -> uajax.Run:
    """The default model with some settings changed, kept under `name`."""
    return trained(
        name,
        partial(
            uajax.train, data, uajax.Settings(**{"model": "retain", **changes}), progress=False
        ),
    )


def default_run(seed: int) -> uajax.Run:
    """What `uajax train` makes of set A."""
    return fit(f"default/{seed}", physionet("a"), seed=seed)


def on_set_b(seed: int) -> Arrays:
    """Its prediction for set B."""
    return cached(f"default/{seed}", lambda: summary(default_run(seed).predict(physionet("b"))))


def _transformer_on_set_b(seed: int) -> Arrays:
    run = fit(f"transformer/{seed}", physionet("a"), seed=seed, model="transformer")
    return summary(run.predict(physionet("b")))


def out_of_fold(name: str, predict: Callable[[int, Dataset, Dataset], Arrays]) -> Arrays:
    """`predict(fold, training, test)` for each fold of set A, put back in the set's order."""
    data = physionet("a")
    parts = [
        cached(f"cv/{name}-{fold}", partial(predict, fold, data.take(train), data.take(test)))
        for fold, (train, test) in enumerate(folds(data))
    ]
    order = np.argsort(np.concatenate([test for _, test in folds(data)]))
    return {field: np.concatenate([part[field] for part in parts])[order] for field in parts[0]}


def cross_validated(name: str = "default", first_seed: int = 0, **changes: Any) -> Arrays:
    """The out-of-fold prediction of the default model with some settings changed."""

    def predict(fold: int, train: Dataset, test: Dataset) -> Arrays:
        run = fit(f"cv/{name}-{fold}", train, seed=first_seed + fold, **changes)
        return summary(run.predict(test))

    return out_of_fold(name, predict)


def _peer_in_fold(peer: str, fold: int, train: Dataset, test: Dataset) -> Arrays:
    run = fit(f"cv/default-{fold}", train, seed=fold)
    return {"mean": peers.on_folds_of(run, peer, train, test)}


def _peer_on_set_b(peer: str, seed: int) -> Arrays:
    return {"mean": peers.on_folds_of(default_run(seed), peer, physionet("a"), physionet("b"))}


def _compare(probs: dict[str, Any], y: np.ndarray) -> tuple[tables.Table, tables.Table]:
    rows = {name: {m: estimate(f, p, y) for m, f in HEADLINE.items()} for name, p in probs.items()}
    leads = {
        f"{OURS} − {peer}": {f"Δ {m}": rows[OURS][m] - rows[peer][m] for m in HEADLINE}
        for peer in probs
        if peer != OURS
    }
    return rows, leads


def run_cross_validation() -> None:
    """The comparison on which the defaults were chosen. It does not score set B."""
    probs = {OURS: cross_validated()["mean"]}
    for peer in ("logistic regression", "LightGBM"):
        probs[peer] = out_of_fold(peer, partial(_peer_in_fold, peer))["mean"]
    rows, leads = _compare(probs, labels(physionet("a")))
    tables.save("cross-validation", rows)
    tables.save("cross-validation-lead", leads)


def run() -> None:
    """The headline table."""
    probs = {OURS: [on_set_b(seed)["mean"] for seed in SEEDS]}
    for peer in peers.PEERS:
        score = partial(_peer_on_set_b, peer)
        seeds = SEEDS[:2] if peer.startswith("GRU") else SEEDS  # ten slow fits for each seed
        probs[peer] = [cached(f"default/{peer}-{s}", partial(score, s))["mean"] for s in seeds]
    y = labels(physionet("b"))
    rows, leads = _compare(probs, y)
    tables.update("headline", rows)
    tables.save("headline-lead", leads)
    by_seed = {
        f"seed {seed}": {name: round(float(metric(p, y)), 5) for name, metric in HEADLINE.items()}
        for seed, p in enumerate(probs[OURS])
    }
    tables.save("headline-seeds", by_seed)


def run_transformer() -> None:
    """The transformer's row in the headline table. It trains slowly, so it has fewer seeds."""
    probs = [
        cached(f"transformer/{seed}", partial(_transformer_on_set_b, seed))["mean"]
        for seed in SEEDS[:3]
    ]
    y = labels(physionet("b"))
    row = {name: estimate(metric, probs, y) for name, metric in HEADLINE.items()}
    tables.update("headline", {"transformer": row})
