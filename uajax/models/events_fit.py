"""Fitting `EventAttention` with no epochs.

1. Survey the variables, and pool every case into its context c.
2. Fit a linear model of c. Its prior says which entries matter.
3. Embed c so that two cases are near if they are alike in what matters, and choose prototypes.
4. Fit the readout of the embedding and the prototypes, with its Laplace posterior.

Each step is a sum over cases, so the same code runs under `jit` and `vmap`, and over shards.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from uajax._runtime.sums import Chunks, LabelRows, call
from uajax.likelihoods import Likelihood, is_real, widest_prior, with_exact_gradient
from uajax.models.context import Layout
from uajax.models.kinds import get_kind
from uajax.models.network import STRIDE, Network
from uajax.models.prototype_choice import choose_prototypes
from uajax.ops import codes, laplace, newton, pooling, prototypes
from uajax.ops.newton import Linear, Prior
from uajax.ops.readings import believed, static_columns
from uajax.ops.series import cleaned, mix
from uajax.ops.survey import survey
from uajax.types import Batch, Hyper, LeftOut

if TYPE_CHECKING:
    from uajax.models.events import EventAttention

MOST_POOLED = 80
_DIRECTIONS = 256
_TURNS = 4  # of the iteration that finds the main directions
_REACH = 2.0  # a prototype's, in mean squared lengths of the embedding
_FIRMNESS = 2.0
_LEAST_NOISE = 0.03  # of a real label, in the labels' standard deviations
_LINEAR_STEPS, _READOUT_STEPS = 5, 4


@dataclass(frozen=True)
class _LogLikelihood:
    """Of one row's logits [C], as `newton` takes it."""

    likelihood: Likelihood
    single: bool

    def __call__(self, logits: Array, at: Array, y: Array, known: Array) -> Array:
        terms = self.likelihood.log_prob(logits[0] if self.single else logits, y)
        return jnp.sum(terms, where=known)


def solve(
    model: "EventAttention",
    key: Array,
    cases: Chunks,
    likelihood: Likelihood,
    hyper: Hyper,
    params: PyTree,
    *,
    with_labels: bool,
) -> tuple[PyTree, LeftOut | None]:
    """`EventAttention.closed_form_fit`."""
    log_likelihood = _LogLikelihood(with_exact_gradient(likelihood), model.classes is None)
    about = {"model": model, "likelihood": likelihood}
    more_steps = 1 + ((model.classes or 1) > 1)  # logits that depend on each other settle slowly
    is_new = params is None
    params = _surveyed(model, cases) if is_new else params
    labels = cases.whole(_labels, model=model)
    bias, widest, least_noise = call(_base_rate, *labels, **about)

    of_codes = None
    if "codes" in params and with_labels:
        coded = cases.map(_coded, params, model=model)
        of_codes = codes.fit_codes(coded, log_likelihood, len(params["codes"]), bias)
    rows = cases.rows(_context_rows, params, of_codes and of_codes.weights, model=model)

    temper: Array | float = 1.0
    start = of_prior = None
    if is_new:
        layout = _network(model, params).layout
        moments = rows.total(_moments, layout=layout)
        centre, prior, start = call(_linear_prior, moments, bias, widest, layout=layout)
        contexts = rows.map(_linear_features, centre, layout=layout)
        steps = _LINEAR_STEPS * more_steps if with_labels else 1
        linear = newton.fit_linear(
            contexts, log_likelihood, prior, start, steps=steps, least_noise=least_noise
        )
        del contexts
        frame, start, of_prior = call(
            _embedding, linear, prior, params, centre, model=model, with_labels=with_labels
        )
        params, temper = params | {"frame": frame}, linear.temper
    rows = rows.map(_embedded, params, model=model)
    if is_new:
        width = min(_DIRECTIONS, layout.size)
        frame = frame | choose_prototypes(key, rows, width)
        params = params | {"frame": frame}

    rows = rows.map(_readout_features, params["frame"])
    prior, start = call(
        _readout_prior,
        params,
        start,
        bias,
        widest,
        hyper.penalty,
        of_codes is not None and np.ones(1),
        model=model,
    )
    if not with_labels:
        return call(_unfitted, params, prior, start), None
    steps = _READOUT_STEPS * more_steps + 2 * (not is_new)
    fit = newton.fit_linear(
        rows, log_likelihood, prior, start, steps=steps, temper=temper, least_noise=least_noise
    )
    left_out = rows.whole(_left_out, fit, of_prior, log_likelihood=log_likelihood)
    return call(_fitted, params, fit, prior.signs, of_codes), left_out._replace(loss=fit.loss)


