"""Exact contributions with intervals: as arrays, and with the names and units of a dataset."""

from uajax.explanation.named import Explained
from uajax.explanation.terms import Explanation, Term, explain

__all__ = ["Explained", "Explanation", "Term", "explain"]
