"""The paper-sized model, on random inputs of PhysioNet's shapes."""

from dataclasses import fields

import jax
import numpy as np

import uajax

STEPS, FEATURES, BATCH, SAMPLES = 48, 37, 100, 30
PAPER = uajax.Settings.preset("paper")
MODEL = uajax.Retain(
    **{f.name: getattr(PAPER, f.name) for f in fields(uajax.Retain) if hasattr(PAPER, f.name)}
)
HYPER = uajax.Hyper(learning_rate=PAPER.learning_rate, penalty=4.0, dropout=PAPER.dropout)


def key(generator: str = "philox4x32") -> jax.Array:
    """A key of the generator that runs use."""
    return jax.random.key(0, impl=generator)


def cases(count: int, steps: int = STEPS) -> uajax.Batch:
    """Random inputs and labels."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((count, steps, FEATURES), np.float32)
    return uajax.Batch(x, (rng.random(count) < 0.14).astype(np.float32))


def fresh_state() -> uajax.TrainState:
    """An untrained model."""
    return uajax.init(key(), MODEL, cases(BATCH), hyper=HYPER)
