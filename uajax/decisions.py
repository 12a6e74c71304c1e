"""Answering "I don't know": uncertainty scores, thresholds on them, and what they achieve."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from uajax import _checks
from uajax.errors import UajaxError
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


def uncertainty_score(prediction: Prediction, score: str) -> np.ndarray:
    """One number for each answer; larger means less sure.

    `confidence` is 1 less the likeliest class's probability, or a real outcome's scale; `entropy`
    is the prediction's; `epistemic` is the weights' share of it; `spread` is the standard
    deviation of that probability or mean over samples; `sigma` is the attention's mean σ.
    """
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
        raise UajaxError(f"the score is {score!r}; choose one of {', '.join(scores)}")
    return np.asarray(scores[score], float)


def _checked(prediction: Prediction) -> Prediction:
    """With plain arrays in the fields that decisions use."""
    own = {n: getattr(prediction, n) for n in ("mean", "std", "epistemic", "sigma", "scale")}
    aleatoric = _checks.numbers(prediction.aleatoric, "aleatoric")
    own = {n: _checks.flat(v, n, aleatoric.ndim) for n, v in own.items() if v is not None}
    if prediction.scale is None:
        _checks.check_range(own["mean"])
    return prediction._replace(aleatoric=aleatoric, **own)


def _has_class_axis(prediction: Prediction) -> bool:
    return np.ndim(_checked(prediction).mean) > np.ndim(prediction.aleatoric)


def _leaning(prediction: Prediction) -> np.ndarray:
    p = np.asarray(_checked(prediction).mean)
    if prediction.scale is not None:
        return np.ones(p.shape, int)
    return p.argmax(axis=-1) if _has_class_axis(prediction) else (p > 0.5).astype(int)


def _errors(prediction: Prediction, labels: ArrayLike) -> np.ndarray:
    if prediction.scale is not None:
        mean = _checked(prediction).mean
        if not np.isfinite(y := _checks.for_each(labels, "labels", mean.shape)).all():
            raise UajaxError("a label is NaN or infinite; give a number for each case")
        return np.abs(mean - y)
    leaning = _leaning(prediction)
    classes = np.shape(prediction.mean)[-1] if _has_class_axis(prediction) else 2
    return leaning != _checks.class_labels(labels, leaning.shape, classes)


class Rule(NamedTuple):
    """Answer if the score is at most a threshold: the first for class 0, the second for others.

    With the score "interval" both thresholds are one risk, the operating point. The answer is 1 if
    a case's whole interval lies at or above it, and 0 if all of it lies below.
    """

    score: str = "confidence"
    thresholds: tuple[float, float] = (math.inf, math.inf)

    def __call__(self, prediction: Prediction) -> np.ndarray:
        """The likeliest class, or 1 for a real outcome that is answered; else `UNKNOWN`."""
        if (point := self.operating_point) is not None:
            if (
                prediction.low is None
                or prediction.scale is not None
                or _has_class_axis(prediction)
            ):
                raise UajaxError("an operating point needs a binary prediction with its interval")
            low, high = (_checks.flat(own, "interval") for own in (prediction.low, prediction.high))
            return np.where(low >= point, 1, np.where(high < point, 0, UNKNOWN))
        leaning = _leaning(prediction)
        limit = np.array(self.thresholds)[np.minimum(leaning, 1)]
        sure = uncertainty_score(prediction, self.score) <= limit
        return np.where(sure, leaning, UNKNOWN)

    @property
    def operating_point(self) -> float | None:
        """The risk at or above which a case raises an alert, if the rule is built around one."""
        return self.thresholds[1] if self.score == "interval" else None

    @property
    def declines_all(self) -> bool:
        """Whether no case can be answered."""
        return max(self.thresholds) == -math.inf


def rule_for_coverage(
    prediction: Prediction, coverage: float, *, score: str = "confidence"
) -> Rule:
    """The rule that answers this share of these cases, or more where scores tie."""
    if not 0 < coverage <= 1:
        raise UajaxError(f"the coverage is {coverage}; give a share above 0 and at most 1")
    scores = uncertainty_score(prediction, score)
    limit = math.inf if coverage == 1 else np.quantile(scores, coverage, method="inverted_cdf")
    return Rule(score, (float(limit), float(limit)))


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

    Examples:
        >>> rule_for_alerts([0.25, 0.5, 0.75], [0, 1, 1], sensitivity=0.9).operating_point
        0.5
    """
    asked = [own for own in (sensitivity, alert_rate, threshold) if own is not None]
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
    point = float(
        np.float32(threshold)
    )  # as risks are, so that one which equals it raises an alert
    return Rule("interval", (point, point))


def rule_for_risk(
    prediction: Prediction,
    labels: ArrayLike,
    *,
    reference: Prediction,
    max_risk: float | None = None,
    max_missed: float | None = None,
    delta: float = 0.1,
    score: str = "confidence",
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
    """
    from scipy.special import bdtr

    asked = [bound for bound in (max_risk, max_missed) if bound is not None]
    if not asked or not all(0 < value < 1 for value in (*asked, delta)):
        raise UajaxError("give max_risk or max_missed; they and delta must lie between 0 and 1")
    if prediction.scale is not None or (max_missed and _has_class_axis(prediction)):
        raise UajaxError("max_risk needs classes, and max_missed a binary outcome")
    wrong = _errors(prediction, labels)
    y = _checks.for_each(labels, "labels", wrong.shape)
    shares = np.arange(1, _CANDIDATES) / _CANDIDATES
    limits = [*np.quantile(uncertainty_score(reference, score), shares).tolist(), math.inf]
    best, budget = Rule(score, (-math.inf, math.inf if max_risk is None else -math.inf)), 0.0
    for step, limit in enumerate(limits, start=1):
        # The fallback procedure: a test that passes hands its share of δ to the next.
        budget += delta * _BUDGET.get(step / _CANDIDATES, 0.0)
        rule = Rule(score, (limit, math.inf if max_risk is None else limit))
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
    prediction: Prediction, labels: ArrayLike, *, score: str = "confidence"
) -> RiskCoverage:
    """The curve of one score. Tied cases share their errors, so their order does not matter."""
    _, tie = np.unique(uncertainty_score(prediction, score).ravel(), return_inverse=True)
    sizes = np.bincount(tie)
    errors = np.bincount(tie, _errors(prediction, labels).ravel()) / sizes
    answered = np.arange(1, len(tie) + 1)
    return RiskCoverage(answered / len(tie), np.cumsum(np.repeat(errors, sizes)) / answered)
