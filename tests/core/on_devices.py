"""Run by `test_devices.py` in processes of their own, since JAX fixes its devices at the start.

python -m tests.core.on_devices OUT.npz [PORT RANK]
"""

import gc
import sys
from contextlib import nullcontext

import jax
import numpy as np

MESHES = {"members": {"members": 2, "batch": 2}, "samples": {"samples": 2, "batch": 2}}


def results(mesh=None, out=None):
    """A sweep, a step and a prediction, on the mesh's devices if one is given."""
    import uajax
    from tests.helpers import key, pooling, pooling_state, sequences

    data = sequences(cases=70, steps=3)
    start, grid = pooling_state(data), {"dropout": [0.0, 0.2, 0.4]}
    options = {"params": start.params, "epochs": 2, "batch_size": 16, "samples": 2, "out": out}
    rng = key()  # before 0.12, JAX cannot make a Philox key under a mesh
    with jax.set_mesh(uajax.device_mesh(**mesh)) if mesh else nullcontext():
        swept = uajax.sweep(rng, pooling, data, grid=grid, progress=False, **options)
        state = jax.device_get(start)
        state = uajax.train_step(rng, pooling, state, data, num_train=70, samples=3)[0]
        prediction = uajax.predict(rng, pooling, state, data, samples=7)
        seeded = uajax.Run(pooling, state).predict(data, samples=7, seed=3)
        tree = [[run.state.params for run in swept.runs], state.params, prediction, seeded]
        return [np.asarray(leaf) for leaf in jax.tree.leaves(tree)]


def default_model(mesh=None):
    """Its left-out loss and its risks."""
    import uajax
    from tests.helpers import peaks

    data = uajax.data.from_arrays(*peaks())
    with jax.set_mesh(uajax.device_mesh(**mesh)) if mesh else nullcontext():
        run = uajax.train(data, progress=False)
        return np.r_[run.history.validation_loss.ravel(), run.predict(data).mean]


def how_retain_is_split():
    """Whether each device computes on its own part alone, as the compiled program shows."""
    import uajax
    from tests.helpers import key, sequences

    model, data = uajax.Retain(embedding_size=5, hidden_size=3), sequences(cases=22, steps=2)
    params = jax.eval_shape(lambda: uajax.init(key(), model, data)).params
    params = jax.tree.map(lambda leaf: np.full(leaf.shape, 0.1, "f4"), params)

    def loss(rng, params, data):
        return uajax.negative_elbo(rng, model, params, data, uajax.Hyper(), samples=14)[0]

    rng = key()
    with jax.set_mesh(uajax.device_mesh(samples=2, batch=2)):
        text = jax.jit(loss).lower(rng, params, data).compile().as_text()
    return ["f32[7,11,3]" in text, "f32[14,22,3]" in text]


def a_users_program():
    """One with the operation that JAX's Philox needs, and that a mesh is short of."""
    return jax.jit(lambda x: jax.lax.mulhi(x, x)).lower(np.uint32(3)).as_text()


if __name__ == "__main__":
    gc.disable()  # tracing makes many small objects
    out, *cluster = sys.argv[1:]
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2 if cluster else 4)
    if cluster:
        address = f"127.0.0.1:{cluster[0]}"
        jax.distributed.initialize(address, 2, int(cluster[1]), coordinator_bind_address=address)
        np.savez(f"{out}-{cluster[1]}", *results(MESHES["members"], out=f"{out}-sweep"))
    else:
        before, found = a_users_program(), results(MESHES["samples"])
        jax.clear_caches()
        more = {"split": how_retain_is_split(), "default": default_model(MESHES["samples"])}
        np.savez(out, *found, programs=[before, a_users_program()], **more)
