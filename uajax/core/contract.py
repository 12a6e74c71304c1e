"""All that training and inference know of a model."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Protocol

import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from uajax._runtime.sums import Chunks
from uajax.core.fitted import Around, Fitted, apply_fitted, with_line
from uajax.core.forms import Mode, as_model, form_of
from uajax.core.posteriors import Dropout, Posterior
from uajax.errors import UajaxError
from uajax.layers import reporting
from uajax.likelihoods import Likelihood
from uajax.ops.penalty import squared_norm
from uajax.types import Batch, Hyper, Keys, LeftOut, Model, Output


class Solver(Protocol):
    """A closed-form fit, whose readout is linear in its weights and has a Laplace posterior."""

    def __call__(
        self,
        key: Array,
        cases: Chunks,
        likelihood: Likelihood,
        hyper: Hyper,
        *,
        params: PyTree = None,
        with_labels: bool = True,
    ) -> tuple[PyTree, LeftOut | None]:
        """The fitted parameters, and what each row would get without its subject. Given `params`,
        only the readout and its posterior are fitted anew. Without labels, neither is fitted."""


class Contract(Protocol):
    """What a model may have, beside being callable. The values here are the defaults.

    Attributes:
        per_step: whether logits and labels have an axis of steps.
        classes: the number of logits, or None for one.
        weight_posterior: gives the parameters of each weight draw.
        mc_dropout: whether dropout stays on in prediction.
        noise_samples: the noise draws under each weight draw, in training.
        fixed_params: names of top-level parameters that the optimiser must not move.
        closed_form_fit: for a model that is fitted in closed form, a `Solver`.
        encode_once: of (params, case), the work that no draw changes. A prediction does it
            once, and the model then gets the result as the case's x.
        needs_steps: whether such a model also has parameters that only gradient steps fit.
    """

    per_step: bool = False
    classes: int | None = None
    weight_posterior: Posterior = Dropout()
    mc_dropout: bool = True
    noise_samples: int = 1
    fixed_params: tuple[str, ...] = ()
    closed_form_fit: Solver | None = None
    encode_once: Callable[[PyTree, Batch], PyTree] | None = None
    needs_steps: bool = False

    def squared_norm(self, params: PyTree) -> Array:
        """‖M‖² in the penalty λ‖M‖²."""
        return squared_norm(params)

    def draw_bytes(self, case: Batch) -> int | None:
        """About the largest array that a case of these shapes makes in one draw, which sizes the
        chunks of a prediction. None has it found out by tracing the model."""
        return None

    def adapt(self, params: PyTree, batch: Batch, likelihood: Likelihood) -> PyTree:
        """Fresh parameters, suited to the training cases. `batch.weights` is shaped like `y`."""
        return params

    def rescale(self, params: PyTree, slope: ArrayLike, shift: ArrayLike) -> PyTree:
        """An ensemble's parameters whose logits are slope · logits + shift."""
        return with_line(params, slope, shift)


_MEMBERS = [name for name in vars(Contract) if not name.startswith("_")]


class Resolved(Contract):
    """A function or a Flax module, with the defaults for all that it lacks of the contract."""

    def __init__(self, model: Model) -> None:
        self.form = form_of(model)
        given = self.form.model
        vars(self).update({name: getattr(given, name) for name in _MEMBERS if hasattr(given, name)})
        self.posterior = Around(self.weight_posterior)

    @property
    def draws_weights(self) -> bool:
        """Whether one weight draw differs from another in prediction."""
        return self.mc_dropout or self.weight_posterior != Dropout()

    @property
    def shared_draws(self) -> int:
        """How many weight draws share their noise draws; 0 if each has its own."""
        return getattr(self.weight_posterior, "shared_draws", 0)

    @property
    def draws_unmeasured(self) -> bool:
        """Whether `Output.output_noise` is a draw with the variance `Output.unmeasured`."""
        return getattr(self.form.model, "draws_unmeasured", False)

    def check_fitted(self, params: PyTree) -> None:
        """Refuse to predict from a posterior that has to be fitted, and was not."""
        if check := getattr(self.weight_posterior, "check_fitted", None):
            check(params)

    def prediction_rates(self, hyper: Hyper) -> Hyper:
        """`hyper` without what applies in training only."""
        return hyper._replace(dropout=hyper.dropout if self.mc_dropout else 0.0, input_dropout=0.0)

    def init(self, key: Array, case: Batch, hyper: Hyper) -> PyTree:
        """Fresh parameters for cases of this shape."""
        params_key, dropout, noise = jax.random.split(key, 3)
        return self.form.init(params_key, Keys(dropout, noise), case, hyper)

    def carries(self, params: PyTree) -> bool:
        """Whether it has arrays that training changes but does not optimise."""
        return not isinstance(params, Fitted) and bool(self.form.split(params)[1])

    def apply(
        self,
        params: PyTree,
        keys: Keys,
        case: Batch,
        hyper: Hyper,
        *,
        training: bool = False,
        plainly: bool = False,
    ) -> Output:
        """The output for one case in one sample. Without a σ, it gets that of its layers."""
        if isinstance(params, Fitted):
            plainly = plainly or params.step is not None
            of_params = partial(self.apply, keys=keys, case=case, hyper=hyper, plainly=plainly)
            return apply_fitted(of_params, params)
        mode: Mode = "sampling" if self.mc_dropout and not plainly else "plainly"
        mode = "training" if training else mode
        call = partial(self.form.call, params, keys, case, hyper, mode=mode)
        (result, carried), reports = reporting.listen(call, hyper.noise_scale)
        if isinstance(result, tuple | list | dict | None) and not isinstance(result, Output):
            raise UajaxError(
                f"the model returned a {type(result).__name__}; return logits, or uajax.Output"
            )
        output = result if isinstance(result, Output) else Output(result)
        if output.sigma is None and reports:
            steps = np.shape(jax.tree.leaves(case.x)[0] if case.mask is None else case.mask)
            output = output._replace(sigma=reporting.sigma_by_step(reports, (*steps, 1)[0]))
        return output._replace(carried=carried if training and carried else None)


_resolve = lru_cache(256)(Resolved)


def resolve(model: Model) -> Resolved:
    """`Resolved`, once for each model. A model keys its compiled programs too."""
    model = as_model(model)
    try:
        return _resolve(model)
    except TypeError as error:
        raise UajaxError(f"the model must be hashable; make its lists tuples ({error})") from None
