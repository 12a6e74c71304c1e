"""The paper's five claims, for attention over measurements: mortality, both directions pooled."""

from functools import partial
from typing import Any

import numpy as np

from experiments import corruptions, tables
from experiments.benchmark.predictions import truth
from experiments.common import physionet
from experiments.estimates import HEADLINE, Estimate, aurc, estimate, mean
from experiments.events import faults, studies
from experiments.events.studies import DIRECTIONS, across, predicted

_KINDS: dict[str, dict[str, Any]] = {
    "ua": {},
    **{kind: {"attention": kind} for kind in ("deterministic", "independent", "ua+")},
}


def _figures(**changes: Any) -> dict[str, Estimate]:
    y, parts = truth("mortality")["labels"], [across(*sets, **changes) for sets in DIRECTIONS]
    probs, spread = (np.concatenate([part[name] for part in parts]) for name in ("mean", "std"))
    errors, faulty = (probs > 0.5) != y, faults.on_mortality(faults.FAMILIES[1], **changes)
    return {
        **{name: estimate(HEADLINE[name], probs, y) for name in ("AUROC", "ECE")},
        "AURC by confidence": estimate(aurc, np.minimum(probs, 1 - probs), errors),
        "AURC by spread": estimate(aurc, spread, errors),
        "AUROC with faults": estimate(HEADLINE["AUROC"], faulty, y),
    }


def run() -> None:
    """Write the tables."""
    own, *others = (_figures(**changes) for changes in _KINDS.values())
    rows = {
        f"ua − {kind}": {f"Δ {name}": own[name] - other[name] for name in own}
        for kind, other in zip(list(_KINDS)[1:], others, strict=True)
    }
    tables.save("events-claims", rows)
    data = physionet("b")
    damaged: dict[str, Any] = {
        "intact": lambda: data,
        "75% of the measurements removed": partial(corruptions.remove, data, 0.75),
        "noise of 1 SD added": partial(corruptions.add_noise, data, 1.0),
        "5% with the decimal point moved": lambda: corruptions.with_faults(
            data, faults.FAMILIES[1]
        )[0],
    }
    columns = {"σ": "sigma", **{name.replace("_", " "): name for name in studies.SOURCES}}
    found = {
        name: predicted(f"uncertain-{k}", partial(studies.on_set, "a"), cases)
        for k, (name, cases) in enumerate(damaged.items())
    }
    rows = {
        name: {column: estimate(mean, own[field]) for column, field in columns.items()}
        for name, own in found.items()
    }
    tables.save("events-sigma", rows)
