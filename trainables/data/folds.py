"""Folds of whole groups, with each label at about its share.

Stored stages rest on this assignment, so it is not a library's, whose next release could deal the groups otherwise.
"""

import numpy as np

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.splitting import label_counts_by_group

MOST_FOLDS = 20
_REGROUP = "name another column with `target.columns: {group: NAME}` (on the command line, --column group=NAME)"


def assign_folds(pairs: PairSet, folds: int, seed: int) -> tuple[int, ...]:
    """Each row's fold. Refuses a number of folds that leaves one empty, or a label out of a fold's training part."""
    groups, counts = label_counts_by_group(pairs)
    if fault := _fault(pairs, counts, fold_of := _deal(counts, folds, seed), folds):
        others = sorted(range(2, min(len(counts), MOST_FOLDS) + 1), key=lambda other: (abs(other - folds), other))
        works = next((k for k in others if not _fault(pairs, counts, _deal(counts, k, seed), k)), None)
        remedy = (
            f"{works} folds would work: set `target.folds: {works}` (--folds {works}), or {_REGROUP}."
            if works
            else f"No number of folds would work. Label pairs from more groups, or {_REGROUP}."
        )
        raise InputError(f"{pairs.source}: cannot be cut into {folds} folds: {fault}. {remedy}")
    return tuple(fold_of[groups].tolist())


def _deal(counts: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each group's fold. The groups that are hardest to balance go first, each where its labels are scarcest."""
    totals = counts.sum(0)
    shares = counts / totals
    order = np.random.default_rng(seed).permutation(len(counts))
    order = order[np.argsort(-np.floor(10 * folds * shares[order].max(1)), kind="stable")]
    held, fold_of = np.zeros((folds, len(totals)), int), np.zeros(len(counts), int)
    for group in order:
        sizes, own = held.sum(1), counts[group]
        takes_a_whole_label = (held + own == totals).any(1)
        crowding = (held * own / totals).sum(1) + sizes * own.sum() / totals.sum()  # the rise in chi-squared
        fold_of[group] = fold = np.lexsort((crowding.round(9), takes_a_whole_label))[0]
        held[fold] += own
    return fold_of


def _fault(pairs: PairSet, counts: np.ndarray, fold_of: np.ndarray, folds: int) -> str | None:
    if len(counts) < folds:
        groups = "one group" if len(counts) == 1 else f"{len(counts)} groups"
        return f"its pairs are in {groups}, and a group (a patient, or else a premise) stays whole"
    for label, having in zip(pairs.labels, counts.T > 0, strict=True):
        if len(set(fold_of[having])) == 1:
            where = "one group" if having.sum() == 1 else "one fold"
            return f"every pair with the label '{pairs.names[label]}' is in {where}, so one fold would train without it"
    return None
