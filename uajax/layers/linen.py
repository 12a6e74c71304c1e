"""Gaussian attention for Flax Linen.

The classes have the names of Flax's own, since Linen names parameters after their class.
"""

from dataclasses import fields
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.core import unfreeze
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from uajax.errors import UajaxError, name_some, warn
from uajax.layers import events, heads
from uajax.types import Batch, Measurements

__all__ = [
    "AttentionPooling",
    "EventPooling",
    "MultiHeadAttention",
    "MultiHeadDotProductAttention",
    "load_params",
]

_FLAX = nn.MultiHeadDotProductAttention
_REPLACED = ("attention_fn", "qk_attn_weights_einsum_cls", "attn_weights_value_einsum_cls")


class MultiHeadDotProductAttention(nn.MultiHeadDotProductAttention):
    """Flax's layer with scores z ~ N(μ, σ²), σ_ts = sigma_scale · f(uᵀq_t + b) · f(wᵀk_s).

    f is softplus / log 2, and each head learns u, w and b from 0. Noise comes from the "noise"
    stream or from `noise_rng`, whatever `deterministic` says; `sigma_scale=0` turns it off.
    "mu" and "sigma", [..., N, T, S], are sown if "intermediates" is mutable.

    Examples:
        >>> layer, x = MultiHeadDotProductAttention(num_heads=2), jnp.ones((3, 4))
        >>> sorted(jax.eval_shape(layer.init, jax.random.key(0), x)["params"])
        ['key', 'out', 'query', 'sigma_bias', 'sigma_key', 'sigma_query', 'value']
    """

    sigma_scale: Any = heads.SIGMA_SCALE

    @nn.compact
    def __call__(
        self,
        inputs_q: Array,
        inputs_k: Array | None = None,
        inputs_v: Array | None = None,
        *,
        mask: Array | None = None,
        sow_weights: bool = False,
        noise_rng: Array | None = None,
        sigma_scale: Any = None,
        **options: Any,
    ) -> Array:
        """Flax's call. `sigma_scale` replaces the layer's own, and may be traced."""
        settings = {f.name: getattr(self, f.name) for f in fields(_FLAX) if f.name != "name"}
        for name in _REPLACED:
            if settings[name] is not getattr(_FLAX, name):
                raise UajaxError(f"this layer computes the attention itself; leave {name} out")
        scale = self.sigma_scale if sigma_scale is None else sigma_scale
        noisy, alive = heads.is_noisy(scale), []
        if noisy and noise_rng is None:
            if not (self.has_rng("noise") or self.is_initializing()):
                raise UajaxError("attention noise needs a key; apply with rngs={'noise': key}")
            noise_rng = self.make_rng("noise")
        if noise_rng is not None and self.has_variable("cache", "cache_index"):
            noise_rng = jax.random.fold_in(noise_rng, self.get_variable("cache", "cache_index"))

        # Linen passes only the arguments that this signature names.
        def attention(
            query: Array, key: Array, value: Array, mask: Any, dropout_rng: Any, deterministic: bool
        ) -> Array:
            result = heads.attend_heads(
                self,
                self._sigma_params(query.shape[-1], noisy),
                (query, key, value),
                mask=mask,
                sigma_scale=scale,
                noise_rng=noise_rng,
                dropout_rng=None if deterministic else dropout_rng,
                read=self.is_mutable_collection("intermediates"),
            )
            for name, readout in result.readouts.items():
                if sow_weights or name != "attention_weights":
                    self.sow("intermediates", name, readout)
            alive.append(result.alive)
            return result.output

        inputs: tuple[Any, ...] = (inputs_q, inputs_k, inputs_v)
        if not self.decode and options.get("inputs_kv") is None:
            inputs = heads.hide_padding(mask, self.num_heads, *inputs)
        # In this layer's scope, Flax's own makes its parameters and cache under their usual paths.
        plain = _FLAX(**{**settings, "attention_fn": attention, "parent": self.scope})
        output = plain(*inputs, mask=mask, **options)
        return jnp.where(alive[0], output, 0)

    @nn.nowrap
    def _sigma_params(self, depth: int, noisy: bool) -> dict[str, Array]:
        shapes = heads.sigma_shapes(self.num_heads, self.num_heads, depth)
        if self.has_variable("params", "sigma_bias") or self.is_initializing():
            zeros = nn.initializers.zeros
            return {k: self.param(k, zeros, shape, self.param_dtype) for k, shape in shapes.items()}
        if noisy:
            warn("σ is constant, as its parameters are missing; add them with `load_params`")
        return {name: jnp.zeros(shape) for name, shape in shapes.items()}


