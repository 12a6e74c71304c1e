"""All that depends on the kind of device, as one table. It changes results only by rounding."""

from typing import NamedTuple

import jax


class Tuning(NamedTuple):
    """How work is cut up for a device.

    Attributes:
        threads: the most calls of a compiled program that run at once.
        members: the most members of an ensemble or a sweep that are vmapped.
        draws: the most weight draws that are vmapped in prediction.
        cases: the cases in a chunk of a prediction.
        memory: the bytes that a chunk's largest array may take.
        gradient_draws: the samples × cases in a chunk of a step, or None for the whole batch.
        compiler_options: XLA's, as pairs of a name and a value.
        brief_options: further ones, for programs that take longer to compile than to run.
        slots: the padded measurements in a chunk.
    """

    threads: int
    members: int
    draws: int
    cases: int
    memory: int
    gradient_draws: int | None
    compiler_options: tuple[tuple[str, str | int], ...]
    brief_options: tuple[tuple[str, str | int], ...]
    slots: int


# Chunks are small enough to stay in the cache, and each core takes whole ones, because XLA spreads
# a small model's operations poorly over cores.
CPU = Tuning(
    threads=8,
    members=1,
    draws=6,
    cases=64,
    memory=2**28,
    gradient_draws=150,
    # Eigen multiplies small matrices faster than YNNPACK, and XLA stops at 256 bits by itself.
    compiler_options=(
        ("xla_cpu_experimental_ynn_fusion_type", ""),
        ("xla_cpu_prefer_vector_width", 512),
    ),
    # The older code generator takes two thirds of the time, but slows RETAIN by half.
    brief_options=(("xla_cpu_use_fusion_emitters", False),),
    slots=2**17 + 2**12,
)
ACCELERATOR = Tuning(
    threads=1,
    members=64,
    draws=30,
    cases=1024,
    memory=2**31,
    gradient_draws=None,
    compiler_options=(),
    brief_options=(),
    slots=2**21,
)


def tuning() -> Tuning:
    """That of the default device."""
    return CPU if jax.default_backend() == "cpu" else ACCELERATOR
