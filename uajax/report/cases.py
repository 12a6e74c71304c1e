"""The case browser's data: a row for each case, and compressed blocks that are opened on demand."""

import base64
import json
import math
import shlex
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from uajax.core.summaries import Term
from uajax.data.options import from_hours
from uajax.runs import reasons
from uajax.runs.explained import Explained
from uajax.runs.outcomes.base import Account

_BLOCK = 100  # cases


@dataclass
class Browser:
    """What `browser.js` reads. Cases are added in parts, which may be of different models."""

    rows: list[tuple[str, str, float, str, int, int]] = field(default_factory=list)
    models: list[dict[str, object]] = field(default_factory=list)
    blocks: list[dict[str, object]] = field(default_factory=list)
    brief: int = 0

    def add(self, explained: Explained, account: Account, command: Sequence[str] = ()) -> None:
        """Add cases with their whole records, or else with the `command` that shows a record."""
        kinds = np.where(account.declined, "declined", np.where(account.wrong, "wrong", "right"))
        if account.missed is not None:
            kinds = np.where(account.wrong, np.where(account.missed, "missed", "alarms"), kinds)
        digits = _digits(explained)
        for start in range(0, len(explained.ids), _BLOCK):
            cases = range(start, min(start + _BLOCK, len(explained.ids)))
            for place, n in enumerate(cases):
                row = (str(explained.ids[n]), account.captions[n], float(account.order[n]))
                self.rows.append((*row, str(kinds[n]), len(self.blocks), place))
            texts = [_texts(explained, account, n, command) for n in cases]
            block: dict[str, object] = {
                "model": len(self.models),
                "texts": _pack(json.dumps(texts).encode()),
            }
            if not command:
                numbers = _numbers(explained, cases, 10.0 ** -(digits + 1))
                block["numbers"] = {name: _floats(column) for name, column in numbers.items()}
            self.blocks.append(block)
        self.models.append(_model(explained, digits))
        self.brief += len(explained.ids) * bool(command)


def _digits(explained: Explained) -> int:
    """The decimals of a contribution."""
    size = max(float(np.abs(explained.terms.groups.mean).max()), 1e-9)
    return 2 if explained.wording.is_share else max(2 - math.floor(math.log10(size)), 0)


def _model(explained: Explained, digits: int) -> dict[str, object]:
    return {
        "titles": explained.titles,
        "units": [explained.units.get(name, "") for name in explained.inputs],
        "usual": explained.usual.tolist(),
        "groups": explained.group_names,
        "members": [members.tolist() for members in explained.members],
        "steps": from_hours(explained.hours, explained.time_unit).tolist(),
        "timeUnit": explained.time_unit,
        "digits": digits,
    }


def _texts(
    explained: Explained, account: Account, n: int, command: Sequence[str]
) -> dict[str, object]:
    at = None if explained.at is None else from_hours(float(explained.at[n]), explained.time_unit)
    texts: dict[str, object] = {
        "when": explained.at_text(n),
        "at": at,
        "summary": account.sentences[n],
        "path": reasons.path(explained, n, float(account.order[n])),
        "target": str(explained.targets[n]),
    }
    if command:
        time = [] if explained.at is None else ["--time", f"{explained.at[n]:.10g}"]
        flags = [f"--id={explained.ids[n]}", *time, "--out", "case.html"]
        return texts | {"command": shlex.join([*command, *flags])}
    doubts = account.doubts[n : n + 1] if explained.readings else ()
    return texts | {
        "notes": [*reasons.notes(explained, n), *doubts],
        "extremes": [
            (k, extreme.side, extreme.sign, reasons.observed_text(explained, extreme))
            for k, extremes in explained.extremes_reached[n].items()
            for extreme in extremes
        ],
        "static": [column[n] for column in explained.static_texts],
    }


def _numbers(explained: Explained, cases: range, step: float) -> dict[str, np.ndarray]:
    """A block's arrays. A term is three of them, in whole `step`s, which compress well."""
    terms, rows = explained.terms, slice(cases.start, cases.stop)

    def of(name: str, term: Term, where: slice | np.ndarray) -> dict[str, np.ndarray]:
        mean, low, high = (column[where] / step for column in term[:3])
        mean = np.round(mean)
        # Outwards from 0, so that an interval which leaves out zero still does.
        low, high = (np.sign(end) * np.maximum(np.round(np.abs(end)), 1) for end in (low, high))
        return {f"{name}Mean": mean + 0, f"{name}Low": low, f"{name}High": high}

    numbers = of("group", terms.groups, rows) | of("values", terms.features, rows)
    numbers |= of("static", terms.static, rows)
    if (readings := explained.readings) is None:
        values = np.where(explained.measured[rows], explained.values[rows], np.nan)
        numbers |= {"attention": terms.weights.mean[rows], "sigma": terms.sigma[rows]}
        return numbers | of("mark", terms.contributions, rows) | {"value": values}
    bounds = np.array([cases.start, cases.stop], readings.case.dtype)
    places = np.arange(*np.searchsorted(readings.case, bounds))
    case, time, variable, _ = readings.where(places)
    places = places[np.lexsort((time, variable, case))]
    flags = (explained.doubted, explained.ignored, explained.in_trend)
    return {
        **numbers,
        **of("measured", terms.measurements.measured, rows),
        **of("mark", terms.measurements.contributions, places),
        "count": np.bincount(case - cases.start, minlength=len(cases)),
        "variable": readings.variable[places],
        "time": from_hours(readings.time[places], explained.time_unit),
        "value": readings.value[places],
        "flags": sum(flag[places] << bit for bit, flag in enumerate(flags)),  # type: ignore[dict-item]
    }


def _floats(values: np.ndarray) -> str:
    """Float32 rounded to 16 significant bits, as three planes of bytes, which compress well."""
    bits = values.astype("<f4").ravel().view("<u4") + np.uint32(0x80)
    return _pack(bits.view(np.uint8).reshape(-1, 4).T[1:].tobytes())


def _pack(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content, 1)).decode()
