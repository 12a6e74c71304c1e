"""`explain`: the terms of the logit, summarised over Monte-Carlo samples."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from uajax._runtime.batching import (
    concatenate,
    has_measurements,
    inputs_only,
    real_slots,
    real_steps,
    size,
    take,
)
from uajax._runtime.buckets import map_buckets
from uajax._runtime.chunks import map_chunks, prediction_chunk
from uajax._runtime.compiling import tuned
from uajax._runtime.devices import put
from uajax._runtime.planning import Plan
from uajax.core.contract import resolve
from uajax.core.draws import (
    after_encoding,
    as_ensemble,
    cases_third,
    count_members,
    of_member,
    plan_draws,
    scan_draws,
)
from uajax.core.forms import as_model
from uajax.core.posteriors import Dropout
from uajax.core.sampling import as_model_takes, draw_batch
from uajax.core.summaries import Term, summarise, summarise_gaussian
from uajax.errors import UajaxError
from uajax.ops.attention import step_mask
from uajax.types import Batch, MeasurementOutput, Model, Output, TrainState


class NoContributionsError(UajaxError):
    """The model cannot be explained, which a report can do without."""


class MeasurementTerms(NamedTuple):
    """What attention over measurements adds to an `Explanation`.

    The M measurements are listed case after case. For an array of inputs, whose cells are single
    measurements already, the first five fields are None.

    Attributes:
        contributions: [M]; their sums by step and variable are `Explanation.contributions`.
        weights: [M], the attention within a variable, averaged over heads and samples.
        sigma: [M].
        fault_chance: [M], the chance that a measurement is a fault.
        trust: [M], how far it is believed, from 0 to 1.
        measured: [N, F], the term of whether, how often and how lately a variable was measured.
        intercept: [N], `Explanation.bias` less the sum of `measured`.
        unmeasured: [N, F], the variance in the logit from what was not measured of a variable.
    """

    contributions: Any
    weights: Any
    sigma: Any
    fault_chance: Any
    trust: Any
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
    by_reading: bool = True,
    batch_size: int | None = None,
) -> Explanation:
    """Split each case's logit into its inputs' shares, with the draws that `predict` makes.

    The results are gathered on the host, so this cannot be called inside `jit`. Under the default
    model's Laplace posterior a term is normal, so its mean is exact and a third of the `samples`
    serve for its spread, unless they are to be returned.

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
        return_samples: also give each term in every sample.
        groups: a group's number for each variable, and then for each static input.
        by_reading: if False, the default model gives no terms of single measurements, and its
            contributions have one step. That is several times as fast.
        batch_size: see `predict`.
    """
    if not 0 < level < 1:
        raise UajaxError(f"the level is {level}; give a share between 0 and 1, such as 0.9")
    model, ensemble, batch = as_model(model), as_ensemble(state), inputs_only(batch)
    resolved, is_listed = resolve(model), has_measurements(batch)
    batch = as_model_takes(resolved, batch)
    plan, each, chunk = plan_draws(
        model, ensemble, batch, samples, noise_samples, batch_size or 64, fixed=True
    )
    if direction is not None:  # it travels with its case in place of the label
        direction = np.asarray(direction, np.float32)
        batch = batch._replace(y=np.broadcast_to(direction, (size(batch), direction.shape[-1])))
    grouping = None if groups is None else tuple(np.asarray(groups).tolist())
    members = count_members(ensemble)
    is_gaussian = getattr(resolved.weight_posterior, "mirrored", False) and members == 1
    if is_gaussian := is_gaussian and not return_samples:
        options = {"draws": max(int(each) // 3, 2), "noise_samples": noise_samples, "level": level}
        chunk = batch_size or min(8 * chunk, 64)  # it makes about a tenth of the plan's draws
        kernel = tuned(gaussian_kernel, brief=True, model=model, groups=grouping, **options)
    else:
        kernel = tuned(
            explain_kernel,
            brief=bool(resolved.encode_once),
            model=model,
            plan=plan,
            groups=grouping,
        )
    if resolved.encode_once and not by_reading:
        kernel = after_encoding(kernel, model)
    nested = not resolved.shared_draws
    term = partial(summarise, members=members, level=level, keep=return_samples, nested=nested)

    def summary(found: Terms) -> Terms:
        return (
            found
            if is_gaussian
            else _summarised(found, term, lambda values: values.mean(axis=(0, 1)))
        )

    if has_measurements(batch):
        found = _by_length(partial(kernel, *put((key, ensemble, each))), summary, batch, chunk)
    else:
        chunk = min(chunk, prediction_chunk(size(batch)))
        found = map_chunks(kernel, (key, ensemble, each), batch, chunk, then=summary)
    return _explanation(found, is_listed=is_listed)


# An explanation's fields by name. Those of `MeasurementTerms` begin with "measurements."; and those
# that have a row for each slot, with "slots.".
Terms = dict[str, Any]
_MEANS = {"mu", "sigma", "measurements.unmeasured"}
_MEANS |= {f"slots.{name}" for name in ("weights", "sigma", "fault_chance", "trust")}


def _summarised(
    found: Terms, term: Callable[..., Term], mean: Callable[..., Any], *more: Terms
) -> Terms:
    return {
        name: mean(values) if name in _MEANS else term(values, *(other[name] for other in more))
        for name, values in found.items()
    }


def _by_length(
    kernel: Callable[[Batch], Terms], summary: Callable[[Terms], Terms], batch: Batch, most: int
) -> Terms:
    """For `Measurements`. What has a row for each slot becomes a list of the real ones."""

    def listed(found: Terms, chunk: Batch, cases: slice) -> tuple[Terms, Terms, np.ndarray]:
        found, real = take(summary(found), cases), real_slots(take(chunk, cases))
        of_slots = {name: found.pop(name) for name in list(found) if name.startswith("slots.")}
        return (
            found,
            {name: _at(values, real) for name, values in of_slots.items()},
            real.sum(axis=1),
        )

    parts = map_buckets(kernel, batch, most, listed, per_step=False, traced=False)
    cases, (of_cases, of_slots, counts) = concatenate(parts)
    order = np.argsort(cases)
    starts = (np.cumsum(counts) - counts)[order] - (np.cumsum(counts[order]) - counts[order])
    places = np.repeat(starts, counts[order]) + np.arange(counts.sum())
    return take(of_cases, order) | take(of_slots, places)


def _at(values: Term | np.ndarray, real: np.ndarray) -> Term | np.ndarray:
    """The real slots of [N, slots, ...], and of samples [N, S, R, slots, ...]."""
    if isinstance(values, Term) and values.samples is not None:
        values = values._replace(samples=np.moveaxis(values.samples, 3, 1))
    return take(values, real)


def _explanation(found: Terms, *, is_listed: bool) -> Explanation:
    """With samples in their documented order."""
    named: dict[str, Terms] = {"": {}, "measurements": {}, "slots": {}}
    for name, values in found.items():
        if isinstance(values, Term) and values.samples is not None:
            values = values._replace(samples=cases_third(values.samples))
        kind, _, field = name.rpartition(".")
        named[kind][field] = values
    measurements = None
    if named["measurements"]:
        of_slots: Terms = dict.fromkeys(MeasurementTerms._fields[:_OF_SLOTS])
        of_slots |= named["slots"] if is_listed else {}
        measurements = MeasurementTerms(**of_slots, **named["measurements"])
    return Explanation(**named[""], measurements=measurements)


@partial(jax.jit, static_argnames=("model", "plan", "groups"))
@jax.default_matmul_precision("highest")  # in TF32 or bfloat16 the terms would miss the logit
def explain_kernel(
    key: Array,
    ensemble: TrainState,
    each: int | Array,
    batch: Batch,
    *,
    model: Model,
    plan: Plan,
    groups: tuple[int, ...] | None = None,
) -> Terms:
    """Every sample's terms, [S, R, N, ...], along the directions in `batch.y` if there are any."""
    resolved = resolve(model)

    def keep(_: None, outputs: Output, member: Array, done: Array) -> tuple[None, Terms]:
        return None, _terms(outputs, batch, groups, per_step=resolved.per_step)

    return scan_draws(keep, lambda _: None, key, resolved, ensemble, batch, plan, each)[1]


