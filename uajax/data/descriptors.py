"""Static inputs: numbers and categories, as channels [N, G, J]."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.scaling import Scale
from uajax.errors import UajaxError, name_some, warn

MAX_CATEGORIES = 100


class Descriptor(NamedTuple):
    """A number, given as its score and that score's size, or a category, given one-hot.

    Channels are centred on the training data, and an unknown value is 0 in all of them.
    """

    scale: Scale | None
    categories: list[str]
    center: list[float]

    @classmethod
    def fit(cls, name: str, column: np.ndarray, *, ranks: bool) -> "Descriptor":
        """Fit to a column with at least one known value."""
        values = column[known(column)]
        if column.dtype.kind == "U":
            plain = cls(None, np.unique(values).tolist(), [])
            if len(plain.categories) > MAX_CATEGORIES:
                raise UajaxError(f"{name} has over {MAX_CATEGORIES} categories; merge or drop it")
        else:
            plain = cls(Scale.fit(values, ranks=ranks), [], [])
        return plain._replace(center=plain._uncentred(values).mean(axis=0).tolist())

    def _uncentred(self, column: np.ndarray) -> np.ndarray:
        if self.scale is None:
            return (column[:, None] == np.array(self.categories)).astype(float)
        score = self.scale.score(column)
        return np.stack([score, np.abs(score)], axis=1)

    def encode(self, column: np.ndarray) -> np.ndarray:
        """[N, J]."""
        usable = np.isin(column, self.categories) if self.scale is None else known(column)
        return np.where(usable[:, None], self._uncentred(column) - self.center, 0)


def known(column: np.ndarray) -> np.ndarray:
    """Where a static column has a value."""
    return column != "" if column.dtype.kind == "U" else ~np.isnan(column)


def report_static(descriptors: Mapping[str, Descriptor], data: Dataset) -> None:
    """Warn of the static inputs that are new or missing, and of new categories."""
    extra = [n for n, column in data.static.items() if n not in descriptors and known(column).any()]
    if extra and descriptors:
        warn(f"{data.source}: left out the static {name_some(extra)}, which training did not have")
    for name, descriptor in descriptors.items():
        if name not in data.static:
            warn(f"{data.source}: has no {name}, which the model uses; it counts as unknown")
            continue
        column = data.static[name]
        if (column.dtype.kind == "U") != (descriptor.scale is None):
            was = "a category" if descriptor.scale is None else "a number"
            raise UajaxError(f"{name} was {was} in training; give it so here", path=data.source)
        if descriptor.scale is None:
            new = column[known(column) & ~np.isin(column, descriptor.categories)]
            if new.size:
                warn(
                    f"{data.source}: {new.size} cases have a {name} that training did not "
                    f"({name_some(np.unique(new))}); it counts as unknown"
                )


def encode_static(descriptors: Mapping[str, Descriptor], data: Dataset) -> np.ndarray | None:
    """All descriptors' channels, padded with zeros to one width."""
    if not descriptors:
        return None
    report_static(descriptors, data)
    width = max(len(descriptor.center) for descriptor in descriptors.values())
    channels = np.zeros((len(data), len(descriptors), width), np.float32)
    for g, (name, descriptor) in enumerate(descriptors.items()):
        if name in data.static:
            channels[:, g, : len(descriptor.center)] = descriptor.encode(data.static[name])
    return channels
