"""Answering "I don't know": uncertainty scores, thresholds on them, and what they achieve."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from uajax import _checks
from uajax.errors import UajaxError, warn
from uajax.types import Prediction

__all__ = [
    "UNKNOWN",
    "RiskCoverage",
    "Rule",
    "risk_coverage",
    "rule_for_alerts",
    "rule_for_coverage",
    "rule_for_risk",
    "summarise",
    "uncertainty_score",
]

UNKNOWN = -1
_CANDIDATES = 100
# Where, as a share answered, parts of δ join the sequence of tests. Early tests have few cases
# and can fail by chance; late ones fail when the target is strict.
_BUDGET = {0.05: 0.1, 0.15: 0.2, 0.3: 0.3, 0.5: 0.4}
_Z90 = 1.6449
_EDGE = 1e-6  # risks are float32, so log odds beyond this are rounding
# Doubted readings matter if they add this much to an interval's width, in log odds, and their
# variance is no mere noise of the draws.
_WIDENED, _READINGS_VARIANCE = 0.25, 0.1
# Risks this near, in log odds, are a tie. A case that was left out of training has a risk a little
# off that of its twins in new data, so a threshold keeps clear of a tie.
_TIED, _CLEAR = 0.002, 0.05
Points = Sequence[float] | np.ndarray


def uncertainty_score(prediction: Prediction, score: str, *, points: Points = ()) -> np.ndarray:
    """One number for each answer; larger means less sure.

    `reach` is how far the interval reaches towards the threshold that a `Rule`'s `points` give, as
    a multiple of the distance to it in log odds: above 1, the interval holds both answers.
    `confidence` is 1 less the likeliest class's probability, or a real outcome's scale; `entropy`
    is the prediction's; `epistemic` is the weights' share of it; `spread` is the standard
    deviation of that probability or mean over samples; `sigma` is the attention's mean σ.
    """
    if score == "reach":
        return _reach(prediction, points)
    prediction = _checked(prediction)
    p, std, sigma = (np.asarray(getattr(prediction, n), float) for n in ("mean", "std", "sigma"))
    doubt = np.minimum(p, 1 - p) if prediction.scale is None else prediction.scale
    if _has_class_axis(prediction):
        top = p.argmax(axis=-1)[..., None]
        doubt, std = 1 - p.max(axis=-1), np.take_along_axis(std, top, axis=-1)[..., 0]
    scores = {
        "confidence": doubt,
        "entropy": np.add(prediction.aleatoric, prediction.epistemic),
        "epistemic": prediction.epistemic,
        "spread": std,
        "sigma": np.broadcast_to(sigma[..., None] if sigma.ndim < std.ndim else sigma, std.shape),
    }
    if score not in scores:
        raise UajaxError(f"the score is {score!r}; choose one of reach, {', '.join(scores)}")
    return np.asarray(scores[score], float)


def _checked(prediction: Prediction) -> Prediction:
    """With plain arrays in the fields that decisions use."""
    flat = {n: getattr(prediction, n) for n in ("mean", "std", "epistemic", "sigma", "scale")}
    aleatoric = _checks.numbers(prediction.aleatoric, "aleatoric")
    flat = {n: _checks.flat(v, n, aleatoric.ndim) for n, v in flat.items() if v is not None}
    if prediction.scale is None:
        _checks.check_range(flat["mean"])
    return prediction._replace(aleatoric=aleatoric, **flat)


def _has_class_axis(prediction: Prediction) -> bool:
    return np.ndim(_checked(prediction).mean) > np.ndim(prediction.aleatoric)


def _log_odds(risks: ArrayLike) -> np.ndarray:
    risks = np.clip(np.asarray(risks, float), _EDGE, 1 - _EDGE)
    return np.log(risks / (1 - risks))


def _interval(prediction: Prediction) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The low end, the mean and the high end. Without an interval all three are the mean."""
    mean = np.asarray(_checked(prediction).mean)
    if prediction.low is None:
        return mean, mean, mean
    low, high = (
        _checks.flat(end, "interval", mean.ndim) for end in (prediction.low, prediction.high)
    )
    return low, mean, high


def _leaning(prediction: Prediction, points: Points = ()) -> np.ndarray:
    p = np.asarray(_checked(prediction).mean)
    if prediction.scale is not None:
        return np.ones(p.shape, int)
    if _has_class_axis(prediction):
        return (p / np.asarray(points) if len(points) else p).argmax(axis=-1)
    return (p >= np.asarray(points) if len(points) else p > 0.5).astype(int)


