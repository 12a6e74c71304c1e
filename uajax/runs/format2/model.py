"""Its forward pass: logit = b + wᵀc + pᵀQp, with p = Pᵀc, for one case in one sample."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from uajax._runtime.arithmetic import exactly, normal, softplus
from uajax._runtime.batching import has_measurements
from uajax.models import inputs
from uajax.models.event_terms import first_logit, step_shares
from uajax.models.events import EventAttention, Point
from uajax.models.kinds import get_kind
from uajax.models.network import step_means
from uajax.ops import attend_segments, dropout
from uajax.ops.attention import step_mask
from uajax.ops.pooling import BASIS, basis
from uajax.runs.format2.records import CUES, TIME_STEPS
from uajax.types import Batch, Hyper, Keys, MeasurementOutput, Output

_STRIDE = 5.0  # the unit of the trained weights
_STARTS = np.array([(0, 0, 0), (3, 3, 0), (-3, 3, 0), (0, 60, 0), (0, -30, 0), (0, 6, 0)], "f4")
_SIGMA_PER_DOUBT, _DISCOUNT = 6.0, 16.0
_MILDER, _EMPTY = 0.125, 0.5  # of the softmax's empty entry
_TIME_KNOTS = np.linspace(0, 1, 13, dtype=np.float32) ** 2


class _Listing(NamedTuple):
    """A case's M measurements and T steps. `rank` seeds a measurement's noise; `now` is each step's
    time on the measurements' clock, and `times` its share of the window."""

    variable: Int[Array, " M"]
    step: Int[Array, " M"]
    time: Float[Array, " M"]
    score: Float[Array, " M"]
    cues: Float[Array, "M cues"]
    listed: Bool[Array, " M"]
    rank: Int[Array, " M"]
    real: Bool[Array, " M"]
    mask: Bool[Array, " T"]
    now: Float[Array, " T"]
    times: Float[Array, " T"]


