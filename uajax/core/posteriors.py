"""Posteriors over a model's weights, q(ω). Training and prediction ask one for each weight draw."""

from dataclasses import dataclass
from typing import Protocol

from jaxtyping import Array, PyTree

from uajax._runtime.batching import take


class Posterior(Protocol):
    """A small hashable object, which a model names as its `weight_posterior`.

    Its arrays, such as scales or a Cholesky factor, live in the parameters. They are then trained,
    averaged, swept and saved with the rest.

    One that draws only a readout has `shared_draws`, the number of its draws that share their noise
    draws, so that the attention is computed once for all of them. If it is also Gaussian, and the
    logits are linear in it, it is `mirrored`: each odd draw mirrors the one before about the mean.
    """

    def sample(self, key: Array, number: Array, params: PyTree) -> PyTree:
        """ω̃ ~ q: the parameters that the model is called with in one weight draw.

        The key is the same for all draws and cases, so fold the draw's `number` into it.
        """


@dataclass(frozen=True)
class Dropout:
    """MC dropout (Gal and Ghahramani 2016): ω̃ is the parameters M with random rows set to zero.

    Masking a row of M is masking the input that it multiplies, which is far cheaper. So M is
    handed on whole, and the model draws each case's masks from `keys.dropout`.
    """

    def sample(self, key: Array, number: Array, params: PyTree) -> PyTree:
        return params


@dataclass(frozen=True)
class Ensemble:
    """An even mixture of members (Lakshminarayanan et al. 2017), each with a posterior `within`.

    Its parameters are the members', stacked, and the number of the one whose turn it is. Members
    take turns instead of being drawn, so that their differences add no Monte-Carlo error.
    """

    within: Posterior

    def sample(self, key: Array, number: Array, params: tuple[PyTree, Array]) -> PyTree:
        stacked, member = params
        return self.within.sample(key, number, take(stacked, member))
