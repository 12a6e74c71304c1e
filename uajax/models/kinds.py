"""The kinds of attention. They differ only in how α and β are drawn from μ and σ."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from uajax.errors import UajaxError
from uajax.ops import bernoulli_weights, gaussian_scores, multinomial_weights, squash_scores


class Kind(NamedTuple):
    """How one kind of attention draws.

    Attributes:
        sigma: where σ comes from: nowhere, a learned constant, or a head that reads the input.
        discrete: draws α and its log-probability from α's scores, in place of the softmax.
        output_noise: whether the logit gets input-dependent Gaussian noise too.
        mc_dropout: whether dropout stays on in prediction.
    """

    sigma: Literal["constant", "input"] | None = None
    discrete: Callable[..., tuple[Array, Array]] | None = None
    output_noise: bool = False
    mc_dropout: bool = True

    def draw(
        self, key: Array, mu: Array, sigma: Array, mask: Array
    ) -> tuple[Array, Array, Array | None]:
        """α [T], β [T, D] and any discrete draw's log-probability, from scores [T, 1 + D]."""
        z = gaussian_scores(key, mu, sigma, mask=mask, per_channel=True) if self.sigma else mu
        beta = jnp.tanh(z[:, 1:])
        if self.discrete is None:
            return squash_scores(z[:, 0], mask=mask), beta, None
        alpha, log_prob = self.discrete(key, z[:, 0], mask=mask)
        return alpha, beta, log_prob


KINDS = {
    "deterministic": Kind(mc_dropout=False),
    "mc-dropout": Kind(),
    "bernoulli": Kind(discrete=bernoulli_weights),
    "multinomial": Kind(discrete=multinomial_weights),
    "independent": Kind(sigma="constant"),
    "ua": Kind(sigma="input"),
    "ua+": Kind(sigma="input", output_noise=True),
}


def get_kind(name: str) -> Kind:
    """The kind of this name."""
    if name not in KINDS:
        raise UajaxError(f"attention is {name!r}; choose one of {', '.join(KINDS)}")
    return KINDS[name]
