"""Keeping two trainings out of one folder."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

import filelock

from uajax._runtime.devices import writes_files
from uajax.errors import UajaxError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def one_at_a_time(train: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Hold a lock on the folder `out` while `train` runs. A killed process lets go of it."""

    @wraps(train)
    def locked(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        out = kwargs.get("out")
        if not isinstance(out, str | Path) or Path(out).is_file() or not writes_files():
            return train(*args, **kwargs)
        lock = filelock.FileLock(file := Path(out, ".lock"))
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            message = "another training is writing here; wait for it, or choose another folder"
            raise UajaxError(message, path=out) from None
        try:
            return train(*args, **kwargs)
        finally:
            with suppress(OSError):  # Windows deletes it on release
                file.unlink()
            lock.release()

    return locked
