"""Fonts for names in scripts that Matplotlib's own font lacks."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from uajax.errors import warn


@contextmanager
def fonts_for(figure: Figure) -> Iterator[None]:
    """Give each text installed fonts that have its letters. Warns once if there are none."""
    lacking = False
    for text in figure.findobj(Text):
        if not (letters := {letter for letter in text.get_text() if not letter.isascii()}):
            continue
        present = _codes(font_manager.findfont(text.get_fontproperties()))
        families = {_family_with(ord(letter)) for letter in letters if ord(letter) not in present}
        text.set_fontfamily([*text.get_fontfamily(), *sorted(filter(None, families))])
        lacking |= None in families
    if lacking:
        warn(
            "no installed font has the letters of some names, so pictures show boxes for them; "
            "install one, such as Noto Sans CJK, and delete Matplotlib's fontlist*.json"
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


@cache
def _family_with(code: int) -> str | None:
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: (font.name, font.fname)):
        is_plain = font.style == "normal" and not font.name.replace(" ", "").startswith(
            (".", "LastResort")
        )
        if is_plain and code in _codes(font.fname):
            return font.name
    return None


@cache
def _codes(file: str) -> frozenset[int]:
    try:
        return frozenset(font_manager.get_font(file).get_charmap())
    except (OSError, RuntimeError):  # Matplotlib's list may name a font that has been removed
        return frozenset()