@jax.default_matmul_precision("highest")
def gaussian_kernel(
    key: Array,
    ensemble: TrainState,
    each: int | Array,
    batch: Batch,
    *,
    model: Model,
    draws: int,
    noise_samples: int,
    level: float,
    groups: tuple[int, ...] | None,
) -> Terms:
    """The summaries of terms that are linear in Gaussian weights."""
    resolved, (params, _, _, hyper) = resolve(model), take(ensemble, 0)
    cases, hyper = of_member(batch, 0), resolved.prediction_rates(hyper)
    draw = partial(draw_batch, key, resolved, params, cases, hyper)
    at_mean, drawn = (
        _terms(outputs, batch, groups, per_step=resolved.per_step)
        for outputs in (
            draw(jnp.arange(1), noise_samples, Dropout()),
            draw(2 * jnp.arange(draws), 1),
        )
    )

    def term(at_mean: Array, drawn: Array) -> Term:
        return summarise_gaussian(at_mean[0], drawn[:, 0], level)

    return _summarised(at_mean, term, lambda values: values.mean(axis=(0, 1)), drawn)


def _terms(
    outputs: Output, batch: Batch, groups: tuple[int, ...] | None, *, per_step: bool
) -> Terms:
    """From outputs [W, R, N, ...]."""
    if outputs.contributions is None:
        raise NoContributionsError(
            "this model gives no contributions, so it cannot be explained; return them as "
            "uajax.Output(logits, contributions=...)"
        )
    outputs = outputs._replace(log_prob=None, unmeasured=None, doubts_reversed=None, residual=None)
    cases = Batch(None, batch.y, real_steps(batch), batch.static)
    outputs = jax.vmap(partial(_chosen, per_step), (2, 0), 2)(outputs, cases)
    found = {name: getattr(outputs, name) for name in _AS_THEY_ARE}
    found |= {"static": outputs.static_contributions, "logit": outputs.logits}
    found["features"] = of_variables = outputs.contributions.sum(axis=3)
    if (measurements := outputs.measurements) is not None:
        for number, (name, term) in enumerate(measurements._asdict().items()):
            if term is not None:
                found[f"{'slots' if number < _OF_SLOTS else 'measurements'}.{name}"] = term
        of_variables += measurements.measured
    if groups is not None:
        inputs = jnp.concatenate([of_variables, outputs.static_contributions], axis=3)
        if inputs.shape[3] != len(groups):
            raise NoContributionsError(
                f"the model's contributions are of {inputs.shape[3]} inputs, and the groups of "
                f"{len(groups)}"
            )
        sums = jax.ops.segment_sum(jnp.moveaxis(inputs, 3, 0), np.array(groups), max(groups) + 1)
        found["groups"] = jnp.moveaxis(sums, 0, 3)
    return found