def _network(model: "EventAttention", params: PyTree) -> Network:
    return Network(params, model.attention, model.per_step)


def _surveyed(model: "EventAttention", cases: Chunks) -> PyTree:
    variables = model.num_variables or 0
    pooled, heads = (
        min(variables, MOST_POOLED),
        1 if model.pooling == "mean" else len(pooling.HEADS),
    )
    first = tuple(number for number in model.rises + model.falls if number < variables)
    found = survey(cases, variables, pooled, causal=model.per_step, first=first)
    outputs, size = (
        model.classes or 1,
        Layout(pooled, heads, len(found.is_flag), model.per_step).size,
    )
    params = {
        "survey": found.as_params(),
        "heads": np.zeros((heads, 2), np.float32),
        "relevance": np.zeros(size, np.float32),
        "line": np.array([[1] * outputs, [0] * outputs], np.float32),
    }
    if pooled < variables:
        params["codes"] = np.zeros((variables, codes.FEATURES, outputs), np.float32)
    if get_kind(model.attention).sigma == "constant":
        params["sigma"] = np.zeros(variables, np.float32)
    return params


def _labels(batch: Batch, *, model: "EventAttention") -> tuple[Array, Array, Array]:
    """Each row's label, where that is known, and its weight."""
    y = batch.y if model.per_step else batch.y[:, None]
    known = jnp.isfinite(y) if batch.label_mask is None else batch.label_mask.reshape(y.shape) > 0
    if model.per_step:
        known &= jnp.isfinite(batch.times).reshape(*y.shape[:2], *[1] * (y.ndim - 2))
    weight = batch.weights[:, None] * known.reshape(*y.shape[:2], -1).any(axis=2)
    y = jnp.where(known & (weight > 0).reshape(*y.shape[:2], *[1] * (y.ndim - 2)), y, 0).astype(
        jnp.float32
    )
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), (y, known, weight))


def _base_rate(
    y: Array, known: Array, weight: Array, *, model: "EventAttention", likelihood: Likelihood
) -> tuple[Array, Array, Array | None]:
    """The logits that fit the labels from no input; of each, the prior variance to start from
    and the widest; and a real label's least noise."""
    weights = known * weight.reshape(-1, *[1] * (y.ndim - 1))
    bias = jnp.atleast_1d(likelihood.base_logits(y, weights, model.classes)).astype(jnp.float32)
    widest = jnp.broadcast_to(widest_prior(likelihood), bias.shape)
    unit = jnp.ones_like(bias).at[0].set(jnp.exp(2 * bias[1]) if is_real(likelihood) else 1)
    least_noise = _LEAST_NOISE**2 * unit[0] if is_real(likelihood) else None
    return bias, unit * jnp.stack([jnp.sqrt(widest), widest]), least_noise


def _tags(batch: Batch, params: PyTree) -> Array:
    """A hash of each case's content."""
    time, variable, value, real = cleaned(batch.x, batch.mask, len(params["survey"]["place"]))
    static = jax.vmap(static_columns, axis_size=len(real))(batch.static)
    of_static = jnp.sum(mix(jnp.nan_to_num(static)), axis=1, dtype=jnp.uint32)
    return of_static + jnp.sum(mix(time, variable, value), axis=1, where=real, dtype=jnp.uint32)


def _coded(batch: Batch, params: PyTree, *, model: "EventAttention") -> codes.CodedCases:
    network = _network(model, params)

    def one(given: Batch) -> codes.Codes:
        return network.codes(network.read(given))

    labels = _labels(batch, model=model)
    y, known, weight = (leaf.reshape(len(batch.y), -1, *leaf.shape[1:]) for leaf in labels)
    return codes.CodedCases(jax.vmap(one)(batch), y, known, weight, _fold(batch, params))


def _fold(batch: Batch, params: PyTree) -> Array:
    tags = _tags(batch, params) if batch.subjects is None else batch.subjects.astype(jnp.uint32)
    return mix(tags) % codes.FOLDS


