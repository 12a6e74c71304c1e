"""Training the default model on a dataset, and validating it by leaving each subject out."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from uajax._runtime.batching import concatenate, real_steps, stack, take
from uajax._runtime.compiling import tuned
from uajax._runtime.processes import from_each
from uajax._runtime.sums import Held
from uajax.core.contract import resolve
from uajax.core.intervals import Doubt
from uajax.core.moments import Moments, Tally
from uajax.core.progress import History, Progress
from uajax.core.solving import RATES, history_of, solve
from uajax.data.listing import ListingPreprocessor
from uajax.data.preprocessing import with_labels
from uajax.data.sharded.store import Stored
from uajax.data.timeline import ranks_within
from uajax.errors import UajaxError
from uajax.likelihoods import Likelihood
from uajax.runs.preparing import Job
from uajax.runs.rows import by_weight, rows_first
from uajax.runs.run import Run, seed_key
from uajax.types import Batch, Hyper, LeftOut, Output, Prediction, TrainState

_DRAWS = 12


def solve_job(job: Job, folder: Path | None) -> tuple[Progress, LeftOut | None]:
    """Its fitted members, as if after one epoch; and the first one's left-out logits. What does not
    fit in memory waits in the `folder`."""
    s, model, is_stored = job.settings, job.model, isinstance(job.data, Stored)
    rates = {name: v for name in Hyper._fields if (v := getattr(s, name)) is not None}
    hyper = Hyper(*map(np.float32, RATES._replace(dropout=0.0)._replace(**rates)))
    states, histories, first = [], [], None
    for member, split in enumerate(job.splits):
        key = jax.random.fold_in(seed_key(s.seed), member)
        if model.needs_steps:  # type: ignore[attr-defined]
            state, history = _with_steps(key, job, split.train, split.validation, hyper)
        else:
            per_step = job.preprocessor.clock is not None
            pieces = (Held.cut([block], per_step=per_step) for block in _labelled(job, split.train))
            cases = Held(pieces, shared=is_stored, spills=is_stored, folder=folder)
            params, left_out = solve(key, model, cases, hyper, job.outcome.likelihood)
            assert left_out is not None
            state, history = TrainState(params, None, np.int32(0), hyper), history_of(left_out)
            first = first or left_out
        states.append(state._replace(opt_state=None))
        histories.append(history)
    epochs = max(len(curve.train_loss) for curve in histories)
    histories = jax.tree.map(
        lambda curve: np.pad(curve, (0, epochs - len(curve)), constant_values=np.nan), histories
    )
    best = stack(jax.device_get(states))
    return Progress(
        best, best.params, best, History(*(curve.T for curve in stack(histories)))
    ), first


def validation_loss(job: Job, done: Progress) -> float:
    """The mean NLL of each member's validation cases or, without any, of the left-out labels."""
    if job.model.needs_steps or not len(job.splits[0].validation):  # type: ignore[attr-defined]
        return float(np.nanmin(done.history.validation_loss, axis=0).mean())
    from uajax.core.loop import validation_sums

    sums, per_step = (
        tuned(validation_sums, objective=job.recipe.objective),
        bool(job.preprocessor.clock),
    )
    found = [
        sums(seed_key(0), take(done.best, member), chunk)
        for member, split in enumerate(job.splits)
        for chunk in Held.cut(_labelled(job, split.validation), per_step=per_step)
    ]
    total, weight = np.sum(found, axis=0)
    return float(total / weight)


def _with_steps(
    key: Array, job: Job, train: np.ndarray, validation: np.ndarray, hyper: Hyper
) -> tuple[TrainState, History]:
    from uajax._runtime.buckets import padded_alike
    from uajax.core.fit import fit  # it imports Optax

    if isinstance(job.data, Stored):
        raise UajaxError(
            "gradient steps are not taken shard by shard; leave --pooling and --attention out"
        )
    s = job.settings
    batches = (
        concatenate(padded_alike(list(_labelled(job, numbers)))) for numbers in (train, validation)
    )
    options = {name: getattr(s, name) for name in ("epochs", "patience", "batch_size", "bound")}
    return fit(
        key,
        job.model,
        *batches,
        hyper=hyper,
        likelihood=job.outcome.likelihood,
        optimizer=job.optimizer,
        samples=s.train_samples,
        progress=False,
        **options,
    )


def _inputs(job: Job, cases: np.ndarray) -> Iterator[tuple[np.ndarray, Batch]]:
    """Some of `cases` at a time, with whole subjects; of shards, those that this process holds."""
    preprocessor, data = job.preprocessor, job.data
    assert isinstance(preprocessor, ListingPreprocessor)
    if data.subjects is not None:
        cases = cases[np.argsort(data.subjects[cases], kind="stable")]
    chosen = data if np.array_equal(cases, np.arange(len(data))) else data.take(cases)
    pieces = (
        data.store.held(chosen) if isinstance(data, Stored) else [(np.arange(len(cases)), chosen)]
    )
    lengths = preprocessor.lengths(chosen)
    for places, piece in pieces:
        for rows, block in preprocessor.blocks(piece):
            yield cases[places[rows]], preprocessor.inputs(block, lengths[places[rows]])


