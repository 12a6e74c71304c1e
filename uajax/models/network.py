"""The default model's forward pass, a step at a time: read, pool, summarise, embed, read out."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from uajax._runtime.arithmetic import softplus
from uajax.errors import UajaxError
from uajax.models.context import Layout, context
from uajax.models.kinds import get_kind
from uajax.ops import codes, doubt, pooling, prototypes
from uajax.ops.codes import Codes
from uajax.ops.doubt import Doubt
from uajax.ops.pooling import Readings, Terms
from uajax.ops.readings import Noisy, Survey, believed, read
from uajax.ops.series import Series, sums_at
from uajax.types import Batch

# Trained parameters are in units of so many prior standard deviations, so that Adam's usual
# learning rates move them by a fitting amount.
STRIDE = 5.0
_HEAD_PRIOR = np.array([1.5, 5.0], np.float32)  # of a and b, around `pooling.HEADS`
_RELEVANCE_PRIOR = 0.3  # of the log of what an entry of c is multiplied by
_MEAN_TRUST = 4.0  # μ under `independent` attention


class Case(NamedTuple):
    """One case as the model reads it."""

    series: Series
    readings: Readings
    doubt: Doubt
    steps: int
    step: Int[Array, " M"]  # that each reading is summed in; `steps` for none


class Pooled(NamedTuple):
    """All that the draws need of one case's readings. Unless every reading has noise, or there are
    `codes`, its shapes are the same for any number of readings."""

    steady: Float[Array, "T P W"] | None  # the sums of the readings that have no noise
    terms: Terms  # of the others
    noisy: Noisy
    codes: Codes | None
    mu: Float[Array, " steps"]
    sigma: Float[Array, " steps"]

    def sums(self, drawn: Float[Array, " K"]) -> Float[Array, "T P W"]:
        """Σ β x, where the noisy readings' β is `drawn`."""
        if self.steady is None:
            return self.terms.sums(drawn)
        return self.steady + self.terms.few_sums(drawn)


class Readout(NamedTuple):
    """The weights of logit = b + ρᵀe + Σ_m β_m k_m(e), and those of the codes."""

    bias: Float[Array, " C"]
    rho: Float[Array, "K C"]
    beta: Float[Array, "prototypes C"]
    codes: Float[Array, "V 3 C"] | None


