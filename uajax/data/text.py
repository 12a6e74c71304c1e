"""Bytes as text, and the spellings that count as the same."""

import re
import unicodedata
from functools import lru_cache

import charset_normalizer

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n", "."})
LARGEST = 1e30  # leaves room for sums in float32
# In order of preference, since the library alone takes UTF-8's "≤" for Windows-1252.
_ENCODINGS = {"utf_8": 0, "utf_16": 1, "cp1252": 2, "latin_1": 3, "utf_16_le": 4, "utf_16_be": 4}
_REMEMBERED = 2**14  # names, which are looked up again and again
_NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}  # East Asian keyboards type those
# Underscores count between digits, as in q1_1, and in runs, as in REDCap's x___1 and x____1.
_SPACE_IN_NAME = re.compile(r"\s|(?<![_\d])_(?!_)|(?<!_)_(?![_\d])")


def decode(raw: bytes) -> str:
    """Text with "\\n" line ends from UTF-8, UTF-16 or Windows-1252."""
    found = charset_normalizer.from_bytes(
        raw, cp_isolation=list(_ENCODINGS), threshold=float("inf"), preemptive_behaviour=False
    )
    text = str(min(found, key=lambda m: ("\0" in str(m)[:2], _ENCODINGS.get(m.encoding, 0))))
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.removesuffix("\x1a")


@lru_cache(_REMEMBERED)
def fold(name: str) -> str:
    """A column's name without letter case, spaces or punctuation, for matching."""
    return "".join(filter(str.isalnum, name)).casefold()


@lru_cache(_REMEMBERED)
def fold_variable(name: str) -> str:
    """Likewise, but with its punctuation, which tells CD4+ from CD4- and Neut% from Neut#."""
    return _SPACE_IN_NAME.sub("", unicodedata.normalize("NFKC", name).casefold())


def is_missing(cell: str) -> bool:
    """Whether a cell is empty or spells "no value"."""
    return cell.casefold() in MISSING


@lru_cache(_REMEMBERED)
def tidy(text: str) -> str:
    """A text with single spaces, composed accents, narrow letters and no invisible marks."""
    if text.isascii() and "\0" not in text:
        return " ".join(text.split())
    visible = re.sub("[\0\u00ad\u200b-\u200f\u2060\ufeff]", "", text)
    return " ".join(unicodedata.normalize("NFC", visible).translate(_NARROW).split())
