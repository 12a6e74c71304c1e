"""The command line. Results go to standard output and progress to standard error."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from uajax.cli.parser import build_parser
from uajax.errors import UajaxError, UajaxWarning, printable

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. Returns 0, or 2 for bad input, or 130 after Ctrl-C."""
    args = build_parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UajaxWarning)
            warnings.showwarning = partial(_show_warning, set())
            if "jax" not in sys.modules:  # else the process is some other program's
                _tune_process()
            from uajax.cli import commands  # imports JAX, which --help should not wait for

            commands.run_command(args)
            sys.stdout.flush()
    except UajaxError as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("out of memory; use fewer samples, a smaller model, or fewer cases at a time")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        return _fail(f"{where}{error.strerror or error}; check the path, its rights and the disk")
    except KeyboardInterrupt:
        advice = "; add --resume to go on" if "resume" in args else ""
        print(f"\nuajax: interrupted{advice}", file=sys.stderr)
        return 130
    return 0


def _fail(message: str) -> int:
    print(f"uajax: error: {printable(message)}", file=sys.stderr)
    return 2


def _show_warning(shown: set[str], message: Warning | str, *_: Any, **__: Any) -> None:
    """Once each: Python forgets what it has shown whenever a library touches the filters."""
    if (text := printable(str(message))) not in shown:
        shown.add(text)
        print(f"uajax: warning: {text}", file=sys.stderr)


def _tune_process() -> None:
    """JAX reads these variables when it is imported; a user's own settings win."""
    # Importing and tracing make many small objects, and note where each operation was written.
    gc.set_threshold(200_000, 50, 100)
    atexit.register(gc.freeze)  # or Python would go through them all once more
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "uajax"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    from uajax._runtime.traces import keep_traces_in  # imports JAX

    keep_traces_in(folder)
