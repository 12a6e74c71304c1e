"""Fitting a run's rule, and its conformal sets, to cases that it did not train on."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from uajax._runtime.batching import take
from uajax._runtime.files import to_json
from uajax.data.dataset import Dataset
from uajax.decisions import Rule, rule_for_alerts, rule_for_coverage, rule_for_risk
from uajax.errors import UajaxError, warn
from uajax.likelihoods import is_real
from uajax.runs.outcomes.base import Answers, Outcome
from uajax.runs.remarks import Remarks
from uajax.runs.run import Run
from uajax.runs.settings import OPERATING, Settings

DEFAULT_COVERAGE = 0.8
_RAREST = 1e-6
_MANY_ANSWERS = 500  # among fewer, a rule that never says 1 may do so by chance


def decide(
    run: Run,
    s: Settings,
    reference: Answers,
    unseen: Answers,
    holdout: Dataset | None,
    trained: np.ndarray,
    cases: str,
) -> Run:
    """The run with its rule and sets. Only a guarantee ever sees the `holdout`.

    Args:
        run: calibrated.
        s: say which rule and sets are wanted.
        reference: the answers on which a share to answer is set.
        unseen: answers for cases that the model did not train on.
        holdout: cases that nothing was fitted on, if a guarantee is asked for.
        trained: the training labels.
        cases: what to call the reference's cases.
    """
    outcome, conformal = run.outcome, None
    if s.has_operating_point:
        rule = tried = _alerting_rule(outcome, unseen, s)
    else:
        # An ensemble's reference has trained on its cases, so the figures come from answering the
        # same share of the unseen ones.
        rule, tried = (_covering_rule(outcome, part, s) for part in (reference, unseen))
    answers = unseen
    if holdout is not None:
        (unseen, can_answer), cases = _held_out(run, holdout, s.seed), "held-out"
        answers = take(unseen, can_answer)
        if s.bounds_errors:
            rule = _certified_rule(rule, answers, reference, s)
        tried = rule
    if (alpha := s.conformal or outcome.miss_rate) is not None:
        conformal = outcome.fit_sets(unseen, alpha, s.conformal_by_class, trained)
        if outcome.excludes_nothing(conformal):
            warn("too few cases for this conformal level, so the sets or intervals exclude nothing")
    figures = {"cases": cases, **_figures(outcome, tried, answers, s)}
    provenance = {**run.provenance, "rule": json.loads(to_json(figures))}
    provenance["averages"] = _averages(outcome, unseen)
    return replace(run, rule=rule, conformal=conformal, provenance=provenance)


def _averages(outcome: Outcome, answers: Answers) -> dict[str, float]:
    """The mean risk or prediction of each target, from which an explanation's path starts."""
    each = _each(outcome, answers)
    means = np.hstack([np.average(part.prediction.mean, 0, part.weights) for part in each])
    labels = outcome.names if len(means) > 1 else (None,)
    targets = (outcome.direction(label, lambda: answers.prediction.mean)[1] for label in labels)
    return dict(zip(map(str, targets), means.tolist(), strict=True))


def score_of(s: Settings, outcome: Outcome) -> str:
    """What the rule declines by. Errors are fewest at a threshold of a half, so a bound on them
    goes by confidence."""
    if s.score != "auto":
        return s.score
    return "confidence" if s.bounds_errors or is_real(outcome.likelihood) else "reach"


def needs_all_members(s: Settings, outcome: Outcome) -> bool:
    """Whether the score measures how an ensemble's members differ, so that none gives it alone."""
    return not s.has_operating_point and score_of(s, outcome) in ("reach", "epistemic", "spread")


def warn_if_silent(run: Run, made: np.ndarray) -> None:
    """A rare outcome's risk seldom passes a half."""
    _warn_if_silent(run.outcome, run.rule, made, run.settings or Settings())


def _warn_if_silent(outcome: Outcome, rule: Rule, made: np.ndarray, s: Settings) -> None:
    at_half = rule.score not in ("reach", "interval") and not s.bounds_errors
    if at_half and outcome.clinical and made.size >= _MANY_ANSWERS and not np.any(made == 1):
        warn(
            f"the rule never answers 1 in {made.size:,} predictions; for a rare outcome give train "
            "or recalibrate --score reach, or an operating point: --sensitivity, --alert-rate or "
            "--threshold"
        )


