"""The greedy rule, over members and operator."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nlichain.ensembling.selection.operators import JOIN, OPERATORS, Ensemble, Operator, as_scores, log_probabilities
from nlichain.trainables.common.metrics import Metric, from_counts

ROUNDS = 25
_CHUNK = 100_000  # scores joined at a time: bounds memory, and stays in the CPU's cache


@dataclass(frozen=True)
class GreedyPath:
    """Each round's pick and score under one operator."""

    operator: Operator
    picks: tuple[str, ...]
    scores: tuple[float, ...]

    @property
    def best(self) -> Ensemble:
        """The earliest round that reached the best score."""
        return Ensemble(self.operator, self.picks[: self.scores.index(max(self.scores)) + 1])


def winner(paths: Sequence[GreedyPath]) -> Ensemble:
    def rank(path: GreedyPath) -> tuple[float, int, int]:
        return -max(path.scores), len(path.best.members), OPERATORS.index(path.operator)

    return min(paths, key=rank).best


class Greedy:
    """The rule on some rows of a pool. Scores are held as [labels, models, pairs], with pairs sorted by true label."""

    def __init__(
        self, probabilities: Mapping[str, np.ndarray], gold: np.ndarray, metric: Metric, rows: np.ndarray | None = None
    ) -> None:
        rows = np.arange(len(gold)) if rows is None else rows
        rows = rows[np.argsort(gold[rows], kind="stable")]
        self._names, self._gold, self._metric = sorted(probabilities), gold[rows], metric
        self._probabilities = np.stack([probabilities[name][rows].T for name in self._names], axis=1).copy()
        self._actual = np.bincount(self._gold, minlength=len(self._probabilities))
        ends = self._actual.cumsum()
        self._blocks = [slice(end - count, end) for end, count in zip(ends, self._actual, strict=True)]
        self._free: dict[Operator, GreedyPath] = {}

    def paths(self, operators: Sequence[Operator] = OPERATORS, max_members: int | None = None) -> list[GreedyPath]:
        return [self._path(operator, max_members) for operator in operators]

    def _path(self, operator: Operator, max_members: int | None) -> GreedyPath:
        if operator not in self._free:
            self._free[operator] = self._climb(operator, self._names, self._probabilities)
        free = self._free[operator]
        distinct = list(dict.fromkeys(free.picks))
        if max_members is None or len(distinct) <= max_members:
            return free
        # A limited path equals the free one until it is full, and from then on picks among its members.
        names = sorted(distinct[:max_members])
        return self._climb(operator, names, self._probabilities[:, [self._names.index(name) for name in names]])

    def _climb(self, operator: Operator, names: Sequence[str], probabilities: np.ndarray) -> GreedyPath:
        scores = as_scores(operator, probabilities)
        total, member = np.zeros_like(scores[:, :1]), np.zeros(len(names), bool)
        picks, reached = [], []
        for _ in range(min(ROUNDS, len(names)) if operator == "max" else ROUNDS):
            quality = np.concatenate([self._quality(joined) for joined in _joined(operator, total, scores)])
            if operator == "max":
                quality[member] = -1
            tied = np.flatnonzero(quality == quality.max())
            if member[tied].any():
                tied = tied[member[tied]]
            if len(tied) > 1:
                losses = [self._loss(operator, joined) for joined in _joined(operator, total, scores[:, tied])]
                tied = tied[[np.concatenate(losses).argmin()]]
            total, member[tied[0]] = JOIN[operator](total, scores[:, tied]), True
            picks.append(names[tied[0]])
            reached.append(float(quality[tied[0]]))
        return GreedyPath(operator, tuple(picks), tuple(reached))

    def _quality(self, joined: np.ndarray) -> np.ndarray:
        said, (labels, models, _) = _argmax(joined), joined.shape
        right = said == self._gold.astype(said.dtype)
        if self._metric == "accuracy":
            return right.sum(1, dtype=np.int32) / len(self._gold)
        cells = 2 * labels * np.arange(models)[:, None] + (2 * said + right)
        counts = np.bincount(cells.ravel(), minlength=2 * labels * models).reshape(models, labels, 2)
        return from_counts(self._metric, counts[..., 1], counts.sum(-1), self._actual)

    def _loss(self, operator: Operator, joined: np.ndarray) -> np.ndarray:
        logs = log_probabilities(operator, joined, axis=0)
        loss = -sum(logs[label, :, block].sum(1) for label, block in enumerate(self._blocks)) / len(self._gold)
        return np.round(loss, 12)  # so that equal losses reached by different sums tie


def _joined(operator: Operator, total: np.ndarray, scores: np.ndarray) -> Iterator[np.ndarray]:
    step = max(1, _CHUNK // total.size)
    return (JOIN[operator](total, scores[:, at : at + step]) for at in range(0, scores.shape[1], step))


def _argmax(joined: np.ndarray) -> np.ndarray:
    """`joined.argmax(0)`, which NumPy is slow at on any axis but the last. A tie goes to the earlier label."""
    kind = np.min_scalar_type(2 * len(joined))  # narrow for speed, with room for `_quality` to double it
    countdown = np.arange(len(joined), 0, -1, dtype=kind)
    return len(joined) - ((joined == joined.max(0)).view(np.uint8) * countdown[:, None, None]).max(0)
