"""Writing the report."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from uajax.core.explanation import NoContributionsError
from uajax.data.dataset import Dataset
from uajax.decisions import risk_coverage
from uajax.errors import UajaxError
from uajax.report import curves, follow_up, maps, words
from uajax.report.explaining import Predicted, explain_all
from uajax.report.learnt import curve_figure, notable_curves
from uajax.report.rendering import data_url, image, write_page
from uajax.report.subgroups import SMALLEST, of_rows
from uajax.runs import learnt
from uajax.runs.evaluation import assess, predict_labelled
from uajax.runs.explained import Explained
from uajax.runs.judged import Judged
from uajax.runs.outcomes.base import Answers
from uajax.runs.run import Run
from uajax.types import Batch

_MOST_CURVES = 8  # inputs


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
    draws: dict[str, Any] = {"samples": samples, "seed": seed}
    run, labelled, prediction, rows = predict_labelled(run, data, **draws)
    if not cases and len(labelled) < SMALLEST:
        raise UajaxError(
            f"figures on fewer than {SMALLEST} cases give their values away; give more cases, or "
            "leave out --no-cases",
            path=labelled.source,
        )
    result = assess(run, labelled, prediction, rows, seed)
    judged = Judged.of(run, prediction, rows, labelled)
    parts = []
    if isinstance(data, Dataset):  # cases that lack a label or an answer are shown too
        whole = prediction if len(data) == len(labelled) else run.predict(data, **draws)
        parts.append(Predicted(run, data, whole))
    write_study(Path(path), run, labelled, judged, result, parts, cases=cases, label=label, **draws)


def write_study(
    path: Path,
    run: Run,
    data: Dataset,
    judged: Judged,
    result: dict[str, Any],
    parts: Sequence[Predicted],
    *,
    cases: bool = True,
    label: str | None = None,
    samples: int | None = None,
    seed: int = 0,
) -> None:
    """The report of rows that may be of several runs. Each of the `parts` is explained by its own,
    and there are none if the data has no names."""
    outcome = run.outcome
    history = run.history if run.history and len(run.history.train_loss) > 1 else None  # no epochs
    answers = outcome.answers(judged.prediction, judged.rows.labels)
    groups = of_rows(run, data, judged, seed) if parts else None
    missed = [group for group in groups or () if group.get("positives")]
    name = outcome.metrics[outcome.headline[0]].name
    has_sigma = history is not None and np.nansum(history.sigma_mean) > 0
    figures = {
        **_quality_figures(run, answers, judged, result),
        "subgroups": groups and image(curves.plot_subgroups, groups, name=name, rows=len(groups)),
        "missed": missed and image(curves.plot_missed, missed, rows=len(missed)),
        "loss": history and image(curves.plot_training, history),
        "sigma": has_sigma and image(curves.plot_training, history, sigma=True),
    }
    content: dict[str, Any] = {"result": result, "figures": figures, "groups": groups}
    content["follow_up"] = follow_up.section(run, data, judged, result)
    content["summary"] = words.summary(run, result, answers, answers.of(judged.made))
    browser = None
    if parts:
        with suppress(NoContributionsError):
            whole, for_curves, browser = explain_all(
                parts, cases=cases, label=label, seed=seed, samples=samples
            )
            of_model = model_content(whole, for_curves)
            content |= of_model | {"figures": figures | of_model["figures"]}
    write_page(path, run, browser, smallest=SMALLEST, **content)


def model_content(
    parts: Sequence[Explained], for_curves: Sequence[Explained], most: int = _MOST_CURVES
) -> dict[str, Any]:
    """What a page says of what the model learnt."""
    found = notable_curves(learnt.curves(for_curves, most), for_curves)
    first, *others = {target for part in for_curves for target in part.targets}
    return {
        "figures": {
            "importance": image(maps.draw_importance, parts),
            "learnt": [(data_url(curve_figure(own)), own.heading, own.remark) for own in found],
        },
        "explained": len({case for part in parts for case in part.ids}),
        "target": "the chance of the class that the picture names" if others else first,
        "fewest": learnt.FEWEST_CASES,
    }


def _quality_figures(
    run: Run, answers: Answers, judged: Judged, result: dict[str, Any]
) -> dict[str, Any]:
    (prediction, y, *_, weights), figures = answers, {}
    if judged.ends is None:
        figures["reliability"] = image(curves.plot_reliability, prediction.mean, y, weights=weights)
    else:
        figures["reliability"] = image(
            curves.plot_intervals, prediction.mean, answers.of(judged.ends), y
        )
    point = result.get("threshold") if len(run.rule.turning_points) else None
    if run.outcome.clinical:
        figures["decision"] = image(
            curves.plot_decision_curve, prediction.mean, y, threshold=point, weights=weights
        )
    if run.rule.operating_point is not None:  # it has no score to decline by
        return figures
    scores = {"confidence", run.rule.score, "epistemic", "spread"}
    scores |= {"sigma"} if np.ptp(prediction.sigma) > 1e-5 else set()
    curve = partial(risk_coverage, prediction, y, points=answers.points(run.rule.points))
    scores -= {"confidence"} if run.rule.score == "reach" else set()  # it measures from a half
    lines = {words.SCORES[own]: curve(score=own) for own in sorted(scores)}
    achieved, real = (
        [result["decisions"][own] for own in ("coverage", "error")],
        judged.ends is not None,
    )
    figures["risk"] = image(curves.plot_risk_coverage, lines, point=achieved, real=real)
    return figures | ({} if real else {"declining": image(curves.plot_declining, lines)})