def _covering_rule(outcome: Outcome, answers: Answers, s: Settings) -> Rule:
    score, points = score_of(s, outcome), tuple[float, ...]()
    if not is_real(outcome.likelihood):
        # The mean risk is the prevalence if the model is calibrated, and stands for it if not.
        usual = (
            np.average(part.prediction.mean, 0, part.weights) for part in _each(outcome, answers)
        )
        shares = np.hstack(list(usual)).clip(_RAREST, 1 - _RAREST)
        points = tuple((shares if score == "reach" else np.full_like(shares, 0.5)).tolist())
    options: dict[str, Any] = {"score": score, "points": answers.points(points)}
    rule = rule_for_coverage(answers.prediction, s.coverage or DEFAULT_COVERAGE, **options)
    return rule._replace(points=points)


def _alerting_rule(outcome: Outcome, unseen: Answers, s: Settings) -> Rule:
    asked, points = {name: getattr(s, name) for name in OPERATING}, []
    for part in _each(outcome, unseen):
        if s.sensitivity and not part.labels.any():
            raise UajaxError("no positive label is left to set a sensitivity on; give more cases")
        rule = rule_for_alerts(part.prediction.mean, part.labels, weights=part.weights, **asked)
        points.append(rule.thresholds[1])
    if unseen.columns is not None:
        return Rule("reach", (1.0, 1.0), tuple(points))
    return rule._replace(points=tuple(points))


def _each(outcome: Outcome, answers: Answers) -> list[Answers]:
    """The answers for each of several labels, or else all as one."""
    if answers.columns is None:
        return [answers]
    columns = [answers.columns == number for number in range(len(outcome.names))]
    for name, column in zip(outcome.names, columns, strict=True):
        if not column.any():
            raise UajaxError(
                f"no label for {name} is left to set its threshold on; give more cases"
            )
    return [take(answers, column) for column in columns]


def _figures(outcome: Outcome, rule: Rule, answers: Answers, s: Settings) -> dict[str, Any]:
    rule = rule._replace(points=answers.points(rule.points))
    if not s.has_operating_point:
        _warn_if_silent(outcome, rule, made := rule(answers.prediction), s)
        return outcome.summarise(made, answers)
    alert = rule.leaning(answers.prediction)
    weights = np.ones(len(alert)) if answers.weights is None else answers.weights
    found = weights @ (alert * answers.labels) / max(weights @ answers.labels, 1e-30)
    return {"n": len(alert), "alert_rate": np.average(alert, weights=weights), "sensitivity": found}


def _held_out(run: Run, holdout: Dataset, seed: int) -> tuple[Answers, np.ndarray]:
    """A subject's cases, steps and labels are not independent, so one answer stands for each. With
    them, whether their data leaves it to the rule to answer."""
    rows = run.rows(holdout)
    answers = run.outcome.answers(run.predict(holdout), rows.labels)
    subjects = holdout.subject_ids[rows.case[answers.rows]]
    order = np.random.default_rng(seed).permutation(len(subjects))
    answers = take(answers, order[np.unique(subjects[order], return_index=True)[1]])
    return answers, Remarks.of(run, holdout).obstacle[answers.rows] == ""


def _certified_rule(like: Rule, held: Answers, reference: Answers, settings: Settings) -> Rule:
    options = {name: getattr(settings, name) for name in ("max_risk", "max_missed", "delta")}
    options |= {"score": like.score, "points": like.points if held.columns is None else (0.5,)}
    rule = rule_for_risk(held.prediction, held.labels, reference=reference.prediction, **options)
    if rule.thresholds[0] == -np.inf:
        which = "every case" if rule.declines_all else "every case that leans to 0"
        warn(
            f"the bound on errors cannot be met with {1 - settings.delta:.0%} confidence on "
            f"{len(held.labels)} held-out cases, so {which} will be declined; loosen it, or give "
            "more data"
        )
    return rule._replace(points=like.points)
