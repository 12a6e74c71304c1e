"""Every choice that goes into a run, and the presets."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

from uajax.errors import MOST_SAMPLES, UajaxError
from uajax.models import MODELS
from uajax.runs.outcomes import OUTCOMES

POSTERIORS = ("auto", "laplace", "dropout", "ensemble")
OPERATING = ("sensitivity", "alert_rate", "threshold")
_WAYS = ("coverage", "max_risk", "max_missed", *OPERATING)
# What can be fitted anew to a trained model.
DECIDING = (*_WAYS, "samples", "score", "delta", "conformal", "conformal_by_class", "holdout")
SCORES = ("confidence", "entropy", "epistemic", "spread", "sigma")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The choices that `train` takes. `docs/settings.md` describes each field.

    The defaults shown are RETAIN's. Once `train` has chosen `EventAttention`, it puts that model's
    own defaults in place of those that you did not set.
    """

    # The model: see `EventAttention`, `Retain` and `Transformer`.
    model: str = "auto"
    outcome: str = "auto"
    attention: str = "ua"
    posterior: str = "auto"
    pooling: str = "learnt"
    embedding_size: int = 32
    hidden_size: int = 16
    layers: int = 1
    heads: int = 2
    reverse: bool = False
    time_aware: bool = True
    sigma_from: str = "inputs"
    gate_start: float = 0.5
    relevance: bool = True
    encoder_penalty: float = 0.02
    # Its inputs: see `Preprocessor`.
    steps: int = 6
    channels: tuple[str, ...] = (
        *("last", "magnitude", "measured", "seen", "running_mean", "running_max", "running_min"),
        *("count", "spread", "jump", "excess"),
    )
    ranks: bool = True
    static: bool = True
    window: float | None = None
    step_hours: float | None = None
    max_variables: int = 200
    # Training: see `Hyper` and `fit`.
    learning_rate: float = 3e-3
    penalty: float = 20.0
    penalty_per_case: float = 0.0
    dropout: float = 0.2
    input_dropout: float = 0.25
    noise_scale: float = 1.0
    sigma_weight: float = 1.0
    bound: str = "elbo"
    train_samples: int = 1
    batch_size: int = 64
    epochs: int = 60
    patience: int = 8
    averaging: float = 0.99
    ensemble: int = 10
    validation: float = 0.2
    seed: int = 0
    # Prediction and decisions.
    samples: int = 60
    rescale: bool = True
    calibrate: bool = False
    score: str = "confidence"
    coverage: float | None = None
    max_risk: float | None = None
    max_missed: float | None = None
    delta: float = 0.1
    conformal: float | None = None
    conformal_by_class: bool = False
    holdout: float = 0.25
    sensitivity: float | None = None
    alert_rate: float | None = None
    threshold: float | None = None
    horizon: float | None = None

    # The names that the caller chose. No other field counts against a model's own defaults.
    _chosen: ClassVar[frozenset[str]] = frozenset()

    def __new__(cls, **values: Any) -> "Settings":
        self = super().__new__(cls)
        if len(values) < len(fields(cls)):  # or else it is a copy, or was saved
            object.__setattr__(self, "_chosen", frozenset(values))
        return self

    def __post_init__(self) -> None:
        object.__setattr__(self, "channels", tuple(self.channels))
        for field in fields(self):
            if getattr(value := getattr(self, field.name), "shape", None) == ():  # a NumPy number
                object.__setattr__(self, field.name, value.item())
        for names, (accepts, wanted) in _RANGES.items():
            for name in names.split():
                value = getattr(self, name)
                if value is not None and not accepts(value):
                    raise UajaxError(f"{name} is {value!r}; it must be {wanted}")
        if self.coverage is not None and self.bounds_errors:
            raise UajaxError("give either a coverage or a bound on errors, not both")
        ways = [name for name in _WAYS if getattr(self, name) is not None]
        if self.has_operating_point and len(ways) > 1:
            raise UajaxError(f"{ways[0]} and {ways[1]} each set the rule; give one of them")
        if self.conformal_by_class and self.conformal is None:
            raise UajaxError("conformal sets by class need an error rate; give conformal too")
        takers = ("auto", "events", *["own"] * (self.pooling == Settings.pooling))
        if self.asks_for_events and self.model not in takers:
            raise UajaxError(f"posterior and pooling are for the events model, not {self.model}")
        self._follow_retains()

    def _follow_retains(self) -> None:
        if self.model == "auto" and not self.asks_for_events and _has_retains(self):
            object.__setattr__(self, "model", "retain")

    @classmethod
    def preset(cls, name: str = "default", **changes: Any) -> "Settings":
        """A preset, `default`, `regression`, `per-step` or `paper`, with some fields changed."""
        if name not in PRESETS:
            raise UajaxError(f"the preset is {name!r}; choose one of {', '.join(PRESETS)}")
        usual: dict[str, Any] = {field.name: field.default for field in fields(cls)}
        return cls(**usual | PRESETS[name]).changed(**changes)

    def changed(self, **changes: Any) -> "Settings":
        """A copy with some fields changed. A `penalty` replaces both kinds of penalty."""
        if unknown := set(changes) - {field.name for field in fields(self)}:
            raise UajaxError(f"no setting is named {min(unknown)!r}; see docs/settings.md")
        if "penalty" in changes:
            changes = {"penalty_per_case": 0.0, **changes}
        new = replace(self, **changes)
        object.__setattr__(new, "_chosen", self._chosen | changes.keys())
        new._follow_retains()
        return new

    def deciding_by(self, **changes: Any) -> "Settings":
        """`changed`, where a new way to set the rule replaces the old. Two bounds go together."""
        bounds = ("max_risk", "max_missed")
        kept = bounds if changes.keys() & set(bounds) else ()
        old = [name for name in _WAYS if name not in kept] if changes.keys() & set(_WAYS) else []
        return self.changed(**dict.fromkeys(old) | changes)

    @property
    def has_operating_point(self) -> bool:
        """Whether the rule is built around a risk at which to raise an alert."""
        return any(getattr(self, name) is not None for name in OPERATING)

    @property
    def asks_for_events(self) -> bool:
        """Whether it has a setting that only `EventAttention` has."""
        return (self.posterior, self.pooling) != (Settings.posterior, Settings.pooling)

    @property
    def bounds_errors(self) -> bool:
        """Whether the decisions carry a guarantee."""
        return self.max_risk is not None or self.max_missed is not None

    @property
    def needs_holdout(self) -> bool:
        """Whether a guarantee is asked for, which takes cases that nothing else has seen."""
        return self.bounds_errors or self.conformal is not None


