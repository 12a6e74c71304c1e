"""`explain`: the terms of the logit, summarised over Monte-Carlo samples."""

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
from uajax.errors import UajaxError
from uajax.inference.contract import resolve
from uajax.inference.draws import as_ensemble, cases_third, count_members, plan_draws, scan_draws
from uajax.inference.forms import as_model
from uajax.ops.attention import step_mask
from uajax.types import Batch, MeasurementOutput, Model, Output, TrainState


class NoContributionsError(UajaxError):
    """The model cannot be explained, which a report can do without."""


class Term(NamedTuple):
    """One quantity over the samples. Every field has cases first, but for `samples`.

    The three variances add up to that of the samples. Telling dropout from noise takes two noise
    draws, and telling it from the ensemble two weight draws for each member.

    Attributes:
        mean: the mean.
        low: the lower end of the central interval.
        high: its upper end.
        sign_share: the share of samples that have the mean's sign; 0 where the mean is 0.
        dropout_variance: the part of the variance that comes from dropout.
        noise_variance: the part from attention noise, and from the output noise of `ua+`.
        ensemble_variance: the part from differences between members.
        samples: [S, R, N, ...], when samples are asked for.
    """

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    sign_share: np.ndarray
    dropout_variance: np.ndarray
    noise_variance: np.ndarray
    ensemble_variance: np.ndarray
    samples: np.ndarray | None = None

    @property
    def sure(self) -> np.ndarray:
        """Where the interval leaves out zero."""
        return (self.low > 0) | (self.high < 0)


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
    term = partial(_term, members=members, level=level, keep=return_samples, nested=nested)

    def by_measurement(drawn: Output) -> MeasurementTerms:
        own = drawn.measurements
        means = (own.weights, own.sigma, own.fault_chance, drawn.unmeasured)
        weights, sigma, chance, unmeasured = jax.tree.map(lambda x: x.mean(axis=(1, 2)), means)
        each, measured, intercept = jax.tree.map(
            term, (own.contributions, own.measured, own.intercept)
        )
        return MeasurementTerms(each, weights, sigma, chance, measured, intercept, unmeasured)

    def summarise(drawn: Output) -> Explanation:
        return Explanation(
            contributions=term(drawn.contributions),
            features=term(drawn.contributions.sum(axis=3)),
            static=term(drawn.static_contributions),
            bias=term(drawn.bias),
            output_noise=term(drawn.output_noise),
            logit=term(drawn.logits),
            weights=term(drawn.weights),
            mu=drawn.mu.mean(axis=(1, 2)),
            sigma=drawn.sigma.mean(axis=(1, 2)),
            measurements=drawn.measurements and by_measurement(drawn),
        )

    if direction is not None:  # it travels with its case in place of the label
        direction = np.asarray(direction, np.float32)
        batch = batch._replace(y=np.broadcast_to(direction, (size(batch), direction.shape[-1])))
    kernel = tuned(explain_kernel, model=model, plan=plan)
    result = map_chunks(kernel, (key, ensemble, each), batch, chunk, then=summarise)
    if not return_samples:
        return result
    return jax.tree.map(
        lambda own: (
            own._replace(samples=cases_third(own.samples)) if isinstance(own, Term) else own
        ),
        result,
        is_leaf=lambda own: isinstance(own, Term),
    )


@partial(jax.jit, static_argnames=("model", "plan"))
@jax.default_matmul_precision("highest")  # in TF32 or bfloat16 the terms would miss the logit
def explain_kernel(
    key: Array, ensemble: TrainState, each: int | Array, batch: Batch, *, model: Model, plan: Plan
) -> Output:
    """Every sample's terms, [N, S, R, ...], along the directions in `batch.y` if there are any."""
    resolved = resolve(model)

    def keep(carry: None, outputs: Output, *_: Array) -> tuple[None, Output]:
        if outputs.contributions is None:
            raise NoContributionsError(
                "this model gives no contributions, so it cannot be explained; return them as "
                "uajax.Output(logits, contributions=...)"
            )
        over_cases = jax.vmap(partial(_chosen, resolved.per_step), (2, 0), 2)
        by_case = outputs._replace(log_prob=None, measurements=None)
        chosen = over_cases(by_case, Batch(None, batch.y, batch.mask, batch.static))
        if outputs.measurements is None:
            return carry, chosen
        return carry, chosen._replace(measurements=_along(outputs.measurements, batch))

    return scan_draws(keep, lambda _: None, key, resolved, ensemble, batch, plan, each)[1]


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
    if (ragged := ragged_part(batch)) is None:
        own = own._replace(contributions=None, weights=None, sigma=None, fault_chance=None)
    else:
        own = own._replace(
            weights=own.weights.mean(axis=1, keepdims=True),
            sigma=own.sigma[:, :1],
            fault_chance=own.fault_chance[:, :1],
        )
    if batch.y is None:
        return own
    along = partial(jnp.einsum, "wrn...c,nc->wrn...")
    return own._replace(
        contributions=ragged and along(own.contributions, batch.y[ragged.flat()[0]]),
        measured=along(own.measured, batch.y),
        intercept=along(own.intercept, batch.y),
    )


def _term(drawn: np.ndarray, *, members: int, level: float, keep: bool, nested: bool) -> Term:
    """Summarise samples [N, S, R, ...]."""
    cases, draws, noise_draws, *shape = drawn.shape
    flat = drawn.reshape(cases, draws * noise_draws, *shape)
    mean = flat.mean(axis=1)
    ordered = np.moveaxis(flat, 1, -1).copy()
    ordered.sort()
    last = draws * noise_draws - 1
    tail = int(last * (1 - level) / 2)  # rounded outwards
    agree = np.where(mean > 0, np.sum(ordered > 0, axis=-1), np.sum(ordered < 0, axis=-1))
    share = (agree * (mean != 0) / (last + 1)).astype(mean.dtype)
    grouped = drawn.reshape(cases, members, draws // members, noise_draws, *shape)
    low, high = ordered[..., tail].copy(), ordered[..., last - tail].copy()
    return Term(
        mean, low, high, share, *_split_variance(grouped, nested), samples=drawn if keep else None
    )


def _split_variance(
    nested: np.ndarray, own_noise: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The law of total variance on [N, members, weight draws, noise draws, ...].

    A mean of few draws still carries some of their variance, which would be booked to the level
    above. That leak is estimated as in a nested ANOVA and handed back.
    """
    draws, noise_draws = nested.shape[2:4]
    nested = nested - nested[:, :1, :1, :1]  # equal samples then give exactly 0
    per_draw = nested.mean(axis=3)
    noise = nested.var(axis=3).mean(axis=(1, 2))
    dropout = per_draw.var(axis=2).mean(axis=1)
    ensemble = per_draw.mean(axis=2).var(axis=1)
    if draws > 1:
        leak = np.minimum(ensemble, dropout / (draws - 1) * (1 - 1 / nested.shape[1]))
        ensemble, dropout = ensemble - leak, dropout + leak
    if noise_draws > 1 and own_noise:
        leak = np.minimum(dropout, noise / (noise_draws - 1))
        dropout, noise = dropout - leak, noise + leak
    return dropout, noise, ensemble
