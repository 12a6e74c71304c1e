"""What a case's own data says about its answer, whatever the model predicts."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.mismatch import Expected, obstacles, unseen
from uajax.data.options import from_hours
from uajax.data.preprocessing import Preprocessor
from uajax.data.sharded.store import Stored
from uajax.data.timeline import ranks_within
from uajax.runs.outcomes.survival import LANDMARK

if TYPE_CHECKING:
    from uajax.runs.run import Run


class Remarks(NamedTuple):
    """Three texts for each row of a prediction, which are mostly empty.

    Attributes:
        obstacle: why the row can have no answer.
        note: what else its reader must know.
        caution: why it can have none unless its whole interval agrees.
    """

    obstacle: np.ndarray
    note: np.ndarray
    caution: np.ndarray

    @classmethod
    def of(cls, run: "Run", data: Dataset) -> "Remarks":
        """Those on the rows of `run.predict(data)`. Each rests on its own case alone and, with a
        prediction at each step, on what was known by then."""
        if isinstance(data, Stored):
            return cls._of_stored(run, data)
        assert run.preprocessor is not None
        clock = run.preprocessor.clock
        lengths = clock.lengths(data) if clock else np.ones(len(data), int)
        case, step = ranks_within(lengths)

        def by_row(reasons: Iterable[tuple[str, np.ndarray, np.ndarray]]) -> np.ndarray:
            texts = np.full(len(case), "", object)
            for reason, since, until in reasons:
                if clock is None:
                    texts[np.isinf(until) & (since < until)] = reason
                else:
                    start, end = clock.of_event(since)[case], clock.of_event(until)[case]
                    texts[(start <= step) & (step < end)] = reason
            return texts

        expected = expected_by(run)
        obstacle, caution = by_row(obstacles(data, expected)), by_row(unseen(data, expected))
        if data.unanswered is not None:
            obstacle = np.where(data.unanswered[case] == "", obstacle, data.unanswered[case])
        return cls(obstacle, _past_the_window(run.preprocessor, data)[case], caution)

    @classmethod
    def _of_stored(cls, run: "Run", cases: Stored) -> "Remarks":
        found = cases.store.each(lambda d: [run.rows(d).case, cls.of(run, d).as_lists()], cases)
        order = np.argsort(np.concatenate([at[piece[0]] for at, piece in found]), kind="stable")
        return cls(*(texts[order] for texts in cls.joined([piece[1] for _, piece in found])))

    def as_lists(self) -> list[list[str]]:
        """In the form that one process can send another."""
        return [texts.tolist() for texts in self]

    @classmethod
    def joined(cls, parts: Sequence[list[list[str]]]) -> "Remarks":
        """Several `as_lists`, end to end."""
        fields = zip(*parts, strict=True)
        return cls(
            *(np.concatenate([np.array(column, object) for column in each]) for each in fields)
        )


def expected_by(run: "Run") -> Expected:
    """What a run that was trained on a dataset expects of another."""
    assert run.preprocessor is not None
    return Expected.of(run.preprocessor, run.provenance, LANDMARK)


def _past_the_window(preprocessor: Preprocessor, data: Dataset) -> np.ndarray:
    notes = np.full(len(data), "", object)
    if preprocessor.clock is None:
        end, unit = preprocessor.start + preprocessor.hours, data.time_unit
        is_longer = np.zeros(len(data), bool) if data.cut_short is None else data.cut_short.copy()
        is_longer[data.events.case[data.events.time > end]] = True
        notes[is_longer] = (
            f"its readings after {from_hours(end, unit):g} {unit}, where the model's window ends, "
            "were not used"
        )
    return notes
