"""The interval on a prediction, from running moments of its logit, split by the source of doubt."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from uajax.likelihoods import Likelihood, from_link, to_link
from uajax.types import Output, Prediction
from uajax.uncertainty import stable_mean

_Z90 = 1.6449


class Doubt(NamedTuple):
    """Means over weight draws, on the scale of `likelihoods.to_link` and with cases first.

    Attributes:
        centre: the mean.
        between: the variance between weight draws, and the `Output.residual` that they miss.
        within: the variance between the noise draws under one.
        unmeasured: the variance from what was not measured.
        doubts_reversed: how far the mean moves in `Output.doubts_reversed`.
    """

    centre: Array
    between: Array
    within: Array
    unmeasured: Array
    doubts_reversed: Array

    @classmethod
    def of(
        cls,
        likelihood: Likelihood,
        outputs: Output,
        temperature: float | Array,
        used: Bool[Array, " W"],
        per_step: bool,
    ) -> "Doubt":
        """Those of a chunk's `used` weight draws, from outputs [W, R, N, ...]."""
        link = jax.vmap(jax.vmap(jax.vmap(partial(to_link, likelihood))))
        logits, noise = outputs.logits, outputs.output_noise
        noise = jnp.zeros_like(logits) if noise is None else noise.astype(logits.dtype)
        logits -= noise
        # A step of one standard deviation carries a variance through the link. Its signs matter
        # only among classes, whose steps should cancel as independent ones do.
        shape = (*logits.shape[:2], *(1,) * (1 + per_step), *logits.shape[3 + per_step :])
        signs = np.random.default_rng(0).choice(np.array([-1, 1], "f4"), shape)
        if outputs.unmeasured is not None:
            noise = jnp.sqrt(outputs.unmeasured) * signs
        links = link(logits / temperature)
        per_draw = jax.vmap(stable_mean)(links)
        centre = stable_mean(per_draw, used)

        def variance_from(step: Array) -> Array:
            return jnp.mean((link((logits + step) / temperature) - links) ** 2, axis=1)

        between = (per_draw - centre[None]) ** 2
        if outputs.residual is not None:
            between += variance_from(jnp.sqrt(outputs.residual) * signs)
        parts = between, jnp.mean((links - per_draw[:, None]) ** 2, axis=1), variance_from(noise)
        moved = jnp.zeros_like(per_draw)
        if outputs.doubts_reversed is not None:
            moved = link(outputs.doubts_reversed[:, :1] / temperature)[:, 0] - per_draw
        return cls(centre, *(stable_mean(part, used) for part in (*parts, moved)))

    def add(self, new: "Doubt", count: Array, before: Array) -> "Doubt":
        """Merge `count` draws that follow `before` others."""
        share = count.astype(new.centre.dtype) / (before + count).astype(new.centre.dtype)
        merged = jax.tree.map(lambda a, b: a + (b - a) * share, self, new)
        apart = share * (1 - share) * (new.centre - self.centre) ** 2
        return merged._replace(between=merged.between + apart)

    def interval(
        self, prediction: Prediction, likelihood: Likelihood, noise_samples: int, *, nested: bool
    ) -> Prediction:
        """The prediction with its interval. Unless weight draws share their noise draws, these are
        `nested`, and part of their variance shows between the weight draws."""
        readings = self.within * noise_samples / max(noise_samples - 1, 1)
        training = jnp.maximum(self.between - float(nested) * readings / noise_samples, 0)
        reach = _Z90 * jnp.sqrt(training + readings + self.unmeasured)
        # A doubted reading may be real or not, so the interval holds either answer.
        below, above = (
            jnp.maximum(reach, -self.doubts_reversed),
            jnp.maximum(reach, self.doubts_reversed),
        )
        farther = jnp.maximum(below, above)
        readings += (farther - reach) * (farther + reach) / _Z90**2
        return prediction._replace(
            low=jnp.minimum(from_link(likelihood, self.centre - below), prediction.mean),
            high=jnp.maximum(from_link(likelihood, self.centre + above), prediction.mean),
            training_variance=training,
            readings_variance=readings,
            unmeasured_variance=self.unmeasured,
        )
