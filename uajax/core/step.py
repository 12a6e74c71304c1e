"""A fresh training state, and one step of training."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PyTree

from uajax._checks import checked_hyper, checked_state
from uajax._runtime.batching import as_batch, has_measurements, size, take, with_ids
from uajax._runtime.chunks import gradient_chunk, sum_chunks, take_weighted
from uajax._runtime.compiling import tuned
from uajax._runtime.keys import for_mesh
from uajax.core.contract import resolve
from uajax.core.fitted import Fitted, as_fitted
from uajax.core.forms import as_model, form_of, is_module
from uajax.core.forms.function import overlay
from uajax.core.objective import Bound, LossInfo, Objective, estimate, usable_cases
from uajax.core.optimizers import (
    Optimizer,
    first_step,
    optimizer_of,
    transformation,
)
from uajax.core.solving import solve_batch
from uajax.errors import UajaxError
from uajax.faults import Faults, as_tuple
from uajax.layers.events import with_surveys
from uajax.likelihoods import Bernoulli, Likelihood
from uajax.types import Batch, Hyper, Model, TrainState


class StepInputs(NamedTuple):
    """The arrays of a step, as `train_step` describes them."""

    key: Array
    state: TrainState
    batch: Batch
    num_train: int | Array
    total_weight: float | Array | None = None


def init(
    key: Array,
    model: Model,
    batch: Batch,
    *,
    hyper: Hyper = Hyper(),
    params: PyTree = None,
    optimizer: Optimizer = optax.adam,
    likelihood: Likelihood = Bernoulli(),
) -> TrainState:
    """A state to train from.

    Args:
        key: seeds the parameters.
        model: a Linen, NNX or Equinox module, or an apply function together with `params`. An NNX
            or Equinox module starts from its own values, and is never changed.
        batch: the training cases. Most models take only shapes from them; ours also start
            from their base rate and from each input's relevance to the label.
        hyper: stored in the state.
        params: parameters to start from, or a function that makes them, or an NNX module, from
            a key.
        optimizer: an Optax factory that takes the learning rate, or a finished optimiser.
            `train_step` and `fit` must be given the same.
        likelihood: the same as is given to `train_step` or `fit`.
    """
    key, model = for_mesh(key), as_model(model)
    resolve(model)  # names an unhashable model before JAX stumbles on it
    if callable(params) and jax.tree_util.all_leaves([params]) and not is_module(params):
        params = params(key)
    if params is None or is_module(params):
        params = form_of(model if params is None else params).given_params()
    params = form_of(model).as_params(params)
    params = as_fitted(params.params if isinstance(params, TrainState) else params).params
    hyper = type(hyper)(*(jnp.asarray(value, jnp.float32) for value in checked_hyper(hyper)))
    batch = with_ids(as_batch(batch))._replace(subjects=None, damaged=None, sigma_prior=None)
    if params is None and resolve(model).closed_form_fit is not None:
        params = solve_batch(key, model, batch, hyper, likelihood, with_labels=False)[0]
    kernel = tuned(init_kernel, model=model, optimizer=optimizer, likelihood=likelihood)
    state = kernel(key, batch, hyper, params)
    return (
        state._replace(params=with_surveys(state.params, batch))
        if has_measurements(batch)
        else state
    )


@partial(jax.jit, static_argnames=("model", "optimizer", "likelihood"))
def init_kernel(
    key: Array,
    batch: Batch,
    hyper: Hyper,
    params: PyTree,
    *,
    model: Model,
    optimizer: Optimizer,
    likelihood: Likelihood,
) -> TrainState:
    """`init`, once its arguments are arrays."""
    resolved = resolve(model)
    if params is None:
        params = resolved.init(key, take(batch, 0), hyper)
        if batch.y is not None:
            batch, weights = usable_cases(resolved, batch)
            known = True if batch.label_mask is None else batch.label_mask
            each = jnp.broadcast_to(weights.reshape(-1, *[1] * (batch.y.ndim - 1)), batch.y.shape)
            params = resolved.adapt(
                params, batch._replace(weights=jnp.where(known, each, 0)), likelihood
            )
    # Weakly typed leaves would turn strong in the first step, and compile it a second time.
    params = jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), params)
    opt_state = transformation(optimizer, hyper).init(resolved.form.split(params)[0])
    return TrainState(params, opt_state, first_step(optimizer), hyper)


def train_step(
    key: Array,
    model: Model,
    state: TrainState,
    batch: Batch,
    *,
    num_train: int | Array,
    total_weight: float | Array | None = None,
    optimizer: Optimizer | None = None,
    samples: int = 1,
    noise_samples: int | None = None,
    bound: Bound = "elbo",
    likelihood: Likelihood = Bernoulli(),
    faults: Faults = None,
) -> tuple[TrainState, LossInfo]:
    """One compiled optimiser step on `negative_elbo`, whose options it shares.

    The step's number is folded into `key`, so one key can serve a whole run. It works inside
    `jit`, `vmap` and `scan` too; outside them, a CPU's cores share a step with many samples.
    The `optimizer` is the one that the state was made with, and may be left out if that is Adam.
    """
    check_trainable(state)
    model, batch, optimizer = as_model(model), as_batch(batch), optimizer_of(state, optimizer)
    objective = Objective(model, likelihood, samples, noise_samples, bound, as_tuple(faults))
    inputs, summed = StepInputs(for_mesh(key), state, batch, num_train, total_weight), None
    resolved = resolve(model)
    whole = faults or resolved.carries(state.params)  # cases interact
    if not whole and (most := gradient_chunk(size(batch), samples)):
        summed = sum_chunks(chunk_gradient, inputs, size(batch), most, objective=objective)
    return tuned(step_kernel, objective=objective, optimizer=optimizer)(inputs, summed)


def check_trainable(state: TrainState) -> None:
    """Refuse a state that is only for prediction."""
    if (stacked := np.ndim(checked_state(state).step)) or isinstance(state.params, Fitted):
        params = "jax.tree.map(lambda a: a[0], state.params)" if stacked else "state.params"
        raise UajaxError(
            "this state is an ensemble's, a saved run's or a Laplace posterior's; to train on, "
            f"give init or fit params={params}"
        )


@partial(jax.jit, static_argnames=("objective", "optimizer"))
def step_kernel(
    inputs: StepInputs,
    summed: tuple[PyTree, tuple[LossInfo, Array]] | None = None,
    *,
    objective: Objective,
    optimizer: Optimizer = optax.adam,
) -> tuple[TrainState, LossInfo]:
    """`train_step` on the whole batch at once, unless its gradient comes `summed` over chunks."""
    state, model = inputs.state, resolve(objective.model)
    trained, carried = model.form.split(state.params)
    if summed is None:
        gradient, (info, carried) = whole_gradient(inputs, objective)
    else:
        gradient, info = summed[0], merge_figures(*summed[1])
    updates, opt_state = transformation(optimizer, state.hyper).update(
        gradient,
        state.opt_state,
        trained,
        value=info.loss,
        grad=gradient,
        value_fn=lambda trained: step_loss(trained, inputs, objective)[0],
    )
    new = optax.apply_updates(trained, updates)

    def unless_fixed(place: jax.tree_util.KeyPath, moved: Array, old: Array) -> Array:
        return old if jax.tree_util.keystr(place[:1], simple=True) in model.fixed_params else moved

    new = jax.tree.map_with_path(unless_fixed, new, trained)  # weight decay needs no gradient
    params = jax.tree.map(
        lambda a, b: a.astype(b.dtype), model.form.join(new, carried), state.params
    )
    return state._replace(params=params, opt_state=opt_state, step=state.step + 1), info


def step_loss(
    trained: PyTree, inputs: StepInputs, objective: Objective
) -> tuple[Array, tuple[LossInfo, PyTree]]:
    """The step's loss at these trained parameters, its parts, and the carried arrays after it."""
    key, state, batch, num_train, total_weight = inputs
    form = resolve(objective.model).form
    carried = form.split(state.params)[1]
    key, params = jax.random.fold_in(key, state.step), form.join(trained, carried)
    info, new = estimate(key, params, batch, state.hyper, num_train, total_weight, objective)
    return info.loss, (info, overlay(carried, new or {}))


