"""Seeded samples of a set of pairs, and a hold-out that never divides a group. `dealing` splits a study's target."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.pairs import PairSet


def split_off(pairs: PairSet, size: int, seed: int) -> tuple[PairSet, PairSet]:
    """Hold out random groups with about `size` pairs in total, ignoring labels. Return (the rest, the held-out part).

    Raises:
        InputError: All pairs are in one group.
    """
    require_groups(pairs)
    groups = np.array(pairs.group_numbers())
    sizes = np.bincount(groups)
    chosen: list[int] = []
    total = 0
    for group in np.random.default_rng(seed).permutation(len(sizes)):
        if abs(total + sizes[group] - size) < abs(total - size) and len(chosen) < len(sizes) - 1:
            chosen.append(group)
            total += sizes[group]
    is_held = np.isin(groups, chosen or [sizes.argmin()])
    return pairs.take(np.flatnonzero(~is_held)), pairs.take(np.flatnonzero(is_held))


def label_numbers(pairs: PairSet) -> np.ndarray:
    """Return the index of each row's label in `pairs.labels`, of the shape [rows]. It is 0 in an unlabelled set."""
    return np.searchsorted(np.array(pairs.labels, str), [pair.label or "" for pair in pairs.pairs])


def require_groups(pairs: PairSet) -> None:
    """Raise `InputError` if all pairs are in one group."""
    if len({pair.group for pair in pairs.pairs}) == 1:
        raise InputError(
            f"{pairs.source}: all pairs are in one group, so no part can be split off. Give dev and test as files, "
            "or group by another column with `columns: {group: NAME}` (on the command line, --column group=NAME)."
        )


def sample(pairs: PairSet, limit: int | None, seed: int) -> PairSet:
    """Return a random sample of at most `limit` pairs, in their original order. With no limit, return all pairs."""
    if limit is None or limit >= len(pairs):
        return pairs
    return pairs.take(np.sort(np.random.default_rng(seed).permutation(len(pairs))[:limit]))


def nested_order(labels: Sequence[str | None], seed: int) -> list[int]:
    """Return the row indices in a random order whose first n rows are a stratified sample, for every n.

    The order begins with one row of each label. `labels` holds each row's label.
    """
    return stratified_order(labels, np.random.default_rng(seed).permutation(len(labels)).tolist())


def stratified_order(labels: Sequence[str | None], shuffled: Iterable[int]) -> list[int]:
    """Interleave the labels of the row indices `shuffled`, so that the first n are a stratified sample for every n."""
    totals = Counter(labels)
    taken: Counter[str | None] = Counter()
    ranks = {}
    for row in shuffled:
        label = labels[row]
        ranks[row] = (taken[label] + 0.5) / totals[label] if taken[label] else 0.0
        taken[label] += 1
    return sorted(ranks, key=ranks.__getitem__)
