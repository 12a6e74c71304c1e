"""Trained models, and their predictions and explanations for datasets."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from uajax._runtime.batching import as_batch, has_measurements, real_steps
from uajax._runtime.chunks import prediction_chunk
from uajax._runtime.keys import new_key
from uajax.core.contract import resolve
from uajax.core.explanation import NoContributionsError, explain
from uajax.core.fitted import Fitted, as_fitted, with_line
from uajax.core.prediction import predict
from uajax.core.progress import History
from uajax.data.dataset import Dataset
from uajax.data.grouping import group_numbers
from uajax.data.listing import ListingPreprocessor
from uajax.data.mismatch import refuse_changed
from uajax.data.preprocessing import Ending, Preprocessor
from uajax.data.sharded.source import Shards
from uajax.data.sharded.store import Stored
from uajax.decisions import Rule
from uajax.errors import UajaxError, name_some
from uajax.likelihoods import Bernoulli, Likelihood
from uajax.runs.explained import Explained
from uajax.runs.exporting import export
from uajax.runs.judged import Decided, decided
from uajax.runs.outcomes.base import Horizon, Outcome
from uajax.runs.outcomes.choosing import outcome_of
from uajax.runs.remarks import expected_by
from uajax.runs.rows import Rows, rows_first
from uajax.runs.settings import Settings
from uajax.runs.sharded import joined, predict_shards, predict_stored
from uajax.types import Batch, Prediction, TrainState


def seed_key(seed: int) -> Array:
    """The key that a run's seed stands for."""
    if not 0 <= seed < 2**31:
        raise UajaxError(f"the seed is {seed}; give a whole number from 0 to 2^31 - 1")
    return new_key(seed)


