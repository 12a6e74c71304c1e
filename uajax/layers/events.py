"""What the Linen and the NNX `EventPooling` share: their arrays, and the call on one case."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from uajax._runtime.arithmetic import exactly
from uajax._runtime.sums import as_chunks
from uajax.ops import pooling
from uajax.ops.doubt import Habits
from uajax.ops.readings import Noisy, Survey, believed, read
from uajax.ops.series import BINS, REACH, Scales
from uajax.ops.survey import survey
from uajax.types import Batch, Measurements

SURVEY = "event_survey"  # the name under which a layer keeps it
HEAD_SHAPE = pooling.HEADS.shape
WIDTH = len(pooling.contrasts(len(pooling.HEADS)))
_USUAL_SPREAD_OF_TIME = 12.0


def unsurveyed(num_variables: int) -> dict[str, np.ndarray]:
    """The arrays of a layer that has seen no cases: u is asinh(value), and nothing is doubted."""
    ones, table = np.ones(num_variables + 1, "f4"), np.ones((num_variables + 1, BINS), "f4")
    spread = np.append(ones[1:], np.float32(_USUAL_SPREAD_OF_TIME))
    scales = Scales._make((0 * ones, spread, table * np.linspace(-REACH, REACH, BINS, dtype="f4")))
    habits = Habits._make((table[1:], ones[1:], ones[1:], table[1:], 0 * ones[1:], 0 * ones[1:]))
    return {**scales._asdict(), **habits._asdict(), "seen": np.zeros((), "f4")}


def surveyed(batch: Batch, num_variables: int, others: PyTree = None) -> dict[str, Array]:
    """Those of a layer that has seen these cases."""
    cases = as_chunks(
        Batch(batch.x, mask=batch.mask, weights=batch.weights), others, per_step=False
    )
    found = survey(cases, num_variables, num_variables, causal=False)
    return {**found.scales._asdict(), **found.habits._asdict(), "seen": np.ones((), "f4")}


def with_surveys(variables: PyTree, batch: Batch) -> PyTree:
    """A module's arrays, in which each layer that had seen no cases has seen these."""
    if not isinstance(variables, Mapping):
        return variables
    found = {name: with_surveys(inner, batch) for name, inner in variables.items()}
    if SURVEY in found:
        old = found[SURVEY]
        new = surveyed(batch, len(old["scatter"]), old)
        found[SURVEY] = {name: jnp.where(old["seen"] > 0, old[name], new[name]) for name in old}
    return found


@exactly
def pool_events(
    key: Array | None,
    heads: Float[Array, "H 2"],
    arrays: Mapping[str, Array],
    measurements: Measurements,
    mask: Array | None,
) -> Float[Array, "*cases D"]:
    """The summaries of one case's variables as a vector, or those of each of several cases."""
    arrays = jax.lax.stop_gradient(jax.tree.map(jnp.asarray, dict(arrays)))
    scales = Scales(*(arrays[name] for name in Scales._fields))
    habits = Habits(*(arrays[name] for name in Habits._fields))
    places = jnp.arange(len(habits.scatter), dtype=jnp.float32)
    known = Survey(scales, habits, places, places, places[:0])

    def one(case: Batch) -> Array:
        if np.ndim(case.x.value) > 1:
            return jax.vmap(one)(case)
        series, readings, doubt = read(known, case, causal=False)
        terms = pooling.terms(heads + pooling.HEADS, readings, 1, len(places))
        trust = believed(doubt.mu)
        if key is not None:
            noisy = Noisy.of(series, doubt, of_all=series.error is not None)
            trust = noisy.with_others(noisy.draw(key, 1.0), doubt)
        summary = pooling.summarise(terms.sums(trust), terms.ends, jnp.ones(1, jnp.float32))
        return (summary @ pooling.contrasts(len(pooling.HEADS))).ravel()

    return one(Batch(Measurements(*measurements), mask=mask))
