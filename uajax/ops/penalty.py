"""What is left of the weights' KL term under MC dropout."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree


def squared_norm(params: PyTree) -> Array:
    """‖M‖², over the leaves that have two or more axes, which leaves out plain biases."""
    return jnp.asarray(sum(jnp.sum(p**2) for p in jax.tree.leaves(params) if jnp.ndim(p) > 1))
