"""The command line keeps traced programs on disk, and must never run a stale one."""

from dataclasses import dataclass

import jax
import numpy as np
import pytest

from uajax._runtime import traces
from uajax._runtime.keys import new_key
from uajax.likelihoods import Bernoulli, Categorical
from uajax.models.events import EventAttention
from uajax.types import Hyper


@pytest.fixture
def kept(tmp_path, monkeypatch):
    """Runs a program by way of its trace, and tells whether it had to be traced."""
    monkeypatch.setattr(traces, "_folder", None)  # so that it is put back
    traces.keep_traces_in(tmp_path)

    def run(made_of, size=3):
        calls, arrays = [], (new_key(1), {"x": np.ones(size, "f4")})

        def program(key, tree):
            calls.append(1)
            return Hyper(*[None] * 5, tree["x"] + jax.random.uniform(key))

        if (found := traces.from_disk(program, made_of, arrays)) is None:
            return None
        result, was_traced = jax.jit(found)(*arrays), bool(calls)
        assert type(result) is Hyper
        np.testing.assert_allclose(result[-1], program(*arrays)[-1], rtol=1e-6)
        return was_traced

    return run


def test_a_program_is_traced_again_only_if_something_that_it_is_made_of_differs(
    kept, monkeypatch, tmp_path
):
    model = EventAttention()
    assert kept((model, Bernoulli())) and kept((model, Bernoulli())) is False
    assert kept((model, Categorical())) and kept((EventAttention(rises=(1,)), Bernoulli()))
    assert kept((model, Bernoulli()), size=4)
    monkeypatch.setattr(traces, "_code", lambda: "an upgrade")
    assert kept(model) and kept(model)  # a command that it interrupts keeps nothing
    traces.keep_traces_in(tmp_path)
    assert kept((model, Bernoulli())) and kept((model, Bernoulli())) is False


def test_a_damaged_trace_is_made_anew(kept, tmp_path):
    assert kept(())
    (path,) = tmp_path.iterdir()
    for damaged in (b"", path.read_bytes()[:-9], path.read_bytes()[::-1]):
        path.write_bytes(damaged)
        assert kept(()) and kept(()) is False


def test_nothing_is_kept_of_a_users_own_code(kept, tmp_path):
    @dataclass(frozen=True)
    class Mine(EventAttention):
        pass

    for value in (Mine(), lambda x: x, np.mean, (Bernoulli(), object())):
        assert kept(value) is None
    assert not list(tmp_path.iterdir())
