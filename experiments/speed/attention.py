"""`dot_product_attention` against the obvious loop over samples, and its memory at length 8,192."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import uajax
from experiments.speed.peak import peak_gigabytes
from experiments.speed.timing import seconds

SAMPLES, LENGTH, LONG, HEADS, DEPTH, REPEATS = 30, 512, 8192, 8, 64, 3


def measure() -> dict[str, dict]:
    """Median seconds of alternating repeats, and a fresh process's peak resident memory."""
    args = _inputs(LENGTH)
    keys = jax.random.split(jax.random.key(1), SAMPLES)
    plain, plain_compiling = _compile(_plain, keys[0], *args)
    ours, our_compiling = _compile(_samples, keys, *args)
    each = list(keys)
    runs = (lambda: [plain(key, *args) for key in each], lambda: ours(keys, *args))
    times = [[seconds(run) for run in runs] for _ in range(REPEATS + 1)][1:]
    loop, mapped = map(median, zip(*times, strict=True))
    child = subprocess.run(
        [sys.executable, "-m", "experiments.speed.attention"],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        check=True,
    )
    name = f"{SAMPLES} samples at length {LENGTH}"
    return {
        f"{name}, plain loop": {"seconds": loop, "compiling, s": plain_compiling},
        f"{name}, uajax": {
            "seconds": mapped,
            "compiling, s": our_compiling,
            "share of the loop's time": mapped / loop,
        },
        f"length {LONG:,}, forward and backward": json.loads(child.stdout),
    }


def _inputs(length: int) -> tuple[Array, ...]:
    """Queries, keys and values, and a σ for each query and head."""
    key, sigma_key = jax.random.split(jax.random.key(0))
    sigma = jax.random.uniform(sigma_key, (1, HEADS, length, 1))
    return *jax.random.normal(key, (3, 1, length, HEADS, DEPTH)), sigma


def _plain(rng: Array, query: Array, key: Array, value: Array, sigma: Array) -> Array:
    mu = jnp.einsum("btnh,bsnh->bnts", query, key) * DEPTH**-0.5
    weights = jax.nn.softmax(mu + sigma * jax.random.normal(rng, mu.shape))
    return jnp.einsum("bnts,bsnh->btnh", weights, value)


def _samples(keys: Array, query: Array, key: Array, value: Array, sigma: Array) -> Array:
    return jax.lax.map(
        lambda rng: uajax.dot_product_attention(query, key, value, sigma=sigma, rng=rng), keys
    )


def _compile(function: Callable[..., Any], *args: Any) -> tuple[Callable[..., Any], float]:
    start = time.perf_counter()
    return jax.jit(function).lower(*args).compile(), time.perf_counter() - start


def _long() -> dict[str, float]:
    def loss(query: Array, key: Array, value: Array, sigma: Array, rng: Array) -> Array:
        return jnp.sum(uajax.dot_product_attention(query, key, value, sigma=sigma, rng=rng) ** 2)

    args = (*_inputs(LONG), jax.random.key(1))
    step, compiling = _compile(jax.value_and_grad(loss, (0, 1, 2, 3)), *args)
    taken = seconds(lambda: step(*args))
    return {"seconds": taken, "compiling, s": compiling, "peak memory, GB": peak_gigabytes()}


if __name__ == "__main__":
    print(json.dumps(_long()))
