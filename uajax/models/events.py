"""The default model: attention over each variable's own readings, with exact contributions."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import ArrayLike

from uajax._runtime.arithmetic import exactly
from uajax._runtime.sums import Chunks
from uajax.errors import UajaxError
from uajax.likelihoods import Likelihood
from uajax.models.event_terms import Secant, by_input, by_reading, first_logit
from uajax.models.events_fit import solve
from uajax.models.kinds import get_kind
from uajax.models.network import STRIDE, Network, Pooled, Readout
from uajax.ops import dropout
from uajax.ops.laplace import mirrored_normal
from uajax.types import Batch, Hyper, Keys, LeftOut, Output

_TRAINED = ("heads", "relevance", "readout", "codes")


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
        posterior, drawn = jax.lax.stop_gradient(params["posterior"]), {}
        epsilon = mirrored_normal(key, number, params["readout"].shape)
        drawn["readout"] = params["readout"] + jnp.einsum("cfg,gc->fc", posterior["root"], epsilon)
        if "codes" in params:
            epsilon = mirrored_normal(
                jax.random.fold_in(key, 2**31), number, posterior["codes"].shape
            )
            drawn["codes"] = params["codes"] + posterior["codes"] * epsilon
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
        return self._output(params, keys, case, hyper)

    @partial(jax.jit, static_argnums=0)  # vmap is quicker over a traced program than over Python
    @exactly
    def _output(self, params: PyTree, keys: Keys, given: Batch, hyper: Hyper) -> Output:
        fixed = {name: params[name] for name in self.fixed_params if name in params}
        network = self._network(params | jax.lax.stop_gradient(fixed))
        case, pooled = None, given.x
        if not isinstance(pooled, Pooled):
            case = network.read(given)
            pooled = network.pool(case, terms := network.terms(case))
        readout = self._readout(network.params, keys, hyper)

        @jax.jit  # traced once for both its calls
        def read_out(drawn: Array) -> tuple[Array, Array, Array]:
            c = network.context(pooled.sums(drawn), pooled.terms.ends, given)
            logits = network.read_out(e := network.embed(c), readout)
            if pooled.codes is not None and readout.codes is not None:
                logits += pooled.codes.logits(readout.codes, c.shape[0])
            return logits, c, e

        kind, scale = get_kind(self.attention), jnp.float32(hyper.noise_scale)
        logits, c, e = read_out(drawn := pooled.noisy.draw(keys.noise, scale))
        unmeasured = network.unmeasured(c).sum(axis=1) * network.params["line"][0] ** 2
        noise = jnp.zeros_like(logits)
        if kind.output_noise:
            epsilon = jax.random.normal(jax.random.fold_in(keys.noise, 1), logits.shape[1:], "f4")
            noise = scale * jnp.sqrt(unmeasured) * epsilon

        # The rest only splits these logits.
        secant = Secant.of(network, readout, c, e, given.times)
        output = by_input(network, pooled, readout, secant, self._inputs_of(given.static))
        if case is not None:
            output = by_reading(output, network, case, terms, pooled, drawn, readout, secant)
        reversed_logits, _, steady_e = read_out(pooled.noisy.draw(None, scale))
        of_steps = {
            "logits": logits + noise,
            "output_noise": noise,
            "unmeasured": unmeasured,
            "doubts_reversed": reversed_logits,
            "bias": jnp.broadcast_to(output.bias, logits.shape),
        }
        if isinstance(self.weight_posterior, Laplace):  # once for all draws, since it is costly
            of_steps["residual"] = network.residual(steady_e) * network.params["line"][0] ** 2
        chosen = slice(None) if self.per_step else 0, slice(None) if self.classes else 0
        return (output if self.classes else first_logit(output))._replace(
            mu=pooled.mu,
            sigma=pooled.sigma if kind.sigma else None,
            **{name: values[chosen] for name, values in of_steps.items()},
        )

    def _network(self, params: PyTree) -> Network:
        if self.num_variables not in (None, len(params["survey"]["place"])):
            raise UajaxError("the parameters are of another number of variables than the model")
        return Network(params, self.attention, self.per_step)

    def _readout(self, params: PyTree, keys: Keys, hyper: Hyper) -> Readout:
        """From the weights of a constant, the embedding and the whitened prototypes."""
        frame, (slope, shift) = params["frame"], params["line"]
        weights, count = (
            STRIDE * frame["scale"] * params["readout"] * slope,
            len(frame["whitening"]),
        )
        bias, weights = weights[0] + shift, weights[1:]
        if self._drops_out:
            weights = dropout(keys.dropout, weights, hyper.dropout)
        of_codes = slope * frame["code_scale"] * params["codes"] if "codes" in params else None
        return Readout(bias, weights[:-count], frame["whitening"] @ weights[-count:], of_codes)

    def _inputs_of(self, static: Array | None) -> np.ndarray:
        shape = (0,) if static is None else np.shape(static)
        return np.array(self.static_inputs or np.indices(shape)[0].ravel(), np.int32)

    # The rest is the model's side of the contract in `core/contract.py`.

    @property
    def weight_posterior(self) -> Laplace | Point:
        """What draws the readout."""
        return Laplace() if self.posterior == "laplace" and not self._drops_out else Point()

    @partial(jax.jit, static_argnums=0)
    @exactly
    def encode_once(self, params: PyTree, case: Batch) -> Pooled:
        """What no draw changes. Given that as its x, a case has no terms of single readings."""
        network = self._network(params)
        read = network.read(case)
        return network.pool(read, network.terms(read))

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
        return 4 * steps * (self.num_variables or 1) * (self.classes or 1)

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

    def closed_form_fit(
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
        return solve(self, key, cases, likelihood, hyper, params, with_labels=with_labels)
