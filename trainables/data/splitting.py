"""Seeded splits and samples."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.pairs import PairSet


def split_off(pairs: PairSet, size: int, seed: int) -> tuple[PairSet, PairSet]:
    """The rest, and a part of about `size` pairs made of whole groups. Labels play no role in the choice."""
    groups = _groups(pairs)
    sizes = np.bincount(groups)
    order = np.random.default_rng(seed).permutation(len(sizes))
    chosen, total = list[int](), 0
    for group in order:
        if abs(total + sizes[group] - size) < abs(total - size) and len(chosen) < len(sizes) - 1:
            chosen.append(group)
            total += sizes[group]
    return _parts(pairs, np.isin(groups, chosen or [sizes.argmin()]))


def split_stratified(pairs: PairSet, size: int, seed: int, spare: int = 1) -> tuple[PairSet, PairSet]:
    """As `split_off`, with each label at about its share of the whole. Each stays in `spare` groups of the rest."""
    groups, counts = _groups(pairs), label_counts_by_group(pairs)[1]
    wanted, taken = np.maximum(counts.sum(0) * size / len(pairs), 1), np.zeros(len(pairs.labels), int)
    left, held = np.count_nonzero(counts, axis=0), np.zeros(len(counts), bool)

    def distance(have: np.ndarray) -> float:
        """Chi-squared, so that a rare label counts. A label that is absent outweighs everything."""
        return float(((have - wanted) ** 2 / wanted).sum()) + len(pairs) ** 2 * int((have == 0).sum())

    # Whichever group comes first is taken, to have its labels at all. So the groups that overshoot come last.
    order = np.random.default_rng(seed).permutation(len(counts))
    order, nearest = order[np.argsort(np.maximum(counts[order].sum(1) - size, 0), kind="stable")], distance(taken)
    for group in np.tile(order, 3):  # each group changes sides where that helps, and may change back
        sign, has = -1 if held[group] else 1, counts[group] > 0
        if (held[group] or (left[has] > spare).all()) and (new := distance(taken + sign * counts[group])) < nearest:
            held[group], taken, left, nearest = sign > 0, taken + sign * counts[group], left - sign * has, new
            if (abs(taken - wanted) <= 0.5).all():
                break
    return _parts(pairs, held[groups])


def label_counts_by_group(pairs: PairSet) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, and the pairs in [groups, labels]."""
    groups, index = np.array(pairs.group_numbers()), {label: at for at, label in enumerate(pairs.labels)}
    counts = np.zeros((groups.max() + 1, len(index)), int)
    np.add.at(counts, (groups, np.array([index[pair.label or ""] for pair in pairs.pairs])), 1)
    return groups, counts


def _groups(pairs: PairSet) -> np.ndarray:
    groups = np.array(pairs.group_numbers())
    if groups.max() == 0:
        raise InputError(
            f"{pairs.source}: all pairs are in one group, so no part can be split off. Give dev and test as files, "
            "or name another column with `columns: {group: NAME}` (on the command line, --column group=NAME)."
        )
    return groups


def _parts(pairs: PairSet, held: np.ndarray) -> tuple[PairSet, PairSet]:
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
