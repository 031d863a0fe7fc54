"""Assignment of pairs to stratified cross-validation folds, with each group in one fold.

Stored stages depend on the exact assignment, so it does not come from a library whose next release could change it.
"""

import numpy as np

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.splitting import label_counts_by_group

MAX_FOLDS = 20
_REGROUP = "group by another column with `target.columns: {group: NAME}` (on the command line, --column group=NAME)"


def assign_folds(pairs: PairSet, folds: int, seed: int) -> tuple[int, ...]:
    """Return each row's fold, a number from 0 to `folds - 1`.

    Raises:
        InputError: A fold would be empty, or would be trained without one of the labels. The message gives the
            nearest number of folds that works.
    """
    groups, counts = label_counts_by_group(pairs)
    group_folds = _assign_groups(counts, folds, seed)
    if problem := _find_problem(pairs, counts, group_folds, folds):
        nearest = sorted(range(2, min(len(counts), MAX_FOLDS) + 1), key=lambda k: (abs(k - folds), k))
        feasible = next((k for k in nearest if not _find_problem(pairs, counts, _assign_groups(counts, k, seed), k)), 0)
        remedy = (
            f"{feasible} folds would work: set `target.folds: {feasible}` (--folds {feasible}), or {_REGROUP}."
            if feasible
            else f"No number of folds would work. Label pairs from more groups, or {_REGROUP}."
        )
        raise InputError(f"{pairs.source}: the set cannot be divided into {folds} folds, because {problem}. {remedy}")
    return tuple(group_folds[groups].tolist())


def _assign_groups(counts: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Return each group's fold, of the shape [groups], from the numbers of pairs in `counts` [groups, labels].

    The assignment is greedy. The groups with the largest share of any label come first, and each goes to the fold
    that has the fewest pairs of its labels.
    """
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
    return group_folds


def _find_problem(pairs: PairSet, counts: np.ndarray, group_folds: np.ndarray, folds: int) -> str | None:
    """Return the reason why an assignment of groups to folds is unusable, or None if it is usable."""
    if len(counts) < folds:
        groups = "one group" if len(counts) == 1 else f"{len(counts)} groups"
        return f"its pairs are in {groups}, and a group (a patient, or by default a premise) must stay in one fold"
    for label, has_label in zip(pairs.labels, counts.T > 0, strict=True):
        if len(set(group_folds[has_label])) == 1:
            where = "one group" if has_label.sum() == 1 else "one fold"
            return f"every pair with the label '{pairs.names[label]}' is in {where}, so one fold would train without it"
    return None
