"""Are explanations true? Planted cells, deletion and retraining, beside integrated gradients."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import uajax
from experiments import tables
from experiments.common import Arrays, cached, physionet
from experiments.estimates import estimate, mean
from experiments.headline import default_run
from experiments.sigma import SEEDS, simulated_run
from uajax.data import Dataset, simulate

METHODS = ("contributions", "integrated gradients")
CASES = 1000
DELETED = 10
_PATH_POINTS = 16


@partial(jax.jit, static_argnames="model")
def _integrate(model: uajax.Retain, members: Any, batch: uajax.Batch) -> jax.Array:
    """Integrated gradients of the members' mean logit, without noise, from the training mean."""
    keys = uajax.Keys(*jax.random.split(jax.random.key(0, impl="philox4x32")))
    still = uajax.Hyper(dropout=0.0, noise_scale=0.0)
    path = (jnp.arange(_PATH_POINTS) + 0.5) / _PATH_POINTS

    def one(params: Any, case: uajax.Batch) -> jax.Array:
        def logit(x: jax.Array) -> jax.Array:
            output: Any = model.apply({"params": params}, keys, case._replace(x=x), still)
            return output.logits

        slopes = jax.vmap(lambda share: jax.grad(logit)(share * case.x))(path)
        return jnp.sum(slopes.mean(axis=0) * case.x, axis=-1)

    def member(params: Any) -> jax.Array:
        return jax.lax.map(partial(one, params), batch, batch_size=20)

    return jax.lax.map(member, members).mean(axis=0)


def attributions(run: uajax.Run, data: Dataset) -> Arrays:
    """Each method's [N, T, F], with which cells are measured and which are marked sure."""
    explained = run.explain(data)
    return {
        METHODS[0]: explained.terms.contributions.mean,
        METHODS[1]: np.asarray(_integrate(run.model, run.state.params, run.batch(data))),
        "sure": explained.terms.contributions.sure,
        "measured": explained.measured,
    }


def deletion(run: uajax.Run, data: Dataset, found: Arrays) -> Arrays:
    """How far the probability moves when the top measured cells, or random ones, are deleted."""
    assert run.preprocessor and tuple(run.preprocessor.scales) == data.variables
    events, before = data.events, run.predict(data).mean
    cell = (events.case, run.preprocessor.step_of(events.time), events.variable)
    ranks = {method: np.abs(found[method]) for method in METHODS}
    ranks["random"] = np.random.default_rng(0).random(found["measured"].shape)
    moved = {}
    for name, size in ranks.items():
        flat = np.where(found["measured"], size, -1).reshape(len(data), -1)
        top = (np.argsort(np.argsort(-flat)) < DELETED).reshape(size.shape)
        after = run.predict(replace(data, events=events.where(~top[cell]))).mean
        moved[name] = np.abs(after - before)
    return moved


def _planted(rank: Callable[[np.ndarray], np.ndarray]) -> dict[str, Any]:
    """A step's cell counts as planted if any of its hours is."""
    data, truth = simulate(CASES, seed=102)
    found = [
        cached(f"explanations/simulated-{seed}", partial(attributions, simulated_run(seed), data))
        for seed in SEEDS
    ]
    shape = found[0]["sure"].shape
    planted = truth.effects.reshape(CASES, shape[1], -1, shape[2]).any(axis=2).ravel()
    cases = np.repeat(np.arange(CASES), shape[1] * shape[2])
    return {
        m: estimate(uajax.metrics.auroc, [rank(f[m]).ravel() for f in found], planted, groups=cases)
        for m in METHODS
    }


def run() -> None:
    """Write the table. Set B's first thousand stays are used; their labels are not."""
    data = physionet("b").take(np.s_[:CASES])
    found, moves = [], []
    for seed in SEEDS:
        model = default_run(seed)
        found.append(cached(f"explanations/{seed}", partial(attributions, model, data)))
        moves.append(
            cached(f"explanations/deletion-{seed}", partial(deletion, model, data, found[-1]))
        )
    moved = {name: estimate(mean, [move[name] for move in moves]) for name in moves[0]}

    def sign_kept(method: str, sure: bool | None = None) -> Any:
        """Each seed's model against the next seed's."""
        shares, counts = [], []
        for own, other in zip(found, [*found[1:], found[0]], strict=True):
            chosen = (own[method] != 0) & (True if sure is None else own["sure"] == sure)
            same = chosen & (np.sign(own[method]) == np.sign(other[method]))
            counts.append(chosen.sum(axis=(1, 2)))
            shares.append(same.sum(axis=(1, 2)) / np.maximum(counts[-1], 1))
        return estimate(mean, shares, counts)

    ours = METHODS[0]
    marked = estimate(mean, [own["sure"].mean(axis=(1, 2)) for own in found])
    table = {
        "AUROC for the simulator's planted cells, by size": _planted(np.abs),
        "the same by signed value (planted cells raise the risk)": _planted(np.positive),
        f"change in probability when the top {DELETED} cells are deleted": {
            m: moved[m] for m in METHODS
        },
        "the same, as a multiple of random measured cells": {
            m: moved[m] / moved["random"] for m in METHODS
        },
        "sign kept after retraining: all cells": {m: sign_kept(m) for m in METHODS},
        "cells marked sure": {ours: sign_kept(ours, True)},
        "cells not marked sure": {ours: sign_kept(ours, False)},
        "share of cells marked sure": {ours: marked},
    }
    tables.save("explanations", table)
