"""The default model: attention over each variable's own readings, with exact contributions."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree
from numpy.typing import ArrayLike

from uajax._runtime.arithmetic import exactly, softplus
from uajax._runtime.sums import Chunks
from uajax.errors import UajaxError
from uajax.likelihoods import Likelihood
from uajax.models.context import Layout, context
from uajax.models.kinds import get_kind
from uajax.ops import codes, doubt, dropout, pooling, prototypes
from uajax.ops.doubt import Doubt
from uajax.ops.laplace import mirrored_normal
from uajax.ops.pooling import Readings, Terms
from uajax.ops.readings import Survey, Trust, believed, read
from uajax.ops.series import Series, pick
from uajax.types import Batch, Hyper, Keys, LeftOut, MeasurementOutput, Output

MOST_POOLED = 80
# Trained parameters are in units of so many prior standard deviations, so that Adam's usual
# learning rates move them by a fitting amount.
STRIDE = 5.0
_HEAD_PRIOR = np.array([1.5, 5.0], np.float32)  # of a and b, around `pooling.HEADS`
_RELEVANCE_PRIOR = 0.3  # of the log of what an entry of c is multiplied by
_TRAINED = ("heads", "relevance", "readout", "codes")
_MEAN_TRUST = 4.0  # μ under `independent` attention


class Case(NamedTuple):
    """One case as the model reads it."""

    series: Series
    readings: Readings
    doubt: Doubt
    static: Array | None
    ends: Float[Array, " T"] | None
    step: Int[Array, " M"]  # that each reading is summed in; T for none

    @property
    def steps(self) -> int:
        """T."""
        return 1 if self.ends is None else self.ends.shape[0]


@dataclass(frozen=True)
class Laplace:
    """The Gaussian posterior of the readout. Nothing else differs between its draws."""

    spans_cohorts = True
    mirrored = True
    shared_draws = 60

    def check_fitted(self, params: PyTree) -> None:
        """Refuse to predict from a posterior that is not there."""
        if "posterior" not in params:
            raise UajaxError(
                "this model's posterior was never fitted, so it has no intervals; use uajax.fit, "
                "or after init and train_step uajax.laplace(key, model, state, batch)"
            )

    def sample(self, key: Array, number: Array, params: PyTree) -> PyTree:
        if "posterior" not in params:
            return params
        own, drawn = jax.lax.stop_gradient(params["posterior"]), {}
        epsilon = mirrored_normal(key, number, params["readout"].shape)
        drawn["readout"] = params["readout"] + jnp.einsum("cfg,gc->fc", own["root"], epsilon)
        if "codes" in params:
            epsilon = mirrored_normal(jax.random.fold_in(key, 2**31), number, own["codes"].shape)
            drawn["codes"] = params["codes"] + own["codes"] * epsilon
        return params | drawn


@dataclass(frozen=True)
class Point:
    """The readout as it was fitted."""

    shared_draws = 60

    def sample(self, key: Array, number: Array, params: PyTree) -> PyTree:
        return params


@dataclass(frozen=True)
class EventAttention:
    """Heads pool each variable's readings into a context c, and attention over prototypes reads
    that out. It is a pure function of (params, keys, case, hyper), which `fit` fits in closed form.

    `Batch.x` is `Measurements` of raw values, or an array [N, T, F] with NaN where there is none.
    `Batch.static` holds raw numbers and indicators, with NaN where unknown.

    Attributes:
        attention: `ua`, `ua+`, `independent`, `deterministic` or `mc-dropout`.
        classes: None for one logit, or the number of logits.
        per_step: whether there are logits at each of `Batch.times`, which use nothing later. The
            contributions are then those to the last.
        posterior: "laplace" draws the readout from its Laplace posterior. With "dropout" or
            "ensemble" only the dropout rate or the members spread it.
        pooling: six "fixed" heads, the same heads "learnt" by gradient steps, or one plain "mean".
        num_variables: F, which an array tells by itself.
        static_inputs: for each column of `Batch.static`, the input whose contribution it adds to;
            by default each has its own.
        rises: the inputs whose values can only raise the first logit. Variables are numbered from
            0, and the columns of `Batch.static` after them.
        falls: likewise those that can only lower it.
    """

    attention: str = "ua"
    classes: int | None = None
    per_step: bool = False
    posterior: str = "laplace"
    pooling: str = "fixed"
    num_variables: int | None = None
    static_inputs: tuple[int, ...] = ()
    rises: tuple[int, ...] = ()
    falls: tuple[int, ...] = ()

    fixed_params = ("survey", "frame", "posterior", "line")
    _has_terms = True

    def __post_init__(self) -> None:
        if get_kind(self.attention).discrete:
            raise UajaxError(
                f"{self.attention} attention is for retain and transformer; use another"
            )
        if self.posterior not in ("laplace", "dropout", "ensemble"):
            raise UajaxError(f"posterior is {self.posterior!r}; use laplace, dropout or ensemble")
        if self.pooling not in ("fixed", "learnt", "mean"):
            raise UajaxError(f"pooling is {self.pooling!r}; choose one of fixed, learnt, mean")
        for name in ("static_inputs", "rises", "falls"):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    def __call__(
        self, params: PyTree, keys: Keys, case: Batch, hyper: Hyper | None = None
    ) -> Output:
        if hyper is None:
            raise UajaxError(
                "EventAttention is a whole model, and takes its parameters first; inside a Flax "
                "module use uajax.layers.linen.EventPooling or uajax.layers.nnx.EventPooling"
            )
        return exactly(self._output)(jax.tree.map(jnp.asarray, params), keys, case, hyper)

    def _output(self, params: PyTree, keys: Keys, given: Batch, hyper: Hyper) -> Output:
        fixed = {name: params[name] for name in self.fixed_params if name in params}
        params = params | jax.lax.stop_gradient(fixed)
        frame, (slope, shift), case = params["frame"], params["line"], self.read(params, given)
        weights = self.weights(params) * slope
        if self._drops_out:
            weights = weights.at[1:].set(dropout(keys.dropout, weights[1:], hyper.dropout))
        weights = weights.at[0].add(shift)
        of_codes = slope * frame["code_scale"] * params["codes"] if "codes" in params else None

        terms, scale = self.terms(params, case), jnp.float32(hyper.noise_scale)
        of_all = case.series.error is not None or "sigma" in params

        def draw(key: Array | None) -> tuple[Array, Array, Trust]:
            trust = Trust.draw(key, case.series, case.doubt, scale, of_all=of_all)
            c = self.context(params, case, terms, trust.sums(terms))
            logits = self.read_out(params, c, weights)
            if of_codes is not None:
                logits += self.codes(params, case).logits(of_codes, c.shape[0])
            return logits, c, trust

        # The attention is drawn, pooled and read out. The rest only splits this logit.
        logits, c, trust = draw(keys.noise)
        unmeasured = jax.vmap(self.unmeasured, (None, 0))(params, c).sum(axis=1) * slope**2
        noise = jnp.zeros_like(logits)
        if get_kind(self.attention).output_noise:
            epsilon = jax.random.normal(jax.random.fold_in(keys.noise, 1), slope.shape, "float32")
            noise = jnp.float32(hyper.noise_scale) * jnp.sqrt(unmeasured) * epsilon
        of_steps = {
            "logits": logits + noise,
            "output_noise": noise,
            "unmeasured": unmeasured,
            "without_doubted": draw(None)[0],
        }
        mu, sigma = (step_means(case.step, case.steps, own) for own in case.doubt[1:])
        output = Output(None, mu=mu, sigma=sigma if get_kind(self.attention).sigma else None)
        if self._has_terms:
            output = self._with_terms(output, params, case, trust, weights, of_codes)
            of_steps["bias"] = jnp.broadcast_to(output.bias, logits.shape)
            output = output if self.classes else first_logit(output)
        chosen = slice(None) if self.per_step else 0, slice(None) if self.classes else 0
        return output._replace(**{name: own[chosen] for name, own in of_steps.items()})

    # The steps of a call, which fitting takes too.

    def layout(self, params: PyTree) -> Layout:
        """That of the context."""
        pooled, statics = (len(params["survey"][name]) for name in ("pooled", "is_flag"))
        return Layout(pooled, len(params["heads"]), statics, self.per_step)

    def read(self, params: PyTree, case: Batch) -> Case:
        """Its readings in order, with their normal scores, and μ and σ by the kind of attention."""
        if self.per_step and case.times is None:
            raise UajaxError("a prediction at each step needs the steps' times, as Batch.times")
        if self.num_variables not in (None, len(params["survey"]["place"])):
            raise UajaxError("the parameters are of another number of variables than the model")
        if (statics := np.prod(np.shape(case.static)) * (case.static is not None)) != (
            wanted := self.layout(params).statics
        ):
            raise UajaxError(f"the model was fitted to {wanted} static inputs, and got {statics:g}")
        own, readings, doubted = read(
            Survey.of_params(params["survey"]), case, causal=self.per_step
        )
        zeros = jnp.zeros_like(doubted.mu)
        if (source := get_kind(self.attention).sigma) is None:
            doubted = Doubt(zeros, zeros + doubt.SURE, zeros)
        elif source == "constant":
            doubted = Doubt(zeros, zeros + _MEAN_TRUST, softplus(params["sigma"])[own.variable])
        ends = None if case.times is None else jnp.asarray(case.times, jnp.float32)
        steps = 1 if ends is None else ends.shape[0]
        step = readings.step if self.per_step else jnp.minimum(readings.step, steps - 1)
        readings = readings._replace(step=step * int(self.per_step))
        return Case(own, readings, doubted, case.static, ends, jnp.where(own.real, step, steps))

    def _heads(self, params: PyTree) -> Float[Array, "H 2"]:
        return pooling.HEADS[: len(params["heads"])] + STRIDE * _HEAD_PRIOR * params["heads"]

    def terms(self, params: PyTree, case: Case) -> Terms:
        """What is pooled of each reading."""
        steps = case.steps if self.per_step else 1
        return pooling.terms(self._heads(params), case.readings, steps, self.layout(params).pooled)

    def context(
        self, params: PyTree, case: Case, terms: Terms, sums: Float[Array, "T P W"]
    ) -> Float[Array, "T D"]:
        """c, not yet centred, from the sums within each step."""
        survey, ends, now = Survey.of_params(params["survey"]), terms.ends, jnp.ones(1, jnp.float32)
        if self.per_step:
            assert case.ends is not None
            sums, ends = pooling.so_far(self._heads(params), sums, ends)
            now = survey.share_of_window(jnp.nan_to_num(case.ends))
        summary = pooling.summarise(sums, ends, now)
        return context(
            self.layout(params), survey, summary, case.static, case.ends if self.per_step else None
        )

    def codes(self, params: PyTree, case: Case) -> codes.Codes:
        """The readings of the variables that are not pooled."""
        own, readings = case.series, case.readings
        used = own.real & (readings.place >= self.layout(params).pooled)
        score = readings.score * believed(case.doubt.mu)
        return codes.Codes(
            own.variable, readings.step, codes.features(own, score, used, causal=self.per_step)
        )

    def weights(self, params: PyTree) -> Float[Array, "F C"]:
        """Those of the features: a constant, the embedding, and the whitened prototypes."""
        return STRIDE * params["frame"]["scale"] * params["readout"]

    def embed(self, params: PyTree, c: Float[Array, "T D"]) -> Float[Array, "T K"]:
        """e. Prototypes see as many of its first entries as they have."""
        frame = params["frame"]
        centred = jax.vmap(self.layout(params).centred, (0, None))(c, frame["centre"])
        return (centred * self._relevance(params)) @ frame["embedding"]

    def _relevance(self, params: PyTree) -> Float[Array, " D"]:
        return jnp.exp(STRIDE * _RELEVANCE_PRIOR * params["relevance"])

    def read_out(self, params: PyTree, c: Float[Array, "T D"], weights: Array) -> Array:
        """logit = b + ρᵀe + Σ_m β_m k_m(e)."""
        e, centres = self.embed(params, c), params["frame"]["prototypes"]
        bias, rho, beta = self._unpacked(params, weights)
        return bias + e @ rho + prototypes.similarities(e[:, : centres.shape[1]], centres) @ beta

    def _unpacked(self, params: PyTree, weights: Array) -> tuple[Array, Array, Array]:
        whitening = params["frame"]["whitening"]
        return weights[0], weights[1 : -len(whitening)], whitening @ weights[-len(whitening) :]

    def unmeasured(self, params: PyTree, c: Float[Array, " D"]) -> Float[Array, "P C"]:
        """The variance that each variable's missing readings leave in the logit: that of its term
        among the training cases, over √(1 + n). The n readings of a series are not independent."""
        log_count = self.layout(params).parts(c)[0][:, pooling.COUNT, None]
        return params["frame"]["unmeasured"] * jnp.exp(-log_count / 2)

    def _with_terms(
        self,
        output: Output,
        params: PyTree,
        case: Case,
        trust: Trust,
        weights: Array,
        of_codes: Array | None,
    ) -> Output:
        """logit = b + gᵀc at the last step, by its sources."""
        layout, frame, own, step, steps = (
            self.layout(params),
            params["frame"],
            case.series,
            case.step,
            case.steps,
        )
        if self.per_step:  # all that was known at the last step, as one step
            assert case.ends is not None
            last = steps - 1 - jnp.argmax(jnp.isfinite(case.ends[::-1]))
            readings = case.readings._replace(step=(step > last).astype(jnp.int32))
            case = case._replace(readings=readings, ends=case.ends[last][None])
        terms = self.terms(params, case)
        sums = trust.sums(terms)
        (c,) = self.context(params, case, terms, sums)
        e, centres = self.embed(params, c[None])[0], frame["prototypes"]
        bias, rho, beta = self._unpacked(params, weights)
        rho = rho.at[: centres.shape[1]].add(prototypes.slope(e[: centres.shape[1]], centres, beta))
        g = self._relevance(params)[:, None] * (frame["embedding"] @ rho)

        parts = (layout.parts(part)[0] for part in (c, frame["centre"], g))
        each = pooling.contributions(terms, trust.whole, sums[0], *parts)
        if of_codes is not None:
            each += jnp.where(step[:, None] < steps, self.codes(params, case).terms(of_codes), 0)
        of_variables, static, clock = layout.parts(layout.centred(c, frame["centre"])[:, None] * g)
        places = params["survey"]["place"].astype(jnp.int32)
        measured, unmeasured = (
            jnp.pad(part, ((0, 1), (0, 0)))[places]
            for part in (of_variables[:, layout.values :].sum(axis=1), self.unmeasured(params, c))
        )
        intercept = bias + clock.sum(axis=(0, 1))
        cells = (
            jnp.zeros((steps, len(places), g.shape[1]), g.dtype).at[step, own.variable].add(each)
        )
        attention = pooling.attention(terms, trust.whole, sums[0])
        by_reading = each, attention, case.doubt.sigma, case.doubt.chance, trust.whole
        given = jnp.zeros_like(own.order).at[own.order].set(jnp.arange(step.shape[0], dtype="i4"))
        shape = () if case.static is None else np.shape(case.static)
        inputs = np.array(self.static_inputs or np.indices(shape or (0,))[0].ravel(), np.int32)
        return output._replace(
            weights=step_shares(step, steps, attention),
            contributions=cells,
            static_contributions=jax.ops.segment_sum(
                static.sum(axis=1), inputs, inputs.max(initial=-1) + 1
            ),
            bias=intercept + measured.sum(axis=0),
            measurements=MeasurementOutput._make(
                [pick(part, given) for part in by_reading]
                + [measured, intercept, unmeasured * params["line"][0] ** 2]
            ),
        )

    # The rest is the model's side of the contract in `core/contract.py`.

    @property
    def weight_posterior(self) -> Laplace | Point:
        """What draws the readout."""
        return Laplace() if self.posterior == "laplace" and not self._drops_out else Point()

    @property
    def without_terms(self) -> "EventAttention":
        """The same model without its contributions, which takes half as long to trace."""
        return _WithoutTerms(**{field.name: getattr(self, field.name) for field in fields(self)})

    @property
    def mc_dropout(self) -> bool:
        """Whether dropout stays on in prediction."""
        return get_kind(self.attention).mc_dropout

    @property
    def draws_unmeasured(self) -> bool:
        """Whether the logits get noise with the variance of what was not measured."""
        return get_kind(self.attention).output_noise

    @property
    def _drops_out(self) -> bool:
        return self.posterior == "dropout" or self.attention == "mc-dropout"

    @property
    def needs_steps(self) -> bool:
        """Whether it has heads or a σ to learn, which the closed form leaves at their start."""
        return self.pooling == "learnt" or get_kind(self.attention).sigma == "constant"

    def draw_bytes(self, case: Batch) -> int:
        """The attention is shared by the weight draws, which leaves each its terms by step."""
        steps = 1 if case.times is None or self.per_step else case.times.shape[0]
        cells = steps * (self.num_variables or 1) if self._has_terms else 1
        return 4 * cells * (self.classes or 1)

    def squared_norm(self, params: PyTree) -> Array:
        """−log of the prior, so that λ = 1 gives the ELBO itself."""
        trained = params | {"readout": params["readout"][1:]}
        norm = sum(jnp.sum((STRIDE * trained[name]) ** 2) for name in _TRAINED if name in params)
        return norm / (2 * params["frame"]["temper"])

    def rescale(self, params: PyTree, slope: ArrayLike, shift: ArrayLike) -> PyTree:
        """The parameters whose logits are slope · logits + shift."""
        line = np.asarray(params["line"]) * np.asarray(slope, np.float32)
        line[..., 1, :] += np.asarray(shift, np.float32)
        return params | {"line": line}

    def solve(
        self,
        key: Array,
        cases: Chunks,
        likelihood: Likelihood,
        hyper: Hyper,
        *,
        params: PyTree = None,
        with_labels: bool = True,
    ) -> tuple[PyTree, LeftOut | None]:
        """See `core.contract.Solver`."""
        from uajax.models.events_fit import solve

        return solve(self, key, cases, likelihood, hyper, params, with_labels=with_labels)


@dataclass(frozen=True)
class _WithoutTerms(EventAttention):
    _has_terms = False


def step_means(
    step: Int[Array, " M"], steps: int, values: Float[Array, " M"]
) -> Float[Array, " T"]:
    """The mean of each step's readings. A step without any has the mean of those before it."""
    count, total = jax.ops.segment_sum(jnp.stack([jnp.ones_like(values), values], 1), step, steps).T
    so_far = jnp.cumsum(total) / jnp.maximum(jnp.cumsum(count), 1)
    return jnp.where(count > 0, total / jnp.maximum(count, 1), so_far)


def step_shares(
    step: Int[Array, " M"], steps: int, attention: Float[Array, " M"]
) -> Float[Array, " T"]:
    """Each step's share of the attention."""
    sums = jax.ops.segment_sum(attention, step, steps)
    return sums / jnp.maximum(sums.sum(), 1e-30)


def first_logit(output: Output) -> Output:
    """The terms of a model with one logit, without their last axis."""
    own, names = output.measurements, ("contributions", "measured", "intercept", "unmeasured")
    return output._replace(
        contributions=output.contributions[..., 0],
        static_contributions=output.static_contributions[..., 0],
        measurements=own._replace(**{name: getattr(own, name)[..., 0] for name in names}),
    )
