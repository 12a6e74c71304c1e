"""The HTML report, and each of its figures as a function that draws on matplotlib axes."""

from uajax.report.curves import (
    plot_decision_curve,
    plot_declining,
    plot_intervals,
    plot_reliability,
    plot_risk_coverage,
    plot_subgroups,
    plot_training,
)
from uajax.report.explanation import write_explanation
from uajax.report.learnt import plot_learnt
from uajax.report.maps import plot_attention, plot_contributions, plot_importance, plot_totals
from uajax.report.page import write_report
from uajax.report.readings import plot_readings
from uajax.report.subgroups import subgroups

__all__ = [
    "plot_attention",
    "plot_contributions",
    "plot_decision_curve",
    "plot_declining",
    "plot_importance",
    "plot_intervals",
    "plot_learnt",
    "plot_readings",
    "plot_reliability",
    "plot_risk_coverage",
    "plot_subgroups",
    "plot_totals",
    "plot_training",
    "subgroups",
    "write_explanation",
    "write_report",
]
