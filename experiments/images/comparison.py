"""The kinds of attention compared, and how σ answers damage."""

from functools import partial
from itertools import product
from typing import Any

import jax
import numpy as np

import uajax
from experiments import tables
from experiments.common import SEEDS, Arrays, cached
from experiments.estimates import Estimate, estimate, mean
from experiments.images.figure import draw
from experiments.images.model import PatchClassifier
from experiments.images.scenes import (
    DIGIT,
    FAULTS,
    GRID,
    SIDE,
    damage,
    digit_patch,
    patches,
    scenes,
)
from uajax.metrics import auroc, expected_calibration_error

TRAINED = "ua, trained σ"
GAUSSIAN = ("independent", "ua", "ua+", TRAINED)
KINDS = ("deterministic", "mc-dropout", "bernoulli", "multinomial", *GAUSSIAN)
SETTINGS = list(product((3e-3, 1e-2), (0.05, 0.2)))  # learning rate, dropout
LIKELIHOOD = uajax.likelihoods.Categorical()


def run() -> None:
    """Write the tables and the figure."""
    test, found = scenes()[2], {}
    rows: dict[str, dict[str, Any]] = {}
    for kind in KINDS:
        setting = min(SETTINGS, key=lambda s: _nll(_result(kind, s, 0)["held"], 1).mean())
        found[kind] = [_result(kind, setting, seed) for seed in SEEDS]
        probs = np.array([result["test"] for result in found[kind]])
        right = probs.argmax(-1) == test.labels
        rows[kind] = {
            "accuracy": _estimate(mean, right),
            "top-label ECE": _estimate(expected_calibration_error, probs.max(-1), right),
            "NLL": _estimate(mean, [_nll(p, 2) for p in probs]),
        }
    pairs = [("ua", kind) for kind in KINDS[:5]] + [("ua+", "ua"), (TRAINED, "ua")]
    differences = {
        f"{a} − {b}": {f"Δ {name}": rows[a][name] - rows[b][name] for name in rows[a]}
        for a, b in pairs
    }
    tables.save("images-differences", differences)
    responses = {
        f"{kind}: {fault}": _response(found[kind], fault)
        for kind in GAUSSIAN[1:]
        for fault in FAULTS
    }
    tables.save("images-sigma", responses)
    draw(_views(), {kind: found[kind][0] for kind in ("ua", TRAINED)})


def _estimate(metric: Any, scores: Any, targets: Any = None) -> Estimate:
    return estimate(metric, scores, targets, groups=scenes()[2].sources)


def _nll(probs: np.ndarray, part: int) -> np.ndarray:
    return -np.log(np.maximum(probs[np.arange(len(probs)), scenes()[part].labels], 1e-7))


def _response(results: list[Arrays], fault: str) -> dict[str, Estimate]:
    """σ at the digit's own patch, before and after the fault; and whether μ alone tells as much."""
    test = scenes()[2]
    own = digit_patch(test.corners)[:, None] == np.arange(GRID * GRID)
    is_faulty, groups = np.repeat([0, 1], len(own)), np.tile(test.sources, 2)
    mu, sigma = (
        np.array([[r[f"{name} {view}"][own] for view in ("clean", fault)] for r in results])
        for name in ("mu", "sigma")
    )
    elsewhere = [r["sigma clean"].mean(axis=1, where=~own) for r in results]
    return {
        "σ, other patches": _estimate(mean, elsewhere),
        "σ, clean digit": _estimate(mean, sigma[:, 0]),
        "σ, damaged digit": _estimate(mean, sigma[:, 1]),
        "AUROC of σ": estimate(auroc, sigma.reshape(len(results), -1), is_faulty, groups=groups),
        "AUROC of −μ": estimate(auroc, -mu.reshape(len(results), -1), is_faulty, groups=groups),
    }


def _views() -> Arrays:
    """The test images, clean and with each fault on the digit."""
    test = scenes()[2]
    return {"clean": test.images} | {f: damage(test.images, test.corners, f)[0] for f in FAULTS}


def _result(kind: str, setting: tuple[float, float], seed: int) -> Arrays:
    # The deterministic model is the MC-dropout one, predicting without dropout.
    trained = "mc-dropout" if kind == "deterministic" else kind
    name = "images/{}-{:g}-{:g}-{}".format(trained.replace(TRAINED, "trained"), *setting, seed)
    result = cached(name, partial(_train, trained, setting, seed))
    return result if kind == trained else {part: result[f"{part} off"] for part in ("held", "test")}


def _train(kind: str, setting: tuple[float, float], seed: int) -> Arrays:
    train, held, test = (uajax.Batch(patches(s.images), s.labels) for s in scenes())
    if kind == TRAINED:
        # Noise at a random place, so σ learns nothing of where digits are, nor of occlusion.
        corners = np.random.default_rng(seed).integers(SIDE - DIGIT + 1, size=(len(train.x), 2))
        noisy, covered = damage(scenes()[0].images, corners, "noise")
        prior = 0.2 + 1.5 * patches(covered).mean(-1)
        train = train._replace(damaged=patches(noisy), sigma_prior=prior)
    model = PatchClassifier("ua" if kind == TRAINED else kind)
    fit_key, key = jax.random.split(jax.random.key(seed))
    state, _ = uajax.fit(
        fit_key,
        model,
        train,
        held,
        hyper=uajax.Hyper(learning_rate=setting[0], dropout=setting[1], penalty=0.1),
        epochs=40,
        patience=8,
        averaging=0.9,
        noise_samples=4,
        likelihood=LIKELIHOOD,
        progress=False,
    )
    predict = partial(
        uajax.predict, key, model, state, likelihood=LIKELIHOOD, noise_samples=1, batch_size=200
    )
    result = {"held": predict(held).mean, "test": predict(test).mean}
    if kind == "mc-dropout":
        off = partial(predict, dropout=np.float32(0))
        result |= {"held off": off(held).mean, "test off": off(test).mean}
    for view, images in _views().items() if kind in GAUSSIAN[1:] else ():
        result[f"mu {view}"], result[f"sigma {view}"] = _maps(model, state.params, patches(images))
    return result


@partial(jax.jit, static_argnums=0)
def _maps(model: PatchClassifier, params: Any, x: Any) -> Any:
    """μ and σ [N, patches], without dropout."""
    keys, hyper = uajax.Keys(*jax.random.split(jax.random.key(0))), uajax.Hyper(dropout=0.0)
    output: Any = jax.vmap(partial(model.apply, {"params": params}, keys, hyper=hyper))(
        uajax.Batch(x)
    )
    return output.mu, output.sigma
