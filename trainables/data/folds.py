"""Assignment of pairs to stratified cross-validation folds, with each group in one fold."""

import numpy as np

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.dealing import FREE, groups_of, into_folds
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.splitting import label_numbers

MAX_FOLDS = 20
_REGROUP = "group by another column with `target.columns: {group: NAME}` (on the command line, --column group=NAME)"


def assign_folds(pairs: PairSet, folds: int, seed: int, fixed: np.ndarray) -> np.ndarray:
    """Return each row's fold, a number from 0 to `folds - 1`. `fixed` has each row's required fold, or `FREE`.

    Raises:
        InputError: A fold would be empty, or would be trained without one of the labels. The message gives the
            nearest number of folds that works.
    """
    groups = groups_of([pair.group for pair in pairs.pairs], label_numbers(pairs))
    salt = f"{seed} folds"
    row_folds = into_folds(groups, folds, salt, fixed)
    if problem := _find_problem(pairs, row_folds, folds):
        nearest = sorted(range(2, min(len(groups.names), MAX_FOLDS) + 1), key=lambda k: (abs(k - folds), k))
        free = np.full(len(pairs), FREE)
        works = (k for k in nearest if k != folds and not _find_problem(pairs, into_folds(groups, k, salt, free), k))
        feasible = next(works, 0)
        remedy = (
            f"{feasible} folds would work: set `target.folds: {feasible}` (--folds {feasible}), or {_REGROUP}."
            if feasible
            else f"No number of folds would work. Label pairs from more groups, or {_REGROUP}."
        )
        raise InputError(f"{pairs.source}: the set cannot be divided into {folds} folds, because {problem}. {remedy}")
    return row_folds


def _find_problem(pairs: PairSet, row_folds: np.ndarray, folds: int) -> str | None:
    """Return the reason why an assignment of rows to folds is unusable, or None if it is usable."""
    if len(set(row_folds)) < folds:
        n_groups = len({pair.group for pair in pairs.pairs})
        groups = "one group" if n_groups == 1 else f"{n_groups} groups"
        return f"its pairs are in {groups}, and a group (a patient, or by default a premise) must stay in one fold"
    labels = label_numbers(pairs)
    for number, label in enumerate(pairs.labels):
        if len(set(row_folds[labels == number])) == 1:
            where = "one group" if len({pair.group for pair in pairs.pairs if pair.label == label}) == 1 else "one fold"
            return f"every pair with the label '{pairs.names[label]}' is in {where}, so one fold would train without it"
    return None
