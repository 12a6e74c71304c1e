"""The kinds of attention. They differ only in how α and β are drawn from μ and σ."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from uajax.errors import UajaxError
from uajax.ops import bernoulli_weights, multinomial_weights, squash_scores
from uajax.ops.noise import normal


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

    def epsilon(self, key: Array, rank: Array, size: int) -> Array:
        """One step's ε of z = μ + σ ⊙ ε, which depends on the step's rank among the real ones."""
        if self.sigma is None:
            return jnp.zeros(size, jnp.float32)
        return normal(jax.random.fold_in(key, rank), (size,))

    def alpha(self, key: Array, scores: Array, mask: Array) -> tuple[Array, Array | None]:
        """α [T] from its scores, and the log-probability of a discrete draw."""
        if self.discrete is None:
            return squash_scores(scores, mask=mask), None
        return self.discrete(key, scores, mask=mask)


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
