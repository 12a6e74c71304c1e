"""Every choice that goes into a run, and the presets."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

from uajax.errors import MOST_SAMPLES, UajaxError
from uajax.models import MODELS
from uajax.runs.outcomes import OUTCOMES

POSTERIORS = ("auto", "laplace", "dropout", "ensemble")
OPERATING = ("sensitivity", "alert_rate", "threshold")
_WAYS = ("coverage", "max_risk", "max_missed", *OPERATING)
# What can be fitted anew to a trained model.
DECIDING = (*_WAYS, "samples", "score", "delta", "conformal", "conformal_by_class", "holdout")
SCORES = ("auto", "reach", "confidence", "entropy", "epistemic", "spread", "sigma")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The choices that `train` takes. `docs/commands.md` describes each field.

    None stands for the default of the model and of the kind of labels, which `train` fills in.
    A run's `settings` show what was used.
    """

    # The model: see `EventAttention`, `Retain` and `Transformer`.
    model: str = "auto"
    outcome: str = "auto"
    attention: str = "ua"
    posterior: str = "auto"
    pooling: str | None = None
    rises: tuple[str, ...] | None = None
    falls: tuple[str, ...] | None = None
    embedding_size: int | None = None
    hidden_size: int | None = None
    layers: int | None = None
    heads: int | None = None
    reverse: bool | None = None
    time_aware: bool | None = None
    sigma_from: str | None = None
    gate_start: float | None = None
    relevance: bool | None = None
    encoder_penalty: float | None = None
    # Its inputs: see `Preprocessor`.
    steps: int | None = None
    channels: tuple[str, ...] | None = None
    ranks: bool | None = None
    static: bool = True
    window: float | None = None
    step_hours: float | None = None
    max_variables: int | None = None
    # Training: see `Hyper` and `fit`.
    learning_rate: float | None = None
    penalty: float | None = None
    penalty_per_case: float | None = None
    dropout: float | None = None
    input_dropout: float | None = None
    noise_scale: float = 1.0
    sigma_weight: float | None = None
    bound: str = "elbo"
    train_samples: int | None = None
    batch_size: int | None = None
    epochs: int | None = None
    patience: int | None = None
    averaging: float | None = None
    ensemble: int | None = None
    validation: float = 0.2
    seed: int = 0
    # Prediction and decisions.
    samples: int | None = None
    rescale: bool = True
    calibrate: bool = False
    score: str = "auto"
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
    horizon: float | tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, _plain(field.name, getattr(self, field.name)))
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

    @classmethod
    def preset(cls, name: str = "default", **changes: Any) -> "Settings":
        """A preset, `default`, `regression`, `per-step` or `paper`, with some fields changed."""
        if name not in PRESETS:
            raise UajaxError(f"the preset is {name!r}; choose one of {', '.join(PRESETS)}")
        return cls(**PRESETS[name]).changed(**changes)

    def changed(self, **changes: Any) -> "Settings":
        """A copy with some fields changed. A `penalty` replaces both kinds of penalty."""
        if unknown := set(changes) - {field.name for field in fields(self)}:
            raise UajaxError(f"no setting is named {min(unknown)!r}; see docs/commands.md")
        if "penalty" in changes and self.penalty_per_case:
            changes = {"penalty_per_case": 0.0, **changes}
        return replace(self, **changes)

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
    def bounds_errors(self) -> bool:
        """Whether the decisions carry a guarantee."""
        return self.max_risk is not None or self.max_missed is not None

    @property
    def needs_holdout(self) -> bool:
        """Whether a guarantee is asked for, which takes cases that nothing else has seen."""
        return self.bounds_errors or self.conformal is not None


def _plain(name: str, value: object) -> object:
    """One value in Python's own types, or a message that says what to write in its place."""
    if getattr(value, "shape", None) == ():  # a NumPy or JAX number
        return value.item()  # type: ignore[attr-defined]
    if name in ("channels", "rises", "falls") and isinstance(value, Iterable):
        return (value,) if isinstance(value, str) else tuple(value)
    if name == "horizon" and isinstance(value, Iterable) and not isinstance(value, str):
        return tuple(map(float, value))
    if name == "learning_rate" and callable(value):
        raise UajaxError(
            "settings are saved as text, so learning_rate must be a number; for a schedule write "
            "uajax.train(data, settings, optimizer=optax.adam(schedule))"
        )
    if isinstance(value, Iterable) and not isinstance(value, str):
        raise UajaxError(
            f"{name} takes one value; to try several, write "
            f"uajax.train_sweep(data, grid={{{name!r}: [...]}})"
        )
    return value


_SIZES = "embedding_size hidden_size steps train_samples ensemble layers heads"
_COUNTS = "batch_size epochs patience max_variables"
_RANGES = {
    f"{_SIZES} {_COUNTS} samples": (
        lambda v: isinstance(v, int) and v >= 1,
        "a whole number of at least 1",
    ),
    "samples": (lambda v: v <= MOST_SAMPLES, f"at most {MOST_SAMPLES:,}"),
    _SIZES: (lambda v: v <= 20_000, "at most 20,000"),
    _COUNTS: (lambda v: v <= 10**9, "at most 1,000,000,000"),
    "model": (lambda v: v in ["auto", "own", *MODELS], f"one of auto, {', '.join(MODELS)}"),
    "posterior": (lambda v: v in POSTERIORS, f"one of {', '.join(POSTERIORS)}"),
    "pooling": (lambda v: v in ("learnt", "fixed", "mean"), "learnt, fixed or mean"),
    "outcome": (lambda v: v in ["auto", *OUTCOMES], f"one of auto, {', '.join(OUTCOMES)}"),
    "seed": (lambda v: isinstance(v, int) and 0 <= v < 2**31, "a whole number from 0 to 2^31 - 1"),
    "learning_rate window step_hours": (lambda v: 0 < v < math.inf, "above 0"),
    "horizon": (
        lambda v: v and all(0 < t < math.inf for t in (v if isinstance(v, tuple) else [v])),
        "above 0",
    ),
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

# Values for any model. `defaults.py` has what each model adds for the same kinds of labels.
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "per-step": {"steps": 24, "batch_size": 32, "patience": 3},
    "regression": {"patience": 20},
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
