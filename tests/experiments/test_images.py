"""The data and the model of the experiment on images."""

from itertools import combinations

import jax
import numpy as np
import pytest
from sklearn.datasets import load_digits

import uajax
from experiments.images import comparison, model
from experiments.images.scenes import damage, digit_patch, patches, scenes


def test_no_source_digit_is_in_two_splits():
    for a, b in combinations(scenes(), 2):
        assert not set(a.sources) & set(b.sources)


def test_the_digits_patch_holds_the_labelled_digit():
    test, digits = scenes()[2], load_digits()
    own = patches(test.images)[np.arange(len(test.labels)), digit_patch(test.corners)]
    assert (own >= digits.data[test.sources] / 16).all()
    assert (test.labels == digits.target[test.sources]).all()


@pytest.mark.parametrize("fault, pixels", [("occlusion", 32), ("noise", 64)])
def test_a_fault_stays_where_it_says(fault, pixels):
    test = scenes()[2]
    damaged, covered = damage(test.images, test.corners, fault)
    changed = damaged != test.images
    assert (covered.sum((1, 2)) == pixels).all()
    assert changed.any((1, 2)).all() and not changed[covered == 0].any()


@pytest.mark.parametrize("kind", comparison.KINDS[1:-1])
def test_each_kind_gives_what_training_needs(kind):
    key, case = jax.random.key(0), uajax.Batch(np.zeros((25, 64), "f4"))
    run = model.PatchClassifier(kind).init_with_output
    output, _ = jax.eval_shape(run, key, uajax.Keys(key, key), case, uajax.Hyper())
    assert output.logits.shape == (10,)
    assert (output.sigma is not None) == (kind in comparison.GAUSSIAN)
    assert (output.log_prob is not None) == (kind in model.DISCRETE)
