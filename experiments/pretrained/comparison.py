"""σ and a last layer on the converted model, beside temperature scaling and MC dropout."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.special import entr
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import uajax
from experiments import tables
from experiments.common import Arrays, cached
from experiments.estimates import detection, estimate, mean
from experiments.pretrained import model
from experiments.pretrained.original import weights_and_outputs

SEEDS = range(3)
TRAIN, HELD, TEST = np.s_[:500], np.s_[500:800], np.s_[800:1400]
TRAINED = ("gaps", "spikes")
FAULTS = {"gaps, as in training": "gaps", "noise, unseen": "noise", "swaps, unseen": "swaps"}
LIKELIHOOD = uajax.likelihoods.Categorical()
GRID = {"learning_rate": [0.003, 0.02], "penalty": [0.01, 0.3]}


@cache
def _digits() -> uajax.Batch:
    """Each 8 × 8 digit as 16 patches of 4 pixels, which the faults take as steps."""
    digits, order = load_digits(), np.random.default_rng(0).permutation(1797)
    x = digits.images.reshape(-1, 4, 2, 4, 2).swapaxes(2, 3).reshape(-1, 16, 4) / 16
    return uajax.Batch(x[order].astype("f4"), digits.target[order])


def _images(x: Any) -> np.ndarray:
    """56 × 56, in the scale that the model was trained on."""
    small = np.clip(x, 0, 1).reshape(-1, 4, 4, 2, 2).swapaxes(2, 3).reshape(-1, 8, 8, 1)
    grey = np.asarray(jax.image.resize(small, (len(small), 56, 56, 1), "linear"))
    return ((grey - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype("f4")


@cache
def _weights() -> Arrays:
    return cached("pretrained/weights", lambda: weights_and_outputs(_images(_digits().x[:32])))


def _gap() -> float:
    """The largest difference from the original's outputs, with all twelve blocks converted."""
    w = _weights()
    x: Any = model.tokens(w, _images(_digits().x[:32]), model.BLOCKS)
    return float(np.abs(model.norm(w, "layernorm", x) - w["outputs"]).max())


def _inputs(rows: slice, fault: str | None = None) -> Arrays:
    """What the last block gets, and how far each patch was moved."""

    def compute() -> Arrays:
        x = intact = _digits().x[rows]
        if fault is not None:
            x = getattr(uajax.faults, fault)(jax.random.key(rows.start or 0), uajax.Batch(x)).x
        moved = np.linalg.norm(np.clip(x, 0, 1) - intact, axis=2) / intact.std()
        return {"x": model.tokens(_weights(), _images(x), model.BLOCKS - 1), "moved": moved}

    return cached(f"pretrained/{rows.stop}-{fault}", compute)


def _batch(rows: slice, fault: str | None = None) -> uajax.Batch:
    return uajax.Batch(_inputs(rows, fault)["x"], _digits().y[rows])


def _with_damage() -> uajax.Batch:
    """A third of the copies have each fault of training, and a third none."""
    parts = [_inputs(TRAIN, fault) for fault in (None, *TRAINED)]
    rows = np.arange(len(parts[0]["x"]))
    x, moved = (np.stack([own[name] for own in parts])[rows % 3, rows] for name in ("x", "moved"))
    prior = 0.3 + np.log1p(np.c_[moved.mean(axis=1), moved])
    return _batch(TRAIN)._replace(damaged=x, sigma_prior=prior.astype("f4"))


@cache
def _last_block() -> dict[str, Any]:
    return model.block_weights(_weights(), model.BLOCKS - 1)


@dataclass(frozen=True)
class Top:
    """The last block, for the class token alone, and a new last layer."""

    noisy: bool
    mc_dropout: bool

    def __call__(self, params: Any, keys: uajax.Keys, case: uajax.Batch, hyper: Any) -> Array:
        w = {**_last_block(), "attention": _last_block()["attention"] | params["sigma"]}
        options = {"noise_rng": keys.noise} if self.noisy else {"sigma_scale": 0}
        x = model.norm(_weights(), "layernorm", model.block(w, case.x, 1, **options))[0]
        x = uajax.ops.dropout(keys.dropout, x, hyper.dropout)
        return x @ params["head"]["kernel"] + params["head"]["bias"]


