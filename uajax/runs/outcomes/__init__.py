"""The kinds of outcome: each one's labels, calibration, metrics, table and words, in one file.

This file imports none of them, since `uajax --help` reads it.
"""

# By the names that settings use, in the form of `pkgutil.resolve_name`.
OUTCOMES = {
    "binary": "uajax.runs.outcomes.binary:Binary",
    "multiclass": "uajax.runs.outcomes.multiclass:Multiclass",
    "multilabel": "uajax.runs.outcomes.multilabel:Multilabel",
    "regression": "uajax.runs.outcomes.regression:Regression",
    "survival": "uajax.runs.outcomes.survival:Survival",
}
