"""Refitting a linear readout between epochs: its centre, its pairs and its posterior."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from uajax._runtime.batching import concatenate, inputs_only, take
from uajax._runtime.chunks import cut, take_chunk
from uajax._runtime.compiling import tuned
from uajax._runtime.processes import Share
from uajax._runtime.spilled import held_rows
from uajax._runtime.threads import blas_threads, map_in_threads
from uajax._runtime.tuning import tuning
from uajax.core.contract import LinearReadout
from uajax.core.evidence import Design, Fitter, Logits, Readout
from uajax.core.features import Features
from uajax.core.splits import Split
from uajax.errors import warn
from uajax.likelihoods import Likelihood
from uajax.ops.readout import STRIDE, pair_products
from uajax.types import Batch, Context

_MOST_FEATURES = 2**27  # rows × weights, which are held at once
_FEWEST_ROWS = 4096
_ROWS_PER_SUBJECT, _ENOUGH_ROWS = 5, 2**15
_THINNED_ROWS = 2048
_FIRST_STEPS = 4
_LOGIT_VARIANCE = 2.0  # under the first prior


class Slots(NamedTuple):
    """The labelled predictions that are used, sorted by row.

    Attributes:
        row: of the batch.
        step: within the row; 0 if it has one prediction.
        weight: its case's weight, over the chance with which it was chosen.
        trains: False for one that validates.
        even: whether it belongs to the subset that all had the same chance to be in.
    """

    row: Int[np.ndarray, " N"]
    step: Int[np.ndarray, " N"]
    weight: Float[np.ndarray, " N"]
    trains: Bool[np.ndarray, " N"]
    even: Bool[np.ndarray, " N"]


class Refitter:
    """For one member's split of `data`, whose `ids`, `weights` and `subjects` are given."""

    def __init__(
        self,
        model: LinearReadout,
        likelihood: Likelihood,
        data: Batch,
        split: Split,
        params: PyTree,
        chunk: int,
    ) -> None:
        self.model, self.likelihood, self.data, self.chunk = model, likelihood, data, chunk
        self.groups, self.gates = model.layout(params, data)
        y = np.asarray(data.y) if model.per_step else np.asarray(data.y)[:, None]
        known = (
            np.ones(y.shape, bool)
            if data.label_mask is None
            else np.reshape(data.label_mask, y.shape)
        )
        if model.per_step and data.mask is not None:
            known = np.logical_and(
                known, np.reshape(data.mask, (*y.shape[:2], *[1] * (y.ndim - 2)))
            )
        self.y, self.known = np.where(known, y, 0).astype(np.float32), known.astype(bool)
        self.share, self.slots = Share(held_rows(data)), self._choose(split)

    @property
    def entries(self) -> int:
        """Of the matrix of features."""
        return len(self.slots.row) * self.groups.shape[1]

    def _choose(self, split: Split) -> Slots:
        """All, or past a limit a sample that favours the labels which the base rate fits worst."""
        rows = np.union1d(split.train, split.validation)
        rows = rows[self.data.weights[rows] > 0]
        row, step = np.nonzero(self.known[rows].reshape(len(rows), self.y.shape[1], -1).any(axis=2))
        row, everyone = rows[row], np.ones(len(row), bool)
        slots = Slots(row, step, self.data.weights[row], np.isin(row, split.train), everyone)
        enough = max(_ROWS_PER_SUBJECT * len(np.unique(self.data.subjects[rows])), _ENOUGH_ROWS)
        most = min(enough, max(_MOST_FEATURES // self.groups.shape[1], _FEWEST_ROWS))
        if len(row) <= most:
            return slots
        if most < enough:
            warn(
                f"the model's final layer is fitted to a weighted sample of {most:,} of the "
                f"{len(row):,} labels; with fewer variables it takes more"
            )
        nothing = Features(np.zeros((len(row), 0), np.float32))
        need = self._fitter(nothing, slots).surprise(self.model.classes)
        need, chance = need + need.mean(), np.full(len(row), most / len(row))
        for _ in range(5):  # what the certain ones cannot use goes to the others
            chance = np.minimum(need * (most - np.sum(chance == 1)) / need[chance < 1].sum(), 1)
        draw = np.random.default_rng(0).random(len(row))
        slots = slots._replace(
            weight=(slots.weight / chance).astype("f4"), even=draw < chance.min()
        )
        return take(slots, draw < chance)

    def _fitter(self, features: Features, slots: Slots) -> Fitter:
        subjects = np.unique(self.data.subjects[slots.row], return_inverse=True)[1]
        y, known = self.y[slots.row, slots.step], self.known[slots.row, slots.step]
        design = Design(features, y, known, slots.weight * slots.trains, subjects)
        return Fitter(design, self.likelihood, not self.model.classes, self.groups)

    def _contexts(self, key: Array, params: PyTree, slots: Slots, thinning: float) -> Context:
        """At each slot. The values are `Features`, and have room for the pairs."""
        share, used = self.share.of(slots.row), np.unique(slots.row)
        slots = share.own(slots)
        values = np.zeros((len(slots.row), self.groups.shape[1]), np.float32)
        kernel, data = tuned(context_kernel, model=self.model), inputs_only(self.data)
        shared = jax.device_put({name: own for name, own in params.items() if name != "posterior"})

        def one(chunk: tuple[np.ndarray, int]) -> tuple[Context, np.ndarray]:
            return kernel(key, shared, take_chunk(data, *chunk), thinning), chunk[0]

        def pick(result: tuple[Context, np.ndarray]) -> Context:
            found, rows = result[0], result[1][result[1] >= 0]
            own = slice(*np.searchsorted(slots.row, [rows[0], rows[-1] + 1]))
            found = take(found, (np.searchsorted(rows, slots.row[own]), slots.step[own]))
            values[own, : found.values.shape[1]] = found.values
            return found._replace(values=None)

        chunks = cut(data, used, self.chunk * max(tuning().cases // 64, 1))
        # Another process's rows stay in a chunk, so that its noise is that of one process.
        chunks = [own for own in chunks if self.share.holds_any(own[0])] or chunks[:1]
        found = share.whole(concatenate(map_in_threads(one, chunks, pick)))
        return found._replace(values=Features(values, share))

    def _add_pairs(self, features: Features, directions: np.ndarray, mean: np.ndarray) -> None:
        """To features that are less `mean`, or are to be."""
        x, size = features.held, len(directions)
        p = x[:, :size] @ directions + mean[:size] @ directions
        for rows in _blocks(len(p)):
            x[rows, size:] = pair_products(p[rows]) - mean[size:]

    def _features(self, context: Context, params: PyTree) -> Features:
        features, mean = context.values, params["posterior"]["mean"]
        features.held[:, : len(self.gates)] -= mean[: len(self.gates)]
        self._add_pairs(features, params["frame"]["directions"], mean)
        return features

    def _recentred(self, context: Context, params: PyTree) -> PyTree:
        """With c's mean at 0 again, so that an ordinary record's contributions are about 0."""
        weights, features, size = (
            self.slots.weight * self.slots.trains,
            context.values,
            len(self.gates),
        )
        opened = np.maximum(weights @ context.gates, 1e-6)[self.gates]
        shift, gates = (
            features.weighted_sum(weights)[:size] / opened,
            features.share.own(context.gates),
        )
        for rows in _blocks(len(gates)):
            features.held[rows, :size] -= np.take(gates[rows], self.gates, axis=1) * shift
        return {**params, "frame": {**params["frame"], "centre": params["frame"]["centre"] + shift}}

    def refit(self, key: Array, params: PyTree) -> tuple[PyTree, float]:
        """The parameters with the readout that suits their attention, and the mean NLL of labels
        that were not trained on: those that validate or, without any, each subject's in turn."""
        with blas_threads(self.entries):
            return self._refit(key, params)

    def _refit(self, key: Array, params: PyTree) -> tuple[PyTree, float]:
        context = self._contexts(key, params, self.slots, 0.0)
        params = self._recentred(context, params)
        fitter = self._fitter(self._features(context, params), self.slots)
        readout, variance = _readout(params), None
        if not params["frame"]["directions"].any():
            readout, directions = self._start(fitter, readout, params["frame"]["directions"].shape)
            params = {**params, "frame": {**params["frame"], "directions": directions}}
        readout, variance = fitter.step(readout, variance)
        readout = fitter.step(fitter.reweigh(readout), variance)[0]
        params = _with_readout(params, readout)
        params["unmeasured"] = self._unmeasured(key, params, fitter.design.features, readout)
        weights = self.slots.weight * (self.slots.trains.all() | ~self.slots.trains)
        labels = fitter.design.known.reshape(len(weights), -1).sum(axis=1)
        return params, -float(
            weights @ fitter.log_probs(fitter.left_out(readout)) / (weights @ labels)
        )

    def _start(
        self, fitter: Fitter, readout: Readout, shape: tuple[int, int]
    ) -> tuple[Readout, np.ndarray]:
        """Find each input's relevance with no pairs, and then the directions that are paired."""
        x, weights = fitter.design.features, fitter.design.weights / fitter.design.weights.sum()
        (size, count), relevance, variance = shape, readout.posterior["relevance"].copy(), None
        relevance[0] = _LOGIT_VARIANCE / max(x.column_squares(weights).sum(), 1e-3)
        readout = readout._replace(posterior={**readout.posterior, "relevance": relevance})
        for _ in range(_FIRST_STEPS):
            readout, variance = fitter.step(readout, variance)
            own, readout = readout.posterior, fitter.reweigh(readout)
        directions = (own["scale"][:, :1] * own["basis"][:, -count:])[:size]
        # Rounding decides an eigenvector's sign, which would then decide every later weight draw.
        directions = directions * np.where(np.sum(directions**3, axis=0) < 0, -1, 1).astype("f4")
        spread = np.sqrt(weights @ np.sum(x.times(directions) ** 2, axis=1))
        directions = (directions / max(spread, 1e-6)).astype(np.float32)
        self._add_pairs(x, directions, own["mean"])
        return readout, directions

    def _unmeasured(
        self, key: Array, params: PyTree, features: Features, readout: Readout
    ) -> PyTree:
        rows = np.random.default_rng(0).permutation(np.unique(self.slots.row[self.slots.trains]))
        chosen = np.isin(self.slots.row, rows[: _THINNED_ROWS // (2 if self.model.per_step else 1)])
        slots = take(self.slots, chosen)
        thinned = self._contexts(key, params, slots, 1.0)
        before = features.rows(chosen)
        change = before.share.whole(before.held - self._features(thinned, params).held)
        return self.model.fit_unmeasured(self.data, thinned, change, readout.weights, slots.weight)

    def left_out(self, key: Array, params: PyTree) -> tuple[Slots, Logits, Float[np.ndarray, " N"]]:
        """An even sample of the slots, their logits had their subjects been left out, and σ."""
        context = self._contexts(key, params, self.slots, 0.0)
        fitter = self._fitter(self._features(context, params), self.slots)
        mean, variance = fitter.left_out(_readout(params))
        return take(
            (self.slots, Logits(mean, variance + context.noise), context.sigma), self.slots.even
        )


@partial(jax.jit, static_argnames="model")
@jax.default_matmul_precision("highest")
def context_kernel(
    key: Array, params: PyTree, batch: Batch, thinning: float, *, model: LinearReadout
) -> Context:
    """The model's context for one chunk."""
    return model.context(jax.random.fold_in(key, batch.ids[0]), params, batch, thinning)


def _blocks(rows: int) -> list[slice]:
    """Small enough to stay in the cache."""
    return [slice(start, start + 128) for start in range(0, rows, 128)]


def _readout(params: PyTree) -> Readout:
    own = params["posterior"]
    weights = STRIDE * params["readout"] * own["scale"]
    return Readout(weights, params["bias"] + own["mean"] @ weights, own)


def _with_readout(params: PyTree, readout: Readout) -> PyTree:
    own = readout.posterior
    new = {
        "readout": readout.weights / (STRIDE * own["scale"]),
        "bias": readout.bias - own["mean"] @ readout.weights,
        "posterior": own,
    }
    return {**params, **jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), new)}
