"""The benchmark's peers get right summaries, and its folds keep a subject together."""

import numpy as np
import pytest
from scipy.stats import skew

from experiments.benchmark.summaries import Summariser
from experiments.benchmark.tasks import fold_numbers
from uajax.data import from_arrays

RNG = np.random.default_rng(0)
X = np.where(RNG.random((6, 40, 1)) < 0.7, RNG.gamma(2, size=(6, 40, 1)) + 100, np.nan)
Y = RNG.random((6, 40))


def test_the_summaries_at_a_step_are_those_of_the_readings_up_to_it():
    data, case, now = from_arrays(X, Y), 3, 33
    t = np.flatnonzero(~np.isnan(X[case, : now + 1, 0]))
    x, recent = X[case, t, 0], t > now - 24
    expected = [
        *(now, x[0], x[-1], x[-1] - x[0], x.min(), x.max(), np.log1p(len(x)), now - t[-1]),
        *(x.mean(), x.std(), skew(x), np.polyfit(t, x, 1)[0]),
        *(x[t > now - 6].mean(), x[recent].mean(), np.polyfit(t[recent], x[recent], 1)[0]),
        x[recent].mean() - x[~recent].mean(),
    ]
    assert Summariser.fit(data)(data)[40 * case + now] == pytest.approx(expected, rel=1e-5)


def test_a_variable_that_the_test_data_lacks_is_unknown():
    summarise = Summariser.fit(from_arrays(X, Y[:, 0], variables=["a"]))
    table = summarise(from_arrays(X, Y[:, 0], variables=["b"]))
    assert np.isnan(table).sum(axis=1).tolist() == [14] * 6  # all but the time and the count


def test_folds_keep_a_subject_together_and_share_out_a_rare_label():
    subjects = np.arange(200) // 2
    data = from_arrays(np.ones((200, 1, 1)), subjects < 10, subjects=subjects)
    fold = fold_numbers(data, 5)
    assert (fold[::2] == fold[1::2]).all()
    assert np.bincount(fold, data.labels).tolist() == [4] * 5
