"""The case browser's data: JSON for the list, and compressed arrays for the maps."""

import base64
import math
import zlib
from typing import Any

import numpy as np

from uajax.core.summaries import Term
from uajax.report.maps import value_text
from uajax.runs.explained import DOUBTED, Explained
from uajax.runs.outcomes.base import Account

# Limits that keep the page under 10 MB; the page says so when one of them bites.
MAX_CELLS = 950_000
MAX_CASES = 5_000
_LEVELS = 127


def choose_cases(declined: np.ndarray, wrong: np.ndarray, cells_each: int) -> np.ndarray:
    """The rows that fit the page: all, or an equal share of right, declined and wrong ones."""
    room = max(min(MAX_CASES, MAX_CELLS // cells_each), 1)
    group = np.where(declined, 0, np.where(wrong, 2, 1))
    rank = np.zeros(len(group))
    for number in range(3):
        rank[group == number] = np.arange(np.sum(group == number))
    return np.sort(np.argsort(rank, kind="stable")[:room])


def cells_each(explained: Explained) -> int:
    """The room that a case takes in the page, on average."""
    if explained.readings is None:
        return explained.values[0].size
    return 3 * len(explained.readings.case) // (2 * len(explained.ids)) + 2 * len(
        explained.features
    )


def browser_data(
    explained: Explained,
    account: Account,
    rows: np.ndarray,
) -> dict[str, Any]:
    """What `browser.js` reads, for the cases at `rows`."""
    terms, own = explained.terms, explained.terms.measurements
    size = max(float(np.abs(terms.features.mean).max()), 1e-9)
    digits = 2 if explained.scale_name == "logit" else max(2 - math.floor(math.log10(size)), 0)

    def numbers(values: np.ndarray) -> list[Any]:
        return np.round(values[rows].astype(float), digits).tolist()

    return {
        "ids": explained.ids[rows].tolist(),
        "at": None if explained.at is None else explained.at[rows].tolist(),
        "order": np.argsort(np.argsort(account.order[rows])).tolist(),
        "captions": [account.captions[row] for row in rows],
        "sentences": [account.sentences[row] for row in rows],
        "declined": account.declined[rows].astype(int).tolist(),
        "wrong": account.wrong[rows].astype(int).tolist(),
        "missed": None if account.missed is None else account.missed[rows].astype(int).tolist(),
        "targets": explained.targets[rows].tolist(),
        "scaleName": explained.scale_name,
        "digits": digits,
        "bias": numbers((own.intercept if own else terms.bias).mean + terms.output_noise.mean),
        "logit": numbers(terms.logit.mean),
        "features": explained.features,
        "static": [
            [name, [value_text(value) for value in column[rows].tolist()]]
            for name, column in explained.static.items()
        ],
        "units": [explained.units.get(n, "") for n in (*explained.features, *explained.static)],
        "hours": explained.hours.tolist(),
        "level": explained.level,
        "notes": [
            " ".join([*account.doubts[row : row + bool(own)], *explained.notes(explained.ids[row])])
            for row in rows
        ],
        "totals": _by_case([terms.features, terms.static, *([own.measured] if own else [])], rows),
        **(_readings(explained, rows) if own else _tiles(explained, rows)),
    }


def _tiles(explained: Explained, rows: np.ndarray) -> dict[str, Any]:
    return {
        "cells": _by_case([explained.terms.contributions], rows),
        "values": _floats(np.where(explained.measured, explained.values, np.nan)[rows]),
        "attention": _floats(explained.terms.weights.mean[rows]),
        "sigma": _floats(explained.terms.sigma[rows]),
    }


def _readings(explained: Explained, rows: np.ndarray) -> dict[str, Any]:
    readings, own = explained.readings, explained.terms.measurements
    assert readings is not None and explained.usual is not None
    each = [explained.places(row) for row in rows]
    places = np.concatenate(each)
    places = places[
        np.lexsort([column[places] for column in (readings.time, readings.variable, readings.case)])
    ]
    fields = np.array([field[places] for field in own.contributions[:4]])
    return {
        "cells": _term(fields, np.array([len(own) for own in each])),
        "usual": explained.usual.tolist(),
        "times": _floats(readings.time[places]),
        "values": _floats(readings.value[places]),
        "variables": _floats(readings.variable[places]),
        "doubted": _floats(own.fault_chance[places] > DOUBTED),
    }


def _by_case(parts: list[Term], rows: np.ndarray) -> dict[str, Any]:
    fields = np.concatenate([[field[rows] for field in part[:4]] for part in parts], axis=2)
    return _term(fields.reshape(4, -1), np.full(len(rows), fields[0, 0].size))


def _term(fields: np.ndarray, counts: np.ndarray) -> dict[str, Any]:
    """The mean, its interval and its sign's share, for so many terms of each case in turn.

    A number takes a byte, on a square-root scale up to the case's largest one.
    """
    values, share, case = fields[:3], fields[3], np.repeat(np.arange(len(counts)), counts)
    scale = np.full(len(counts), 1e-6)
    np.maximum.at(scale, case, np.abs(values).max(axis=0))
    # Never rounded to 0, so that an interval that leaves out zero still does.
    sizes = np.maximum(np.round(_LEVELS * np.sqrt(np.abs(values) / scale[case])), 1)
    codes = np.concatenate([np.sign(values) * sizes, np.floor(100 * share + 1e-3)[None]])
    return {
        "scale": [float(f"{s:.4g}") for s in scale],
        "starts": np.r_[0, np.cumsum(counts)].tolist(),
        "codes": _pack(codes.astype(np.int8)),
    }


def _floats(values: np.ndarray) -> str:
    """Float32 rounded to 16 significant bits, as three planes of bytes, which compress well."""
    bits = values.astype("<f4").ravel().view("<u4") + np.uint32(0x80)
    return _pack(bits.view(np.uint8).reshape(-1, 4).T[1:])


def _pack(array: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(array.tobytes())).decode()
