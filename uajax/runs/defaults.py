"""What settings mean for a dataset: its preset, the model behind `auto`, and its defaults."""

from dataclasses import replace
from typing import Any

import numpy as np

from uajax.data.dataset import Dataset
from uajax.errors import UajaxError
from uajax.runs.outcomes.choosing import outcome_type
from uajax.runs.settings import Settings

# The readout has 27 weights for each variable and logit, and its cost grows with their number.
MOST_VARIABLES = 1000
# Each segment of a case reads all that came before it, so long cases cost more than their share.
_MOST_STEPS = 1000

# `events` reads no channels, so that also tells settings which have these defaults already.
_OF_EVENTS: dict[str, Any] = {
    "channels": (),
    "epochs": 6,
    "ensemble": 1,
    "penalty": 1.0,
    "dropout": 0.0,
    "train_samples": 2,
    "samples": 60,
}
_OF_STEPS = {"epochs": 3, "samples": 30}  # each case has dozens of labels
_OF_OWN = {"ensemble": 1, "penalty": 3.0, "dropout": 0.1, "input_dropout": 0.0}  # as in `fit`
_OF_POSTERIOR = {"dropout": ("dropout", 0.1), "ensemble": ("ensemble", 5)}


def default_preset(data: Dataset, outcome: str = "auto") -> str:
    """The preset that suits this data's labels."""
    if data.timed is not None:
        return "per-step"
    return "default" if data.labels is None else outcome_type(data, data.labels, outcome).preset


def settle(settings: Settings, data: Dataset) -> Settings:
    """With a model in place of `auto`, and that model's own defaults for what was not chosen."""
    model, preset = _model(settings, data), Settings.preset(default_preset(data, settings.outcome))
    own = _OF_EVENTS | ({} if data.timed is None else _OF_STEPS)
    changes: dict[str, Any] = {"channels": ()} if model == "events" else {}
    for name in own.keys() - settings._chosen:
        value, usual = getattr(settings, name), getattr(preset, name)
        if model == "events" and settings.channels and value in (usual, getattr(Settings, name)):
            changes[name] = own[name]
        elif model != "events" and not settings.channels and value == own[name]:
            changes[name] = usual
    if settings.posterior in _OF_POSTERIOR:  # which would have no spread without this
        name, value = _OF_POSTERIOR[settings.posterior]
        if changes.get(name, getattr(settings, name)) == own[name]:
            changes[name] = value
    return replace(settings, model=model, **changes)


def settle_own(settings: Settings, data: Dataset) -> Settings:
    """For a model of the user's own, without those defaults that were tuned for RETAIN."""
    preset = Settings.preset(default_preset(data, settings.outcome))
    own = _OF_OWN | ({"ensemble": 5} if settings.posterior == "ensemble" else {})
    changes: dict[str, Any] = {
        name: value
        for name, value in own.items()
        if name not in settings._chosen
        and getattr(settings, name) in (getattr(preset, name), getattr(Settings, name))
    }
    return replace(settings, model="own", channels=settings.channels or preset.channels, **changes)


def _model(settings: Settings, data: Dataset) -> str:
    if settings.model == "own":
        raise UajaxError("a model of your own is given in Python, as uajax.train(data, model=...)")
    measured = int(np.count_nonzero(np.bincount(data.events.variable)))
    variables = min(measured, settings.max_variables)
    if settings.model == "auto" and not settings.asks_for_events:
        labels = np.ones(1) if data.timed is None else np.bincount(data.timed.case).astype(float)
        is_long = labels @ labels > _MOST_STEPS * labels.sum()
        return "retain" if is_long or variables > MOST_VARIABLES else "events"
    if settings.model in ("auto", "events") and variables > MOST_VARIABLES:
        raise UajaxError(
            f"has {variables} variables, and the events model takes {MOST_VARIABLES}; lower "
            "--max-variables, or give --model retain",
            path=data.source,
        )
    return "events" if settings.model == "auto" else settings.model
