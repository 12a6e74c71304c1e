"""The kinds of attention. They differ only in how α and β are drawn from μ and σ."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from jaxtyping import Array, Bool, Float

from uajax.errors import UajaxError
from uajax.ops import bernoulli_weights, multinomial_weights, squash_scores


class AttentionKind(NamedTuple):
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

    def alpha(
        self, key: Array, scores: Float[Array, " T"], mask: Bool[Array, " T"]
    ) -> tuple[Float[Array, " T"], Float[Array, ""] | None]:
        """α from its scores, and the log-probability of a discrete draw."""
        if self.discrete is None:
            return squash_scores(scores, mask=mask), None
        return self.discrete(key, scores, mask=mask)


KINDS = {
    "deterministic": AttentionKind(mc_dropout=False),
    "mc-dropout": AttentionKind(),
    "bernoulli": AttentionKind(discrete=bernoulli_weights),
    "multinomial": AttentionKind(discrete=multinomial_weights),
    "independent": AttentionKind(sigma="constant"),
    "ua": AttentionKind(sigma="input"),
    "ua+": AttentionKind(sigma="input", output_noise=True),
}


def get_kind(name: str) -> AttentionKind:
    """The kind of this name."""
    if name not in KINDS:
        raise UajaxError(f"attention is {name!r}; choose one of {', '.join(KINDS)}")
    return KINDS[name]
