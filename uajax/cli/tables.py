"""Results as plain text."""

import math
from typing import Any

from uajax.pipeline.evaluation import METRIC_NAMES
from uajax.run import Run


def evaluation_text(result: dict[str, Any]) -> str:
    """What `evaluate` returned."""
    lines = [f"{result['task']}: {result['n']} cases, {result['positives']} positive", ""]
    lines.append(f"{'':22}value  95% interval")
    for key, name in METRIC_NAMES.items():
        low, high = (_show(bound, ".3f") for bound in result["intervals"][key])
        lines.append(f"{name:22}{_show(result[key], '.3f'):7}{low} to {high}")
    lines += [f"A perfectly calibrated model would show ECE {result['ece_if_perfect']:.3f}.", ""]
    decisions = result["decisions"]
    lines.append(f"{'Declining by ' + decisions['score']:24} cases  answered  wrong among those")
    by_class = {f"label {label}": part for label, part in decisions["by_class"].items()}
    for name, part in {"all": decisions, **by_class}.items():
        coverage, error = _show(part["coverage"], ".1%"), _show(part["error"], ".1%")
        lines.append(f"{name:24}{part['n']:6}{coverage:>10}{error:>19}")
    lines.append(f"Positives answered 0: {_show(decisions['missed_positives'], '.1%')}")
    if conformal := result.get("conformal"):
        parts = ", ".join(f"label {c}: {share:.1%}" for c, share in conformal["by_class"].items())
        lines.append(
            f"Conformal sets hold the label for {conformal['coverage']:.1%} ({parts}); "
            f"mean size {conformal['mean_size']:.2f}"
        )
    return "\n".join(lines)


def run_text(run: Run) -> str:
    """How training went, and what the decision rule did on the cases that it was fitted to."""
    assert run.history is not None
    best = run.history.best_epoch[0]
    rule = run.provenance["rule"]
    by_class = "; ".join(
        f"label {label}: {_show(part['coverage'], '.0%')}, {_show(part['error'], '.1%')}"
        for label, part in rule["by_class"].items()
    )
    return (
        f"Kept epoch {best + 1}, with validation NLL {run.history.criterion[best, 0]:.4f}\n"
        f"On {rule['n']} {rule['cases']} cases the rule answers {rule['coverage']:.0%} with error "
        f"{_show(rule['error'], '.1%')} ({by_class})"
    )


def _show(value: float | None, pattern: str) -> str:
    return "-" if value is None or math.isnan(value) else format(value, pattern)
