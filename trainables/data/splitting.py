"""Seeded hold-out splits that never divide a group, and seeded samples. `folds` has cross-validation."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.pairs import PairSet


def split_off(pairs: PairSet, size: int, seed: int) -> tuple[PairSet, PairSet]:
    """Hold out random groups with about `size` pairs in total, ignoring labels. Return (the rest, the held-out part).

    Raises:
        InputError: All pairs are in one group.
    """
    groups = _splittable_groups(pairs)
    sizes = np.bincount(groups)
    chosen: list[int] = []
    total = 0
    for group in np.random.default_rng(seed).permutation(len(sizes)):
        if abs(total + sizes[group] - size) < abs(total - size) and len(chosen) < len(sizes) - 1:
            chosen.append(group)
            total += sizes[group]
    return _partition(pairs, np.isin(groups, chosen or [sizes.argmin()]))


def split_stratified(pairs: PairSet, size: int, seed: int, spare: int = 1) -> tuple[PairSet, PairSet]:
    """Hold out groups with about `size` pairs in total and about the same label proportions as the entire set.

    Args:
        pairs: A labelled set.
        size: The number of pairs to hold out.
        seed: The seed of the order in which groups are tried.
        spare: A group is held out only if each of its labels remains in at least this many groups of the rest.

    Returns:
        The rest, and the held-out part.

    Raises:
        InputError: All pairs are in one group.
    """
    groups = _splittable_groups(pairs)
    _, counts = label_counts_by_group(pairs)
    wanted = np.maximum(counts.sum(0) * size / len(pairs), 1)
    held_counts = np.zeros(len(pairs.labels), int)
    groups_left = np.count_nonzero(counts, axis=0)  # for each label, the groups in the rest that have it
    is_held = np.zeros(len(counts), bool)

    def distance(label_counts: np.ndarray) -> float:
        # Chi-squared gives weight to rare labels. The penalty for an absent label outweighs any other difference.
        return float(((label_counts - wanted) ** 2 / wanted).sum()) + len(pairs) ** 2 * int((label_counts == 0).sum())

    # The first group is always taken, since it removes that penalty. Groups larger than `size` therefore come last.
    order = np.random.default_rng(seed).permutation(len(counts))
    order = order[np.argsort(np.maximum(counts[order].sum(1) - size, 0), kind="stable")]
    best_distance = distance(held_counts)
    for group in np.tile(order, 3):  # in three passes, move each group to the other side if that lowers the distance
        has_label = counts[group] > 0
        if not is_held[group] and (groups_left[has_label] <= spare).any():
            continue
        sign = -1 if is_held[group] else 1
        new_distance = distance(held_counts + sign * counts[group])
        if new_distance < best_distance:
            best_distance = new_distance
            is_held[group] = not is_held[group]
            held_counts += sign * counts[group]
            groups_left -= sign * has_label
            if (abs(held_counts - wanted) <= 0.5).all():
                break
    return _partition(pairs, is_held[groups])


def label_numbers(pairs: PairSet) -> np.ndarray:
    """Return the index of each row's label in `pairs.labels`, of the shape [rows]. It is 0 in an unlabelled set."""
    return np.searchsorted(np.array(pairs.labels, str), [pair.label or "" for pair in pairs.pairs])


def label_counts_by_group(pairs: PairSet) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's group number [rows], and each group's number of pairs with each label [groups, labels]."""
    groups = np.array(pairs.group_numbers())
    counts = np.zeros((groups.max() + 1, len(pairs.labels)), int)
    np.add.at(counts, (groups, label_numbers(pairs)), 1)
    return groups, counts


def _splittable_groups(pairs: PairSet) -> np.ndarray:
    """Return each row's group number. Raise `InputError` if there is only one group."""
    groups = np.array(pairs.group_numbers())
    if groups.max() == 0:
        raise InputError(
            f"{pairs.source}: all pairs are in one group, so no part can be split off. Give dev and test as files, "
            "or group by another column with `columns: {group: NAME}` (on the command line, --column group=NAME)."
        )
    return groups


def _partition(pairs: PairSet, is_held: np.ndarray) -> tuple[PairSet, PairSet]:
    return pairs.take(np.flatnonzero(~is_held)), pairs.take(np.flatnonzero(is_held))


def sample(pairs: PairSet, limit: int | None, seed: int) -> PairSet:
    """Return a random sample of at most `limit` pairs, in their original order. With no limit, return all pairs."""
    if limit is None or limit >= len(pairs):
        return pairs
    return pairs.take(np.sort(np.random.default_rng(seed).permutation(len(pairs))[:limit]))


def nested_order(labels: Sequence[str | None], seed: int) -> list[int]:
    """Return the row indices in a random order whose first n rows are a stratified sample, for every n.

    The order begins with one row of each label. `labels` holds each row's label.
    """
    totals = Counter(labels)
    taken: Counter[str | None] = Counter()
    ranks = {}
    for row in np.random.default_rng(seed).permutation(len(labels)).tolist():
        label = labels[row]
        ranks[row] = (taken[label] + 0.5) / totals[label] if taken[label] else 0.0
        taken[label] += 1
    return sorted(ranks, key=ranks.__getitem__)
