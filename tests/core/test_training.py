from functools import partial

import jax
import numpy as np
import optax
import pytest

import uajax
from tests.helpers import (
    assert_trees_close,
    assert_trees_equal,
    key,
    pooling,
    pooling_state,
    sequences,
)
from uajax import Hyper, UajaxError
from uajax._runtime import tuning
from uajax._runtime.batching import stack, take
from uajax.core.loop import Recipe, Schedule, run_epochs
from uajax.core.members import Members
from uajax.core.objective import Objective
from uajax.core.splits import Split

TRAIN, VALIDATION = sequences(cases=150, steps=2), sequences(cases=50, steps=2, seed=1)
START = pooling_state(TRAIN, learning_rate=0.05, penalty=0.1)


def fit(train=TRAIN, validation=VALIDATION, model=pooling, **options):
    options = {"start": START, "epochs": 4, "batch_size": 32, "progress": False, **options}
    return uajax.fit(key(), model, train, validation, **options)


def test_fit_learns_and_logs_sigma():
    state, history = fit(epochs=25)
    assert history.validation_loss.min() < history.validation_loss[0] - 0.02
    assert (history.sigma_mean > 0).all() and history.sigma_std.shape == history.train_loss.shape
    probs = uajax.predict(key(), pooling, state, VALIDATION).mean
    assert uajax.metrics.auroc(probs, VALIDATION.y) > 0.75


def test_the_best_epoch_is_returned_and_patience_stops():
    seen = []
    flipped = VALIDATION._replace(y=1 - VALIDATION.y)  # gets worse as training goes on
    state, history = fit(validation=flipped, epochs=30, patience=3, callback=seen.append)
    best = int(np.argmin(history.validation_loss))
    assert len(history.validation_loss) == best + 4 < 30
    assert_trees_equal(state.params, jax.tree.map(lambda leaf: leaf[0], seen[best].average))
    assert state.params["bias"] != seen[-1].average["bias"][0]


def test_a_member_stops_alone_and_its_divergence_harms_no_other(monkeypatch):
    rates = [0.05, 1e20, 0.0]
    states = stack(
        [START._replace(hyper=START.hyper._replace(learning_rate=np.float32(r))) for r in rates]
    )
    split = Split(np.arange(100), np.arange(100))  # so that the first member keeps improving

    def train(together):
        for device in ("CPU", "ACCELERATOR"):
            monkeypatch.setattr(tuning, device, getattr(tuning, device)._replace(members=together))
        fixed = (Recipe(Objective(pooling)), Schedule(5, 2, 32), TRAIN, [split] * 3, [key()] * 3)
        return Members(*fixed, states, np.arange(3)).train(show=False)

    mapped, apart = train(3), train(1)
    assert mapped.history.diverged.tolist() == [False, True, False]
    assert np.sum(~np.isnan(mapped.history.validation_loss), axis=0).tolist() == [5, 1, 3]
    assert_trees_close(mapped.best.params, apart.best.params, atol=1e-4)


def test_the_loop_stops_and_keeps_the_best_of_any_kind_of_epoch():
    def halving(now, running):
        state = take(now.state, running)
        state = state._replace(params=state.params / 2)
        loss = np.abs(state.params - 1)
        return state, state.params, uajax.History(loss, loss, 0 * loss, 0 * loss, loss)

    states = uajax.TrainState(np.array([4, 16], "f4"), None, np.zeros(2, int), None)
    start, schedule = uajax.Progress.start(states), Schedule(epochs=20, patience=2, batch_size=1)
    done = run_epochs(halving, start, schedule, np.arange(2), show=False)
    assert done.best.params.tolist() == [1, 1] and done.state.params.tolist() == [0.25, 0.25]
    assert done.history.best_epoch.tolist() == [1, 3] and done.epoch == 6


def test_two_epochs_and_two_resumed_ones_equal_four():
    seen = []
    fit(callback=lambda progress: seen.append(progress) or progress.epoch == 2)
    assert len(seen) == 2
    assert_trees_equal(fit(start=seen[-1]), fit())


def test_one_compilation_serves_all_epochs_and_hyperparameters():
    traces = []

    def counted(*args):
        traces.append(1)
        return pooling(*args)

    fit(model=counted, epochs=1)
    first = len(traces)
    fit(model=counted, epochs=3, hyper=Hyper(learning_rate=0.01, dropout=0.5, penalty=2))
    assert len(traces) == first > 0


