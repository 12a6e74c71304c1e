"""Small models and data that several test files share, so that each is compiled once."""

from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from beartype import beartype

import uajax
from uajax import Batch, Output, Prediction, Settings

ROOT = Path(__file__).parents[1]
SAVED = ROOT / "tests" / "saved"
SHARED = ROOT.parent / "shared" / "data"
TINY = Settings(
    model="retain",
    embedding_size=4,
    hidden_size=3,
    ensemble=2,
    epochs=4,
    samples=4,
    learning_rate=0.02,
)
TINY_FLAGS = ["--embedding-size", "4", "--hidden-size", "3", "--ensemble", "2", "--samples", "4"]
TINY_FLAGS += ["--learning-rate", "0.02", "--epochs", "4", "--model", "retain"]


def call(*arguments):
    from uajax.cli import main

    return main([str(argument) for argument in arguments])


def key(seed=0):
    return jax.random.key(seed, impl="philox4x32")


def sequences(cases=6, steps=5, features=3, seed=0):
    """Cases of different lengths; the first has no real step."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(cases, steps, features)).astype("f4")
    lengths = np.r_[0, steps, rng.integers(1, steps + 1, cases - 2)]
    return Batch(
        x=x,
        y=(x[:, 0, 0] + 0.5 * rng.normal(size=cases) > 0).astype("f4"),
        mask=np.arange(steps) < lengths[:, None],
        static=rng.normal(size=(cases, 2)).astype("f4"),
        ids=np.arange(100, 100 + cases, dtype=np.uint32),
    )


def peaks():
    """Arrays with gaps, labelled by the highest x00. Other data for the default model has two
    variables and 257 to 512 cases too where it can, since its programs then serve them all."""
    rng = np.random.default_rng(0)
    x = np.where(rng.random((300, 6, 2)) < 0.3, np.nan, rng.normal(size=(300, 6, 2))).astype("f4")
    return x, np.nan_to_num(x[..., 0], nan=-3).max(axis=1) + 0.2 * rng.normal(size=300) > 1


def pooling(params, keys, case, hyper):
    """A user's own model: attention pooling over the raw steps."""
    x = uajax.ops.dropout(keys.dropout, case.x, hyper.dropout, shared=(0,))
    mu = x @ params["score"][:, 0]
    sigma = jnp.full_like(mu, jax.nn.softplus(params["sigma"]) * hyper.noise_scale)
    context, weights = uajax.attend(keys.noise, mu, sigma, x, mask=case.mask)
    return Output(context @ params["read"][:, 0] + params["bias"], weights, mu, sigma)


def pooling_state(batch, **hyper):
    features = batch.x.shape[-1]
    params = {
        "score": jnp.linspace(-0.5, 0.5, features)[:, None],
        "read": jnp.linspace(0.8, -0.3, features)[:, None],
        "sigma": jnp.float32(0.2),
        "bias": jnp.float32(0.1),
    }
    return uajax.init(key(), pooling, batch, params=params, hyper=uajax.Hyper(**hyper))


def followed(count, seed, shift=0.0):
    """Censored times to an event, and each case's true hazard."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 1, 2)) + 0.1 * rng.normal(size=(count, 3, 2))
    rate = np.exp(x[..., 0].mean(axis=1) - 2.3 + shift)
    event, end = rng.exponential(1 / rate), rng.uniform(0, 20, count)
    options = {"durations": np.minimum(event, end), "ids": 1000 * seed + np.arange(count)}
    return uajax.data.from_arrays(x, event < end, **options), rate


@cache
def survival_run():
    settings = Settings(epochs=1, samples=30, horizon=5.0, sensitivity=0.7)
    return uajax.train(followed(600, 0)[0], settings, progress=False)


def prediction_of(probs):
    probs = np.asarray(probs, float)
    zeros = np.zeros_like(probs)
    return Prediction(probs, zeros, zeros, zeros, zeros)


def assert_trees_equal(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


def assert_trees_close(first, second, atol=1e-5):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=atol, rtol=1e-5), first, second)


def shapes_only(function):
    """Other annotations are mypy's; checking them would hide the package's own messages."""
    hints = function.__annotations__
    function.__annotations__ = {name: h for name, h in hints.items() if "jaxtyping" in repr(h)}
    return beartype(function) if function.__annotations__ else function
