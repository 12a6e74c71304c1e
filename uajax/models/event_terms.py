"""Splitting the default model's logit exactly: logit = b + gᵀc, by input and by reading."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from uajax.models.network import Case, Network, Pooled, Readout
from uajax.ops import pooling, prototypes
from uajax.ops.pooling import Terms
from uajax.ops.series import pick
from uajax.types import MeasurementOutput, Output


class Secant(NamedTuple):
    """The context c at the explained step, and g for which logit = b + gᵀ(c − centre)."""

    step: Int[Array, ""] | int
    c: Float[Array, " D"]
    g: Float[Array, "D C"]

    @classmethod
    def of(
        cls,
        network: Network,
        readout: Readout,
        c: Float[Array, "T D"],
        e: Float[Array, "T K"],
        times: Float[Array, " steps"] | None,
    ) -> "Secant":
        """At the last real step."""
        step: Array | int = 0
        if network.per_step:
            assert times is not None
            step = times.shape[0] - 1 - jnp.argmax(jnp.isfinite(times[::-1]))
        frame = network.params["frame"]
        width = frame["prototypes"].shape[1]
        slope = prototypes.slope(e[step, :width], frame["prototypes"], readout.beta)
        rho = readout.rho + jnp.pad(slope, ((0, len(readout.rho) - width), (0, 0)))
        return cls(step, c[step], network.relevance[:, None] * (frame["embedding"] @ rho))


def by_input(
    network: Network,
    pooled: Pooled,
    readout: Readout,
    secant: Secant,
    static_inputs: Int[np.ndarray, " S"],
) -> Output:
    """The terms of whole variables, as one step, and of the static inputs."""
    layout, params = network.layout, network.params
    # One product sums the entries of each term, which is quicker than many short sums.
    term_of, statics = np.zeros(layout.size, int), static_inputs.max(initial=-1) + 1
    summary, static, _ = layout.parts(term_of)
    summary[:] = 1 + np.arange(layout.pooled)[:, None]
    summary[:, layout.values :] += layout.pooled
    static[:] = 1 + 2 * layout.pooled + static_inputs[:, None]
    ends = np.cumsum([1, layout.pooled, layout.pooled, statics])
    entries = layout.centred(secant.c, params["frame"]["centre"])[:, None] * secant.g
    sums = jnp.einsum("dc,dk->kc", entries, jax.nn.one_hot(term_of, ends[-1], dtype=jnp.float32))
    (of_time,), values, measured, of_static = jnp.split(sums, ends[:-1])
    unmeasured = network.unmeasured(secant.c) * params["line"][0] ** 2
    if pooled.codes is not None:
        places = params["survey"]["place"].astype(jnp.int32)
        values, measured, unmeasured = (
            pick(jnp.pad(part, ((0, 1), (0, 0))), places) for part in (values, measured, unmeasured)
        )
        values = values.at[pooled.codes.variable].add(_of_codes(pooled, readout, secant))
    intercept = readout.bias + of_time
    return Output(
        None,
        contributions=values[None],
        static_contributions=of_static,
        bias=intercept + measured.sum(axis=0),
        measurements=MeasurementOutput._make([*[None] * 5, measured, intercept, unmeasured]),
    )


def by_reading(
    output: Output,
    network: Network,
    case: Case,
    terms: Terms,
    pooled: Pooled,
    drawn: Float[Array, " K"],
    readout: Readout,
    secant: Secant,
) -> Output:
    """`by_input`'s output, with each variable's term shared among its readings and steps."""
    layout, trust = network.layout, pooled.noisy.with_others(drawn, case.doubt)
    if network.per_step:  # all that was known at the last step, as one step
        readings = case.readings._replace(step=(case.step > secant.step).astype(jnp.int32))
        terms = pooling.terms(network.heads, readings, 1, layout.pooled)
    (sums,) = terms.sums(trust) if network.per_step else pooled.sums(drawn)
    parts = (layout.parts(x)[0] for x in (secant.c, network.params["frame"]["centre"], secant.g))
    each = pooling.contributions(terms, trust, sums, *parts)
    if pooled.codes is not None:
        each += _of_codes(pooled, readout, secant)
    cells = jnp.zeros((case.steps, *output.contributions.shape[1:]), each.dtype)
    attention, order = pooling.attention(terms, trust, sums), case.series.order
    given = jnp.zeros_like(order).at[order].set(jnp.arange(order.shape[0], dtype="i4"))
    fields = each, attention, case.doubt.sigma, case.doubt.chance, trust
    return output._replace(
        weights=step_shares(case.step, case.steps, attention),
        contributions=cells.at[case.step, case.series.variable].add(each),
        measurements=MeasurementOutput._make(
            [*(pick(field, given) for field in fields), *output.measurements[len(fields) :]]
        ),
    )


def _of_codes(pooled: Pooled, readout: Readout, secant: Secant) -> Float[Array, "M C"]:
    assert pooled.codes is not None and readout.codes is not None
    is_known = pooled.codes.step <= secant.step
    return jnp.where(is_known[:, None], pooled.codes.terms(readout.codes), 0)


def step_shares(
    step: Int[Array, " M"], steps: int, attention: Float[Array, " M"]
) -> Float[Array, " T"]:
    """Each step's share of the attention."""
    sums = jax.ops.segment_sum(attention, step, steps)
    return sums / jnp.maximum(sums.sum(), 1e-30)


def first_logit(output: Output) -> Output:
    """The terms of a model with one logit, without their last axis."""
    names = ("contributions", "measured", "intercept", "unmeasured")
    terms = {name: getattr(output.measurements, name) for name in names}
    return output._replace(
        contributions=output.contributions[..., 0],
        static_contributions=output.static_contributions[..., 0],
        measurements=output.measurements._replace(**jax.tree.map(lambda x: x[..., 0], terms)),
    )
