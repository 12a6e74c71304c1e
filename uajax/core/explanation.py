"""`explain`: the terms of the logit, summarised over Monte-Carlo samples."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from uajax._runtime.batching import inputs_only, ragged_part, size
from uajax._runtime.chunks import map_chunks, prediction_chunk
from uajax._runtime.compiling import tuned
from uajax._runtime.planning import Plan
from uajax.core.contract import resolve
from uajax.core.draws import as_ensemble, cases_third, count_members, plan_draws, scan_draws
from uajax.core.forms import as_model
from uajax.core.summaries import Term, summarise, summarise_sums
from uajax.errors import UajaxError
from uajax.ops.attention import step_mask
from uajax.types import Batch, MeasurementOutput, Model, Output, TrainState


class NoContributionsError(UajaxError):
    """The model cannot be explained, which a report can do without."""


class MeasurementTerms(NamedTuple):
    """What attention over measurements adds to an `Explanation`.

    The M measurements are listed case after case. For an array of inputs, whose cells are single
    measurements already, the first four fields are None.

    Attributes:
        contributions: [M]; their sums by step and variable are `Explanation.contributions`.
        weights: [M], the attention within a variable, averaged over heads and samples.
        sigma: [M].
        fault_chance: [M], the chance that a measurement is a fault.
        measured: [N, F], the term of whether, how often and how lately a variable was measured.
        intercept: [N], `Explanation.bias` less the sum of `measured`.
        unmeasured: [N, F], the variance in the logit from what was not measured of a variable.
    """

    contributions: Any
    weights: Any
    sigma: Any
    fault_chance: Any
    measured: Term
    intercept: Term
    unmeasured: np.ndarray


class Explanation(NamedTuple):
    """In every sample, logit = Σ contributions + Σ static + bias + output_noise.

    The logit is the one before any temperature.

    Attributes:
        contributions: [N, T, F], feature k at step t: α_t wᵀ(β_t ⊙ W_k x_tk).
        features: [N, F], their sum over the steps.
        static: [N, G].
        bias: [N], the part that no value accounts for.
        output_noise: [N]; zero but for `ua+`.
        logit: [N].
        weights: [N, T], the attention α.
        mu: [N, T], the mean of α's scores, averaged over weight draws.
        sigma: [N, T], their standard deviation, likewise.
        measurements: the terms of single measurements, if the model attends to them.
        groups: [N, groups], the sum of all terms of each group's inputs, if groups were given.
    """

    contributions: Term
    features: Term
    static: Term
    bias: Term
    output_noise: Term
    logit: Term
    weights: Term
    mu: np.ndarray
    sigma: np.ndarray
    measurements: Any = None
    groups: Any = None


def explain(
    key: Array,
    model: Model,
    state: TrainState,
    batch: Batch,
    *,
    samples: int = 30,
    noise_samples: int = 4,
    level: float = 0.9,
    direction: ArrayLike | None = None,
    return_samples: bool = False,
    groups: ArrayLike | None = None,
    batch_size: int | None = None,
) -> Explanation:
    """Split each case's logit into its inputs' shares, with the draws that `predict` makes.

    Draws are compiled and summarised on the host, so this cannot be called inside `jit`.

    Args:
        key: seeds dropout and attention noise.
        model: one whose `Output` has contributions, as those of our models do. What they lack of
            the logit counts as `bias`, and without `weights` or `mu` those are NaN.
            One that predicts at each step is explained at a case's last real step.
        state: a single model's or an ensemble's.
        batch: the cases.
        samples: see `predict`.
        noise_samples: see `predict`.
        level: the share of samples inside each interval.
        direction: for a model with C logits, weights [C] or [N, C] that combine them into the one
            to explain. By default every term has a last axis of C.
        groups: a group's number for each variable, and then for each static input.
        return_samples: also give each term in every sample.
        batch_size: see `predict`.
    """
    if not 0 < level < 1:
        raise UajaxError(f"the level is {level}; give a share between 0 and 1, such as 0.9")
    model, ensemble, batch = as_model(model), as_ensemble(state), inputs_only(batch)
    batch_size = batch_size or min(prediction_chunk(size(batch)), 64)
    plan, each, chunk = plan_draws(
        model, ensemble, batch, samples, noise_samples, batch_size, fixed=True
    )
    nested, members = not resolve(model).takes_batches, count_members(ensemble)
    term = partial(summarise, members=members, level=level, keep=return_samples, nested=nested)
    if direction is not None:  # it travels with its case in place of the label
        direction = np.asarray(direction, np.float32)
        batch = batch._replace(y=np.broadcast_to(direction, (size(batch), direction.shape[-1])))
    kernel = tuned(explain_kernel, model=model, plan=plan)
    result = map_chunks(
        kernel, (key, ensemble, each), batch, chunk, then=partial(_summary, term, groups)
    )
    if not return_samples:
        return result
    return jax.tree.map(
        lambda own: (
            own._replace(samples=cases_third(own.samples)) if isinstance(own, Term) else own
        ),
        result,
        is_leaf=lambda own: isinstance(own, Term),
    )


def _summary(
    term: Callable[[np.ndarray], Term], groups: ArrayLike | None, drawn: tuple[Output, Any]
) -> Explanation:
    """Of one chunk, from `explain_kernel`."""
    (outputs, listed), measurements = drawn, None
    own = outputs.measurements
    each = None if listed is None else term(own.contributions)
    if each is None:
        cells, features = term(outputs.contributions), term(outputs.contributions.sum(axis=3))
    else:
        (cases, steps), variables = outputs.weights.shape[2:], own.measured.shape[3]
        sums = partial(summarise_sums, own.contributions, each, summary=term)
        cells = sums(listed.cell, (cases, steps, variables))
        place = listed.cell // (steps * variables) * variables + listed.cell % variables
        features = sums(place, (cases, variables))
    if own is not None:
        means = (listed.weights, listed.sigma, listed.fault_chance) if listed else (None,) * 3
        terms = term(own.measured), term(own.intercept), outputs.unmeasured.mean(axis=(0, 1))
        measurements = MeasurementTerms._make((each, *means, *terms))
    return Explanation(
        groups=None if groups is None else term(_group_sums(outputs, listed, np.asarray(groups))),
        contributions=cells,
        features=features,
        static=term(outputs.static_contributions),
        bias=term(outputs.bias),
        output_noise=term(outputs.output_noise),
        logit=term(outputs.logits),
        weights=term(outputs.weights),
        mu=outputs.mu.mean(axis=(0, 1)),
        sigma=outputs.sigma.mean(axis=(0, 1)),
        measurements=measurements,
    )


def _group_sums(
    outputs: Output, listed: MeasurementOutput | None, groups: np.ndarray
) -> np.ndarray:
    """[S, R, N, groups, ...]."""
    own = outputs.measurements
    if listed is None:
        totals = outputs.contributions.sum(axis=3)
    else:
        from scipy.sparse import csr_array

        (cases, steps), variables = outputs.weights.shape[2:], own.measured.shape[3]
        place = listed.cell // (steps * variables) * variables + listed.cell % variables
        entries = (np.ones(len(place), "f4"), (place, np.arange(len(place))))
        adder = csr_array(entries, (cases * variables, len(place)))
        totals = np.reshape(
            [[adder @ one for one in draws] for draws in own.contributions], own.measured.shape
        )
    totals = totals if own is None else totals + own.measured
    inputs = np.concatenate([totals, outputs.static_contributions], axis=3)
    if inputs.shape[3] != len(groups):
        raise NoContributionsError(
            f"the model explains {inputs.shape[3]} inputs, and there are {len(groups)}"
        )
    return np.stack([inputs[:, :, :, groups == g].sum(axis=3) for g in range(groups.max() + 1)], 3)


@partial(jax.jit, static_argnames=("model", "plan"))
@jax.default_matmul_precision("highest")  # in TF32 or bfloat16 the terms would miss the logit
def explain_kernel(
    key: Array, ensemble: TrainState, each: int | Array, batch: Batch, *, model: Model, plan: Plan
) -> tuple[Output, MeasurementOutput | None]:
    """Every sample's terms, [S, R, N, ...], along the directions in `batch.y` if there are any.

    A flat list has no contributions by step, since most of those are 0 or a single measurement's.
    In their place come the means of what the weight draws share, and each measurement's cell.
    """
    resolved, is_listed = resolve(model), ragged_part(batch) is not None

    def shared(outputs: Output) -> MeasurementOutput | None:
        if not is_listed:
            return None
        own = outputs.measurements
        means = (part[0].mean(axis=0) for part in (own.weights, own.sigma, own.fault_chance))
        return MeasurementOutput(None, *means, None, None, own.cell[0, 0])  # type: ignore[call-arg]

    def keep(total: Any, outputs: Output, member: Array, done: Array) -> tuple[Any, Output]:
        if outputs.contributions is None:
            raise NoContributionsError(
                "this model gives no contributions, so it cannot be explained; return them as "
                "uajax.Output(logits, contributions=...)"
            )
        over_cases = jax.vmap(partial(_chosen, resolved.per_step), (2, 0), 2)
        by_case = outputs._replace(log_prob=None, measurements=None)
        chosen = over_cases(by_case, Batch(None, batch.y, batch.mask, batch.static))
        if outputs.measurements is not None:
            chosen = chosen._replace(measurements=_along(outputs.measurements, batch))
        if (new := shared(outputs)) is None:
            return None, chosen
        share = jnp.float32(jnp.minimum(each - done, plan.width)) / jnp.float32(each * members)
        total = jax.tree.map(lambda a, b: a + share * b if a.dtype != "int32" else b, total, new)
        return total, chosen._replace(contributions=None)

    members = count_members(ensemble)
    means, drawn = scan_draws(keep, shared, key, resolved, ensemble, batch, plan, each)
    return drawn, means


def _chosen(per_step: bool, outputs: Output, case: Batch) -> Output:
    """One case's terms [W, R, ...] for its last real step and along its direction."""
    terms = {name: getattr(outputs, name) for name in ("logits", "bias", "output_noise")}
    terms = {name: term for name, term in terms.items() if term is not None}
    if outputs.unmeasured is not None:
        terms["unmeasured"] = outputs.unmeasured[:, :1]
    if per_step:
        real = step_mask(case.mask, outputs.logits.shape[2:3])
        last = len(real) - 1 - jnp.argmax(real[::-1])
        terms = {name: term[:, :, last] for name, term in terms.items()}
    outputs = _completed(outputs._replace(**terms), case)
    names = (*terms, "bias", "output_noise", "contributions", "static_contributions")
    terms = {name: getattr(outputs, name) for name in names}
    if case.y is not None:
        terms = {
            name: term @ case.y ** (1 + (name == "unmeasured")) for name, term in terms.items()
        }
    return outputs._replace(**terms)


