"""`python -m experiments.speed [PART ...]` measures parts, all by default, on a quiet machine.

It uses the device that JAX finds. A CPU's results rewrite the docs' tables; another device's are
printed, and saved beside them under its name.
"""

import argparse
import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import jax

from experiments import tables
from experiments.speed import attention, beyond_memory, shell

PARTS: dict[str, Callable[[argparse.Namespace], tables.Table]] = {
    "job": lambda options: shell.whole_job(options.rounds),
    "release": lambda options: shell.against_release(options.against, options.rounds),
    "bootstrap": lambda _: shell.bootstrap(),
    "shards": lambda _: beyond_memory.measure(),
    "attention": lambda _: attention.measure(),
    # Only this part needs PyTorch.
    "torch": lambda _: import_module("experiments.speed.against_torch").measure(),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.speed", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument(
        "--against", type=Path, metavar="DIR", help="a checkout of an earlier release"
    )
    parser.add_argument(
        "--rounds", type=int, default=3, metavar="N", help="turns in job and release (3)"
    )
    options = parser.parse_args()
    parts = options.parts or [part for part in PARTS if part != "release" or options.against]
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no part is named {min(unknown)}; choose from {', '.join(PARTS)}")
    if "release" in parts and not options.against:
        parser.error("the part release needs --against DIR")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other processes share a GPU
    backend = jax.default_backend()
    for part in parts:
        name = f"speed-{part}" + ("" if backend == "cpu" else f"-{backend}")
        tables.save(name, PARTS[part](options))
        print(tables.markdown(name), flush=True)
        tables.refresh_docs()


if __name__ == "__main__":
    main()
