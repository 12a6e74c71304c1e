"""A σ head that judges each step's measurements themselves."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from uajax.models.weights import zeros

# Early stopping ends training after a few hundred Adam steps. Multiplying the weights makes each
# of those steps count for more.
_SPEED = 3.0


class MeasurementSigma(nn.Module):
    """σ_t = softplus(Σ_k f(x_tk)).

    The small network f is shared by all features, up to a gain and an offset for each, so what
    it learns of one feature's faults carries over to the others.
    """

    width: int = 8

    @nn.compact
    def __call__(self, x: Float[Array, "T F J"]) -> Float[Array, "T 1"]:
        features = x.shape[1]
        offset = self.param("offset", zeros, (features * self.width,))
        gain = jnp.exp(2 * self.param("gain", zeros, (features,)))
        hidden = nn.Dense(self.width, name="hidden")(_SPEED * x)
        hidden = nn.relu(hidden + _SPEED * offset.reshape(1, features, -1))
        pooled = jnp.sum(hidden * gain[None, :, None], axis=1) / features**0.5
        start = nn.initializers.constant(-1.0)
        head = nn.Dense(1, kernel_init=zeros, bias_init=start, name="out")
        return nn.softplus(head(_SPEED * pooled))