def _label_rows(counts: np.ndarray, cases: np.ndarray) -> np.ndarray:
    """Where these cases' labels are in `job.labels`."""
    row, step = ranks_within(counts[cases])
    return (np.cumsum(counts) - counts)[cases][row] + step


def _labelled(job: Job, cases: np.ndarray) -> Iterator[Batch]:
    per_step, data = job.preprocessor.clock is not None, job.data
    subjects = np.unique(data.subject_ids, return_inverse=True)[1].astype(np.int32)
    targets, counts, weights = job.targets, job.label_counts, job.weights
    for numbers, batch in _inputs(job, cases):
        batch = with_labels(batch, targets[_label_rows(counts, numbers)], per_step=per_step)
        yield batch._replace(
            times=batch.times if per_step else None,
            ids=numbers.astype(np.int32),
            subjects=None if data.subjects is None else subjects[numbers],
            weights=weights[numbers],
            label_mask=~np.isnan(batch.y),
        )


def predict_cases(
    job: Job, run: Run, cases: np.ndarray, **options: object
) -> tuple[Prediction, np.ndarray, np.ndarray]:
    """The prediction for these cases with rows first, the rows' labels, and their weights."""
    per_step, counts = job.preprocessor.clock is not None, job.label_counts
    parts: list[tuple[Prediction, np.ndarray, np.ndarray]] = []
    for numbers, batch in _inputs(job, cases):
        found = run.predict(batch, **options)._replace(weights=None)  # type: ignore[arg-type]
        found = rows_first(found, real_steps(batch) if per_step else None)
        parts.append(
            (
                found,
                job.labels[_label_rows(counts, numbers)],
                np.repeat(job.weights[numbers], counts[numbers]),
            )
        )
    if isinstance(job.data, Stored):
        parts = [part for each in from_each(parts) for part in each]
    return concatenate([(Prediction(*found), labels, weights) for found, labels, weights in parts])


class Unseen(NamedTuple):
    """Draws of labelled rows' left-out logits before any rescaling, and what goes with them."""

    logits: Float[np.ndarray, "N S C"]
    unmeasured: Float[np.ndarray, "N C"]
    residual: Float[np.ndarray, "N C"]
    sigma: Float[np.ndarray, " N"]
    labels: np.ndarray

    @classmethod
    def of(cls, job: Job, left_out: LeftOut) -> "Unseen":
        """In the order of the job's labels."""
        from scipy.special import ndtri

        rows = np.flatnonzero(left_out.weight > 0)
        rows = rows[np.lexsort(left_out.place[rows].T[::-1])]
        (case, step), kept = left_out.place[rows].T, take(left_out._replace(loss=None), rows)
        labels = job.labels[(np.cumsum(job.label_counts) - job.label_counts)[case] + step]
        # The normal's quantiles stand for it better than so few random draws would.
        quantiles = ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS)
        quantiles = np.tile(quantiles[:, None] / quantiles.std(), kept.logits.shape[1])
        epsilon = np.random.default_rng(0).permuted(quantiles, axis=0).astype(np.float32)
        logits = kept.logits[:, None] + np.sqrt(kept.variance)[:, None] * epsilon
        unmeasured = kept.unmeasured
        if resolve(job.model).draws_unmeasured:
            logits += np.sqrt(unmeasured)[:, None] * np.roll(epsilon, 1, axis=0)
            unmeasured = 0 * unmeasured
        found = cls(logits, unmeasured, kept.residual, kept.sigma, labels)
        return found if job.data.weights is None else take(found, by_weight(kept.weight))

    def predict(
        self, run: Run, *, return_samples: bool = False, **_: object
    ) -> tuple[Prediction, np.ndarray]:
        """The prediction under this run's rescaling and temperature, and the labels."""
        slope, shift = run.state.params["line"][0]
        logits = (slope * self.logits + shift)[:, :, None]
        variances = slope**2 * np.stack([self.unmeasured, self.residual])
        if not run.outcome.outputs:
            logits, variances = logits[..., 0], variances[..., 0]
        summary = tuned(_summary, brief=True, likelihood=run.outcome.stating)
        prediction = jax.device_get(summary(logits, variances, self.sigma, run.temperature))
        return run.outcome.stated(prediction)._replace(
            logits=logits if return_samples else None
        ), self.labels


@partial(jax.jit, static_argnames="likelihood")
def _summary(
    logits: Array, variances: Array, sigma: Array, temperature: float, *, likelihood: Likelihood
) -> Prediction:
    used, sigma = jnp.ones(_DRAWS, bool), jnp.broadcast_to(sigma, (_DRAWS, len(sigma)))
    logits = jnp.moveaxis(logits, 0, 2)
    moments = Moments.of(likelihood, logits, temperature, sigma, used)
    tally = Tally.start(moments).add(moments, *map(jnp.int32, (_DRAWS, 0, 0)))
    unmeasured, residual = (jnp.broadcast_to(variance, logits.shape) for variance in variances)
    output = Output(logits, unmeasured=unmeasured, residual=residual)
    doubt = Doubt.of(likelihood, output, temperature, used, False)
    return doubt.interval(tally.prediction(likelihood, 1, _DRAWS), likelihood, 1, nested=False)
