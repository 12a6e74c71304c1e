"""All that training and inference know of a model."""

from functools import lru_cache
from typing import Protocol

import flax.linen as nn
import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from uajax.errors import UajaxError
from uajax.inference.posteriors import Dropout, Posterior
from uajax.likelihoods import Likelihood
from uajax.ops.penalty import squared_norm
from uajax.types import Batch, Context, Hyper, Keys, Model, Output


class Contract(Protocol):
    """What a model may have, beside being callable. The values here are the defaults.

    Attributes:
        per_step: whether logits and labels have an axis of steps.
        classes: the number of logits, or None for one.
        weight_posterior: gives the parameters of each weight draw.
        mc_dropout: whether dropout stays on in prediction.
        noise_samples: the noise draws under each weight draw, in training.
        fixed_params: names of top-level parameters that the optimiser must not move.
        takes_batches: whether it is called on all cases at once, with one key for dropout and a
            noise key for each case. Its attention must not depend on the weight draw, since
            `SHARED_DRAWS` of those then share their noise draws.
        has_linear_readout: whether it is a `LinearReadout` too.
    """

    per_step: bool = False
    classes: int | None = None
    weight_posterior: Posterior = Dropout()
    mc_dropout: bool = True
    noise_samples: int = 1
    fixed_params: tuple[str, ...] = ()
    takes_batches: bool = False
    has_linear_readout: bool = False

    def squared_norm(self, params: PyTree) -> Array:
        """‖M‖² in the penalty λ‖M‖²."""
        return squared_norm(params)

    def draw_bytes(self, case: Batch) -> int | None:
        """About the largest array that a case of these shapes makes in one draw, which sizes the
        chunks of a prediction. None has it found out by tracing the model. One that
        `takes_batches` is given the batch, and must answer for its mean case."""
        return None

    def adapt(self, params: PyTree, batch: Batch, likelihood: Likelihood) -> PyTree:
        """Fresh parameters, suited to the training cases. `batch.weights` is shaped like `y`."""
        return params

    def rescale(self, params: PyTree, slope: ArrayLike, shift: ArrayLike) -> PyTree:
        """An ensemble's parameters whose logits are slope · logits + shift."""
        raise UajaxError("this model's logits cannot be rescaled; give it a method `rescale`")

    def fault_loss(self, params: PyTree, damaged: PyTree) -> Array:
        """σ's loss on a damaged copy that has no `sigma_prior`, but marks its own faults."""
        raise UajaxError("a Batch needs both `damaged` and `sigma_prior`, or neither")


class LinearReadout(Contract, Protocol):
    """A model whose logits are `ops.readout.read_out` of a context, which `fit` refits by the
    evidence between epochs. Its parameters include `readout`, `bias`, `posterior`, `frame` (the
    context's centre and directions), `unmeasured` and `line` (a slope and shift of the logits)."""

    def layout(self, params: PyTree, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The groups [any, W] that share a prior scale, and the gate [D] of each entry of c."""

    def context(self, key: Array, params: PyTree, batch: Batch, thinning: float | Array) -> Context:
        """c without noise; of randomly thinned cases if `thinning` is 1."""

    def fit_unmeasured(
        self,
        batch: Batch,
        thinned: Context,
        change: np.ndarray,
        readout: np.ndarray,
        weights: np.ndarray,
    ) -> PyTree:
        """The parameter `unmeasured`, from the `change` that thinning made in the features."""


SHARED_DRAWS = 30
_MEMBERS = [name for name in vars(Contract) if not name.startswith("_")]


class Resolved(Contract):
    """A function or a Flax module, with the defaults for all that it lacks of the contract."""

    def __init__(self, model: Model) -> None:
        self.model = model
        vars(self).update({name: getattr(model, name) for name in _MEMBERS if hasattr(model, name)})

    @property
    def draws_weights(self) -> bool:
        """Whether one weight draw differs from another in prediction."""
        return self.mc_dropout or self.weight_posterior != Dropout()

    def prediction_rates(self, hyper: Hyper) -> Hyper:
        """`hyper` without what applies in training only."""
        return hyper._replace(dropout=hyper.dropout if self.mc_dropout else 0.0, input_dropout=0.0)

    def init(self, key: Array, case: Batch, hyper: Hyper) -> PyTree:
        """Fresh parameters for cases of this shape."""
        if not isinstance(self.model, nn.Module):
            raise UajaxError("an apply function cannot make its parameters; give `params`")
        params_key, *others = jax.random.split(key, 3)
        keys = Keys(*others)
        rngs = {"params": params_key, **keys._asdict()}
        keys = keys._replace(noise=keys.noise[None]) if self.takes_batches else keys
        return self.model.init(rngs, keys, case, hyper)["params"]

    def apply(self, params: PyTree, keys: Keys, case: Batch, hyper: Hyper) -> Output:
        """The model's output for one case in one sample."""
        if isinstance(self.model, nn.Module):
            rngs = None if self.takes_batches else keys._asdict()
            result = self.model.apply({"params": params}, keys, case, hyper, rngs=rngs)
        else:
            result = self.model(params, keys, case, hyper)
        return result if isinstance(result, Output) else Output(result)


_resolve = lru_cache(256)(Resolved)


def resolve(model: Model) -> Resolved:
    """`Resolved`, once for each model. A model keys its compiled programs too."""
    try:
        return _resolve(model)
    except TypeError as error:
        raise UajaxError(f"the model must be hashable; make its lists tuples ({error})") from None
