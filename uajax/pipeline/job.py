"""A run before its training: its splits, its inputs and its fresh members."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from uajax.batching import stack
from uajax.data.damage import with_damage
from uajax.data.dataset import Dataset, concatenate
from uajax.data.preprocessing import Preprocessor
from uajax.data.splits import Split, folds, hold_out
from uajax.errors import UajaxError
from uajax.models.kinds import get_kind
from uajax.models.retain import Retain
from uajax.objective import Bound
from uajax.run import seed_key
from uajax.settings import Settings
from uajax.training import init
from uajax.training.epoch import Recipe
from uajax.training.loop import Schedule
from uajax.types import Batch, Hyper, TrainState

_FEWEST_FOLDS = 5


class Job(NamedTuple):
    """`data` is what the members train and validate on; `holdout` is kept for guarantees."""

    settings: Settings
    data: Dataset
    holdout: Dataset | None
    splits: list[Split]
    preprocessor: Preprocessor
    batch: Batch

    @property
    def recipe(self) -> Recipe:
        """The model and its objective."""
        s = self.settings
        bound: Bound = "elbo" if s.bound == "elbo" else "multi-sample"
        return Recipe(build_model(s), samples=s.train_samples, bound=bound, averaging=s.averaging)

    @property
    def schedule(self) -> Schedule:
        """When training stops."""
        s = self.settings
        return Schedule(s.epochs, s.patience, s.batch_size, together=True)

    def members(self) -> tuple[list[Array], TrainState]:
        """Each member's training key, and their fresh states along a member axis."""
        s, keys, states = self.settings, [], []
        for member, split in enumerate(self.splits):
            hyper = Hyper(**{name: getattr(s, name) for name in Hyper._fields})
            hyper = hyper._replace(penalty=s.penalty + s.penalty_per_case * len(split.train))
            init_key, train_key = jax.random.split(jax.random.fold_in(seed_key(s.seed), member))
            weights = np.bincount(split.train, minlength=len(self.data)).astype(np.float32)
            own = self.batch._replace(weights=weights)
            keys.append(train_key)
            states.append(init(init_key, self.recipe.model, own, hyper=hyper))
        return keys, stack(states)


def build_model(settings: Settings) -> Retain:
    """The module that these settings describe."""
    values = dataclasses.asdict(settings)
    return Retain(
        **{f.name: values[f.name] for f in dataclasses.fields(Retain) if f.name in values}
    )


def prepare(data: Dataset, settings: Settings, validation: Dataset | None = None) -> Job:
    """Split the cases, fit the preprocessing on those that train, and make the inputs."""
    kind = get_kind(settings.attention)
    if settings.score == "sigma" and kind.sigma != "input":
        raise UajaxError(f"σ does not vary with {settings.attention} attention; use another score")
    holdout_rng, split_rng, damage_rng = np.random.default_rng(settings.seed).spawn(3)
    data, labels = data.labelled()
    _check_classes(data, labels)
    holdout = None
    if settings.needs_holdout:
        # Not stratified: the guarantees assume a plain random sample.
        rest, held = hold_out(holdout_rng, data.subject_ids, None, settings.holdout)
        data, labels, holdout = data.take(rest), labels[rest], data.take(held)
    if validation is not None:
        validation = validation.labelled()[0]
        _check_apart(validation, data, holdout)
        split = Split(np.arange(len(data)), len(data) + np.arange(len(validation)))
        data, splits = concatenate([data, validation]), [split] * settings.ensemble
    elif settings.ensemble == 1:
        splits = [hold_out(split_rng, data.subject_ids, labels, settings.validation)]
    else:
        count = max(settings.ensemble, _FEWEST_FOLDS)
        splits = folds(split_rng, data.subject_ids, labels, count)[: settings.ensemble]

    training = np.unique(np.concatenate([split.train for split in splits]))
    preprocessor = Preprocessor.fit(
        data if len(training) == len(data) else data.take(training),
        steps=settings.steps,
        channels=settings.channels,
        ranks=settings.ranks,
        static=settings.static,
    )
    batch = preprocessor(data)
    if settings.sigma_weight and kind.sigma:
        batch = with_damage(damage_rng, batch, data, preprocessor)
    return Job(settings, data, holdout, splits, preprocessor, batch)


def _check_classes(data: Dataset, labels: np.ndarray) -> None:
    if not np.isin(labels, (0, 1)).all():
        raise UajaxError("a label is neither 0 nor 1; recode the labels", path=data.source)
    positives = int(labels.sum())
    if min(positives, len(labels) - positives) < 2:
        raise UajaxError(
            f"{positives} of {len(labels)} labels for {data.task} are 1; training needs at least "
            "two cases of each class. Check the task and the outcomes file, or add cases",
            path=data.source,
        )


def _check_apart(validation: Dataset, *others: Dataset | None) -> None:
    for other in others:
        if other is not None and np.isin(validation.subject_ids, other.subject_ids).any():
            raise UajaxError(
                "shares subjects with the training data; keep each subject on one side",
                path=validation.source,
            )
