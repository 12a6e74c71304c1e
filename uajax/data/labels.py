"""Labels as numbers, whatever they were written as."""

import numpy as np

from uajax.data.text import is_missing

TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def number_classes(texts: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Texts as class numbers, NaN where unknown, and the sorted classes; none for yes and no."""
    levels, index = np.unique(np.char.strip(texts), return_inverse=True)
    known = [str(level) for level in levels if not is_missing(level)]
    truth = {**TRUTH, "1": 1.0, "0": 0.0}
    if all(level.casefold() in truth for level in known):
        classes, number = (), {level: truth[level.casefold()] for level in known}
    else:
        classes, number = tuple(known), {level: float(i) for i, level in enumerate(known)}  # type: ignore[assignment]
    values = np.array([number.get(level, np.nan) for level in levels], float)
    return values[index].reshape(texts.shape), classes
