"""Explaining every case of a report, a part at a time, so that any number fits in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from uajax._runtime.batching import take
from uajax.data.dataset import Dataset
from uajax.report.cases import Browser
from uajax.runs.explained import Explained
from uajax.runs.judged import Decided
from uajax.runs.outcomes.base import Account
from uajax.runs.run import Run
from uajax.types import Prediction

MOST_MARKS = 5_000_000  # of the whole records in a page; 4,000 stays in an ICU have half as many
_MARKS_AT_ONCE = 8_000_000


class Predicted(NamedTuple):
    """Cases with their prediction, and what a command calls the run that made it."""

    run: Run
    data: Dataset
    prediction: Prediction
    folder: str = "RUN"


class Explanations(NamedTuple):
    """The cases whose whole records fit a page, the same for its curves, and all cases' browser."""

    whole: list[Explained]
    for_curves: list[Explained]
    browser: Browser | None


def explain_all(
    parts: Sequence[Predicted], *, cases: bool, label: str | None, seed: int, samples: int | None
) -> Explanations:
    """Past `MOST_MARKS` a random share of the cases keep their records, and the others their main
    reasons. Without `cases` only that share is explained."""
    found = Explanations([], [], Browser() if cases else None)
    share = MOST_MARKS / sum(len(part.data) * _marks_each(part)[0] for part in parts)
    for part in parts:
        run, data, prediction, folder = part
        run = _grouped_as(run, parts[0].run)
        rows, outcome = run.rows(data), run.outcome
        shown = outcome.shown_rows(prediction, rows.case)
        everything = (prediction._replace(logits=None, weights=None), rows)
        final = run.decide(data, prediction)
        command = ["uajax", "explain", folder, "DATA", *([f"--label={label}"] if label else [])]
        curves_label = label or outcome.curve_labels[0]
        for chosen, is_whole in _pieces(part, share, seed):
            if not (is_whole or cases):
                break
            (own, own_rows), own_final = take((everything, final), shown[chosen])
            piece = data.take(chosen)
            options: dict[str, Any] = {"time": own_rows.time, "seed": seed, "samples": samples}
            options["noise_samples"] = outcome.report_draws
            explained = run.explain(piece, label=label, **options)
            if found.browser:
                told = account_of(run, own, own_final, label, own_rows.labels)
                found.browser.add(explained, told, () if is_whole else command)
            if is_whole:
                found.whole.append(explained)
                if curves_label != label:
                    explained = run.explain(piece, label=curves_label, **options)
                found.for_curves.append(explained)
    return found


def _grouped_as(run: Run, first: Run) -> Run:
    """Any group's sum is exact, and one page should have one set of groups."""
    assert run.preprocessor is not None and first.preprocessor is not None
    return replace(run, preprocessor=replace(run.preprocessor, groups=first.preprocessor.groups))


def _marks_each(part: Predicted) -> tuple[float, float]:
    """The mean number of terms that a case has in the page, and in its explanation."""
    preprocessor, data = part.run.preprocessor, part.data
    assert preprocessor is not None
    totals = 3 * (len(preprocessor.scales) + len(preprocessor.descriptors))
    cells, readings = preprocessor.steps * len(preprocessor.scales), len(data.events.case)
    marks = readings / len(data) if part.run.attends_to_readings else cells
    return totals + marks, totals + marks + cells


def _pieces(part: Predicted, share: float, seed: int) -> Iterator[tuple[np.ndarray, bool]]:
    """The cases to explain together, and whether they keep their records; those that do, first."""
    order = np.random.default_rng(seed).permutation(len(part.data))
    room = max(int(share * len(order)), 1)
    for cases, is_whole in ((order[:room], True), (order[room:], False)):
        count = min(int(np.ceil(len(cases) * _marks_each(part)[1] / _MARKS_AT_ONCE)), len(cases))
        for piece in np.array_split(np.sort(cases), count) if count else ():
            yield piece, is_whole


def account_of(
    run: Run,
    prediction: Prediction,
    final: Decided,
    label: str | None,
    labels: np.ndarray | None = None,
) -> Account:
    """The outcome's account of the cases, with the reason for each that was declined."""
    made, reasons, notes = final
    labels = np.full(made.shape, np.nan) if labels is None else labels
    told = run.outcome.account(prediction, made, labels, run.conformal, label)
    if made.ndim > 1:
        reasons = reasons[:, run.outcome.position(label or run.outcome.names[0])]
    sentences = [
        own + (why and f" Declined because {why}.") + (note and f" Note that {note}.")
        for own, why, note in zip(told.sentences, reasons, notes, strict=True)
    ]
    return told._replace(sentences=sentences)
