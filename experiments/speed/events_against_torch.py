"""`train_step` and `predict` of the default model, beside the same model in PyTorch."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch

import uajax
from experiments import tables
from experiments.common import physionet
from experiments.speed.against_torch import OURS, THREADS, in_threads, timed_rows, torch_device
from experiments.speed.timing import Times, race
from experiments.speed.torch_events import Cases, TorchEvents
from experiments.speed.workload import SAMPLES, key
from uajax._runtime.batching import size, take
from uajax._runtime.chunks import cut, take_chunk
from uajax.models.context import BASIS

FLOOR = "its arithmetic and memory traffic alone"
VARIANTS = {"PyTorch, eager": False, "PyTorch, compiled": True}
_STEPPED, _PREDICTED = 64, 1024  # cases
_NOISE_SAMPLES = 4
_CHUNK = 128  # the cases that PyTorch predicted fastest at a time on a CPU
_SIDE, _COPIED = 2048, 2**26  # of the product and the copy that give the machine's rates


class Workload(NamedTuple):
    """A trained model, all cases with their damaged copy, and the rows and chunk of a step."""

    model: uajax.EventAttention
    state: uajax.TrainState
    batch: uajax.Batch
    rows: np.ndarray
    chunk: uajax.Batch

    @property
    def hyper(self) -> uajax.Hyper:
        """As plain numbers."""
        return jax.tree.map(float, self.state.hyper)

    def peer(self, *, compiled: bool) -> TorchEvents:
        """The same model in PyTorch."""
        return TorchEvents(self.state.params, torch_device(), compiled=compiled)

    def cases(self, rows: np.ndarray) -> Cases:
        """These rows as PyTorch takes them."""
        return Cases.of(self.batch, rows, torch_device())


def workload() -> Workload:
    """PhysioNet's set A after one epoch, so that the posterior is a fitted one."""
    data, rng = physionet("a"), np.random.default_rng(0)
    run: Any = uajax.train(data, uajax.Settings(model="events", epochs=1), progress=False)
    batch = run.preprocessor.with_damage(rng, run.batch(data), data)
    batch = batch._replace(weights=np.ones(len(data), np.float32))
    params, hyper = take((run.state.params, run.state.hyper), 0)
    state = uajax.init(key(), run.model, batch, hyper=hyper, params=params)
    chunks = cut(batch, rng.permutation(len(data)), _STEPPED)
    rows, room = next(chunk for chunk in chunks if chunk[0].min() >= 0)  # one that is full
    return Workload(run.model, state, batch, rows, jax.device_put(take_chunk(batch, rows, room)))


def check_same_model(work: Workload) -> None:
    """Without noise or the posterior's spread, both give the same prediction, loss and gradient."""
    model, still = work.model.clone(posterior="dropout"), work.hyper._replace(noise_scale=0.0)
    state, trained = work.state._replace(hyper=still), size(work.batch)

    def ours(params: Any) -> Any:
        return uajax.negative_elbo(key(), model, params, work.chunk, still, num_train=trained)[0]

    with jax.default_matmul_precision("highest"):
        loss, gradient = jax.jit(jax.value_and_grad(ours))(state.params)
    prediction = uajax.predict(key(), model, state, take(work.batch, work.rows), samples=SAMPLES)
    expected = {"mean": prediction.mean, "unmeasured": prediction.unmeasured_variance, "loss": loss}
    gradient = {**gradient, **gradient["doubt"], "readout": gradient["readout"][:, 0]}
    for compiled in VARIANTS.values():
        peer, cases = work.peer(compiled=compiled), work.cases(work.rows)
        step, shift = peer.weight_draws(SAMPLES)
        mean, _, unmeasured = peer.predict(cases, (0 * step, 0 * shift), _NOISE_SAMPLES, 0.0)
        theirs = peer.loss(cases, (0 * step, 0 * shift), still, trained)
        theirs.backward()
        found: dict[str, Any] = {"mean": mean, "unmeasured": unmeasured, "loss": theirs}
        found |= {name: weight.grad for name, weight in peer.named_parameters()}
        for name, own in found.items():
            wanted = (gradient | expected)[name]
            np.testing.assert_allclose(
                own.detach().cpu().numpy(), wanted, atol=1e-5, rtol=1e-4, err_msg=name
            )


def _torch_step(work: Workload, peer: TorchEvents, *, threads: bool) -> Callable[[], Any]:
    whole, weights, hyper = work.cases(work.rows), list(peer.parameters()), work.hyper
    optimizer = torch.optim.Adam(weights, hyper.learning_rate, fused=True)
    count = torch.get_num_threads() if threads else 1
    parts = [work.cases(rows) for rows in np.array_split(work.rows, count)]
    draws: list[Any] = []  # those of the current step, which its parts share
    trained = size(work.batch)

    def gradient(part: Cases) -> Any:
        return torch.autograd.grad(peer.loss(part, draws[0], hyper, trained, whole), weights)

    gradients = in_threads(gradient, parts) if threads else lambda: [gradient(whole)]

    def step() -> float:
        draws[:] = [peer.weight_draws(SAMPLES)]
        for weight, first, *others in zip(weights, *gradients(), strict=True):
            weight.grad = sum(others, first).contiguous()
        optimizer.step()
        return peer.bias.item()  # waits for a GPU

    return step


