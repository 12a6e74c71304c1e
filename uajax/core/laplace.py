"""`laplace`: a Gaussian posterior over a part of any trained model's parameters."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree

from uajax._runtime.batching import inputs_only, stack, take
from uajax._runtime.compiling import tuned
from uajax._runtime.jaxprs import last_used
from uajax._runtime.threads import blas_threads
from uajax.core.cases import Feed, Source
from uajax.core.contract import Resolved, resolve
from uajax.core.draws import as_ensemble, count_members
from uajax.core.fitted import Fitted, as_fitted, of_chosen
from uajax.core.forms import as_model
from uajax.core.objective import Objective, usable_cases
from uajax.errors import UajaxError, name_some
from uajax.likelihoods import Bernoulli, Likelihood, with_exact_gradient
from uajax.types import Batch, Keys, Model, TrainState

MOST_WEIGHTS = 8192
_CHUNK = 64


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
    The state's `params` hold the model's own as `params.params`.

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
    if resolve(model).takes_batches:
        raise UajaxError("this model fits a Laplace posterior as it trains; it needs no other")
    if prior_precision is not None and not 0 < prior_precision < np.inf:
        raise UajaxError(f"the prior's precision is {prior_precision}; it must be above 0")
    objective = Objective(model, with_exact_gradient(likelihood))
    feed, members = Feed(train, objective, _CHUNK), []
    hyper = ensemble.hyper._replace(dropout=np.zeros_like(ensemble.hyper.dropout))
    for member in range(count_members(ensemble)):
        own = take(ensemble._replace(hyper=hyper), member)
        fitted = as_fitted(own.params)
        own = own._replace(params=fitted.params)
        case = jax.device_put(take(inputs_only(feed.peek().batch), 0))
        logits = partial(_logits, resolve(model), key, own, fitted.line, case)
        chosen = _choose(resolve(model), fitted.params, where, logits)
        kernel = tuned(_curvature, objective=objective, chosen=chosen)
        total: Any = 0.0
        for batch, _ in feed.batches(0):
            total += np.asarray(kernel(key, own, fitted.line, batch), float)
        members.append(fitted._replace(root=_root(total, fitted.params, chosen, prior_precision)))
    params, hyper = (stack(members), hyper) if np.ndim(state.step) else (members[0], take(hyper, 0))
    return TrainState(params, None, state.step, hyper)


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


@jax.default_matmul_precision("highest")
def _curvature(
    key: Array,
    state: TrainState,
    line: Any,
    batch: Batch,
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
    rows = jax.lax.collapse(jnp.sqrt(weights[:, None] * bends)[..., None] * rows, 0, 2)
    return rows.T @ rows


def _root(
    curvature: np.ndarray, params: PyTree, chosen: tuple[int, ...], precision: float | None
) -> list[Any]:
    """Each chosen leaf's rows of U (Λ + αI)^(−1/2), where G = U Λ Uᵀ."""
    marks = _marks(params, chosen)
    with blas_threads(curvature.size):
        values, vectors = np.linalg.eigh(curvature)
    values, squares = (
        values.clip(0),
        sum(np.sum(np.square(w, dtype=float)) for w in marks if w is not None),
    )
    alpha = precision or 1.0
    for _ in range(0 if precision else 100):  # α = γ / ‖w‖², with γ weights that the data determine
        alpha = float(np.clip(np.sum(values / (values + alpha)) / (squares + 1e-12), 1e-4, 1e8))
    root, rows = (vectors / np.sqrt(values + alpha)).astype(np.float32), []
    for leaf in marks:
        own, root = np.split(root, [0 if leaf is None else leaf.size])
        rows.append(None if leaf is None else own.reshape(*leaf.shape, -1))
    return rows
