"""Which outcome some labels, or a trained model, have."""

from dataclasses import replace
from pkgutil import resolve_name

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.labels import is_real
from uajax.errors import UajaxError
from uajax.likelihoods import Likelihood
from uajax.runs.outcomes import OUTCOMES
from uajax.runs.outcomes.base import Horizon, Outcome

_MOST_NUMBERED_CLASSES = 10


def outcome_type(data: Dataset, labels: np.ndarray, kind: str = "auto") -> type[Outcome]:
    """Unless `kind` says otherwise, two values are binary; text, or up to ten whole numbers, are
    classes; other numbers are real; several columns are several binary labels. Labels with
    durations are times to an event."""
    if data.durations is not None:
        if kind not in ("auto", "survival"):
            raise UajaxError(
                f"a {kind} outcome has no durations; leave out --duration or --outcome"
            )
        kind = "survival"
    elif kind == "auto" and is_real(data):
        kind = "regression"
    elif kind == "auto":
        values = np.unique(labels[~np.isnan(labels)])
        whole = len(values) <= _MOST_NUMBERED_CLASSES and not (values % 1).any()
        kind = "multiclass" if data.classes or whole else "regression"
        kind = "multilabel" if labels.ndim > 1 else "binary" if len(values) <= 2 else kind
    if kind not in OUTCOMES:
        raise UajaxError(f"outcome is {kind!r}; it must be one of auto, {', '.join(OUTCOMES)}")
    return resolve_name(OUTCOMES[kind])


def infer_outcome(
    data: Dataset, labels: np.ndarray, kind: str = "auto", horizon: Horizon | None = None
) -> Outcome:
    """The outcome of these labels."""
    chosen = outcome_type(data, labels, kind)
    if chosen.several_labels != (labels.ndim > 1):
        wanted = "several label columns" if chosen.several_labels else "one label"
        raise UajaxError(
            f"a {chosen.kind} outcome takes {wanted}; choose with --task, or leave out --outcome",
            path=data.source,
        )
    return replace(chosen.of_labels(labels, data, horizon), task=data.task)


def outcome_of(
    likelihood: Likelihood, outputs: int | None, names: tuple[str, ...], asked: str = "auto"
) -> Outcome:
    """The outcome of a model with this many logits, fitted with this likelihood. Of several that
    fit, it is the one that was `asked` for, or else the first."""
    for kind in sorted(OUTCOMES, key=lambda kind: kind != asked):
        if found := resolve_name(OUTCOMES[kind]).of_model(likelihood, outputs, names):
            return found
    raise UajaxError("a likelihood of your own has no metrics or tables; use uajax.predict")


def likelihood_types() -> dict[str, type[Likelihood]]:
    """The outcomes' likelihoods, by the names that saved runs use."""
    found = (type(resolve_name(place).likelihood) for place in OUTCOMES.values())
    return {likelihood.__name__.lower(): likelihood for likelihood in found}
