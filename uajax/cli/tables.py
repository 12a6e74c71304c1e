"""Results as plain text."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from uajax.core.contract import resolve
from uajax.errors import printable
from uajax.runs.folder import SUBJECTS
from uajax.runs.judged import Decided
from uajax.runs.measures.alerts import BY_STAY
from uajax.runs.run import Run
from uajax.studies.sweeps import Sweep, cell_text

_MOST_REASONS = 6
_BY_CAUSE = {
    "concordance": "concordance",
    "auroc": "AUROC",
    "brier": "Brier score",
    "observed_expected": "observed / expected",
}


def evaluation_text(run: Run, result: dict[str, Any]) -> str:
    """What `evaluate` returned."""
    steps = f", {result['n']} labelled steps" if resolve(run.model).per_step else ""
    positives = f", {result['positives']} positive" if "positives" in result else ""
    name = run.outcome.name if "horizon" in result else result["task"]
    lines = [
        f"{name}: {result['cases']} cases{steps}{positives}",
        "",
    ]
    lines.append(f"{'':22}value    95% interval")
    lines += [_figure(metric.name, result, key) for key, metric in run.outcome.metrics.items()]
    if "ece_if_perfect" in result:
        lines.append(f"A perfectly calibrated model would show ECE {result['ece_if_perfect']:.3f}.")
    if "threshold" in result:
        lines += ["", f"With an alert at a risk of {result['threshold']:.3g}"]
        names = {key: metric.name for key, metric in run.outcome.clinical.items()}
        names |= {key: name for key, (name, _) in BY_STAY.items()}
        lines += [_figure(name, result, key) for key, name in names.items() if key in result]
    for peer, figures in result.get("baselines", {}).items():
        lines += ["", f"{peer:22}value    95% interval      uajax less this"]
        for key in figures["intervals"]:
            line = _figure(run.outcome.metrics[key].name, figures, key)
            lines.append(f"{line:49}{_figure('', figures['difference'], key, '+.3f').strip()}")
    lines += _causes_lines(result)
    for label, figures in result.get("by_label", {}).items():
        lines.append(
            f"{label}: AUROC {_show(figures['auroc'], '.3f')}, ECE {_show(figures['ece'], '.3f')}"
        )
    decisions, pattern = result["decisions"], run.outcome.words.error_format
    lines += ["", *([] if "folds" in result else _threshold_lines(run))]  # each fold has its own
    lines.append(f"{'Declining by ' + decisions['score']:24} asked  answered  error among those")
    by_class = {f"label {label}": part for label, part in decisions["by_class"].items()}
    for name, part in {"all": decisions, **by_class}.items():
        coverage, error = _show(part["coverage"], ".1%"), _show(part["error"], pattern)
        lines.append(f"{name:24}{part['n']:6}{coverage:>10}{error:>19}")
    if "missed_positives" in decisions:
        lines.append(f"Positives answered 0: {_show(decisions['missed_positives'], '.1%')}")
    lines += _reason_lines(decisions["reasons"])
    if result["training_overlap"] is None:
        lines.append(f"The run has no {SUBJECTS}, so these may be cases that it was trained on")
    if conformal := result.get("conformal"):
        parts = ", ".join(f"label {c}: {share:.1%}" for c, share in conformal["by_class"].items())
        lines.append(
            f"Conformal sets hold the label for {conformal['coverage']:.1%}"
            f"{parts and f' ({parts})'}; "
            f"mean size {conformal['mean_size']:.2f}"
        )
    return "\n".join(map(printable, lines))


def answers_text(run: Run, final: Decided) -> str:
    """The threshold, and how many rows of `predict` have each reason and each note."""
    reasons, notes = (Counter(filter(None, texts.ravel().tolist())) for texts in final[1:])
    lines = [*_threshold_lines(run), *_reason_lines(dict(reasons.most_common()))]
    lines += [f"For {count}, {note}" for note, count in notes.items()]
    return "\n".join(map(printable, lines))


def _threshold_lines(run: Run) -> list[str]:
    points = run.rule.turning_points
    return [run.outcome.threshold_text(points)] if len(points) else []


def _reason_lines(counts: Mapping[str, int]) -> list[str]:
    lines = [f"Declined {count} because {reason}" for reason, count in counts.items()]
    rest = sum([*counts.values()][_MOST_REASONS:])
    return lines[:_MOST_REASONS] + [f"Declined {rest} for other reasons"] * bool(rest)


def _causes_lines(result: dict[str, Any]) -> list[str]:
    """A time to an event's figures for each cause, landmark and horizon, if it has several."""
    cells = [
        (name, cell)
        for name, of_cause in result.get("causes", {}).items()
        for cell in of_cause["table"]
    ]
    if len(cells) < 2:
        return []
    rows = [["cause", "landmark", "horizon", "cases", "events", *_BY_CAUSE.values()]]
    for cause, cell in cells:
        place = [cause, cell["landmark"], f"{cell['horizon']:g}", cell["n"], cell["positives"]]
        ends = ([_show(end, ".2f") for end in cell["intervals"][key]] for key in _BY_CAUSE)
        values = (_show(cell[key], ".3f") for key in _BY_CAUSE)
        figures = (f"{v} ({low}, {high})" for v, (low, high) in zip(values, ends, strict=True))
        rows.append([*map(str, place), *figures])
    unit = result["unit"] and f"; times are in {result['unit']}"
    return ["", f"By cause, with 95% intervals{unit}", *_aligned(rows)]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _figure(name: str, result: dict[str, Any], key: str, pattern: str = ".3f") -> str:
    low, high = (_show(bound, pattern) for bound in result["intervals"][key])
    return f"{name:22}{_show(result[key], pattern):8} {low} to {high}"


