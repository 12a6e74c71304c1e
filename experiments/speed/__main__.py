"""`python -m experiments.speed [PART ...]` measures parts, all by default, on a quiet machine.

It uses the device that JAX finds. A CPU's results rewrite the docs' tables; another device's are
printed, and saved beside them under its name.
"""

import argparse
import os
from importlib import import_module

import jax

from experiments import tables

PARTS = {
    "job": "pipeline.measure",
    "demo": "pipeline.demo",
    "events": "events_against_torch.measure",
    "torch": "against_torch.measure",
    "sweeps": "sweeps.in_one_process",
    "long-sweep": "sweeps.from_the_shell",
    "shards": "beyond_memory.measure",
    "growth": "scaling.growth",
    "memory": "scaling.memory",
    "commands": "commands.measure",
    "reading": "reading.measure",
    "attention": "attention.measure",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.speed", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no part is named {min(unknown)}; choose from {', '.join(PARTS)}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares a GPU
    backend = jax.default_backend()
    for part in parts:
        module, function = PARTS[part].split(".")
        name = f"speed-{part}" + ("" if backend == "cpu" else f"-{backend}")
        tables.save(name, getattr(import_module(f"experiments.speed.{module}"), function)())
        print(tables.markdown(name), flush=True)
    tables.refresh_docs()


if __name__ == "__main__":
    main()
