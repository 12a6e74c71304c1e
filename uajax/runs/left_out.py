"""Out-of-sample predictions for a model that trained on every case, by leaving each subject out."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from uajax._runtime.batching import take
from uajax.core.evidence_epoch import refitter
from uajax.core.intervals import Doubt
from uajax.core.moments import Moments, Tally
from uajax.likelihoods import Likelihood
from uajax.runs.preparing import Job
from uajax.runs.rows import by_weight
from uajax.runs.run import Run, seed_key
from uajax.types import Output, Prediction, TrainState

_DRAWS = 12


class LeftOut(NamedTuple):
    """Draws of labelled rows' logits before any rescaling, with their σ and their labels."""

    logits: Float[np.ndarray, "N S C"]
    sigma: Float[np.ndarray, " N"]
    labels: np.ndarray

    @classmethod
    def of(cls, job: Job, state: TrainState) -> "LeftOut":
        """From the trained state of a job's only member."""
        from scipy.special import ndtri

        params = take(state.params, 0)
        own = refitter(job.recipe, job.batch, job.splits[0], params, job.settings.batch_size)
        slots, (mean, variance), sigma = own.left_out(seed_key(job.settings.seed), params)
        labels = job.labels[slots.row, slots.step] if own.model.per_step else job.labels[slots.row]
        # The normal's quantiles stand for it better than so few random draws would.
        quantiles = ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS)
        quantiles = np.tile(quantiles[:, None] / quantiles.std(), mean.shape[1])
        epsilon = np.random.default_rng(0).permuted(quantiles, axis=0)
        found = cls(mean[:, None] + np.sqrt(variance)[:, None] * epsilon, sigma, labels)
        weights = job.batch.weights
        return found if weights is None else take(found, by_weight(weights[slots.row]))

    def predict(
        self, run: Run, *, return_samples: bool = False, **_: object
    ) -> tuple[Prediction, np.ndarray]:
        """The prediction under this run's rescaling and temperature, and the labels."""
        slope, shift = run.state.params["line"][0]
        logits = (slope * self.logits + shift).astype(np.float32)[:, :, None]
        logits = logits if run.outcome.outputs else logits[..., 0]
        prediction = _summary(logits, self.sigma, run.temperature, run.outcome.stating)
        return run.outcome.stated(jax.device_get(prediction))._replace(
            logits=logits if return_samples else None
        ), self.labels


@partial(jax.jit, static_argnames="likelihood")
def _summary(logits: Array, sigma: Array, temperature: float, likelihood: Likelihood) -> Prediction:
    used, sigma = jnp.ones(_DRAWS, bool), jnp.broadcast_to(sigma, (_DRAWS, len(sigma)))
    moments = Moments.of(likelihood, jnp.moveaxis(logits, 0, 2), temperature, sigma, used)
    tally = Tally.start(moments).add(moments, *map(jnp.int32, (_DRAWS, 0, 0)))
    doubt = Doubt.of(likelihood, Output(jnp.moveaxis(logits, 0, 2)), temperature, used, False)
    return doubt.interval(tally.prediction(likelihood, 1, _DRAWS), likelihood, 1, nested=False)