def run_text(run: Run) -> str:
    """How training went, and what the decision rule did on the cases that it was fitted to."""
    assert run.history is not None
    outcome, steps = run.outcome, " at each step" * resolve(run.model).per_step
    loss = run.history.validation_loss[best := run.history.best_epoch[0]].mean()
    is_solved = resolve(run.model).closed_form_fit and not resolve(run.model).needs_steps
    how = "Fitted in closed form" if is_solved else f"Kept epoch {best + 1}"
    lines = [
        f"{run.task}: {outcome.kind}{steps}{outcome.legend and f' ({outcome.legend})'}",
        f"{how}, with validation NLL {loss:.4f}",
        *_threshold_lines(run),
        _rule_text(run),
    ]
    return "\n".join(map(printable, lines))


def recalibration_text(run: Run) -> str:
    """The line that was fitted, and what the new rule did on the same cases."""
    about = run.provenance["recalibration"]
    slope, shift = (np.round(about[name], 3).tolist() for name in ("slope", "shift"))
    if not run.outcome.names and np.ndim(slope):  # the rest is of a real outcome's scale
        slope, shift = slope[0], shift[0]
    scale = run.outcome.words.scale
    line = f"On {about['cases']} cases the {scale} is multiplied by {slope} and shifted by {shift}"
    return "\n".join(map(printable, [line, *_threshold_lines(run), _rule_text(run)]))


def _rule_text(run: Run) -> str:
    rule, pattern = run.provenance["rule"], run.outcome.words.error_format
    start = f"On {rule['n']} {rule['cases']} labels"
    if "alert_rate" in rule:
        return (
            f"{start} an alert is raised for {rule['alert_rate']:.1%}, and finds "
            f"{rule['sensitivity']:.1%} of the positives"
        )
    by_class = "; ".join(
        f"label {label}: {_show(part['coverage'], '.0%')}, {_show(part['error'], pattern)}"
        for label, part in rule["by_class"].items()
    )
    return (
        f"{start} the rule answers {rule['coverage']:.0%} with error "
        f"{_show(rule['error'], pattern)}{by_class and f' ({by_class})'}"
    )


def sweep_text(sweep: Sweep) -> str:
    """The settings, best first."""
    ranking = sweep.ranking()
    figures = [name for name in ranking[0] if name not in (*sweep.names, "members")]
    names = [name for name in ranking[0] if name in sweep.names]
    lines = [[*names, *figures, "members"]]
    for row in ranking:
        shown = [_show(row[name], ".4f") for name in figures]
        shown[0] = "diverged" if math.isnan(row["validation_loss"]) else shown[0]
        values = [str(cell_text(row[name])) for name in names]
        lines.append([*values, *shown, ",".join(map(str, row["members"]))])
    return "\n".join(_aligned(lines))


def _show(value: float | None, pattern: str) -> str:
    return "-" if value is None or math.isnan(value) else format(value, pattern)
