"""What every kind of outcome provides. The defaults are those of classification."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import median_low
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from uajax import decisions, metrics
from uajax._runtime.batching import take
from uajax.calibration import conformal_sets, fit_conformal
from uajax.data.dataset import Dataset
from uajax.errors import UajaxError, name_some
from uajax.likelihoods import Likelihood
from uajax.types import Prediction

OF_ONE_RISK = ("sensitivity", "alert_rate", "threshold", "horizon")  # settings
OURS = "uajax"  # among the peers
Horizon = float | Sequence[float]
_LEVELLING = 20


class Metric(NamedTuple):
    """A metric's name and meaning for a reader, and its function of `Outcome.scored`.

    An error of calibration also has a function that gives its `ReliabilityBins`, from which its
    interval is made; it is their mean gap or else their `largest`. A `minor` one is for experts.
    One that is `on_host` takes NumPy arrays, with the weights of all resamples, [N, resamples].
    One that is a share has a function that marks the rows which it is a `share_of`.
    """

    name: str
    meaning: str
    function: Callable[..., Array | np.ndarray]
    bins: Callable[..., metrics.ReliabilityBins] | None = None
    largest: bool = False
    minor: bool = False
    on_host: bool = False
    share_of: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None


def all_rows(scored: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """As a metric's `share_of`."""
    return np.ones(len(labels), bool)


class Answers(NamedTuple):
    """Single answers to single questions: the prediction, the label, and the row they are of; its
    column, if there are several labels; and what each counts for, if they do not count alike."""

    prediction: Prediction
    labels: np.ndarray
    rows: np.ndarray
    columns: np.ndarray | None = None
    weights: np.ndarray | None = None

    def of(self, values: np.ndarray) -> np.ndarray:
        """Those of an array that is shaped like the decisions."""
        return values[self.rows] if self.columns is None else values[self.rows, self.columns]

    def points(self, points: decisions.Points) -> decisions.Points:
        """A rule's points for these answers: with several labels, that of each one's label."""
        return points if self.columns is None or not len(points) else np.take(points, self.columns)


class Line(NamedTuple):
    """slope · logits + shift."""

    slope: ArrayLike
    shift: ArrayLike


# Fits a peer to "classes", a "number" or a "rate", with weights, and predicts other cases.
Fit = Callable[[str, np.ndarray, np.ndarray], np.ndarray]


class Account(NamedTuple):
    """Cases in words: the explained figure, a few characters, a sentence, how it went, and a
    sentence on the sources of doubt. Of wrong answers to a binary question, some `missed` a 1."""

    order: np.ndarray
    captions: list[str]
    sentences: list[str]
    declined: np.ndarray
    wrong: np.ndarray
    doubts: Sequence[str] = ()
    missed: np.ndarray | None = None


class Units(NamedTuple):
    """Labels are trained on as (y − centre) / spread; slope · logits + shift undoes that."""

    centre: float
    spread: float
    slope: ArrayLike
    shift: ArrayLike


class Words(NamedTuple):
    """How the report and the command line speak of an outcome.

    Attributes:
        scale: what the contributions add up to.
        error: heads the error among the answered cases.
        error_format: formats that error in a terminal.
        amount_format: formats it in the report, and a group's mean label too.
        classes: what the report calls a class, where that is not its name.
        shown_step: which step of a case the report explains.
        figure: what is stated of a case.
        is_share: whether that is a probability.
        last_step: what leads from the sum of a case's contributions to the stated figure.
        in_hours: whether an explanation's tables give times in hours, and not in the data's unit.
    """

    scale: str = "logit"
    error: str = "Wrong among answered"
    error_format: str = ".1%"
    amount_format: str = ".1%"
    classes: Mapping[str, str] = {}
    shown_step: str = "its middle step"
    figure: str = "risk"
    is_share: bool = True
    last_step: str = "These effects are uncertain, and averaging over their likely sizes moves it"
    in_hours: bool = True

    def amount(self, figure: float) -> str:
        """A case's figure, as it is written."""
        return percent(figure) if self.is_share else f"{figure:.4g}"


