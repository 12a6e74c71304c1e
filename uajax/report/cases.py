"""The case browser's data: JSON for the list, and compressed arrays for the maps."""

import base64
import math
import zlib
from typing import Any

import numpy as np

from uajax.inference.explanation import Term
from uajax.report.maps import value_text
from uajax.runs.explained import Explained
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


def browser_data(
    explained: Explained,
    account: Account,
    rows: np.ndarray,
) -> dict[str, Any]:
    """What `browser.js` reads, for the cases at `rows`."""
    terms = explained.terms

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
        "targets": explained.targets[rows].tolist(),
        "scaleName": explained.scale_name,
        "digits": digits,
        "bias": numbers(terms.bias.mean + terms.output_noise.mean),
        "logit": numbers(terms.logit.mean),
        "features": explained.features,
        "static": [
            [name, [value_text(value) for value in column[rows].tolist()]]
            for name, column in explained.static.items()
        ],
        "units": [explained.units.get(n, "") for n in (*explained.features, *explained.static)],
        "hours": explained.hours.tolist(),
        "level": explained.level,
        "cells": _term([terms.contributions], rows),
        "totals": _term([terms.features, terms.static], rows),
        "values": _floats(np.where(explained.measured, explained.values, np.nan)[rows]),
        "attention": _floats(terms.weights.mean[rows]),
        "sigma": _floats(terms.sigma[rows]),
    }


def _term(parts: list[Term], rows: np.ndarray) -> dict[str, Any]:
    """A byte for each number, on a square-root scale up to the case's largest one."""
    mean, low, high, share = (
        np.concatenate([getattr(part, field)[rows] for part in parts], axis=1).reshape(
            len(rows), -1
        )
        for field in ("mean", "low", "high", "sign_share")
    )
    values = np.stack([mean, low, high])
    scale = np.maximum(np.abs(values).max(axis=(0, 2)), 1e-6)
    # Never rounded to 0, so that an interval that leaves out zero still does.
    sizes = np.maximum(np.round(_LEVELS * np.sqrt(np.abs(values) / scale[:, None])), 1)
    codes = np.concatenate([np.sign(values) * sizes, np.floor(100 * share + 1e-3)[None]])
    return {"scale": [float(f"{s:.4g}") for s in scale], "codes": _pack(codes.astype(np.int8))}


def _floats(values: np.ndarray) -> str:
    """Float32 rounded to 16 significant bits, as three planes of bytes, which compress well."""
    bits = values.astype("<f4").ravel().view("<u4") + np.uint32(0x80)
    return _pack(bits.view(np.uint8).reshape(-1, 4).T[1:])


def _pack(array: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(array.tobytes())).decode()
