"""A run before its training: its outcome, its splits, its inputs and its fresh members."""

import dataclasses
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import PyTree

from uajax._runtime.batching import inputs_only, take
from uajax.core.contract import resolve
from uajax.core.draws import output_shapes
from uajax.core.forms import as_model
from uajax.core.loop import Recipe, Schedule
from uajax.core.members import Members, fresh_state
from uajax.core.objective import Bound, Objective
from uajax.core.optimizers import Optimizer
from uajax.core.splits import Split, hold_out
from uajax.core.step import init
from uajax.data.damage import with_damage
from uajax.data.dataset import Dataset, concatenate
from uajax.data.listing import ListingPreprocessor
from uajax.data.preprocessing import Preprocessor
from uajax.data.sharded.store import Stored
from uajax.errors import UajaxError, name_some
from uajax.likelihoods import is_real
from uajax.models import MODELS
from uajax.models.kinds import get_kind
from uajax.runs.outcomes.base import Outcome, Units
from uajax.runs.outcomes.choosing import infer_outcome
from uajax.runs.rows import Rows
from uajax.runs.run import seed_key
from uajax.runs.settings import Settings
from uajax.runs.splitting import check_apart, leaves_out, member_splits
from uajax.types import Batch, Hyper, Model

if TYPE_CHECKING:
    from uajax.runs.defaults import Settled

_OF_INPUTS = ("steps", "channels", "ranks", "static", "window", "step_hours", "max_variables")


