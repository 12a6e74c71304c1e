"""The time to an event, which for some cases is censored.

Follow-up is cut into intervals, each with a hazard of its own, and a case multiplies all of them by
e^logit. They are scaled so that its risk by the horizon is 1 − exp(−e^logit). Its contributions are
then log hazard ratios, and another horizon only shifts the bias.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from uajax._runtime.batching import take
from uajax.data.dataset import Dataset
from uajax.data.options import from_hours
from uajax.errors import UajaxError, warn
from uajax.likelihoods import Hazard
from uajax.runs.measures import censoring
from uajax.runs.outcomes import binary
from uajax.runs.outcomes.base import Account, Answers, Fit, Line, Metric, Words
from uajax.types import Prediction

_MOST_INTERVALS, _EVENTS_EACH = 12, 10
_SLOPE_PRIOR = 0.3  # the standard deviation of its logarithm, as in `fit_line`
_SHORTEST = 1e-6  # of the horizon, so that a time of 0 keeps its sign


def _at_horizon(metric: Metric) -> Metric:
    """A binary metric of the event by the horizon, with weights that make up for censoring."""

    def weighted(own: Any, scored: Array, labels: Array, weights: Array | None = None) -> Any:
        happened = censoring.status(labels)[0].astype(scored.dtype)
        return own(scored, happened, weights=censoring.censoring_weights(labels, weights))

    bins = metric.bins and partial(weighted, metric.bins)
    return metric._replace(function=partial(weighted, metric.function), bins=bins)


def _observed_expected(scored: Array, labels: Array, *, weights: Array | None = None) -> Array:
    """Kaplan and Meier's risk over the mean risk of all cases, censored ones too."""
    counts = censoring.censoring_weights(labels, weights)
    observed = jax.numpy.average(censoring.status(labels)[0].astype(counts.dtype), weights=counts)
    return observed / jax.numpy.average(scored[:, 0], weights=weights)


