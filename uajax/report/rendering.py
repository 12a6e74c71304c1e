"""Figures as embedded pictures, and the page's template filled in."""

import base64
import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from importlib.resources import files
from pathlib import Path

import jinja2
from jinja2.utils import htmlsafe_json_dumps
from matplotlib.figure import Figure

import uajax
from uajax._runtime.files import to_json, write_atomically
from uajax.core.contract import resolve
from uajax.report.cases import Browser
from uajax.report.style import figure_of, png
from uajax.report.words import rule_text
from uajax.runs.measures.alerts import BY_STAY
from uajax.runs.outcomes.base import Outcome
from uajax.runs.run import Run
from uajax.runs.templates import OWN, describe


def image(plot: Callable[..., None], *args: object, rows: int = 0, **options: object) -> str:
    """`figure_of`, as a data URL."""
    return data_url(figure_of(plot, *args, rows=rows, **options))


def data_url(figure: Figure) -> str:
    """A figure as a picture that a page can hold."""
    return "data:image/png;base64," + base64.b64encode(png(figure)).decode()


def write_page(
    path: Path,
    run: Run,
    browser: Browser | None,
    result: Mapping[str, object] | None = None,
    **sections: object,
) -> None:
    """Write the page; the sections that are not given are left out."""
    loader = jinja2.FunctionLoader(_asset)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        shown=_shown,
        number=partial(_shown, pattern=".3f"),
        signed=partial(_shown, pattern="+.3f"),
        percent=partial(_shown, pattern=".1%"),
        amount=partial(_shown, pattern=run.outcome.words.amount_format),
    )
    view = "readings" if run.attends_to_readings else "tiles"
    script = "\n".join(map(_asset, ("common.js", f"{view}.js", "case.js", "browser.js")))
    page = environment.get_template("page.html").render(
        run=run,
        result=result,
        rule=rule_text(run),
        tables=_tables(run.outcome, result or {}),
        model=_model_text(run),
        words=run.outcome.words,
        per_step=resolve(run.model).per_step,
        version=uajax.__version__,
        browser=browser,
        browser_json=browser and htmlsafe_json_dumps(vars(browser), partial(to_json, indent=None)),
        view=view,
        css=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **sections,
    )
    write_atomically(path, page)


def _asset(name: str) -> str:
    return (files("uajax.report") / "assets" / name).read_text(encoding="utf-8")


def _shown(value: float, pattern: str) -> str:
    return "–" if math.isnan(value) else format(value, pattern)


def _tables(
    outcome: Outcome, result: Mapping[str, object]
) -> dict[str, list[tuple[str, str, str]]]:
    """The metrics' keys, names and meanings, by the table that they go in."""
    tables = defaultdict(list)
    for key, metric in outcome.metrics.items():
        tables["minor" if metric.minor else "main"].append((key, metric.name, metric.meaning))
    for key, metric in outcome.clinical.items():
        is_level = key.startswith(("calibration", "observed"))
        tables["calibration" if is_level else "alerts"].append((key, metric.name, metric.meaning))
    tables["alerts"] += [(key, *words) for key, words in BY_STAY.items() if key in result]
    return dict(tables)


def _model_text(run: Run) -> str:
    if run.settings and run.settings.model != OWN:
        return f"{run.settings.model} with {run.settings.attention} attention"
    return f"the model {describe(run.model)['name']}"