class MultiHeadAttention(MultiHeadDotProductAttention):
    """The same layer, for models that use `flax.linen.MultiHeadAttention`."""


class AttentionPooling(nn.Module):
    """Pool [..., T, D] to [..., D]: a learned query, "probe", attends to the real steps."""

    num_heads: int = 1
    sigma_scale: Any = heads.SIGMA_SCALE
    dtype: Any = None

    @nn.compact
    def __call__(self, x: Array, *, mask: Array | None = None, **options: Any) -> Array:
        """`mask` is [..., T]; `options` go to the `MultiHeadAttention` named "attention"."""
        probe = self.param("probe", nn.initializers.normal(0.02), x.shape[-1:], jnp.float32)
        query, mask = heads.pooling_inputs(probe, x, mask)
        attention = MultiHeadAttention(
            self.num_heads, self.dtype, sigma_scale=self.sigma_scale, name="attention"
        )
        return attention(query, x, mask=mask, **options)[..., 0, :]


def load_params(fresh: Any, trained: Any) -> Any:
    """A converted model's `fresh` variables or parameters, with all but σ's taken from `trained`.

    `fresh` may hold shapes only, from `jax.eval_shape`; σ's parameters then start at 0.

    Examples:
        >>> load_params({"out": 0, "sigma_bias": 0}, {"out": 1})
        {'out': 1, 'sigma_bias': 0}
    """
    new, old = flatten_dict(unfreeze(fresh)), flatten_dict(unfreeze(trained))
    of_sigma = heads.sigma_shapes(0, 0, 0)
    wrong = [path for path in new if path not in old and path[-1] not in of_sigma]
    wrong += [path for path in old if path not in new or _shapes(old[path]) != _shapes(new[path])]
    if wrong:
        raise UajaxError(
            f"the two models differ at {name_some('/'.join(path) for path in wrong)}; "
            "replace each attention layer with the class of the same name, and change nothing else"
        )
    for path, leaf in new.items():
        if path not in old:
            old[path] = jnp.zeros_like(leaf) if isinstance(leaf, jax.ShapeDtypeStruct) else leaf
    return unflatten_dict(old)


def _shapes(leaf: Any) -> list[tuple[int, ...]]:
    return [jnp.shape(x) for x in jax.tree.leaves(leaf)]  # partitioned parameters are boxed


class EventPooling(nn.Module):
    """Pool one case's `Measurements` to a vector, by the attention of `EventAttention`: 31 numbers
    for each variable. Its trained parameter "heads" moves the heads from their start.

    The variables' normal scores and habits are not trained, and stand in the collection "scales".
    `uajax.init` and `uajax.fit` take them from the training cases, and so does Linen's own `init`
    if it is given many cases [cases, slots]. Without them, values should be standardised.

    Noise comes from `noise_rng` or the "noise" stream. With neither, none is drawn.
    """

    num_variables: int

    @nn.compact
    def __call__(
        self,
        measurements: Measurements,
        mask: Array | None = None,
        *,
        noise_rng: Array | None = None,
    ) -> Array:
        """`mask` is [slots], True at real measurements. Leading axes of cases are kept."""

        def first_arrays() -> dict[str, Array]:
            if jnp.ndim(measurements.value) != 2:
                return jax.tree.map(jnp.asarray, events.unsurveyed(self.num_variables))
            return events.surveyed(Batch(measurements, mask=mask), self.num_variables)

        heads = self.param("heads", nn.initializers.zeros, events.HEAD_SHAPE, "float32")
        arrays = self.variable("scales", events.SURVEY, first_arrays).value
        if noise_rng is None and self.has_rng("noise"):
            noise_rng = self.make_rng("noise")
        return events.pool_events(noise_rng, heads, arrays, measurements, mask)