def _context_rows(
    batch: Batch, params: PyTree, code_weights: Array | None, *, model: "EventAttention"
) -> LabelRows:
    """Each row's c. Its `extra` holds its σ, and the logits of its codes by the fit without it."""
    network = _network(model, params)

    @jax.jit  # vmap is quicker over a traced program than over Python
    def one(given: Batch, fold: Array) -> tuple[Array, dict[str, Array]]:
        case = network.read(given)
        terms = network.terms(case)
        c = network.context(terms.sums(believed(case.doubt.mu)), terms.ends, given)
        sigma = jnp.sum(case.doubt.sigma, where=case.series.real) / jnp.maximum(
            case.series.real.sum(), 1
        )
        extra = {"sigma": jnp.full(len(c), sigma), "codes": c[:, :0]}
        if code_weights is not None:
            logits = network.codes(case).logits(jax.lax.collapse(code_weights, 2), len(c))
            extra["codes"] = logits.reshape(len(c), *code_weights.shape[2:])[:, fold]
        return c, extra

    c, extra = jax.vmap(one)(batch, _fold(batch, params))
    number, step = jnp.indices(c.shape[:2], jnp.int32)
    ids = batch.ids.astype(jnp.int32)
    subject = (ids if batch.subjects is None else batch.subjects.astype(jnp.int32))[number]
    parts = (
        c,
        subject,
        mix(_tags(batch, params)[number], step),
        jnp.stack([ids[number], step], 2),
        extra,
    )
    x, *rest = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), parts)
    y, known, weight = _labels(batch, model=model)
    return LabelRows(jnp.where(weight[:, None] > 0, x, 0), y, known, weight, *rest)


def _moments(rows: LabelRows, *, layout: Layout) -> tuple[Array, Array, Array]:
    gates = layout.gates(rows.x)
    return rows.weight @ rows.x, rows.weight @ gates, rows.extra["codes"][0] * 0


def _linear_prior(
    moments: tuple[Array, Array, Array], bias: Array, widest: Array, *, layout: Layout
) -> tuple[Array, Prior, Array]:
    """c's centre; and a prior whose scale is a product over logit, input, head and part of φ."""
    total, known, of_codes = moments
    outputs, extra = len(bias), len(of_codes)
    inputs, kinds = (
        np.pad(
            numbers, [(0, 0)] * (numbers.ndim - 1) + [(1, extra)], constant_values=numbers.max() + 1
        )
        for numbers in (layout.inputs, layout.kinds)
    )
    logit = np.arange(outputs)[:, None]
    columns = [logit, inputs[None], *kinds[:, None]]
    if outputs > 1:
        columns.append(logit * (inputs.max() + 1) + inputs[None])
    groups, firmness = [], list[float]()
    for number, column in enumerate(columns):
        groups.append(np.broadcast_to(column + len(firmness), (outputs, len(inputs))))
        firmness += [(0.0, _FIRMNESS, _FIRMNESS, _FIRMNESS, _FIRMNESS)[number]] * (column.max() + 1)
    base = jnp.broadcast_to(widest[0, :, None] / (20 * layout.size), groups[0].shape)
    base = base.at[:, 1 + layout.size :].set(1)
    zeros = jnp.zeros_like(base)
    prior = Prior(
        base,
        jnp.asarray(np.stack(groups), "i4"),
        jnp.array(firmness, "f4"),
        widest[1],
        jnp.float32(1),
        zeros,
    )
    return total / jnp.maximum(known, 1e-30), prior, zeros.at[:, 0].set(bias)


def _linear_features(rows: LabelRows, centre: Array, *, layout: Layout) -> LabelRows:
    x = jax.vmap(lambda c: layout.mixed(layout.centred(c, centre)))(rows.x)
    return rows._replace(
        x=jnp.concatenate([jnp.ones_like(x[:, :1]), x, rows.extra["codes"]], axis=1)
    )


