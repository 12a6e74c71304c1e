"""A fresh training state, and one step of training."""

from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from uajax.batching import take, with_ids
from uajax.compiling import tuned_jit
from uajax.errors import UajaxError
from uajax.likelihoods import Bernoulli, Likelihood
from uajax.objective import Bound, LossInfo, negative_elbo, usable_cases
from uajax.types import Batch, Hyper, Keys, Model, TrainState

# A factory such as `optax.adam`, which is given the traced learning rate, or a finished optimiser.
Optimizer: TypeAlias = Callable[[Any], optax.GradientTransformation] | optax.GradientTransformation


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
    if isinstance(params, FunctionType | MethodType | partial):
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
        params = model.init(params_key, keys, take(batch, 0), hyper)["params"]
        if hasattr(model, "adapt") and batch.y is not None:
            batch, weights = usable_cases(model, batch)
            known = True if batch.label_mask is None else batch.label_mask
            each = jnp.broadcast_to(weights.reshape(-1, *[1] * (batch.y.ndim - 1)), batch.y.shape)
            params = model.adapt(
                params, batch._replace(weights=jnp.where(known, each, 0)), likelihood
            )
    # Weakly typed leaves would turn strong in the first step, and compile it a second time.
    params = jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), params)
    opt_state = _transformation(optimizer, hyper).init(params)
    return TrainState(params, opt_state, jnp.zeros((), jnp.int32), hyper)


def _transformation(optimizer: Optimizer, hyper: Hyper) -> optax.GradientTransformation:
    is_finished = isinstance(optimizer, optax.GradientTransformation)
    return optimizer if is_finished else optimizer(hyper.learning_rate)


@tuned_jit("model", "optimizer", "samples", "noise_samples", "bound", "likelihood")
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

    The step's number is folded into `key`, so one key can serve a whole run.
    """
    loss = partial(
        negative_elbo,
        jax.random.fold_in(key, state.step),
        model,
        batch=batch,
        hyper=state.hyper,
        num_train=num_train,
        total_weight=total_weight,
        samples=samples,
        noise_samples=noise_samples,
        bound=bound,
        likelihood=likelihood,
    )
    gradient, info = jax.grad(loss, has_aux=True)(state.params)
    update = _transformation(optimizer, state.hyper).update
    updates, opt_state = update(gradient, state.opt_state, state.params)
    params = optax.apply_updates(state.params, updates)
    return TrainState(params, opt_state, state.step + 1, state.hyper), info
