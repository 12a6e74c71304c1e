"""`laplace`: a Gaussian posterior over a part of any trained model's parameters."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree

from uajax._runtime.batching import as_batch, inputs_only, size, take, with_ids
from uajax._runtime.chunks import chunked, take_weighted
from uajax._runtime.compiling import is_traced
from uajax._runtime.jaxprs import last_used
from uajax._runtime.sums import Traced, call
from uajax._runtime.threads import one_blas_thread
from uajax.core.cases import Feed, Source, is_feed
from uajax.core.contract import Resolved, resolve
from uajax.core.draws import as_ensemble, count_members
from uajax.core.fitted import Fitted, as_fitted, of_chosen
from uajax.core.forms import as_model
from uajax.core.objective import Objective, usable_cases
from uajax.core.solving import solve_batch
from uajax.errors import UajaxError, name_some
from uajax.likelihoods import Bernoulli, Likelihood, with_exact_gradient
from uajax.ops.laplace import by_evidence, curvature, determined, posterior_root
from uajax.types import Batch, Keys, Model, TrainState

MOST_WEIGHTS = 8192
_CHUNK = 64
_EVIDENCE_STEPS = 12


def laplace(
    key: Array,
    model: Model,
    state: TrainState,
    train: Batch | Source,
    *,
    where: str | Sequence[str] | None = None,
    likelihood: Likelihood = Bernoulli(),
    prior_precision: float | None = None,
) -> TrainState:
    """The state with a Laplace posterior, which `predict`, `explain` and `save` take as it is.

    Its covariance is (G + αI)⁻¹, where G is the Gauss-Newton curvature of the training cases'
    log-likelihood. It takes dropout's place: the state's rate becomes 0, and Flax's layers are off.
    The state's `params` hold the model's own as `params.params`. It works under `jit` and `vmap`.

    For `EventAttention`, it fits the readout and its posterior anew, given the other parameters.

    Args:
        key: seeds the attention noise under which the curvature is taken.
        model: see `fit`.
        state: a trained one. Each member of an ensemble gets its own posterior.
        train: the cases that it was trained on, or a feed of them.
        where: the parameters to be unsure of, at most 8,192 numbers, by names in their paths such
            as "head" or "encoder/kernel". By default they are the last layer's.
        likelihood: the one it was fitted with.
        prior_precision: α; by default the one with the highest evidence (MacKay 1992).
    """
    model, ensemble = as_model(model), as_ensemble(state)
    if prior_precision is not None and not 0 < prior_precision < np.inf:
        raise UajaxError(f"the prior's precision is {prior_precision}; it must be above 0")
    objective = Objective(model, with_exact_gradient(likelihood))
    hyper = ensemble.hyper._replace(dropout=0 * ensemble.hyper.dropout)
    members = [take(ensemble._replace(hyper=hyper), n) for n in range(count_members(ensemble))]
    if resolve(model).closed_form_fit is None:
        found = [
            _around(key, objective, member, train, where, prior_precision) for member in members
        ]
    elif where is not None or prior_precision is not None or is_feed(train):
        raise UajaxError("this model's posterior is that of its readout; give it one Batch alone")
    else:
        found = [_solved(key, objective, member, as_batch(train)) for member in members]
    if not np.ndim(state.step):
        return TrainState(found[0], None, state.step, take(hyper, 0))
    return TrainState(
        jax.tree.map(lambda *leaves: jnp.stack(leaves), *found), None, state.step, hyper
    )


def _solved(key: Array, objective: Objective, state: TrainState, batch: Batch) -> PyTree:
    options = state.hyper._replace(penalty=1.0), objective.likelihood
    return solve_batch(key, objective.model, batch, *options, params=state.params)[0]


def _around(
    key: Array,
    objective: Objective,
    state: TrainState,
    train: Batch | Source,
    where: str | Sequence[str] | None,
    precision: float | None,
) -> Fitted:
    """One member's parameters with a Gaussian around the chosen ones."""
    model, fitted = resolve(objective.model), as_fitted(state.params)
    state = state._replace(params=fitted.params)
    if is_traced((key, state)) or (not is_feed(train) and is_traced(train := as_batch(train))):
        cases = jax.tree.map(jnp.asarray, with_ids(as_batch(train)))
        cases = (
            cases if cases.weights is not None else cases._replace(weights=jnp.ones(size(cases)))
        )
        rows = chunked(np.arange(size(cases)), min(_CHUNK, size(cases)))
        chunks = Traced([take_weighted(cases, jnp.asarray(rows))])
    else:
        feed = Feed(train, objective, _CHUNK)
        cases, chunks = feed.peek().batch, None
    case = jax.tree.map(jnp.asarray, take(inputs_only(cases), 0))
    chosen = _choose(
        model, fitted.params, where, partial(_logits, model, key, state, fitted.line, case)
    )
    arrays = key, state, fitted.line
    if chunks is None:
        of_batch = partial(call, _curvature, objective=objective, chosen=chosen)
        total = sum(of_batch(part.batch, *arrays) for part in feed.batches(0))
    else:
        total = chunks.total(_curvature, *arrays, objective=objective, chosen=chosen)
    with one_blas_thread():
        root = jax.block_until_ready(call(_root, total, _marks(fitted.params, chosen), precision))
    return fitted._replace(root=root)


