import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import uajax
from tests import on_devices
from tests.helpers import assert_trees_close, key, pooling, pooling_state, sequences
from uajax._runtime import devices


def run_together(*commands):
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    options = {"cwd": Path(__file__).parents[1], "stderr": subprocess.PIPE, "env": environment}
    processes = [
        subprocess.Popen([sys.executable, "-m", "tests.on_devices", *map(str, own)], **options)
        for own in commands
    ]
    try:
        for process in processes:
            errors = process.communicate(timeout=300)[1]
            assert process.returncode == 0, errors.decode()
    finally:
        for process in processes:
            process.kill()


def saved(path):
    return [leaf for name, leaf in np.load(path).items() if name != "split"]


@pytest.fixture(scope="module")
def on_one_device():
    return on_devices.results()


def test_four_devices_agree_with_one_and_share_the_work(on_one_device, tmp_path):
    run_together([tmp_path / "four"])
    assert_trees_close(saved(tmp_path / "four.npz"), on_one_device)
    assert np.load(tmp_path / "four.npz")["split"].tolist() == [True, False]


def test_two_processes_agree_with_one(on_one_device, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    run_together(*([tmp_path / "two", port, rank] for rank in (0, 1)))
    for rank in (0, 1):
        assert_trees_close(saved(tmp_path / f"two-{rank}.npz"), on_one_device)
    assert len((tmp_path / "two-sweep" / "sweep.csv").read_text().splitlines()) == 4


@pytest.mark.parametrize("kind", [uajax.Retain, uajax.Transformer])
def test_the_core_lowers_for_gpus_and_tpus(kind):
    model, batch = kind(embedding_size=4, hidden_size=2), sequences()

    def both(batch):
        state = uajax.init(key(), model, batch)
        state, _ = uajax.train_step(key(), model, state, batch, num_train=6)
        return uajax.predict(key(), model, state, batch).mean

    exported = jax.export.export(jax.jit(both), platforms=["cuda", "tpu"])(batch)
    assert exported.platforms == ("cuda", "tpu") and exported.out_avals[0].shape == (6,)


@pytest.mark.parametrize("kind", ["uint32", "int32", "int8"])
def test_the_high_product_is_exact(kind):
    info = np.iinfo(kind)
    x, y = np.random.default_rng(0).integers(info.min, info.max, (2, 999), kind, endpoint=True)
    x[:4], y[:4] = [info.min, info.max] * 2, [info.min] * 2 + [info.max] * 2
    exact = [int(a) * int(b) >> info.bits for a, b in zip(x, y, strict=True)]
    assert jax.jit(devices.high_product)(x, y).tolist() == exact


def test_a_mesh_of_one_device_keeps_the_lowering_that_compiles_quickly(monkeypatch):
    replaced, batch = [], sequences()
    monkeypatch.setattr(devices, "_let_philox_be_split", lambda: replaced.append(True))
    with jax.set_mesh(uajax.device_mesh()):
        prediction = uajax.predict(key(), pooling, pooling_state(batch), batch, samples=2)
    assert not replaced and prediction.std[1] > 0


def test_a_mesh_that_cannot_work_is_refused():
    with pytest.raises(uajax.UajaxError, match="JAX_NUM_CPU_DEVICES"):
        uajax.device_mesh(batch=1000)
    with (
        jax.set_mesh(jax.make_mesh((1,), ("batch",))),
        pytest.raises(uajax.UajaxError, match="device_mesh"),
    ):
        devices.ways("batch")