def _reach(prediction: Prediction, points: Points) -> np.ndarray:
    if prediction.scale is not None:
        raise UajaxError("the score reach is for classes; for a number choose another")
    interval, leaning = _interval(prediction), _leaning(prediction, points)
    point = np.asarray(points) if len(points) else 0.5
    if not _has_class_axis(prediction):
        low, mean, high = (_log_odds(end) - _log_odds(point) for end in interval)
        return _multiple(np.where(leaning == 1, mean - low, high - mean), np.abs(mean))
    # The chosen class may fall and any other rise. With two classes this is the line above.
    low, mean, high = (np.log(np.maximum(end, _EDGE) / point) for end in interval)
    fall, top = (np.take_along_axis(end, leaning[..., None], -1) for end in (mean - low, mean))
    is_chosen = leaning[..., None] == np.arange(mean.shape[-1])
    return np.where(is_chosen, 0, _multiple(fall + high - mean, top - mean)).max(axis=-1)


def _multiple(reach: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """The floor on the reach ranks cases that have no interval by their distance."""
    return np.maximum(reach, _EDGE) / np.maximum(distance, _EDGE**2)


def _hangs_on_doubted_readings(prediction: Prediction, points: Points) -> np.ndarray:
    """Where the interval holds another answer too, and doubted readings have widened it."""
    if not len(points) or prediction.readings_variance is None:
        return np.zeros(np.shape(_checked(prediction).aleatoric), bool)
    low, _, high = _interval(prediction)
    others = (prediction.training_variance, prediction.unmeasured_variance)
    otherwise = (
        2 * _Z90 * np.sqrt(sum(np.asarray(variance) for variance in others if variance is not None))
    )
    widened = _log_odds(high) - _log_odds(low) > otherwise + _WIDENED
    widened &= np.asarray(prediction.readings_variance) > _READINGS_VARIANCE
    if _has_class_axis(prediction):
        widened = widened.any(axis=-1)
    return widened & (_reach(prediction, points) > 1)


def _errors(prediction: Prediction, labels: ArrayLike, points: Points) -> np.ndarray:
    if prediction.scale is not None:
        mean = _checked(prediction).mean
        if not np.isfinite(y := _checks.for_each(labels, "labels", mean.shape)).all():
            raise UajaxError("a label is NaN or infinite; give a number for each case")
        return np.abs(mean - y)
    leaning = _leaning(prediction, points)
    classes = np.shape(prediction.mean)[-1] if _has_class_axis(prediction) else 2
    return leaning != _checks.class_labels(labels, leaning.shape, classes)


class Rule(NamedTuple):
    """Which answer a case leans to, and whether it is given.

    Attributes:
        score: see `uncertainty_score`. With "interval" both thresholds are one risk, the operating
            point. The answer is 1 if a case's whole interval lies at or above it, and 0 if all of
            it lies below.
        thresholds: the highest score that is answered, for class 0 and for the others.
        points: the risk from which a case leans to 1, or one for each label. With several classes,
            a share for each: a case leans to the class whose probability is the largest multiple
            of it. A rule with points also declines, whatever its thresholds, a case whose answer
            `hangs_on_doubted_readings`. Without them a case leans to its likeliest class.
    """

    score: str = "confidence"
    thresholds: tuple[float, float] = (math.inf, math.inf)
    points: Points = ()

    def __call__(self, prediction: Prediction) -> np.ndarray:
        """The class leant to, or 1 for a real outcome that is answered; else `UNKNOWN`."""
        if (point := self.operating_point) is not None:
            if (
                prediction.low is None
                or prediction.scale is not None
                or _has_class_axis(prediction)
            ):
                raise UajaxError("an operating point needs a binary prediction with its interval")
            low, high = (_checks.flat(end, "interval") for end in (prediction.low, prediction.high))
            return np.where(low >= point, 1, np.where(high < point, 0, UNKNOWN))
        leaning = self.leaning(prediction)
        limit = np.array(self.thresholds)[np.minimum(leaning, 1)]
        sure = uncertainty_score(prediction, self.score, points=self.points) <= limit
        return np.where(sure & ~self.hangs_on_doubted_readings(prediction), leaning, UNKNOWN)

    def leaning(self, prediction: Prediction) -> np.ndarray:
        """The answers if no case could be declined."""
        return _leaning(prediction, self.turning_points)

    def hangs_on_doubted_readings(self, prediction: Prediction) -> np.ndarray:
        """Where doubted readings have widened an interval, and it holds another answer too."""
        return _hangs_on_doubted_readings(prediction, self.turning_points)

    def holds_another_answer(self, prediction: Prediction) -> np.ndarray:
        """Where an interval crosses one of the `turning_points`."""
        if not len(self.turning_points):
            return np.zeros(np.shape(_checked(prediction).aleatoric), bool)
        return _reach(prediction, self.turning_points) > 1

    @property
    def turning_points(self) -> Points:
        """`points`, or the operating point."""
        return self.points if self.operating_point is None else (self.operating_point,)

    def moved(self, risk: Callable[[float], float]) -> "Rule":
        """The rule under which the same cases lean to 1, once this function has changed each risk.
        A rule that goes by the likeliest class stays as it is."""
        if (point := self.operating_point) is not None:
            return self._replace(thresholds=(risk(point), risk(point)))
        return self._replace(points=(*map(risk, self.points),)) if self.score == "reach" else self

    @property
    def operating_point(self) -> float | None:
        """The risk at or above which a case raises an alert, if the rule is built around one."""
        return self.thresholds[1] if self.score == "interval" else None

    @property
    def declines_all(self) -> bool:
        """Whether no case can be answered."""
        return max(self.thresholds) == -math.inf


def rule_for_coverage(
    prediction: Prediction, coverage: float, *, score: str = "confidence", points: Points = ()
) -> Rule:
    """The rule with these `points` that answers this share of these cases, or more where scores
    tie, or fewer if the rest hang on doubted readings."""
    if not 0 < coverage <= 1:
        raise UajaxError(f"the coverage is {coverage}; give a share above 0 and at most 1")
    scores = uncertainty_score(prediction, score, points=points)
    scores = np.where(_hangs_on_doubted_readings(prediction, points), math.inf, scores)
    limit = math.inf if coverage == 1 else np.quantile(scores, coverage, method="inverted_cdf")
    return Rule(score, (float(limit), float(limit)), points)


def rule_for_alerts(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    sensitivity: float | None = None,
    alert_rate: float | None = None,
    threshold: float | None = None,
    weights: ArrayLike | None = None,
) -> Rule:
    """The rule around an operating point, which one of three options gives: the highest risk that
    this share of the positives reach, that which this share of all cases reach, or the risk itself.

    If many cases share the risk that an alert rate asks for, none of them alerts, and it warns.

    Examples:
        >>> rule_for_alerts([0.25, 0.5, 0.75], [0, 1, 1], sensitivity=0.9).operating_point
        0.5
    """
    asked = [target for target in (sensitivity, alert_rate, threshold) if target is not None]
    if len(asked) != 1 or not 0 < asked[0] < 1:
        raise UajaxError("give one of sensitivity, alert_rate and threshold, between 0 and 1")
    p = _checks.probabilities(probs)
    y = _checks.class_labels(labels, p.shape, 2)
    counts = np.ones(len(p)) if weights is None else _checks.for_each(weights, "weights", p.shape)
    counts = counts * y if sensitivity else counts
    if threshold is None:
        if not counts.any():
            raise UajaxError("no label is 1, so no sensitivity can be set; give more cases")
        threshold = -np.quantile(-p, asked[0], weights=counts, method="inverted_cdf")
    if alert_rate is not None:
        threshold = _above_any_tie(p, counts, threshold, alert_rate)
    # As risks are float32, so that one which equals it raises an alert.
    point = float(np.float32(threshold))
    return Rule("interval", (point, point))


def _above_any_tie(risks: np.ndarray, counts: np.ndarray, point: float, rate: float) -> float:
    """The point, unless the cases that share its risk would take the alerts well past the rate."""
    above = _log_odds(risks) - _log_odds(point)
    if np.average(above >= -_TIED, weights=counts) <= 1.2 * rate + 3 / len(risks):
        return point
    clear = min(1 / (1 + math.exp(-_log_odds(point) - _CLEAR)), 1 - _EDGE)
    tied, alerting = (
        np.average(marks, weights=counts) for marks in (abs(above) <= _TIED, risks >= clear)
    )
    warn(
        f"{tied:.0%} of the cases tie at a risk of {point:.3g}, so no threshold alerts for "
        f"{rate:.1%}. The tied cases raise no alert, which leaves {alerting:.1%}; --threshold sets "
        "another"
    )
    return clear


def rule_for_risk(
    prediction: Prediction,
    labels: ArrayLike,
    *,
    reference: Prediction,
    max_risk: float | None = None,
    max_missed: float | None = None,
    delta: float = 0.1,
    score: str = "confidence",
    points: Points = (),
) -> Rule:
    """The widest rule that learn-then-test (Angelopoulos et al. 2021) can certify.

    With probability 1 − δ over these cases, all the bounds asked for hold on new exchangeable
    ones. If no threshold passes, the rule declines every case that a bound is about.

    Args:
        prediction: on cases that nothing else was fitted on, one for each subject.
        labels: theirs.
        reference: a prediction on other cases. It sets the candidate thresholds, which must not
            depend on the cases that test them.
        max_risk: bounds the error among answered cases.
        max_missed: bounds the share of all positives that are answered 0. On its own it
            declines only cases that lean to 0.
        delta: δ.
        score: see `uncertainty_score`.
        points: see `Rule`.
    """
    from scipy.special import bdtr

    asked = [bound for bound in (max_risk, max_missed) if bound is not None]
    if not asked or not all(0 < value < 1 for value in (*asked, delta)):
        raise UajaxError("give max_risk or max_missed; they and delta must lie between 0 and 1")
    if prediction.scale is not None or (max_missed and _has_class_axis(prediction)):
        raise UajaxError("max_risk needs classes, and max_missed a binary outcome")
    wrong = _errors(prediction, labels, points)
    y = _checks.for_each(labels, "labels", wrong.shape)
    shares = np.arange(1, _CANDIDATES) / _CANDIDATES
    candidates = uncertainty_score(reference, score, points=points)
    limits = [*np.quantile(candidates, shares).tolist(), math.inf]
    best = Rule(score, (-math.inf, math.inf if max_risk is None else -math.inf), points)
    budget = 0.0
    for step, limit in enumerate(limits, start=1):
        # The fallback procedure: a test that passes hands its share of δ to the next.
        budget += delta * _BUDGET.get(step / _CANDIDATES, 0.0)
        rule = Rule(score, (limit, math.inf if max_risk is None else limit), points)
        decisions = rule(prediction)
        answered = decisions != UNKNOWN
        tests = [
            (np.sum(answered & wrong), np.sum(answered), max_risk),
            (np.sum((decisions == 0) & (y == 1)), np.sum(y == 1), max_missed),
        ]
        p_value = max(bdtr(k, n, bound) if n else 1.0 for k, n, bound in tests if bound)
        best, budget = (rule, budget) if budget and p_value <= budget else (best, 0.0)
    return best


def summarise(
    decisions: ArrayLike, labels: ArrayLike, *, names: Sequence[str] = ("0", "1")
) -> dict[str, Any]:
    """Coverage and error among answered cases, in all and by true class; NaN where undefined."""
    d = _checks.flat(decisions, "decisions")
    y = _checks.class_labels(labels, d.shape, len(names))

    def rate(events: np.ndarray) -> float:
        return float(events.mean()) if events.size else math.nan

    def figures(group: np.ndarray) -> dict[str, Any]:
        answered = d != UNKNOWN
        error = rate((d != y)[group & answered])
        return {"n": int(group.sum()), "coverage": rate(answered[group]), "error": error}

    return {
        **figures(np.ones(len(y), bool)),
        **({"missed_positives": rate(d[y == 1] == 0)} if len(names) == 2 else {}),
        "by_class": {name: figures(y == label) for label, name in enumerate(names)},
    }


class RiskCoverage(NamedTuple):
    """As the threshold rises case by case: the share answered, and the error among those.

    A real outcome's error is its mean absolute one.
    """

    coverage: np.ndarray
    risk: np.ndarray

    @property
    def area(self) -> float:
        """The area under the curve (AURC); lower is better."""
        return float(self.risk.mean())

    @property
    def wrong(self) -> np.ndarray:
        """The share of all cases answered wrongly: the paper plots it against `right`."""
        return self.coverage * self.risk

    @property
    def right(self) -> np.ndarray:
        """The share of all cases answered rightly."""
        return self.coverage - self.wrong


def risk_coverage(
    prediction: Prediction, labels: ArrayLike, *, score: str = "confidence", points: Points = ()
) -> RiskCoverage:
    """The curve of one score. Tied cases share their errors, so their order does not matter."""
    scores = uncertainty_score(prediction, score, points=points)
    _, tie = np.unique(scores.ravel(), return_inverse=True)
    sizes = np.bincount(tie)
    errors = np.bincount(tie, _errors(prediction, labels, points).ravel()) / sizes
    answered = np.arange(1, len(tie) + 1)
    return RiskCoverage(answered / len(tie), np.cumsum(np.repeat(errors, sizes)) / answered)
