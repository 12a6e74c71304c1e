"""The kinds of outcome: each one's labels, calibration, metrics, table and words, in one file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uajax.data.dataset import Dataset
from uajax.errors import UajaxError
from uajax.likelihoods import Bernoulli, Categorical, Gaussian
from uajax.runs.outcomes.base import Outcome, label_texts
from uajax.runs.outcomes.binary import Binary
from uajax.runs.outcomes.multiclass import Multiclass
from uajax.runs.outcomes.multilabel import Multilabel
from uajax.runs.outcomes.regression import Regression

__all__ = ["Outcome", "infer_outcome", "outcome_kind", "outcome_of"]

_MOST_NUMBERED_CLASSES = 10


def outcome_kind(data: Dataset, labels: np.ndarray, kind: str = "auto") -> str:
    """Unless `kind` says otherwise, two values are binary; text, or up to ten whole numbers, are
    classes; other numbers are real; several columns are several binary labels."""
    if kind != "auto":
        return kind
    values = np.unique(labels[~np.isnan(labels)])
    whole = len(values) <= _MOST_NUMBERED_CLASSES and not (values % 1).any()
    kind = "multiclass" if data.classes or whole else "regression"
    return "multilabel" if labels.ndim > 1 else "binary" if len(values) <= 2 else kind


def infer_outcome(data: Dataset, labels: np.ndarray, kind: str = "auto") -> Outcome:
    """The outcome of these labels."""
    kind, values = outcome_kind(data, labels, kind), np.unique(labels[~np.isnan(labels)])
    if (kind == "multilabel") != (labels.ndim > 1):
        raise UajaxError(
            f"a {kind} outcome takes {'several label columns' if labels.ndim == 1 else 'one label'}"
            "; choose with --task, or leave out --outcome",
            path=data.source,
        )
    if kind == "multilabel":
        return Multilabel(data.label_names or tuple(map(str, range(labels.shape[1]))))
    if kind == "regression":
        return Regression()
    if kind == "multiclass":
        return Multiclass(label_texts(values, data))
    is_plain = not data.classes and np.isin(values, (0, 1)).all()
    return Binary(() if is_plain or len(values) != 2 else label_texts(values, data))


def outcome_of(likelihood: Any, outputs: int | None, names: Sequence[str]) -> Outcome:
    """The outcome of a model with this many logits, fitted with this likelihood."""
    numbered = tuple(names or map(str, range(outputs or 0)))
    if isinstance(likelihood, Gaussian):
        return Regression()
    if isinstance(likelihood, Categorical):
        return Multiclass(numbered)
    if isinstance(likelihood, Bernoulli):
        return Multilabel(numbered) if outputs else Binary(tuple(names))
    raise UajaxError("a likelihood of your own has no metrics or tables; use uajax.predict")
