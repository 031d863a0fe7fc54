"""Assigns groups of pairs to splits or folds, so that a small change to the pairs moves few groups.

Each group has a random preference for each side, from a hash of its name, so the order of the rows does not matter.
Each side offers a bonus for each label, and a group takes the side with the highest sum of the two. The bonuses are
fitted so that every side gets its share of every label (an optimal transport problem, solved through its dual). One
more row or one other label changes them only slightly, so only a group that was nearly undecided moves.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

FREE = -1  # in place of a side, for a group that may go to any
SMOOTHING = 10  # about this many groups count as undecided while the bonuses are fitted
# The penalty on the bonuses. It weighs more where there are few groups, each of which is a large share of the pairs:
# there, exact shares would move too many pairs. benchmarks/splits.py measures both effects.
RIDGE = 150
SIZE_TOLERANCE = 1 / 3  # groups are moved if a side's size is further than this from its share


class Groups(NamedTuple):
    """The groups of a set of pairs, sorted by name."""

    names: list[str]
    of_row: np.ndarray  # [rows]: each row's group
    counts: np.ndarray  # [groups, labels]: each group's number of pairs with each label


def groups_of(names: Sequence[str], labels: np.ndarray) -> Groups:
    """Return the groups of rows that have these group names and these label numbers."""
    numbers = {name: number for number, name in enumerate(sorted(set(names)))}
    of_row = np.array([numbers[name] for name in names])
    counts = np.zeros((len(numbers), labels.max() + 1), int)
    np.add.at(counts, (of_row, labels), 1)
    return Groups(list(numbers), of_row, counts)


def hold_out(groups: Groups, share: float, salt: str, fixed: np.ndarray, spare: int) -> np.ndarray:
    """Return whether each row is held out, as an array [rows].

    Args:
        groups: The groups to divide.
        share: The share of each label's pairs to hold out.
        salt: Decides the random preferences, as a seed does.
        fixed: For each row, 0 if its group must be held out, 1 if it must not, and otherwise `FREE`.
        spare: Each label remains in at least this many groups that are not held out, if that is possible.
    """
    return _deal(groups, np.array([share, 1 - share]), salt, fixed, np.array([True, False]), spare) == 0


def into_folds(groups: Groups, folds: int, salt: str, fixed: np.ndarray) -> np.ndarray:
    """Return each row's fold, counted from 0. `fixed` has the required fold of each row's group, or `FREE`."""
    return _deal(groups, np.full(folds, 1 / folds), salt, fixed, np.full(folds, True), spare=1)


def random_numbers(names: Sequence[str], salt: str, count: int) -> np.ndarray:
    """Return `count` uniform random numbers for each name that depend only on it and `salt`, as [names, count]."""
    hashes = (hashlib.shake_128(f"{salt} {name}".encode(errors="replace")).digest(4 * count) for name in names)
    return (np.frombuffer(b"".join(hashes), ">u4").reshape(len(names), count) + 0.5) / 2**32


def _deal(
    groups: Groups, shares: np.ndarray, salt: str, fixed: np.ndarray, is_scored: np.ndarray, spare: int
) -> np.ndarray:
    counts = groups.counts
    sides = np.full(len(counts), FREE)
    sides[groups.of_row] = fixed
    is_free = sides == FREE
    if not is_free.any():
        return fixed
    # With Gumbel noise and no bonus, a group takes each side with the probability of that side's share.
    scores = np.log(shares) - np.log(-np.log(random_numbers(groups.names, salt, len(shares))))
    wanted = np.outer(shares, counts.sum(0))
    scores -= 100 * (counts.sum(1, keepdims=True) > (1 + SIZE_TOLERANCE) * wanted.sum(1))  # too large for that side
    lacking = np.maximum(wanted - _totals(counts[~is_free], sides[~is_free], len(shares)), 0)
    lacking *= counts[is_free].sum(0) / np.maximum(lacking.sum(0), 1e-9)
    scores[is_free] += _bonuses(counts[is_free], scores[is_free], lacking, RIDGE * counts.sum() / len(counts) ** 2)
    sides[is_free] = scores[is_free].argmax(1)
    return _repaired(sides, scores, counts, is_free, wanted.sum(1), is_scored, spare)[groups.of_row]


def _totals(values: np.ndarray, sides: np.ndarray, n_sides: int) -> np.ndarray:
    """Return the sum of the groups' `values` [groups, labels] on each side, as an array [sides, labels]."""
    return np.stack([values[sides == side].sum(0) for side in range(n_sides)])


def _bonuses(counts: np.ndarray, scores: np.ndarray, wanted: np.ndarray, ridge: float) -> np.ndarray:
    """Return what to add to `scores` [groups, sides] so that the sides get about `wanted` [sides, labels] pairs."""
    from scipy.optimize import minimize
    from scipy.special import logsumexp

    sizes = counts.sum(1)
    mixes = counts / sizes[:, None]
    temperature = max(SMOOTHING / len(counts), 0.01)

    def dual(flat: np.ndarray) -> tuple[float, np.ndarray]:
        bonuses = flat.reshape(wanted.shape)
        logits = (scores + mixes @ bonuses.T) / temperature
        best = logsumexp(logits, axis=1)
        expected = np.exp(logits - best[:, None]).T @ counts
        value = temperature * sizes @ best - (wanted * bonuses).sum() + ridge / 2 * flat @ flat
        return value, (expected - wanted + ridge * bonuses).ravel()

    options = {"ftol": 0, "gtol": 1e-3, "maxiter": 200}
    fitted = minimize(dual, np.zeros(wanted.size), jac=True, method="L-BFGS-B", options=options)
    return mixes @ fitted.x.reshape(wanted.shape).T


def _repaired(
    sides: np.ndarray,
    scores: np.ndarray,
    counts: np.ndarray,
    is_free: np.ndarray,
    wanted_sizes: np.ndarray,
    is_scored: np.ndarray,
    spare: int,
) -> np.ndarray:
    """Move single groups while that lessens a scored side's faults. Only a set with few groups of a label has any."""
    # For each group, its number of pairs, and then whether it has each label.
    contents = np.column_stack([counts.sum(1), counts > 0])
    n_groups = contents[:, 1:].sum(0)

    def fault(side: int, totals: np.ndarray) -> np.ndarray:
        size = totals[..., 0]
        with_label = totals[..., 1:]
        untrained = np.maximum(np.minimum(spare, n_groups) - (n_groups - with_label), 0).sum(-1)
        absent = (with_label == 0).sum(-1)
        uneven = np.maximum(abs(size - wanted_sizes[side]) - max(SIZE_TOLERANCE * wanted_sizes[side], 1), 0)
        return is_scored[side] * (1e4 * untrained + 1e2 * (size == 0) + absent + uneven / counts.sum())

    while True:
        totals = _totals(contents, sides, len(wanted_sizes))
        faults = np.array([fault(side, total) for side, total in enumerate(totals)])
        if not faults.any():
            return sides
        joining = np.column_stack([fault(side, total + contents) for side, total in enumerate(totals)]) - faults
        leaving = np.column_stack([fault(side, total - contents) for side, total in enumerate(totals)]) - faults
        own = sides[:, None] == np.arange(len(totals))
        change = np.where(own | ~is_free[:, None], 0, joining + leaving[own][:, None]).round(9)
        if change.min() >= 0:
            return sides
        regret = scores[own][:, None] - scores
        group, side = np.unravel_index(np.lexsort((regret.ravel(), change.ravel()))[0], change.shape)
        sides[group] = side