class Network(NamedTuple):
    """The parameters of an `EventAttention`, with what is computed from them for one case."""

    params: PyTree
    attention: str
    per_step: bool

    @property
    def survey(self) -> Survey:
        """What was learnt of the variables."""
        return Survey.of_params(self.params["survey"])

    @property
    def layout(self) -> Layout:
        """That of the context."""
        pooled, statics = (len(self.params["survey"][name]) for name in ("pooled", "is_flag"))
        return Layout(pooled, len(self.params["heads"]), statics, self.per_step)

    @property
    def heads(self) -> Float[Array, "H 2"]:
        """Each head's (a, b)."""
        learnt = self.params["heads"]
        return pooling.HEADS[: len(learnt)] + STRIDE * _HEAD_PRIOR * learnt

    @property
    def relevance(self) -> Float[Array, " D"]:
        """What each entry of c is multiplied by."""
        return jnp.exp(STRIDE * _RELEVANCE_PRIOR * self.params["relevance"])

    def read(self, case: Batch) -> Case:
        """Its readings in order, with their normal scores, and μ and σ by the kind of attention."""
        if self.per_step and case.times is None:
            raise UajaxError("a prediction at each step needs the steps' times, as Batch.times")
        statics = np.prod(np.shape(case.static)) * (case.static is not None)
        if statics != (wanted := self.layout.statics):
            raise UajaxError(f"the model was fitted to {wanted} static inputs, and got {statics:g}")
        series, readings, doubted = read(self.survey, case, causal=self.per_step)
        zeros = jnp.zeros_like(doubted.mu)
        if (source := get_kind(self.attention).sigma) is None:
            doubted = Doubt(zeros, zeros + doubt.SURE, zeros)
        elif source == "constant":
            sigma = softplus(self.params["sigma"])[series.variable]
            doubted = Doubt(zeros, zeros + _MEAN_TRUST, sigma)
        steps = 1 if case.times is None else case.times.shape[0]
        step = readings.step if self.per_step else jnp.minimum(readings.step, steps - 1)
        readings = readings._replace(step=step if self.per_step else jnp.zeros_like(step))
        return Case(series, readings, doubted, steps, jnp.where(series.real, step, steps))

    def terms(self, case: Case) -> Terms:
        """What is pooled of each reading."""
        steps = case.steps if self.per_step else 1
        return pooling.terms(self.heads, case.readings, steps, self.layout.pooled)

    def codes(self, case: Case) -> Codes:
        """The readings of the variables that are not pooled."""
        series, readings = case.series, case.readings
        used = series.real & (readings.place >= self.layout.pooled)
        score = readings.score * believed(case.doubt.mu)
        features = codes.features(series, score, used, causal=self.per_step)
        return Codes(series.variable, readings.step, features)

    def pool(self, case: Case, terms: Terms) -> Pooled:
        """Sum the readings that are the same in every draw."""
        of_all = case.series.error is not None or "sigma" in self.params
        noisy, steady = Noisy.of(case.series, case.doubt, of_all=of_all), None
        if noisy.chosen is not None:
            steady = terms.sums(noisy.with_others(jnp.zeros_like(noisy.mu), case.doubt))
            terms = terms.only(noisy.chosen)
        coded = self.codes(case) if "codes" in self.params else None
        scores = jnp.stack([case.doubt.mu, case.doubt.sigma], axis=1)
        return Pooled(steady, terms, noisy, coded, *step_means(case.step, case.steps, scores).T)

    def context(
        self, sums: Float[Array, "T P W"], ends: Float[Array, "T P 2"], case: Batch
    ) -> Float[Array, "T D"]:
        """c, not yet centred, from the sums within each step."""
        survey, times, now = self.survey, None, jnp.ones(1, jnp.float32)
        if self.per_step:
            times = jnp.nan_to_num(jnp.asarray(case.times, jnp.float32))
            sums, ends = pooling.so_far(self.heads, sums, ends)
            now = survey.share_of_window(times)
        return context(survey, pooling.summarise(sums, ends, now), case.static, times)

    def embed(self, c: Float[Array, "T D"]) -> Float[Array, "T K"]:
        """e. Prototypes see as many of its first entries as they have."""
        frame = self.params["frame"]
        return (self.layout.centred(c, frame["centre"]) * self.relevance) @ frame["embedding"]

    def read_out(self, e: Float[Array, "T K"], readout: Readout) -> Float[Array, "T C"]:
        """The logits, but for the codes' terms."""
        centres = self.params["frame"]["prototypes"]
        near = prototypes.similarities(e[:, : centres.shape[1]], centres)
        return readout.bias + e @ readout.rho + near @ readout.beta

    def residual(self, e: Float[Array, "T K"]) -> Float[Array, "T C"]:
        """The variance of the part of the logit that the prototypes cannot express."""
        frame = self.params["frame"]
        centres, whitening = frame["prototypes"], frame["whitening"]
        near = prototypes.similarities(e[:, : centres.shape[1]], centres) @ whitening
        return prototypes.residual(near, centres, whitening)[:, None] * frame["scale"][-1] ** 2

    def unmeasured(self, c: Float[Array, "*T D"]) -> Float[Array, "*T P C"]:
        """The variance that each variable's missing readings leave in the logit: that of its term
        among the training cases, over √(1 + n). The n readings of a series are not independent."""
        log_count = self.layout.parts(c, axis=-1)[0][..., pooling.COUNT, None]
        return self.params["frame"]["unmeasured"] * jnp.exp(-log_count / 2)


def step_means(
    step: Int[Array, " M"], steps: int, values: Float[Array, "M K"]
) -> Float[Array, "T K"]:
    """The mean of each step's readings. A step without any has the mean of those before it."""
    sums = sums_at(jnp.pad(values, ((0, 0), (1, 0)), constant_values=1), step, steps + 1)[:-1]
    sums = jnp.where(sums[:, :1] > 0, sums, jnp.cumsum(sums, axis=0))
    return sums[:, 1:] / jnp.maximum(sums[:, :1], 1)