@dataclass(frozen=True, eq=False)
class Run:
    """A trained model with its preprocessing, its calibration and its rule for declining.

    `train` returns one, and `save` stores it. `Run(model, state)` wraps a model from `fit`.

    Attributes:
        model: the module.
        state: its parameters and hyperparameters; a trained or loaded run has a member axis.
        preprocessor: turns a `Dataset` into the model's inputs.
        settings: how it was trained.
        temperature: divides each sample's logit.
        rule: gives a class or `decisions.UNKNOWN` for each row of a prediction.
        conformal: the thresholds of `calibration.conformal_sets`, if sets were asked for; for a
            real outcome, those of `calibration.conformal_intervals`.
        history: the training curves.
        provenance: the task, versions, device, generator, data hash and each split's subjects;
            `save` keeps the last in a file of their own.
        likelihood: the one it was fitted with; needed only if the model has several logits.
        names: of the classes, or of several labels.
        details: what else its outcome keeps, such as the baseline hazards of a time to event.
        outputs: the number of logits, if there are several and the model has no `classes`.
    """

    model: Any
    state: TrainState
    preprocessor: Preprocessor | None = None
    settings: Settings | None = None
    temperature: float = 1.0
    rule: Rule = field(default_factory=Rule)
    conformal: np.ndarray | None = None
    history: History | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    likelihood: Likelihood | None = None
    names: tuple[str, ...] = ()
    outputs: int | None = None
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def task(self) -> str:
        """What the model predicts."""
        return self.provenance.get("task", "outcome")

    @property
    def samples(self) -> int:
        """The weight draws that a prediction makes by default."""
        return (self.settings and self.settings.samples) or 30

    @property
    def outcome(self) -> Outcome:
        """Its `kind`, such as binary or survival, is public; the rest of it is not."""
        classes = resolve(self.model).classes or self.outputs
        if self.likelihood is None and classes:
            raise UajaxError(
                "this model has several logits; give the likelihood it was fitted with"
            )
        asked = self.settings.outcome if self.settings else "auto"
        own = outcome_of(self.likelihood or Bernoulli(), classes, tuple(self.names), asked)
        return replace(own, task=self.task, **self.details)

    @property
    def attends_to_readings(self) -> bool:
        """Whether its explanations have a term for each measurement."""
        return isinstance(self.preprocessor, ListingPreprocessor)

    def rescaled(self, slope: ArrayLike, shift: ArrayLike, outcome: Outcome | None = None) -> "Run":
        """With logits of slope · logits + shift, and the details of the outcome that suits them."""
        params = self.state.params
        rescale = with_line if isinstance(params, Fitted) else resolve(self.model).rescale
        state = self.state._replace(params=rescale(params, slope, shift))
        return replace(self, state=state, details=outcome.details if outcome else self.details)

    def at_horizon(self, horizon: Horizon) -> "Run":
        """For a time to event: the run that gives the risk by this time, or by these, counted from
        the landmark in the durations' unit. An operating point moves along with the hazard."""
        outcome, shift = self.outcome.at_horizon(horizon)
        ratio = np.exp(shift.flat[0])
        rule = self.rule.moved(lambda risk: float(-np.expm1(ratio * np.log1p(-risk))))
        # The average risks were those by another time.
        provenance = {name: kept for name, kept in self.provenance.items() if name != "averages"}
        return replace(self.rescaled(1.0, shift, outcome), rule=rule, provenance=provenance)

    def accepting_shift(self, *names: str) -> "Run":
        """The run that takes these variables as they come, however unlike the training values."""
        inputs = (
            {*self.preprocessor.scales, *self.preprocessor.descriptors} if self.preprocessor else ()
        )
        if unknown := [name for name in names if name not in inputs]:
            raise UajaxError(f"the model has no input {name_some(unknown)}; check the spelling")
        accepted = sorted({*self.provenance.get("accepted_shifts", ()), *names})
        return replace(self, provenance=self.provenance | {"accepted_shifts": accepted})

    def _prepared_for(self, data: object) -> Preprocessor:
        if self.preprocessor is None or not isinstance(data, Dataset):
            raise UajaxError(
                "this takes a Dataset and a run that was trained on one; for arrays give "
                "run.predict or uajax.explain a Batch, from Python"
            )
        readings = (self.provenance.get("reading", {}), data.reading)
        then, now = (reading.get("options", {}).get("landmark") for reading in readings)
        if now is not None and then is None:
            raise UajaxError("this run was trained with no landmark; for one, train anew")
        return self.preprocessor

    def _checked_for(self, data: Dataset) -> Preprocessor:
        preprocessor = self._prepared_for(data)
        refuse_changed(data, expected_by(self))
        return preprocessor

    def batch(self, data: Dataset | Batch) -> Batch:
        """The model's inputs for a dataset; a `Batch` is passed through."""
        if not isinstance(data, Dataset):
            return as_batch(data)
        return self._checked_for(data)(self.outcome.inputs(data))

    def rows(self, data: Dataset) -> Rows:
        """The `case`, `time` and `labels` of each row of `predict(data)`."""
        preprocessor = self._prepared_for(data)
        if (data.timed if preprocessor.clock is None else data.labels) is not None:
            wanted = "a label for each time" if preprocessor.clock else "one label for each case"
            raise UajaxError(f"this run takes {wanted}; give it such labels", path=data.source)
        return Rows.of(self.outcome.recode(data), preprocessor)

    def predict(
        self,
        data: Dataset | Batch | Shards,
        *,
        samples: int | None = None,
        seed: int = 0,
        **options: Any,
    ) -> Prediction:
        """`uajax.predict` with this run's preprocessing and temperature; options go to it.

        A dataset's prediction has the `rows`, and takes little memory whatever their number.
        That of `data.shards` has the rows of their `cases`.
        """
        options = {
            "samples": self.samples if samples is None else samples,
            "temperature": self.temperature,
            "likelihood": self.outcome.stating if self.details else self.likelihood,
            **options,
        }
        prediction = self._predict(data, seed, options)
        return self.outcome.stated(prediction) if self.details else prediction

    def _predict(
        self, data: Dataset | Batch | Shards, seed: int, options: dict[str, Any]
    ) -> Prediction:
        if isinstance(data, Shards):
            return predict_shards(self, data, seed=seed, **options)[1]
        if isinstance(data, Stored):
            return predict_stored(self, data, seed=seed, **options)
        arguments = (seed_key(seed), self.model, self.state)
        if not isinstance(data, Dataset):
            return predict(*arguments, data, **options)
        parts, preprocessor = [], self._checked_for(data)
        for batch in preprocessor.batches(self.outcome.inputs(data)):
            if not has_measurements(batch):
                options.setdefault("batch_size", prediction_chunk(len(batch.ids)))
            steps = real_steps(batch) if preprocessor.clock else None
            parts.append(rows_first(predict(*arguments, batch, **options), steps))
        return joined(parts)

    def export(self, path: str | Path, *, seed: int = 0) -> None:
        """Write the default model's `predict` as a serialised `jax.export` program, for any number
        of cases and slots. It holds no patient's id.

        `jax.export.deserialize(bytes).call` takes `Measurements` as `data.to_batch(cases, like=
        training_data)` gives them; then the batch's `static`, if the run has static inputs; and
        then its `times`, if it predicts at each step. It gives a `Prediction`.
        """
        export(self, seed_key(seed), Path(path), errors=self.provenance.get("errors", False))

    def decide(self, data: Dataset, prediction: Prediction) -> Decided:
        """The decisions on `predict(data)` that `uajax predict` writes, with the reason for each
        that is declined. Unlike `rule`, it also declines cases whose data has changed."""
        return decided(self, data, prediction)

    def explain(
        self,
        data: Dataset,
        *,
        label: str | None = None,
        time: ArrayLike | None = None,
        samples: int | None = None,
        seed: int = 0,
        level: float = 0.9,
        **options: Any,
    ) -> Explained:
        """`uajax.explain` with the data's names, units and hours; options go to it.

        `label` picks a class (by default each case's likeliest) or one of several labels (the
        first). `time` picks the hour, or each case's, of a per-step prediction (its last).
        """
        return self._explain(data, label, time, samples, seed, level, by_reading=True, **options)

    def importance(
        self,
        data: Dataset,
        by: str = "input",
        *,
        label: str | None = None,
        time: ArrayLike | None = None,
        samples: int | None = None,
        seed: int = 0,
        level: float = 0.9,
    ) -> list[dict[str, Any]]:
        """What `explain(data).importance(by)` gives, without the cost of every reading's term."""
        by_reading = not resolve(self.model).encode_once
        explained = self._explain(data, label, time, samples, seed, level, by_reading=by_reading)
        return explained.importance(by)

    def _explain(
        self,
        data: Dataset,
        label: str | None,
        time: ArrayLike | None,
        samples: int | None,
        seed: int,
        level: float,
        by_reading: bool,
        **options: Any,
    ) -> Explained:
        """Unless it is `by_reading`, the result has only whole inputs' terms, and their names."""
        preprocessor, data = self._checked_for(data), self.outcome.inputs(data)
        lengths, clock = preprocessor.lengths(data), preprocessor.clock
        if time is not None:
            if clock is None or not np.isfinite(time).all():
                raise UajaxError(
                    "a time must be a number, and is for runs that predict at each step"
                )
            chosen = np.broadcast_to(clock.of_label(np.asarray(time)) + 1, len(data))
            if (outside := (chosen < 1) | (chosen > lengths)).any():
                end = clock.start + clock.step * (lengths[outside][0] - 1)
                raise UajaxError(
                    f"case {data.ids[outside][0]} runs from hour {clock.start:g} to {end:g}; give "
                    "a time within that",
                    path=data.source,
                )
            lengths = chosen
        if by_reading or not isinstance(preprocessor, ListingPreprocessor):
            ending = preprocessor.ending(data, lengths)
        else:
            ending = Ending(preprocessor.last_steps(data, lengths)[0], np.empty(0), np.empty(0))
        batch = ending.batch

        def mean() -> np.ndarray:
            predicted = self.predict(batch, samples=samples, seed=seed).mean
            return predicted[:, -1] if clock else predicted

        direction, target = self.outcome.direction(label, mean)
        options = {"samples": self.samples if samples is None else samples, **options}
        arguments = (seed_key(seed), self.model, self.state, batch)
        inputs = [*preprocessor.scales, *preprocessor.descriptors]
        group_of = group_numbers(inputs, preprocessor.groups)
        terms = explain(
            *arguments,
            level=level,
            direction=direction,
            groups=group_of,
            by_reading=by_reading,
            **options,
        )
        shape = terms.contributions.mean.shape[1:]
        if by_reading and shape != ending.values.shape[1:]:
            raise NoContributionsError(
                f"the model's contributions have shape {shape}; to be named they need one for each "
                f"step and variable, {ending.values.shape[1:]}"
            )
        is_laplace = getattr(resolve(self.model).weight_posterior, "spans_cohorts", False)
        observed, weights = self._observed(data, lengths, direction)
        return Explained.of(
            terms,
            data,
            preprocessor,
            lengths,
            **{name: value for name, value in ending._asdict().items() if name != "batch"},
            level=level,
            targets=np.broadcast_to(target, len(data)),
            wording=self.outcome.words,
            link=lambda scores: self.outcome.link(scores / self.temperature),
            group_of=group_of,
            averages=self.provenance.get("averages", {}),
            observed=observed,
            observed_weights=weights,
            sure_across_cohorts=is_laplace or as_fitted(self.state.params).root is not None,
        )

    def _observed(
        self, data: Dataset, lengths: np.ndarray, direction: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`Outcome.observed` at each case's explained row."""
        if data.labels is None and data.timed is None:
            return np.full(len(data), np.nan), np.ones(len(data))
        case, time, labels = self.rows(data)
        row = np.searchsorted(case, np.arange(len(data))) + (0 if time is None else lengths - 1)
        return self.outcome.observed(labels[row], direction)


def checked_run(run: object) -> Run:
    """Refuse all but a `Run`."""
    if not isinstance(run, Run):
        raise UajaxError(f"the run is a {type(run).__name__}; give uajax.Run(model, state)")
    return run
