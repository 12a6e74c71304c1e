"""RETAIN (Choi et al. 2016) with any kind of attention."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from uajax.errors import UajaxError
from uajax.models.kinds import get_kind
from uajax.models.sigma import MeasurementSigma
from uajax.ops import dropout
from uajax.ops.attention import step_mask
from uajax.ops.penalty import squared_norm
from uajax.ops.recurrence import lstm_step
from uajax.ops.relevance import relevance
from uajax.types import Batch, Hyper, Keys, Output

_INNER_DROPOUT = 0.2  # the authors' rates are 0.05 at an LSTM's input and state, 0.25 at its output
_TIME_KNOTS = 4
_TREND_GAIN = 3.0  # trends must grow larger than weights do in the same few Adam steps


def _normal(scale: float) -> nn.initializers.Initializer:
    """N(0, scale² / fan-in), where every axis but the last is an input."""

    def init(key: Array, shape: Any, dtype: Any = jnp.float32, out_sharding: Any = None) -> Array:
        values = jax.random.normal(key, shape, dtype)
        return values * scale * (shape[-1] / values.size) ** 0.5

    return init


class Retain(nn.Module):
    """logit = wᵀ Σ_t α_t β_t ⊙ v_t + b, for one case.

    v_t = W x_t is linear, and two LSTMs that read it give the scores of α (a softmax over steps)
    and of β (a tanh for each step and channel). So feature k at step t contributes exactly
    α_t wᵀ(β_t ⊙ W_k x_tk). Static inputs are embedded into every v_t and have terms of their own.

    Attributes:
        attention: `ua`, `ua+`, `independent`, `bernoulli`, `multinomial`, `deterministic`, or
            `mc-dropout` (deterministic attention that keeps dropout on in prediction).
        embedding_size: D.
        hidden_size: the size of each LSTM.
        classes: None for one logit, or the number of logits.
        reverse: whether the LSTMs read from the last step to the first, as in the paper.
        time_aware: whether the scores, and each feature's weight, get a learned trend in time.
        sigma_from: "inputs" for a head that reads the measurements; "encoder" for the paper's
            heads on the LSTMs.
        gate_start: β's initial score. Above 0, training starts from an additive model.
        relevance: whether `init` scales each input by how well it alone tracks the label, so
            that the penalty bears hardest on inputs that look like noise.
        encoder_penalty: the share of the penalty λ that applies to all but W and w.
    """

    attention: str = "ua"
    embedding_size: int = 32
    hidden_size: int = 16
    classes: int | None = None
    reverse: bool = False
    time_aware: bool = True
    sigma_from: str = "inputs"
    gate_start: float = 0.5
    relevance: bool = True
    encoder_penalty: float = 0.02

    def __post_init__(self) -> None:
        get_kind(self.attention)
        if self.sigma_from not in ("inputs", "encoder"):
            raise UajaxError(f"sigma_from is {self.sigma_from!r}; use 'inputs' or 'encoder'")
        super().__post_init__()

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
    def adapt(self, params: Any, batch: Batch, base_logits: Array) -> Any:
        """Fresh `params` with b at the base rate, which small steps would be slow to reach, and
        with the relevance of the batch's inputs."""
        params = {**params, "bias": params["bias"] + base_logits}
        if self.relevance:
            x, mask = jax.vmap(_series)(batch)
            categorical = self.classes and batch.y.ndim == 1
            y = jax.nn.one_hot(batch.y.astype(int), self.classes or 1) if categorical else batch.y
            weights = jnp.where(mask, batch.weights[:, None], 0)
            params["relevance"] = relevance(x.reshape(*mask.shape, -1), y, weights)
        return params

    @nn.nowrap
    def rescale(self, params: Any, slope: float, shift: float) -> Any:
        """The parameters whose logit, output noise aside, is slope · logit + shift."""
        return {
            **params,
            "readout": slope * params["readout"],
            "bias": slope * params["bias"] + shift,
        }

    @nn.compact
    def __call__(self, keys: Keys, case: Batch, hyper: Hyper) -> Output:
        kind, size, outputs = get_kind(self.attention), self.embedding_size, self.classes or 1
        x, mask = _series(case)
        time = _times(case.times, mask)
        hide, *keep = self._dropout_masks(keys.dropout, x.shape[1], hyper)
        noise_key, output_key = keys.noise, None
        if kind.output_noise:
            noise_key, output_key = jax.random.split(noise_key)

        embed, gain = self._embedding(x.shape), self._tilt(time, x.shape[1])
        static = self._embed_static(case.static)
        cells = [self._lstm(name) for name in ("alpha", "beta")]
        mu_head, offset = self._heads("mu"), self._score_offset(time)
        sigma_head, given_sigma = self._sigma(x)
        readout = self.param("readout", _normal(1.0), (size, outputs))
        heads = readout
        if kind.output_noise:
            scale_head = self.param("noise", _normal(0.3), (size, outputs))
            heads = jnp.concatenate([readout, scale_head], axis=1)

        # All that is as wide as D happens inside the scan, where a step's arrays stay in the
        # cache and nothing is transposed. Outputs that nobody reads are dropped by the compiler.
        def step(old: Any, item: Any) -> tuple[Any, Any]:
            x_t, gain_t, offset_t, sigma, real, rank = item
            shown = x_t * jnp.repeat(gain_t * hide, x.shape[2])
            v = shown @ embed.reshape(-1, size) + jnp.sum(static, axis=0)
            new = [
                lstm_step(*cell, v * keep_input, h * keep_state, c)
                for cell, (h, c), (keep_input, keep_state, _) in zip(cells, old, keep, strict=True)
            ]
            states = [h * masks[2] for (h, _), masks in zip(new, keep, strict=True)]
            mu = mu_head(states) + offset_t
            sigma = nn.softplus(sigma_head(states)) if sigma_head else sigma
            z = kind.scores(noise_key, rank, mu, sigma * hyper.noise_scale)
            beta = jnp.tanh(z[1:])
            if case.mask is not None:
                new = jax.tree.map(partial(jnp.where, real), new, old)
            return new, (z[0], (beta * v) @ heads, mu[0], sigma[0], beta, shown)

        start = [(jnp.zeros(self.hidden_size, x.dtype),) * 2] * 2
        ranks = jnp.cumsum(mask, dtype=jnp.uint32)
        items = (x.reshape(len(x), -1), gain, offset, given_sigma, mask, ranks)
        _, steps = jax.lax.scan(step, start, items, reverse=self.reverse)
        scores, read, mu, sigma, beta, shown = steps
        alpha, log_prob = kind.alpha(noise_key, scores, mask)
        pooled = jnp.sum(alpha[:, None] * read, axis=0)

        bias = self.param("bias", nn.initializers.zeros, (outputs,))
        noise = jnp.zeros_like(bias)
        if output_key is not None:
            level = self.param("noise_bias", nn.initializers.constant(-1.0), (outputs,))
            scale = nn.softplus(pooled[outputs:] + level) * hyper.noise_scale
            noise = scale * jax.random.normal(output_key, bias.shape, bias.dtype)
        gated = (alpha[:, None] * beta)[..., None] * readout[None]
        per_input = jnp.einsum("fjd,tdc->tfjc", embed, gated)
        terms = {
            "logits": pooled[:outputs] + bias + noise,
            "contributions": jnp.sum(shown.reshape(*x.shape, 1) * per_input, axis=2),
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
        """The features' mask, then each LSTM's input, state and output masks; one draw a case."""
        inner, size, hidden = _INNER_DROPOUT * hyper.dropout, self.embedding_size, self.hidden_size
        sites = [(features, hyper.input_dropout)]
        sites += [(size, inner), (hidden, inner), (hidden, hyper.dropout)] * 2
        rates = jnp.concatenate([jnp.full(width, rate, jnp.float32) for width, rate in sites])
        drawn = dropout(key, jnp.ones_like(rates), rates)
        masks = jax.lax.split(drawn, [width for width, _ in sites])
        return [masks[0], masks[1:4], masks[4:]]

    def _embedding(self, shape: tuple[int, ...]) -> Array:
        """W, as [F, J, D]."""
        # A model that starts additive learns best from small weights; a closed gate needs more.
        start = _normal(0.3 if self.gate_start else 2.0)
        embed = self.param("embed", start, (*shape[1:], self.embedding_size))
        if self.relevance:
            fixed = self.param("relevance", nn.initializers.ones, (shape[1] * shape[2],))
            embed *= jax.lax.stop_gradient(fixed).reshape(*shape[1:], 1)
        return embed

    def _embed_static(self, static: Array | None) -> Array:
        if static is None or not static.size:
            return jnp.zeros((0, self.embedding_size), jnp.float32)
        static = static.astype(jnp.float32).reshape(len(static), -1)
        embed = self.param("embed_static", _normal(0.5), (*static.shape, self.embedding_size))
        return jnp.sum(static[..., None] * embed, axis=1)

    def _tilt(self, time: Array, features: int) -> Array:
        """[T, F]: lets one feature count early and another late."""
        if not self.time_aware:
            return jnp.ones((len(time), features), jnp.float32)
        tilt = self.param("tilt", nn.initializers.zeros, (features,))
        return jnp.exp(_TREND_GAIN * (2 * time[:, None] - 1) * tilt[None])

    def _score_offset(self, time: Array) -> Array:
        """[T, 1 + D]: what is added to the scores of α and β, piecewise linear in time."""
        start = jnp.array([[0.0] + [self.gate_start] * self.embedding_size], jnp.float32)
        if not self.time_aware:
            return jnp.broadcast_to(start, (len(time), start.size))
        trend = self.param("trend", nn.initializers.zeros, (_TIME_KNOTS * start.size,))
        knots = jnp.arange(_TIME_KNOTS, dtype=jnp.float32)
        hats = jnp.maximum(1 - jnp.abs(time[:, None] * (_TIME_KNOTS - 1) - knots[None]), 0)
        return start + _TREND_GAIN * hats @ trend.reshape(_TIME_KNOTS, -1)

    def _lstm(self, name: str) -> tuple[Array, Array]:
        shape = (self.embedding_size + self.hidden_size, 4 * self.hidden_size)
        open_forget_gate = jnp.repeat(jnp.array([0, 1, 0, 0], jnp.float32), self.hidden_size)
        kernel = self.param(f"lstm_{name}", _normal(1.4), shape)
        return kernel, self.param(f"lstm_{name}_bias", lambda _: open_forget_gate)

    def _heads(self, name: str) -> Callable[[list[Array]], Array]:
        """Maps the two LSTMs' states to [1 + D]: α's entry from the first, β's from the second."""
        width = 1 + self.embedding_size
        kernel = self.param(name, _normal(1.0), (self.hidden_size, width))
        bias = self.param(f"{name}_bias", nn.initializers.zeros, (width,))
        is_alpha = jnp.arange(width)[None] == 0
        blocks = jnp.concatenate([jnp.where(is_alpha, kernel, 0), jnp.where(is_alpha, 0, kernel)])
        return lambda states: jnp.concatenate(states) @ blocks + bias

    def _sigma(self, x: Array) -> tuple[Callable[[list[Array]], Array] | None, Array]:
        """Either heads on the LSTMs, or σ itself as [T, 1] or [T, 1 + D]."""
        source, zero = get_kind(self.attention).sigma, jnp.zeros((len(x), 1), x.dtype)
        if source == "constant":
            raw = self.param("sigma", nn.initializers.zeros, (1 + self.embedding_size,))
            return None, zero + nn.softplus(raw)[None]
        if source == "input" and self.sigma_from == "inputs":
            return None, MeasurementSigma(name="sigma")(x)
        return self._heads("sigma") if source else None, zero


def _series(case: Batch) -> tuple[Array, Array]:
    """x as [T, F, J] with zeros in its padding, and the mask."""
    if case.x.ndim not in (2, 3) or (case.mask is not None and case.mask.shape != case.x.shape[:1]):
        raise UajaxError("Retain takes x of shape [N, T, F] or [N, T, F, J], and a mask [N, T]")
    x = case.x.astype(jnp.float32).reshape(*case.x.shape[:2], -1)
    mask = step_mask(case.mask, x.shape[:1])
    return (x if case.mask is None else jnp.where(mask[:, None, None], x, 0)), mask


def _times(times: Array | None, mask: Array) -> Array:
    """Each step's time from 0 to 1; by default the real steps are spread evenly."""
    if times is None:
        rank = jnp.cumsum(mask.astype(jnp.float32))
        times = (rank - 1) / jnp.maximum(rank[-1] - 1, 1)
    return jnp.clip(jnp.where(mask, times, 0), 0, 1).astype(jnp.float32)
