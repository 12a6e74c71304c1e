"""A run as a serialised `jax.export` program, which needs neither its folder nor its model."""

from pathlib import Path
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from uajax._runtime.batching import take
from uajax._runtime.files import write_atomically
from uajax._runtime.planning import Plan
from uajax.core.contract import resolve
from uajax.core.draws import as_ensemble, count_members, encode_kernel
from uajax.core.prediction import predict_kernel
from uajax.data.listing import ListingPreprocessor
from uajax.errors import UajaxError
from uajax.types import Batch, Measurements, Prediction

if TYPE_CHECKING:
    from uajax.runs.run import Run

_NOISE_SAMPLES = 4  # as in `predict`


def export(run: "Run", key: Array, path: Path, *, errors: bool) -> None:
    """`Run.export`."""
    model, inputs, outcome = resolve(run.model), run.preprocessor, run.outcome
    if model.closed_form_fit is None:
        raise UajaxError(
            "only today's default model takes raw Measurements, and can be exported; train one"
        )
    model.check_fitted(run.state.params)
    ensemble = jax.device_get(as_ensemble(run.state))
    each = -(-run.samples // count_members(ensemble))
    plan = Plan(-(-each // model.shared_draws), min(model.shared_draws, each), _NOISE_SAMPLES, each)

    def one(x: Measurements, static: Array | None, times: Array | None) -> Prediction:
        case = Batch(x, static=static, times=times, ids=np.uint32(0))
        case = case if inputs is None else _as_in_training(run, case)
        cases = encode_kernel(ensemble.params, take(case, None), model=run.model)
        arrays = key, ensemble, each, run.temperature, cases
        return take(
            predict_kernel(*arrays, model=run.model, plan=plan, likelihood=outcome.stating), 0
        )

    statics = ensemble.params["survey"]["is_flag"].shape[1]

    def program(measurements: Measurements, *more: Array) -> Prediction:
        static, times = more[0] if statics else None, more[-1] if model.per_step else None
        return outcome.stated(jax.vmap(one)(measurements, static, times))

    cases, slots, steps = jax.export.symbolic_shape("cases, slots, steps")

    def array(*shape: object, dtype: str = "float32") -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((cases, *shape), dtype)

    x = Measurements(
        array(slots), array(slots, dtype="int32"), array(slots), array(slots) if errors else None
    )
    more = [array(statics)] * bool(statics) + [array(steps)] * model.per_step
    exported = jax.export.export(jax.jit(program), platforms=("cpu", "cuda", "tpu"))(x, *more)
    write_atomically(path, bytes(exported.serialize()))


def _as_in_training(run: "Run", case: Batch) -> Batch:
    """From the numbers and hours of `data.to_batch` to those that the run's model was given."""
    inputs, (time, variable, value, error) = run.preprocessor, case.x
    assert isinstance(inputs, ListingPreprocessor)
    places = {name: number for number, name in enumerate(inputs.scales)}
    numbers = np.array([places.get(name, -1) for name in run.provenance["variables"]], np.int32)
    variable = (
        jnp.asarray(numbers)
        .at[variable]
        .get(mode="fill", fill_value=-1, wrap_negative_indices=False)
    )
    time, times = time - np.float32(inputs.start), case.times
    if inputs.clock is None:
        variable = jnp.where((time >= 0) & (time <= inputs.hours), variable, -1)
        times = inputs.ends(np.arange(inputs.steps))
    else:
        times -= np.float32(inputs.start)
    return case._replace(x=Measurements(time, variable, value, error), times=times)
