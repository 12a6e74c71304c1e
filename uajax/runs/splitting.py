"""Which of a dataset's cases train a run's members, and which validate them."""

import numpy as np

from uajax.core.splits import Split, folds, hold_out
from uajax.data.dataset import Dataset
from uajax.errors import UajaxError, name_some, warn
from uajax.runs.settings import Settings

_FEWEST_FOLDS = 5


def checked_dataset(data: object) -> Dataset:
    """Refuse all but a `Dataset`."""
    if not isinstance(data, Dataset):
        raise UajaxError(
            f"this takes a Dataset, not {type(data).__name__}; make one with data.read or "
            "data.from_arrays"
        )
    return data


def training_parts(data: Dataset, validation: Dataset | None) -> tuple[Dataset, Dataset | None]:
    """Of data that comes split: its training part, and its validation part unless one is given."""
    if validation is not None and _comes_split(checked_dataset(validation)):
        validation = validation.part("validation")
    if not _comes_split(data):
        return data, validation
    if (unplaced := np.asarray(data.parts) == "").any():
        warn(
            f"{data.source}: left out {unplaced.sum()} cases that are in no part "
            f"({name_some(data.ids[unplaced])}); give each case a part, or none"
        )
    if validation is None and np.any(data.parts == "validation"):
        validation = data.part("validation")
    return data.part("train"), validation


def _comes_split(data: Dataset) -> bool:
    return data.parts is not None and len(set(data.parts)) > 1


def leaves_out(settings: Settings) -> bool:
    """Whether a run is validated by leaving each subject out, which takes a Laplace posterior."""
    has_steps = settings.pooling == "learnt" or settings.attention in ("independent", "mc-dropout")
    is_alone = settings.ensemble == 1 and settings.posterior != "dropout"
    return settings.model == "events" and is_alone and not has_steps


def member_splits(rng: np.random.Generator, data: Dataset, settings: Settings) -> list[Split]:
    """Each member's cases, if no validation cases are given."""
    members, subjects = settings.ensemble or 1, len(np.unique(data.subject_ids))
    if leaves_out(settings):
        return [Split(np.arange(len(data)), np.arange(0))]
    if members == 1:
        return [hold_out(rng, data.subject_ids, strata(data), settings.validation)]
    if members > subjects >= _FEWEST_FOLDS:
        raise UajaxError(
            f"has {subjects} subjects to train on, and each of {members} members validates on its "
            f"own; give --ensemble {subjects} or fewer, or --validation",
            path=data.source,
        )
    return folds(rng, data.subject_ids, strata(data), max(members, _FEWEST_FOLDS))[:members]


def check_apart(validation: Dataset, *others: Dataset | None) -> None:
    """Refuse validation cases whose subjects are among the others."""
    for other in others:
        if other is not None and np.isin(validation.subject_ids, other.subject_ids).any():
            raise UajaxError(
                "shares subjects with the training data; keep each subject on one side",
                path=validation.source,
            )


def strata(data: Dataset) -> np.ndarray | None:
    """What to keep in proportion: each case's label or cause or, of timed labels, its highest."""
    if data.durations is not None and data.labels is not None:
        if data.labels.ndim == 1:
            return data.labels
        return 2 * data.labels[:, 0] + (data.labels[:, 1] > 1)  # recoded: by the horizon, or later
    if data.timed is None:
        return data.labels
    highest = np.zeros(len(data))
    values = data.timed.value
    np.fmax.at(highest, data.timed.case, values.reshape(len(values), -1)[:, 0])
    return highest
