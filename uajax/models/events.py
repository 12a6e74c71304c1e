"""Attention over each variable's own measurements, read out by a model with exact contributions."""

import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree
from numpy.typing import ArrayLike

from uajax._runtime.batching import ragged_part, steps_shape
from uajax._runtime.ragged import Ragged
from uajax.errors import UajaxError
from uajax.likelihoods import Likelihood
from uajax.models.context import (
    HEADS,
    SIGMA_PER_DOUBT,
    Pooled,
    Shape,
    context,
    pool_measurements,
)
from uajax.models.doubt import fault_logit, init_doubt
from uajax.models.kinds import get_kind
from uajax.models.listing import Listing, listing
from uajax.models.terms import by_step, last_step, split_logit
from uajax.models.unmeasured import fit_unmeasured, init_unmeasured, unmeasured_variance
from uajax.ops import dropout
from uajax.ops.readout import STRIDE, Laplace, Point, gate, init_posterior, read_out
from uajax.types import Batch, Context, Hyper, Keys, MeasurementOutput, Output, Records

_DIRECTIONS = 30
_LOST_WHOLE = 0.03  # the chance that thinning takes all of a variable
_MOST_THINNED, _TOWARDS_LITTLE = 0.9, 1.3  # of the share that a case loses


class EventAttention(nn.Module):
    """logit = b + wᵀc + pᵀQp, where c pools each variable's measurements under attention.

    A head scores measurement i by μ = a u_i + b t_i + c t_i², from its normal score u and its time
    t, less a discount for doubt. It draws z = μ + σ_i ε and takes α = softmax z within the
    variable. The context c holds Σ_i α_i φ(u_i) for each variable and head; whether, how often and
    how lately each variable was measured; and the static inputs. p = Pᵀc are its main directions.

    `Batch.x` is what `Run.batch` gives, or an array [N, T, F] of scaled values with NaN where there
    is none. Unlike other models it is called on a whole batch, with a noise key for each case.

    Attributes:
        attention: `ua`, `ua+`, `independent`, `deterministic` or `mc-dropout`.
        classes: None for one logit, or the number of logits.
        per_step: whether there are logits for each step, which use nothing later. The
            contributions are then those to the last real step.
        posterior: "laplace" draws the readout from its Laplace posterior, which `fit` sets between
            epochs. With "dropout" or "ensemble" only the dropout rate and the members spread it.
        pooling: "learnt" heads, the same heads "fixed" at their start, or one plain "mean".
        num_variables: F, which an array tells by itself.
    """

    attention: str = "ua"
    classes: int | None = None
    per_step: bool = False
    posterior: str = "laplace"
    pooling: str = "learnt"
    num_variables: int | None = None

    takes_batches = True
    has_linear_readout = True
    fixed_params = ("frame", "posterior", "unmeasured", "line")

    def __post_init__(self) -> None:
        if get_kind(self.attention).discrete:
            raise UajaxError(
                f"{self.attention} attention is for retain and transformer; use another"
            )
        if self.posterior not in ("laplace", "dropout", "ensemble"):
            raise UajaxError(f"posterior is {self.posterior!r}; use laplace, dropout or ensemble")
        if self.pooling not in HEADS:
            raise UajaxError(f"pooling is {self.pooling!r}; choose one of {', '.join(HEADS)}")
        super().__post_init__()

    @nn.compact
    def __call__(self, keys: Keys, batch: Batch, hyper: Hyper) -> Output:
        shape, items = self._shape(batch), listing(batch, per_step=self.per_step)
        params = self._params(shape)
        pooled = self._pool(
            params, keys.noise if get_kind(self.attention).sigma else None, items, hyper.noise_scale
        )
        c = context(pooled, items, batch.static, params["frame"]["centre"], shape)[0]

        slope, shift = params["line"]
        weights = STRIDE * params["readout"] * params["posterior"]["scale"] * slope[None]
        weights = jax.lax.cond(  # or XLA draws the mask anew wherever a weight is read
            hyper.dropout > 0,
            lambda: dropout(keys.dropout, weights, hyper.dropout, shared=(1,)),
            lambda: weights,
        )
        bias = slope * params["bias"] + shift
        unmeasured = unmeasured_variance(params["unmeasured"], pooled.coverage(items))
        unmeasured *= slope[None, None, None] ** 2
        noise = jnp.zeros_like(unmeasured[..., 0, :])
        if get_kind(self.attention).output_noise:
            draw = jax.vmap(lambda key: jax.random.normal(key, noise.shape[1:], jnp.float32))
            noise = hyper.noise_scale * jnp.sqrt(unmeasured.sum(axis=2)) * draw(keys.noise)
        logits = read_out(c, params["frame"]["directions"], weights) + bias[None, None] + noise

        # What nobody reads, such as the contributions in training, is dropped by the compiler.
        last = last_step(items.mask) if self.per_step else jnp.zeros(len(c), jnp.int32)
        c = c[jnp.arange(len(c)), last]
        gates = partial(gate, c, params["frame"]["directions"], weights)
        terms = split_logit(pooled, items, last, c, gates, params["frame"]["centre"], shape)
        constant = bias[None] + terms.time
        bias = constant + terms.measured.sum(axis=1)

        def each_logit(term: Array) -> Array:
            return term if self.classes else term[..., 0]

        def each_step(term: Array) -> Array:
            return each_logit(term if self.per_step else term[:, 0])

        alpha, mu, sigma = by_step(pooled, items, terms.alpha)
        return Output(
            logits=each_step(logits),
            weights=alpha,
            mu=mu,
            sigma=sigma if get_kind(self.attention).sigma else None,
            contributions=each_logit(terms.cells),
            static_contributions=each_logit(terms.static),
            bias=each_step(jnp.broadcast_to(bias[:, None], logits.shape)),
            output_noise=each_step(noise),
            unmeasured=each_step(unmeasured),
            measurements=MeasurementOutput(
                each_logit(terms.each),
                terms.alpha,
                pooled.sigma,
                -jnp.expm1(-pooled.sigma / SIGMA_PER_DOUBT) * float("doubt" in params),
                each_logit(terms.measured),
                each_logit(constant),
                terms.cell,
            ),
        )

    @nn.nowrap
    def _shape(self, batch: Batch) -> Shape:
        is_listed = isinstance(batch.x, Records)
        if is_listed and self.num_variables is None:
            raise UajaxError("give EventAttention its `num_variables`")
        variables = self.num_variables if is_listed else batch.x.shape[-1]
        statics, width = (0, 0) if batch.static is None else (*batch.static.shape[1:], 1)[:2]
        return Shape(variables or 0, len(HEADS[self.pooling]), statics, width, self.per_step)

    def _params(self, shape: Shape) -> PyTree:
        outputs, count = self.classes or 1, min(_DIRECTIONS, shape.size)
        weights = shape.size + count * (count + 1) // 2

        def zeros(*sizes: int) -> Array:
            return jnp.zeros(sizes, jnp.float32)

        makers = {
            "heads": lambda _: zeros(shape.variables, shape.heads, 3),
            "readout": lambda _: zeros(weights, outputs),
            "bias": lambda _: zeros(outputs),
            "frame": lambda _: {
                "centre": zeros(shape.size),
                "directions": zeros(shape.size, count),
            },
            "posterior": lambda _: init_posterior(shape.groups(weights), outputs),
            "unmeasured": lambda _: init_unmeasured(shape.variables, outputs),
            "line": lambda _: zeros(2, outputs).at[0].set(1),
        }
        if (source := get_kind(self.attention).sigma) == "input":
            makers["doubt"] = lambda key: init_doubt(key, shape.variables)
        elif source == "constant":
            makers["sigma"] = lambda _: zeros(shape.variables) - 1
        params = {name: self.param(name, make) for name, make in makers.items()}
        return params | {name: jax.lax.stop_gradient(params[name]) for name in self.fixed_params}

    @nn.nowrap
    def _pool(
        self, params: PyTree, keys: Array | None, items: Listing, noise_scale: float | Array
    ) -> Pooled:
        if self.pooling != "learnt":
            params = {**params, "heads": jnp.zeros_like(params["heads"])}
        return pool_measurements(
            keys, params, items, HEADS[self.pooling], noise_scale, per_step=self.per_step
        )

    # The rest is the model's side of the contract in `inference/contract.py`.

    @property
    def weight_posterior(self) -> Laplace | Point:
        """What draws the readout."""
        return Laplace() if self.posterior == "laplace" else Point()

    @property
    def mc_dropout(self) -> bool:
        """Whether dropout stays on in prediction."""
        return get_kind(self.attention).mc_dropout

    @nn.nowrap
    def squared_norm(self, params: PyTree) -> Array:
        """−log of the prior of the heads and the readout, so that λ = 1 gives the ELBO itself."""
        norm = sum(jnp.sum((STRIDE * params[name]) ** 2) for name in ("heads", "readout"))
        return norm / (2 * params["posterior"]["temper"])

    @nn.nowrap
    def draw_bytes(self, batch: Batch) -> int:
        """A few arrays with an entry for each logit and each measurement, gate or cell."""
        shape, (cases, steps), ragged = self._shape(batch), steps_shape(batch), ragged_part(batch)
        cells = steps * shape.variables
        entries = (ragged.room // cases if ragged else cells) + shape.size + cells
        return 16 * entries * (self.classes or 1)

    @nn.nowrap
    def adapt(self, params: PyTree, batch: Batch, likelihood: Likelihood) -> PyTree:
        """Fresh `params` with b at the base rate."""
        y, weights = (
            jax.lax.collapse(part, 0, 1 + self.per_step) for part in (batch.y, batch.weights)
        )
        base = likelihood.base_logits(y, weights, self.classes)
        return {**params, "bias": params["bias"] + base.astype(jnp.float32)}

    @nn.nowrap
    def rescale(self, params: PyTree, slope: ArrayLike, shift: ArrayLike) -> PyTree:
        """The parameters whose logits are slope · logits + shift."""
        line = np.asarray(params["line"]) * np.asarray(slope, np.float32)
        line[..., 1, :] += np.asarray(shift, np.float32)
        return {**params, "line": line}

    @nn.nowrap
    def fault_loss(self, params: PyTree, damaged: Ragged) -> Array:
        """The mean cross-entropy with which σ's network finds the faults in a damaged copy."""
        if "doubt" not in params:
            return jnp.zeros((), jnp.float32)
        _, _, real, own = damaged.flat()
        logit = fault_logit(params["doubt"], own)
        losses = optax.sigmoid_binary_cross_entropy(logit, own.faulty.astype(logit.dtype))
        return jnp.sum(losses, where=real) / jnp.maximum(jnp.sum(real, dtype=logit.dtype), 1)

    @nn.nowrap
    def layout(self, params: PyTree, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The readout's groups for the evidence, and the gate of each entry of the context."""
        shape = self._shape(batch)
        return shape.groups(len(params["readout"])), shape.gates

    @nn.nowrap
    def context(self, key: Array, params: PyTree, batch: Batch, thinning: float | Array) -> Context:
        """c without noise. If `thinning` is 1, each case first loses a random share of its list."""
        shape, items = self._shape(batch), listing(batch, per_step=self.per_step)
        cells = (len(items.mask), 1 + shape.variables)
        draws = jax.random.uniform(key, (len(items.real) + math.prod(cells),), jnp.float32)
        chance, each = draws[: len(items.real)], draws[len(items.real) :].reshape(cells)
        share = _MOST_THINNED * each[:, :1] ** _TOWARDS_LITTLE
        lost = jnp.where(each[:, 1:] < _LOST_WHOLE, 1, share) * thinning
        kept = chance >= lost[items.row, items.measurements.variable]
        items = items._replace(real=items.real & kept)
        pooled = self._pool(params, None, items, 0.0)
        c, gates = context(pooled, items, batch.static, params["frame"]["centre"], shape)
        sigma, real = by_step(pooled, items, pooled.sigma)[2], items.mask.astype(jnp.float32)
        so_far = jnp.cumsum(sigma, axis=1) / jnp.maximum(jnp.cumsum(real, axis=1), 1)
        coverage = pooled.coverage(items)
        noise = unmeasured_variance(params["unmeasured"], coverage).sum(axis=2)
        noise *= float(get_kind(self.attention).output_noise)
        return Context(c, gates, coverage, so_far[:, -c.shape[1] :], noise)

    @nn.nowrap
    def fit_unmeasured(
        self,
        batch: Batch,
        thinned: Context,
        change: np.ndarray,
        readout: np.ndarray,
        weights: np.ndarray,
    ) -> PyTree:
        """The parameter `unmeasured`, from the `change` that thinning made in the features."""
        each = self._shape(batch).by_variable(change, readout)
        return fit_unmeasured(thinned.presence, each, change @ readout, weights)