_AS_THEY_ARE = ("contributions", "bias", "output_noise", "weights", "mu", "sigma")
_OF_SLOTS = MeasurementOutput._fields.index("measured")


def _chosen(per_step: bool, outputs: Output, case: Batch) -> Output:
    """One case's terms [W, R, ...] for its last real step and along its direction."""
    terms = {name: getattr(outputs, name) for name in ("logits", "bias", "output_noise")}
    terms = {name: term for name, term in terms.items() if term is not None}
    if per_step:
        real = step_mask(case.mask, outputs.logits.shape[2:3])
        last = len(real) - 1 - jnp.argmax(real[::-1])
        terms = {name: term[:, :, last] for name, term in terms.items()}
    outputs = _completed(outputs._replace(**terms), case)
    if case.y is None:
        return outputs

    def along(terms: Any, *names: str) -> Any:
        chosen = {name: getattr(terms, name) for name in names}
        return terms._replace(**jax.tree.map(lambda term: term @ case.y, chosen))

    if (measurements := outputs.measurements) is not None:
        measurements = along(measurements, "contributions", "measured", "intercept")
        outputs = outputs._replace(
            measurements=measurements._replace(unmeasured=measurements.unmeasured @ case.y**2)
        )
    return along(outputs, "logits", "bias", "output_noise", "contributions", "static_contributions")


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
