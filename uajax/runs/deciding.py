"""Fitting a run's rule, and its conformal sets, to cases that it did not train on."""

import json
from dataclasses import replace

import numpy as np

from uajax._runtime.batching import take
from uajax._runtime.files import to_json
from uajax.data.dataset import Dataset
from uajax.decisions import Rule, rule_for_alerts, rule_for_coverage, rule_for_risk
from uajax.errors import UajaxError, warn
from uajax.runs.outcomes.base import Answers, Outcome
from uajax.runs.run import Run
from uajax.runs.settings import Settings
from uajax.types import Prediction

DEFAULT_COVERAGE = 0.8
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
    outcome, answers, conformal = run.outcome, reference, None
    if s.has_operating_point:
        asked = {name: getattr(s, name) for name in ("sensitivity", "alert_rate", "threshold")}
        if s.sensitivity and not unseen.labels.any():
            raise UajaxError("no positive label is left to set a sensitivity on; give more cases")
        rule = rule_for_alerts(
            unseen.prediction.mean, unseen.labels, weights=unseen.weights, **asked
        )
    else:
        rule = rule_for_coverage(
            reference.prediction, s.coverage or DEFAULT_COVERAGE, score=s.score
        )
    if holdout is not None:
        answers = unseen = _held_out(run, holdout, s.seed)
        rule = _certified_rule(answers, reference.prediction, s) if s.bounds_errors else rule
        cases = "held-out"
    if (alpha := s.conformal or outcome.miss_rate) is not None:
        conformal = outcome.fit_sets(unseen, alpha, s.conformal_by_class, trained)
        if outcome.excludes_nothing(conformal):
            warn("too few cases for this conformal level, so the sets or intervals exclude nothing")
    if (threshold := rule.operating_point) is None:
        figures = outcome.summarise(made := rule(answers.prediction), answers)
        if not s.bounds_errors:
            warn_if_silent(outcome, made)
    else:
        alert = answers.prediction.mean >= threshold
        weights = np.ones(len(alert)) if answers.weights is None else answers.weights
        found = weights @ (alert * answers.labels) / max(weights @ answers.labels, 1e-30)
        figures = {
            "n": len(alert),
            "alert_rate": np.average(alert, weights=weights),
            "sensitivity": found,
        }
    provenance = {**run.provenance, "rule": json.loads(to_json({"cases": cases, **figures}))}
    return replace(run, rule=rule, conformal=conformal, provenance=provenance)


def warn_if_silent(outcome: Outcome, made: np.ndarray) -> None:
    """A rare outcome's risk seldom passes a half."""
    if outcome.clinical and made.size >= _MANY_ANSWERS and not np.any(made == 1):
        warn(
            f"the rule never answers 1 in {made.size:,} predictions; for a rare outcome give train "
            "or recalibrate an operating point: --sensitivity, --alert-rate or --threshold"
        )


def _held_out(run: Run, holdout: Dataset, seed: int) -> Answers:
    """A subject's cases, steps and labels are not independent, so one stands for each."""
    rows = run.rows(holdout)
    answers = run.outcome.answers(run.predict(holdout), rows.labels)
    subjects = holdout.subject_ids[rows.case[answers.rows]]
    order = np.random.default_rng(seed).permutation(len(subjects))
    return take(answers, order[np.unique(subjects[order], return_index=True)[1]])


def _certified_rule(held: Answers, reference: Prediction, settings: Settings) -> Rule:
    options = {n: getattr(settings, n) for n in ("max_risk", "max_missed", "delta", "score")}
    rule = rule_for_risk(held.prediction, held.labels, reference=reference, **options)
    if rule.thresholds[0] == -np.inf:
        which = "every case" if rule.declines_all else "every case that leans to 0"
        warn(
            f"the bound on errors cannot be met with {1 - settings.delta:.0%} confidence on "
            f"{len(held.labels)} held-out cases, so {which} will be declined; loosen it, or give "
            "more data"
        )
    return rule
