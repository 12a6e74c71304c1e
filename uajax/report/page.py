"""Writing the report, and an explanation as a table, a picture or a page."""

import base64
import hashlib
import io
import json
import math
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

import uajax
from uajax.data.dataset import Dataset
from uajax.decisions import UNKNOWN, risk_coverage
from uajax.errors import UajaxError
from uajax.explanation.named import Explained, find_case
from uajax.files import to_json, write_atomically, write_csv
from uajax.pipeline.evaluation import METRIC_NAMES, assess
from uajax.report import curves, maps
from uajax.report.cases import browser_data, choose_cases
from uajax.report.subgroups import SMALLEST, subgroups
from uajax.run import Run
from uajax.types import Prediction

_ASSETS = files("uajax.report") / "assets"
_MOST_EXPLAINED = 5_000
NOISE_DRAWS = 2  # in the report's explanations, which take most of its time


def write_report(
    path: str | Path,
    run: Run,
    data: Dataset,
    *,
    cases: bool = True,
    samples: int | None = None,
    seed: int = 0,
) -> None:
    """Write what `uajax report` does. Without `cases` the page has no patient-level values."""
    data, labels = data.labelled()
    if not cases and len(data) < SMALLEST:
        raise UajaxError(
            f"figures on fewer than {SMALLEST} cases give their values away; give more cases, or "
            "leave out --no-cases",
            path=data.source,
        )
    prediction = run.predict(data, samples=samples, seed=seed)
    result, decisions = assess(run, data, labels, prediction, seed), run.rule(prediction)
    scores = {"confidence", run.rule.score, "epistemic", "spread"}
    scores |= {"sigma"} if np.ptp(prediction.sigma) > 1e-5 else set()
    lines = {score: risk_coverage(prediction, labels, score=score) for score in sorted(scores)}
    point = (result["decisions"]["coverage"], result["decisions"]["error"])
    groups = subgroups(data, prediction.mean, decisions, seed=seed)
    cohort = np.sort(np.random.default_rng(seed).permutation(len(data))[:_MOST_EXPLAINED])
    explained = run.explain(
        data.take(cohort), samples=samples, seed=seed, noise_samples=NOISE_DRAWS
    )
    figures = {
        "reliability": _image(curves.plot_reliability, prediction.mean, labels),
        "risk": _image(curves.plot_risk_coverage, lines, point=point),
        "declining": _image(curves.plot_declining, lines),
        "subgroups": groups and _image(curves.plot_subgroups, groups, rows=len(groups)),
        "importance": _image(maps.plot_importance, explained),
        "loss": run.history and _image(curves.plot_training, run.history),
        "sigma": run.history and _image(curves.plot_training, run.history, sigma=True),
    }
    browser = None
    if cases:
        decisions, labels = decisions[cohort], labels[cohort]
        shown = prediction._replace(mean=prediction.mean[cohort], std=prediction.std[cohort])
        rows = choose_cases(decisions, labels, explained.values[0].size)
        browser = browser_data(explained, shown, decisions, labels, rows)
    content = {"result": result, "figures": figures, "groups": groups, "explained": len(cohort)}
    _write_page(Path(path), run, browser, metric_names=METRIC_NAMES, smallest=SMALLEST, **content)


def write_explanation(
    path: str | Path,
    run: Run,
    data: Dataset,
    case_id: str | None = None,
    *,
    samples: int | None = None,
    seed: int = 0,
) -> None:
    """Write what `uajax explain` does: one case, or without an id the importance over all."""
    path = Path(path)
    kind = path.suffix.lower()
    if kind not in (".csv", ".html", ".png"):
        raise UajaxError("the name must end in .csv, .html or .png", path=path)
    if case_id is not None:
        data = data.take([find_case(data.ids, case_id, data.source)])
    explained = run.explain(data, samples=samples, seed=seed)
    if kind == ".csv":
        rows = explained.importance() if case_id is None else explained.table(case_id)
        write_csv(path, list(rows[0]), [list(row.values()) for row in rows])
    elif case_id is None and kind == ".png":
        write_atomically(path, _png(_figure(maps.plot_importance, explained)))
    elif case_id is None:
        figures = {"importance": _image(maps.plot_importance, explained)}
        _write_page(path, run, None, figures=figures, explained=len(data))
    else:
        prediction = run.predict(data, samples=samples, seed=seed)
        if kind == ".png":
            write_case_picture(path, run, explained, prediction, case_id)
        else:
            browser = browser_data(explained, prediction, run.rule(prediction), None, np.arange(1))
            _write_page(path, run, browser, figures={})


def write_case_picture(
    path: Path, run: Run, explained: Explained, prediction: Prediction, case_id: str
) -> None:
    """Draw one of the cases that `explained` and `prediction` both cover."""
    n = explained.index(case_id)
    decision = run.rule(prediction)[n]
    answer = "I don't know" if decision == UNKNOWN else decision
    title = (
        f"Case {case_id}: probability of {run.task} {prediction.mean[n]:.2f} "
        f"± {prediction.std[n]:.2f}; answer: {answer}"
    )
    write_atomically(path, _png(maps.case_figure(explained, case_id, title)))


def _figure(plot: Callable[..., None], *args: Any, rows: int = 0, **options: Any) -> Figure:
    figure = Figure(figsize=(5.6, max(3.9, 0.8 + 0.22 * rows)), layout="constrained")
    plot(figure.add_subplot(), *args, **options)
    return figure


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150)
    return buffer.getvalue()


def _image(plot: Callable[..., None], *args: Any, **options: Any) -> str:
    raw = _png(_figure(plot, *args, **options))
    return "data:image/png;base64," + base64.b64encode(raw).decode()


def _write_page(path: Path, run: Run, browser: dict[str, Any] | None, **content: Any) -> None:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(number=_formatter("{:.3f}"), percent=_formatter("{:.1%}"))
    template, script, css = (
        (_ASSETS / name).read_text(encoding="utf-8")
        for name in ("page.html", "browser.js", "page.css")
    )
    page = environment.from_string(template).render(
        run=run,
        version=uajax.__version__,
        browser=browser and json.loads(to_json(browser)),
        css=css,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **content,
    )
    write_atomically(path, page)


def _formatter(pattern: str) -> Callable[[float], str]:
    return lambda value: "–" if math.isnan(value) else pattern.format(value)
