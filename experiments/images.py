"""Attention over patches of cluttered digits: the kinds compared, and how σ answers damage."""

from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import uajax
from experiments import tables
from experiments.common import SEEDS, Arrays, cached
from experiments.estimates import Estimate, estimate, mean
from uajax import ops
from uajax.metrics import auroc, expected_calibration_error

SIDE, DIGIT, STRIDE = 24, 8, 4
GRID = (SIDE - DIGIT) // STRIDE + 1
FRAGMENTS, FRAGMENT = 6, 4
FAULTS = ("occlusion", "noise")
DISCRETE = {"bernoulli": ops.bernoulli_weights, "multinomial": ops.multinomial_weights}
TRAINED = "ua, trained σ"
GAUSSIAN = ("independent", "ua", "ua+", TRAINED)
KINDS = ("deterministic", "mc-dropout", "bernoulli", "multinomial", *GAUSSIAN)
SETTINGS = list(product((3e-3, 1e-2), (0.05, 0.2)))  # learning rate, dropout
LIKELIHOOD = uajax.likelihoods.Categorical()


class Scenes(NamedTuple):
    """Images [N, 24, 24] in [0, 1], with each one's label, source digit and its top left corner."""

    images: np.ndarray
    labels: np.ndarray
    sources: np.ndarray
    corners: np.ndarray


@cache
def scenes() -> tuple[Scenes, Scenes, Scenes]:
    """Training, validation and test scenes. No source digit, even as clutter, is in two of them."""
    digits, rng = load_digits(), np.random.default_rng(0)
    images, labels = digits.images.astype(np.float32) / 16, digits.target
    rows = np.arange(len(labels))
    rest, test = train_test_split(rows, test_size=500, random_state=0, stratify=labels)
    train, held = train_test_split(rest, test_size=297, random_state=0, stratify=labels[rest])

    def place(own: np.ndarray, copies: int) -> Scenes:
        sources = np.tile(own, copies)
        canvases = np.zeros((len(sources), SIDE, SIDE), np.float32)
        corners = STRIDE * rng.integers(GRID, size=(len(sources), 2))
        for canvas, source, corner in zip(canvases, sources, corners, strict=True):
            for other in rng.choice(own, FRAGMENTS):
                piece = images[other][_square(rng.integers(DIGIT - FRAGMENT + 1, size=2), FRAGMENT)]
                spot = canvas[_square(rng.integers(SIDE - FRAGMENT + 1, size=2), FRAGMENT)]
                np.maximum(spot, piece, out=spot)
            spot = canvas[_square(corner, DIGIT)]
            np.maximum(spot, images[source], out=spot)
        return Scenes(canvases, labels[sources], sources, corners)

    return place(train, 2), place(held, 2), place(test, 4)


def _square(corner: np.ndarray, side: int) -> tuple[slice, slice]:
    return slice(corner[0], corner[0] + side), slice(corner[1], corner[1] + side)


