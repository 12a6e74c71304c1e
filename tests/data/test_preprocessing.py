import json
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.helpers import assert_trees_close, assert_trees_equal
from uajax import UajaxError, UajaxWarning, metrics
from uajax._runtime.batching import concatenate
from uajax.core.splits import folds, hold_out
from uajax.data import Events, Preprocessor, preprocessing, simulate
from uajax.data.channels import CHANNELS, Cells
from uajax.data.damage import with_damage
from uajax.data.scaling import Scale

DATA = simulate(40)[0]
FITTED = Preprocessor.fit(DATA, steps=6, channels=list(CHANNELS), ranks=True, static=True)


def test_channels_of_a_small_series():
    score = np.array([3.0, 1.0, -4.0])  # two values in step 1, the later one first; one in step 3
    cells = Cells((1, 4, 1), np.array([1, 1, 3]), np.array([1.9, 1.2, 3.5]), score, np.zeros(3))
    expected = {
        "mean": [0, 2, 0, -4],
        "last": [0, 3, 3, -4],
        "measured": [0, 1, 0, 1],
        "running_mean": [0, 2, 2, -1],
        "running_max": [0, 2, 2, 2],
        "running_min": [0, 2, 2, -4],
        "spread": [0, 1, 0, 0],
        "jump": [0, 0, 1, 7],
    }
    assert {name: CHANNELS[name](cells).ravel().tolist() for name in expected} == expected


@given(st.integers(1, 5))
def test_no_channel_looks_ahead(step):
    past = replace(DATA, events=DATA.events.where(DATA.events.time < 8 * step))
    np.testing.assert_array_equal(FITTED(past).x[:, :step], FITTED(DATA).x[:, :step])


@given(st.integers(0, 1000))
def test_a_case_does_not_depend_on_others_or_on_the_order_of_rows(seed):
    rng = np.random.default_rng(seed)
    rows, events = (
        rng.permutation(40)[:5],
        DATA.events.where(rng.permutation(len(DATA.events.case))),
    )
    assert_trees_close(
        FITTED(replace(DATA, events=events).take(rows))[:6],
        tuple(None if field is None else field[rows] for field in FITTED(DATA)[:6]),
    )


@example([5e-324, -5e-324], True)
@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=30), st.booleans())
def test_a_scale_is_monotone_and_bounded(values, ranks):
    scale, probe = Scale.fit(np.array(values), ranks=ranks), np.sort([*values, -1e30, 0, 1e30])
    scores = scale.score(probe)
    assert (np.diff(scores) >= -1e-9).all() and np.abs(scores).max() <= 5
    assert ((scale.excess(probe) >= 0) & (scale.excess(probe) <= 6)).all()


def test_it_survives_json():
    again = Preprocessor.from_json(json.loads(json.dumps(FITTED.to_json())))
    assert_trees_equal(again(DATA), FITTED(DATA))


def test_a_case_with_no_measurement_gets_finite_inputs():
    with pytest.warns(UajaxWarning, match="has no value of BUN"):
        assert np.isfinite(FITTED(replace(DATA, events=DATA.events.where(slice(0)))).x).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"variables": ("Pulse", *DATA.variables[1:])}, r"left out \d+ values.*Pulse"),
        ({"events": DATA.events._replace(time=DATA.events.time + 1)}, "outside the model's window"),
        ({"static": {**DATA.static, "Gender": np.full(40, "x")}}, "40 cases have a Gender"),
        ({"static": {k: v for k, v in DATA.static.items() if k != "Age"}}, "has no Age"),
    ],
)
def test_what_is_left_out_is_counted(change, message):
    with pytest.warns(UajaxWarning) as caught:
        FITTED(replace(DATA, **change))
    assert any(re.search(message, str(warning.message)) for warning in caught)


def test_too_large_a_grid_is_refused(monkeypatch):
    monkeypatch.setattr(preprocessing, "MAX_GRID_BYTES", 1000)
    with pytest.raises(UajaxError, match="use fewer steps"):
        FITTED(DATA)


def test_the_sigma_prior_grows_with_the_damage():
    batch = with_damage(np.random.default_rng(0), FITTED(DATA), DATA, FITTED)
    changed = (batch.damaged != batch.x).any(axis=(2, 3))
    assert 0 < changed.mean() < 1
    assert batch.sigma_prior[changed].min() >= batch.sigma_prior[~changed].max()


@given(st.lists(st.integers(0, 30), min_size=30, max_size=80).filter(lambda s: len(set(s)) > 9))
def test_splits_keep_a_subject_on_one_side(subjects):
    subjects, rng = np.array(subjects), np.random.default_rng(0)
    parts = folds(rng, subjects, subjects % 2, 5)
    assert sorted(np.concatenate([p.validation for p in parts])) == list(range(len(subjects)))
    for train, validation in [*parts, hold_out(rng, subjects, None, 0.3)]:
        assert not set(subjects[train]) & set(subjects[validation])


def test_the_simulator_is_fixed_and_its_truth_is_true():
    data, truth = simulate(3000)
    assert (len(data.events.value), data.labels.sum()) == (929215, 695)
    assert metrics.expected_calibration_error(truth.risk, data.labels) < 0.03
    planted = {data.variables[f] for f in np.flatnonzero(truth.effects.any(axis=(0, 1)))}
    assert planted == {"HR", "Lactate", "MAP", "Temp"}
    assert abs(np.corrcoef(truth.noisy_labels, truth.noisy_measurements)[0, 1]) < 0.06


def test_missing_variables_and_changed_units_are_reported():
    hr, temp = (DATA.variables.index(name) for name in ("HR", "Temp"))
    with pytest.warns(UajaxWarning, match="has no value of HR"):
        FITTED(replace(DATA, events=DATA.events.where(DATA.events.variable != hr)))
    value = np.where(DATA.events.variable == temp, DATA.events.value * 1.8 + 32, DATA.events.value)
    fahrenheit = replace(DATA, events=DATA.events._replace(value=value))
    for data in (fahrenheit, fahrenheit.take([0])):
        with pytest.warns(UajaxWarning, match=r"median of Temp is 9\d.* check its unit"):
            FITTED(data)


def test_thousands_of_sparse_codes_are_cut_to_the_commonest():
    rng = np.random.default_rng(0)
    code = np.minimum(rng.zipf(1.2, 30_000), 3000).astype("i4") - 1
    case, time = rng.integers(len(DATA), size=30_000, dtype="i4"), -48 * rng.random(30_000)
    names = tuple(f"code {k:04}" for k in range(3000))
    data = replace(DATA, variables=names, events=Events(case, time, code, np.ones(30_000)))
    options = {"steps": 2, "channels": ["count"], "ranks": True, "static": False}
    with pytest.warns(UajaxWarning, match=r"kept the 200 of \d{4} variables"):
        fitted = Preprocessor.fit(data, **options)
    assert set(names[:50]) < set(fitted.scales) and (fitted.start, fitted.hours) == (-48, 48)


def test_blocks_of_cases_give_the_same_inputs_in_any_order_of_events(monkeypatch):
    whole = FITTED(DATA)._replace(y=None)
    monkeypatch.setattr(Preprocessor, "_block_size", lambda self, steps: 7)
    order = np.random.default_rng(0).permutation(len(DATA.events.case))
    parts = list(FITTED.batches(replace(DATA, events=DATA.events.where(order))))
    assert len(parts) > 2
    assert_trees_close(concatenate(parts), whole)
