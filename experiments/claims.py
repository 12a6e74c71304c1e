"""The tables and figures that test the paper's five claims, from the runs of `paper.py`."""

from functools import cache
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import uajax
from experiments import paper, peers, tables
from experiments.common import SEEDS, TASKS, labels, physionet
from experiments.estimates import HEADLINE, Estimate, aurc, average, estimate, mean

_VARIANTS = {"deterministic + temperature": "scaled_", "deterministic + MC dropout": "dropout_"}
_MODELS = ("deterministic", *_VARIANTS, *paper.KINDS[1:])
_SAMPLED = _MODELS[2:]


def _field(model: str, task: str, name: str) -> np.ndarray:
    """[seeds, N] on set B."""
    if model in peers.PEERS:
        return np.array([peers.on_split(model, task, seed) for seed in SEEDS])
    kind, prefix = model.split()[0], _VARIANTS.get(model, "")
    return np.array([paper.scores(task, kind, seed)[prefix + name] for seed in SEEDS])


def _errors(model: str, task: str) -> np.ndarray:
    return (_field(model, task, "mean") > 0.5) != labels(physionet("b", task))


@cache
def _figure(metric: str, model: str, task: str) -> Estimate:
    probs = _field(model, task, "mean")
    if metric in HEADLINE:
        return estimate(HEADLINE[metric], probs, labels(physionet("b", task)))
    doubt = _field(model, task, "std") if metric == "spread" else np.minimum(probs, 1 - probs)
    return estimate(aurc, doubt, _errors(model, task))


def _over_tasks(metric: str, model: str) -> Estimate:
    return average([_figure(metric, model, task) for task in TASKS])


def _differences() -> tables.Table:
    columns = {
        "Δ AUROC": "AUROC",
        "Δ ECE": "ECE",
        "Δ AURC by spread": "spread",
        "Δ AURC by confidence": "confidence",
    }
    return {
        f"ua − {model}": {
            column: _over_tasks(metric, "ua") - _over_tasks(metric, model)
            for column, metric in columns.items()
            if metric != "spread" or model in _SAMPLED
        }
        for model in _MODELS
        if model != "ua"
    }


def _sigma() -> tables.Table:
    responses = [paper.sigma_response(seed) for seed in SEEDS]
    sigma = {n: estimate(mean, [r[n] for r in responses]) for n in ("intact", "removed", "noisy")}
    rows: dict[str, Any] = {
        "σ in the first epoch": round(float(np.mean([r["by_epoch"][0] for r in responses])), 5),
        "σ on set B, after training": sigma["intact"],
        "Δ σ with 75% of the measurements removed": sigma["removed"] - sigma["intact"],
        "Δ σ with noise of 1 SD added": sigma["noisy"] - sigma["intact"],
    }
    for task in TASKS:
        figure = estimate(uajax.metrics.auroc, _field("ua", task, "sigma"), _errors("ua", task))
        rows[f"AUROC of σ for errors, {task}"] = figure
    return {name: {"`ua`": figure} for name, figure in rows.items()}


def _draw() -> None:
    """Of the first seed."""
    reliability = Figure(figsize=(13, 9), layout="constrained")
    grid = reliability.subplots(len(TASKS), len(paper.KINDS), sharex=True, sharey=True)
    declining = Figure(figsize=(11, 8), layout="constrained")
    for task, row, ax in zip(TASKS, grid, declining.subplots(2, 2).flat, strict=True):
        y = labels(physionet("b", task))
        for kind, cell in zip(paper.KINDS, row, strict=True):
            uajax.report.plot_reliability(cell, _field(kind, task, "mean")[0], y)
            cell.get_legend().remove()
            cell.set(title=kind if task == TASKS[0] else "", xlabel="", ylabel="")
        row[0].set_ylabel(task)
        curves = {}
        for model in _SAMPLED:
            fields = (_field(model, task, name)[0] for name in uajax.Prediction._fields[:5])
            curves[model] = uajax.decisions.risk_coverage(
                uajax.Prediction(*fields), y, score="spread"
            )
        uajax.report.plot_declining(ax, curves)
        ax.set_title(task)
    reliability.supxlabel("predicted probability of the positive class")
    reliability.supylabel("share of positive cases")
    tables.FIGURES.mkdir(exist_ok=True)
    reliability.savefig(tables.FIGURES / "paper-reliability.png", dpi=90)
    declining.savefig(tables.FIGURES / "paper-declining.png", dpi=90)


def run() -> None:
    """Train what is missing, then write the tables and figures."""
    paper.run_all()
    rows = {m: {t: _figure("AUROC", m, t) for t in TASKS} for m in (*_MODELS, *peers.PEERS)}
    tables.save("paper-auroc", rows)
    tables.save("paper-differences", _differences())
    tables.save("paper-sigma", _sigma())
    _draw()
