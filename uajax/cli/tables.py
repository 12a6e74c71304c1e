"""Results as plain text."""

import math
from typing import Any

from uajax.errors import printable
from uajax.inference.contract import resolve
from uajax.runs.run import Run
from uajax.runs.sweeps.results import Sweep, cell_text


def evaluation_text(run: Run, result: dict[str, Any]) -> str:
    """What `evaluate` returned."""
    steps = f", {result['n']} labelled steps" if resolve(run.model).per_step else ""
    positives = f", {result['positives']} positive" if "positives" in result else ""
    lines = [f"{result['task']}: {result['cases']} cases{steps}{positives}", ""]
    lines.append(f"{'':22}value    95% interval")
    for key, metric in run.outcome.metrics.items():
        low, high = (_show(bound, ".3f") for bound in result["intervals"][key])
        lines.append(f"{metric.name:22}{_show(result[key], '.3f'):8} {low} to {high}")
    if "ece_if_perfect" in result:
        lines.append(f"A perfectly calibrated model would show ECE {result['ece_if_perfect']:.3f}.")
    for label, own in result.get("by_label", {}).items():
        lines.append(f"{label}: AUROC {_show(own['auroc'], '.3f')}, ECE {_show(own['ece'], '.3f')}")
    decisions, pattern = result["decisions"], run.outcome.words.error_format
    lines += ["", f"{'Declining by ' + decisions['score']:24} asked  answered  error among those"]
    by_class = {f"label {label}": part for label, part in decisions["by_class"].items()}
    for name, part in {"all": decisions, **by_class}.items():
        coverage, error = _show(part["coverage"], ".1%"), _show(part["error"], pattern)
        lines.append(f"{name:24}{part['n']:6}{coverage:>10}{error:>19}")
    if "missed_positives" in decisions:
        lines.append(f"Positives answered 0: {_show(decisions['missed_positives'], '.1%')}")
    if conformal := result.get("conformal"):
        parts = ", ".join(f"label {c}: {share:.1%}" for c, share in conformal["by_class"].items())
        lines.append(
            f"Conformal sets hold the label for {conformal['coverage']:.1%} ({parts}); "
            f"mean size {conformal['mean_size']:.2f}"
        )
    return "\n".join(map(printable, lines))


def run_text(run: Run) -> str:
    """How training went, and what the decision rule did on the cases that it was fitted to."""
    assert run.history is not None
    best, rule, pattern = (
        run.history.best_epoch[0],
        run.provenance["rule"],
        run.outcome.words.error_format,
    )
    by_class = "; ".join(
        f"label {label}: {_show(part['coverage'], '.0%')}, {_show(part['error'], pattern)}"
        for label, part in rule["by_class"].items()
    )
    outcome, steps = run.outcome, " at each step" * resolve(run.model).per_step
    loss = run.history.validation_loss[best].mean()
    lines = [
        f"{run.task}: {outcome.kind}{steps}{outcome.legend and f' ({outcome.legend})'}",
        f"Kept epoch {best + 1}, with validation NLL {loss:.4f}",
        f"On {rule['n']} {rule['cases']} labels the rule answers {rule['coverage']:.0%} with error "
        f"{_show(rule['error'], pattern)}{by_class and f' ({by_class})'}",
    ]
    return "\n".join(map(printable, lines))


def sweep_text(sweep: Sweep) -> str:
    """The settings, best first."""
    ranking = sweep.ranking()
    lines = [list(ranking[0])]
    for row in ranking:
        *values, loss, std, members = row.values()
        figures = ["diverged" if math.isnan(loss) else f"{loss:.4f}", _show(std, ".4f")]
        lines.append([*(str(cell_text(v)) for v in values), *figures, ",".join(map(str, members))])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _show(value: float | None, pattern: str) -> str:
    return "-" if value is None or math.isnan(value) else format(value, pattern)
