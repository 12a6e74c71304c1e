"""Writing the report, and an explanation as a table, a picture or a page."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from uajax._runtime.batching import take
from uajax._runtime.files import write_atomically, write_csv
from uajax.core.contract import resolve
from uajax.core.explanation import NoContributionsError
from uajax.data.dataset import Dataset
from uajax.decisions import risk_coverage
from uajax.errors import UajaxError
from uajax.report import curves, maps, words
from uajax.report.cases import browser_data, cells_each, choose_cases
from uajax.report.learnt import learnt_figure
from uajax.report.readings import readings_figure
from uajax.report.rendering import data_url, figure_of, image, write_page
from uajax.report.style import png
from uajax.report.subgroups import SMALLEST, of_rows
from uajax.runs.evaluation import assess, predict_labelled
from uajax.runs.explained import Explained, find_case
from uajax.runs.judged import Decided, Judged, decided
from uajax.runs.outcomes.base import Account, Answers
from uajax.runs.rows import Rows
from uajax.runs.run import Run
from uajax.types import Batch, Prediction

_MOST_EXPLAINED = 5_000
_MOST_EXPLAINED_CELLS = 1_200_000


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
    has_names = isinstance(data, Dataset)
    run, data, whole, rows = predict_labelled(run, data, samples=samples, seed=seed)
    if not cases and len(data) < SMALLEST:
        raise UajaxError(
            f"figures on fewer than {SMALLEST} cases give their values away; give more cases, or "
            "leave out --no-cases",
            path=data.source,
        )
    result, among = (
        assess(run, data, whole, rows, seed),
        np.arange(len(data)) if has_names else None,
    )
    options: dict[str, Any] = {"cases": cases, "label": label, "samples": samples, "seed": seed}
    write_study(
        Path(path), run, data, Judged.of(run, whole, rows, data), result, among=among, **options
    )


def write_study(
    path: Path,
    run: Run,
    data: Dataset,
    judged: Judged,
    result: dict[str, Any],
    *,
    among: np.ndarray | None,
    cases: bool = True,
    label: str | None = None,
    samples: int | None = None,
    seed: int = 0,
) -> None:
    """The report of rows that may be of several runs. This one explains the cases `among`, which
    are None if the data has no names."""
    outcome, history = run.outcome, run.history
    answers = outcome.answers(judged.prediction, judged.rows.labels)
    groups = None if among is None else of_rows(run, data, judged, seed)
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
    content["summary"] = words.summary(run, result, answers, answers.of(judged.made))
    explained = browser = None
    if among is not None:
        own = take(judged, np.isin(judged.rows.case, among))
        shown = take(own, _to_explain(run, data, own.prediction, own.rows, seed))
        options: dict[str, Any] = {"samples": samples, "noise_samples": outcome.report_draws}
        with suppress(NoContributionsError):
            chosen, time = data.take(shown.rows.case), shown.rows.time
            explained = run.explain(chosen, label=label, time=time, seed=seed, **options)
    if explained is not None:
        figures |= _model_figures(explained)
        content["explained"] = len(explained.ids)
    if explained is not None and cases:
        final = Decided(shown.made, shown.reasons, shown.notes)
        account = _account(run, shown.prediction, final, label, shown.rows.labels)
        rows = choose_cases(account.declined, account.wrong, cells_each(explained))
        browser = browser_data(explained, account, rows)
    write_page(path, run, browser, smallest=SMALLEST, **content)


def _model_figures(explained: Explained) -> dict[str, Any]:
    learnt = learnt_figure(explained)
    return {
        "importance": image(maps.plot_importance, explained),
        "learnt": learnt and data_url(learnt),
    }


def _to_explain(
    run: Run, data: Dataset, prediction: Prediction, rows: Rows, seed: int
) -> np.ndarray:
    """One row of each case, for as many random cases as is quick."""
    assert run.preprocessor is not None
    chosen = run.outcome.shown_rows(prediction, rows.case)
    cells = run.preprocessor.steps * len(run.preprocessor.scales)
    cells += len(data.events.case) // len(data) * resolve(run.model).takes_batches
    room = min(_MOST_EXPLAINED, max(_MOST_EXPLAINED_CELLS // cells, 1))
    return np.sort(np.random.default_rng(seed).permutation(chosen)[:room])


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


def write_explanation(
    path: str | Path,
    run: Run,
    data: Dataset,
    case_id: str | None = None,
    *,
    label: str | None = None,
    time: float | None = None,
    samples: int | None = None,
    seed: int = 0,
    by: str = "step",
) -> None:
    """Write what `uajax explain` does: one case, or without an id the importance over all.

    A case's table has a row for each "step" or each "measurement", as `by` says. Without an id,
    "value" gives what the model learnt of each input.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".html", ".png"):
        raise UajaxError("the name must end in .csv, .html or .png", path=path)
    if by not in ("step", "measurement", "value"):
        raise UajaxError(f"an explanation is by step, by measurement or by value, not by {by!r}")
    if by == "value" and case_id is not None:
        raise UajaxError("an explanation by value is over all cases; leave out --id")
    if by == "measurement" and case_id is None:
        raise UajaxError("an explanation by measurement is of one case; give its --id")
    if case_id is not None:
        data = data.take([find_case(data.ids, case_id, data.source)])
    explained = run.explain(data, label=label, time=time, samples=samples, seed=seed)
    table = explained.measurements if by == "measurement" else explained.table
    rows = explained.importance() if case_id is None else table(case_id)
    learnt = learnt_figure(explained, top=12) if by == "value" else None
    if by == "value" and learnt is None:
        raise UajaxError("has too few cases for a curve; give at least 20", path=data.source)
    if suffix == ".csv":
        rows = explained.curves() if learnt else rows
        write_csv(path, list(rows[0]), [list(row.values()) for row in rows])
    elif case_id is None and suffix == ".png":
        write_atomically(path, png(learnt or figure_of(maps.plot_importance, explained)))
    elif case_id is None:
        write_page(path, run, None, figures=_model_figures(explained), explained=len(data))
    else:
        prediction = run.predict(data, samples=samples, seed=seed)
        final = decided(run, data, prediction)
        if explained.at is not None:
            row = np.abs(run.rows(data).time - explained.at[0]).argmin()
            prediction, final = take((prediction, final), [row])
        if suffix == ".png":
            write_case_picture(path, run, explained, prediction, final, case_id, label)
        else:
            browser = browser_data(explained, _account(run, prediction, final, label), np.arange(1))
            write_page(path, run, browser, figures={})


