import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import uajax
from tests.core import on_devices
from tests.helpers import (
    ROOT,
    assert_trees_close,
    assert_trees_equal,
    key,
    pooling,
    pooling_state,
    sequences,
)
from uajax._runtime import devices
from uajax._runtime.keys import GENERATOR, PORTABLE_PHILOX
from uajax._runtime.planning import Plan, make_plan
from uajax.core.draws import as_ensemble
from uajax.core.explanation import explain_kernel
from uajax.core.objective import Objective
from uajax.core.prediction import predict_kernel
from uajax.core.step import StepInputs, step_kernel


def run_together(*commands):
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    options = {"cwd": ROOT, "stderr": subprocess.PIPE, "env": environment}
    processes = [
        subprocess.Popen([sys.executable, "-m", "tests.core.on_devices", *map(str, own)], **options)
        for own in commands
    ]
    try:
        for process in processes:
            errors = process.communicate(timeout=900)[1]
            assert process.returncode == 0, errors.decode()
    finally:
        for process in processes:
            process.kill()


def saved(path):
    return [leaf for name, leaf in np.load(path).items() if name.startswith("arr_")]


@pytest.fixture(scope="module")
def on_one_device():
    return on_devices.results()


def test_four_devices_agree_with_one_and_share_the_work(on_one_device, tmp_path):
    run_together([tmp_path / "four"])
    assert_trees_close(saved(tmp_path / "four.npz"), on_one_device)
    assert np.load(tmp_path / "four.npz")["split"].tolist() == [True, False]
    default = np.load(tmp_path / "four.npz")["default"]
    np.testing.assert_allclose(default, on_devices.default_model(), atol=1e-3)
    before, after = np.load(tmp_path / "four.npz")["programs"]
    assert "mulhi" in before and before == after  # other people's programs are lowered as ever


def test_two_processes_agree_with_one(on_one_device, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    run_together(*([tmp_path / "two", port, rank] for rank in (0, 1)))
    for rank in (0, 1):
        assert_trees_close(saved(tmp_path / f"two-{rank}.npz"), on_one_device)
    assert len((tmp_path / "two-sweep" / "sweep.csv").read_text().splitlines()) == 4


@pytest.mark.parametrize("kind", [uajax.Retain, uajax.Transformer])
def test_the_core_lowers_for_gpus_and_tpus_as_it_would_run_there(kind, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    model, batch = kind(embedding_size=4, hidden_size=2), sequences(cases=70)

    def both(batch):
        state = uajax.init(key(), model, batch)
        state, _ = uajax.train_step(key(), model, state, batch, num_train=70, samples=9)
        return uajax.predict(key(), model, state, batch).mean

    exported = jax.export.export(jax.jit(both), platforms=["cuda", "tpu"])(batch)
    assert exported.platforms == ("cuda", "tpu") and exported.out_avals[0].shape == (70,)
    # The whole batch is differentiated at once, and all 30 draws are made at once.
    assert "<9x70x" in exported.mlir_module() and "<30x128x" in exported.mlir_module()


@pytest.mark.parametrize(("each", "width"), [(6, 6), (12, 6), (30, 30), (56, 30), (None, 6)])
def test_an_accelerator_makes_few_draws_that_are_not_used(each, width, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    plan, chunk = make_plan(100, 65, 4, draws=None, batch_size=None, each=each)
    assert (plan.width, chunk) == (width, 128)


def test_the_default_model_lowers_for_gpus_and_tpus(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    model, batch = uajax.EventAttention(), sequences(cases=70)

    def both(batch):
        state = uajax.init(key(), model, batch)
        state, _ = uajax.train_step(key(), model, state, batch, num_train=70)
        return uajax.predict(key(), model, uajax.laplace(key(), model, state, batch), batch).high

    exported = jax.export.export(jax.jit(both), platforms=["cuda", "tpu"])(batch)
    assert exported.platforms == ("cuda", "tpu") and exported.out_avals[0].shape == (70,)


def test_the_kernels_are_plain_jitted_functions_with_the_same_results():
    batch, plan = sequences(), Plan(chunks=1, width=3, noise_samples=4)
    state = pooling_state(batch)
    inputs = StepInputs(key(), state, batch, 6)
    step = step_kernel.lower(inputs, objective=Objective(pooling)).compile()
    assert_trees_close(step(inputs), uajax.train_step(key(), pooling, state, batch, num_train=6))
    arrays = (key(), as_ensemble(state), 3, 1.0, batch)
    predict = predict_kernel.lower(*arrays, model=pooling, plan=plan).compile()
    assert_trees_close(predict(*arrays), uajax.predict(key(), pooling, state, batch, samples=3))


@pytest.mark.parametrize("kernel", [predict_kernel, explain_kernel])
def test_predictions_and_explanations_multiply_in_full_precision(kernel):
    model, batch = uajax.Retain(embedding_size=4, hidden_size=2), sequences()
    state = jax.eval_shape(lambda: as_ensemble(uajax.init(key(), model, batch)))
    arrays = (key(), state, 2, *[1.0] * (kernel is predict_kernel), batch._replace(y=None))
    with jax.default_matmul_precision("bfloat16"):
        text = kernel.lower(*arrays, model=model, plan=Plan(1, 2, 1)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products and all("[HIGHEST, HIGHEST]" in line for line in products)


def test_the_portable_philox_gives_the_bits_of_jaxs_own():
    def draws(impl):
        first, second = jax.random.split(jax.random.key(2**31 - 5, impl=impl))
        folded = jax.vmap(jax.random.fold_in, (None, 0))(first, np.array([0, 2**32 - 1], "u4"))
        bits = [jax.random.bits(second, (3, 5), f"uint{width}") for width in (8, 16, 32, 64)]
        return jax.random.key_data(folded), bits

    with jax.enable_x64():
        assert_trees_equal(
            *(jax.jit(draws, static_argnums=0)(i) for i in (PORTABLE_PHILOX, GENERATOR))
        )


def test_a_mesh_that_cannot_work_is_refused():
    with pytest.raises(uajax.UajaxError, match="JAX_NUM_CPU_DEVICES"):
        uajax.device_mesh(batch=1000)
    with (
        jax.set_mesh(jax.make_mesh((1,), ("batch",))),
        pytest.raises(uajax.UajaxError, match="device_mesh"),
    ):
        devices.ways("batch")
