"""Figures as embedded pictures, and the page's template filled in."""

import base64
import hashlib
import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from jinja2.utils import htmlsafe_json_dumps
from matplotlib.figure import Figure

import uajax
from uajax._runtime.files import to_json, write_atomically
from uajax.core.contract import resolve
from uajax.report.cases import Browser
from uajax.report.style import png
from uajax.report.words import rule_text
from uajax.runs.measures.alerts import BY_STAY
from uajax.runs.outcomes.base import Outcome
from uajax.runs.run import Run
from uajax.runs.templates import OWN, describe

_ASSETS = files("uajax.report") / "assets"


def figure_of(plot: Callable[..., None], *args: Any, rows: int = 0, **options: Any) -> Figure:
    """A figure that `plot` has drawn on, tall enough for `rows` names."""
    figure = Figure(figsize=(5.6, max(3.9, 0.8 + 0.22 * rows)), layout="constrained")
    plot(figure.add_subplot(), *args, **options)
    return figure


def image(plot: Callable[..., None], *args: Any, **options: Any) -> str:
    """The same as a data URL."""
    return data_url(figure_of(plot, *args, **options))


def data_url(figure: Figure) -> str:
    """A figure as a picture that a page can hold."""
    return "data:image/png;base64," + base64.b64encode(png(figure)).decode()


def write_page(path: Path, run: Run, browser: Browser | None, **content: Any) -> None:
    """Write the page; the sections whose content is not given are left out."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    formats = {
        "number": ".3f",
        "signed": "+.3f",
        "percent": ".1%",
        "amount": run.outcome.words.amount_format,
    }
    environment.filters.update({name: _formatter(own) for name, own in formats.items()})
    environment.filters["as_json"] = lambda own: htmlsafe_json_dumps(
        vars(own), partial(to_json, indent=None)
    )
    view = "readings" if run.attends_to_readings else "tiles"
    template, css, *scripts = (
        (_ASSETS / name).read_text(encoding="utf-8")
        for name in ("page.html", "page.css", "common.js", f"{view}.js", "case.js", "browser.js")
    )
    script = "\n".join(scripts)
    page = environment.from_string(template).render(
        run=run,
        rule=rule_text(run),
        tables=_tables(run.outcome, content.get("result", {})),
        model=_model_text(run),
        words=run.outcome.words,
        per_step=resolve(run.model).per_step,
        version=uajax.__version__,
        browser=browser,
        view=view,
        css=css,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **content,
    )
    write_atomically(path, page)


def _tables(outcome: Outcome, result: dict[str, Any]) -> dict[str, list[tuple[str, str, str]]]:
    """The metrics' keys, names and meanings, by the table that they go in."""
    tables = defaultdict(list)
    for key, own in outcome.metrics.items():
        tables["minor" if own.minor else "main"].append((key, own.name, own.meaning))
    for key, own in outcome.clinical.items():
        is_level = key.startswith(("calibration", "observed"))
        tables["calibration" if is_level else "alerts"].append((key, own.name, own.meaning))
    tables["alerts"] += [(key, *words) for key, words in BY_STAY.items() if key in result]
    return dict(tables)


def _model_text(run: Run) -> str:
    if run.settings and run.settings.model != OWN:
        return f"{run.settings.model} with {run.settings.attention} attention"
    return f"the model {describe(run.model)['name']}"


def _formatter(pattern: str) -> Callable[[float], str]:
    return lambda value: "–" if math.isnan(value) else format(value, pattern)
