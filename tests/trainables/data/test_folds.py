import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data import folds as folds_module
from nlichain.trainables.data.dealing import FREE
from nlichain.trainables.data.pairs import Pair, PairSet


def assign_folds(pairs, count, seed):
    return folds_module.assign_folds(pairs, count, seed, np.full(len(pairs), FREE))


def pairs_of(labels, groups):
    rows = [
        Pair(str(index), "p", "h", str(label), str(group))
        for index, (label, group) in enumerate(zip(labels, groups, strict=True))
    ]
    return PairSet("pairs.csv", rows, {pair.label: pair.label for pair in rows})


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("aaabbc"), st.integers(0, 11)), min_size=2, max_size=60), st.integers(2, 6))
def test_groups_stay_together_and_every_fold_trains_on_every_label_or_the_refusal_names_a_number_that_works(
    rows, count
):
    labels, groups = map(np.array, zip(*rows, strict=True))
    try:
        folds = np.array(assign_folds(pairs_of(labels, groups), count, 0))
    except InputError as error:
        if not (works := re.search(r"(\d+) folds would work", str(error))):
            assert min(len(set(groups[labels == label])) for label in set(labels)) == 1
            return
        folds = np.array(assign_folds(pairs_of(labels, groups), count := int(works[1]), 0))
    assert set(folds) == set(range(count))
    for fold in range(count):
        assert not set(groups[folds == fold]) & set(groups[folds != fold])
        assert set(labels[folds != fold]) == set(labels)


def test_labels_and_sizes_are_balanced_and_the_seed_changes_the_assignment():
    rng = np.random.default_rng(0)
    labels, groups = rng.choice(3, 600, p=[0.8, 0.17, 0.03]), rng.integers(0, 200, 600)
    folds = [np.array(assign_folds(pairs_of(labels, groups), 5, seed)) for seed in (0, 1)]
    assert np.ptp(np.bincount(folds[0])) <= 8
    assert all(np.ptp(np.bincount(folds[0][labels == label])) <= most for label, most in enumerate((8, 5, 5)))
    assert (folds[0] != folds[1]).mean() > 0.5


def test_too_few_groups_and_a_label_in_one_group_get_different_messages():
    with pytest.raises(InputError, match=r"in 3 groups.*3 folds would work"):
        assign_folds(pairs_of("ababab", "112233"), 5, 0)
    with pytest.raises(InputError, match=r"label 'c' is in one group.*No number of folds"):
        assign_folds(pairs_of("ababcc", "123455"), 2, 0)
