"""The time to an event, which may have several causes, and which for some cases is censored.

Each cause has a baseline hazard, which a case's logits multiply (`likelihoods.Hazard`). A trained
run scales the baselines to 1 by the horizon, so that contributions are log hazard ratios which add
up to the log of the case's hazard by then. Another horizon rescales them, and shifts the bias.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from uajax._runtime.batching import take
from uajax.data.dataset import Dataset
from uajax.data.options import from_hours
from uajax.data.sharded.store import Stored
from uajax.errors import UajaxError, name_some, warn
from uajax.likelihoods import PERIODS, Hazard, Incidence, Likelihood
from uajax.runs.measures.censoring import RESAMPLES, FollowUp, as_asked, censoring_weights
from uajax.runs.outcomes import binary, survival_metrics
from uajax.runs.outcomes.base import OURS, Account, Answers, Fit, Horizon, Line, Words
from uajax.runs.outcomes.survival_baseline import Baseline, partial_likelihood, period_cuts
from uajax.types import Prediction

LANDMARK = "(landmark)"  # the static input that tells one landmark from another
_CURVE_POINTS = 20
_FEW = 10
_SLOPE_PRIOR = 0.3  # the standard deviation of its logarithm, as in `fit_line`
_SHORTEST = 1e-6  # of the horizon, so that a case which ends at once was at risk
_LEAST_HAZARD = 1e-6


@dataclass(frozen=True)
class Survival(binary.Binary):
    """Labels have the columns of `FollowUp`. A prediction, its rule and the main metrics are of the
    first cause by the first horizon, and `Prediction.risks` holds the others.

    Attributes:
        horizon: the time by which the risk is stated, counted from the landmark.
        more_horizons: others, by which it is stated too.
        unit: of all times.
        event: the label of the first cause, if it is not 1.
        competing: the labels of the other causes.
        landmarks: the first and the last that it was trained on, if it had any.
        shapes: how many logits each cause has.
        times: those of the `Baseline`.
        hazards: likewise.
        cuts: likewise.
    """

    horizon: float = 1.0
    more_horizons: Sequence[float] = ()
    unit: str = ""
    event: str = ""
    competing: Sequence[str] = ()
    landmarks: Sequence[float] = ()
    shapes: int = 1
    times: Sequence[float] = (0.0, 1.0)
    hazards: Sequence[float] | Sequence[Sequence[float]] = (0.0, 1.0)
    cuts: Sequence[Sequence[float]] = ((0.0,) * (PERIODS - 1),)

    kind = "survival"
    likelihood = Hazard()  # type: ignore[assignment]
    headline = ("c_index", "ece")
    compared = ("c_index", "concordance", "auroc", "brier")
    refuses = ("max_risk", "max_missed", "calibrate", "conformal")
    words = Words(
        "log hazard",
        classes={"0": "No event by the horizon", "1": "An event by the horizon"},
        last_step="Allowing for doubt, and for any other event that may come first, moves it",
        in_hours=False,
    )
    most_resamples = RESAMPLES
    metrics = survival_metrics.METRICS
    clinical = survival_metrics.CLINICAL

    def __post_init__(self) -> None:
        object.__setattr__(self, "likelihood", Hazard(len(self.causes), self.shapes))

    @classmethod
    def of_labels(cls, labels: np.ndarray, data: Dataset, horizon: Horizon | None = None) -> Self:
        """By default the horizon is about the time by which three quarters of the events came."""
        if data.durations is None:
            raise UajaxError("a time to event needs --duration COLUMN", path=data.source)
        happened, durations = labels == 1, from_hours(data.durations, data.time_unit)
        events = len(np.unique(data.subject_ids[happened]))
        if events < 2 or len(np.unique(durations)) < 2:
            raise UajaxError(
                f"{events} cases have the event {data.task}; training needs at least two, and "
                "durations that differ",
                path=data.source,
            )
        usual = np.quantile(durations[happened], 0.75) or np.median(np.unique(durations))
        first, *more = np.ravel(horizon or min(float(f"{usual:.2g}"), durations.max())).tolist()
        event, *competing = data.causes or ("1",)
        landmarks = from_hours(
            np.zeros(0) if data.landmarks is None else data.landmarks, data.time_unit
        )
        is_unnamed = data.reading.get("format") == "arrays" and data.time_unit == "hours"
        outcome = cls(
            horizon=float(first),
            more_horizons=tuple(more),
            unit="" if is_unnamed else data.time_unit,
            event="" if event == "1" and not competing else event,
            competing=tuple(competing),
            landmarks=(float(min(landmarks)), float(max(landmarks))) if len(landmarks) else (),
        )
        if outcome.has_several_landmarks and isinstance(data, Stored):
            raise UajaxError("shards take one landmark; give one, or read the data whole")
        cases = outcome.follow_up(outcome._labels(data))
        outcome._check_reach(cases.time.max())
        return outcome._with(Baseline.of(cases, period_cuts(cases, len(outcome.causes))))

    @classmethod
    def of_model(
        cls, likelihood: Likelihood, outputs: int | None, names: tuple[str, ...]
    ) -> Self | None:
        return cls() if isinstance(likelihood, Hazard) else None

    def under_evidence(self) -> Self:
        return replace(self, shapes=2)

    @property
    def outputs(self) -> int | None:  # type: ignore[override]
        count = len(self.causes) * self.shapes
        return count if count > 1 else None

    @property
    def causes(self) -> tuple[str, ...]:
        """Their labels, the one of chief interest first."""
        return (self.event or "1", *self.competing)

    @property
    def horizons(self) -> tuple[float, ...]:
        """The first is the main one."""
        return (self.horizon, *self.more_horizons)

    @property
    def curve_times(self) -> np.ndarray:
        """Those that follow the horizons in `Prediction.risks`."""
        return np.linspace(0, max(self.horizons), _CURVE_POINTS + 1)

    @property
    def baseline(self) -> Baseline:
        """Its hazards, at logits of 0."""
        return Baseline(np.array(self.times), np.atleast_2d(self.hazards), np.array(self.cuts))

    @property
    def _basis(self) -> np.ndarray:
        return Hazard(shapes=self.shapes).basis

    def _with(self, baseline: Baseline) -> Self:
        return replace(self, **{name: value.tolist() for name, value in baseline._asdict().items()})

    def _scaled(self) -> tuple[Self, np.ndarray]:
        """With baselines of 1 by the horizon, and the shift of the logits that makes up for it."""
        baseline = self.baseline
        levels = np.maximum(baseline.at(self.horizon), _LEAST_HAZARD)
        scaled = self._with(baseline._replace(hazards=baseline.hazards / levels[:, None]))
        return scaled, self._by_logit(np.outer(np.log(levels), np.arange(self.shapes) == 0))

    def _by_logit(self, values: np.ndarray) -> np.ndarray:
        """Values [causes, shapes], shaped like a case's logits."""
        return values.reshape(self.outputs or ())

    def _check_reach(self, longest: float, source: str | None = None) -> None:
        for horizon in self.horizons:
            if not 0 < horizon <= longest * (1 + _SHORTEST):
                raise UajaxError(
                    f"the horizon is {self.spelt(horizon)}, and follow-up lasts up to "
                    f"{self.spelt(longest)}; give a --horizon within that, counted from the "
                    "landmark if there is one",
                    path=source,
                )

    def at_horizon(self, horizon: Horizon) -> tuple[Self, np.ndarray]:
        first, *more = np.ravel(horizon).astype(float).tolist()
        outcome = replace(self, horizon=first, more_horizons=tuple(more))
        outcome._check_reach(self.times[-1])
        return outcome._scaled()

    @property
    def has_several_landmarks(self) -> bool:
        """Whether the landmark is an input."""
        return len(set(self.landmarks)) > 1

    def inputs(self, data: Dataset) -> Dataset:
        if not self.landmarks or LANDMARK in data.static:
            return data
        first, last = self.landmarks
        span = f"the landmark {self.spelt(last)}"
        span = f"landmarks of {first:g} to {self.spelt(last)}" if first < last else span
        if data.landmarks is None:
            if first < last:
                raise UajaxError(f"this run has {span}; give --landmark", path=data.source)
            return data
        landmarks = from_hours(data.landmarks, self.unit or data.time_unit)
        if np.any(np.abs(landmarks.clip(first, last) - landmarks) > _SHORTEST * last):
            warn(
                f"{data.source}: this run was trained on {span}, so its risks at other landmarks "
                "are extrapolated; train with --landmark visits to cover every visit"
            )
        return replace(data, static={**data.static, LANDMARK: landmarks}) if first < last else data

    def recode(self, data: Dataset) -> Dataset:
        if data.labels is None or data.labels.ndim > 1:
            return data
        return replace(data, labels=self._labels(data), causes=())

    def _labels(self, data: Dataset) -> np.ndarray:
        if data.durations is None or data.labels is None:
            raise UajaxError(
                "has no durations; name their column with --duration", path=data.source
            )
        in_unit = partial(from_hours, unit=self.unit or data.time_unit)
        columns = [
            self._cause_numbers(data)[np.nan_to_num(data.labels).astype(int)],
            np.maximum(in_unit(data.durations) / self.horizon, _SHORTEST),
            np.zeros(len(data)) if data.landmarks is None else in_unit(data.landmarks),
        ]
        if data.entries is not None:
            columns.append(np.minimum(in_unit(data.entries) / self.horizon, columns[1] * 0.99999))
        return np.where(np.isnan(data.labels)[:, None], np.nan, np.column_stack(columns))

    def _cause_numbers(self, data: Dataset) -> np.ndarray:
        """Ours for each of the data's, from 0 for censored."""
        if len(data.causes) <= 1 and not self.competing:
            return np.arange(2)
        if unknown := set(data.causes) - set(self.causes):
            raise UajaxError(
                f"has the cause {min(unknown)}, and this run knows only {name_some(self.causes)}; "
                "count it as --censored, or train anew",
                path=data.source,
            )
        return np.array([0, *(1 + self.causes.index(cause) for cause in data.causes or ("1",))])

    def follow_up(self, labels: np.ndarray) -> FollowUp:
        """The labels' columns, with times in the user's unit."""
        cases = FollowUp(*labels.astype(float).T)
        entry = None if cases.entry is None else cases.entry * self.horizon
        return cases._replace(time=cases.time * self.horizon, entry=entry)

    def check(self, labels: np.ndarray, data: Dataset, name: str | None = None) -> None:
        if (followed := np.sum(self.follow_up(labels).time >= max(self.horizons))) < _FEW:
            warn(
                f"{data.source}: only {followed} cases reach the horizon; give a shorter --horizon"
            )

    def targets(self, labels: np.ndarray) -> np.ndarray:
        cases, baseline = self.follow_up(labels), self.baseline
        start = np.zeros(len(labels)) if cases.entry is None else cases.entry
        y = -baseline.exposures(start, cases.time)
        for k, cuts in enumerate(baseline.cuts):
            ended = np.flatnonzero(cases.cause == k + 1)
            place = ended, k, np.searchsorted(cuts, cases.time[ended])
            y[place] = np.maximum(-y[place], 1e-12)
        return y.reshape(len(y), -1).astype(np.float32)

    def calibrated(
        self, logits: np.ndarray, labels: np.ndarray, *, anew: bool = False
    ) -> tuple[Self, Line]:
        """For each cause the slope with the highest partial likelihood, and then its baseline."""
        from scipy.optimize import minimize_scalar

        cases, cuts = self.follow_up(labels), self.baseline.cuts
        if anew:
            self._check_reach(cases.time.max())
        log_ratios = logits.reshape(*logits.shape[:2], -1, self.shapes) @ self._basis

        def ratios(k: int, log_slope: float) -> np.ndarray:
            clipped = np.clip(np.exp(log_slope) * log_ratios[:, :, k], -30, 30, dtype=float)
            return np.exp(clipped).mean(axis=0)

        def loss(k: int, log_slope: float) -> float:
            fit = partial_likelihood(cases, k + 1, ratios(k, log_slope), cuts[k])
            return (log_slope / _SLOPE_PRIOR) ** 2 / 2 - fit

        search = partial(minimize_scalar, bounds=(-2, 2), options={"xatol": 1e-3})
        log_slopes = [search(partial(loss, k)).x for k in range(len(cuts))]
        best = np.stack([ratios(*pair) for pair in enumerate(log_slopes)], axis=1)
        baseline = Baseline.of(cases, cuts, best)
        if not anew:  # these cases may be only some of those that were followed
            baseline.times[-1] = max(baseline.times[-1], self.times[-1])
        outcome, shift = self._with(baseline)._scaled()
        return outcome, Line(self._by_logit(np.repeat(np.exp(log_slopes), self.shapes)), shift)

    @property
    def stating(self) -> Incidence:  # type: ignore[override]
        return self.baseline.incidence(np.r_[self.horizons, self.curve_times], self._basis)

    def stated(self, prediction: Prediction) -> Prediction:
        if prediction.risks is not None:
            return prediction
        ends = [
            prediction.mean if end is None else end for end in (prediction.low, prediction.high)
        ]
        risks = prediction.mean.__array_namespace__().stack([prediction.mean, *ends], axis=-1)
        answers = prediction._replace(logits=None, weights=None)
        first = jax.tree.map(lambda leaf: leaf[:, 0] if leaf.ndim > 1 else leaf, answers)
        return first._replace(
            logits=prediction.logits,
            weights=prediction.weights,
            risks=risks.reshape(risks.shape[0], -1, len(self.causes), 3),
        )

    def answers(self, prediction: Prediction, labels: np.ndarray) -> Answers:
        """Whether the event came by the horizon, for the cases in which that is known."""
        given = np.flatnonzero(~np.isnan(labels[:, 0]))
        labelled = labels[given].astype(np.float32)
        happened, known = FollowUp(*labelled.T).status()
        weights = censoring_weights(labelled, np.ones((len(labelled), 1)))[:, 0]
        rows = given[known]
        if not rows.size:
            raise UajaxError("no case was followed up to the horizon; give a shorter --horizon")
        return Answers(take(prediction, rows), 1.0 * happened[known], rows, None, weights[known])

    def undefined_metrics(self, labels: np.ndarray, data: Dataset) -> tuple[str, ...]:
        """Past the end of follow-up there is none, and any others come out as NaN."""
        self._check_reach(self.follow_up(labels).time.max(), data.source)
        return ()

    def more_figures(self, key: Array, scored: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        cases = FollowUp(*labels.T)
        happened, known = cases.status()
        counts = {"positives": happened, "censored": ~known, "events": cases.cause == 1}
        return {"horizon": self.horizon, "unit": self.unit} | {
            name: int(which.sum()) for name, which in counts.items()
        }

    def breakdown(
        self,
        key: Array,
        prediction: Prediction,
        peers: Mapping[str, np.ndarray],
        labels: np.ndarray,
        groups: np.ndarray,
        tail: float,
    ) -> dict[str, Any]:
        risks = {OURS: prediction.risks[..., 0], **peers}
        asked = (self.causes, self.horizons)
        return {"causes": survival_metrics.by_cause(key, risks, labels, groups, tail, *asked)}

    def peer(self, fit: Fit, labels: np.ndarray) -> np.ndarray:
        """A Poisson regression for each cause, on the hazard that all cases share."""
        cases = self.follow_up(labels)
        plain = self._with(Baseline.of(cases, self.baseline.cuts))
        y = plain.targets(labels).reshape(len(labels), -1, PERIODS)
        events, exposure = np.sum(y > 0, axis=2).T, np.abs(y).sum(axis=2).T + _LEAST_HAZARD
        ratios = [
            fit("rate", d / at_risk, at_risk) for d, at_risk in zip(events, exposure, strict=True)
        ]
        return plain.baseline.risks(np.column_stack(ratios), self.horizons)

    def spelt(self, time: float) -> str:
        """A time with its unit."""
        return f"{time:.6g} {self.unit}".strip()

    def cause_name(self, cause: int) -> str:
        """In a sentence; causes count from 0."""
        if not self.event:
            return self.task
        label = self.causes[cause]
        return label if label[:1].isalpha() and len(label) > 3 else f"{self.task} = {label}"

    @property
    def name(self) -> str:
        return f"{self.cause_name(0)} within {self.spelt(self.horizon)}"

    @property
    def legend(self) -> str:
        others = ", ".join(map(self.cause_name, range(1, len(self.causes))))
        return f"the risk of {self.name}{others and f'; competing: {others}'}"

    def calibration_caption(self, miss_rate: float | None) -> str:
        return binary.CAPTION.format(" by the horizon, once censoring is allowed for")

    def columns(
        self, prediction: Prediction, made: np.ndarray, thresholds: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        columns = super().columns(prediction, made, None)
        return columns | {"horizon": np.full(len(made), self.horizon)}

    def case_columns(self, data: Dataset, prediction: Prediction) -> dict[str, np.ndarray]:
        in_unit = partial(from_hours, unit=self.unit or data.time_unit)
        columns: dict[str, np.ndarray] = {}
        if data.landmarks is not None and np.any(data.ids != data.subject_ids):
            columns |= {"subject": data.subject_ids, "landmark": in_unit(data.landmarks)}
        for h, horizon in enumerate(self.horizons):
            by, risks = f"_by_{horizon:g}" * (h > 0), prediction.risks[:, h]
            for k, cause in enumerate(self.causes if h or self.competing else ()):
                of = f"_{cause}" * bool(self.competing) + by
                names = (f"probability{of}", f"low{of}", f"high{of}")
                columns |= dict(zip(names, risks[:, k].T, strict=True))
            if self.competing:
                columns[f"no_event{by}"] = np.maximum(1 - risks[..., 0].sum(axis=1), 0)
        if data.entries is not None:
            entries = in_unit(data.entries)
            columns |= {"entry": entries, "from_entry": self._from_entry(prediction, entries)}
        return columns

    def _from_entry(self, prediction: Prediction, entries: np.ndarray) -> np.ndarray:
        """The risk by the horizon of cases that had no event by their entries."""
        curves = prediction.risks[:, len(self.horizons) :, :, 0]
        entered, known = (
            self.baseline.at(times).sum(axis=1) for times in (entries, self.curve_times)
        )
        place = np.interp(entered, known, np.arange(_CURVE_POINTS + 1))
        nearness = np.maximum(1 - np.abs(place[:, None] - np.arange(_CURVE_POINTS + 1)), 0)
        before = np.einsum("nt,ntk->nk", nearness, curves)
        risks = (prediction.mean - before[:, 0]) / np.maximum(1 - before.sum(axis=1), _LEAST_HAZARD)
        return np.where(entries < self.horizon, risks.clip(0, 1), np.nan)

    def label_columns(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        cases = self.follow_up(_with_columns(labels))
        columns = {"label": np.where(cases.cause > 1, 0, cases.cause), "duration": cases.time}
        names = np.array(["censored", *self.causes, ""])
        cause = names[np.nan_to_num(cases.cause, nan=-1).astype(int)]
        return columns | ({"cause": cause} if self.competing else {})

    def label_groups(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        return {"with the event": labels[:, 0] == 1}

    def position(self, label: str | None) -> int:
        if label is not None and label not in self.causes:
            raise UajaxError(f"no cause is named {label!r}; choose one of {name_some(self.causes)}")
        return 0 if label is None else self.causes.index(label)

    def direction(  # type: ignore[override]
        self, label: str | None, predict: Callable[[], np.ndarray] | None = None
    ) -> tuple[np.ndarray | None, str]:
        """A cause's log hazard ratio, averaged over its baseline hazard up to the horizon."""
        cause = self.position(label)
        direction = self.along(cause, 0, self.horizon)
        what = f"the hazard of {self.cause_name(cause)}" if self.competing else "the risk"
        return direction if self.outputs else None, what

    def along(self, cause: int, start: float, end: float) -> np.ndarray:
        """How the logits combine into a cause's mean log ratio between two times."""
        shares = self.baseline.exposures(np.array([start]), np.array([end]))[0, cause]
        shares[np.searchsorted(self.cuts[cause], end)] += 1e-12  # should no event lie between them
        is_chosen = np.arange(len(self.causes)) == cause
        return np.outer(is_chosen, self._basis @ shares / shares.sum()).ravel()

    def link(self, scores: np.ndarray) -> np.ndarray:
        """A cause's risk by the horizon, were it the only one."""
        return -np.expm1(-np.exp(np.minimum(scores, 30)))

    def observed(
        self, labels: np.ndarray, direction: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        cause = 1 if direction is None else 1 + np.abs(direction).argmax() // self.shapes
        happened, weights = np.full(len(labels), np.nan), np.ones(len(labels))
        if (given := np.flatnonzero(~np.isnan(labels[:, 0]))).size:
            asked = as_asked(labels[given], int(cause))
            has_it, known = FollowUp(*asked.T).status()
            weights[given] = censoring_weights(asked, np.ones((len(asked), 1)))[:, 0]
            happened[given] = np.where(known & (weights[given] > 0), has_it, np.nan)
        return happened, weights

    def account(
        self,
        prediction: Prediction,
        made: np.ndarray,
        labels: np.ndarray,
        thresholds: np.ndarray | None,
        label: str | None,
    ) -> Account:
        labels = _with_columns(labels)
        happened, known = FollowUp(*as_asked(labels).T).status()
        told = super().account(prediction, made, np.where(known, happened, np.nan), None, label)
        cases, sentences = self.follow_up(labels), list(told.sentences)
        for n, (cause, time) in enumerate(zip(cases.cause, cases.time, strict=True)):
            for k in range(1, len(self.causes)):
                mean, low, high = map(binary.percent, prediction.risks[n, 0, k])
                sentences[n] += f" Risk of {self.cause_name(k)}: {mean} ({low} to {high})."
            if not np.isnan(cause):
                end = f" with {self.cause_name(int(cause) - 1)}" if cause else ""
                sentences[n] += f" Follow-up ended{end} after {self.spelt(float(f'{time:.4g}'))}."
        figure = prediction.risks[:, 0, k, 0] if (k := self.position(label)) else told.order
        return told._replace(order=figure, sentences=sentences)


def _with_columns(labels: np.ndarray) -> np.ndarray:
    """Data without labels has a NaN for each case."""
    return labels if labels.ndim > 1 else np.tile(labels[:, None], 3)
