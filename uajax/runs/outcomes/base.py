"""What every kind of outcome provides. The defaults are those of classification."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from uajax import decisions, metrics
from uajax._runtime.batching import take
from uajax.calibration import conformal_sets, fit_conformal
from uajax.data.dataset import Dataset
from uajax.errors import UajaxError, name_some
from uajax.likelihoods import Likelihood
from uajax.types import Prediction


class Metric(NamedTuple):
    """A metric's name and meaning for a reader, and its function of `Outcome.scored`."""

    name: str
    meaning: str
    function: metrics.Metric


class Cells(NamedTuple):
    """Single answers to single questions: the prediction, the label, and the row they are of."""

    prediction: Prediction
    labels: np.ndarray
    rows: np.ndarray


class Account(NamedTuple):
    """Cases in words: a number to sort by, a few characters, a sentence, and how it went."""

    order: np.ndarray
    captions: list[str]
    sentences: list[str]
    declined: np.ndarray
    wrong: np.ndarray


@dataclass(frozen=True)
class Outcome:
    """`names` are those of the classes or the labels. Predictions and labels have a row for each
    case, or for each step of each case."""

    names: tuple[str, ...] = ()

    kind: ClassVar[str]
    likelihood: ClassVar[Likelihood]
    metrics: ClassVar[Mapping[str, Metric]]
    headline: ClassVar[tuple[str, str]] = ("auroc", "ece")  # accuracy, and calibration
    refuses: ClassVar[tuple[str, ...]] = ()  # settings that do not apply
    scale_name: ClassVar[str] = "logit"

    @property
    def outputs(self) -> int | None:
        """The model's number of logits, if it has more than one."""
        return len(self.names)

    def recode(self, data: Dataset) -> Dataset:
        """The data with its labels in the model's numbering."""
        if data.timed is not None:
            timed = data.timed._replace(value=self._recode(data.timed.value, data))
            data = replace(data, timed=timed)
        elif data.labels is not None:
            data = replace(data, labels=self._recode(data.labels, data))
        if self.kind == "multilabel":
            return replace(data, label_names=self.names)
        return replace(data, classes=self.names)

    def _recode(self, labels: np.ndarray, data: Dataset) -> np.ndarray:
        if labels.ndim > 1:
            raise UajaxError("has several labels; choose one with --task", path=data.source)
        known = ~np.isnan(labels)
        values, index = np.unique(labels[known], return_inverse=True)
        texts, names = label_texts(values, data), self.names or ("0", "1")
        numbers = {name.casefold(): n for n, name in enumerate(names)}
        numbers |= {name: n for n, name in enumerate(names)}
        found = np.array([numbers.get(text, numbers.get(text.casefold(), -1)) for text in texts])
        if (found < 0).any():
            raise UajaxError(
                f"the label {texts[found.argmin()]!r} is none of the classes "
                f"({name_some(names, 10)}); recode the labels",
                path=data.source,
            )
        recoded = labels.astype(float)
        recoded[known] = found[index]
        return recoded

    def check(self, labels: np.ndarray, data: Dataset) -> None:
        """Refuse labels that cannot be trained on."""
        raise NotImplementedError

    def units(self, labels: np.ndarray) -> tuple[float, float] | None:
        """The centre and spread by which labels are standardised in training, if they are."""
        return None

    def fit_line(self, logits: np.ndarray, labels: np.ndarray) -> tuple[Any, Any]:
        """The slope and shift that calibrate sampled logits [K, N, ...]."""
        raise NotImplementedError

    def cells(self, prediction: Prediction, labels: np.ndarray) -> Cells:
        """The answers whose label is known."""
        rows = np.flatnonzero(~np.isnan(labels))
        return Cells(take(prediction, rows), labels[rows], rows)

    def fit_sets(self, cells: Cells, alpha: float, by_class: bool, trained: Any) -> np.ndarray:
        """The thresholds of conformal sets or intervals; `trained` are the training labels."""
        return fit_conformal(cells.prediction.mean, cells.labels, alpha, by_class=by_class)

    def set_figures(self, cells: Cells, thresholds: np.ndarray) -> dict[str, Any] | None:
        """How often the sets hold the label, and their size."""
        sets, y = conformal_sets(cells.prediction.mean, thresholds), cells.labels.astype(int)
        covered = sets[np.arange(len(y)), y]
        return {
            "coverage": float(covered.mean()),
            "mean_size": float(sets.sum(axis=1).mean()),
            "by_class": {self.answers[c]: float(covered[y == c].mean()) for c in np.unique(y)},
        }

    def scored(self, prediction: Prediction, thresholds: np.ndarray | None) -> np.ndarray:
        """What the metrics are functions of."""
        return prediction.mean

    @property
    def answers(self) -> tuple[str, ...]:
        """How each decision is written."""
        return ("0", "1")

    def summarise(self, made: np.ndarray, cells: Cells) -> dict[str, Any]:
        """What a rule's decisions achieve."""
        return decisions.summarise(made, cells.labels, names=self.answers)

    def columns(
        self, prediction: Prediction, made: np.ndarray, thresholds: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        """The columns of `uajax predict`, each shaped like the decisions."""
        columns = {
            **self._probabilities(prediction),
            "aleatoric": prediction.aleatoric,
            "epistemic": prediction.epistemic,
            "decision": np.array([*self.answers, "unknown"])[made],
        }
        if thresholds is not None:
            probs = np.reshape(prediction.mean, (made.size, *prediction.mean.shape[made.ndim :]))
            sets = conformal_sets(probs, thresholds)
            texts = ["{" + " ".join(np.array(self.answers)[row]) + "}" for row in sets]
            columns["set"] = np.reshape(texts, made.shape)
        return columns

    def _probabilities(self, prediction: Prediction) -> dict[str, np.ndarray]:
        return {"probability": prediction.mean, "std": prediction.std}

    def direction(self, label: str | None, predict: Any) -> tuple[np.ndarray | None, Any]:
        """How the logits combine into the one to explain, and the name of what that raises.

        `predict()` gives the cases' mean prediction, should the choice depend on it.
        """
        raise NotImplementedError

    def account(
        self, prediction: Prediction, made: np.ndarray, labels: Any, thresholds: Any, label: Any
    ) -> Account:
        """The cases as the report tells them. `labels` are NaN where unknown."""
        raise NotImplementedError

    def position(self, label: str) -> int:
        """The number of the class or label of this name."""
        if label not in self.names or not self.outputs:
            choices = (
                f"choose one of {name_some(self.names, 10)}" if self.outputs else "leave it out"
            )
            raise UajaxError(f"this {self.kind} outcome has no label {label!r}; {choices}")
        return self.names.index(label)


def label_texts(values: np.ndarray, data: Dataset) -> tuple[str, ...]:
    """Labels as the data spelt them."""
    return tuple(data.classes[int(v)] if data.classes else f"{v:.15g}" for v in values)


def percent(share: float) -> str:
    """A probability, with a decimal where it is small."""
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"


def verdict(answer: str | None, truth: str | None) -> str:
    """The end of a case's sentence."""
    happened = "" if truth is None else f" What happened: {truth}."
    return f"Answer: {'“I don’t know”' if answer is None else answer}.{happened}"