def _trained(top: Top, seed: int) -> uajax.Run:
    """With the options that the first seed's validation chose."""

    def sweep(seed: int, grid: dict[str, Any]) -> uajax.Sweep:
        head = {"kernel": np.zeros((model.WIDTH, 10), "f4"), "bias": np.zeros(10, "f4")}
        sigma = {k: w for k, w in _last_block()["attention"].items() if "sigma" in k and top.noisy}
        train = _with_damage() if top.noisy else _batch(TRAIN)
        options: dict[str, Any] = {"params": {"head": head, "sigma": sigma}, "progress": False}
        options |= {"grid": grid, "likelihood": LIKELIHOOD, "epochs": 60, "patience": 6}
        return uajax.sweep(jax.random.key(seed), top, train, _batch(HELD), **options)

    def choose() -> Any:
        rates = [0.05, 0.2] if top.mc_dropout else [0.0]
        best = sweep(0, {**GRID, "dropout": rates}).ranking()[0]
        return {name: best[name] for name in (*GRID, "dropout")}

    chosen = cached(f"pretrained/chosen-{top.noisy}-{top.mc_dropout}", choose)
    (run,) = sweep(seed, {name: [float(value)] for name, value in chosen.items()}).runs
    assert run is not None
    return run


def _results(seed: int) -> Arrays:
    plain, dropping, noisy = (
        _trained(top, seed) for top in (Top(False, False), Top(False, True), Top(True, False))
    )
    held, key = _batch(HELD), jax.random.key(seed)
    logits = plain.predict(held, samples=1, noise_samples=1, return_samples=True).logits[0, 0]
    temperature = uajax.calibration.fit_temperature(logits, held.y)
    state = uajax.laplace(key, noisy.model, noisy.state, _batch(TRAIN), likelihood=LIKELIHOOD)
    wide = uajax.Run(noisy.model, state, likelihood=LIKELIHOOD)
    drawn = wide.predict(held, return_samples=True).logits.reshape(-1, len(held.y), 10)
    cooler = uajax.calibration.fit_temperature(drawn, held.y, sampled=True)
    once = partial(plain.predict, samples=1, noise_samples=1)
    methods: dict[str, Any] = {
        "last layer alone": once,
        "with temperature scaling": partial(once, temperature=temperature),
        "with MC dropout": partial(dropping.predict, noise_samples=1),
        "with σ": partial(noisy.predict, samples=1, noise_samples=30),
        "with σ and Laplace": wide.predict,
        "with σ, Laplace and a temperature": partial(wide.predict, temperature=cooler),
    }
    found: Arrays = {}
    for name, predict in methods.items():
        for fault in (None, *FAULTS.values()):
            own = predict(_batch(TEST, fault), seed=seed)
            found |= {
                f"{name}|{fault}|{f}": getattr(own, f) for f in ("mean", "sigma", "epistemic")
            }
    return found


def _probe() -> Arrays:
    """A logistic regression that is trained on the same copies to tell damage, from mean tokens."""
    data = _with_damage()
    struck = data.damaged[(data.sigma_prior > 0.3).any(axis=1)]
    x, y = np.vstack([data.x, struck]).mean(axis=1), np.repeat([0, 1], [len(data.x), len(struck)])
    probe = GridSearchCV(
        LogisticRegression(max_iter=500), {"C": np.logspace(-4, 4, 6)}, scoring="neg_log_loss"
    ).fit(x, y)
    return {
        str(fault): probe.decision_function(_inputs(TEST, fault)["x"].mean(axis=1))
        for fault in (None, *FAULTS.values())
    }


def run() -> None:
    """Write the tables."""
    if (gap := _gap()) > 1e-3:
        raise RuntimeError(f"at σ = 0 the converted model is {gap:.1e} from the original")
    found = [cached(f"pretrained/seed-{seed}", partial(_results, seed)) for seed in SEEDS]
    y, rows = _digits().y[TEST], {}

    def of(name: str, field: str, fault: str | None = None) -> np.ndarray:
        if field == "entropy":
            return entr(of(name, "mean", fault)).sum(axis=-1)
        return np.array([own[f"{name}|{fault}|{field}"] for own in found])

    names = list(dict.fromkeys(name.split("|")[0] for name in found[0]))
    for name in names:
        probs = of(name, "mean")
        right = probs.argmax(axis=-1) == y
        rows[name] = {
            "accuracy": estimate(mean, right),
            "top-label ECE": estimate(
                uajax.metrics.expected_calibration_error, probs.max(axis=-1), right
            ),
            "NLL": estimate(mean, -np.log(probs[:, np.arange(len(y)), y])),
        }
    tables.save("pretrained", rows)
    scores = {
        f"{name}, {field}": partial(of, name, field)
        for name, field in zip(
            [names[1], names[2], names[2], names[3], names[4]],
            ["entropy", "entropy", "epistemic", "sigma", "epistemic"],
            strict=True,
        )
    }
    probe = cached("pretrained/probe", _probe)
    scores["a probe trained on the same faults"] = partial(lambda fault=None: probe[str(fault)])
    detected = {
        name: {title: detection(score(), score(fault)) for title, fault in FAULTS.items()}
        for name, score in scores.items()
    }
    tables.save("pretrained-faults", detected)
