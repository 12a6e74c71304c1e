"""Writing what `uajax explain` does: a table, a text, a picture or a page."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from uajax._runtime.batching import take
from uajax._runtime.files import write_atomically, write_csv
from uajax.data.dataset import Dataset
from uajax.errors import UajaxError, printable
from uajax.report import follow_up, maps, readings, style
from uajax.report.cases import Browser
from uajax.report.explaining import account_of
from uajax.report.learnt import learnt_figure, notable_curves
from uajax.report.page import model_content
from uajax.report.rendering import figure_of, write_page
from uajax.runs import learnt
from uajax.runs.explained import Explained, find_case
from uajax.runs.outcomes.base import Account
from uajax.runs.run import Run

_MOST_DRAWN = 15  # inputs, shared among the classes
_LINE = 0.19  # the height of a line of a picture's text, in inches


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
    if by in follow_up.EXPLAINED_BY:
        choices: dict[str, Any] = {"by": by, "label": label, "samples": samples, "seed": seed}
        follow_up.write_follow_up(path, run, data, case_id, **choices)
        return
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".html", ".png", ".txt"):
        raise UajaxError("the name must end in .csv, .html, .png or .txt", path=path)
    if by not in ("group", "step", "measurement", "value"):
        raise UajaxError(f"by is {by!r}; choose group, step, measurement, value, ratio or visit")
    if by == "value" and case_id is not None:
        raise UajaxError("an explanation by value is over all cases; leave out --id")
    if (by == "measurement" or suffix == ".txt") and case_id is None:
        raise UajaxError("an explanation by measurement or in words is of one case; give its --id")
    options: dict[str, Any] = {"time": time, "samples": samples, "seed": seed}
    if by == "value":
        labels = [label] if label else run.outcome.curve_labels
        parts = [run.explain(data, label=own, **options) for own in labels]
        _write_curves(path, run, parts, data.source)
    elif case_id is None and suffix == ".csv":
        by = "group" if by == "group" else "input"
        _write_rows(path, run.importance(data, by, label=label, **options))
    elif case_id is None:
        _write_importance(path, run, run.explain(data, label=label, **options))
    else:
        data = data.take([find_case(data.ids, case_id, data.source)])
        explained = run.explain(data, label=label, **options)
        if suffix == ".csv":
            tables = {"group": explained.groups, "measurement": explained.measurements}
            _write_rows(path, tables.get(by, explained.table)(case_id))
            return
        prediction = run.predict(data, samples=samples, seed=seed)
        final = run.decide(data, prediction)
        if explained.at is not None:
            row = np.abs(run.rows(data).time - explained.at[0]).argmin()
            prediction, final = take((prediction, final), [row])
        _write_case(path, run, explained, account_of(run, prediction, final, label))


def _write_rows(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    write_csv(path, list(rows[0]), [list(row.values()) for row in rows])


def _write_importance(path: Path, run: Run, explained: Explained) -> None:
    if path.suffix.lower() == ".png":
        write_atomically(path, style.png(figure_of(maps.plot_importance, explained)))
    else:
        write_page(path, run, None, **model_content([explained], [explained]))


def _write_curves(path: Path, run: Run, parts: list[Explained], source: str) -> None:
    most = None if path.suffix.lower() == ".csv" else max(_MOST_DRAWN // len(parts), 1)
    if not (rows := learnt.curves(parts, most)):
        fewest = 2 * learnt.FEWEST_CASES
        raise UajaxError(f"has too few cases for a curve; give at least {fewest}", path=source)
    if most is None:
        _write_rows(path, rows)
    elif path.suffix.lower() == ".png":
        write_atomically(path, style.png(learnt_figure(notable_curves(rows, parts))))
    else:
        write_page(path, run, None, **model_content(parts, parts, most))


def _write_case(path: Path, run: Run, explained: Explained, account: Account) -> None:
    if path.suffix.lower() == ".html":
        (browser := Browser()).add(explained, account)
        write_page(path, run, browser, figures={})
        return
    case_id = explained.ids[0]
    title = f"Case {case_id}" + (
        "" if explained.at is None else f" at {explained.when(explained.at[0])}"
    )
    steps, notes = explained.path(case_id, account.order[0]), explained.notes(case_id)
    if path.suffix.lower() == ".png":
        figure = _case_figure(explained, title, steps, account.sentences[0], notes)
        write_atomically(path, style.png(figure))
        return
    width = max(len(figure) for _, figure in steps)
    lines = [f"{figure:>{width}}  {words}" for words, figure in steps]
    lines = [title, "", *lines, "", account.sentences[0], *notes]
    write_atomically(path, "".join(f"{printable(line)}\n" for line in lines))


def _case_figure(
    explained: Explained, title: str, steps: list[tuple[str, str]], answer: str, notes: list[str]
) -> Figure:
    """The path in words, above the record."""
    ending = textwrap.wrap(style.shorten(answer, 400), 115)
    lines = [(style.shorten(words, 135), figure, "normal") for words, figure in steps]
    lines += [(line, "", "bold") for line in ending]
    heights = [_LINE * (len(lines) + 2), 6.6]
    figure = Figure(figsize=(10, sum(heights)), layout="constrained")
    above, below = figure.subfigures(2, squeeze=False, height_ratios=heights).flat
    top = 1 - _LINE / heights[0]
    above.text(0.01, top, style.shorten(title, 100), fontsize=12, parse_math=False)
    for place, (words, amount, weight) in enumerate(lines, start=1):
        y = top - (place + 0.3) * _LINE / heights[0]
        above.text(0.06, y, amount, ha="right", fontsize=9, weight="bold")
        above.text(0.07, y, words, fontsize=9, weight=weight, parse_math=False)
    (maps if explained.readings is None else readings).draw_case(below, explained, explained.ids[0])
    text = textwrap.fill(style.shorten(" ".join(notes), 600), 160)
    below.supxlabel(text, fontsize=8, color=style.GREY, parse_math=False)
    return figure
