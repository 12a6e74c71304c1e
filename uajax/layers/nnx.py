"""Gaussian attention for Flax NNX."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from uajax.errors import UajaxError
from uajax.layers import events, heads
from uajax.types import Batch, Measurements

__all__ = ["AttentionPooling", "EventPooling", "MultiHeadAttention"]


class MultiHeadAttention(nnx.MultiHeadAttention):
    """Flax's layer with scores z ~ N(μ, σ²), σ_ts = sigma_scale · f(uᵀq_t + b) · f(wᵀk_s).

    f is softplus / log 2, and each head learns u, w and b from 0. Noise comes from the call's
    `noise_rng` or `rngs`, or else from a stream that the layer keeps, whatever `deterministic`
    says; `sigma_scale=0` turns it off. `sow_weights` also sows "mu" and "sigma", [..., N, T, S].

    Examples:
        >>> layer = nnx.eval_shape(lambda: MultiHeadAttention(2, 4, rngs=nnx.Rngs(0)))
        >>> sorted(nnx.state(layer, nnx.Param))
        ['key', 'out', 'query', 'sigma_bias', 'sigma_key', 'sigma_query', 'value']
    """

    def __init__(
        self, *args: Any, rngs: nnx.Rngs, sigma_scale: float = heads.SIGMA_SCALE, **options: Any
    ) -> None:
        if "attention_fn" in options:
            raise UajaxError("this layer computes the attention itself; leave attention_fn out")
        super().__init__(*args, rngs=rngs, **options)
        self.sigma_scale = sigma_scale
        for name, shape in self._sigma_shapes().items():
            setattr(self, name, nnx.Param(jnp.zeros(shape, self.param_dtype)))
        self.noise_rngs = _own_stream(rngs) if options.get("keep_rngs", True) else None

    def __call__(
        self,
        inputs_q: Array,
        inputs_k: Array | None = None,
        inputs_v: Array | None = None,
        *,
        mask: Array | None = None,
        rngs: nnx.Rngs | nnx.RngStream | None = None,
        sow_weights: bool = False,
        decode: bool | None = None,
        noise_rng: Array | None = None,
        sigma_scale: Any = None,
        **options: Any,
    ) -> Array:
        """Flax's call. `sigma_scale` replaces the layer's own, and may be traced."""
        scale = self.sigma_scale if sigma_scale is None else sigma_scale
        decode, alive = self.decode if decode is None else decode, []
        if heads.is_noisy(scale) and noise_rng is None:
            noise_rng = self._noise_key(rngs)
        if noise_rng is not None and decode and self.cache_index is not None:
            noise_rng = jax.random.fold_in(noise_rng, self.cache_index[...])

        def attention(query: Array, key: Array, value: Array, **given: Any) -> Array:
            result = heads.attend_heads(
                self,
                {name: getattr(self, name)[...] for name in self._sigma_shapes()},
                (query, key, value),
                mask=given["mask"],
                sigma_scale=scale,
                noise_rng=noise_rng,
                dropout_rng=given["dropout_rng"],
                read=sow_weights,
                is_causal=given.get("is_causal", False) and not decode,  # the cache masks
            )
            for name, readout in result.readouts.items():
                self.sow(nnx.Intermediate, name, readout)
            alive.append(result.alive)
            return result.output

        inputs: tuple[Any, ...] = (inputs_q, inputs_k, inputs_v)
        if not decode:
            inputs = heads.hide_padding(mask, self.num_heads, *inputs)
        # A twin shares this layer's variables. The layer itself may not be changed under `jax.jit`.
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), attention_fn=attention)
        rngs = _stream(rngs, "dropout")
        output = nnx.MultiHeadAttention.__call__(
            twin, *inputs, mask=mask, rngs=rngs, decode=decode, **options
        )
        return jnp.where(alive[0], output, 0)

    def _sigma_shapes(self) -> dict[str, tuple[int, ...]]:
        key_heads = getattr(self, "num_kv_heads", self.num_heads)
        return heads.sigma_shapes(self.num_heads, key_heads, self.head_dim)

    def _noise_key(self, rngs: nnx.Rngs | nnx.RngStream | None) -> Array:
        stream = _stream(rngs, "noise") or self.noise_rngs
        if stream is None:
            raise UajaxError("attention noise needs a key; call with rngs=nnx.Rngs(noise=key)")
        return stream()


class AttentionPooling(nnx.Module):
    """Pool [..., T, D] to [..., D]: a learned query, `probe`, attends to the real steps."""

    def __init__(
        self,
        num_heads: int,
        in_features: int,
        *,
        rngs: nnx.Rngs,
        sigma_scale: float = heads.SIGMA_SCALE,
        dtype: Any = None,
    ) -> None:
        self.probe = nnx.Param(0.02 * jax.random.normal(rngs.params(), (in_features,), jnp.float32))
        self.attention = MultiHeadAttention(
            num_heads, in_features, decode=False, dtype=dtype, sigma_scale=sigma_scale, rngs=rngs
        )

    def __call__(self, x: Array, *, mask: Array | None = None, **options: Any) -> Array:
        """`mask` is [..., T]; `options` go to `attention`."""
        query, mask = heads.pooling_inputs(self.probe[...], x, mask)
        return self.attention(query, x, mask=mask, **options)[..., 0, :]


class EventPooling(nnx.Module):
    """Pool one case's `Measurements` to a vector of `out_features`, by the attention of
    `EventAttention`. Its trained parameter `heads` moves the heads from their start.

    The variables' normal scores and habits are not trained. They are those of the cases `like`, a
    `Batch`, or else `uajax.init` and `uajax.fit` take them from the training cases. Without
    either, values should be standardised. Noise comes from the call's `noise_rng`, or else from a
    stream that the layer keeps if it is given `rngs`.
    """

    def __init__(
        self, num_variables: int, *, like: Batch | None = None, rngs: nnx.Rngs | None = None
    ) -> None:
        self.out_features = events.WIDTH * num_variables
        self.heads = nnx.Param(jnp.zeros(events.HEAD_SHAPE, jnp.float32))
        arrays = (
            events.unsurveyed(num_variables)
            if like is None
            else events.surveyed(like, num_variables)
        )
        self.event_survey = nnx.Dict(
            {name: nnx.Variable(jnp.asarray(array)) for name, array in arrays.items()}
        )
        self.noise_rngs = None if rngs is None else _own_stream(rngs)

    def __call__(
        self,
        measurements: Measurements,
        mask: Array | None = None,
        *,
        noise_rng: Array | None = None,
    ) -> Array:
        """`mask` is [slots], True at real measurements. Leading axes of cases are kept."""
        if noise_rng is None and self.noise_rngs is not None:
            noise_rng = self.noise_rngs()
        arrays = {name: array[...] for name, array in self.event_survey.items()}
        return events.pool_events(noise_rng, self.heads[...], arrays, measurements, mask)


def _own_stream(rngs: nnx.Rngs) -> nnx.RngStream:
    """It draws nothing from the stream that initialises later layers. `nnx.reseed` finds it as
    "noise" if there is such a stream, and else as "default"."""
    if "noise" in rngs:
        return rngs.noise.fork()
    key = jax.random.fold_in(rngs.params.key[...], ~rngs.params.count[...])
    return nnx.RngStream(key, tag="default")


def _stream(rngs: nnx.Rngs | nnx.RngStream | None, name: str) -> nnx.RngStream | None:
    """The stream that serves `name`, if there is one."""
    if not isinstance(rngs, nnx.Rngs):
        return rngs
    return rngs[name] if name in rngs or "default" in rngs else None
