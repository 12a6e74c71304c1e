"""`train_step` and `predict` beside the same model in PyTorch."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

import uajax
from experiments import tables
from experiments.speed.timing import Times, race
from experiments.speed.torch_retain import TorchRetain
from experiments.speed.workload import (
    BATCH,
    FEATURES,
    HYPER,
    MODEL,
    SAMPLES,
    STEPS,
    cases,
    fresh_state,
    key,
)

OURS, FUSED, LOOP = (
    "uajax",
    "PyTorch, fused LSTM*",
    "PyTorch, a loop over samples",
)
THREADS = ", a part for each thread"
PRODUCTS = "the matrix products alone"
VARIANTS: dict[str, dict[str, Any]] = {
    "PyTorch, eager": {},
    "PyTorch, compiled": {"compiled": True},
    FUSED: {"fused": True},
}
_PREDICTED, _TRAINED = 256, 4000
_PART = 10  # cases


def torch_device() -> str:
    """The device that JAX uses, by PyTorch's name."""
    return "cuda" if jax.default_backend() == "gpu" else "cpu"


def _peer(state: uajax.TrainState, **options: Any) -> TorchRetain:
    return TorchRetain(state.params, **{"dropout": HYPER.dropout, **options}).to(torch_device())


def _tensors(batch: uajax.Batch) -> list[torch.Tensor]:
    return [torch.tensor(part, device=torch_device()) for part in batch[:2]]


def check_same_model(state: uajax.TrainState) -> None:
    """With the noise off, both give the same logits, loss and gradient."""
    batch, still = cases(BATCH), HYPER._replace(dropout=0.0, noise_scale=0.0)

    def ours(params: Any) -> Any:
        return uajax.negative_elbo(key(), MODEL, params, batch, still, num_train=_TRAINED)[0]

    with jax.default_matmul_precision("highest"):
        loss, gradient = jax.jit(jax.value_and_grad(ours))(state.params)
        probs = uajax.predict(
            key(), MODEL, state._replace(hyper=still), batch, noise_samples=1
        ).mean
    for fused in (False, True):
        peer, (x, y) = _peer(state, dropout=0.0, fused=fused), _tensors(batch)
        peer.noise_scale = 0.0
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            theirs = peer.loss(x, y, 1, HYPER.penalty / _TRAINED)
            theirs.backward()
            found: Any = (peer(x, 1)[0].sigmoid(), theirs, peer.embed.grad)
        for own, expected in zip(found, (probs, loss, gradient["embed"][:, 0]), strict=True):
            np.testing.assert_allclose(own.detach().cpu().numpy(), expected, atol=1e-5, rtol=1e-4)


def _torch_step(peer: TorchRetain, samples: int, *, loop: bool = False) -> Callable[[], Any]:
    (x, y), penalty = _tensors(cases(BATCH)), HYPER.penalty / _TRAINED
    optimizer = torch.optim.Adam(peer.parameters(), HYPER.learning_rate, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        for _ in range(samples if loop else 1):
            loss = peer.loss(x, y, 1 if loop else samples, penalty)
            (loss / samples if loop else loss).backward()
        optimizer.step()
        return peer.bias.item()  # waits for a GPU

    return step


def in_threads(function: Callable[[Any], Any], items: Any) -> Callable[[], Any]:
    """Each core takes whole items, as uajax's do."""
    cores = torch.get_num_threads()
    pool = ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,))

    def run() -> Any:
        results = list(pool.map(function, items))
        torch.set_num_threads(cores)
        return results

    return run


def _torch_step_in_parts(peer: TorchRetain, samples: int) -> Callable[[], Any]:
    (x, y), weights = _tensors(cases(BATCH)), list(peer.parameters())
    optimizer = torch.optim.Adam(weights, HYPER.learning_rate, fused=True)
    parts = list(zip(x.split(_PART), y.split(_PART), strict=True))

    def gradient(part: Any) -> Any:
        loss = peer.loss(part[0], part[1], samples, HYPER.penalty / _TRAINED)
        return torch.autograd.grad(loss / len(parts), weights)

    gradients = in_threads(gradient, parts)

    def step() -> None:
        for weight, *own in zip(weights, *gradients(), strict=True):
            weight.grad = torch.stack(own).sum(dim=0)
        optimizer.step()

    return step


