"""Splits the pairs of a study as version 0.1 did. Its folders do not list which pair is where.

That assignment depended on the order of the rows. The stored stages depend on it exactly, so it must never change.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nlichain.trainables.common.split_names import DEV, FOLD, OVER_LIMIT, TRAIN
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.splitting import label_numbers, nested_order, split_off


def split_by_row_order(
    pairs: PairSet, fractions: Mapping[str, float], stratify: bool, limit: int | None, folds: int | None, seed: int
) -> list[str]:
    """Return the name of each pair's split or fold. The arguments are the study's settings of the same names."""
    train = replace(pairs, pairs=[pair._replace(id=str(row)) for row, pair in enumerate(pairs.pairs)])
    names = [OVER_LIMIT] * len(pairs)
    for name, share in fractions.items():
        size = max(1, round(share * len(pairs)))
        if stratify:
            is_split_again = name != DEV and (DEV in fractions or folds)
            is_held = _stratified(train, size, seed, 2 if is_split_again else 1)
            part = train.take(np.flatnonzero(is_held))
            train = train.take(np.flatnonzero(~is_held))
        else:
            train, part = split_off(train, size, seed)
        for pair in part.pairs:
            names[int(pair.id)] = name
    if limit:
        train = train.take(sorted(nested_order([pair.label for pair in train.pairs], seed)[:limit]))
    for pair, fold in zip(train.pairs, _folds(train, folds or 1, seed), strict=True):
        names[int(pair.id)] = f"{FOLD}{fold + 1}" if folds else TRAIN
    return names


def _label_counts_by_group(pairs: PairSet) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's group number [rows], and each group's number of pairs with each label [groups, labels]."""
    groups = np.array(pairs.group_numbers())
    counts = np.zeros((groups.max() + 1, len(pairs.labels)), int)
    np.add.at(counts, (groups, label_numbers(pairs)), 1)
    return groups, counts


def _stratified(pairs: PairSet, size: int, seed: int, spare: int) -> np.ndarray:
    """Return whether each row is among about `size` held-out ones. Each label remains in `spare` other groups."""
    groups, counts = _label_counts_by_group(pairs)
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
    return is_held[groups]


def _folds(pairs: PairSet, folds: int, seed: int) -> list[int]:
    """Return each row's fold. Each group in turn goes to the fold that has the fewest pairs of its labels."""
    groups, counts = _label_counts_by_group(pairs)
    totals = counts.sum(0)
    shares = counts / totals
    order = np.random.default_rng(seed).permutation(len(counts))
    order = order[np.argsort(-np.floor(10 * folds * shares[order].max(1)), kind="stable")]
    fold_counts = np.zeros((folds, len(totals)), int)
    group_folds = np.zeros(len(counts), int)
    for group in order:
        added = counts[group]
        gets_all_of_a_label = (fold_counts + added == totals).any(1)
        chi_squared_rise = (fold_counts * added / totals).sum(1) + fold_counts.sum(1) * added.sum() / totals.sum()
        group_folds[group] = np.lexsort((chi_squared_rise.round(9), gets_all_of_a_label))[0]
        fold_counts[group_folds[group]] += added
    return group_folds[groups].tolist()
