import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from nlichain.trainables.data.dealing import FREE, groups_of, hold_out


def held_out(labels, groups, share, seed, spare=1):
    return hold_out(groups_of(list(map(str, groups)), labels), share, str(seed), np.full(len(labels), FREE), spare)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.integers(1, 4), st.integers(3, 30))
def test_groups_stay_together_and_each_label_gets_its_share(seed, size, rare):
    labels = np.random.default_rng(seed).permutation([0] * rare + [1] * 100 + [2] * 300)
    groups = np.arange(len(labels)) // size
    is_held = held_out(labels, groups, 0.2, seed)
    assert not set(groups[is_held]) & set(groups[~is_held])
    assert set(labels[is_held]) == set(labels[~is_held]) == {0, 1, 2}
    assert (abs(np.bincount(labels[is_held]) - np.bincount(labels) / 5) <= 2 * size + 1).all()


def test_three_pairs_of_a_label_reach_three_splits():
    labels, groups = np.array([0] * 3 + [1] * 20), np.arange(23)
    for seed in range(20):
        is_test = held_out(labels, groups, 0.5, seed, spare=2)
        is_dev = held_out(labels[~is_test], groups[~is_test], 0.4, seed)
        assert (is_test[:3].sum(), is_dev[:2].sum()) == (1, 1)


def test_a_group_that_is_larger_than_the_hold_out_stays_in_train():
    groups = np.array([0] * 100 + list(range(1, 101)))
    for seed in range(20):
        is_held = held_out(np.arange(200) % 2, groups, 0.2, seed)
        assert not is_held[:100].any()
        assert 34 <= is_held.sum() <= 46