def test_train_step_compiles_once_takes_any_optimiser_and_draws_anew():
    traces = []

    def counted(*args):
        traces.append(1)
        return pooling(*args)

    frozen = optax.sgd(0.0)
    state = uajax.init(key(), counted, TRAIN, params=START.params, optimizer=frozen)
    losses = set()
    for _ in range(3):
        state, info = uajax.train_step(
            key(), counted, state, TRAIN, num_train=150, optimizer=frozen
        )
        losses.add(float(info.loss))
    assert (len(traces), len(losses), state.step) == (1, 3, 3)
    assert_trees_equal(state.params, START.params)


def test_a_case_of_weight_zero_has_no_say():
    weights = (np.arange(150) >= 40).astype("f4")
    weighted = TRAIN._replace(weights=weights)
    spoilt = weighted._replace(y=np.where(weights, TRAIN.y, 1 - TRAIN.y))
    assert_trees_equal(fit(spoilt), fit(weighted))


def test_rare_heavy_cases_get_their_full_weight():
    def constant(params, keys, case, hyper):
        return params

    y = (np.arange(640) % 80 == 0).astype("f4")
    balanced = uajax.Batch(np.zeros((640, 1, 1), "f4"), y, weights=1 + 78 * y)
    start = uajax.init(
        key(), constant, balanced, params=np.float32(0), hyper=Hyper(learning_rate=0.02)
    )
    seen = []
    fit(balanced, balanced, constant, start=start, epochs=30, patience=30, callback=seen.append)
    assert seen[-1].average[0] == pytest.approx(0, abs=0.2)


def test_no_key_serves_two_draws_in_training():
    keys = []

    def noting(params, drawn, case, hyper):
        note = partial(jax.debug.callback, lambda key: keys.append(np.asarray(key).tobytes()))
        jax.tree.map(note, jax.tree.map(jax.random.key_data, drawn))
        return pooling(params, drawn, case, hyper)

    few = sequences(cases=8, steps=2)
    twins = few._replace(damaged=few.x, sigma_prior=np.ones((8, 2), "f4"))
    state = START
    for _ in range(3):
        state = uajax.train_step(key(), noting, state, twins, num_train=8, samples=2)[0]
    jax.effects_barrier()
    assert len(set(keys)) == len(keys) == 3 * 8 * (2 + 1) * 2  # steps, cases, draws, kinds of key


def test_the_padded_last_batch_counts_each_case_once():
    still = Hyper(learning_rate=0.0, penalty=0.0, dropout=0.0, noise_scale=0.0)
    history = fit(hyper=still, epochs=1)[1]
    for batch, loss in ((TRAIN, history.train_loss), (VALIDATION, history.validation_loss)):
        whole = uajax.negative_elbo(key(), pooling, START.params, batch, still)[0]
        assert whole == pytest.approx(loss[0], abs=1e-5)


def test_fit_makes_its_own_split_and_parameters():
    model = uajax.Retain(embedding_size=3, hidden_size=2)
    state, history = uajax.fit(key(), model, TRAIN, epochs=2, progress=False)
    assert np.isfinite(history.validation_loss).all() and state.step in (2, 4)


def test_a_diverged_loss_names_the_remedy():
    with pytest.raises(UajaxError, match=r"diverged in epoch 1; lower the learning rate"):
        fit(hyper=Hyper(learning_rate=1e20))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": None}, "no labels"),
        ({"y": np.full(150, np.nan)}, "a label is NaN"),
        ({"y": np.full(150, 2.0)}, "needs 0s and 1s"),
        ({"y": np.zeros(3)}, "one row for each case"),
        ({"x": np.full((150, 2, 3), np.nan)}, r"not finite at \(1, 0, 0\)"),
        ({"weights": -np.ones(150)}, "at least 0"),
        ({"static": None}, "differ in static"),
    ],
)
def test_bad_batches_are_refused(change, message):
    with pytest.raises(UajaxError, match=message):
        fit(TRAIN._replace(**change))


def test_times_in_hours_are_refused():
    hours = TRAIN._replace(times=np.tile([0.0, 6.0], (150, 1)))
    with pytest.raises(UajaxError, match="between 0 and 1"):
        fit(hours, 0.2)
    with pytest.raises(UajaxError, match="between 0 and 1"):
        uajax.predict(key(), pooling, START, hours)