def damage(images: np.ndarray, corners: np.ndarray, fault: str) -> tuple[np.ndarray, np.ndarray]:
    """The images with a fault in the 8 × 8 square at each corner, and the pixels that it covers.

    Occlusion paints the square's lower half grey; noise adds N(0, 0.5²) to all of it, and clips.
    """
    covered = np.zeros(images.shape, np.float32)
    for pixels, corner in zip(covered, corners, strict=True):
        pixels[_square(corner, DIGIT)][DIGIT // 2 if fault == "occlusion" else 0 :] = 1
    noisy = np.clip(images + np.random.default_rng(1).normal(0, 0.5, images.shape), 0, 1)
    damaged = np.where(covered, 0.5 if fault == "occlusion" else noisy, images)
    return damaged.astype(np.float32), covered


def patches(images: np.ndarray) -> np.ndarray:
    """[N, 25, 64]: overlapping patches of a digit's size, row by row."""
    windows = sliding_window_view(images, (DIGIT, DIGIT), axis=(1, 2))[:, ::STRIDE, ::STRIDE]
    return windows.reshape(len(images), GRID * GRID, -1)


def digit_patch(corners: np.ndarray) -> np.ndarray:
    """[N]: the patch that holds each digit."""
    row, column = corners.T // STRIDE
    return row * GRID + column


class PatchClassifier(nn.Module):
    """v_j = MLP(patch_j), μ_j and σ_j are read from v_j, and the logits from Σ_j a_j v_j."""

    kind: str
    width: int = 32

    @nn.compact
    def __call__(self, keys: uajax.Keys, case: uajax.Batch, hyper: uajax.Hyper) -> uajax.Output:
        values = nn.relu(nn.Dense(self.width)(case.x))
        values = nn.relu(nn.Dense(self.width)(values))
        # One mask for all patches is one draw of the weights.
        values = ops.dropout(keys.dropout, values, hyper.dropout, shared=(0,))
        mu = nn.Dense(1, name="mu")(values)[:, 0]
        key, output_key = jax.random.split(keys.noise) if self.kind == "ua+" else (keys.noise,) * 2
        sigma = log_prob = None
        if self.kind in DISCRETE:
            weights, log_prob = DISCRETE[self.kind](key, mu)
            context = weights @ values / jnp.maximum(weights.sum(), 1)
        elif self.kind == "mc-dropout":
            context = ops.squash_scores(mu) @ values
        else:
            inputs = jnp.zeros_like(values) if self.kind == "independent" else values
            sigma = self._sigma(inputs, 1, "sigma")[:, 0]
            context, _ = uajax.attend(key, mu, hyper.noise_scale * sigma, values)
        logits = nn.Dense(10, name="logits")(context)
        if self.kind == "ua+":
            spread = hyper.noise_scale * self._sigma(context, 10, "output_sigma")
            logits += spread * jax.random.normal(output_key, logits.shape)
        return uajax.Output(logits, mu=mu, sigma=sigma, log_prob=log_prob)

    def _sigma(self, x: Array, size: int, name: str) -> Array:
        return nn.softplus(nn.Dense(size, kernel_init=nn.initializers.zeros, name=name)(x))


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
            "learning rate, dropout": "{:g}, {:g}".format(*setting),
        }
    tables.save("images", rows)
    pairs = [("ua", kind) for kind in KINDS[:5]] + [("ua+", "ua"), (TRAINED, "ua")]
    differences = {
        f"{a} − {b}": {f"Δ {name}": rows[a][name] - rows[b][name] for name in list(rows[a])[:3]}
        for a, b in pairs
    }
    tables.save("images-differences", differences)
    responses = {
        f"{kind}: {fault}": _response(found[kind], fault)
        for kind in GAUSSIAN[1:]
        for fault in FAULTS
    }
    tables.save("images-sigma", responses)
    _draw(_views(), {kind: found[kind][0] for kind in ("ua", TRAINED)})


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


def _draw(views: Arrays, models: dict[str, Arrays]) -> None:
    """A row for each view of the first test image: the image, then each model's μ and σ."""
    figure = Figure(figsize=(10, 6.4), layout="constrained")
    axes = figure.subplots(len(views), 1 + 2 * len(models))
    for ax, (view, images) in zip(axes[:, 0], views.items(), strict=True):
        ax.imshow(images[0], cmap="gray_r", vmin=0, vmax=1, extent=(0, SIDE, SIDE, 0))
        ax.set_ylabel(view)
    axes[0, 0].set_title(f"a {scenes()[2].labels[0]} in clutter")
    panels = [(kind, name) for kind in models for name in ("mu", "sigma")]
    near = (DIGIT - STRIDE) / 2  # a patch is drawn as the cell at its centre
    far = SIDE - near
    for column, (kind, name) in zip(axes.T[1:], panels, strict=True):
        maps = np.array([models[kind][f"{name} {view}"][0] for view in views])
        style = {"cmap": "viridis", "vmin": maps.min(), "vmax": maps.max()}
        if name == "sigma":
            style |= {"cmap": "magma", "vmin": 0}
        for ax, values in zip(column, maps, strict=True):
            shown = ax.imshow(values.reshape(GRID, GRID), extent=(near, far, far, near), **style)
        column[0].set_title(f"{'μ' if name == 'mu' else 'σ'} ({kind})")
        figure.colorbar(shown, ax=column, location="bottom", pad=0.02, shrink=0.9, aspect=12)
    top, left = scenes()[2].corners[0]
    for ax in axes.flat:
        ax.add_patch(Rectangle((left, top), DIGIT, DIGIT, fill=False, color="#56b4e9", lw=2))
        ax.set(xlim=(0, SIDE), ylim=(SIDE, 0), xticks=[], yticks=[])
    figure.savefig(tables.FIGURES / "images-maps.png", dpi=100)