def _torch_predict(
    peer: TorchRetain, *, loop: bool = False, threads: bool = False
) -> Callable[[], Any]:
    x = _tensors(cases(_PREDICTED))[0]
    # The chunks that were fastest on a CPU.
    chunks = x.split(_PREDICTED if loop or torch_device() == "cuda" else 16 if threads else 32)

    def one(chunk: torch.Tensor) -> Any:
        with torch.inference_mode():
            logits = (
                torch.cat([peer(chunk, 1) for _ in range(SAMPLES)])
                if loop
                else peer(chunk, SAMPLES)
            )
            return [part.cpu() for part in torch.std_mean(logits.sigmoid(), dim=0)]

    return in_threads(one, chunks) if threads else lambda: list(map(one, chunks))


def _products(rows: int, passes: int) -> Callable[[], Any]:
    """The arithmetic of the model's products, in a few large ones. Training has three passes."""
    size = MODEL.hidden_size
    shapes = [(FEATURES, size), (2 * size, 8 * size), (size, 2 * (1 + size))]
    pairs = [
        (jnp.ones((BATCH * STEPS, inner)), jnp.ones((inner, outer))) for inner, outer in shapes
    ]
    products = jax.jit(lambda pairs: [a @ b for a, b in pairs])
    return lambda: [
        jax.block_until_ready(products(pairs))[0].size for _ in range(round(passes * rows / BATCH))
    ]


def timed_rows(task: str, times: dict[str, Times], decimals: int = 0) -> tables.Table:
    """A row for each contestant in a task. A time that was computed has NaN as its first call."""
    return {
        f"{task}: {name}": {
            "ms": f"{1000 * own.median:.{decimals}f}",
            "times as long as uajax": "" if name == OURS else own.ratio(times[OURS]),
            "first call, s": "" if np.isnan(own.first) else f"{own.first:.1f}",
        }
        for name, own in times.items()
    }


def measure() -> tables.Table:
    """A step with one sample and with 30, and a prediction of 256 cases with 30."""
    state, batch = fresh_state(), jax.device_put(cases(BATCH))
    rows: dict[str, Any] = {}
    contestants: dict[str, Any]
    for samples in (1, SAMPLES):
        step = partial(
            uajax.train_step, key(), MODEL, state, batch, num_train=_TRAINED, samples=samples
        )
        peers = {name: _torch_step(_peer(state, **own), samples) for name, own in VARIANTS.items()}
        if samples > 1:
            peers[LOOP] = _torch_step(_peer(state), samples, loop=True)
            if torch_device() == "cpu":
                for name, own in VARIANTS.items():
                    peers[name + THREADS] = _torch_step_in_parts(_peer(state, **own), samples)
        contestants = {OURS: step, **peers, PRODUCTS: _products(samples * BATCH, 3)}
        times = race(contestants, *((9, 3) if samples == 1 else (7, 1)))
        rows |= timed_rows(f"step, {samples} sample{'s' * (samples > 1)}", times)
    peers = {name: _torch_predict(_peer(state, **own)) for name, own in VARIANTS.items()}
    peers[LOOP] = _torch_predict(_peer(state), loop=True)
    if torch_device() == "cpu":
        for name, own in VARIANTS.items():
            peers[name + THREADS] = _torch_predict(_peer(state, **own), threads=True)
    predict = partial(uajax.predict, key(), MODEL, state, cases(_PREDICTED), noise_samples=1)
    contestants = {OURS: predict, **peers, PRODUCTS: _products(SAMPLES * _PREDICTED, 1)}
    rows |= timed_rows("predict", race(contestants, 7))
    check_same_model(state)
    return rows
