"""Logistic regression and LightGBM on summary features, and a GRU with masks."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import lightgbm
import numpy as np
from scipy.special import logit
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import uajax
from experiments import boosting
from experiments.common import SEEDS, cached, labels, physionet, split
from experiments.features import summary_features
from uajax.data import Dataset, Preprocessor

Predictor = Callable[[Dataset], np.ndarray]


def _logistic(train: Dataset, _: Dataset, seed: int, *, c: float, ranks: bool) -> Predictor:
    """Each column becomes a normal score by rank, or a z-score clipped at 3; unknown is 0."""
    table = summary_features(train)
    levels = np.linspace(0.005, 0.995, 100)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # empty columns
        knots = np.nanquantile(table, levels, axis=0)
        inner = np.clip(table, knots[0], knots[-1])
        center, spread = np.nanmean(inner, axis=0), np.nanstd(inner, axis=0) + 1e-6

    def scale(x: np.ndarray) -> np.ndarray:
        if not ranks:
            return np.nan_to_num(np.clip((x - center) / spread, -3, 3))
        # Going up and down the knots, and averaging, gives tied values their middle rank.
        shares = [
            np.interp(v, k, levels) + np.interp(-v, -k[::-1], levels[::-1])
            for v, k in zip(x.T, knots.T, strict=True)
        ]
        return np.nan_to_num(norm.ppf(np.transpose(shares) / 2))

    model = LogisticRegression(C=c, max_iter=1000).fit(scale(table), labels(train))
    return lambda data: model.predict_proba(scale(summary_features(data)))[:, 1]


def _lightgbm(train: Dataset, validation: Dataset, seed: int, **options: Any) -> Predictor:
    sets = [lightgbm.Dataset(summary_features(part), labels(part)) for part in (train, validation)]
    model = boosting.fit_trees(*sets, seed=seed, **options)
    return lambda data: np.asarray(model.predict(summary_features(data)))


class Gru(nn.Module):
    """Reads carried-forward values, masks and descriptors, and predicts from its last state."""

    mc_dropout = False

    @nn.compact
    def __call__(self, keys: uajax.Keys, case: uajax.Batch, hyper: uajax.Hyper) -> jax.Array:
        first, second = jax.random.split(keys.dropout)
        x = uajax.ops.dropout(first, case.x, hyper.dropout, shared=(0, 2)).reshape(len(case.x), -1)
        x = jnp.concatenate([x, jnp.tile(case.static.ravel(), (len(x), 1))], axis=1)
        state = nn.RNN(nn.GRUCell(48))(x)[-1]
        return nn.Dense(1)(uajax.ops.dropout(second, state, hyper.dropout))[0]


def _gru(train: Dataset, validation: Dataset, seed: int, **hyper: float) -> Predictor:
    prepare = Preprocessor.fit(
        train, steps=12, channels=("last", "measured"), ranks=True, static=True
    )
    key, options = jax.random.key(seed, impl="philox4x32"), uajax.Hyper(**hyper)
    batches = prepare(train), prepare(validation)
    state, _ = uajax.fit(key, Gru(), *batches, hyper=options, epochs=60, patience=5, progress=False)
    return lambda data: uajax.predict(key, Gru(), state, prepare(data), samples=1).mean


def _grid(**choices: Sequence[Any]) -> list[dict[str, Any]]:
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


PEERS: dict[str, tuple[Callable[..., Predictor], list[dict[str, Any]]]] = {
    "logistic regression": (
        _logistic,
        _grid(c=(0.001, 0.003, 0.01, 0.03, 0.1), ranks=(False, True)),
    ),
    "LightGBM": (_lightgbm, boosting.GRID),
    "GRU with masks": (_gru, _grid(penalty=(2.0, 6.0, 18.0), dropout=(0.15, 0.35))),
}


def tuned(peer: str, task: str) -> Callable[[Dataset, Dataset, int], Predictor]:
    """The peer with the options that have the lowest validation NLL: over three seeds' splits
    for mortality, and on the first for the other tasks. The GRU, like the paper's networks, keeps
    its options for mortality."""
    fit, grid = PEERS[peer]
    task = "mortality" if fit is _gru else task

    def search() -> dict[str, Any]:
        losses = []
        for seed in SEEDS[:3] if task == "mortality" else SEEDS[:1]:
            train, held = split(physionet("a", task), seed)
            losses.append([log_loss(labels(held), fit(train, held, seed, **o)(held)) for o in grid])
        return {"loss": np.mean(losses, axis=0)}

    return partial(fit, **grid[np.argmin(cached(f"peers/{peer}-{task}", search)["loss"])])


def on_split(peer: str, task: str, seed: int) -> np.ndarray:
    """Probabilities for set B, from the split that the paper's models get."""

    def compute() -> dict[str, Any]:
        predict = tuned(peer, task)(*split(physionet("a", task), seed), seed)
        return {"mean": predict(physionet("b", task))}

    return cached(f"peers/{peer}-{task}-{seed}", compute)["mean"]


def on_folds_of(run: uajax.Run, peer: str, data: Dataset, test: Dataset) -> np.ndarray:
    """Probabilities for `test`, averaged over the very folds of `data` that a run's members had.

    Like the run's, the logits get a slope and a shift that are fitted out of fold.
    """
    assert run.settings
    fit, logits, out_of_fold = tuned(peer, data.task), [], np.zeros(len(data))
    for member, subjects in enumerate(run.provenance["subjects"]["validation"]):
        held = np.isin(data.ids, subjects)
        predict = fit(data.take(~held), data.take(held), 100 * run.settings.seed + member)
        out_of_fold[held] = logit(predict(data.take(held)))
        logits.append(logit(predict(test)))
    line = LogisticRegression(C=1e4).fit(out_of_fold[:, None], labels(data))
    return np.mean([line.predict_proba(z[:, None])[:, 1] for z in logits], axis=0)