class Job(NamedTuple):
    """`data` is what the members train and validate on; `holdout` is kept for guarantees.

    `splits` and `labels` go by the rows of `batch`, whose labels are standardised by `units`. The
    default model has no `batch`: there `splits` go by cases, and `labels` by the rows of a
    prediction. `custom` is a model of the user's, with the parameters to start from.
    """

    settings: "Settled"
    outcome: Outcome
    data: Dataset
    holdout: Dataset | None
    preprocessor: Preprocessor
    batch: Batch | None
    splits: list[Split]
    labels: np.ndarray
    units: Units | None
    custom: tuple[Model, PyTree] | None = None
    optimizer: Optimizer = optax.adam

    @property
    def subjects(self) -> np.ndarray:
        """The subject of each row that `splits` go by."""
        if self.batch is None:
            return self.data.subject_ids
        case, _ = self.preprocessor.segments(self.preprocessor.lengths(self.data))
        return self.data.subject_ids[case]

    @property
    def label_counts(self) -> np.ndarray:
        """Each case's rows in a prediction."""
        return (
            self.preprocessor.lengths(self.data)
            if self.preprocessor.clock
            else np.ones(len(self.data), int)
        )

    @property
    def targets(self) -> np.ndarray:
        """`labels` as the likelihood takes them."""
        if self.units:
            return (self.labels - np.float32(self.units.centre)) / np.float32(self.units.spread)
        return self.outcome.targets(self.labels)

    @property
    def weights(self) -> np.ndarray:
        """Each case's, with a mean of 1."""
        weights = np.ones(len(self.data)) if self.data.weights is None else self.data.weights
        return (weights / weights.mean()).astype(np.float32)

    @property
    def model(self) -> Model:
        """Ours, with the fields that the settings and the data give it; or the user's."""
        if self.custom:
            return self.custom[0]
        s, per_step = self.settings, self.preprocessor.clock is not None
        values: dict[str, Any] = dataclasses.asdict(s) | {"classes": self.outcome.outputs}
        values |= {"per_step": per_step, "reverse": s.reverse and not per_step}
        values |= {"num_variables": len(self.preprocessor.scales)}
        values |= {"posterior": "laplace" if s.posterior == "auto" else s.posterior}
        if isinstance(self.preprocessor, ListingPreprocessor):
            values |= _input_numbers(s, self.preprocessor)
            if s.attention == "ua+" and is_real(self.outcome.likelihood):
                values["attention"] = "ua"  # the predicted scale is the output's noise already
        if s.model not in MODELS:
            raise UajaxError("a model of your own is given in Python: uajax.train(data, model=...)")
        kind = resolve_name(MODELS[s.model])
        return kind(
            **{f.name: values[f.name] for f in dataclasses.fields(kind) if f.name in values}
        )

    @property
    def recipe(self) -> Recipe:
        """The model and its objective."""
        s, likelihood = self.settings, self.outcome.likelihood
        bound: Bound = "elbo" if s.bound == "elbo" else "multi-sample"
        objective = Objective(as_model(self.model), likelihood, s.train_samples, bound=bound)
        return Recipe(
            objective, self.optimizer, averaging=0.99 if s.averaging is None else s.averaging
        )

    def for_custom(self, model: Model, params: PyTree) -> "Job":
        """With a model of the user's in place of ours, and no damaged copy if it has no σ."""
        assert self.batch is not None
        job, resolved = self._replace(custom=(model, params)), resolve(model)
        if resolved.closed_form_fit:
            raise UajaxError("for attention over measurements give Settings(model='events')")
        if resolved.per_step != (self.preprocessor.clock is not None):
            labels = "each case" if resolved.per_step else "each step"
            raise UajaxError(f"the labels are for {labels}; set the model's `per_step` to match")
        try:
            state = init(
                seed_key(0), model, take(inputs_only(self.batch), np.s_[:1]), params=params
            )
            output = output_shapes(model, state, self.batch)
        except TypeError as error:
            raise UajaxError(
                f"the model fails on a case whose x has shape {self.batch.x.shape[1:]}, for steps, "
                f"variables and channels ({error}); `steps` and `channels` are settings"
            ) from error
        wanted = (self.outcome.outputs,) if self.outcome.outputs else ()
        if (shape := output.logits.shape[resolved.per_step :]) != wanted:
            raise UajaxError(
                f"the model's logits have shape {shape}, and this {self.outcome.kind} outcome "
                f"needs {wanted}"
            )
        intact = self.batch._replace(damaged=None, sigma_prior=None)
        return job._replace(batch=intact) if output.sigma is None else job

    def members(self) -> Members:
        """The fresh ensemble, as one team."""
        assert self.batch is not None
        s, recipe, members = self.settings, self.recipe, []
        # A case's steps say much the same, so together they count as one label does against the
        # penalty, and against σ's own loss.
        labels = len(self.data if self.data.timed is None else self.data.timed.case)
        for member, split in enumerate(self.splits):
            rates = {name: v for name in Hyper._fields if (v := getattr(s, name)) is not None}
            cases = len(split.train) * len(self.data) / len(self.labels)
            hyper = Hyper(**rates)._replace(
                penalty=(s.penalty + (s.penalty_per_case or 0) * cases) * labels / len(self.data),
                sigma_weight=rates["sigma_weight"] * labels / len(self.labels),
            )
            init_key, train_key = jax.random.split(jax.random.fold_in(seed_key(s.seed), member))
            state = fresh_state(
                init_key, recipe, self.batch, split, hyper, self.custom and self.custom[1]
            )
            members.append((split, train_key, state))
        schedule = Schedule(s.epochs, s.patience, s.batch_size)
        return Members.team(recipe, schedule, self.batch, members)


def _input_numbers(settings: Settings, preprocessor: ListingPreprocessor) -> dict[str, list[int]]:
    """The fields of `EventAttention` that number its inputs."""
    statics, descriptors = preprocessor.static_inputs, preprocessor.descriptors
    inputs = [*preprocessor.scales, *statics]
    found = {"static_inputs": [list(descriptors).index(name) for name in statics]}
    for way in ("rises", "falls"):
        for name in (names := getattr(settings, way) or ()):
            if name not in inputs or (name in descriptors and descriptors[name].categories):
                raise UajaxError(
                    f"--{way} names {name!r}, which is no numeric input; choose from "
                    f"{name_some(inputs, 10)}"
                )
        found[way] = [inputs.index(name) for name in names]
    return found


def inputs_key(settings: Settings) -> tuple[Any, ...]:
    """All that `prepare` reads of the settings, so that a sweep's members can share its work."""
    s, kind = settings, get_kind(settings.attention)
    splits = (s.seed, s.ensemble, s.validation, s.needs_holdout and s.holdout, leaves_out(s))
    sigma = bool(s.sigma_weight != 0 and kind.sigma)
    return (*splits, sigma, s.outcome, s.horizon, *(getattr(s, name) for name in _OF_INPUTS))


