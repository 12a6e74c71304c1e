"""Arrays in NPZ files, the version of our formats, and what to say of a damaged file."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from uajax.errors import UajaxError

FORMAT_VERSION = 3
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, EOFError, RuntimeError)


def pack(arrays: Mapping[str, Any]) -> bytes:
    """An NPZ file's bytes, which depend on the arrays alone."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack(raw: bytes) -> dict[str, np.ndarray]:
    """The inverse of `pack`."""
    with np.lib.npyio.NpzFile(io.BytesIO(raw), allow_pickle=False) as arrays:
        return dict(arrays)


def as_type(array: np.ndarray, dtype: Any) -> np.ndarray:
    """NPZ keeps a type that NumPy lacks, such as bfloat16, as bare bytes."""
    return array.view(dtype) if array.dtype.kind == "V" else array


def check_version(header: Mapping[str, Any], path: Path) -> None:
    """Refuse a format from a later release."""
    if header["format_version"] > FORMAT_VERSION:
        raise UajaxError(
            f"has format version {header['format_version']}, and this uajax reads up to "
            f"{FORMAT_VERSION}; upgrade uajax",
            path=path,
        )


@contextmanager
def reporting_damage(path: Path, remedy: str) -> Iterator[None]:
    """Turn whatever a damaged file raises into a message."""
    try:
        yield
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error, FileNotFoundError) as error:
        if isinstance(error, UajaxError) and error.path is not None:
            raise
        line = getattr(error, "lineno", None)
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise UajaxError(f"is damaged ({cause}); {remedy}", path=path, line=line) from error


def by_path(tree: PyTree) -> dict[str, np.ndarray]:
    """A tree's arrays under names such as `params/bias`."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def nested(arrays: dict[str, np.ndarray]) -> dict[str, PyTree]:
    """The inverse of `by_path`, for dictionaries. Flax has one too, but is slow to import."""
    tree: dict[str, PyTree] = {}
    for path, array in arrays.items():
        *folders, name = path.split("/")
        branch = tree
        for folder in folders:
            branch = branch.setdefault(folder, {})
        branch[name] = array
    return tree
