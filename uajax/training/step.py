"""A fresh training state, and one step of training."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from uajax.batching import is_traced, take, with_ids
from uajax.errors import UajaxError
from uajax.likelihoods import Bernoulli, Likelihood
from uajax.objective import Bound, LossInfo, negative_elbo
from uajax.types import Batch, Hyper, Keys, Model, TrainState

# A factory such as `optax.adam`, which is given the traced learning rate, or a finished optimiser.
Optimizer = Callable[[Any], optax.GradientTransformation] | optax.GradientTransformation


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
        batch: gives the shapes and, to a model that has `start_at`, the labels' base rate.
        hyper: stored in the state.
        params: parameters to start from, in place of fresh ones.
        optimizer: the same as is given to `train_step` or `fit`.
        likelihood: likewise.
    """
    hyper = Hyper(*(jnp.asarray(value, jnp.float32) for value in hyper))
    if params is None:
        if not isinstance(model, nn.Module):
            raise UajaxError("an apply function cannot make its parameters; give init `params`")
        params = _fresh_params(key, model, take(with_ids(batch), 0), hyper)
        if hasattr(model, "start_at") and batch.y is not None:
            known = batch.label_mask is None or is_traced(batch)
            y = batch.y if known else np.asarray(batch.y)[np.asarray(batch.label_mask, bool)]
            params = model.start_at(params, jnp.nan_to_num(likelihood.base_logits(y)))
    return _fresh_state(params, hyper, optimizer)


@partial(jax.jit, static_argnames="model")
def _fresh_params(key: Array, model: nn.Module, case: Batch, hyper: Hyper) -> Any:
    params_key, dropout_key, noise_key = jax.random.split(key, 3)
    return model.init(params_key, Keys(dropout_key, noise_key), case, hyper)["params"]


@partial(jax.jit, static_argnames="optimizer")
def _fresh_state(params: Any, hyper: Hyper, optimizer: Optimizer) -> TrainState:
    # Weakly typed leaves would turn strong in the first step, and compile it a second time.
    params = jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), params)
    opt_state = _transformation(optimizer, hyper).init(params)
    return TrainState(params, opt_state, jnp.zeros((), jnp.int32), hyper)


def _transformation(optimizer: Optimizer, hyper: Hyper) -> optax.GradientTransformation:
    is_finished = isinstance(optimizer, optax.GradientTransformation)
    return optimizer if is_finished else optimizer(hyper.learning_rate)


@partial(
    jax.jit,
    static_argnames=("model", "optimizer", "samples", "noise_samples", "bound", "likelihood"),
)
def train_step(
    key: Array,
    model: Model,
    state: TrainState,
    batch: Batch,
    *,
    num_train: int | Array,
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
