"""How many weight draws and cases of a prediction are computed at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.extend.core import Jaxpr, subjaxprs
from jaxtyping import PyTree

from uajax._runtime.chunks import prediction_chunk
from uajax._runtime.devices import ways
from uajax._runtime.tuning import tuning

_NARROW = 6  # each member's draws, when five make the usual 30


class Plan(NamedTuple):
    """Each member makes `chunks` vmapped sets of `width` weight draws.

    Without `chunks` their number is traced, so one compiled program serves any number of draws.
    With it, the draws can be kept and the program differentiated.
    """

    chunks: int | None
    width: int
    noise_samples: int
    draws: int | None = None  # a member's, where its last chunk runs past them


def plan_for_shared_noise(
    draw_bytes: int,
    noise_samples: int,
    width: int,
    *,
    draws: int | None,
    batch_size: int | None,
) -> tuple[Plan, int]:
    """`make_plan` for a model whose weight draws share their noise in groups of `width`."""
    room = max(tuning().memory // (width * noise_samples * draw_bytes), 1)
    chunk = min(batch_size or tuning().slots, ways("batch") << room.bit_length() - 1)
    if draws is None:
        return Plan(None, width, noise_samples), chunk
    return Plan(-(-draws // width), min(width, draws), noise_samples, draws), chunk


def make_plan(
    draw_bytes: int,
    cases: int,
    noise_samples: int,
    *,
    draws: int | None,
    batch_size: int | None,
    each: int | None = None,
) -> tuple[Plan, int]:
    """The plan for a fixed number of `draws` by each member, or for any; and a chunk's cases.

    A plan for any number is narrow, unless a wide one wastes no more on the `each` that is wanted.
    """
    room = max(tuning().memory // (noise_samples * draw_bytes), 1)
    widest = min(tuning().draws, room)
    chunk = min(batch_size or prediction_chunk(cases), room // widest * ways("batch"))
    narrow, widest = min(_NARROW, widest) * ways("samples"), widest * ways("samples")
    if draws is None:
        is_wide = each is not None and -each % widest <= -each % narrow
        return Plan(None, widest if is_wide else narrow, noise_samples), chunk
    width = max(w for w in range(1, widest + 1) if draws % w == 0)
    return Plan(draws // width, width, noise_samples), chunk


def largest_array(function: Callable[..., PyTree], *shapes: PyTree) -> int:
    """The bytes of the largest array that `function` makes on the way."""

    def within(jaxpr: Jaxpr) -> int:
        made: list[Any] = [out.aval for eqn in jaxpr.eqns for out in eqn.outvars]
        sizes = [aval.size * aval.dtype.itemsize for aval in made if hasattr(aval, "dtype")]
        return max([1, *sizes, *map(within, subjaxprs(jaxpr))])

    return within(jax.make_jaxpr(function)(*shapes).jaxpr)