@dataclass(frozen=True)
class Outcome:
    """`names` are those of the classes or the labels. Predictions and labels have a row for each
    case, or for each step of each case."""

    names: tuple[str, ...] = ()
    task: str = "outcome"

    kind: ClassVar[str]
    likelihood: ClassVar[Likelihood]
    metrics: ClassVar[Mapping[str, Metric]]
    clinical: ClassVar[Mapping[str, Metric]] = {}  # of a risk with its threshold
    compared: ClassVar[tuple[str, ...]] = ("auroc", "auprc", "nll", "brier")  # with peers
    headline: ClassVar[tuple[str, str]] = ("auroc", "ece")  # accuracy, and calibration
    refuses: ClassVar[tuple[str, ...]] = ()  # settings that do not apply
    preset: ClassVar[str] = "default"
    several_labels: ClassVar[bool] = False  # whether labels have a second axis
    has_mean: ClassVar[bool] = True  # whether a mean of labels says anything
    miss_rate: ClassVar[float | None] = None  # of the conformal sets that a run gets unasked
    report_draws: ClassVar[int] = 2  # of noise in a report's explanations, which take most time
    most_resamples: ClassVar[int | None] = None  # if its metrics are costly
    words: ClassVar[Words] = Words()

    @classmethod
    def of_labels(cls, labels: np.ndarray, data: Dataset, horizon: Horizon | None = None) -> Self:
        """The outcome with the names that these labels have."""
        return cls()

    @classmethod
    def of_model(
        cls, likelihood: Likelihood, outputs: int | None, names: tuple[str, ...]
    ) -> Self | None:
        """The outcome of a model with this likelihood and so many logits, if it is of this kind."""
        if not isinstance(likelihood, type(cls.likelihood)):
            return None
        return cls(names or tuple(map(str, range(outputs or 0))))

    @property
    def outputs(self) -> int | None:
        """The model's number of logits, if it has more than one."""
        return len(self.names)

    @property
    def details(self) -> dict[str, Any]:
        """What a run must keep of it, beside its names."""
        return {k: v for k, v in asdict(self).items() if k not in ("names", "task")}

    @property
    def name(self) -> str:
        """What is predicted, in a sentence."""
        return self.task

    def at_horizon(self, horizon: Horizon) -> tuple[Self, np.ndarray]:
        """The outcome by other times, and the shift of the logits that goes with it."""
        raise UajaxError(f"a horizon is for a time to event, and this outcome is {self.kind}")

    def under_evidence(self) -> Self:
        """For a model whose evidence sets each logit's prior, and so can afford more of them."""
        return self

    def inputs(self, data: Dataset) -> Dataset:
        """The data as the model sees it, in training and in prediction. Twice is as once."""
        return data

    @property
    def stating(self) -> Likelihood:
        """The likelihood to predict with."""
        return self.likelihood

    def stated(self, prediction: Prediction) -> Prediction:
        """A run's prediction, from one that was made with `stating`. Twice is as once."""
        return prediction

    def recode(self, data: Dataset) -> Dataset:
        """The data with its labels in the model's numbering."""
        if data.timed is not None:
            timed = data.timed._replace(value=self._recode(data.timed.value, data))
            data = replace(data, timed=timed)
        elif data.labels is not None:
            data = replace(data, labels=self._recode(data.labels, data))
        if self.several_labels:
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

    def units(self, labels: np.ndarray) -> Units | None:
        """How these training labels are standardised, if they are."""
        return None

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """The labels as the likelihood takes them, before any `units`."""
        return labels

    def label_groups(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        """The rows of each class, by words that say which subjects they are."""
        return {f"with the label {name}": labels == c for c, name in enumerate(self.names or "01")}

    def telling_subjects(self, scored: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> float:
        """How many subjects a metric's variance rests on: those of the rarer class, or of a
        middling one among several."""
        counts = (len(np.unique(groups[rows])) for rows in self.label_groups(labels).values())
        return median_low(counts)

    def calibrated(
        self, logits: np.ndarray, labels: np.ndarray, *, anew: bool = False
    ) -> tuple[Self, Line]:
        """The outcome and the line that fit sampled logits [K, N, ...]. `anew`, at another site,
        the level may lie anywhere, so it is matched exactly."""
        if not anew:
            return self, Line(*self.fit_line(logits, labels))
        slope, shift = np.ones(()), self.level(logits, labels)
        for _ in range(3):  # each fit is held near its start
            by, more = map(np.asarray, self.fit_line(slope * logits + shift, labels))
            slope, shift = by * slope, by * shift + more
        return self, Line(slope, shift + self.level(slope * logits + shift, labels))

    def level(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The shift under which the mean probability is the share of labels."""
        from scipy.special import expit, logit

        known, shift = ~np.isnan(labels), np.zeros(labels.shape[1:])
        for _ in range(_LEVELLING):
            stated = expit(logits + shift).mean(axis=0).mean(axis=0, where=known)
            shift = shift + logit(np.nanmean(labels, axis=0)) - logit(stated)
        return shift

    def peer(self, fit: Fit, labels: np.ndarray) -> np.ndarray:
        """What `scored` would be of a peer that `fit` trains on these labels."""
        return fit("classes", labels, np.ones(len(labels)))

    def label_columns(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        """The true labels beside `columns`, written as the decisions are."""
        return {
            "label": np.array([*self.decision_names, ""])[np.nan_to_num(labels, nan=-1).astype(int)]
        }

    def fit_line(self, logits: np.ndarray, labels: np.ndarray) -> tuple[ArrayLike, ArrayLike]:
        """The slope and shift that calibrate sampled logits [K, N, ...]."""
        raise NotImplementedError

    def answers(self, prediction: Prediction, labels: np.ndarray) -> Answers:
        """The answers whose label is known."""
        rows = np.flatnonzero(~np.isnan(labels))
        return Answers(take(prediction, rows), labels[rows], rows)

    def fit_sets(
        self, answers: Answers, alpha: float, by_class: bool, trained: np.ndarray
    ) -> np.ndarray:
        """The thresholds of conformal sets or intervals; `trained` are the training labels."""
        return fit_conformal(answers.prediction.mean, answers.labels, alpha, by_class=by_class)

    def excludes_nothing(self, thresholds: np.ndarray) -> bool:
        """Whether there were too few cases for the level that `fit_sets` was given."""
        return bool(np.isinf(thresholds).any())

    def intervals(self, prediction: Prediction, thresholds: np.ndarray | None) -> np.ndarray | None:
        """[N, 2]: the lowest and highest value that each row is predicted to have, if any."""
        return None

    def set_figures(self, answers: Answers, thresholds: np.ndarray) -> dict[str, Any] | None:
        """How often the sets hold the label, and their size."""
        sets, y = conformal_sets(answers.prediction.mean, thresholds), answers.labels.astype(int)
        covered = sets[np.arange(len(y)), y]
        return {
            "coverage": float(covered.mean()),
            "mean_size": float(sets.sum(axis=1).mean()),
            "by_class": {
                self.decision_names[c]: float(covered[y == c].mean()) for c in np.unique(y)
            },
        }

    def scored(self, prediction: Prediction, thresholds: np.ndarray | None) -> np.ndarray:
        """What the metrics are functions of."""
        return prediction.mean

    def undefined_metrics(self, labels: np.ndarray, data: Dataset) -> tuple[str, ...]:
        """The metrics that these labels cannot give, of which it warns."""
        return ()

    def more_figures(self, key: Array, scored: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        """What `evaluate` reports beside the metrics."""
        return {}

    def breakdown(
        self,
        key: Array,
        prediction: Prediction,
        peers: Mapping[str, np.ndarray],
        labels: np.ndarray,
        groups: np.ndarray,
        tail: float,
    ) -> dict[str, Any]:
        """Tables of further metrics, with intervals that leave out `tail` on each side."""
        return {}

    @property
    def legend(self) -> str:
        """The names, for a line that describes a run."""
        return ", ".join(self.names)

    def calibration_caption(self, miss_rate: float | None) -> str:
        """How to read the report's figure of calibration; `miss_rate` is the conformal one."""
        raise NotImplementedError

    def shown_rows(self, prediction: Prediction, case: np.ndarray) -> np.ndarray:
        """The row of each case that the report explains; `case` is each row's."""
        _, first, counts = np.unique(case, return_index=True, return_counts=True)
        return first + counts // 2

    @property
    def decision_names(self) -> tuple[str, ...]:
        """How each decision is written."""
        return ("0", "1")

    def summarise(self, made: np.ndarray, answers: Answers) -> dict[str, Any]:
        """What a rule's decisions achieve."""
        return decisions.summarise(made, answers.labels, names=self.decision_names)

    def columns(
        self, prediction: Prediction, made: np.ndarray, thresholds: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        """The columns of `uajax predict`, each shaped like the decisions."""
        columns = {
            **self._probabilities(prediction),
            "aleatoric": prediction.aleatoric,
            "epistemic": prediction.epistemic,
            "decision": np.array([*self.decision_names, "unknown"])[made],
        }
        if thresholds is not None:
            probs = np.reshape(prediction.mean, (made.size, *prediction.mean.shape[made.ndim :]))
            sets = conformal_sets(probs, thresholds)
            texts = ["{" + " ".join(np.array(self.decision_names)[row]) + "}" for row in sets]
            columns["set"] = np.reshape(texts, made.shape)
        return columns

    def case_columns(self, data: Dataset, prediction: Prediction) -> dict[str, np.ndarray]:
        """Further columns, which may depend on more of a case than its inputs."""
        return {}

    def doubt_columns(self, prediction: Prediction) -> dict[str, np.ndarray]:
        """The columns of the prediction's interval, and of its variance by source."""
        sources = ("training_variance", "readings_variance", "unmeasured_variance")
        return {name: getattr(prediction, name) for name in ("low", "high", *sources)}

    def threshold_columns(self, points: decisions.Points) -> dict[str, np.ndarray]:
        """The columns of a rule's turning points, to be broadcast against the decisions."""
        return {"threshold": np.asarray(points)}

    def threshold_text(self, points: decisions.Points) -> str:
        """A sentence on which answer these turning points give."""
        return f"The threshold between the answers 0 and 1 is a risk of {points[0]:.3g}"

    def _probabilities(self, prediction: Prediction) -> dict[str, np.ndarray]:
        return {"probability": prediction.mean, "std": prediction.std}

    def direction(
        self, label: str | None, predict: Callable[[], np.ndarray]
    ) -> tuple[np.ndarray | None, ArrayLike]:
        """How the logits combine into the one to explain, and the name of what that raises.

        `predict()` gives the cases' mean prediction, should the choice depend on it.
        """
        raise NotImplementedError

    def link(self, scores: np.ndarray) -> np.ndarray:
        """The figure that a sum of contributions stands for."""
        return np.asarray(self.likelihood.mean(scores))  # type: ignore[arg-type]

    def observed(
        self, labels: np.ndarray, direction: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """What happened, on the scale of `link` and NaN where unknown; and what each counts for."""
        return labels, np.ones(len(labels))

    @property
    def curve_labels(self) -> tuple[str | None, ...]:
        """What to explain for curves of all cases, if no label is asked for."""
        return (None,)

    def account(
        self,
        prediction: Prediction,
        made: np.ndarray,
        labels: np.ndarray,
        thresholds: np.ndarray | None,
        label: str | None,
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
    """A probability, with a decimal near its ends, which it is never rounded to."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}" if 0 < share < 0.1 or 0.99 < share < 1 else f"{share:.0%}"


def doubts(prediction: Prediction) -> list[str]:
    """A sentence for each row of one label, on where its doubt comes from."""
    sources = {
        "too few training cases": prediction.training_variance,
        "doubtful readings": prediction.readings_variance,
        "what was not measured": prediction.unmeasured_variance,
    }
    variances = np.abs(np.stack(list(sources.values()), axis=1))  # rounding can leave −0
    shares = variances / np.maximum(variances.sum(axis=1, keepdims=True), 1e-30)
    parts = (zip(sources, row, strict=True) for row in shares)
    return [f"Its doubt: {', '.join(f'{s:.0%} {name}' for name, s in part)}." for part in parts]


def verdict(answer: str | None, truth: str | None) -> str:
    """The end of a case's sentence."""
    happened = "" if truth is None else f" What happened: {truth}."
    return f"Answer: {'“I don’t know”' if answer is None else answer}.{happened}"
