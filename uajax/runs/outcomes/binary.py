"""One label, 0 or 1."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from jax import Array, random
from numpy.typing import ArrayLike

from uajax import metrics
from uajax.calibration import fit_line
from uajax.data.dataset import Dataset
from uajax.decisions import UNKNOWN
from uajax.errors import UajaxError, warn
from uajax.likelihoods import Bernoulli, Likelihood
from uajax.runs.measures import risks
from uajax.runs.measures import usefulness as useful
from uajax.runs.outcomes.base import (
    Account,
    Fit,
    Horizon,
    Metric,
    Outcome,
    Words,
    doubts,
    label_texts,
    percent,
    verdict,
)
from uajax.types import Prediction


def _rarer_class(scored: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return labels == (labels.mean() < 0.5)


_ece, _bins = metrics.expected_calibration_error, metrics.reliability_bins
METRICS = {
    "auroc": Metric(
        "AUROC",
        "How often a case with the outcome gets a higher risk than one without. Chance is 0.5.",
        metrics.auroc,
        share_of=_rarer_class,
    ),
    "auprc": Metric(
        "AUPRC",
        "How many of the highest-ranked cases have the outcome. Chance is the outcome's share.",
        metrics.auprc,
        share_of=lambda _, labels: labels == 1,
    ),
    "nll": Metric(
        "NLL",
        "How surprised the model was by what happened. Lower is better.",
        metrics.negative_log_likelihood,
    ),
    "brier": Metric(
        "Brier score",
        "The squared gap between risk and outcome. Lower is better.",
        metrics.brier_score,
    ),
    "ece": Metric(
        "ECE, positive class",
        "The mean gap between stated and observed risk, in ten equal bins.",
        _ece,
        _bins,
    ),
    "ece_top": Metric(
        "ECE, top label",
        "The same gap for the confidence in the likelier class.",
        partial(_ece, kind="top"),
        partial(_bins, kind="top"),
        minor=True,
    ),
    "ece_equal_mass": Metric(
        "ECE, equal-mass bins",
        "The same as ECE, in bins of equally many cases.",
        partial(_ece, binning="mass"),
        partial(_bins, binning="mass"),
        minor=True,
    ),
    "ece_debiased": Metric(
        "ECE, debiased",
        "ECE less the part that chance is estimated to add.",
        partial(_ece, debiased=True),
        _bins,
        minor=True,
    ),
    "mce": Metric(
        "MCE",
        "The largest gap in any bin, however few cases it has.",
        metrics.maximum_calibration_error,
        _bins,
        largest=True,
        minor=True,
    ),
}
CLINICAL = {
    "sensitivity": Metric(
        "Sensitivity",
        "The share of those with the outcome who raise an alert.",
        useful.sensitivity,
        share_of=lambda _, labels: labels == 1,
    ),
    "specificity": Metric(
        "Specificity",
        "The share of those without it who raise none.",
        useful.specificity,
        share_of=lambda _, labels: labels == 0,
    ),
    "ppv": Metric(
        "PPV",
        "The share of the alerts that are right.",
        useful.ppv,
        share_of=lambda scored, _: scored[:, 0] >= scored[:, 1],
    ),
    "net_benefit": Metric(
        "Net benefit",
        "True alerts for each case, less the false ones weighed by the threshold's odds.",
        useful.net_benefit,
    ),
    "observed_expected": Metric(
        "Observed / expected",
        "Outcomes that occurred over outcomes that were predicted. Above 1, risks are too low.",
        useful.observed_expected,
    ),
    "calibration_slope": Metric(
        "Calibration slope",
        "1 is right. Below 1, high risks are too high and low ones too low.",
        useful.calibration_slope,
    ),
    "calibration_intercept": Metric(
        "Calibration intercept",
        "0 is right. Above 0, risks are too low on the whole.",
        useful.calibration_intercept,
    ),
}
CLINICAL = {key: metric._replace(on_host=True) for key, metric in CLINICAL.items()}
ON_HOST = {
    key: METRICS[key]._replace(function=function, bins=bins, on_host=True)
    for key, function, bins in (
        ("auroc", risks.auroc, None),
        ("auprc", risks.auprc, None),
        ("nll", risks.nll, None),
        ("brier", risks.brier, None),
        ("ece", risks.ece, risks.bins),
        ("ece_top", partial(risks.ece, kind="top"), partial(risks.bins, kind="top")),
        ("ece_equal_mass", partial(risks.ece, binning="mass"), partial(risks.bins, binning="mass")),
        ("ece_debiased", partial(risks.ece, debiased=True), risks.bins),
        ("mce", risks.mce, risks.bins),
    )
}
CLASS_WORDS = {"0": "Without the outcome", "1": "With the outcome"}
CAPTION = (
    "Of the cases given a risk of 30%, about 30% should have the outcome{}. Points on the dotted "
    "line mean that the stated risks can be taken at face value; above it the model understates "
    "the risk, and below it overstates it. The small numbers count the cases in each bin."
)


@dataclass(frozen=True)
class Binary(Outcome):
    """`names` say what 0 and 1 stand for, if the labels were anything else."""

    kind = "binary"
    likelihood = Bernoulli()
    metrics = ON_HOST
    clinical = CLINICAL
    refuses: ClassVar[tuple[str, ...]] = ("horizon",)
    words = Words(classes=CLASS_WORDS, shown_step="its step of highest risk")

    @classmethod
    def of_labels(cls, labels: np.ndarray, data: Dataset, horizon: Horizon | None = None) -> Self:
        values = np.unique(labels[~np.isnan(labels)])
        is_plain = not data.classes and np.isin(values, (0, 1)).all()
        return cls(() if is_plain or len(values) != 2 else label_texts(values, data))

    @classmethod
    def of_model(
        cls, likelihood: Likelihood, outputs: int | None, names: tuple[str, ...]
    ) -> Self | None:
        return None if outputs else super().of_model(likelihood, outputs, names)

    @property
    def outputs(self) -> None:
        return None

    def check(self, labels: np.ndarray, data: Dataset, name: str | None = None) -> None:
        positives, known = int(np.nansum(labels)), int(np.sum(~np.isnan(labels)))
        if min(positives, known - positives) < 2:
            raise UajaxError(
                f"{positives} of {known} labels for {name or data.task} are 1; training needs at "
                "least two cases of each class. Check the task and the labels, or add cases",
                path=data.source,
            )

    def fit_line(self, logits: np.ndarray, labels: np.ndarray) -> tuple[ArrayLike, ArrayLike]:
        known = ~np.isnan(labels)
        return fit_line(logits[:, known], labels[known]) if known.any() else (1.0, 0.0)

    def undefined_metrics(self, labels: np.ndarray, data: Dataset) -> tuple[str, ...]:
        if labels.min() != labels.max():
            return ()
        warn(
            f"{data.source}: all {len(labels)} labels are {labels[0]:g}; AUROC and AUPRC need both "
            "classes"
        )
        return "auroc", "auprc"

    def more_figures(self, key: Array, scored: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        perfect = risks.perfect_ece(np.random.default_rng(np.asarray(random.key_data(key))), scored)
        return {"positives": int(labels.sum()), "ece_if_perfect": perfect}

    def peer(self, fit: Fit, labels: np.ndarray) -> np.ndarray:
        return super().peer(fit, labels)[:, 1]

    @property
    def name(self) -> str:
        return self._words[1] if self.names else self.task

    @property
    def _words(self) -> tuple[str, ...]:
        """A class that is a bare number does not say what it is of."""
        return tuple(
            name if name[:1].isalpha() and len(name) > 1 else f"{self.task} = {name}"
            for name in self.names
        )

    @property
    def legend(self) -> str:
        return f"1 is {self.names[1]}" if self.names else ""

    def calibration_caption(self, miss_rate: float | None) -> str:
        return CAPTION.format("")

    def shown_rows(self, prediction: Prediction, case: np.ndarray) -> np.ndarray:
        return np.lexsort((-prediction.mean, case))[np.unique(case, return_index=True)[1]]

    def direction(self, label: str | None, predict: Callable[[], np.ndarray]) -> tuple[None, str]:
        if label is not None:
            self.position(label)
        return None, f"the risk of {self.names[1]}" if self.names else "the risk"

    def account(
        self,
        prediction: Prediction,
        made: np.ndarray,
        labels: np.ndarray,
        thresholds: np.ndarray | None,
        label: str | None,
    ) -> Account:
        words = self._words or (f"no {self.name}", self.name)
        shares = (map(percent, risk) for risk in (prediction.mean, prediction.low, prediction.high))
        sentences = [
            f"Risk of {self.name}: {p} (90% interval {low} to {high}). "
            + verdict(None if d == UNKNOWN else words[d], None if np.isnan(y) else words[int(y)])
            for p, low, high, d, y in zip(*shares, made, labels, strict=True)
        ]
        captions, declined = list(map(percent, prediction.mean)), made == UNKNOWN
        wrong = ~declined & (made == 1 - labels)
        told = (captions, sentences, declined, wrong, doubts(prediction), wrong & (made == 0))
        return Account(prediction.mean, *told)