def check_settings(settings: Settings, outcome: Outcome) -> None:
    """Refuse what does not go with the kind of attention or of outcome."""
    if settings.score == "sigma" and get_kind(settings.attention).sigma != "input":
        raise UajaxError(f"σ does not vary with {settings.attention} attention; use another score")
    if settings.score == "reach" and is_real(outcome.likelihood):
        raise UajaxError("the score reach is for classes; for a number leave it out")
    if settings.score == "reach" and settings.bounds_errors and outcome.several_labels:
        raise UajaxError("with several labels, a bound on errors needs another score than reach")
    if (settings.rises or settings.falls) and outcome.kind in ("multiclass", "multilabel"):
        raise UajaxError(
            f"--rises and --falls need one risk or number, not a {outcome.kind} outcome"
        )
    if both := {*(settings.rises or ())} & {*(settings.falls or ())}:
        raise UajaxError(f"{min(both)} cannot both rise and fall; name it once")
    for name in outcome.refuses:
        if getattr(settings, name):
            raise UajaxError(f"{name} does not apply to a {outcome.kind} outcome; leave it out")


def prepare(data: Dataset, settings: "Settled", validation: Dataset | None = None) -> Job:
    """Split the cases, fit the preprocessing on those that train, and make the inputs."""
    holdout_rng, split_rng, damage_rng, sample_rng = np.random.default_rng(settings.seed).spawn(4)
    store = data.store if isinstance(data, Stored) else None
    data, labels = data.labelled()
    outcome = infer_outcome(data, labels, settings.outcome, settings.horizon)
    check_settings(settings, outcome)
    outcome = outcome.under_evidence() if settings.model == "events" else outcome
    data = outcome.recode(outcome.inputs(data))
    outcome.check(data.labelled()[1], data)
    holdout = None
    if settings.needs_holdout:
        # Not stratified: the guarantees assume a plain random sample.
        data, holdout = map(
            data.take, hold_out(holdout_rng, data.subject_ids, None, settings.holdout)
        )
    if validation is not None:
        validation = outcome.recode(outcome.inputs(validation.labelled()[0]))
        check_apart(validation, data, holdout)
        split = Split(np.arange(len(data)), len(data) + np.arange(len(validation)))
        data, splits = concatenate([data, validation]), [split] * settings.ensemble
    else:
        splits = member_splits(split_rng, data, settings)

    rows = np.unique(np.concatenate([split.train for split in splits]))
    training = data if len(rows) == len(data) else data.take(rows)
    preprocessor = _fit_inputs(store.sample(sample_rng, training) if store else training, settings)
    units = outcome.units(training.labelled()[1])
    if store and settings.max_variables is None and isinstance(preprocessor, ListingPreprocessor):
        preprocessor = preprocessor.with_variables(store.variables)
    job = Job(settings, outcome, data, holdout, preprocessor, None, splits, labels, units)
    if settings.channels:
        return _with_batch(job, damage_rng)
    if store:
        job = job._replace(data=store.of(data))
    elif training is data:
        preprocessor.report_window(data)
    else:
        preprocessor.report(data)
    return job._replace(labels=Rows.of(data, preprocessor).labels.astype(np.float32))


def _fit_inputs(training: Dataset, settings: Settings) -> Preprocessor:
    options = {name: getattr(settings, name) for name in _OF_INPUTS}
    if settings.channels:
        return Preprocessor.fit(training, **options)
    options.update(channels=(), ranks=True)
    return ListingPreprocessor.fit(training, **options)


def _with_batch(job: Job, rng: np.random.Generator) -> Job:
    """For a model that reads a case as steps. Its splits and labels then go by the batch's rows."""
    data, settings, preprocessor = job.data, job.settings, job.preprocessor
    batch, case = preprocessor(data), preprocessor.segments(preprocessor.lengths(data))[0]
    splits = [
        Split(*(np.flatnonzero(np.isin(case, part)) for part in split)) for split in job.splits
    ]
    job = job._replace(splits=splits, labels=batch.y)
    weights = None if data.weights is None else job.weights[case]
    batch = batch._replace(y=job.targets, weights=weights)
    if settings.sigma_weight != 0 and get_kind(settings.attention).sigma:
        batch = with_damage(rng, batch, data, preprocessor)
    return job._replace(batch=batch)
