"""One label, 0 or 1."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from uajax import metrics
from uajax.calibration import fit_line
from uajax.data.dataset import Dataset
from uajax.decisions import UNKNOWN
from uajax.errors import UajaxError
from uajax.likelihoods import Bernoulli
from uajax.runs.outcomes.base import Account, Metric, Outcome, percent, verdict
from uajax.types import Prediction

_ece = metrics.expected_calibration_error
METRICS = {
    "auroc": Metric(
        "AUROC",
        "How often a case with the outcome gets a higher risk than one without. Chance is 0.5.",
        metrics.auroc,
    ),
    "auprc": Metric(
        "AUPRC",
        "How many of the highest-ranked cases have the outcome. Chance is the outcome's share.",
        metrics.auprc,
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
    ),
    "ece_top": Metric(
        "ECE, top label",
        "The same gap for the confidence in the likelier class.",
        partial(_ece, kind="top"),
    ),
    "ece_equal_mass": Metric(
        "ECE, equal-mass bins",
        "The same as ECE, in bins of equally many cases.",
        partial(_ece, binning="mass"),
    ),
    "ece_debiased": Metric(
        "ECE, debiased",
        "ECE less the part that chance is estimated to add.",
        partial(_ece, debiased=True),
    ),
    "mce": Metric(
        "MCE",
        "The largest gap in any bin, however few cases it has.",
        metrics.maximum_calibration_error,
    ),
}


@dataclass(frozen=True)
class Binary(Outcome):
    """`names` say what 0 and 1 stand for, if the labels were anything else."""

    kind = "binary"
    likelihood = Bernoulli()
    metrics = METRICS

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

    def fit_line(self, logits: np.ndarray, labels: np.ndarray) -> tuple[Any, Any]:
        known = ~np.isnan(labels)
        return fit_line(logits[:, known], labels[known]) if known.any() else (1.0, 0.0)

    def direction(self, label: str | None, predict: Any) -> tuple[None, str]:
        if label is not None:
            self.position(label)
        return None, f"the risk of {self.names[1]}" if self.names else "the risk"

    def account(
        self, prediction: Prediction, made: np.ndarray, labels: Any, thresholds: Any, label: Any
    ) -> Account:
        words = self.names or ("no", "yes")
        sentences = [
            f"Risk {percent(p)} ± {percent(std)}. "
            + verdict(None if d == UNKNOWN else words[d], None if np.isnan(y) else words[int(y)])
            for p, std, d, y in zip(prediction.mean, prediction.std, made, labels, strict=True)
        ]
        wrong = (made != UNKNOWN) & (made == 1 - labels)
        return Account(
            prediction.mean, list(map(percent, prediction.mean)), sentences, made == UNKNOWN, wrong
        )