def _logits(
    model: Resolved, key: Array, state: TrainState, line: Any, case: Batch, params: PyTree
) -> Array:
    keys = Keys(*jax.random.split(jax.random.fold_in(key, case.ids)))
    hyper = model.prediction_rates(state.hyper)
    return model.apply(Fitted(params, line=line), keys, case, hyper, plainly=True).logits


def _choose(
    model: Resolved,
    params: PyTree,
    where: str | Sequence[str] | None,
    logits: Callable[[PyTree], Array],
) -> tuple[int, ...]:
    """The numbers of the leaves that get a posterior."""
    places, leaves = zip(*jax.tree.leaves_with_path(params), strict=True)
    paths = [jax.tree_util.keystr(place, simple=True, separator="/") for place in places]
    numbers = jax.tree.unflatten(jax.tree.structure(params), range(len(leaves)))
    trained = jax.tree.leaves(model.form.split(numbers)[0])
    if where is None:
        traced, chosen = jax.make_jaxpr(logits)(params), []
        for number in filter(trained.__contains__, last_used(traced.jaxpr)):
            chosen.append(number)
            if leaves[number].size > np.prod(traced.out_avals[0].shape[model.per_step :]):
                break  # a bias has a number for each logit, so this is the layer's kernel
    else:
        chosen = []
        for name in [where] if isinstance(where, str) else where:
            if not (found := [n for n in trained if f"/{name}/" in f"/{paths[n]}/"]):
                known = name_some([paths[n] for n in trained], 12)
                raise UajaxError(f"no parameter is named {name!r}; there are {known}")
            chosen += found
    chosen = sorted(set(chosen))
    if not 0 < (count := sum(leaves[number].size for number in chosen)) <= MOST_WEIGHTS:
        raise UajaxError(
            f"the posterior would cover {count:,} weights ({name_some(paths[n] for n in chosen)}), "
            f"and takes 1 to {MOST_WEIGHTS:,}; name others with `where`"
        )
    return tuple(chosen)


def _marks(params: PyTree, chosen: tuple[int, ...]) -> list[Any]:
    return [leaf if n in chosen else None for n, leaf in enumerate(jax.tree.leaves(params))]


def _curvature(
    batch: Batch,
    key: Array,
    state: TrainState,
    line: Any,
    *,
    objective: Objective,
    chosen: tuple[int, ...],
) -> Float[Array, "P P"]:
    """G = Σ_n J_nᵀ H_n J_n: J is the logits' Jacobian, and H the Hessian of −log p in them."""
    model, likelihood = resolve(objective.model), objective.likelihood
    batch, weights = usable_cases(model, batch)
    known = jnp.ones(batch.y.shape, bool) if batch.label_mask is None else batch.label_mask

    def one(case: Batch, y: Array, known: Array) -> tuple[Array, Array]:
        of_params = partial(_logits, model, key, state, line, case)
        logits, mean = of_chosen(of_params, state.params, _marks(state.params, chosen))
        flat, unflatten = ravel_pytree(mean)
        at = logits(mean)

        def loss(own: Array) -> Array:
            return -jnp.sum(likelihood.log_prob(own.reshape(at.shape), y), where=known.astype(bool))

        jacobian = jax.jacrev(lambda flat: logits(unflatten(flat)).ravel())(flat)
        values, vectors = jnp.linalg.eigh(jax.hessian(loss)(at.ravel().astype(jnp.float32)))
        return jax.nn.relu(values), vectors.T @ jnp.nan_to_num(jacobian.astype(jnp.float32))

    bends, rows = jax.vmap(one)(inputs_only(batch), batch.y, known)
    return curvature(jax.lax.collapse(rows, 0, 2), (weights[:, None] * bends).ravel())


def _root(total: Float[Array, "P P"], marks: list[Any], precision: Array | None) -> list[Any]:
    """Each chosen leaf's rows of a square root of (G + αI)⁻¹."""
    mean = ravel_pytree(marks)[0].astype(jnp.float32)
    ones, one_group = jnp.ones_like(mean), jnp.zeros(len(mean), jnp.int32)

    def improve(_: Array, variance: Array) -> Array:
        gamma = determined(posterior_root(total, variance * ones), variance * ones)
        return by_evidence(variance, one_group, mean**2 / variance, gamma).clip(1e-8, 1e4)

    if precision is None:
        variance = jax.lax.fori_loop(0, _EVIDENCE_STEPS, improve, ones[:1])
    else:
        variance = 1 / jnp.float32(precision)
    root, rows = posterior_root(total, variance * ones), []
    for leaf in marks:
        block, root = jnp.split(root, [0 if leaf is None else leaf.size])
        rows.append(None if leaf is None else block.reshape(*leaf.shape, -1))
    return rows
