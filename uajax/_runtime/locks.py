"""Keeping two writers out of one folder. A killed process lets go of its lock."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

import filelock
import jax

from uajax._runtime.devices import wait_for_all
from uajax.errors import UajaxError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

LOCK = ".lock"
_INNER_RUN = re.compile(r"(fold|member)-\d+")  # of a cross-validation or a sweep
_held = ContextVar[frozenset[Path]]("held", default=frozenset())


def one_at_a_time(train: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Hold the lock on the folder `out` while `train` runs."""

    @wraps(train)
    def locked(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        out = kwargs.get("out")
        if not isinstance(out, str | Path):
            return train(*args, **kwargs)
        wait_for_all()
        with holding(Path(out)):
            result = train(*args, **kwargs)
        wait_for_all()  # or another process could open the folder before the first has saved
        return result

    return locked


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Lock a folder, unless the caller already holds it. A study's lock covers its runs.

    Of several processes only the first locks. It may call this alone, so nothing here waits.
    """
    real = folder.resolve()
    if real in _held.get() or folder.is_file() or jax.process_index():
        yield
        return
    if _INNER_RUN.fullmatch(real.name):
        check_unlocked(real.parent)
    for inner in real.glob(f"*/{LOCK}"):
        if _INNER_RUN.fullmatch(inner.parent.name):
            check_unlocked(inner.parent)
    lock, token = _acquired(folder), _held.set(_held.get() | {real})
    try:
        yield
    finally:
        _held.reset(token)
        with suppress(OSError):  # Windows deletes it on release
            (folder / LOCK).unlink()
        lock.release()


def check_unlocked(folder: Path) -> None:
    """Refuse a folder that another command is writing to."""
    if (folder / LOCK).is_file() and folder.resolve() not in _held.get():
        _acquired(folder).release()


def _acquired(folder: Path) -> filelock.BaseFileLock:
    lock = filelock.FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        message = "another training is writing here; wait for it, or choose another folder"
        raise UajaxError(message, path=folder) from None
    return lock
