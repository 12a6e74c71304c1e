"""The benchmark's tables, from the models' predictions [seeds, labels]."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.stats import rankdata

from experiments import tables
from experiments.benchmark.predictions import truth
from experiments.benchmark.tasks import TASKS
from experiments.estimates import HEADLINE, Estimate, estimate, mean

OURS = "uajax"
ByModel = Mapping[str, np.ndarray]


def _rmse(predicted: Array, labels: Array, *, weights: Array | None = None) -> Array:
    return jnp.sqrt(jnp.average((predicted - labels) ** 2, weights=weights))


def _figure(metric: str, task: str, predicted: np.ndarray) -> Estimate:
    known = truth(task)
    if metric == "accuracy":
        return estimate(mean, predicted.argmax(-1) == known["labels"], groups=known["subjects"])
    function = _rmse if metric == "RMSE" else HEADLINE[metric]
    return estimate(function, predicted, known["labels"], groups=known["subjects"])


def _leads(figures: Mapping[str, Estimate]) -> dict[str, Estimate]:
    peers = [model for model in figures if model != OURS] if OURS in figures else []
    return {f"Δ {OURS} − {peer}": figures[OURS] - figures[peer] for peer in peers}


def all_tasks(predictions: Mapping[str, ByModel]) -> tables.Table:
    """A row for each task, and then each model's mean rank, where 1 is the best."""
    rows: dict[str, dict[str, object]] = {}
    ranks = {}
    for name, by_model in predictions.items():
        task = TASKS[name]
        figures = {model: _figure(task.metric, name, own) for model, own in by_model.items()}
        values = np.array([figure.value for figure in figures.values()])
        ranks[name] = rankdata(values if task.metric == "RMSE" else -values)
        rows[name] = {
            "use": "development" if task.development else "run once",
            "metric": task.metric,
            **({"seeds": len(by_model[OURS])} if OURS in by_model else {}),
            **dict(zip(figures, values.round(5).tolist(), strict=True)),
            **_leads(figures),
        }
    once = [name for name in ranks if not TASKS[name].development]
    for title, names in (("mean rank", list(ranks)), ("mean rank, tasks run once", once)):
        if names:
            means = np.mean([ranks[name] for name in names], axis=0)
            rows[title] = {model: f"{rank:.2f}" for model, rank in zip(figures, means, strict=True)}
    return rows


def mortality(by_model: ByModel) -> tables.Table:
    """A row for each model, and then uajax's paired lead over each peer."""
    columns = {}
    for metric in HEADLINE:
        figures = {model: _figure(metric, "mortality", own) for model, own in by_model.items()}
        columns[metric] = figures | _leads(figures)
    return {row: {metric: columns[metric][row] for metric in columns} for row in columns["AUROC"]}