@dataclass(frozen=True)
class Survival(binary.Binary):
    """Labels are signed times, as `measures/censoring.py` describes them.

    Attributes:
        horizon: the time by which the risk is stated, counted from the prediction.
        unit: of all times.
        event: the label that is the event, if not 1.
        times: the ends of the intervals, from 0.
        hazards: the hazard that has built up by each, at logit 0.
    """

    horizon: float = 1.0
    unit: str = ""
    event: str = ""
    times: tuple[float, ...] = (0.0, 1.0)
    hazards: tuple[float, ...] = (0.0, 1.0)

    kind = "survival"
    likelihood = Hazard()  # type: ignore[assignment]
    headline = ("c_index", "ece")
    compared = ("c_index", "auroc", "brier")
    refuses = ("max_risk", "max_missed", "calibrate", "conformal")
    words = Words(
        "log hazard", classes={"0": "No event by the horizon", "1": "An event by the horizon"}
    )
    metrics = {  # noqa: RUF012
        "c_index": Metric(
            "C-index",
            "How often, of two cases, the one whose event came first has the higher risk. Chance "
            "is 0.5.",
            censoring.c_index,
        ),
        **{key: _at_horizon(binary.METRICS[key]) for key in ("auroc", "brier", "ece")},
    }
    clinical = {key: _at_horizon(own) for key, own in binary.CLINICAL.items()} | {
        "observed_expected": binary.CLINICAL["observed_expected"]._replace(
            function=_observed_expected
        )
    }

    @classmethod
    def of_labels(cls, labels: np.ndarray, data: Dataset, horizon: float | None = None) -> Self:
        """By default the horizon is about the time by which three quarters of the events came."""
        if data.durations is None:
            raise UajaxError("a time to event needs --duration COLUMN", path=data.source)
        happened, unit = labels > 0, data.reading.get("label", {}).get("unit", "")
        durations = from_hours(data.durations, unit or "hours")
        if min(happened.sum(), len(np.unique(data.durations)), 2 * data.durations.any()) < 2:
            raise UajaxError(
                f"{happened.sum()} cases have the event {data.task}; training needs at least two, "
                "and durations that differ",
                path=data.source,
            )
        usual = np.quantile(durations[happened], 0.75) or np.median(np.unique(durations))
        horizon = horizon or min(float(f"{usual:.2g}"), float(durations.max()))
        own = cls(
            horizon=horizon, unit=unit, event=data.reading.get("options", {}).get("event", "")
        )
        return own._fitted(own._signed(happened, durations), np.ones(len(labels)))[0]

    def _signed(self, happened: np.ndarray, durations: np.ndarray) -> np.ndarray:
        return np.where(happened, 1, -1) * np.maximum(durations / self.horizon, _SHORTEST)

    def _fitted(self, labels: np.ndarray, ratios: np.ndarray) -> tuple[Self, float]:
        """With the hazards that fit cases of these hazard ratios best, and their sum by the
        horizon, which they are divided by."""
        times, events = np.abs(labels) * self.horizon, labels[labels > 0] * self.horizon
        self._check_reach(self.horizon, times.max())
        count = np.clip(len(events) // _EVENTS_EACH, 1, _MOST_INTERVALS)
        inner = np.quantile(events, np.arange(1, count) / count, method="lower")
        ends = np.unique([0, *inner[inner < events.max()], times.max()])
        at_risk = ratios @ np.clip(times[:, None] - ends[:-1], 0, np.diff(ends))
        seen = np.bincount(np.searchsorted(ends[1:-1], events), minlength=len(at_risk))
        hazards = np.r_[0, np.cumsum(seen / at_risk * np.diff(ends))]
        level = float(np.interp(self.horizon, ends, hazards))
        own = replace(self, times=tuple(ends.tolist()), hazards=tuple((hazards / level).tolist()))
        return own, level

    def _check_reach(self, horizon: float, longest: float) -> None:
        if not 0 < horizon <= longest * (1 + _SHORTEST):
            raise UajaxError(
                f"the horizon is {horizon:g} {self.unit}, and follow-up lasts up to {longest:g}; "
                "give a --horizon within that, counted from the landmark if there is one"
            )

    def at_horizon(self, horizon: float) -> tuple[Self, float]:
        self._check_reach(horizon, self.times[-1])
        level = float(np.interp(horizon, self.times, self.hazards))
        hazards = tuple(own / level for own in self.hazards)
        return replace(self, horizon=float(horizon), hazards=hazards), math.log(level)

    def recode(self, data: Dataset) -> Dataset:
        if data.labels is None:
            return data
        if data.durations is None:
            raise UajaxError(
                "has no durations; name their column with --duration", path=data.source
            )
        signed = self._signed(
            data.labels > 0, from_hours(data.durations, self.unit or data.time_unit)
        )
        return replace(data, labels=np.where(np.isnan(data.labels), np.nan, signed))

    def check(self, labels: np.ndarray, data: Dataset, name: str | None = None) -> None:
        if (followed := np.sum(np.abs(labels) >= 1)) < _EVENTS_EACH:
            warn(
                f"{data.source}: only {followed} cases reach the horizon; give a shorter --horizon"
            )

    def targets(self, labels: np.ndarray) -> np.ndarray:
        exposure = np.interp(np.abs(labels) * self.horizon, self.times, self.hazards)
        return (np.sign(labels) * np.maximum(exposure, 1e-12)).astype(np.float32)

    def calibrated(
        self, logits: np.ndarray, labels: np.ndarray, *, anew: bool = False
    ) -> tuple[Self, Line]:
        """The slope with the highest profile likelihood, and the hazards that go with it."""
        from scipy.optimize import minimize_scalar

        def fitted(log_slope: float) -> tuple[Self, float, float]:
            ratios = np.exp(np.clip(math.exp(log_slope) * logits, -30, 30, dtype=float)).mean(
                axis=0
            )
            own: Self
            own, level = self._fitted(labels, ratios)
            rates = np.diff(own.hazards) / np.diff(own.times) * level
            rates = rates[np.searchsorted(own.times[1:-1], labels[labels > 0] * self.horizon)]
            fit = np.log(rates * ratios[labels > 0] + 1e-300).sum()
            return own, level, (log_slope / _SLOPE_PRIOR) ** 2 / 2 - fit

        log_slope = minimize_scalar(lambda own: fitted(own)[2], bounds=(-2, 2)).x
        best: tuple[Self, float, float] = fitted(log_slope)
        own, level, _ = best
        return own, Line(math.exp(log_slope), math.log(level))

    def answers(self, prediction: Prediction, labels: np.ndarray) -> Answers:
        """Whether the event came by the horizon, for the cases in which that is known."""
        given = np.flatnonzero(~np.isnan(labels))
        happened, known = censoring.status(labels[given])  # type: ignore[arg-type]
        weights = np.asarray(jax.jit(censoring.censoring_weights)(labels[given]))
        rows = given[known]
        if not rows.size:
            raise UajaxError("no case was followed up to the horizon; give a shorter --horizon")
        return Answers(take(prediction, rows), 1.0 * happened[known], rows, None, weights[known])  # type: ignore[arg-type]

    def undefined_metrics(self, labels: np.ndarray, data: Dataset) -> tuple[str, ...]:
        return ()  # they come out as NaN

    def more_figures(self, key: Array, scored: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        happened, known = censoring.status(labels)  # type: ignore[arg-type]
        figures = {
            "positives": happened.sum(),
            "censored": np.sum(~known),
            "events": np.sum(labels > 0),
        }
        return {"horizon": self.horizon, "unit": self.unit} | {
            k: int(n) for k, n in figures.items()
        }

    def peer(self, fit: Fit, labels: np.ndarray) -> np.ndarray:
        exposure = np.abs(self.targets(labels))
        return -np.expm1(-fit("rate", (labels > 0) / exposure, exposure))

    @property
    def name(self) -> str:
        what = f"{self.task} = {self.event}" if self.event else self.task
        return f"{what} within {self.horizon:g} {self.unit}".strip()

    @property
    def legend(self) -> str:
        return f"the risk of {self.name}"

    def calibration_caption(self, miss_rate: float | None) -> str:
        return binary.CAPTION.format(" by the horizon, once censoring is allowed for")

    def columns(
        self, prediction: Prediction, made: np.ndarray, thresholds: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        return super().columns(prediction, made, None) | {
            "horizon": np.full(len(made), self.horizon)
        }

    def label_columns(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        return {"label": np.maximum(np.sign(labels), 0), "duration": np.abs(labels) * self.horizon}

    def label_groups(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        return {"with the event": labels > 0}

    def account(
        self,
        prediction: Prediction,
        made: np.ndarray,
        labels: np.ndarray,
        thresholds: np.ndarray | None,
        label: str | None,
    ) -> Account:
        happened, known = censoring.status(labels)  # type: ignore[arg-type]
        told = super().account(prediction, made, np.where(known, happened, np.nan), None, label)
        ends = (f"{abs(y) * self.horizon:.4g} {self.unit}".strip() for y in labels)
        later = [
            ""
            if np.isnan(y)
            else f" {'The event came' if y > 0 else 'Follow-up ended'} after {end}."
            for y, end in zip(labels, ends, strict=True)
        ]
        return told._replace(sentences=[a + b for a, b in zip(told.sentences, later, strict=True)])
