"""A classifier that attends over patches, with each kind of attention."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

import uajax
from uajax import ops

DISCRETE = {"bernoulli": ops.bernoulli_weights, "multinomial": ops.multinomial_weights}


class PatchClassifier(nn.Module):
    """v_j = MLP(patch_j), μ_j and σ_j are read from v_j, and the logits from Σ_j a_j v_j."""

    kind: str
    width: int = 32

    @nn.compact
    def __call__(self, keys: uajax.Keys, case: uajax.Batch, hyper: uajax.Hyper) -> uajax.Output:
        values = nn.relu(nn.Dense(self.width)(case.x))
        values = nn.relu(nn.Dense(self.width)(values))
        # One mask for all patches is one draw of the weights.
        values = ops.dropout(keys.dropout, values, hyper.dropout, shared=(0,))
        mu = nn.Dense(1, name="mu")(values)[:, 0]
        key, output_key = jax.random.split(keys.noise) if self.kind == "ua+" else (keys.noise,) * 2
        sigma = log_prob = None
        if self.kind in DISCRETE:
            weights, log_prob = DISCRETE[self.kind](key, mu)
            context = weights @ values / jnp.maximum(weights.sum(), 1)
        elif self.kind == "mc-dropout":
            context = ops.squash_scores(mu) @ values
        else:
            inputs = jnp.zeros_like(values) if self.kind == "independent" else values
            sigma = self._sigma(inputs, 1, "sigma")[:, 0]
            context, _ = uajax.attend(key, mu, hyper.noise_scale * sigma, values)
        logits = nn.Dense(10, name="logits")(context)
        if self.kind == "ua+":
            spread = hyper.noise_scale * self._sigma(context, 10, "output_sigma")
            logits += spread * jax.random.normal(output_key, logits.shape)
        return uajax.Output(logits, mu=mu, sigma=sigma, log_prob=log_prob)

    def _sigma(self, x: Array, size: int, name: str) -> Array:
        return nn.softplus(nn.Dense(size, kernel_init=nn.initializers.zeros, name=name)(x))
