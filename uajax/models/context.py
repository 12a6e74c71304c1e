"""The context c of `EventAttention`: what it holds, in which order, and how it is centred."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from uajax.ops import pooling
from uajax.ops.pooling import BASIS, OF_PRESENCE, OF_VALUES
from uajax.ops.readings import Survey, read_static
from uajax.ops.series import normal_score

_Array = TypeVar("_Array", np.ndarray, Array)
_STATIC_WIDTH = BASIS + 1
_STATIC_GAIN = 2.0  # a static input has no heads to share its prior with
_TIME_KNOTS = np.linspace(-2.5, 3, 12, dtype=np.float32)  # normal scores
# Four mixtures of φ's entries that never fall as u rises.
_RISING = np.array([[0.5, 0.5, 0, 0], [0.5, -0.5, 0, 0], [0, 0, 1, 0], [0, 0, 0, -1]], np.float32).T


class Layout(NamedTuple):
    """c is a summary of each pooled variable, then the static inputs, and then, if there is a
    prediction at each step, the time."""

    pooled: int
    heads: int
    statics: int
    per_step: bool

    @property
    def values(self) -> int:
        """The entries of a summary that follow the values."""
        return self.heads * BASIS + OF_VALUES

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Of the three parts: their inputs, and the entries of each."""
        width = self.values + OF_PRESENCE
        clock = int(self.per_step), len(_TIME_KNOTS) - 1
        return [(self.pooled, width), (self.statics, _STATIC_WIDTH), clock]

    @property
    def size(self) -> int:
        """D."""
        return sum(inputs * width for inputs, width in self.shapes)

    def parts(self, array: _Array, axis: int = 0) -> list[_Array]:
        """The three parts along an axis of D entries, which becomes [inputs, entries]."""
        axis %= array.ndim
        ends = np.cumsum([0, *(inputs * width for inputs, width in self.shapes)]).tolist()
        before, after = array.shape[:axis], array.shape[axis + 1 :]
        return [
            array[(*[slice(None)] * axis, slice(start, end))].reshape(*before, *shape, *after)
            for start, end, shape in zip(ends, ends[1:], self.shapes, strict=False)
        ]

    @property
    def inputs(self) -> Int[np.ndarray, " D"]:
        """The input that each entry is of."""
        return np.repeat(np.arange(sum(count for count, _ in self.shapes)), self._widths)

    @property
    def _widths(self) -> list[int]:
        return [width for count, width in self.shapes for _ in range(count)]

    @property
    def kinds(self) -> Int[np.ndarray, "2 D"]:
        """Each entry's head, or what else it is; and its part of φ, or `BASIS` for none."""
        found = np.full((self.size, 2), BASIS)
        summary, static, clock = self.parts(found)
        others = self.heads + np.arange(OF_VALUES + OF_PRESENCE + 3)
        summary[..., 0] = np.r_[np.repeat(np.arange(self.heads), BASIS), others[:-3]]
        static[..., 0], clock[..., 0] = np.r_[[others[-3]] * BASIS, others[-2]], others[-1]
        summary[:, : self.heads * BASIS, 1] = np.tile(np.arange(BASIS), self.heads)
        static[:, :BASIS, 1] = np.arange(BASIS)
        return found.T

    def gates(self, c: Float[Array, "*N D"]) -> Float[Array, "*N D"]:
        """For an entry that follows values, whether its input is known; for any other, 1."""
        summary, static, clock = self.parts(c, axis=-1)
        of_values = np.arange(summary.shape[-1]) < self.values, np.arange(_STATIC_WIDTH) < BASIS
        parts = (
            jnp.where(of_values[0], summary[..., pooling.MEASURED, None], 1),
            jnp.where(of_values[1], static[..., -1:], 1),
            jnp.ones_like(clock),
        )
        return jnp.concatenate([jax.lax.collapse(part, c.ndim - 1) for part in parts], axis=-1)

    def centred(self, c: Float[Array, "*N D"], centre: Float[Array, " D"]) -> Float[Array, "*N D"]:
        """c less its mean where it is known, so that an ordinary record has about zeros."""
        return c - centre * self.gates(c)

    def mixed(self, array: Float[Array, "D ..."], *, back: bool = False) -> Array:
        """A centred c with its heads as `pooling.contrasts`; or, going `back`, the weights of a
        plain c from those of such a one."""
        summary, static, clock = self.parts(array)
        mixing = pooling.contrasts(self.heads)
        summary = jnp.einsum("pw...,wv->pv...", summary, mixing.T if back else mixing)
        parts = summary, _STATIC_GAIN * static, clock
        return jnp.concatenate([jax.lax.collapse(part, 0, 2) for part in parts])

    def rising(self, inputs: Int[Array, " R"]) -> Float[Array, "D mixtures"]:
        """Mixtures of a plain c's entries that never fall when a value of these inputs rises: of
        the heads that go by time alone, the mean, the last and the late readings."""
        table = np.zeros((self.size, 3, BASIS), np.float32)
        summary, static, _ = self.parts(table)
        for number, head in enumerate([0, 3, 5] if self.heads > 1 else [0]):
            summary[:, head * BASIS : (head + 1) * BASIS, number] = _RISING
        static[:, :BASIS, 0] = _RISING
        chosen = self.inputs[:, None] == inputs
        return (chosen[..., None] * table.reshape(self.size, 1, -1)).reshape(self.size, -1)


def context(
    survey: Survey,
    summary: Float[Array, "T P W"],
    static: Array | None,
    ends: Float[Array, " T"] | None,
) -> Float[Array, "T D"]:
    """c at the steps that end at these times, not yet centred."""
    steps = summary.shape[0]
    parts = [
        jax.lax.collapse(summary, 1),
        jnp.tile(read_static(survey, static).ravel(), (steps, 1)),
    ]
    if ends is not None:
        score = normal_score(survey.scales, jnp.int32(len(survey.place)), ends)
        parts.append(jnp.clip((score[:, None] - _TIME_KNOTS[:-1]) / np.diff(_TIME_KNOTS), 0, 1))
    return jnp.concatenate(parts, axis=1)
