"""What a time to an event adds to the report, and to `uajax explain`."""

import math
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from uajax._runtime.files import write_atomically
from uajax.data.dataset import Dataset
from uajax.errors import UajaxError
from uajax.report.follow_up_figures import (
    contrast_text,
    curves_figure,
    ratios_figure,
    visits_figure,
)
from uajax.report.rendering import data_url
from uajax.report.style import png
from uajax.runs.follow_up.curves import risk_curves
from uajax.runs.follow_up.ratios import hazard_ratios, survival_of
from uajax.runs.follow_up.tables import write_rows
from uajax.runs.follow_up.visits import follow
from uajax.runs.judged import Judged
from uajax.runs.outcomes.survival import Survival
from uajax.runs.run import Run

EXPLAINED_BY = ("ratio", "visit")


def section(run: Run, data: Dataset, judged: Judged, result: Mapping[str, Any]) -> Markup:
    """The report's tables and figures by cause; nothing for another kind of outcome."""
    if not isinstance(outcome := run.outcome, Survival):
        return Markup()
    ratios = result.get("hazard_ratios") or hazard_ratios([run], data)
    curves = risk_curves(outcome, judged, data)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["shown"] = lambda own, form: "–" if math.isnan(own) else format(own, form)
    template = (files("uajax.report") / "assets" / "follow_up.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        outcome=outcome,
        result={**result, "hazard_ratios": ratios},
        curves=curves and data_url(curves_figure(outcome, curves)),
        ratios=ratios and data_url(ratios_figure(outcome, ratios)),
        contrast_text=contrast_text,
    )
    return Markup(page)


def write_follow_up(
    path: Path,
    run: Run,
    data: Dataset,
    subject: str | None,
    *,
    by: str,
    label: str | None,
    samples: int | None,
    seed: int,
) -> None:
    """Write the hazard ratios, or one subject's visits, as a table or a picture."""
    outcome, is_table = survival_of(run, f"an explanation by {by}"), path.suffix.lower() == ".csv"
    if not is_table and path.suffix.lower() != ".png":
        raise UajaxError(f"the name of an explanation by {by} must end in .csv or .png", path=path)
    if by == "ratio":
        if subject is not None:
            raise UajaxError("hazard ratios are over all cases; leave out --id")
        if not (rows := hazard_ratios([run], data, seed)):
            raise UajaxError("has no input that varies; give more cases", path=data.source)
        figure = None if is_table else ratios_figure(outcome, rows)
    else:
        if subject is None:
            raise UajaxError("an explanation by visit is of one subject; give their --id")
        visits = follow(run, data, subject, label=label, samples=samples, seed=seed)
        rows, figure = visits.rows(), None if is_table else visits_figure(visits)
    if figure is None:
        write_rows(path, rows)
    else:
        write_atomically(path, png(figure))