def _embedding(
    linear: Linear,
    prior: Prior,
    params: PyTree,
    centre: Array,
    *,
    model: "EventAttention",
    with_labels: bool,
) -> tuple[dict[str, Array], Array, Array]:
    """The main directions of c, each entry weighed by its prior in the linear model. Also
    the weights that give about that model's logits from a constant and them, and a root of their
    covariance from how unsure that prior is."""
    layout = _network(model, params).layout
    of_context = slice(1, 1 + layout.size)
    spread = jnp.mean(
        linear.curvature[:, of_context, of_context] / (linear.curvature[:, :1, :1] + 1e-30), axis=0
    )
    # The logits count alike, whatever their unit.
    precision = linear.curvature[:, 0, 0] / (linear.curvature[:, 0, 0].sum() + 1e-30)
    weights = linear.weights[:, of_context] * with_labels
    scale = jnp.sqrt(precision @ linear.variance[:, of_context])
    member = (layout.inputs[:, None] == np.arange(layout.inputs.max() + 1)).astype(np.float32)
    unmeasured = jnp.einsum(
        "cd,de,ce,dp->pc", weights, spread * (member @ member.T), weights, member
    )

    held = _held_inputs(model, params)
    is_free = ~(
        (layout.inputs[:, None] == held).any(axis=1) & (layout.gates(jnp.zeros(layout.size)) == 0)
    )
    scale = scale[:, None] * is_free[:, None]

    total = jnp.sum(scale[:, 0] ** 2 * jnp.diag(spread)) + 1e-30

    def turn(_: Array, basis: Array) -> Array:
        # With few cases most directions have no spread, and then rounding must not choose them.
        return jnp.linalg.qr(scale * (spread @ (scale * basis)) + 1e-5 * total * basis)[0]

    shape = layout.size, min(_DIRECTIONS, layout.size)
    guess = np.random.default_rng(0).standard_normal(shape, np.float32)
    embedding = scale * jax.lax.fori_loop(0, _TURNS, turn, guess)
    embedding *= jax.lax.rsqrt(_REACH * jnp.sum(embedding * (spread @ embedding)) + 1e-30)
    square = embedding.T @ spread @ embedding + 1e-5 * jnp.eye(shape[1], dtype=jnp.float32)
    factor = jax.scipy.linalg.cho_factor(square, lower=True)
    arrays = linear.weights, linear.root, linear.variance, prior.groups
    of_prior = laplace.root_of_factors(*arrays, prior.firmness / linear.factors)
    lines = jnp.concatenate([linear.weights[..., None] * with_labels, of_prior], axis=2)
    onto = jax.scipy.linalg.cho_solve(factor, embedding.T @ spread) * is_free
    rho = onto @ lines[:, of_context]
    embedding = jnp.concatenate([layout.mixed(embedding, back=True), layout.rising(held)], axis=1)
    frame = {
        "centre": centre,
        "embedding": embedding,
        "unmeasured": unmeasured[: layout.pooled],
    }
    alike = jnp.concatenate([linear.weights[:, :1], rho[..., 0]], axis=1)
    return frame, alike, jnp.concatenate([of_prior[:, :1], rho[..., 1:]], axis=1)


def _held_inputs(model: "EventAttention", params: PyTree) -> Array:
    """The inputs of c whose effect only rises or only falls."""
    place, statics = params["survey"]["place"], len(params["survey"]["is_flag"])
    places = jnp.concatenate(
        [place.astype(jnp.int32), len(params["survey"]["pooled"]) + jnp.arange(statics, dtype="i4")]
    )
    return places[np.array(model.rises + model.falls, np.int32)]


def _embedded(rows: LabelRows, params: PyTree, *, model: "EventAttention") -> LabelRows:
    network = _network(model, params)
    unmeasured = network.unmeasured(rows.x).sum(axis=1)
    return rows._replace(x=network.embed(rows.x), extra=rows.extra | {"unmeasured": unmeasured})


def _readout_features(rows: LabelRows, frame: dict[str, Array]) -> LabelRows:
    centres = frame["prototypes"]
    near = prototypes.similarities(rows.x[:, : centres.shape[1]], centres) @ frame["whitening"]
    parts = [jnp.ones_like(near[:, :1]), rows.extra["codes"], rows.x, near]
    residual = prototypes.residual(near, centres, frame["whitening"])
    return rows._replace(
        x=jnp.concatenate(parts, axis=1), extra=rows.extra | {"residual": residual}
    )


