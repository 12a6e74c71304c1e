"""Writing the report, and an explanation as a table, a picture or a page."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from uajax._runtime.batching import take
from uajax._runtime.files import write_atomically, write_csv
from uajax.data.dataset import Dataset
from uajax.decisions import risk_coverage
from uajax.errors import UajaxError
from uajax.inference.contract import resolve
from uajax.inference.explanation import NoContributionsError
from uajax.report import curves, maps
from uajax.report.cases import browser_data, cells_each, choose_cases
from uajax.report.readings import readings_figure
from uajax.report.rendering import figure_of, image, write_page
from uajax.report.style import png
from uajax.report.subgroups import SMALLEST, subgroups
from uajax.runs.evaluation import assess, labelled_rows, predict_labelled
from uajax.runs.explained import Explained, find_case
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
    outcome, (prediction, rows), history = run.outcome, labelled_rows(whole, rows), run.history
    result = assess(run, data, prediction, rows, seed)
    groups = subgroups(run, data, whole, seed=seed) if has_names else None
    name = outcome.metrics[outcome.headline[0]].name
    has_sigma = history is not None and np.nansum(history.sigma_mean) > 0
    figures = {
        **_quality_figures(run, outcome.answers(prediction, rows.labels), result["decisions"]),
        "subgroups": groups and image(curves.plot_subgroups, groups, name=name, rows=len(groups)),
        "loss": history and image(curves.plot_training, history),
        "sigma": has_sigma and image(curves.plot_training, history, sigma=True),
    }
    content = {"result": result, "figures": figures, "groups": groups, "smallest": SMALLEST}
    browser = None
    with suppress(NoContributionsError):
        if has_names:
            shown, own = take((prediction, rows), _to_explain(run, data, prediction, rows, seed))
            options: dict[str, Any] = {"samples": samples, "noise_samples": outcome.report_draws}
            explained = run.explain(
                data.take(own.case), label=label, time=own.time, seed=seed, **options
            )
            figures["importance"] = image(maps.plot_importance, explained)
            content["explained"] = len(explained.ids)
        if has_names and cases:
            account = outcome.account(shown, run.rule(shown), own.labels, run.conformal, label)
            chosen = choose_cases(account.declined, account.wrong, cells_each(explained))
            browser = browser_data(explained, account, chosen)
    write_page(Path(path), run, browser, **content)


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


def _quality_figures(run: Run, answers: Answers, achieved: dict[str, Any]) -> dict[str, str]:
    prediction, y = answers.prediction, answers.labels
    scores = {"confidence", run.rule.score, "epistemic", "spread"}
    scores |= {"sigma"} if np.ptp(prediction.sigma) > 1e-5 else set()
    lines = {score: risk_coverage(prediction, y, score=score) for score in sorted(scores)}
    point = achieved["coverage"], achieved["error"]
    ends = run.outcome.intervals(prediction, run.conformal)
    figures = {"risk": image(curves.plot_risk_coverage, lines, point=point, real=ends is not None)}
    if ends is not None:
        return {**figures, "reliability": image(curves.plot_intervals, prediction.mean, ends, y)}
    figures["declining"] = image(curves.plot_declining, lines)
    return {**figures, "reliability": image(curves.plot_reliability, prediction.mean, y)}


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

    A case's table has a row for each "step" or each "measurement", as `by` says.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".html", ".png"):
        raise UajaxError("the name must end in .csv, .html or .png", path=path)
    if by not in ("step", "measurement"):
        raise UajaxError(f"an explanation is by step or by measurement, not by {by!r}")
    if by == "measurement" and case_id is None:
        raise UajaxError("an explanation by measurement is of one case; give its --id")
    if case_id is not None:
        data = data.take([find_case(data.ids, case_id, data.source)])
    explained = run.explain(data, label=label, time=time, samples=samples, seed=seed)
    table = explained.measurements if by == "measurement" else explained.table
    rows = explained.importance() if case_id is None else table(case_id)
    if suffix == ".csv":
        write_csv(path, list(rows[0]), [list(row.values()) for row in rows])
    elif case_id is None and suffix == ".png":
        write_atomically(path, png(figure_of(maps.plot_importance, explained)))
    elif case_id is None:
        figures = {"importance": image(maps.plot_importance, explained)}
        write_page(path, run, None, figures=figures, explained=len(data))
    else:
        prediction = run.predict(data, samples=samples, seed=seed)
        if explained.at is not None:
            prediction = take(prediction, [np.abs(run.rows(data).time - explained.at[0]).argmin()])
        if suffix == ".png":
            write_case_picture(path, run, explained, prediction, case_id, label)
        else:
            browser = browser_data(explained, _account(run, prediction, label), np.arange(1))
            write_page(path, run, browser, figures={})


def write_case_picture(
    path: Path,
    run: Run,
    explained: Explained,
    prediction: Prediction,
    case_id: str,
    label: str | None = None,
) -> None:
    """Draw one of the explained cases, whose own `prediction` this is."""
    when = "" if explained.at is None else f" at hour {explained.at[explained.index(case_id)]:g}"
    title = f"Case {case_id}{when}, {run.task}. {_account(run, prediction, label).sentences[0]}"
    draw = maps.case_figure if explained.readings is None else readings_figure
    write_atomically(path, png(draw(explained, case_id, title)))


def _account(run: Run, prediction: Prediction, label: str | None) -> Account:
    made = run.rule(prediction)
    return run.outcome.account(prediction, made, np.full(made.shape, np.nan), run.conformal, label)
