"""RETAIN (Choi et al. 2016) with any kind of attention."""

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
from uajax.ops.recurrence import lstm
from uajax.types import Batch, Hyper, Keys, Output

_INNER_DROPOUT = 0.2  # the authors' rates are 0.05 at an LSTM's input and state, 0.25 at its output
_TIME_KNOTS = 4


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
        time_aware: whether the scores also get a learned function of the step's time.
        sigma_from: "inputs" for a head that reads the measurements; "encoder" for the paper's
            heads on the LSTMs.
        gate_start: β's initial score. Above 0, training starts from an additive model.
        encoder_penalty: the share of the penalty λ that applies to all but W and w.
    """

    attention: str = "ua"
    embedding_size: int = 32
    hidden_size: int = 16
    classes: int | None = None
    reverse: bool = False
    time_aware: bool = True
    sigma_from: str = "inputs"
    gate_start: float = 1.0
    encoder_penalty: float = 0.05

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
    def start_at(self, params: Any, logits: Array) -> Any:
        """`params` with b at the labels' base rate, which small steps would take long to reach."""
        return {**params, "bias": jnp.broadcast_to(logits, params["bias"].shape)}

    @nn.compact
    def __call__(self, keys: Keys, case: Batch, hyper: Hyper) -> Output:
        kind, size = get_kind(self.attention), self.embedding_size
        x, mask = _series(case)
        hide, *keep = self._dropout_masks(keys.dropout, x.shape[1], hyper)

        embed = self.param("embed", _normal(0.3), (*x.shape[1:], size))
        shown = x * hide[None, :, None]
        values = shown.reshape(len(x), -1) @ embed.reshape(-1, size)
        static = self._embed_static(case.static)
        values += jnp.sum(static, axis=0, keepdims=True)

        states = [self._encode(name, values, mask, k) for name, k in zip("ab", keep, strict=True)]
        mu = self._heads("mu", states, 0.3)
        mu += jnp.array([[0.0] + [self.gate_start] * size], mu.dtype)
        if self.time_aware:
            trend = self.param("trend", nn.initializers.zeros, (_TIME_KNOTS * (1 + size),))
            mu += _time_basis(case.times, mask) @ (3 * trend.reshape(_TIME_KNOTS, -1))
        sigma = self._sigma(x, states, mu.shape)
        noise_key, output_key = jax.random.split(keys.noise) if kind.output_noise else (keys.noise, None)
        alpha, beta, log_prob = kind.draw(noise_key, mu, sigma * hyper.noise_scale, mask)

        readout = self.param("readout", _normal(1.0), (size, self.classes or 1))
        bias = self.param("bias", nn.initializers.zeros, (self.classes or 1,))
        gates = alpha[:, None] * beta
        context = jnp.sum(gates * values, axis=0)
        noise = jnp.zeros_like(bias)
        if output_key is not None:
            head = nn.Dense(len(bias), bias_init=nn.initializers.constant(-1.0), name="noise")
            scale = nn.softplus(head(context)) * hyper.noise_scale
            noise = scale * jax.random.normal(output_key, bias.shape, bias.dtype)

        # The compiler drops these unless they are asked for.
        gated = gates[..., None] * readout[None]
        terms = {
            "logits": context @ readout + bias + noise,
            "contributions": jnp.einsum("tfj,fjd,tdc->tfc", shown, embed, gated),
            "static_contributions": static @ jnp.sum(gated, axis=0),
            "bias": bias,
            "output_noise": noise,
        }
        return Output(
            weights=alpha,
            mu=jnp.where(mask, mu[:, 0], 0),
            sigma=jnp.where(mask, sigma[:, 0], 0) if kind.sigma else None,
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

    def _embed_static(self, static: Array | None) -> Array:
        if static is None or not static.size:
            return jnp.zeros((0, self.embedding_size), jnp.float32)
        static = static.astype(jnp.float32).reshape(len(static), -1)
        embed = self.param("embed_static", _normal(0.5), (*static.shape, self.embedding_size))
        return jnp.sum(static[..., None] * embed, axis=1)

    def _encode(self, name: str, values: Array, mask: Array, keep: list[Array]) -> Array:
        shape = (self.embedding_size + self.hidden_size, 4 * self.hidden_size)
        kernel = self.param(f"lstm_{name}", _normal(1.4), shape)
        open_forget_gate = jnp.repeat(jnp.array([0, 1, 0, 0], jnp.float32), self.hidden_size)
        bias = self.param(f"lstm_{name}_bias", lambda _: open_forget_gate)
        inputs = values * keep[0][None]
        states = lstm(kernel, bias, inputs, keep=keep[1], mask=mask, reverse=self.reverse)
        return states * keep[2][None]

    def _heads(self, name: str, states: list[Array], scale: float) -> Array:
        """[T, 1 + D]: α's column from the first LSTM, and β's from the second."""
        alpha = nn.Dense(1, kernel_init=_normal(scale), name=f"{name}_alpha")
        beta = nn.Dense(self.embedding_size, kernel_init=_normal(scale), name=f"{name}_beta")
        return jnp.concatenate([alpha(states[0]), beta(states[1])], axis=1)

    def _sigma(self, x: Array, states: list[Array], shape: tuple[int, ...]) -> Array:
        source = get_kind(self.attention).sigma
        if source is None:
            return jnp.zeros(shape, x.dtype)
        if source == "constant":
            sigma = nn.softplus(self.param("sigma", nn.initializers.zeros, shape[1:]))
        elif self.sigma_from == "inputs":
            sigma = MeasurementSigma(name="sigma")(x)
        else:
            sigma = nn.softplus(self._heads("sigma", states, 0.3))
        return jnp.broadcast_to(sigma, shape)


def _series(case: Batch) -> tuple[Array, Array]:
    """x as [T, F, J] with zeros in its padding, and the mask."""
    if case.x.ndim not in (2, 3) or (case.mask is not None and case.mask.shape != case.x.shape[:1]):
        raise UajaxError("Retain takes x of shape [N, T, F] or [N, T, F, J], and a mask [N, T]")
    x = case.x.astype(jnp.float32).reshape(*case.x.shape[:2], -1)
    mask = step_mask(case.mask, x.shape[:1])
    return (x if case.mask is None else jnp.where(mask[:, None, None], x, 0)), mask


def _time_basis(times: Array | None, mask: Array) -> Array:
    """Hat functions [T, knots] of the time, which by default runs from 0 to 1 over real steps."""
    if times is None:
        rank = jnp.cumsum(mask.astype(jnp.float32))
        times = (rank - 1) / jnp.maximum(rank[-1] - 1, 1)
    position = jnp.clip(jnp.where(mask, times, 0), 0, 1).astype(jnp.float32) * (_TIME_KNOTS - 1)
    knots = jnp.arange(_TIME_KNOTS, dtype=jnp.float32)
    return jnp.maximum(1 - jnp.abs(position[:, None] - knots[None]), 0)