def _readout_prior(
    params: PyTree,
    linear: Array | None,
    bias: Array,
    widest: Array,
    penalty: Array,
    has_codes: Array | bool,
    *,
    model: "EventAttention",
) -> tuple[Prior, Array]:
    """Each logit has a scale for the codes, the embedding, the held inputs and the prototypes."""
    (count, width), outputs = params["frame"]["prototypes"].shape, len(bias)
    held = params["frame"]["embedding"].shape[1] - width
    extra = outputs * np.ndim(has_codes)
    block = np.repeat([0, 0, 1, 2, 3], [1, extra, width, held, count])
    groups = (4 * np.arange(outputs)[:, None] + block).astype(np.int32)[None]
    base = jnp.where(
        block == 0,
        1,
        widest[0, :, None] * np.array([0, 0.05, 0.001, 0.03], "f4")[block],
    )
    base = base.at[:, 1 : 1 + extra].multiply(np.eye(outputs, extra, dtype="f4"))
    signs = np.zeros(base.shape, np.float32)
    if model.rises or model.falls:
        wanted = np.repeat([1, -1], [len(model.rises), len(model.falls)])
        signs[0, block == 2] = np.repeat(wanted, held // len(wanted))
    firmness = jnp.array([100, 0.5, 1, 0.5] * outputs, "f4")
    start = jnp.zeros_like(base).at[:, 0].set(bias if linear is None else linear[:, 0])
    if linear is not None:
        start = start.at[:, block == 1].set(linear[:, 1:])
    return Prior(base, groups, firmness, widest[1], jnp.float32(penalty), jnp.asarray(signs)), start


def _left_out(
    rows: LabelRows, fit: Linear, of_prior: Array | None, *, log_likelihood: _LogLikelihood
) -> LeftOut:
    """A subject's labels also shaped the embedding, so the step back undoes that too."""
    shaped = jnp.zeros((*fit.weights.shape, 0), fit.root.dtype)
    if of_prior is not None:
        features = np.r_[0, rows.extra["codes"].shape[1] + np.arange(1, of_prior.shape[1])]
        shaped = jnp.zeros_like(shaped, shape=(*fit.weights.shape, of_prior.shape[2]))
        shaped = shaped.at[:, features].set(of_prior)
    logits, variance = newton.left_out(rows, fit, shaped, log_likelihood=log_likelihood)
    at = jax.vmap(log_likelihood)(logits, logits, rows.y, rows.known)
    residual = rows.extra["residual"][:, None] * fit.variance[:, -1]
    extra = rows.extra["unmeasured"], residual, rows.extra["sigma"]
    return LeftOut(rows.place, rows.weight, logits, variance, *extra, at, None)


def _unfitted(params: PyTree, prior: Prior, start: Array) -> PyTree:
    frame = {"scale": jnp.sqrt(prior.base.at[:, 0].set(1)).T, "temper": jnp.float32(1)}
    if "codes" in params:
        frame["code_scale"] = jnp.ones_like(params["codes"])
    return params | {
        "frame": params["frame"] | frame,
        "readout": start.T / (STRIDE * frame["scale"]),
    }


def _fitted(params: PyTree, fit: Linear, signs: Array, of_codes: codes.CodeFit | None) -> PyTree:
    """In the units of the prior. The weight of the codes' logits goes into their own weights."""
    outputs, width = fit.weights.shape
    kept = np.r_[0, 1 + outputs * (of_codes is not None) : width]
    weights = jnp.where(signs * fit.weights < 0, 0, fit.weights)[:, kept]
    scale = jnp.sqrt(fit.variance.at[:, 0].set(1))[:, kept]
    unit = STRIDE * jnp.maximum(scale, 1e-20)
    posterior = {"root": fit.root[:, kept][..., kept] / unit[..., None]}
    frame = params["frame"] | {"scale": scale.T, "temper": fit.temper}
    if of_codes is not None:
        prior = STRIDE * jnp.sqrt(of_codes.variance[:-1, :, -1])
        frame["code_scale"] = prior * jnp.diag(fit.weights[:, 1:])
        params = params | {"codes": of_codes.weights[:-1, :, -1] / prior}
        posterior["codes"] = of_codes.spread[:-1, :, -1] / prior
    return params | {"frame": frame, "readout": (weights / unit).T, "posterior": posterior}
