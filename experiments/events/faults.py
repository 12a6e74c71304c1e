"""Are wrong readings found and discounted, and real extremes left alone?"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import uajax
from experiments import corruptions, tables, yaib
from experiments.benchmark.peers import boosted
from experiments.common import Arrays, cached, labels, physionet
from experiments.estimates import HEADLINE, Estimate, detection, estimate, mean
from experiments.events import reasons, studies
from experiments.events.studies import DIRECTIONS, default, predicted
from uajax.data import Dataset
from uajax.runs.explained import DOUBTED

WITHOUT = {"attention": "deterministic"}
FAMILIES = list(corruptions.FAULTS)


def _damaged(data: Callable[[], Dataset], family: str | None) -> Dataset:
    return data() if family is None else corruptions.with_faults(data(), family)[0]


def _number(family: str | None) -> str:
    return "intact" if family is None else f"fault{FAMILIES.index(family)}"


def on_mortality(family: str | None, **changes: Any) -> np.ndarray:
    """Both directions pooled, with 5% of the values struck."""
    if family is None:
        return np.concatenate([studies.across(*sets, **changes)["mean"] for sets in DIRECTIONS])
    parts = [
        predicted(
            studies.tag(f"{_number(family)}-{a}", **changes),
            partial(studies.on_set, a, **changes),
            partial(_damaged, partial(physionet, b), family),
        )
        for a, b in DIRECTIONS
    ]
    return np.concatenate([part["mean"] for part in parts])


def _peer_on_mortality(family: str | None) -> np.ndarray:
    def compute() -> Arrays:
        parts = (
            boosted(f"mortality-{split}", physionet(a))(_damaged(partial(physionet, b), family))
            for split, (a, b) in enumerate(DIRECTIONS)
        )
        return {"mean": np.concatenate(list(parts))}

    return cached(f"lightgbm/{_number(family)}", compute)["mean"]


def _changes(
    title: str, models: dict[str, Callable[[str | None], Estimate]], families: list[str]
) -> dict[str, Any]:
    intact = {name: figure(None) for name, figure in models.items()}
    return {f"{title}, intact": intact} | {
        f"Δ {family}": {name: figure(family) - intact[name] for name, figure in models.items()}
        for family in families
    }


def _mortality() -> tables.Table:
    y = np.concatenate([labels(physionet(b)) for _, b in DIRECTIONS])
    scores = {
        "uajax": on_mortality,
        "without σ": partial(on_mortality, **WITHOUT),
        "LightGBM": _peer_on_mortality,
    }
    models = {
        name: partial(lambda own, family: estimate(HEADLINE["AUROC"], own(family), y), own)
        for name, own in scores.items()
    }
    return _changes("mortality, AUROC", models, FAMILIES)  # type: ignore[arg-type]


def _other(
    name: str, metric: Any, train: Any, test: Any, peer: Any = None, **options: Any
) -> dict[str, Any]:
    """The figure of each model, as a function of the family of faults."""

    def own(family: str | None, **changes: Any) -> Arrays:
        run = partial(default, name, train, **options, **changes)
        tag = studies.tag(f"{_number(family)}-{name}", **changes)
        return predicted(tag, run, partial(_damaged, test, family))

    known = ~np.isnan((rows := own(None))["labels"])

    def scored(scores: np.ndarray) -> Estimate:
        return estimate(metric, scores, rows["labels"][known], groups=rows["case"][known])

    def of_peer(family: str | None) -> Estimate:
        path = f"lightgbm/{_number(family)}-{name}"
        return scored(cached(path, lambda: {"mean": peer()(_damaged(test, family))})["mean"])

    models: dict[str, Any] = {
        "uajax": lambda family: scored(own(family)["mean"][known]),
        "without σ": lambda family: scored(own(family, **WITHOUT)["mean"][known]),
    }
    return models | ({"LightGBM": of_peer} if peer else {})


def _other_tasks() -> tables.Table:
    train, test = partial(studies.sepsis, "A", 2, 3), partial(studies.sepsis, "A", 1)
    peer = partial(boosted, "sepsis-a-0", train())
    sepsis = _other("sepsis", HEADLINE["AUROC"], train, test, peer)
    part, tests = yaib.parts("kidney_function")
    kidney = _other(
        "yaib-kidney_function", yaib.mae, lambda: part, lambda: tests["eICU"], model="events"
    )
    rows: dict[str, Any] = {}
    for title, models in (("sepsis, AUROC", sepsis), ("creatinine, MAE", kidney)):
        intact, damaged = _changes(title, models, FAMILIES[-1:]).values()
        rows |= {f"{title}, intact": intact, f"{title}, Δ {FAMILIES[-1]}": damaged}
    return rows


def _sigmas(run: uajax.Run, data: Dataset) -> Arrays:
    """Each of the data's events' σ, in their order; NaN for one that the model does not read."""
    explained = run.explain(data, samples=2, noise_samples=1)
    assert explained.readings is not None and explained.features == data.variables
    own = explained.terms.measurements
    found = pd.DataFrame(explained.readings._asdict() | {"σ": own.sigma, "q": own.fault_chance})
    keys = list(data.events._fields)
    merged = pd.DataFrame(data.events._asdict()).merge(found.drop_duplicates(keys), "left", keys)
    return {"sigma": merged["σ"], "chance": merged["q"], "unusual": explained.unusual}


def _found() -> tables.Table:
    data, run, rows = studies.rest_of_b(), studies.on_set("a"), {}
    intact = cached("events/sigma-intact", partial(_sigmas, run, data))
    case, _, variable, _ = data.events
    for family in FAMILIES:
        damaged, faulty = corruptions.with_faults(data, family)
        own = cached(f"events/sigma-{_number(family)}", partial(_sigmas, run, damaged))
        read = ~np.isnan(own["sigma"])
        rows[f"readings: {family}"] = {
            "AUROC of σ": estimate(
                uajax.metrics.auroc, own["sigma"][read], faulty[read], groups=case[read]
            ),
            "flagged with the fault": reasons.share(own["chance"] > DOUBTED, faulty, case),
            "flagged without": reasons.share(own["chance"] > DOUBTED, ~faulty, case),
        }
    for name in corruptions.WRONG_UNITS:
        damaged, has = corruptions.wrong_unit(data, name)
        own = cached(f"events/sigma-{name}", partial(_sigmas, run, damaged))
        of_it = variable == (f := data.variables.index(name))
        means = (
            pd.Series(each["sigma"][of_it]).groupby(case[of_it]).mean() for each in (intact, own)
        )
        rows[f"stays: {name} in the wrong unit"] = {
            "AUROC of σ": detection(*(own.to_numpy() for own in means)),
            "flagged with the fault": estimate(mean, ~np.isnan(own["unusual"][has, f])),
            "flagged without": estimate(mean, ~np.isnan(intact["unusual"][has, f])),
        }
    found, effects = reasons.in_simulator()
    planted = effects[found["case"], found["time"].astype(int), found["variable"]] > 0
    doubted = reasons.share(found["fault_chance"] > DOUBTED, planted, found["case"])
    return rows | {"readings: the simulator's real episodes": {"flagged without": doubted}}


def run() -> None:
    """Write the tables."""
    tables.save("events-faults", {**_mortality(), **_other_tasks()})
    tables.save("events-found", _found())
