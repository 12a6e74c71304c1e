"""The default model's accuracy, paired with its peers on the same splits."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from experiments import tables, yaib
from experiments.common import Arrays, cached, labels, physionet
from experiments.estimates import HEADLINE, Metric, estimate, mean
from experiments.events import hourly_peer, peers, studies
from experiments.events.studies import DIRECTIONS, SEEDS, across, default, predicted

OURS = "uajax"


def compared(
    scores: Mapping[str, Any], y: np.ndarray, measures: Mapping[str, Metric], **options: Any
) -> dict[str, Any]:
    """A row for each model, and then the first one's paired lead over each of the others."""
    rows = {
        name: {m: estimate(f, p, y, **options) for m, f in measures.items()}
        for name, p in scores.items()
    }
    (first, own), *others = rows.items()
    return rows | {
        f"Δ {first} − {name}": {m: own[m] - row[m] for m in measures} for name, row in others
    }


def _prefixed(prefix: str, rows: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}: {name}": row for name, row in rows.items()}


def pooled(**changes: Any) -> np.ndarray:
    """Set B as predicted from set A, followed by set A as predicted from set B."""
    return np.concatenate([across(*sets, **changes)["mean"] for sets in DIRECTIONS])


def pooled_labels() -> np.ndarray:
    """The labels of `pooled`."""
    return np.concatenate([labels(physionet(test)) for _, test in DIRECTIONS])


def mortality() -> None:
    """The headline."""
    scores = {
        OURS: [pooled(seed=seed) for seed in SEEDS],
        "LightGBM": np.concatenate([peers.lightgbm_on(a)(physionet(b)) for a, b in DIRECTIONS]),
        "EBM": np.concatenate([peers.ebm(*sets) for sets in DIRECTIONS]),
    }
    tables.save("events-mortality", compared(scores, pooled_labels(), HEADLINE))


def other_tasks() -> None:
    """The paper's two ICU-type tasks, from set A to set B, and the simulator."""
    rows: dict[str, Any] = {}
    for task in ("cardiac", "surgery"):
        test = physionet("b", task)
        scores = {
            OURS: across("a", "b", task)["mean"],
            "LightGBM": peers.lightgbm_on("a", task)(test),
        }
        rows |= _prefixed(task, compared(scores, labels(test), HEADLINE))
    test, peer = studies.cohort(102)[0], peers.lightgbm("simulated", studies.cohort(0)[0])
    scores = {OURS: studies.on_simulator()["mean"], "LightGBM": peer(test)}
    tables.save(
        "events-tasks", rows | _prefixed("simulator", compared(scores, labels(test), HEADLINE))
    )


def sepsis() -> None:
    """PhysioNet 2019, trained on half of hospital A."""
    train = partial(studies.sepsis, "A", 2, 3)
    rows: dict[str, Any] = {}
    for hospital in "AB":
        test = partial(studies.sepsis, hospital, 1)
        own = predicted(f"sepsis-on-{hospital}", studies.on_sepsis, test)
        peer = cached(
            f"lightgbm/sepsis-on-{hospital}",
            lambda test=test: {"mean": hourly_peer.lightgbm("sepsis", train)(test())},  # type: ignore[misc]
        )
        known = ~np.isnan(own["labels"])
        scores = {OURS: own["mean"][known], "LightGBM": peer["mean"]}
        measures = {name: HEADLINE[name] for name in ("AUROC", "AUPRC", "NLL")}
        found = compared(scores, own["labels"][known], measures, groups=own["case"][known])
        rows |= _prefixed(f"hospital {hospital}", found)
    tables.save("events-sepsis", rows)


def _normal_nll(own: Arrays) -> np.ndarray:
    z = (own["labels"] - own["mean"]) / own["scale"]
    return z**2 / 2 + np.log(own["scale"] * np.sqrt(2 * np.pi))


def _on_yaib(task: str) -> dict[str, Any]:
    (train, tests), rows = yaib.parts(task), {}
    run = partial(default, f"yaib-{task}", lambda: train, model="events")
    for place, theirs in yaib.both_hospitals(task).items():
        own = predicted(f"yaib-{task}-on-{place}", run, partial(tests.__getitem__, place))
        both, y = {"events": own, "RETAIN": theirs}, own["labels"]
        means = {model: each["mean"] for model, each in both.items()}
        if task in yaib.BINARY:
            found = [compared(means, y, {"AUROC": HEADLINE["AUROC"]}, groups=own["case"])]
        else:
            nll = {model: _normal_nll(each) for model, each in both.items()}
            found = [
                compared(means, y, {"MAE": yaib.mae}, groups=own["case"]),
                compared(nll, np.ones(len(y)), {"NLL": mean}, groups=own["case"]),
            ]
        for table in found:
            (name,) = table["events"]
            rows[f"{task}, {place}, {name}"] = {model: row[name] for model, row in table.items()}
    return rows


def beside_retain() -> None:
    """YAIB's tasks, trained on two thirds of eICU; and Japanese Vowels."""
    rows = {name: row for task in yaib.BINARY + yaib.REAL for name, row in _on_yaib(task).items()}
    right = {}
    for model, shown in (("events", "events"), ("retain", "RETAIN")):
        run = partial(default, "vowels", partial(studies.vowels, "train"), model=model)
        own = predicted(f"vowels-{model}", run, partial(studies.vowels, "test"))
        right[shown] = own["mean"].argmax(axis=1) == own["labels"]
    found = compared(right, np.ones(len(own["labels"])), {"accuracy": mean})
    rows["Japanese Vowels, accuracy"] = {model: row["accuracy"] for model, row in found.items()}
    tables.save("events-retain", rows)


def ablation() -> None:
    """What attention gives: the default against heads that are not learnt, and plain means."""
    variants = {
        "learnt heads": {},
        "fixed heads": {"pooling": "fixed"},
        "plain means": {"pooling": "mean"},
    }
    measures = {name: HEADLINE[name] for name in ("AUROC", "AUPRC", "NLL")}
    real = compared(
        {name: pooled(**own) for name, own in variants.items()}, pooled_labels(), measures
    )
    scores = {name: studies.on_simulator(**own)["mean"] for name, own in variants.items()}
    made = compared(scores, labels(studies.cohort(102)[0]), measures)
    tables.save("events-ablation", _prefixed("mortality", real) | _prefixed("simulator", made))
