"""Selects an ensemble by greedy forward selection with replacement. docs/selection.md states the rule."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nlichain.ensembling.selection.operators import COMBINE, OPERATORS, Ensemble, Operator, as_scores, log_probabilities
from nlichain.trainables.common.metrics import Metric, from_counts

ROUNDS = 25
_CHUNK = 100_000  # the number of values that are combined at a time, which bounds memory and fits the CPU's cache


@dataclass(frozen=True)
class GreedyPath:
    """The model that each round of greedy selection added under one operator, and the score after that round."""

    operator: Operator
    picks: tuple[str, ...]
    scores: tuple[float, ...]

    @property
    def best(self) -> Ensemble:
        """The ensemble of the earliest round that reached the highest score."""
        return Ensemble(self.operator, self.picks[: self.scores.index(max(self.scores)) + 1])


def winner(paths: Sequence[GreedyPath]) -> Ensemble:
    """Return the best ensemble of any greedy run. A tie goes to fewer members, and then to the earlier operator."""
    return min(paths, key=lambda path: (-max(path.scores), len(path.best.members), OPERATORS.index(path.operator))).best


class Greedy:
    """Selects an ensemble's members by greedy forward selection with replacement.

    Each round adds the model that gives the ensemble the highest score on the given pairs.
    For speed, it stores the probabilities as one array [labels, models, pairs], with the pairs sorted by true label.

    Args:
        probabilities: Each model's probabilities [pairs, labels], by id.
        gold: The index of each pair's true label.
        metric: The score to maximise.
        rows: The pairs to select on. The default is all of them.
    """

    def __init__(
        self, probabilities: Mapping[str, np.ndarray], gold: np.ndarray, metric: Metric, rows: np.ndarray | None = None
    ) -> None:
        rows = np.arange(len(gold)) if rows is None else rows
        rows = rows[np.argsort(gold[rows], kind="stable")]
        self._names = sorted(probabilities)
        self._gold = gold[rows]
        self._metric = metric
        self._probabilities = np.stack([probabilities[name][rows].T for name in self._names], axis=1).copy()
        self._label_counts = np.bincount(self._gold, minlength=len(self._probabilities))
        ends = self._label_counts.cumsum()
        self._label_slices = [slice(end - count, end) for end, count in zip(ends, self._label_counts, strict=True)]
        self._unlimited_paths: dict[Operator, GreedyPath] = {}

    def paths(self, operators: Sequence[Operator] = OPERATORS, max_members: int | None = None) -> list[GreedyPath]:
        """Select greedily under each operator, and return the model that each round added and the score it reached.

        `max_members` limits the number of distinct models.
        """
        return [self._path(operator, max_members) for operator in operators]

    def _path(self, operator: Operator, max_members: int | None) -> GreedyPath:
        if operator not in self._unlimited_paths:
            self._unlimited_paths[operator] = self._run_rounds(operator, self._names, self._probabilities)
        unlimited = self._unlimited_paths[operator]
        distinct = list(dict.fromkeys(unlimited.picks))
        if max_members is None or len(distinct) <= max_members:
            return unlimited
        # A limited path equals the unlimited one until it has `max_members` members. Then it picks among those.
        names = sorted(distinct[:max_members])
        return self._run_rounds(operator, names, self._probabilities[:, [self._names.index(name) for name in names]])

    def _run_rounds(self, operator: Operator, names: Sequence[str], probabilities: np.ndarray) -> GreedyPath:
        scores = as_scores(operator, probabilities)
        total = np.zeros_like(scores[:, :1])
        is_member = np.zeros(len(names), bool)
        picks, reached = [], []
        for _ in range(min(ROUNDS, len(names)) if operator == "max" else ROUNDS):
            values = np.concatenate([self._metric_values(chunk) for chunk in _with_each_model(operator, total, scores)])
            if operator == "max":  # repeating a member would change nothing
                values[is_member] = -1
            tied = np.flatnonzero(values == values.max())
            if is_member[tied].any():
                tied = tied[is_member[tied]]
            if len(tied) > 1:
                chunks = _with_each_model(operator, total, scores[:, tied])
                tied = tied[[np.concatenate([self._log_losses(operator, chunk) for chunk in chunks]).argmin()]]
            total = COMBINE[operator](total, scores[:, tied])
            is_member[tied[0]] = True
            picks.append(names[tied[0]])
            reached.append(float(values[tied[0]]))
        return GreedyPath(operator, tuple(picks), tuple(reached))

    def _metric_values(self, combined: np.ndarray) -> np.ndarray:
        """Return the metric of each ensemble, given their combined scores [labels, ensembles, pairs]."""
        n_labels, n_ensembles, _ = combined.shape
        predicted = _argmax(combined)
        correct = predicted == self._gold.astype(predicted.dtype)
        if self._metric == "accuracy":
            return correct.sum(1, dtype=np.int32) / len(self._gold)
        cells = 2 * n_labels * np.arange(n_ensembles)[:, None] + (2 * predicted + correct)
        counts = np.bincount(cells.ravel(), minlength=2 * n_labels * n_ensembles).reshape(n_ensembles, n_labels, 2)
        return from_counts(self._metric, counts[..., 1], counts.sum(-1), self._label_counts)

    def _log_losses(self, operator: Operator, combined: np.ndarray) -> np.ndarray:
        """Return the log-loss of each ensemble, given their combined scores [labels, ensembles, pairs]."""
        logs = log_probabilities(operator, combined, axis=0)
        loss = -sum(logs[label, :, pairs].sum(1) for label, pairs in enumerate(self._label_slices)) / len(self._gold)
        return np.round(loss, 12)  # equal losses must tie, even if they were summed in a different order


def _with_each_model(operator: Operator, total: np.ndarray, scores: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the ensemble's scores `total` combined with each model's scores, a few models at a time.

    `total` is [labels, 1, pairs], and `scores` is [labels, models, pairs].
    """
    step = max(1, _CHUNK // total.size)
    return (COMBINE[operator](total, scores[:, start : start + step]) for start in range(0, scores.shape[1], step))


def _argmax(combined: np.ndarray) -> np.ndarray:
    """Return the same result as `combined.argmax(0)`, but faster: NumPy's argmax is slow on any axis but the last."""
    dtype = np.min_scalar_type(2 * len(combined))  # narrow for speed, but wide enough for `_metric_values` to double
    countdown = np.arange(len(combined), 0, -1, dtype=dtype)
    return len(combined) - ((combined == combined.max(0)).view(np.uint8) * countdown[:, None, None]).max(0)
