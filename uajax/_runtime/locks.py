"""Keeping two trainings out of one folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

import filelock

from uajax._runtime.devices import wait_for_all, writes_files
from uajax.errors import UajaxError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def one_at_a_time(train: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Hold a lock on the folder `out` while `train` runs. A killed process lets go of it."""

    @wraps(train)
    def locked(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        out = kwargs.get("out")
        if not isinstance(out, str | Path) or Path(out).is_file():
            return train(*args, **kwargs)
        with _holding(out) if writes_files() else nullcontext():
            result = train(*args, **kwargs)
        wait_for_all()  # or another process could open the folder before the first has saved
        return result

    return locked


@contextmanager
def _holding(folder: str | Path) -> Iterator[None]:
    lock = filelock.FileLock(file := Path(folder, ".lock"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        message = "another training is writing here; wait for it, or choose another folder"
        raise UajaxError(message, path=folder) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows deletes it on release
            file.unlink()
        lock.release()
