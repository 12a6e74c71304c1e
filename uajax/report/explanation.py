"""Writing what `uajax explain` does: a table, a text, a picture or a page.

Matplotlib and the page are imported only where they are used, since a table needs neither.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

from uajax._runtime.batching import take
from uajax._runtime.files import write_atomically
from uajax.data.dataset import Dataset
from uajax.errors import UajaxError, printable
from uajax.report.cases import Browser
from uajax.report.explaining import Explanations, account_of
from uajax.runs import learnt
from uajax.runs.explained import Explained, find_case
from uajax.runs.extremes import find_extremes
from uajax.runs.follow_up.ratios import hazard_ratios, survival_of
from uajax.runs.follow_up.tables import write_rows
from uajax.runs.follow_up.visits import follow
from uajax.runs.judged import Decided
from uajax.runs.outcomes.base import Account
from uajax.runs.run import Run
from uajax.types import Prediction

_MOST_DRAWN = 15  # inputs, shared among the classes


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

    A table has a row for each "group", "step" or "measurement", as `by` says. Without an id,
    "value" gives what the model learnt of each input. For a time to event, "ratio" gives the hazard
    ratios, and "visit" how the risk of the subject with this id moved from landmark to landmark.
    """
    path = Path(path)
    _check(path, run, case_id, by)
    explain = partial(run.explain, time=time, samples=samples, seed=seed)
    predict = partial(run.predict, samples=samples, seed=seed)
    if by == "ratio":
        _write_ratios(path, run, data, seed)
    elif by == "value":
        parts = [explain(data, label=name) for name in _curve_labels(run, label)]
        rows = _explained_rows(run, data, predict(data), parts[0])
        stated = (account_of(run, *rows, name).order for name in _curve_labels(run, label))
        parts = [replace(part, stated=risks) for part, risks in zip(parts, stated, strict=True)]
        _write_curves(path, run, parts, data.source)
    elif case_id is None and _is(path, ".csv"):
        rank = partial(run.importance, label=label, time=time, samples=samples, seed=seed)
        write_rows(path, rank(data, "group" if by == "group" else "input"))
    elif case_id is None:
        _write_importance(path, run, explain(data, label=label))
    elif by == "visit":
        visits = follow(run, data, case_id, label=label, samples=samples, seed=seed)
        if _is(path, ".csv"):
            write_rows(path, visits.rows())
        else:
            from uajax.report import follow_up, style

            style.write_png(path, follow_up.visits_figure(visits))
    else:
        data = data.take([find_case(data.ids, case_id, data.source)])
        explained = explain(data, label=label)
        if _is(path, ".csv"):
            tables = {"group": explained.groups, "measurement": explained.measurements}
            write_rows(path, tables.get(by, explained.table)(case_id))
        else:
            rows = _explained_rows(run, data, predict(data), explained)
            _write_case(path, run, explained, account_of(run, *rows, label))


def _is(path: Path, *suffixes: str) -> bool:
    return path.suffix.lower() in suffixes


def _check(path: Path, run: Run, case_id: str | None, by: str) -> None:
    if by in ("ratio", "visit"):
        survival_of(run, f"an explanation by {by}")
        if not _is(path, ".csv", ".png"):
            message = f"the name of an explanation by {by} must end in .csv or .png"
            raise UajaxError(message, path=path)
    elif not _is(path, ".csv", ".html", ".png", ".txt"):
        raise UajaxError("the name must end in .csv, .html, .png or .txt", path=path)
    elif by not in ("group", "step", "measurement", "value"):
        raise UajaxError(f"by is {by!r}; choose group, step, measurement, value, ratio or visit")
    if by == "ratio" and case_id is not None:
        raise UajaxError("hazard ratios are over all cases; leave out --id")
    if by == "value" and case_id is not None:
        raise UajaxError("an explanation by value is over all cases; leave out --id")
    if by == "visit" and case_id is None:
        raise UajaxError("an explanation by visit is of one subject; give their --id")
    if (by == "measurement" or _is(path, ".txt")) and case_id is None:
        raise UajaxError("an explanation by measurement or in words is of one case; give its --id")


def _curve_labels(run: Run, label: str | None) -> tuple[str | None, ...]:
    return (label,) if label else run.outcome.curve_labels


def _explained_rows(
    run: Run, data: Dataset, prediction: Prediction, explained: Explained
) -> tuple[Prediction, Decided]:
    """The prediction and the decision of each case, at the time at which it is explained."""
    final = run.decide(data, prediction)
    if explained.at is None:
        return prediction, final
    case, time, _ = run.rows(data)
    return take((prediction._replace(logits=None, weights=None), final), time == explained.at[case])


def _write_ratios(path: Path, run: Run, data: Dataset, seed: int) -> None:
    if not (rows := hazard_ratios([run], data, seed)):
        raise UajaxError("has no input that varies; give more cases", path=data.source)
    if _is(path, ".csv"):
        write_rows(path, rows)
    else:
        from uajax.report import follow_up, style

        style.write_png(path, follow_up.ratios_figure(survival_of(run, "a ratio"), rows))


def _write_importance(path: Path, run: Run, explained: Explained) -> None:
    if _is(path, ".png"):
        from uajax.report import style
        from uajax.report.learnt import plot_importance

        style.write_png(path, style.figure_of(plot_importance, explained))
    else:
        _write_model_page(path, run, [explained])


def _write_curves(path: Path, run: Run, parts: list[Explained], source: str) -> None:
    most = max(_MOST_DRAWN // len(parts), 1)
    if not (points := learnt.curves(parts, None if _is(path, ".csv") else most)):
        fewest = 2 * learnt.FEWEST_CASES
        raise UajaxError(f"has too few cases for a curve; give at least {fewest}", path=source)
    if _is(path, ".csv"):
        write_rows(path, (point._asdict() for point in points))
    elif _is(path, ".png"):
        from uajax.report import style
        from uajax.report.learnt import learnt_figure, notable_curves

        style.write_png(path, learnt_figure(notable_curves(points, parts)))
    else:
        _write_model_page(path, run, parts, most)


def _write_model_page(
    path: Path, run: Run, parts: list[Explained], most: int | None = None
) -> None:
    from uajax.report.page import learnt_section
    from uajax.report.rendering import write_page

    section = learnt_section(Explanations(parts, parts, find_extremes(parts)), most)
    write_page(path, run, None, learnt=section)


def _write_case(path: Path, run: Run, explained: Explained, account: Account) -> None:
    case_id, answer = explained.ids[0], account.sentences[0]
    title = f"Case {case_id}{explained.at_text(0)}"
    steps, notes = explained.path(case_id, account.order[0]), explained.notes(case_id)
    if _is(path, ".html"):
        from uajax.report.rendering import write_page

        (browser := Browser()).add(explained, account)
        write_page(path, run, browser)
    elif _is(path, ".png"):
        from uajax.report import case_figures, style

        style.write_png(path, case_figures.case_figure(explained, title, steps, answer, notes))
    else:
        width = max(len(figure) for _, figure in steps)
        lines = [f"{figure:>{width}}  {words}" for words, figure in steps]
        lines = [title, "", *lines, "", answer, *notes]
        write_atomically(path, "".join(f"{printable(line)}\n" for line in lines))