@dataclass(frozen=True)
class _Laplace:
    """In units of the prior, the precision of an output's weights is I + U diag(λ) Uᵀ."""

    spans_cohorts = True
    shared_draws = 30

    @exactly
    def sample(self, key: Array, number: Array, params: PyTree) -> PyTree:
        posterior, shape = params["posterior"], params["readout"].shape
        key, sign = jax.random.fold_in(key, number // 2), (1 - 2 * (number % 2)).astype("float32")
        epsilon = sign * normal(key, (shape[0] + 1, shape[1]))
        shrink = jax.lax.rsqrt(1 + posterior["curvature"]) - 1
        step = epsilon[1:] + posterior["basis"] @ (shrink * (posterior["basis"].T @ epsilon[1:]))
        shift = epsilon[0] * posterior["bias_spread"] - posterior["mean"] @ (
            posterior["scale"] * step
        )
        return params | {
            "readout": params["readout"] + step / _STRIDE,
            "bias": params["bias"] + shift,
        }


@dataclass(frozen=True)
class _Point(Point):
    shared_draws = 30


@dataclass(frozen=True)
class StoredEvents:
    """Its fields are those that format 2 saved, and the number of steps in the run's window."""

    attention: str
    classes: int | None
    per_step: bool
    posterior: str
    pooling: str
    num_variables: int | None
    window_steps: float = 1.0

    rescale = EventAttention.rescale

    @property
    def weight_posterior(self) -> _Laplace | Point:
        """What draws the readout."""
        return _Laplace() if self.posterior == "laplace" else _Point()

    @property
    def mc_dropout(self) -> bool:
        """Whether dropout stays on in prediction."""
        return get_kind(self.attention).mc_dropout

    def draw_bytes(self, case: Batch) -> int:
        """A number for each measurement and logit."""
        return 4 * jax.tree.leaves(case.x)[0].size * (self.classes or 1)

    @exactly
    def __call__(self, params: PyTree, keys: Keys, case: Batch, hyper: Hyper) -> Output:
        params, items = jax.tree.map(jnp.asarray, params), self._listing(case)
        variables, heads, _ = params["heads"].shape
        centre, directions = params["frame"]["centre"], params["frame"]["directions"]
        usual = centre[: variables * heads * BASIS].reshape(variables, heads, BASIS)
        mu, sigma = self._scores(params, items)
        key = keys.noise if get_kind(self.attention).sigma else None
        pooled, trust, presence, alpha = self._pool(
            key, items, mu, sigma * hyper.noise_scale, variables
        )

        steps, static = len(pooled), inputs.static(case)
        rest = [presence.reshape(steps, -1), jnp.tile(2 * static.ravel(), (steps, 1))]
        if self.per_step:
            rest.append(
                jnp.clip((items.times[:, None] - _TIME_KNOTS[:-1]) / np.diff(_TIME_KNOTS), 0, 1)
            )
        pools = ((pooled - usual) * trust[..., None, None]).reshape(steps, -1)
        c = jnp.concatenate([pools, jnp.concatenate(rest, axis=1) - centre[usual.size :]], axis=1)

        slope, shift = params["line"]
        weights = _STRIDE * params["readout"] * params["posterior"]["scale"] * slope
        weights = dropout(keys.dropout, weights, hyper.dropout, shared=(1,))
        i, j = np.triu_indices(directions.shape[1])
        pairs = weights[len(centre) :] * np.where(i == j, 1, 0.5**0.5).astype("f4")[:, None]
        q = (
            jnp.zeros((i[-1] + 1, i[-1] + 1, len(slope)), "float32")
            .at[i, j]
            .set(pairs)
            .at[j, i]
            .set(pairs)
        )
        p, bias = c @ directions, slope * params["bias"] + shift
        unmeasured = _unmeasured(params["unmeasured"], presence, items.now[:steps]) * slope**2
        noise = jnp.zeros_like(unmeasured[:, 0])
        if get_kind(self.attention).output_noise:
            epsilon = jax.random.normal(keys.noise, noise.shape, jnp.float32)
            noise = hyper.noise_scale * jnp.sqrt(unmeasured.sum(axis=1)) * epsilon
        logits = (
            c @ weights[: len(centre)]
            + (p[:, i] * p[:, j] * np.where(i == j, 1, 2).astype("f4")) @ pairs
            + bias
            + noise
        )

        last = len(items.mask) - 1 - jnp.argmax(items.mask[::-1]) if self.per_step else 0
        g = weights[: len(centre)] + directions @ jnp.einsum("k,klc->lc", p[last], q)
        shares = (trust[last, items.variable, None] * alpha(last))[..., None]
        shares *= basis(items.score)[:, None] - usual[items.variable]
        each = jnp.einsum(
            "mhb,mhbc->mc", shares, g[: usual.size].reshape(*usual.shape, -1)[items.variable]
        )
        ends = np.cumsum([usual.size, 3 * variables, static.size])
        _, measured, of_static, of_time = jnp.split(c[last, :, None] * g, ends)
        measured, intercept = (
            measured.reshape(variables, 3, -1).sum(axis=1),
            bias + of_time.sum(axis=0),
        )
        cells = (
            jnp.zeros((len(items.mask), variables, len(slope)), "float32")
            .at[items.step, items.variable]
            .add(each)
        )
        attention, step = (
            alpha(last).mean(axis=1),
            jnp.where(items.real, items.step, len(items.mask)),
        )
        steps = len(items.mask)
        step_mu, step_sigma = step_means(step, steps, jnp.c_[mu[:, :-1].mean(axis=1), sigma]).T
        step_mu *= jnp.bincount(step, length=steps + 1)[:-1] > 0
        chance = -jnp.expm1(-sigma / _SIGMA_PER_DOUBT) * float("doubt" in params)
        output = Output(
            logits=None,
            weights=step_shares(step, steps, attention),
            mu=step_mu,
            sigma=step_sigma * items.mask if get_kind(self.attention).sigma else None,
            contributions=cells,
            static_contributions=of_static.reshape(*static.shape, len(slope)).sum(axis=1),
            measurements=MeasurementOutput(
                each,
                attention,
                sigma,
                chance,
                (1 - chance) ** _DISCOUNT,
                measured,
                intercept,
                unmeasured[last],
            ),
        )
        of_steps = {
            "logits": logits,
            "bias": jnp.broadcast_to(intercept + measured.sum(axis=0), logits.shape),
            "output_noise": noise,
            "unmeasured": unmeasured.sum(axis=1),
        }
        chosen = (slice(None) if self.per_step else 0, slice(None) if self.classes else 0)
        output = output if self.classes else first_logit(output)
        return output._replace(**{name: values[chosen] for name, values in of_steps.items()})

    def _listing(self, case: Batch) -> _Listing:
        if not has_measurements(case):
            return self._from_grid(case)
        real, mask = case.mask, jnp.isfinite(case.times)
        time, score, more = jax.tree.map(jnp.nan_to_num, (case.x.time, case.x.value, case.x.error))
        step, rank = more[:, CUES].astype(jnp.int32), jnp.arange(len(real), dtype=jnp.int32)
        now = times = jnp.nan_to_num(case.times)
        if self.per_step:
            now, times = times / TIME_STEPS, jnp.clip(times / self.window_steps, 0, 1)
        listed = more[:, CUES + 1] > 0
        now = now if self.per_step else jnp.ones_like(now)
        return _Listing(
            case.x.variable, step, time, score, more[:, :CUES], listed, rank, real, mask, now, times
        )

    def _from_grid(self, case: Batch) -> _Listing:
        """From scaled values [T, F], with NaN where there is none."""
        x = jnp.asarray(case.x, jnp.float32)
        mask = step_mask(case.mask, x.shape[:1])
        times, ranks = (
            inputs.times(case, mask, causal=self.per_step),
            jnp.cumsum(mask, dtype="int32"),
        )
        time = ranks.astype(jnp.float32) / TIME_STEPS if self.per_step else times
        step, variable = (axis.ravel() for axis in jnp.indices(x.shape, jnp.int32))
        real = mask[step] & ~jnp.isnan(x.ravel())
        score = jnp.where(real, x.ravel(), 0)
        cues = jnp.pad(jnp.stack([score, score], axis=1), ((0, 0), (0, CUES - 2)))
        rank, now = (
            ranks[step] * x.shape[1] + variable,
            time if self.per_step else jnp.ones_like(time),
        )
        return _Listing(
            variable,
            step,
            time[step],
            score,
            cues,
            jnp.zeros_like(real),
            rank,
            real,
            mask,
            now,
            times,
        )

    def _scores(self, params: PyTree, items: _Listing) -> tuple[Array, Array]:
        """μ [M, H + 1] and σ [M]. The last head has no preference, and weighs the empty entry."""
        t = (items.time if self.per_step else items.time - 0.5)[:, None]
        prior = np.array([1.5, 5.0, 10.0 * (not self.per_step)], np.float32) * (
            self.pooling == "learnt"
        )
        heads = _STARTS[: params["heads"].shape[1]] + _STRIDE * params["heads"] * prior
        a, b, c = jnp.unstack(jnp.pad(heads, ((0, 0), (0, 1), (0, 0)))[items.variable], axis=2)
        discount = sigma = jnp.zeros_like(items.time)
        if "doubt" in params:
            doubt = jnp.where(items.listed, 0, _doubt(params["doubt"], items))
            discount, sigma = _DISCOUNT * doubt, _SIGMA_PER_DOUBT * doubt
        elif "sigma" in params:
            sigma = jax.nn.softplus(params["sigma"])[items.variable]
        return a * items.score[:, None] + (b + c * t) * t - _harshness(a) * discount[:, None], sigma

    def _pool(
        self, key: Array | None, items: _Listing, mu: Array, sigma: Array, variables: int
    ) -> PyTree:
        """Each step's pooled values, trust and presence; and α as a function of the step."""
        steps = len(items.mask) if self.per_step else 1
        cell, cells = items.step * self.per_step * variables + items.variable, steps * variables
        keys = None if key is None else jax.vmap(jax.random.fold_in, (None, 0))(key, items.rank)
        sigma, values = _harshness(mu) * sigma[:, None], basis(items.score)
        pooled, weights, mass = attend_segments(
            keys, mu, sigma, values, cell, cells, mask=items.real, return_residual=True
        )
        pooled, mass = (
            pooled.reshape(steps, variables, -1, BASIS),
            mass.reshape(steps, variables, -1),
        )

        def merge(old: tuple[Array, Array], new: tuple[Array, Array]) -> PyTree:
            total = jnp.logaddexp(old[1], new[1])
            merged = old[0] + jnp.exp(new[1] - total)[..., None] * (new[0] - old[0]), total
            return merged, merged

        total = mass
        if self.per_step:
            pooled, total = jax.lax.scan(
                merge, (0 * pooled[0], 0 * mass[0] - 1e30), (pooled, mass)
            )[1]
        number = jax.ops.segment_sum(items.real.astype(jnp.float32), cell, cells)
        latest = jax.ops.segment_max(jnp.where(items.real, items.time, -jnp.inf), cell, cells)
        number, latest = (
            jnp.cumsum(number.reshape(steps, -1), 0),
            jax.lax.cummax(latest.reshape(steps, -1)),
        )
        lately = 2 * jnp.exp(-3 * jax.nn.relu(items.now[:steps, None] - latest))
        presence = jnp.stack([jnp.minimum(number, 1), jnp.log1p(number), lately], axis=-1)

        def alpha(last: Array | int) -> Array:
            lead = mass.reshape(cells, -1)[cell] - total[last, items.variable]
            return (weights * jnp.exp(jnp.minimum(lead, 0)))[:, :-1]

        return (
            pooled[:, :, :-1],
            jax.nn.sigmoid(total[..., -1] - float(np.log(_EMPTY))),
            presence,
            alpha,
        )


def _harshness(by_head: Array) -> np.ndarray:
    return np.array([1] * (by_head.shape[1] - 1) + [_MILDER], np.float32)


def _doubt(params: PyTree, items: _Listing) -> Float[Array, " M"]:
    """−log(1 − q), where q is the network's chance of a fault."""
    of_variable = (6 * (params["shared"] + params["own"]))[items.variable]
    offset, weights, bias = of_variable[:, :16], of_variable[:, 16:-1], of_variable[:, -1]
    seen = jnp.concatenate([items.cues, jnp.abs(items.cues[:, :7]) - 0.7], axis=1)
    hidden = jax.nn.relu(seen @ (6 * params["kernel"]) + offset)
    return jnp.minimum(softplus(jnp.sum(hidden * weights, axis=1) + bias - 3.5), 7)


def _unmeasured(
    params: PyTree, presence: Float[Array, "T V 3"], now: Array
) -> Float[Array, "T V C"]:
    ones = jnp.ones_like(presence[..., :1])
    time = jnp.log1p(TIME_STEPS * jax.nn.relu(now))[:, None, None] * ones
    terms = jnp.concatenate([ones, presence, time], axis=-1)
    common = (terms.mean(axis=1) @ params["overall"])[:, None]
    return jnp.exp(jnp.minimum(jnp.einsum("tvk,vkc->tvc", terms, params["own"]) + common, 5))
