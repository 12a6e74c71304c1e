"""The values of flags, from their text."""

import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from dataclasses import fields
from pkgutil import resolve_name
from types import UnionType
from typing import Any, get_args, get_origin

from uajax.runs.settings import Settings

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def parser_of(name: str) -> Callable[[str], Any]:
    """How the value of a `Settings` field is read."""
    kind = _type_of(name)
    if name == "horizon":
        return horizons
    if name in ("rises", "falls"):  # names of inputs may hold spaces
        return lambda text: tuple(part.strip() for part in text.split(","))
    if kind is tuple:
        return lambda text: tuple(re.split(r"[,+\s]+", text.strip()))
    if kind is bool:
        return lambda text: _TRUTH[text.casefold()]
    return kind


def _type_of(name: str) -> type:
    annotation = Settings.__annotations__[name]
    kind = get_args(annotation)[0] if isinstance(annotation, UnionType) else annotation
    return get_origin(kind) or kind


def horizons(text: str) -> float | tuple[float, ...]:
    """`365`, or `365,1825`."""
    times = tuple(dict.fromkeys(map(float, text.split(","))))
    return times if len(times) > 1 else times[0]


def grid_axis(text: str) -> tuple[str, list[Any]]:
    """`NAME=V1,V2`."""
    name, _, values = text.partition("=")
    name = name.strip().casefold().replace("-", "_")
    if name not in {field.name for field in fields(Settings)} or not values:
        raise ArgumentTypeError(
            f"{text!r} is not NAME=V1,V2 with a name from docs/commands.md; put DATA before --grid"
        )
    try:
        return name, [parser_of(name)(value.strip()) for value in values.split(",")]
    except (ValueError, KeyError) as error:
        example = {bool: "true", int: 8}.get(_type_of(name), 0.1)
        raise ArgumentTypeError(f"{text!r} needs values such as {example}") from error


def metric(text: str) -> str | Callable[..., float]:
    """The name of a metric, or `MODULE:FUNCTION`."""
    if ":" not in text:
        return text.casefold()
    try:
        return resolve_name(text)
    except (ImportError, AttributeError, ValueError) as error:
        raise ArgumentTypeError(f"{error}; install the module, or set PYTHONPATH=.") from error


def devices(text: str) -> dict[str, int]:
    """`batch=2,members=2`."""
    parts = [re.fullmatch(r"(batch|samples|members)=([0-9]+)", p.strip()) for p in text.split(",")]
    if not all(parts):
        raise ArgumentTypeError(f"{text!r} must list batch=N, samples=N or members=N")
    return {part[1]: int(part[2]) for part in parts if part}