def _completed(outputs: Output, case: Batch) -> Output:
    """One prediction's terms [W, R, ...], with all that a model may leave out."""
    logits, cells = outputs.logits, outputs.contributions
    draws, classes = logits.shape[:2], logits.shape[2:]
    if cells.ndim <= logits.ndim or cells.shape[cells.ndim - len(classes) :] != classes:
        raise UajaxError(
            f"the contributions have shape {cells.shape[2:]}; give [steps, features], followed "
            f"by the logits' shape {classes}"
        )
    cells = cells[:, :, :, None] if cells.ndim == logits.ndim + 1 else cells
    cells = cells.sum(axis=range(4, cells.ndim - len(classes)))  # over a feature's channels
    steps = (*draws, cells.shape[2])
    real = step_mask(case.mask if np.shape(case.mask) == steps[2:] else None, steps[2:])
    cells = jnp.where(real.reshape(1, 1, -1, *[1] * (cells.ndim - 3)), cells, 0)
    statics = np.shape(case.static)[:1] or (0,)
    static, noise = outputs.static_contributions, outputs.output_noise
    static = jnp.zeros((*draws, *statics, *classes), cells.dtype) if static is None else static
    noise = jnp.zeros_like(logits) if noise is None else noise
    unknown = jnp.broadcast_to(jnp.where(real, jnp.nan, 0).astype(cells.dtype), steps)
    defaults = {
        "bias": logits - cells.sum(axis=(2, 3)) - static.sum(axis=2) - noise,
        "weights": unknown,
        "mu": unknown,
    }
    outputs = outputs._replace(**{k: v for k, v in defaults.items() if getattr(outputs, k) is None})
    sigma = jnp.zeros((*draws, 1), cells.dtype) if outputs.sigma is None else outputs.sigma
    return outputs._replace(
        contributions=cells,
        static_contributions=static,
        output_noise=noise,
        sigma=jnp.broadcast_to(sigma, steps) if sigma.shape[2] == 1 else sigma,
    )


def _along(own: MeasurementOutput, batch: Batch) -> MeasurementOutput:
    """The terms of measurements [W, R, ...], along their cases' directions."""
    ragged = ragged_part(batch)
    own = MeasurementOutput(
        ragged and own.contributions, None, None, None, own.measured, own.intercept, None
    )
    if batch.y is None:
        return own
    along = partial(jnp.einsum, "wrn...c,nc->wrn...")
    return own._replace(
        contributions=ragged and along(own.contributions, batch.y[ragged.flat()[0]]),
        measured=along(own.measured, batch.y),
        intercept=along(own.intercept, batch.y),
    )
