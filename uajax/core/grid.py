"""The points of a grid."""

import math
from collections.abc import Collection, Iterable, Mapping
from itertools import product
from typing import Any

import numpy as np

from uajax.errors import UajaxError

MAX_MEMBERS = 1000
Grid = Mapping[str, Iterable[Any]]


def points(
    grid: Grid, names: Collection[str], folds: int, own_validation: bool
) -> list[dict[str, Any]]:
    """Every combination of the values and, if there are several, of the folds."""
    if not isinstance(folds, int) or folds < 1 or (folds > 1 and own_validation):
        raise UajaxError(
            "folds must be a whole number, and 1 if you give your own validation cases"
        )
    axes = {}
    for name, values in grid.items():
        if name not in names:
            raise UajaxError(f"{name!r} cannot be swept; choose from {', '.join(sorted(names))}")
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise UajaxError(f"the grid's {name} is {values!r}; give a list of values")
        axes[name] = [v.item() if getattr(v, "shape", None) == () else v for v in values]
    if folds > 1:
        axes["fold"] = np.arange(folds).tolist()
    if (count := math.prod(map(len, axes.values()))) > MAX_MEMBERS:
        raise UajaxError(f"the grid has {count} members; split it into parts of {MAX_MEMBERS}")
    for name, values in axes.items():
        if not values or any(values.count(value) > 1 for value in values):
            raise UajaxError(f"the grid's {name} must have at least one value, and none twice")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
