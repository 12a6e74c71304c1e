"""One pass over all shards, which the processes share out, with its warnings said once."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import jax

from uajax._runtime.processes import from_each
from uajax.errors import UajaxError, collecting_warnings, warn


def over_shards(function: Callable[[int], Any], count: int, earlier: Sequence[str] = ()) -> list:
    """`function` of each shard's number, in every process. Only one, always the same, calls it.

    One process's error is raised in all, or the others would wait for ever. `earlier` warnings
    are given too, unless the pass has their like.
    """
    mine, failure, processes = [], None, jax.process_count()
    with collecting_warnings() as messages:
        try:
            mine = [function(number) for number in range(jax.process_index(), count, processes)]
        except (UajaxError, OSError) as error:
            if processes == 1:
                raise
            failure = str(error)
    results, failures, said = zip(*from_each([mine, failure, messages]), strict=True)
    if any(failures):
        raise UajaxError(next(filter(None, failures)))
    _warn_once([message for part in said for message in part], earlier)
    return [results[number % processes][number // processes] for number in range(count)]


def _warn_once(messages: Sequence[str], earlier: Sequence[str]) -> None:
    alike: dict[str, list[str]] = {}
    for message in messages:
        alike.setdefault(_pattern(message), []).append(message)
    for message in earlier:
        alike.setdefault(_pattern(message), [message])
    for first, *others in alike.values():
        warn(first + f" (and {len(others)} more like this, of other cases)" * bool(others))


def _pattern(message: str) -> str:
    """Without its file, its counts and its examples."""
    return re.sub(r"^.*?: |\b\d[\d.,]*|\(.*\)|in cases .*", "", message)
