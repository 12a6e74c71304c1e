"""What `Retain` and `Transformer` share: a logit that is a sum over inputs, under attention."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uajax.errors import UajaxError
from uajax.likelihoods import Categorical
from uajax.models import inputs
from uajax.models.kinds import get_kind
from uajax.models.sigma import MeasurementSigma
from uajax.ops import dropout
from uajax.ops.attention import softplus
from uajax.ops.causal import causal_pool
from uajax.ops.noise import draw_per_step
from uajax.ops.penalty import squared_norm
from uajax.ops.relevance import relevance
from uajax.types import Batch, Hyper, Keys, Output

_TREND_GAIN = 3.0  # trends must grow larger than weights do in the same few Adam steps
_Head = Callable[[list[Array]], list[Array]]


class Steps(NamedTuple):
    """What an encoder is given. It maps `embed`, then `attend`, over the first axis of `items`.

    Attributes:
        items: a pytree with a row for each step.
        embed: an item → v_t.
        attend: an item, v_t, and the encoder's states for α and β → that step's results.
        mask: [T], or None if every step is real.
        time: [T].
        sigma: [T], σ as far as it is known before the encoder has run, else 0.
    """

    items: Any
    embed: Callable[[Any], Array]
    attend: Callable[[Any, Array, list[Array]], Any]
    mask: Array | None
    time: Array
    sigma: Array


def scaled_normal(scale: float) -> nn.initializers.Initializer:
    """N(0, scale² / fan-in), where every axis but the last is an input."""

    def init(key: Array, shape: Any, dtype: Any = jnp.float32, out_sharding: Any = None) -> Array:
        values = jax.random.normal(key, shape, dtype)
        return values * scale * (shape[-1] / values.size) ** 0.5

    return init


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

    def _dropout_sites(self, rate: Array) -> list[tuple[int, Array]]:
        """The width and rate of each dropout mask that the encoder wants for a case."""
        raise NotImplementedError

    def _encoder(self, keys: Keys, hyper: Hyper, keep: list[Array]) -> Callable[[Steps], Any]:
        """A function that gives `attend`'s results for all steps."""
        raise NotImplementedError

    @property
    def mc_dropout(self) -> bool:
        """Whether dropout stays on in prediction."""
        return get_kind(self.attention).mc_dropout

    @property
    def noise_samples(self) -> int:
        """Noise draws in training. Discrete kinds need several for their gradient's baseline."""
        return 8 if get_kind(self.attention).discrete else 1

    @nn.nowrap
    def squared_norm(self, params: Any) -> Array:
        """‖M‖², with the attention networks' part scaled by `encoder_penalty`."""
        linear = squared_norm([params.get(name) for name in ("embed", "embed_static", "readout")])
        return linear + self.encoder_penalty * (squared_norm(params) - linear)

    @nn.nowrap
    def adapt(self, params: Any, batch: Batch, likelihood: Any) -> Any:
        """Fresh `params` with b at the base rate, which small steps would be slow to reach, and
        with the relevance of the batch's inputs. `batch.weights` has one for each label."""
        x, mask = jax.vmap(inputs.series)(batch)
        x, y, weights = x.reshape(*mask.shape, -1), batch.y, batch.weights
        if self.per_step:
            x, mask = (jax.lax.collapse(part, 0, 2)[:, None] for part in (x, mask))
            y, weights = (jax.lax.collapse(part, 0, 2) for part in (y, weights))
        params = {
            **params,
            "bias": params["bias"] + likelihood.base_logits(y, weights, self.classes),
        }
        if self.relevance:
            if isinstance(likelihood, Categorical):
                y = jax.nn.one_hot(y.astype(int), self.classes or 1)
            params["relevance"] = relevance(x, y, mask, weights)
        return params

    @nn.nowrap
    def rescale(self, params: Any, slope: Any, shift: Any) -> Any:
        """The parameters whose logits are slope · logits + shift, with scalars or vectors."""
        slope, shift = (
            np.broadcast_to(np.float32(v), params["bias"].shape) for v in (slope, shift)
        )
        scaled = {"readout": slope[..., None, :] * params["readout"]}
        scaled["bias"] = slope * params["bias"] + shift
        if "bias_trend" in params:
            knots = params["bias_trend"].shape[-1] // slope.shape[-1]
            scaled["bias_trend"] = np.tile(slope, knots) * params["bias_trend"]
        if "noise" in params:
            scaled["noise_gain"] = slope * params.get("noise_gain", 1)
        return {**params, **scaled}

    @nn.compact
    def __call__(self, keys: Keys, case: Batch, hyper: Hyper) -> Output:
        kind, size, outputs = get_kind(self.attention), self.embedding_size, self.classes or 1
        x, mask = inputs.series(case)
        time = inputs.times(case.times, mask, causal=self.per_step)
        hide, *keep = self._dropout_masks(keys.dropout, x.shape[1], hyper)
        noise_key, output_key = keys.noise, None
        if kind.output_noise:
            noise_key, output_key = jax.random.split(noise_key)

        embed, gain = self._embedding(x.shape), self._tilt(time, x.shape[1])
        static = self._embed_static(case.static)
        encode = self._encoder(keys._replace(noise=noise_key), hyper, keep)
        mu_head, offset = self._heads("mu"), self._score_offset(time)
        sigma_head, given_sigma = self._sigma(x)
        readout = heads = self.param("readout", scaled_normal(1.0), (size, outputs))
        if kind.output_noise:
            scale_head = self.param("noise", scaled_normal(0.3), (size, outputs))
            heads = jnp.concatenate([readout, scale_head], axis=1)

        def embed_step(item: Any) -> Array:
            return item[0] @ embed.reshape(-1, size) + jnp.sum(static, axis=0)

        def attend_step(item: Any, v: Array, states: list[Array]) -> Any:
            _, offset_t, sigma, rank = item
            mu = jax.tree.map(jnp.add, mu_head(states), offset_t)
            sigma = jax.tree.map(softplus, sigma_head(states)) if sigma_head else sigma
            epsilon = _apart(hyper.noise_scale * kind.epsilon(noise_key, rank, 1 + size))
            z = jax.tree.map(lambda m, s, e: m + s * e, mu, sigma, epsilon)
            beta = jnp.tanh(z[1])
            return z[0][0], (beta * v) @ heads, mu[0][0], sigma[0][0], beta

        # Outputs that nobody reads, such as the contributions, are dropped by the compiler.
        shown, ranks = x * (gain * hide)[..., None], jnp.cumsum(mask, dtype=jnp.uint32)
        items = (shown.reshape(len(x), -1), _apart(offset), _apart(given_sigma), ranks)
        padding = None if case.mask is None else mask
        steps = Steps(items, embed_step, attend_step, padding, time, given_sigma[:, 0])
        scores, read, mu, sigma, beta = encode(steps)
        bias = self.param("bias", nn.initializers.zeros, (outputs,))
        if self.per_step:
            decay = softplus(_TREND_GAIN * self.param("decay", nn.initializers.zeros, ()) - 1)
            pooled = causal_pool(scores, read, mask, decay)
            alpha, log_prob = kind.alpha(noise_key, scores + decay * ranks.astype(float), mask)
            bias = bias[None] + self._trend("bias_trend", time, outputs)
        else:
            alpha, log_prob = kind.alpha(noise_key, scores, mask)
            pooled = jnp.sum(alpha[:, None] * read, axis=0)

        noise = jnp.zeros_like(bias)
        if output_key is not None:
            noise = hyper.noise_scale * self._output_noise(output_key, pooled[..., outputs:], mask)
        gated = (alpha[:, None] * beta)[..., None] * readout[None]
        terms = {
            "logits": pooled[..., :outputs] + bias + noise,
            "contributions": jnp.sum(
                shown[..., None] * jnp.einsum("fjd,tdc->tfjc", embed, gated), 2
            ),
            "static_contributions": static @ jnp.sum(gated, axis=0),
            "bias": bias,
            "output_noise": noise,
        }
        return Output(
            weights=alpha,
            mu=jnp.where(mask, mu, 0),
            sigma=jnp.where(mask, sigma, 0) if kind.sigma else None,
            log_prob=log_prob,
            **{name: term if self.classes else term[..., 0] for name, term in terms.items()},
        )

    def _dropout_masks(self, key: Array, features: int, hyper: Hyper) -> list[Any]:
        """The features' mask [1, F], then the encoder's; one draw for a whole case."""
        sites = [(features, hyper.input_dropout), *self._dropout_sites(hyper.dropout)]
        rates = jnp.concatenate([jnp.full(width, rate, jnp.float32) for width, rate in sites])
        drawn = dropout(key, jnp.ones_like(rates), rates)
        hide, *keep = jax.lax.split(drawn, [width for width, _ in sites])
        # Where nothing is hidden, as in prediction, all samples can share one embedding.
        shared = isinstance(hyper.input_dropout, float) and not hyper.input_dropout
        return [1.0 if shared else hide[None], *keep]

    def _embedding(self, shape: tuple[int, ...]) -> Array:
        """W, as [F, J, D]."""
        # A model that starts additive learns best from small weights; a closed gate needs more.
        start = scaled_normal(0.3 if self.gate_start else 2.0)
        embed = self.param("embed", start, (*shape[1:], self.embedding_size))
        if self.relevance:
            fixed = self.param("relevance", nn.initializers.ones, (shape[1] * shape[2],))
            embed *= jax.lax.stop_gradient(fixed).reshape(*shape[1:], 1)
        return embed

    def _embed_static(self, static: Array | None) -> Array:
        if static is None or not static.size:
            return jnp.zeros((0, self.embedding_size), jnp.float32)
        static = static.astype(jnp.float32).reshape(len(static), -1)
        embed = self.param("embed_static", scaled_normal(0.5), (*static.shape, self.embedding_size))
        return jnp.sum(static[..., None] * embed, axis=1)

    def _tilt(self, time: Array, features: int) -> Array:
        """[T, F]: lets one feature count early and another late."""
        if not self.time_aware:
            return jnp.ones((len(time), features), jnp.float32)
        tilt = self.param("tilt", nn.initializers.zeros, (features,))
        return jnp.exp(_TREND_GAIN * (2 * time[:, None] - 1) * tilt[None])

    def _score_offset(self, time: Array) -> Array:
        """[T, 1 + D]: what is added to the scores of α and β."""
        start = jnp.array([[0.0] + [self.gate_start] * self.embedding_size], jnp.float32)
        return start + self._trend("trend", time, start.size)

    def _trend(self, name: str, time: Array, width: int) -> Array:
        """[T, width], piecewise linear in time. It is stored flat, so it is not penalised."""
        if not self.time_aware:
            return jnp.zeros((len(time), width), jnp.float32)
        hats = inputs.hats(time)
        trend = self.param(name, nn.initializers.zeros, (hats.shape[1] * width,))
        return _TREND_GAIN * hats @ trend.reshape(-1, width)

    def _heads(self, name: str) -> _Head:
        """Maps the encoder's two states to α's entry [1] and β's entries [D]."""
        width = 1 + self.embedding_size
        kernel = self.param(name, scaled_normal(1.0), (self.hidden_size, width))
        bias = self.param(f"{name}_bias", nn.initializers.zeros, (width,))
        layers = list(zip(_apart(kernel), _apart(bias), strict=True))
        return lambda states: [h @ w + b for h, (w, b) in zip(states, layers, strict=True)]

    def _sigma(self, x: Array) -> tuple[_Head | None, Array]:
        """Either heads on the encoder, or σ itself as [T, 1] or [T, 1 + D]."""
        source, zero = get_kind(self.attention).sigma, jnp.zeros((len(x), 1), x.dtype)
        if source == "constant":
            raw = self.param("sigma", nn.initializers.zeros, (1 + self.embedding_size,))
            return None, zero + nn.softplus(raw)[None]
        if source == "input" and self.sigma_from == "inputs":
            return None, MeasurementSigma(name="sigma")(x)
        return self._heads("sigma") if source else None, zero

    def _output_noise(self, key: Array, raw: Array, mask: Array) -> Array:
        """The noise of `ua+` on the logits, [C] or [T, C]."""
        width = raw.shape[-1:]
        level = self.param("noise_bias", nn.initializers.constant(-1.0), width)
        gain = self.get_variable("params", "noise_gain", jnp.ones(width))  # set by `rescale`
        if self.per_step:
            epsilon = draw_per_step(jax.random.normal, key, mask, width)
            return gain[None] * nn.softplus(raw + level[None]) * epsilon
        return gain * nn.softplus(raw + level) * jax.random.normal(key, width, raw.dtype)


def _apart(scores: Array) -> list[Array]:
    """α's part and β's, of [..., 1 + D] or of [..., 1] that serves both.

    Slicing a step's scores instead would put a slow padding into the backward pass.
    """
    return [scores, scores] if scores.shape[-1] == 1 else [scores[..., :1], scores[..., 1:]]
