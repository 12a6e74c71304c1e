"""The default model's runs, each trained once, and what they predict and explain."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

import uajax
from experiments.common import Arrays, cached, physionet, summary, trained
from uajax.data import Dataset, Events


def default(name: str, data: Callable[[], Dataset], attention: str = "ua") -> uajax.Run:
    """What `uajax train` makes of the data."""
    settings = uajax.Settings(attention=attention)
    return trained(f"events/{name}", lambda: uajax.train(data(), settings, progress=False))


@cache
def on_set_a(attention: str = "ua") -> uajax.Run:
    """Trained on death in hospital in set A of PhysioNet 2012."""
    return default(f"set-a-{attention}", partial(physionet, "a"), attention)


def predicted(name: str, run: uajax.Run, data: Dataset) -> Arrays:
    """A prediction, with the final `decision` on each case."""

    def compute() -> Arrays:
        prediction = run.predict(data)
        return {**summary(prediction), "decision": run.decide(data, prediction).made}

    return cached(f"events/predicted-{name}", compute)


def explained(name: str, run: uajax.Run, data: Dataset) -> Arrays:
    """The `readings` with their `contribution` and whether each is `doubted`; and the `variables`
    with their `total` in each case and whether it is `sure`."""

    def compute() -> Arrays:
        found = run.explain(data)
        assert found.readings is not None
        return {
            **found.readings._asdict(),
            "contribution": found.terms.measurements.contributions.mean,
            "doubted": found.doubted,
            "variables": np.array(found.features),
            "total": found.terms.features.mean,
            "sure": found.terms.features.sure,
        }

    return cached(f"events/explained-{name}", compute)


def readings(found: Arrays) -> Events:
    """Those of what `explained` gave."""
    return Events(*(found[name] for name in Events._fields))


def set_b_predicted(attention: str = "ua") -> Arrays:
    """By the model of set A."""
    return predicted(f"set-b-{attention}", on_set_a(attention), physionet("b"))


def set_b_explained() -> Arrays:
    """By the model of set A."""
    return explained("set-b", on_set_a(), physionet("b"))
