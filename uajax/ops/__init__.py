"""The method's operations as pure functions, for use under `jit`, `vmap`, `grad` and `scan`."""

from uajax.ops.attention import attend, gaussian_scores, squash_scores
from uajax.ops.discrete import bernoulli_weights, multinomial_weights, score_function_surrogate
from uajax.ops.dot_product import dot_product_attention
from uajax.ops.noise import dropout
from uajax.ops.segments import attend_segments

__all__ = [
    "attend",
    "attend_segments",
    "bernoulli_weights",
    "dot_product_attention",
    "dropout",
    "gaussian_scores",
    "multinomial_weights",
    "score_function_surrogate",
    "squash_scores",
]