def whole_gradient(
    inputs: StepInputs, objective: Objective
) -> tuple[PyTree, tuple[LossInfo, PyTree]]:
    """`step_loss`'s gradient at the state's parameters, and the rest of its result."""
    trained = resolve(objective.model).form.split(inputs.state.params)[0]
    return jax.grad(step_loss, has_aux=True)(trained, inputs, objective)


@partial(jax.jit, static_argnames="objective")
def chunk_gradient(
    inputs: StepInputs, rows: Int[Array, " chunk"], *, objective: Objective
) -> tuple[PyTree, tuple[LossInfo, Array]]:
    """What the cases at `rows` add to the gradient; and their figures and total weight.

    Noise follows a case's id, so the chunks add up to the whole batch's gradient.
    """
    batch, weights = usable_cases(resolve(objective.model), with_ids(inputs.batch))
    chunk, hyper = take_weighted(batch._replace(weights=weights), rows), inputs.state.hyper
    share = jnp.sum(rows >= 0, dtype=jnp.float32) / len(weights)
    part = inputs._replace(
        batch=chunk,
        state=inputs.state._replace(hyper=hyper._replace(penalty=share * hyper.penalty)),
        total_weight=jnp.sum(weights) if inputs.total_weight is None else inputs.total_weight,
    )
    gradient, (info, _) = whole_gradient(part, objective)
    return gradient, (info, jnp.sum(chunk.weights))


def merge_figures(info: LossInfo, weights: Float[Array, " chunks"]) -> LossInfo:
    """The whole batch's figures, from those of its chunks."""
    weights /= jnp.maximum(jnp.sum(weights), 1e-30)
    mean = weights @ info.sigma_mean
    variance = weights @ (info.sigma_std**2 + (info.sigma_mean - mean) ** 2)
    return jax.tree.map(jnp.sum, info)._replace(sigma_mean=mean, sigma_std=jnp.sqrt(variance))
