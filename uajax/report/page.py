"""Writing the report."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from uajax._runtime.batching import take
from uajax.core.explanation import NoContributionsError
from uajax.data.dataset import Dataset
from uajax.decisions import risk_coverage
from uajax.errors import UajaxError
from uajax.report import follow_up, quality, words
from uajax.report.explaining import Explanations, Predicted, explain_all
from uajax.report.learnt import curve_figure, draw_importance, notable_curves
from uajax.report.rendering import data_url, image, write_page
from uajax.report.strata import SMALLEST, subgroups_of
from uajax.runs import learnt
from uajax.runs.evaluation import assess, predict_labelled
from uajax.runs.follow_up.curves import risk_curves
from uajax.runs.follow_up.ratios import hazard_ratios
from uajax.runs.judged import Judged
from uajax.runs.outcomes.base import Answers
from uajax.runs.outcomes.survival import Survival
from uajax.runs.reasons import extreme_text
from uajax.runs.run import Run, checked_run
from uajax.types import Batch

_MOST_CURVES, _MOST_OFFSETS = 8, 12
Evaluation = Mapping[str, Any]  # as `evaluate` gives it


def write_report(
    path: str | Path,
    run: Run,
    data: Dataset | Batch,
    *,
    cases: bool = True,
    label: str | None = None,
    samples: int | None = None,
    seed: int = 0,
) -> None:
    """Write what `uajax report` does. Without `cases` the page has no patient-level values.

    `label` is the class or label to explain; see `Run.explain`. A section that the model cannot
    give is left out, and so are those that need names if the data is a `Batch`.
    """
    if isinstance(data, Dataset):  # cases that lack a label or an answer are shown too
        labelled = data.labelled()[0]
        rows, whole = checked_run(run).rows(labelled), run.predict(data, samples=samples, seed=seed)
        is_labelled = np.isin(data.ids, labelled.ids)[run.rows(data).case]
        prediction = take(whole._replace(logits=None, weights=None), is_labelled)
        parts = [Predicted(run, data, whole)]
    else:
        run, labelled, prediction, rows = predict_labelled(run, data, samples=samples, seed=seed)
        parts = []
    if not cases and len(labelled) < SMALLEST:
        raise UajaxError(
            f"figures on fewer than {SMALLEST} cases give their values away; give more cases, or "
            "leave out --no-cases",
            path=labelled.source,
        )
    result = assess(run, labelled, prediction, rows, seed)
    judged = Judged.of(run, prediction, rows, labelled)
    write = partial(write_study, cases=cases, label=label, samples=samples, seed=seed)
    write(Path(path), run, labelled, judged, result, parts)


def write_study(
    path: Path,
    run: Run,
    data: Dataset,
    judged: Judged,
    result: Evaluation,
    parts: Sequence[Predicted],
    *,
    cases: bool = True,
    label: str | None = None,
    samples: int | None = None,
    seed: int = 0,
) -> None:
    """The report of rows that may be of several runs. Each of the `parts` is explained by its own,
    and there are none if the data has no names."""
    explanations = None
    if parts:
        with suppress(NoContributionsError):
            explanations = explain_all(parts, cases=cases, label=label, seed=seed, samples=samples)
    answers = run.outcome.answers(judged.prediction, judged.rows.labels)
    groups = subgroups_of(run, data, judged, seed) if parts else None
    figures = _quality_figures(run, answers, judged, result) | _training_figures(run)
    write_page(
        path,
        run,
        explanations.browser if explanations else None,
        result,
        summary=words.summary(run, result, answers, answers.of(judged.made)),
        figures=figures | _subgroup_figures(run, groups or []),
        groups=groups,
        smallest=SMALLEST,
        follow_up=_follow_up_section(run, data, judged, result),
        learnt=explanations and learnt_section(explanations),
    )


def learnt_section(explanations: Explanations, most: int | None = None) -> dict[str, object]:
    """What a page says of what the model learnt, with the curves of the `most` strongest inputs."""
    whole, parts, extremes, _ = explanations
    curves = notable_curves(learnt.curves(parts, most or _MOST_CURVES), parts)
    offsets = [extreme for extreme in extremes if extreme.sign * extreme.effect < 0]
    offsets.sort(key=lambda extreme: -abs(extreme.effect))
    return {
        "importance": image(draw_importance, whole),
        "curves": [(data_url(curve_figure(c)), c.heading, c.remark) for c in curves],
        "offsets": [(extreme_text(parts[0], e), e) for e in offsets[:_MOST_OFFSETS]],
        "cases": len({case for part in whole for case in part.ids}),
        "targets": learnt.targets_of(parts),
        "fewest": learnt.FEWEST_CASES,
    }


def _follow_up_section(
    run: Run, data: Dataset, judged: Judged, result: Evaluation
) -> dict[str, object] | None:
    """The figures by cause of a time to an event."""
    if not isinstance(outcome := run.outcome, Survival):
        return None
    ratios = result.get("hazard_ratios") or hazard_ratios([run], data)
    curves = risk_curves(outcome, judged, data)
    return {
        "curves": curves and data_url(follow_up.curves_figure(outcome, curves)),
        "forest": ratios and data_url(follow_up.ratios_figure(outcome, ratios)),
        "ratios": [(follow_up.contrast_text(row), row) for row in ratios],
    }


def _quality_figures(
    run: Run, answers: Answers, judged: Judged, result: Evaluation
) -> dict[str, str]:
    (prediction, y, *_, weights), figures = answers, {}
    if judged.ends is None:
        reliability = image(quality.plot_reliability, prediction.mean, y, weights=weights)
    else:
        reliability = image(quality.plot_intervals, prediction.mean, answers.of(judged.ends), y)
    figures["reliability"] = reliability
    point = result.get("threshold") if len(run.rule.turning_points) else None
    if run.outcome.clinical:
        figures["decision"] = image(
            quality.plot_decision_curve, prediction.mean, y, threshold=point, weights=weights
        )
    if run.rule.operating_point is not None:  # it has no score to decline by
        return figures
    scores = {"confidence", run.rule.score, "epistemic", "spread"}
    scores |= {"sigma"} if np.ptp(prediction.sigma) > 1e-5 else set()
    scores -= {"confidence"} if run.rule.score == "reach" else set()  # it measures from a half
    curve = partial(risk_coverage, prediction, y, points=answers.points(run.rule.points))
    lines = {words.SCORES[score]: curve(score=score) for score in sorted(scores)}
    achieved = result["decisions"]["coverage"], result["decisions"]["error"]
    is_real = judged.ends is not None
    figures["risk"] = image(quality.plot_risk_coverage, lines, point=achieved, real=is_real)
    return figures | ({} if is_real else {"declining": image(quality.plot_declining, lines)})


def _subgroup_figures(run: Run, groups: Sequence[Evaluation]) -> dict[str, str]:
    figures, name = {}, run.outcome.metrics[run.outcome.headline[0]].name
    if groups:
        figures["subgroups"] = image(quality.plot_subgroups, groups, name=name, rows=len(groups))
    if missed := [group for group in groups if group.get("positives")]:
        figures["missed"] = image(quality.plot_missed, missed, rows=len(missed))
    return figures


def _training_figures(run: Run) -> dict[str, str]:
    if run.history is None or len(run.history.train_loss) <= 1:  # it had no epochs
        return {}
    figures = {"loss": image(quality.plot_training, run.history)}
    if np.nansum(run.history.sigma_mean) > 0:
        figures["sigma"] = image(quality.plot_training, run.history, sigma=True)
    return figures
