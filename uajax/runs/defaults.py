"""Which settings each model has, and their defaults for each kind of labels."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, cast

from uajax.data.dataset import Dataset
from uajax.errors import UajaxError
from uajax.runs.outcomes.choosing import outcome_type
from uajax.runs.settings import PRESETS, Settings

CHANNELS = (
    *("last", "magnitude", "measured", "seen", "running_mean", "running_max", "running_min"),
    *("count", "spread", "jump", "excess"),
)
_OF_ALL = {"steps": 6, "learning_rate": 3e-3, "batch_size": 64, "patience": 8, "samples": 60}
OF_EVENTS = {
    "pooling": "fixed",
    "rises": (),
    "falls": (),
    "penalty": 1.0,
    "train_samples": 2,
    "epochs": 6,
    "ensemble": 1,
}
# Of the models that read a case as steps: RETAIN, the transformer, and one of the user's own.
_OF_STEPS = {
    "channels": CHANNELS,
    "ranks": True,
    "max_variables": 200,
    "penalty_per_case": 0.0,
    "sigma_weight": 1.0,
    "train_samples": 1,
    "epochs": 60,
    "averaging": 0.99,
}
_ARCHITECTURE = {
    "embedding_size": 32,
    "hidden_size": 16,
    "layers": 1,
    "heads": 2,
    "reverse": False,
    "time_aware": True,
    "sigma_from": "inputs",
    "gate_start": 0.5,
    "relevance": True,
    "encoder_penalty": 0.02,
}
_RETAINS_RATES = {"penalty": 20.0, "dropout": 0.2, "input_dropout": 0.25, "ensemble": 10}
_FITS_RATES = {"penalty": 3.0, "dropout": 0.1, "input_dropout": 0.0, "ensemble": 1}

_EVENTS_BY_LABELS = {"per-step": {"epochs": 3, "samples": 60}}
_STEPS_BY_LABELS: dict[str, dict[str, Any]] = {
    # A case has dozens of labels here, so members are dearer and need fewer epochs.
    "per-step": {"penalty": 5.0, "ensemble": 4, "epochs": 20, "samples": 24},
    # A real label says more than a class does, so it needs less noise and learns for longer.
    "regression": {"epochs": 200, "dropout": 0.05, "input_dropout": 0.05},
}
_GIVE_RETAIN = "give --model retain (in Python, model='retain')"


if TYPE_CHECKING:

    @dataclass(frozen=True, kw_only=True)
    class Settled(Settings):
        """What `settle` gives: these fields have a value for every model."""

        steps: int
        learning_rate: float
        penalty: float
        train_samples: int
        batch_size: int
        epochs: int
        patience: int
        ensemble: int
        samples: int


def default_preset(data: Dataset, outcome: str = "auto") -> str:
    """The preset that suits this data's labels."""
    if data.timed is not None:
        return "per-step"
    return "default" if data.labels is None else outcome_type(data, data.labels, outcome).preset


def settle(settings: Settings, data: Dataset) -> "Settled":
    """With the model named, and its defaults for these labels in place of None.

    What the model does not have stays None, and so does a limit that it does not set.
    """
    check_model_has(settings)
    defaults = _defaults(settings, default_preset(data, settings.outcome))
    missing: dict[str, Any] = {
        name: value for name, value in defaults.items() if getattr(settings, name) is None
    }
    return cast("Settled", replace(settings, **{"model": _model(settings), **missing}))


def for_custom_model(settings: Settings) -> Settings:
    """For a model of the user's own, which replaces the one named here and its architecture."""
    replaced = _ARCHITECTURE if settings.model in ("retain", "transformer") else {}
    return settings.changed(model="own", **dict.fromkeys(replaced))


def check_model_has(settings: Settings) -> None:
    """Refuse a setting that would have no effect on the chosen model."""
    model = _model(settings)
    for name in _lacks(settings):
        if getattr(settings, name) == getattr(Settings, name):
            continue
        if name in ("posterior", "pooling", "rises", "falls"):
            raise UajaxError(f"{name} is for the events model, not {model}; leave it out")
        if model == "own":
            raise UajaxError(f"{name} is for RETAIN, not a model of your own; leave it out")
        other = ", or --posterior dropout" if name == "dropout" else ""
        raise UajaxError(f"the default model has no setting {name}; {_GIVE_RETAIN}{other}")
    if model == "events" and settings.attention in ("bernoulli", "multinomial"):
        raise UajaxError(f"the default model has no {settings.attention} attention; {_GIVE_RETAIN}")
    if settings.posterior == "ensemble" and settings.ensemble == 1:
        raise UajaxError("an ensemble of one has no spread; give --ensemble 2 or more")


def stored_settings(values: Mapping[str, Any]) -> Settings:
    """Those of a saved run or checkpoint, which may list settings that its model does not have."""
    settings = Settings(**values)
    lacks = _lacks(settings)
    return Settings(**{name: v for name, v in asdict(settings).items() if name not in lacks})


def _model(settings: Settings) -> str:
    return "events" if settings.model == "auto" else settings.model


def _lacks(settings: Settings) -> list[str]:
    """The settings that only other models have."""
    has = {*_defaults(settings, "default"), "max_variables"}
    if _model(settings) in ("events", "own"):
        has.add("posterior")
    of_any = ("posterior", *OF_EVENTS, *_ARCHITECTURE, *_OF_STEPS, *_RETAINS_RATES)
    return [name for name in dict.fromkeys(of_any) if name not in has]


def _defaults(settings: Settings, preset: str) -> dict[str, Any]:
    model = _model(settings)
    values: dict[str, Any] = _OF_ALL | PRESETS[preset]
    if model == "events":
        values |= OF_EVENTS | _EVENTS_BY_LABELS.get(preset, {})
        if settings.posterior == "dropout" or settings.attention == "mc-dropout":
            values["dropout"] = 0.1
    elif model == "own":
        values |= _OF_STEPS | _STEPS_BY_LABELS.get(preset, {}) | _FITS_RATES
    else:
        values |= _OF_STEPS | _ARCHITECTURE | _RETAINS_RATES | _STEPS_BY_LABELS.get(preset, {})
    if settings.posterior == "ensemble":
        values["ensemble"] = 5
    return values
