"""The pytrees of arrays that flow through training and prediction.

Shapes use N cases, T steps, F features, C classes, S weight draws and R noise draws.
"""

from collections import namedtuple
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from jax import Array, export

from uajax.errors import UajaxError


class Batch(NamedTuple):
    """Cases along the first axis of every field. Only `x` is required.

    Attributes:
        x: the inputs, as the model takes them. Ours take [N, T, F] for T steps and F features;
            `Retain` and `Transformer` also take [N, T, F, J], with J channels for each feature,
            and `EventAttention` takes `Measurements`.
        y: labels, [N].
        mask: [N, T], True at real steps or slots. Padding may hold anything, NaN included.
        static: inputs that do not vary in time, [N, G] or [N, G, J].
        times: [N, T], the time of each step as a share of the observation window. Beside
            `Measurements` it is when each step ends, in their unit, and NaN after the last.
        ids: [N] integers that seed each case's noise, so that a prediction does not depend on
            the case's place in the batch. Without them the position is used.
        subjects: [N] integers; `fit` keeps a subject on one side of the split it makes.
        weights: [N], each case's weight in the loss.
        label_mask: shaped like `y`, True where the label is known.
        damaged: shaped like `x`, a corrupted copy of it on which σ is trained.
        sigma_prior: [N, T], the σ wanted on `damaged`.
    """

    x: Any
    y: Any = None
    mask: Any = None
    static: Any = None
    times: Any = None
    ids: Any = None
    subjects: Any = None
    weights: Any = None
    label_mask: Any = None
    damaged: Any = None
    sigma_prior: Any = None


class Measurements(NamedTuple):
    """Irregular readings as a `Batch`'s x: padded arrays [cases, slots], in any order.

    `Batch.mask` marks the real slots. A slot whose value or time is NaN is padding too.

    Attributes:
        time: in any one unit, counted from about where the case begins or ends.
        variable: its number, from 0.
        value: raw, in the variable's own unit.
        error: each value's standard error, NaN where it is not known; or None.
    """

    time: Any
    variable: Any
    value: Any
    error: Any = None


class MeasurementOutput(NamedTuple):
    """The part of an `Output` that only attention over measurements has, for one case of M slots.

    Attributes:
        contributions: [M], each measurement's share of the logit.
        weights: [M], its attention within its variable, averaged over the heads.
        sigma: [M], its σ.
        fault_chance: [M], the chance that it is a fault; 0 if σ does not depend on the input.
        trust: [M], how far it is believed, from 0 to 1.
        measured: [F], the share of whether, how often and how lately a variable was measured.
        intercept: the bias less the sum of `measured`.
        unmeasured: [F], the variance in the logit from what was not measured of each variable.
    """

    contributions: Any
    weights: Any
    sigma: Any
    fault_chance: Any
    trust: Any
    measured: Any
    intercept: Any
    unmeasured: Any


class Hyper(NamedTuple):
    """Settings that are traced data: changing them never recompiles, and `jax.vmap` sweeps them.

    Attributes:
        learning_rate: passed to the optimiser's factory. `fit` and `sweep` also take a schedule.
        penalty: λ in λ‖M‖², for the summed log-likelihood.
        dropout: the dropout rate, in training and in prediction.
        input_dropout: the share of features hidden from each case, in training only.
        noise_scale: multiplies σ when scores are drawn; 0 turns attention noise off.
        sigma_weight: weight of the KL term that ties σ to `Batch.sigma_prior`, if given.
    """

    learning_rate: Any = 3e-3
    penalty: Any = 3.0
    dropout: Any = 0.1
    input_dropout: Any = 0.0
    noise_scale: Any = 1.0
    sigma_weight: Any = 1.0

    def extend(self, **own: Any) -> "Hyper":
        """With numbers of your own as further fields, which are traced and swept like these.

        Examples:
            >>> Hyper(dropout=0.2).extend(slope=0.5).slope
            0.5
        """
        values = self._asdict() | own
        return _extended(tuple(sorted(values.keys() - set(Hyper._fields))))(**values)


@cache
def _extended(names: tuple[str, ...]) -> type[Hyper]:
    if not names:
        return Hyper
    fields = namedtuple("Hyper", (*Hyper._fields, *names))  # type: ignore[misc]
    own = {"__slots__": (), "__reduce__": lambda hyper: (_rebuilt, (hyper._asdict(),))}
    return type("Hyper", (fields, Hyper), own)


def _rebuilt(values: dict[str, Any]) -> Hyper:
    return Hyper().extend(**values)


class Keys(NamedTuple):
    """The two sources of randomness of one case in one sample."""

    dropout: Array
    noise: Array


