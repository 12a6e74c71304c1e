"""A run's predictions for cases that are held in pieces."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from uajax._runtime.batching import concatenate, take
from uajax.core.draws import cases_third
from uajax.data.dataset import Dataset
from uajax.data.sharded.source import Shards
from uajax.data.sharded.store import Stored
from uajax.runs.remarks import Remarks
from uajax.runs.rows import rows_first
from uajax.types import Prediction

if TYPE_CHECKING:
    from uajax.runs.run import Run


class Remarked(NamedTuple):
    """Cases that were read in pieces, their prediction, and what their measurements said."""

    cases: Dataset
    prediction: Prediction
    remarks: Remarks
    unusual: np.ndarray | None


def predict_shards(
    run: "Run", shards: Shards, *, unusual: bool = False, **options: Any
) -> Remarked:
    """All in one pass; the `unusual_names` only if asked."""

    def one(data: Dataset) -> list[Any]:
        prediction = rows_first(run.predict(data, **options), None)
        names = unusual_names(run, data) if unusual else None
        return [prediction, Remarks.of(run, data).as_lists(), names]

    cases, visits = shards.visit(one)
    predictions, remarks, names = zip(*(visit.result for visit in visits), strict=True)
    found = None if names[0] is None else np.concatenate(names)
    return Remarked(cases, joined(predictions), Remarks.joined(remarks), found)


def predict_stored(run: "Run", cases: Stored, **options: Any) -> Prediction:
    """For cases whose measurements are on disk."""

    def one(data: Dataset) -> list[Any]:
        return [run.rows(data).case, rows_first(run.predict(data, **options), None)]

    found = cases.store.each(one, cases)
    return joined([piece[1] for _, piece in found], [at[piece[0]] for at, piece in found])


def joined(parts: Sequence[Sequence[Any]], places: Sequence[np.ndarray] = ()) -> Prediction:
    """One prediction from the fields of several that have their rows first, sorted by `places`."""
    whole = concatenate([Prediction(*piece) for piece in parts])
    if places:
        whole = take(whole, np.argsort(np.concatenate(places), kind="stable"))
    logits, weights = jax.tree.map(cases_third, (whole.logits, whole.weights))
    return whole._replace(logits=logits, weights=weights)


def unusual_names(run: "Run", data: Dataset) -> np.ndarray | None:
    """For each case, the variables whose median is unlike any training case's, as one text."""
    if run.preprocessor is None:
        return None
    if (medians := run.preprocessor.unusual(run.outcome.inputs(data))) is None:
        return None
    names = np.array(list(run.preprocessor.scales))
    return np.array(["; ".join(names[~np.isnan(row)]) for row in medians])
