"""The same network in Flax, with uajax's attention in each of its twelve blocks."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import uajax

WIDTH, HEADS, PATCH, BLOCKS = 384, 6, 14, 12
Weights = Mapping[str, Any]
_ATTENTION = uajax.layers.linen.MultiHeadAttention(HEADS)


def block_weights(weights: Weights, number: int) -> dict[str, Any]:
    """One block's, with those of the attention as Flax names and shapes them."""
    prefix = f"encoder.layer.{number}."
    own = {name.removeprefix(prefix): w for name, w in weights.items() if name.startswith(prefix)}
    attention = {
        name: {
            "kernel": own[f"attention.attention.{name}.weight"].T.reshape(WIDTH, HEADS, -1),
            "bias": own[f"attention.attention.{name}.bias"].reshape(HEADS, -1),
        }
        for name in ("query", "key", "value")
    }
    attention["out"] = {
        "kernel": own["attention.output.dense.weight"].T.reshape(HEADS, -1, WIDTH),
        "bias": own["attention.output.dense.bias"],
    }
    fresh = jax.eval_shape(_ATTENTION.init, jax.random.key(0), jnp.zeros((1, WIDTH)))["params"]
    return {**own, "attention": uajax.layers.linen.load_params(fresh, attention)}


def norm(w: Weights, name: str, x: Array) -> Array:
    """Layer normalisation."""
    return (
        jax.nn.standardize(x, variance=x.var(axis=-1, keepdims=True), epsilon=1e-6)
        * w[f"{name}.weight"]
        + w[f"{name}.bias"]
    )


def block(w: Weights, x: Array, queries: int | None = None, **options: Any) -> Array:
    """The first `queries` tokens after one block. `options` go to its attention."""
    normed = norm(w, "norm1", x)
    asked = normed[..., :queries, :]
    attended: Any = _ATTENTION.apply({"params": w["attention"]}, asked, normed, **options)
    x = x[..., :queries, :] + w["layer_scale1.lambda1"] * attended
    hidden = norm(w, "norm2", x) @ w["mlp.fc1.weight"].T + w["mlp.fc1.bias"]
    hidden = nn.gelu(hidden, approximate=False) @ w["mlp.fc2.weight"].T + w["mlp.fc2.bias"]
    return x + w["layer_scale2.lambda1"] * hidden


def tokens(weights: Weights, images: np.ndarray, blocks: int) -> np.ndarray:
    """[N, 1 + patches, WIDTH] after so many blocks, at σ = 0."""
    count, side = len(images), images.shape[1] // PATCH
    patches = images.reshape(count, side, PATCH, side, PATCH, 3).transpose(0, 1, 3, 5, 2, 4)
    kernel = weights["embeddings.patch_embeddings.projection.weight"].reshape(WIDTH, -1)
    x = patches.reshape(count, side**2, -1) @ kernel.T
    x += weights["embeddings.patch_embeddings.projection.bias"]
    x = np.hstack([np.repeat(weights["embeddings.cls_token"], count, 0), x]) + weights["places"]
    plain = jax.jit(lambda w, x: block(w, x, sigma_scale=0))
    for number in range(blocks):
        x = plain(block_weights(weights, number), x)
    return np.asarray(x)
