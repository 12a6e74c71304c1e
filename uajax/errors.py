"""Failures and warnings that the user can act on. Their messages say where, what and the remedy."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

MOST_SAMPLES = 1_000_000  # more would run for days, and is more likely a slip of the hand


class UajaxError(ValueError):
    """Bad input or settings. The command line prints it without a traceback and exits with 2."""

    def __init__(
        self, message: str, *, path: str | Path | None = None, line: int | None = None
    ) -> None:
        where = "" if path is None else f"{path}: " if line is None else f"{path}, line {line}: "
        super().__init__(where + message)
        self.path = path


class DivergedError(UajaxError):
    """The loss stopped being finite."""


class UajaxWarning(UserWarning):
    """Part of the input was left out or looks wrong; the rest is usable."""


def name_some(items: Iterable[object], limit: int = 3) -> str:
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def printable(text: str) -> str:
    """Messages quote users' files, whose control characters must not reach the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def warn(message: str) -> None:
    """Issue a `UajaxWarning`."""
    warnings.warn(message, UajaxWarning, stacklevel=3)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """A list that afterwards holds our warnings, which are not shown."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UajaxWarning)
        yield messages
    for found in caught:
        if found.category is UajaxWarning:
            messages.append(str(found.message))
        else:
            warnings.warn_explicit(found.message, found.category, found.filename, found.lineno)
