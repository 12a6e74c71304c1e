"""What `Retain` and `Transformer` share: a logit that is a sum over inputs, under attention."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree
from numpy.typing import ArrayLike

from uajax._runtime.arithmetic import softplus
from uajax.errors import UajaxError
from uajax.likelihoods import Likelihood, as_quantities
from uajax.models import inputs
from uajax.models.kinds import get_kind
from uajax.models.sigma import MeasurementSigma
from uajax.models.weights import Initializer, ScoreHead, constant, scaled_normal, zeros
from uajax.ops import dropout, gaussian_scores, squash_scores
from uajax.ops.attention import pool
from uajax.ops.causal import causal_pool
from uajax.ops.contributions import contributions
from uajax.ops.noise import draw_per_step
from uajax.ops.penalty import squared_norm
from uajax.ops.relevance import relevance
from uajax.types import Batch, Hyper, Keys, Output

_TREND_GAIN = 3.0  # trends must grow larger than weights do in the same few Adam steps
# (key, v [T, D], mask [T], time [T], σ [T] as far as it is known) → states [T, H] for α and for β.
Encoder = Callable[[Array, Array, Array, Array, Array], list[Array]]


class Additive(nn.Module):
    """logit = wᵀ Σ_t α_t β_t ⊙ v_t + b, for one case.

    v_t = W x_t is linear, and an encoder that reads it gives the scores of α (a softmax over
    steps) and of β (a tanh for each step and channel). So feature k at step t contributes exactly
    α_t wᵀ(β_t ⊙ W_k x_tk). Static inputs are embedded into every v_t and have terms of their own.

    Attributes:
        attention: `ua`, `ua+`, `independent`, `bernoulli`, `multinomial`, `deterministic`, or
            `mc-dropout` (deterministic attention that keeps dropout on in prediction).
        embedding_size: D.
        hidden_size: the size of the encoder's states.
        classes: None for one logit, or the number of logits.
        per_step: whether there are logits for each step, which use nothing later. α then decays
            with age at a learned rate, and the contributions are those to the last real step.
        time_aware: whether the scores, and each feature's weight, get a learned trend in time.
        sigma_from: "inputs" for a head that reads the measurements; "encoder" for the paper's
            heads on the encoder.
        gate_start: β's initial score. Above 0, training starts from an additive model.
        relevance: whether `init` scales each input by how well it alone tracks the label, so
            that the penalty bears hardest on inputs that look like noise.
        encoder_penalty: the share of the penalty λ that applies to all but W and w.
    """

    attention: str = "ua"
    embedding_size: int = 32
    hidden_size: int = 16
    classes: int | None = None
    per_step: bool = False
    time_aware: bool = True
    sigma_from: str = "inputs"
    gate_start: float = 0.5
    relevance: bool = True
    encoder_penalty: float = 0.02

    def __post_init__(self) -> None:
        if get_kind(self.attention).discrete and self.per_step:
            raise UajaxError(f"{self.attention} attention cannot predict at each step; use another")
        if self.sigma_from not in ("inputs", "encoder"):
            raise UajaxError(f"sigma_from is {self.sigma_from!r}; use 'inputs' or 'encoder'")
        super().__post_init__()

    @nn.compact
    def __call__(self, keys: Keys, case: Batch, hyper: Hyper) -> Output:
        kind, (x, mask), s = get_kind(self.attention), inputs.series(case), inputs.static(case)
        time = inputs.times(case, mask, causal=self.per_step)
        key, output_key = jax.random.split(keys.noise) if kind.output_noise else (keys.noise,) * 2
        hide, *keep = self._dropout_masks(keys.dropout, x.shape[1], hyper)

        # Flax seeds weights by the order in which they are declared.
        embed, tilt = self._embedding(x.shape), self._tilt(time, x.shape[1])
        embed_static, encode = self._static_embedding(s.shape), self._encoder(keep)
        mu_head, offset = self._head("mu"), self._score_offset(time)
        sigma_head, sigma = self._sigma(x)
        w = self._readout("readout", 1.0)
        w_noise = self._readout("noise", 0.3) if kind.output_noise else None
        b, decay = self._bias(time), self._decay()

        x = x * (tilt * hide)[..., None]
        v = jnp.tensordot(x, embed) + jnp.sum(s[..., None] * embed_static, axis=1).sum(0)[None]
        g, h = encode(key, v, mask, time, hyper.noise_scale * sigma[:, 0])
        z = mu = mu_head(g, h) + offset  # column 0 is α's, and the others are β's
        if kind.sigma:
            sigma = softplus(sigma_head(g, h)) if sigma_head else sigma
            z = gaussian_scores(key, mu, hyper.noise_scale * sigma, mask=mask, per_channel=True)
        alpha, log_prob = kind.alpha(key, z[:, 0] + decay * jnp.cumsum(mask, dtype=z.dtype), mask)
        beta = squash_scores(z[:, 1:], mask=mask, squash="tanh", per_channel=True)

        def read_context(w: Array) -> Array:
            """wᵀ Σ_t α_t β_t ⊙ v_t, over the whole case or up to each step."""
            values = (beta * v) @ w
            if self.per_step:
                return causal_pool(z[:, 0], values, mask, decay)
            return pool(alpha[:, None], values)

        noise = jnp.zeros_like(b)
        if w_noise is not None:
            noise = hyper.noise_scale * self._output_noise(output_key, read_context(w_noise), mask)
        # Terms that nobody reads are dropped by the compiler.
        terms = {
            "logits": read_context(w) + b + noise,
            "contributions": contributions(x, embed, alpha, beta, w),
            "static_contributions": contributions(s[None], embed_static, alpha, beta, w).sum(0),
            "bias": b,
            "output_noise": noise,
        }
        return Output(
            weights=alpha,
            mu=jnp.where(mask, mu[:, 0], 0),
            sigma=jnp.where(mask, sigma[:, 0], 0) if kind.sigma else None,
            log_prob=log_prob,
            **{name: term if self.classes else term[..., 0] for name, term in terms.items()},
        )

    def _dropout_sites(self, rate: float | Array) -> list[tuple[int, float | Array]]:
        """The width and rate of each dropout mask that the encoder wants for a case."""
        raise NotImplementedError

    def _encoder(self, keep: list[Array]) -> Encoder:
        """The encoder, under those masks."""
        raise NotImplementedError

    def _dropout_masks(self, key: Array, features: int, hyper: Hyper) -> list[Array]:
        """The features' mask [1, F], then the encoder's; one draw for a whole case."""
        sites = [(features, hyper.input_dropout), *self._dropout_sites(hyper.dropout)]
        rates = jnp.concatenate([jnp.full(width, rate, jnp.float32) for width, rate in sites])
        drawn = dropout(key, jnp.ones_like(rates), rates)
        hide, *keep = jax.lax.split(drawn, [width for width, _ in sites])
        # Where nothing is hidden, as in prediction, all samples can share one embedding.
        shared = isinstance(hyper.input_dropout, float) and not hyper.input_dropout
        return [jnp.ones((1, 1), jnp.float32) if shared else hide[None], *keep]

    def _embedding(self, shape: tuple[int, ...]) -> Float[Array, "F J D"]:
        """W."""
        # A model that starts additive learns best from small weights; a closed gate needs more.
        start = scaled_normal(0.3 if self.gate_start else 2.0)
        embed = self._weight("embed", start, *shape[1:], self.embedding_size)
        if self.relevance:
            fixed = self._weight("relevance", constant(1.0), shape[1] * shape[2])
            embed *= jax.lax.stop_gradient(fixed).reshape(*shape[1:], 1)
        return embed

    def _static_embedding(self, shape: tuple[int, ...]) -> Float[Array, "G J D"]:
        if not shape[0]:
            return jnp.zeros((*shape, self.embedding_size), jnp.float32)
        return self._weight("embed_static", scaled_normal(0.5), *shape, self.embedding_size)

    def _tilt(self, time: Float[Array, " T"], features: int) -> Float[Array, "T F"]:
        """Lets one feature count early and another late."""
        if not self.time_aware:
            return jnp.ones((len(time), features), jnp.float32)
        tilt = self._weight("tilt", zeros, features)
        return jnp.exp(_TREND_GAIN * (2 * time[:, None] - 1) * tilt[None])

    def _score_offset(self, time: Float[Array, " T"]) -> Float[Array, "T scores"]:
        """What is added to the scores of α and β."""
        start = jnp.array([[0.0] + [self.gate_start] * self.embedding_size], jnp.float32)
        return start + self._trend("trend", time, start.size)

    def _trend(self, name: str, time: Float[Array, " T"], width: int) -> Float[Array, "T {width}"]:
        """Piecewise linear in time. It is stored flat, so it is not penalised."""
        if not self.time_aware:
            return jnp.zeros((len(time), width), jnp.float32)
        hats = inputs.hats(time)
        trend = self._weight(name, zeros, hats.shape[1] * width)
        return _TREND_GAIN * hats @ trend.reshape(-1, width)

    def _head(self, name: str) -> ScoreHead:
        width = 1 + self.embedding_size
        kernel = self._weight(name, scaled_normal(1.0), self.hidden_size, width)
        return ScoreHead(kernel, self._weight(f"{name}_bias", zeros, width))

    def _sigma(self, x: Float[Array, "T F J"]) -> tuple[ScoreHead | None, Float[Array, "T scores"]]:
        """Either a head on the encoder, or σ itself: one for each step, or for each score."""
        source, zero = get_kind(self.attention).sigma, jnp.zeros((len(x), 1), x.dtype)
        if source == "constant":
            raw = self._weight("sigma", zeros, 1 + self.embedding_size)
            return None, zero + nn.softplus(raw)[None]
        if source == "input" and self.sigma_from == "inputs":
            return None, MeasurementSigma(name="sigma")(x)
        return self._head("sigma") if source else None, zero

    def _readout(self, name: str, scale: float) -> Float[Array, "D C"]:
        return self._weight(name, scaled_normal(scale), self.embedding_size, self.classes or 1)

    def _bias(self, time: Float[Array, " T"]) -> Float[Array, " C"] | Float[Array, "T C"]:
        bias = self._weight("bias", zeros, self.classes or 1)
        return bias[None] + self._trend("bias_trend", time, len(bias)) if self.per_step else bias

    def _decay(self) -> Float[Array, ""]:
        """What α's score loses with each step of age, in a prediction at each step."""
        if not self.per_step:
            return jnp.zeros((), jnp.float32)
        return softplus(_TREND_GAIN * self._weight("decay", zeros) - 1)

    def _output_noise(
        self, key: Array, raw: Float[Array, "*steps C"], mask: Bool[Array, " T"]
    ) -> Float[Array, "*steps C"]:
        """The noise of `ua+` on the logits."""
        width = raw.shape[-1:]
        level = self._weight("noise_bias", constant(-1.0), *width)
        gain = self.get_variable("params", "noise_gain", jnp.ones_like(level))  # set by `rescale`
        if self.per_step:
            epsilon = draw_per_step(jax.random.normal, key, mask, width)
            return gain[None] * nn.softplus(raw + level[None]) * epsilon
        return gain * nn.softplus(raw + level) * jax.random.normal(key, width, raw.dtype)

    def _weight(self, name: str, start: Initializer, *shape: int) -> Array:
        return jnp.asarray(self.param(name, start, shape))

    @property
    def mc_dropout(self) -> bool:
        """Whether dropout stays on in prediction."""
        return get_kind(self.attention).mc_dropout

    @property
    def noise_samples(self) -> int:
        """Noise draws in training. Discrete kinds need several for their gradient's baseline."""
        return 8 if get_kind(self.attention).discrete else 1

    @property
    def fixed_params(self) -> tuple[str, ...]:
        """The relevance is set once, from the training cases."""
        return ("relevance",) if self.relevance else ()

    @nn.nowrap
    def squared_norm(self, params: PyTree) -> Array:
        """‖M‖², with the attention networks' part scaled by `encoder_penalty`."""
        linear = squared_norm([params.get(name) for name in ("embed", "embed_static", "readout")])
        return linear + self.encoder_penalty * (squared_norm(params) - linear)

    @nn.nowrap
    def adapt(self, params: PyTree, batch: Batch, likelihood: Likelihood) -> PyTree:
        """Fresh `params` with b at the base rate, which small steps would be slow to reach, and
        with the relevance of the batch's inputs. `batch.weights` has one for each label."""
        x, mask = jax.vmap(inputs.series)(batch)
        x, y, weights = x.reshape(*mask.shape, -1), batch.y, batch.weights
        if self.per_step:
            x, mask = (jax.lax.collapse(part, 0, 2)[:, None] for part in (x, mask))
            y, weights = (jax.lax.collapse(part, 0, 2) for part in (y, weights))
        base = likelihood.base_logits(y, weights, self.classes).astype(jnp.float32)
        params = {**params, "bias": params["bias"] + base}
        if self.relevance:
            y = as_quantities(likelihood, y, self.classes)
            params["relevance"] = relevance(x, y, mask, weights)
        return params

    @nn.nowrap
    def rescale(self, params: PyTree, slope: ArrayLike, shift: ArrayLike) -> PyTree:
        """The parameters whose logits are slope · logits + shift, with scalars or vectors."""
        slope, shift = (
            np.broadcast_to(np.asarray(v, np.float32), params["bias"].shape) for v in (slope, shift)
        )
        scaled = {"readout": slope[..., None, :] * params["readout"]}
        scaled["bias"] = slope * params["bias"] + shift
        if "bias_trend" in params:
            knots = params["bias_trend"].shape[-1] // slope.shape[-1]
            scaled["bias_trend"] = np.tile(slope, knots) * params["bias_trend"]
        if "noise" in params:
            scaled["noise_gain"] = slope * params.get("noise_gain", 1)
        return {**params, **scaled}
