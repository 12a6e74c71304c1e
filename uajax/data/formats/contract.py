"""What a format provides."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from uajax.data.dataset import Dataset
from uajax.data.plan import Plan


class Format(NamedTuple):
    """One way in which data is kept. Each file of this package makes one, as `FORMAT`.

    Attributes:
        name: what `Dataset.reading` calls it.
        claims: whether a path or a data frame is in this format, by its names and first bytes.
        read: from the sources, the labels, the static tables and the plan. The labels are a
            table, True to look for them, or False.
        joins: whether it reads several sources together. If not, it is given one at a time.
        options: the only options that it can use; None for all.
        claims_later: whether a plain table is in this format, given that the training data was.
    """

    name: str
    claims: Callable[[Any], bool]
    read: Callable[[list[Any], Any, list[Any], Plan], Dataset]
    joins: bool = False
    options: Collection[str] | None = None
    claims_later: Callable[[Any], bool] = lambda source: False
