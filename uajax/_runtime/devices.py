"""Spreading cases, samples and members over the devices of the mesh that `jax.set_mesh` set."""

import math
from typing import TypeVar

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from uajax.errors import UajaxError

_T = TypeVar("_T")
_AXES = ("members", "samples", "batch")


def device_mesh(*, batch: int = 1, samples: int = 1, members: int = 1) -> Mesh:
    """A mesh for `jax.set_mesh`, under which training and prediction use several devices.

    Args:
        batch: how many ways the cases of a step or a prediction are split.
        samples: likewise for the weight draws.
        members: likewise for the members of an ensemble or sweep, in training.
    """
    shape, available = (members, samples, batch), jax.device_count()
    if min(shape) < 1 or math.prod(shape) > available:
        raise UajaxError(
            f"a mesh of {members} × {samples} × {batch} does not fit the {available} devices that "
            "JAX sees; ask for fewer, or on a CPU set JAX_NUM_CPU_DEVICES"
        )
    return jax.make_mesh(shape, _AXES, (AxisType.Auto,) * 3)


def has_mesh() -> bool:
    """Whether a mesh is set."""
    return not jax.sharding.get_abstract_mesh().empty


def ways(axis: str) -> int:
    """Over how many devices this axis is split."""
    mesh = jax.sharding.get_abstract_mesh()
    if axis in mesh.explicit_axes:
        raise UajaxError(
            f"the mesh's axis {axis!r} is explicit, as jax.make_mesh makes it; use "
            "uajax.device_mesh"
        )
    return mesh.shape[axis] if axis in mesh.auto_axes else 1


def split(tree: _T, *axes: str) -> _T:
    """Ask the compiler to split each leaf's leading axes over the mesh axes of these names."""
    names = [axis if ways(axis) > 1 else None for axis in axes]
    return jax.lax.with_sharding_constraint(tree, PartitionSpec(*names)) if any(names) else tree


def gather(tree: _T) -> _T:
    """Give every device, and so every process, the whole of a compiled program's result.

    Under a mesh with other axes the user may have split the parameters, and they stay so.
    """
    mesh = jax.sharding.get_abstract_mesh()
    is_ours = mesh.are_all_axes_auto and set(mesh.axis_names) <= set(_AXES)
    return jax.lax.with_sharding_constraint(tree, PartitionSpec()) if is_ours else tree


def put(tree: _T) -> _T:
    """Copy data to the device, or to each of the mesh's."""
    place = NamedSharding(jax.sharding.get_mesh(), PartitionSpec()) if has_mesh() else None
    return jax.device_put(tree, place)


def wait_for_all() -> None:
    """Return once every process of `jax.distributed` has called this."""
    if jax.process_count() > 1:
        from jax.experimental.multihost_utils import sync_global_devices

        sync_global_devices("uajax")


def writes_files() -> bool:
    """Wait for all processes, so that none is still reading, and tell the first that it writes."""
    wait_for_all()
    return jax.process_index() == 0
