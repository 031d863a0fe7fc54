import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from nlichain.trainables.data.pairs import Pair, PairSet
from nlichain.trainables.data.splitting import split_stratified


def pairs_of(labels, groups):
    return PairSet(
        "",
        [
            Pair(str(index), "", "", label, str(group))
            for index, (label, group) in enumerate(zip(labels, groups, strict=True))
        ],
    )


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.integers(1, 4), st.integers(3, 30))
def test_groups_stay_together_and_each_label_gets_its_share(seed, size, rare):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(["rare"] * rare + ["some"] * 100 + ["most"] * 300).tolist()
    pairs = pairs_of(labels, np.arange(len(labels)) // size)
    rest, part = split_stratified(pairs, len(pairs) // 5, seed)
    assert sorted(rest.pairs + part.pairs) == sorted(pairs.pairs)
    assert not {pair.group for pair in rest.pairs} & {pair.group for pair in part.pairs}
    assert rest.labels == part.labels == pairs.labels
    assert all(abs(part.label_counts[label] - count / 5) <= size for label, count in pairs.label_counts.items())


def test_three_pairs_of_a_label_reach_three_splits():
    for seed in range(20):
        rest, test = split_stratified(pairs_of(["rare"] * 3 + ["most"] * 20, range(23)), 12, seed, spare=2)
        assert [part.label_counts["rare"] for part in (test, *split_stratified(rest, 5, seed))] == [1, 1, 1]