def write_case_picture(
    path: Path,
    run: Run,
    explained: Explained,
    prediction: Prediction,
    final: Decided,
    case_id: str,
    label: str | None = None,
) -> None:
    """Draw one of the explained cases, whose own `prediction` and `final` decision these are."""
    when = "" if explained.at is None else f" at hour {explained.at[explained.index(case_id)]:g}"
    made = final.made
    account = run.outcome.account(
        prediction, made, np.full(made.shape, np.nan), run.conformal, label
    )
    title = f"Case {case_id}{when}. {account.sentences[0]}"
    draw = maps.case_figure if explained.readings is None else readings_figure
    write_atomically(path, png(draw(explained, case_id, title)))


def _account(
    run: Run,
    prediction: Prediction,
    final: Decided,
    label: str | None,
    labels: np.ndarray | None = None,
) -> Account:
    """The outcome's account of the cases, with the reason for each that was declined."""
    made, reasons, notes = final
    labels = np.full(made.shape, np.nan) if labels is None else labels
    told = run.outcome.account(prediction, made, labels, run.conformal, label)
    if made.ndim > 1:
        reasons = reasons[:, run.outcome.position(label or run.outcome.names[0])]
    sentences = [
        own + (why and f" Declined because {why}.") + (note and f" Note that {note}.")
        for own, why, note in zip(told.sentences, reasons, notes, strict=True)
    ]
    return told._replace(sentences=sentences)
