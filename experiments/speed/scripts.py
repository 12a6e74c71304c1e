"""Jobs that are timed as a fresh process: `python -m experiments.speed.scripts NAME PATH ...`.

Each imports what it needs itself, since start-up is part of the wait.
"""

import sys

import numpy as np

FITS = 16


def _write(path: str, ids: np.ndarray, probabilities: np.ndarray) -> None:
    rows = np.column_stack([ids, probabilities])
    np.savetxt(path, rows, "%s", ",", header="id,probability", comments="")


def with_uajax(train: str, test: str, out: str) -> None:
    """Train, predict and explain."""
    import uajax

    run, data = uajax.train(uajax.data.read(train), progress=False), uajax.data.read(test)
    _write(out, data.ids, run.predict(data).mean)
    run.explain(data)


def with_lightgbm(train: str, test: str, out: str) -> None:
    """The same with five models and TreeSHAP, on the cheapest settings that are tuned over."""
    import lightgbm

    from experiments.boosting import fit_trees
    from experiments.common import folds, labels
    from experiments.features import summarise
    from uajax.data import read

    a, b = read(train), read(test)
    whole = lightgbm.Dataset(summarise(a), labels(a), params={"max_bin": 63, "verbose": -1})
    models = []
    for seed, fold in enumerate(folds(a)):
        fitted, held = (whole.subset(rows.tolist()) for rows in fold)
        models.append(fit_trees(fitted, held, seed=seed, num_leaves=6, colsample_bytree=0.08))
    x = summarise(b)
    _write(out, b.ids, np.mean([model.predict(x) for model in models], axis=0))
    np.quantile([model.predict(x, pred_contrib=True) for model in models], [0, 1], axis=0)


def bootstrap(train: str) -> None:
    """Fits to resamples of the cases, as one program."""
    import jax

    import uajax

    data = uajax.data.read(train)
    batch, key = uajax.data.to_batch(data), jax.random.key(0)
    model = uajax.EventAttention(num_variables=len(data.variables))
    counts = np.random.default_rng(0).multinomial(len(data), [1 / len(data)] * len(data), FITS)
    fits = jax.vmap(lambda w: uajax.fit(key, model, batch._replace(weights=w), progress=False))
    jax.block_until_ready(fits(counts.astype(np.float32)))


if __name__ == "__main__":
    name, *paths = sys.argv[1:]
    globals()[name](*paths)
