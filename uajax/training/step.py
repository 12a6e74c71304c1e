"""A fresh training state, and one step of training."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from uajax._runtime.batching import take, with_ids
from uajax._runtime.compiling import check_hashable, is_traced, tuned_jit
from uajax._runtime.threads import map_in_threads, usable_threads
from uajax.errors import UajaxError
from uajax.inference.objective import Bound, LossInfo, usable_cases
from uajax.likelihoods import Bernoulli, Likelihood
from uajax.models.additive import Additive
from uajax.training.gradient import Inputs, Loss, gradient_of_parts, merge, parts, whole_gradient
from uajax.training.optimizers import Optimizer, transformation
from uajax.types import Batch, Hyper, Keys, Model, TrainState


def init(
    key: Array,
    model: Model,
    batch: Batch,
    *,
    hyper: Hyper = Hyper(),
    params: Any = None,
    optimizer: Optimizer = optax.adam,
    likelihood: Likelihood = Bernoulli(),
) -> TrainState:
    """A state to train from.

    Args:
        key: seeds the parameters.
        model: a Flax module, or an apply function together with `params`.
        batch: the training cases. Most models take only shapes from them; ours also start
            from their base rate and from each input's relevance to the label.
        hyper: stored in the state.
        params: parameters to start from, or a function that makes them from a key.
        optimizer: the same as is given to `train_step` or `fit`.
        likelihood: likewise.
    """
    if params is None and not isinstance(model, nn.Module):
        raise UajaxError("an apply function cannot make its parameters; give `params`")
    check_hashable(model)
    if callable(params) and jax.tree_util.all_leaves([params]):
        params = params(key)
    hyper = Hyper(*(jnp.asarray(value, jnp.float32) for value in hyper))
    batch = with_ids(batch)._replace(subjects=None, damaged=None, sigma_prior=None)
    return _init(key, model, batch, hyper, params, optimizer, likelihood)


@tuned_jit("model", "optimizer", "likelihood")
def _init(
    key: Array,
    model: Any,
    batch: Batch,
    hyper: Hyper,
    params: Any,
    optimizer: Optimizer,
    likelihood: Likelihood,
) -> TrainState:
    if params is None:
        params_key, dropout_key, noise_key = jax.random.split(key, 3)
        keys = Keys(dropout_key, noise_key)
        rngs = {"params": params_key, **keys._asdict()}
        params = model.init(rngs, keys, take(batch, 0), hyper)["params"]
        if isinstance(model, Additive) and batch.y is not None:
            batch, weights = usable_cases(model, batch)
            known = True if batch.label_mask is None else batch.label_mask
            each = jnp.broadcast_to(weights.reshape(-1, *[1] * (batch.y.ndim - 1)), batch.y.shape)
            params = model.adapt(
                params, batch._replace(weights=jnp.where(known, each, 0)), likelihood
            )
    # Weakly typed leaves would turn strong in the first step, and compile it a second time.
    params = jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), params)
    opt_state = transformation(optimizer, hyper).init(params)
    return TrainState(params, opt_state, jnp.zeros((), jnp.int32), hyper)


def train_step(
    key: Array,
    model: Model,
    state: TrainState,
    batch: Batch,
    *,
    num_train: int | Array,
    total_weight: float | Array | None = None,
    optimizer: Optimizer = optax.adam,
    samples: int = 1,
    noise_samples: int | None = None,
    bound: Bound = "elbo",
    likelihood: Likelihood = Bernoulli(),
) -> tuple[TrainState, LossInfo]:
    """One compiled optimiser step on `negative_elbo`, whose options it shares.

    The step's number is folded into `key`, so one key can serve a whole run. It works inside
    `jit`, `vmap` and `scan` too; outside them, a CPU's cores share a step with many samples.
    """
    check_hashable(model)
    loss = Loss(model, samples, noise_samples, bound, likelihood)
    inputs = Inputs(key, state, batch, num_train, total_weight)
    shares = None
    if len(parts(batch, samples)[0]) > 1 and not is_traced(inputs):
        rows = parts(batch, samples, usable_threads())
        shares = map_in_threads(partial(gradient_of_parts, loss, inputs), list(rows))
    return _step(loss, optimizer, inputs, shares)


@tuned_jit("loss", "optimizer")
def _step(
    loss: Loss, optimizer: Optimizer, inputs: Inputs, shares: list[Any] | None
) -> tuple[TrainState, LossInfo]:
    state, objective = inputs.state, partial(loss.value, inputs)
    gradient, info = merge(shares) if shares else whole_gradient(loss, inputs)
    updates, opt_state = transformation(optimizer, state.hyper).update(
        gradient,
        state.opt_state,
        state.params,
        value=info.loss,
        grad=gradient,
        value_fn=lambda params: objective(params)[0],
    )
    params = optax.apply_updates(state.params, updates)
    if isinstance(loss.model, Additive) and loss.model.relevance:  # weight decay would shrink it
        params = {**params, "relevance": state.params["relevance"]}
    return TrainState(params, opt_state, state.step + 1, state.hyper), info
