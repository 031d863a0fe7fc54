"""Seeded splits and samples."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.pairs import PairSet


def split_off(pairs: PairSet, size: int, seed: int) -> tuple[PairSet, PairSet]:
    """The rest, and a part of about `size` pairs made of whole groups. Labels play no role in the choice."""
    groups = np.array(pairs.group_numbers())
    sizes = np.bincount(groups)
    if len(sizes) < 2:
        raise InputError(
            f"{pairs.source}: all pairs are in one group, so no part can be split off. "
            "Give dev and test as files, or name another column with `columns: {group: NAME}`."
        )
    order = np.random.default_rng(seed).permutation(len(sizes))
    chosen, total = list[int](), 0
    for group in order:
        if abs(total + sizes[group] - size) < abs(total - size) and len(chosen) < len(sizes) - 1:
            chosen.append(group)
            total += sizes[group]
    held = np.isin(groups, chosen or [sizes.argmin()])
    return pairs.take(np.flatnonzero(~held)), pairs.take(np.flatnonzero(held))


def sample(pairs: PairSet, limit: int | None, seed: int) -> PairSet:
    """At most `limit` pairs, in file order."""
    if limit is None or limit >= len(pairs):
        return pairs
    return pairs.take(np.sort(np.random.default_rng(seed).permutation(len(pairs))[:limit]))


def nested_order(labels: Sequence[str | None], seed: int) -> list[int]:
    """An order of rows whose every beginning is a stratified sample, and holds each label as early as it can."""
    totals, taken = Counter(labels), Counter[str | None]()
    ranks = {}
    for row in np.random.default_rng(seed).permutation(len(labels)).tolist():
        label = labels[row]
        ranks[row] = (taken[label] + 0.5) / totals[label] if taken[label] else 0.0
        taken[label] += 1
    return sorted(ranks, key=ranks.__getitem__)
