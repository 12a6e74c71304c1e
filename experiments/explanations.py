"""Are explanations true? Planted cells, deletion and retraining, beside integrated gradients."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import uajax
from experiments import tables
from experiments.ablation import NO_HISTORY
from experiments.common import Arrays, cached, physionet
from experiments.estimates import Estimate, estimate, mean
from experiments.headline import default_run, fit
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


def _runs(seed: int, history: bool) -> tuple[uajax.Run, uajax.Run]:
    """The default model on the simulator and on set A, or a smaller ensemble with no history."""
    if history:
        return simulated_run(seed), default_run(seed)
    changes = {"seed": seed, "ensemble": 4, "samples": 24, "channels": NO_HISTORY}
    return (
        fit(f"simulated/{seed}-no-history", simulate(3000, seed=seed)[0], **changes),
        fit(f"explanations/{seed}-no-history", physionet("a"), **changes),
    )


def _planted(scores: list[np.ndarray], effects: np.ndarray) -> Estimate:
    """A step's cell counts as planted if any of its hours is."""
    cases, steps, variables = scores[0].shape
    planted = effects.reshape(cases, steps, -1, variables).any(axis=2).ravel()
    groups = np.repeat(np.arange(cases), steps * variables)
    return estimate(uajax.metrics.auroc, [s.ravel() for s in scores], planted, groups=groups)


def _sign_kept(found: list[Arrays], method: str, sure: bool | None = None) -> Estimate:
    """Each seed's model against the next seed's."""
    shares, counts = [], []
    for own, other in zip(found, [*found[1:], found[0]], strict=True):
        chosen = (own[method] != 0) & (True if sure is None else own["sure"] == sure)
        same = chosen & (np.sign(own[method]) == np.sign(other[method]))
        counts.append(chosen.sum(axis=(1, 2)))
        shares.append(same.sum(axis=(1, 2)) / np.maximum(counts[-1], 1))
    return estimate(mean, shares, counts)


def _column(method: str, *, history: bool = True) -> dict[str, Estimate]:
    """Set B's first thousand stays are used; their labels are not."""
    data, (cohort, truth) = physionet("b").take(np.s_[:CASES]), simulate(CASES, seed=102)
    simulated, found, moves = [], [], []
    for seed in SEEDS:
        on_cohort, on_a = _runs(seed, history)
        tag = f"{seed}" if history else f"{seed}-no-history"
        scores = cached(f"explanations/simulated-{tag}", partial(attributions, on_cohort, cohort))
        simulated.append(scores[method])
        found.append(cached(f"explanations/{tag}", partial(attributions, on_a, data)))
        moves.append(
            cached(f"explanations/deletion-{tag}", partial(deletion, on_a, data, found[-1]))
        )
    top, random = (estimate(mean, [move[name] for move in moves]) for name in (method, "random"))
    column = {
        "AUROC for planted cells, by size": _planted([abs(s) for s in simulated], truth.effects),
        "the same by signed value (they raise the risk)": _planted(simulated, truth.effects),
        f"change in probability when the top {DELETED} cells are deleted": top,
        "the same, as a multiple of random measured cells": top / random,
        "sign kept after retraining: all cells": _sign_kept(found, method),
    }
    if method == METHODS[0]:
        column["cells marked sure"] = _sign_kept(found, method, True)
        column["cells not marked sure"] = _sign_kept(found, method, False)
        shares = [own["sure"].mean(axis=(1, 2)) for own in found]
        column["share of cells marked sure"] = estimate(mean, shares)
    return column


def run() -> None:
    """Write the table."""
    columns = {method: _column(method) for method in METHODS}
    columns["contributions, no history"] = _column(METHODS[0], history=False)
    rows = {
        row: {name: column[row] for name, column in columns.items() if row in column}
        for row in columns[METHODS[0]]
    }
    tables.save("explanations", rows)
