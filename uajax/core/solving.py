"""Fitting a model that has a closed form, inside a traced program or chunk by chunk."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from uajax._runtime.batching import as_batch, has_measurements, real_slots
from uajax._runtime.compiling import is_traced
from uajax._runtime.keys import for_mesh
from uajax._runtime.sums import Chunks, as_chunks
from uajax._runtime.threads import one_blas_thread
from uajax.core.contract import resolve
from uajax.core.progress import History
from uajax.core.sampling import as_model_takes
from uajax.errors import DivergedError, UajaxError
from uajax.likelihoods import Likelihood
from uajax.types import Batch, Hyper, LeftOut, Model

# The evidence sets the prior, which a penalty of 1 leaves as it is.
RATES = Hyper(penalty=1.0)


def solve(
    key: Array,
    model: Model,
    cases: Chunks,
    hyper: Hyper,
    likelihood: Likelihood,
    *,
    params: PyTree = None,
    with_labels: bool = True,
) -> tuple[PyTree, LeftOut | None]:
    """The model's own `Solver` on these chunks."""
    solver = resolve(model).closed_form_fit
    assert solver is not None
    with one_blas_thread():
        found = solver(key, cases, likelihood, hyper, params=params, with_labels=with_labels)
        if not is_traced(found) and not all(
            np.isfinite(leaf).all() for leaf in jax.tree.leaves(found[0])
        ):
            raise DivergedError(
                "the fit is not finite; check that the labels suit the likelihood, that real "
                "labels are scaled, and that some case has a weight"
            )
    return found


def solve_batch(
    key: Array,
    model: Model,
    batch: Batch,
    hyper: Hyper,
    likelihood: Likelihood,
    *,
    params: PyTree = None,
    with_labels: bool = True,
) -> tuple[PyTree, LeftOut | None]:
    """`solve` on one batch. Any argument but the model and the likelihood may be traced."""
    batch, resolved = as_batch(batch), resolve(model)
    if params is not None or not has_measurements(batch):
        count = len(params["survey"]["place"]) if params else np.shape(batch.x)[-1]
        model = replace(model, num_variables=count)  # type: ignore[type-var]
    elif getattr(model, "num_variables", None) is None:
        raise UajaxError("give the model its `num_variables`, the number of kinds of measurement")
    if batch.y is None:
        raise UajaxError("the batch has no labels; give Batch(x, y)")
    batch = as_model_takes(resolved, batch)
    if resolved.per_step and np.shape(batch.y)[:2] != np.shape(batch.times):
        raise UajaxError("a label at each step needs y and times, both [cases, steps]")
    if (
        not resolved.per_step
        and np.shape(batch.y)[:2] == np.shape(batch.times)
        and not resolved.classes
    ):
        raise UajaxError("the labels are for each step; give the model per_step=True")
    _check_variables(batch, model.num_variables)  # type: ignore[attr-defined]
    cases = as_chunks(batch, (key, hyper, params), per_step=resolved.per_step)
    options = {"params": params, "with_labels": with_labels}
    return solve(for_mesh(key), model, cases, hyper, likelihood, **options)


def _check_variables(batch: Batch, count: int) -> None:
    if not is_traced((batch.x, batch.mask)):
        numbers = np.asarray(batch.x.variable)[real_slots(batch)]
        if numbers.size and not 0 <= numbers.min() <= numbers.max() < count:
            raise UajaxError(
                f"the variables are numbered {numbers.min()} to {numbers.max()}; they must count "
                f"from 0, and stay below num_variables, {count}"
            )


def history_of(left_out: LeftOut) -> History:
    """A closed-form fit as one epoch, whose validation loss leaves each subject out."""
    xp = jnp if is_traced(left_out) else np
    weight = left_out.weight / xp.sum(left_out.weight)
    validation = -xp.sum(xp.where(weight > 0, weight * left_out.log_likelihood, 0))
    mean = xp.sum(xp.where(weight > 0, weight * left_out.sigma, 0))
    std = xp.sqrt(xp.sum(xp.where(weight > 0, weight * (left_out.sigma - mean) ** 2, 0)))
    figures = left_out.loss, validation, mean, std, validation
    return History(*(xp.asarray(figure, "float32")[None] for figure in figures))