def _torch_predict(work: Workload, peer: TorchEvents, *, threads: bool) -> Callable[[], Any]:
    count = _PREDICTED // _CHUNK if torch_device() == "cpu" else 1
    chunks = [work.cases(rows) for rows in np.split(np.arange(_PREDICTED), count)]
    draws: list[Any] = []  # those of the current prediction, which its chunks share
    noise_scale = work.hyper.noise_scale

    def one(chunk: Cases) -> Any:
        return torch.stack(peer.predict(chunk, draws[0], _NOISE_SAMPLES, noise_scale))

    each = in_threads(one, chunks) if threads else lambda: list(map(one, chunks))

    def predict() -> Any:
        draws[:] = [peer.weight_draws(SAMPLES)]
        return torch.cat(each(), dim=1).cpu()

    return predict


def _needs(work: Workload, rows: np.ndarray, noise_samples: int, *, step: bool) -> tuple[int, int]:
    """The floating-point operations and the bytes that a task cannot do without.

    Only products count, at two operations for each term, and a gradient counts as one more pass.
    Each input and parameter is read once; intermediate values and random numbers are free.
    """
    params, cases = work.state.params, work.cases(rows)
    (inputs, width), (_, heads, terms) = params["doubt"]["kernel"].shape, params["heads"].shape
    entries, heads, weights = len(cases.row), heads + 1, len(params["readout"])
    doubt = entries * (inputs + 1) * width
    attention = entries * heads * (terms + noise_samples * (1 + BASIS + 1))
    readout = len(rows) * noise_samples * (params["frame"]["directions"].size + SAMPLES * weights)
    draws = SAMPLES // 2 * 2 * params["posterior"]["basis"].size  # mirrored pairs, there and back
    # A step also runs σ's network on the damaged copy, and only there takes its gradient.
    products = draws + doubt + attention + readout + step * (2 * doubt + attention + readout)
    read = [cases.time, cases.score, cases.cues, cases.static, *[cases.damaged] * step]
    return 2 * products, sum(own.nbytes for own in (*read, *jax.tree.leaves(params)))


def _race(
    contestants: Mapping[str, Callable[[], Any]], needs: tuple[int, int], rounds: int, repeat: int
) -> dict[str, Times]:
    """`race`, and the floor: the longer of arithmetic and traffic, at each round's best rates."""
    square, source = jnp.ones((_SIDE, _SIDE)), torch.ones(_COPIED, device=torch_device())
    product, target = jax.jit(partial(jnp.matmul, precision="highest")), torch.empty_like(source)
    rates = {
        "product": lambda: product(square, square),
        "copy": lambda: target.copy_(source)[-1].item(),
    }
    times = race({**contestants, **rates}, rounds, repeat)
    arithmetic = needs[0] / (2 * _SIDE**3) * times.pop("product").rounds
    traffic = needs[1] / (2 * source.nbytes) * times.pop("copy").rounds
    return times | {FLOOR: Times(np.nan, np.maximum(arithmetic, traffic))}


def _peers(work: Workload, task: Callable[..., Callable[[], Any]]) -> dict[str, Callable[[], Any]]:
    return {
        name + THREADS * threads: task(work, work.peer(compiled=compiled), threads=threads)
        for threads in (False, True)[: 1 + (torch_device() == "cpu")]
        for name, compiled in VARIANTS.items()
    }


def measure(rounds: int = 9) -> tables.Table:
    """A step on 64 cases and a prediction of 1,024, each with 30 weight draws."""
    work, rows = workload(), np.arange(_PREDICTED)
    jax.clear_caches()  # or training would have done part of the first calls' work
    ours = (key(), work.model, work.state)
    step = partial(uajax.train_step, *ours, work.chunk, num_train=size(work.batch), samples=SAMPLES)
    predict = partial(
        uajax.predict, *ours, take(work.batch, rows), samples=SAMPLES, noise_samples=_NOISE_SAMPLES
    )
    needs = _needs(work, work.rows, 1, step=True)
    times = _race({OURS: step, **_peers(work, _torch_step)}, needs, rounds, 5)
    table = timed_rows("step", times, decimals=1)
    needs = _needs(work, rows, _NOISE_SAMPLES, step=False)
    times = _race({OURS: predict, **_peers(work, _torch_predict)}, needs, rounds, 1)
    table = {**table, **timed_rows("predict", times, decimals=1)}
    check_same_model(work)
    return table