class Output(NamedTuple):
    """What a model gives for one case in one sample. A model may return bare logits instead.

    Attributes:
        logits: the likelihood's parameters; a scalar for a binary outcome.
        weights: the drawn attention weights, [T].
        mu: the scores' mean, [T].
        sigma: the scores' standard deviation, [T].
        log_prob: log-probability of the discrete draws, for the score-function gradient.
        contributions: each feature's share of the logit at each step, [T, F].
        static_contributions: each static input's share of the logit, [G].
        bias: the constant share of the logit.
        output_noise: the share of the logit that `ua+` draws.
        unmeasured: the variance in the logit from what was not measured.
        measurements: the terms of single measurements, which `EventAttention` gives.
        carried: a module's batch statistics and the like, after a training pass. uajax sets it.
        doubts_reversed: the logits if each doubted reading that is mostly believed is left out, and
            each that is mostly ignored is believed. The interval holds them.
        residual: the posterior variance in the logit that no draw of the weights shows.
    """

    logits: Any
    weights: Any = None
    mu: Any = None
    sigma: Any = None
    log_prob: Any = None
    contributions: Any = None
    static_contributions: Any = None
    bias: Any = None
    output_noise: Any = None
    unmeasured: Any = None
    measurements: Any = None
    carried: Any = None
    doubts_reversed: Any = None
    residual: Any = None


class TrainState(NamedTuple):
    """Everything that training changes. An ensemble has a leading member axis on every leaf.

    For a module with batch statistics or other variables, `params` has those too.
    """

    params: Any
    opt_state: Any
    step: Any
    hyper: Hyper


class LeftOut(NamedTuple):
    """What each labelled row would be predicted, had a closed-form fit left its subject out.

    Attributes:
        place: [N, 2], its case's id and its step.
        weight: [N]; rows of weight 0 are padding.
        logits: [N, C].
        variance: [N, C], theirs under the posterior.
        unmeasured: [N, C], their variance from what was not measured.
        residual: [N, C], as in `Output`.
        sigma: [N], as in `Prediction`.
        log_likelihood: [N], of its label.
        loss: the fit's own mean negative log-likelihood, with nothing left out.
    """

    place: Any
    weight: Any
    logits: Any
    variance: Any
    unmeasured: Any
    residual: Any
    sigma: Any
    log_likelihood: Any
    loss: Any


class Prediction(NamedTuple):
    """A Monte-Carlo prediction. A model that predicts at each step adds an axis T after N.

    Attributes:
        mean: the mean probability over all samples, [N] or [N, C]; or a real outcome's mean.
        std: the standard deviation of that probability or mean over all samples.
        aleatoric: [N], in nats: the entropy left once the weights are fixed, noise averaged out.
            Several binary labels have one each.
        epistemic: likewise: the entropy of the whole prediction less `aleatoric`; never negative.
        sigma: [N], the attention σ averaged over real steps and samples; 0 if the model has none.
        logits: [S, R, N, ...] every sample's logit, when samples are asked for.
        weights: [S, R, N, T] every sample's attention weights, likewise.
        standard_error: how far `mean` would move with another key; NaN after a single draw.
        draws: [N], the weight draws that were made.
        scale: a real outcome's predictive standard deviation, its own noise included.
        low: the lower end of the central 90% interval of what `mean` estimates. It takes the
            logit of a probability to be normal, with the sum of the three variances below.
        high: its upper end.
        training_variance: the variance of that logit, or of a real outcome's mean, that comes from
            the weights: from having too few training cases, if their posterior is Laplace's.
        readings_variance: the part from attention noise, which follows doubtful readings.
        unmeasured_variance: the part from what was not measured, or else from the noise of `ua+`.
        risks: for a run's time to an event, [N, times, causes, 3]: each cause's risk and the ends
            of its interval, by each horizon and then along a curve up to the longest. The other
            fields are of the first cause and horizon.
    """

    mean: Any
    std: Any
    aleatoric: Any
    epistemic: Any
    sigma: Any
    logits: Any = None
    weights: Any = None
    standard_error: Any = None
    draws: Any = None
    scale: Any = None
    low: Any = None
    high: Any = None
    training_variance: Any = None
    readings_variance: Any = None
    unmeasured_variance: Any = None
    risks: Any = None

    def samples_needed(self, precision: float) -> np.ndarray:
        """[N]: the weight draws that bring each case's standard errors down to `precision`."""
        error = np.reshape(self.standard_error, (len(self.draws), -1)).max(axis=1)
        if not precision > 0 or np.isnan(error).any():
            raise UajaxError("give a precision above 0, and predict with at least two samples")
        needed = np.ceil(np.asarray(self.draws) * (error.astype(float) / precision) ** 2)
        return np.clip(needed, 1, 2**62).astype(np.int64)


# So that an exported program can take the one and give the other.
for _kind in (Measurements, Prediction):
    export.register_namedtuple_serialization(_kind, serialized_name=f"uajax.{_kind.__name__}")

# A Linen or NNX module, or a function, called as (params, keys, case, hyper) on one case at a time.
Model = Callable[..., Any]
