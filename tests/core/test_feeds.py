"""`fit` on batches that come one at a time, without validation, and with a hook."""

from functools import partial

import numpy as np
import pytest

import uajax
from tests.helpers import assert_trees_close, assert_trees_equal, key
from uajax import Batch, Hyper, UajaxError
from uajax._runtime.batching import take

X = np.random.default_rng(0).normal(size=(50, 1, 2)).astype("f4")
DATA = Batch(X, (X[:, 0, 0] > 0).astype("f4"))
PARTS = [take(DATA, slice(start, start + 16)) for start in range(0, 50, 16)]
HYPER = Hyper(learning_rate=0.1)


def linear(params, keys, case, hyper):
    return (case.x @ params).sum()


def fit(train, *validation, **options):
    options = {"params": np.zeros((2, 1), "f4"), "hyper": HYPER, "epochs": 3, **options}
    return uajax.fit(key(), linear, train, *validation, **{"progress": False, **options})


def test_a_feed_makes_the_steps_of_a_loop_and_tells_the_hook_of_each():
    state, seen, losses = uajax.init(key(), linear, DATA, params=np.zeros((2, 1), "f4")), {}, []
    state = state._replace(hyper=HYPER)
    for batch in PARTS * 3:
        state, info = uajax.train_step(key(), linear, state, batch, num_train=50)
        losses.append(info.loss)
    found, history = fit(lambda: iter(PARTS), num_train=50, averaging=0, on_step=seen.__setitem__)
    assert_trees_close(found.params, state.params)
    assert list(seen) == list(range(1, 13))
    assert_trees_close([figures["loss"] for figures in seen.values()], losses)
    assert np.isnan(history.validation_loss).all() and history.best_epoch == 2


def test_grain_and_a_list_feed_alike_and_are_validated_on_every_case():
    import grain

    rows = grain.MapDataset.source([{"x": x, "y": y} for x, y in zip(*DATA[:2], strict=True)])
    state, history = fit(rows.batch(16), DATA, num_train=50, batch_size=16)
    assert_trees_equal((state, history), fit(PARTS, rows.batch(16).to_iter_dataset(), num_train=50))
    nll = np.logaddexp(0, (1 - 2 * DATA.y) * (X[:, 0] @ state.params)[:, 0]).mean()
    assert history.validation_loss[-1] == pytest.approx(nll, abs=1e-5)


def test_a_feed_of_the_epochs_number_resumes_exactly():
    def feed(epoch):
        return PARTS[epoch : epoch + 1]

    seen = []
    whole, _ = fit(feed, num_train=16, callback=seen.append)
    assert_trees_equal(fit(feed, num_train=16, start=seen[0])[0], whole)


@pytest.mark.parametrize("is_feed", [False, True])
def test_a_killed_fit_resumes_from_its_folder_to_the_same_result(is_feed, tmp_path):
    def feed(epoch):
        return PARTS[epoch : epoch + 1]

    def kill(progress):
        raise KeyboardInterrupt

    train = partial(fit, feed, num_train=16) if is_feed else partial(fit, DATA)
    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path, epochs=2, callback=kill)
    with pytest.raises(UajaxError, match="already holds a training"):
        train(out=tmp_path)
    with pytest.raises(UajaxError, match="another model, key, options or cases"):
        train(out=tmp_path, resume=True, hyper=Hyper(learning_rate=0.2))
    seen = []
    assert_trees_equal(train(out=tmp_path, resume=True, callback=seen.append), train())
    assert [progress.epoch for progress in seen] == [2, 3]


def test_rare_heavy_cases_count_in_full():
    y = np.arange(160) % 16 == 0
    whole = Batch(np.ones((160, 1, 2), "f4"), y, weights=np.where(y, 15, 1))
    parts = [take(whole, slice(start, start + 8)) for start in range(0, 160, 8)]
    state, _ = fit(parts, num_train=160, hyper=Hyper(learning_rate=0.01), epochs=9)
    assert abs(state.params.sum()) < 0.2


def test_arrays_need_no_validation_and_the_log_has_no_empty_figures(capsys):
    seen = {}
    _, history = fit(DATA, None, batch_size=25, patience=1, progress=True, on_step=seen.__setitem__)
    losses = np.reshape([seen[step]["loss"] for step in range(1, 7)], (3, 2))
    assert_trees_close(history.train_loss, losses.mean(axis=1))
    assert capsys.readouterr().err.splitlines()[-1] == f"epoch 3: loss {history.train_loss[2]:.4f}"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: fit(lambda: PARTS), "needs `num_train`"),
        (lambda: fit(iter(PARTS), num_train=50), "empty after one epoch"),
        (lambda: fit(iter(PARTS).__iter__, num_train=50), "no batch in epoch 2"),
        (lambda: fit(lambda: DATA, num_train=50), "an epoch's batches"),
        (lambda: fit(PARTS, 0.2, num_train=50), "cannot be split"),
        (lambda: fit([DATA, DATA._replace(x=X * np.nan)], num_train=9), "x is not finite"),
        (lambda: fit(uajax.data.from_arrays(X, DATA.y)), "goes to uajax.train"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(UajaxError, match=message):
        mistake()
