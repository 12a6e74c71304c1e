"""The report's plain sentences: its summary and the rule."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from uajax.runs.outcomes.base import Answers, percent
from uajax.runs.run import Run

SCORES = {
    "reach": "interval’s reach towards the threshold",
    "confidence": "doubt about the likeliest answer",
    "entropy": "total doubt",
    "epistemic": "doubt from too few training cases",
    "spread": "spread between samples",
    "sigma": "doubt about the readings",
}
_RANKS = {
    "c_index": "Of two cases, the one whose event came first gets the higher risk {} of the time",
    "accuracy": "The model’s likeliest class is right {} of the time",
    "auroc": "Given one {unit} with the outcome and one without, the model gives the first the "
    "higher risk {} of the time",
}


def summary(run: Run, result: Mapping[str, Any], answers: Answers, made: np.ndarray) -> list[str]:
    """How good the model is beside the base rate, whether it is calibrated, and what it finds."""
    outcome, unit = run.outcome, "case" if result["n"] == result["cases"] else "step"
    y, counted = answers.labels, f"{result['n']:,} {unit}s"
    counted += f" in time of {result['cases']:,} cases" * (unit == "step")
    if "mae" in result:
        usual = np.abs(y - np.median(y)).mean()
        return [
            f"Over {counted}, a prediction of {outcome.name} is off by {result['mae']:.3g} on "
            f"average. Always guessing the median, {np.median(y):.3g}, is off by {usual:.3g}.",
            f"The stated intervals held the true value {percent(result['interval_coverage'])} of "
            f"the time, and are {result['interval_width']:.3g} wide on average.",
            f"The model answered {percent(result['decisions']['coverage'])} of the {unit}s, and "
            "said “I don’t know” for the rest.",
        ]
    key = next(key for key in _RANKS if key in result)
    low, high = (f"{end:.0%}" for end in result["intervals"][key])
    good = _RANKS[key].format(f"{result[key]:.0%}", unit=unit) + f" (95% interval {low} to {high})"
    if key == "accuracy":
        base = np.bincount(y.astype(int)).max() / len(y)
        first = f"Of {counted}, {percent(base)} are of the commonest class. {good}."
    else:
        rate = percent(float(np.average(y, weights=answers.weights)))
        of = "labels were 1" if outcome.several_labels else f"had the outcome ({outcome.name})"
        first = f"Of {counted}, {rate} {'of the ' * outcome.several_labels}{of}."
        if "horizon" in result:
            landmark = run.provenance.get("reading", {}).get("options", {}).get("landmark")
            since = " of the landmark" if landmark else ""
            first = (
                f"Of {counted}, an estimated {rate} had the outcome ({outcome.name}{since}), once "
                "censoring is allowed for."
            )
            first += " A case is one subject at one landmark." * bool(since)
        first += "" if math.isnan(result[key]) else f" {good}; chance is 50%."
    unit = "label" if outcome.several_labels else unit
    return [first, _calibration(result), _found(unit, result, y, made)]


def _calibration(result: Mapping[str, Any]) -> str:
    ends, faults = result["intervals"], []
    if "observed_expected" in result:
        (low, high), ratio = ends["observed_expected"], result["observed_expected"]
        if low > 1 or high < 1:
            side = "low" if low > 1 else "high"
            faults.append(
                f"they are too {side}, with {100 * ratio:.0f} outcomes for every 100 predicted"
            )
        low, high = ends["calibration_slope"]
        if low > 1 or high < 1:
            faults.append(
                "they lie too close to the average" if low > 1 else "they are too extreme"
            )
    if not faults and ends["ece"][0] > 0:
        faults.append(f"they are off by {100 * result['ece']:.1f} points on average")
    if faults:
        return f"The stated risks are not calibrated here: {', and '.join(faults)}."
    return (
        "These cases give no sign that the stated risks are too high or too low. Their mean error "
        f"could still be up to {100 * ends['ece'][1]:.1f} percentage points."
    )


def _found(unit: str, result: Mapping[str, Any], y: np.ndarray, made: np.ndarray) -> str:
    decisions = result["decisions"]
    if "missed_positives" not in decisions or "accuracy" in result or not y.any():
        error = (
            ""
            if math.isnan(decisions["error"])
            else f", and {percent(decisions['error'])} of those answers were wrong"
        )
        return f"The model answered {percent(decisions['coverage'])} of the {unit}s{error}."
    found, missed, unsure = (int(np.sum(made[y == 1] == answer)) for answer in (1, 0, -1))
    text = (
        f"Of the {int(y.sum()):,} {unit}s with the outcome, the model found {found:,}, missed "
        f"{missed:,} and said “I don’t know” for {unsure:,}. Of the "
        f"{int(np.sum(y == 0)):,} without it, {np.sum(made[y == 0] == 1):,} were false alarms."
    )
    if result.get("censored"):
        text += f" For {result['censored']:,} more, follow-up ended too soon to tell."
    if decisions["score"] == "reach" and "threshold" in result:
        text += f" An alarm means a risk above the usual {percent(result['threshold'])}."
    if decisions["score"] == "interval":
        text += (
            f" If it must answer, an alert at a risk of {percent(result['threshold'])} finds "
            f"{percent(result['sensitivity'])} of them"
        )
        text += (
            "."
            if math.isnan(result["ppv"])
            else f", and {percent(result['ppv'])} of alerts are right."
        )
    return text


def rule_text(run: Run) -> str:
    """When the run answers, and when it declines."""
    (below, above), name = run.rule.thresholds, run.outcome.name
    if (point := run.rule.operating_point) is not None:
        return (
            f"The model raises an alert at a risk of {percent(point)}. It answers “{name}” if a "
            "case’s whole 90% interval lies above that risk, “no” if all of it lies below, and “I "
            "don’t know” if the interval includes it."
        )
    if run.rule.declines_all:
        return "The model declines every case, since the bound on errors could not be met."
    if run.rule.score == "reach":
        return (
            f"{_threshold_text(run)} The model says “I don’t know” for the cases whose 90% "
            "intervals leave the answer most in doubt."
        )
    if min(below, above) == math.inf:
        return "The model answers every case with what it finds likeliest."
    if _is_by_risk(run):
        low, high = _risks(run)
        return (
            f"The model answers “no” if the risk is below {low}, “{name}” if it is above {high}, "
            "and “I don’t know” in between."
        )
    if run.rule.score == "confidence" and not run.outcome.words.is_share:
        return f"The model says “I don’t know” if it expects to be off by over about {below:.3g}."
    answer = "“no”" if above == math.inf else "with what it finds likeliest"
    always = " It never declines a case that leans to the outcome." * (above == math.inf)
    return (
        f"The model answers {answer} if its {SCORES[run.rule.score]} is at most {below:.3g}, and "
        f"“I don’t know” otherwise.{always}"
    )


def _threshold_text(run: Run) -> str:
    if not run.outcome.clinical:
        return f"{run.outcome.threshold_text(run.rule.points)}."
    return (
        f"The answer “{run.outcome.name}” means a risk above the usual "
        f"{percent(run.rule.points[0])}, and not that the outcome is likely."
    )


def _is_by_risk(run: Run) -> bool:
    return run.rule.score == "confidence" and bool(run.outcome.words.classes)


def _risks(run: Run) -> tuple[str, str]:
    below, above = np.clip(run.rule.thresholds, 0, 0.5)
    return percent(below), percent(1 - above)
