"""Explaining every case of a report, a piece at a time, so that any number fits in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from uajax._runtime.batching import take
from uajax.data.dataset import Dataset
from uajax.report.cases import Browser
from uajax.runs.explained import Explained
from uajax.runs.extremes import Extreme, find_extremes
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
    """What a page says of a model and its cases.

    Attributes:
        whole: the cases whose whole records fit the page.
        for_curves: the same, all explained for one target.
        extremes: those among them.
        browser: of all cases.
    """

    whole: Sequence[Explained]
    for_curves: Sequence[Explained]
    extremes: Sequence[Extreme]
    browser: Browser | None = None


@dataclass(frozen=True)
class _Piece:
    """Cases that are explained together, each at the row of its prediction that is shown."""

    part: Predicted
    cases: np.ndarray
    is_whole: bool
    prediction: Prediction
    final: Decided
    time: np.ndarray | None
    labels: np.ndarray | None

    def explain(
        self, label: str | None, seed: int, samples: int | None
    ) -> tuple[Explained, Account]:
        run, data, *_ = self.part
        explained = run.explain(
            data if len(self.cases) == len(data) else data.take(self.cases),
            label=label,
            time=self.time,
            seed=seed,
            samples=samples,
            noise_samples=run.outcome.report_draws,
        )
        account = account_of(run, self.prediction, self.final, label, self.labels)
        return replace(explained, stated=account.order), account


def explain_all(
    parts: Sequence[Predicted], *, cases: bool, label: str | None, seed: int, samples: int | None
) -> Explanations:
    """Past `MOST_MARKS` a random share of the cases keep their records, and the others their main
    reasons. Without `cases` only that share is explained."""
    share = MOST_MARKS / sum(len(part.data) * _marks_each(part)[0] for part in parts)
    parts = [part._replace(run=_grouped_as(part.run, parts[0].run)) for part in parts]
    pieces = [piece for part in parts for piece in _pieces(part, share, seed)]
    kept = [piece for piece in pieces if piece.is_whole]
    whole, accounts = zip(*(piece.explain(label, seed, samples) for piece in kept), strict=True)
    for_curves = whole
    if label is None and (first := parts[0].run.outcome.curve_labels[0]) is not None:
        for_curves = tuple(piece.explain(first, seed, samples)[0] for piece in kept)
    extremes = find_extremes(for_curves)
    if not cases:
        return Explanations(whole, for_curves, extremes)
    browser, flags = Browser(), [f"--label={label}"] if label else []
    for explained, account in zip(whole, accounts, strict=True):
        browser.add(explained.with_extremes(extremes), account)
    for piece in pieces:
        if not piece.is_whole:
            explained, account = piece.explain(label, seed, samples)
            command = ["uajax", "explain", piece.part.folder, "DATA", *flags]
            browser.add(explained.with_extremes(extremes), account, command)
    return Explanations(whole, for_curves, extremes, browser)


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


def _pieces(part: Predicted, share: float, seed: int) -> Iterator[_Piece]:
    """A random `share` of the cases keep their records."""
    run, data, prediction, _ = part
    rows, final = run.rows(data), run.decide(data, prediction)
    by_row = (prediction._replace(logits=None, weights=None), final, rows.time, rows.labels)
    shown = run.outcome.shown_rows(prediction, rows.case)
    order = np.random.default_rng(seed).permutation(len(data))
    room = max(int(share * len(order)), 1)
    for cases, is_whole in ((order[:room], True), (order[room:], False)):
        count = min(int(np.ceil(len(cases) * _marks_each(part)[1] / _MARKS_AT_ONCE)), len(cases))
        for together in np.array_split(np.sort(cases), count) if count else ():
            yield _Piece(part, together, is_whole, *take(by_row, shown[together]))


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
    account = run.outcome.account(prediction, made, labels, run.conformal, label)
    if made.ndim > 1:
        reasons = reasons[:, run.outcome.position(label or run.outcome.names[0])]
    sentences = [
        sentence + (why and f" Declined because {why}.") + (note and f" Note that {note}.")
        for sentence, why, note in zip(account.sentences, reasons, notes, strict=True)
    ]
    return account._replace(sentences=sentences)