# What the default model does not have. Setting any of them makes `auto` mean RETAIN.
RETAINS = (
    *("embedding_size", "hidden_size", "layers", "heads", "reverse", "time_aware", "sigma_from"),
    *("gate_start", "relevance", "encoder_penalty", "channels", "ranks", "penalty"),
    *("penalty_per_case", "dropout", "input_dropout", "averaging", "ensemble", "validation"),
)
_ALONE = ("ensemble", 1)


def _has_retains(settings: Settings) -> bool:
    """Whether a setting or a kind of attention that only RETAIN has was asked for. A copy does not
    know what was chosen, but then differs from each preset."""
    values = {(name, getattr(settings, name)) for name in RETAINS} - {_ALONE}

    def fits(preset: dict[str, Any]) -> bool:
        return all(value == preset.get(name, getattr(Settings, name)) for name, value in values)

    return (
        settings.attention in ("bernoulli", "multinomial", "mc-dropout")
        or any(name in settings._chosen for name, _ in values)
        or not any(fits(preset) for preset in PRESETS.values() if "model" not in preset)
    )


_RANGES = {
    "embedding_size hidden_size steps train_samples batch_size epochs patience ensemble samples": (
        lambda v: isinstance(v, int) and v >= 1,
        "a whole number of at least 1",
    ),
    "layers heads max_variables": (
        lambda v: isinstance(v, int) and v >= 1,
        "a whole number above 0",
    ),
    "samples": (lambda v: v <= MOST_SAMPLES, f"at most {MOST_SAMPLES:,}"),
    "embedding_size hidden_size steps train_samples ensemble layers heads": (
        lambda v: v <= 20_000,
        "at most 20,000",
    ),
    "batch_size epochs patience max_variables": (lambda v: v <= 10**9, "at most 1,000,000,000"),
    "model": (lambda v: v in ["auto", "own", *MODELS], f"one of auto, {', '.join(MODELS)}"),
    "posterior": (lambda v: v in POSTERIORS, f"one of {', '.join(POSTERIORS)}"),
    "pooling": (lambda v: v in ("learnt", "fixed", "mean"), "learnt, fixed or mean"),
    "outcome": (lambda v: v in ["auto", *OUTCOMES], f"one of auto, {', '.join(OUTCOMES)}"),
    "seed": (lambda v: isinstance(v, int) and 0 <= v < 2**31, "a whole number from 0 to 2^31 - 1"),
    "learning_rate window step_hours horizon": (lambda v: 0 < v < math.inf, "above 0"),
    "penalty penalty_per_case encoder_penalty noise_scale sigma_weight": (
        lambda v: 0 <= v < math.inf,
        "at least 0",
    ),
    "dropout input_dropout averaging": (lambda v: 0 <= v < 1, "at least 0 and below 1"),
    "validation max_risk max_missed delta conformal holdout sensitivity alert_rate threshold": (
        lambda v: 0 < v < 1,
        "between 0 and 1, such as 0.1 for 10%",
    ),
    "coverage": (lambda v: 0 < v <= 1, "above 0 and at most 1"),
    "bound": (lambda v: v in ("elbo", "multi-sample"), "elbo or multi-sample"),
    "score": (lambda v: v in SCORES, f"one of {', '.join(SCORES)}"),
}

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    # A case has dozens of labels here, so members are dearer and need fewer epochs.
    "per-step": {
        "steps": 24,
        "penalty": 5.0,
        "batch_size": 32,
        "ensemble": 4,
        "epochs": 20,
        "patience": 3,
        "samples": 24,
    },
    # A real label says more than a class does, so it needs less noise and learns for longer.
    "regression": {"epochs": 200, "patience": 20, "dropout": 0.05, "input_dropout": 0.05},
    "paper": {
        "model": "retain",
        "embedding_size": 33,
        "hidden_size": 33,
        "reverse": True,
        "time_aware": False,
        "sigma_from": "encoder",
        "gate_start": 0.0,
        "relevance": False,
        "encoder_penalty": 1.0,
        "steps": 48,
        "channels": ("mean",),
        "ranks": False,
        "static": False,
        "learning_rate": 1e-4,
        "penalty": 0.0,
        "penalty_per_case": 1e-3,
        "dropout": 0.25,
        "input_dropout": 0.0,
        "sigma_weight": 0.0,
        "batch_size": 100,
        "epochs": 100,
        "patience": 10,
        "averaging": 0.0,
        "ensemble": 1,
        "samples": 30,
        "rescale": False,
    },
}
