"""The scores that stopping, search and selection follow, all computed from the same counts."""

from typing import Literal

import numpy as np

Metric = Literal["accuracy", "macro_f1"]


def from_counts(metric: Metric, correct: np.ndarray, predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """The metric from per-label counts on the last axis. Macro F1 averages over labels that occur or are guessed."""
    if metric == "accuracy":
        return correct.sum(-1) / actual.sum(-1)
    seen = predicted + actual
    # Rounded, so that equal scores reached by different sums tie.
    return np.round((2 * correct / np.maximum(seen, 1e-9)).sum(-1) / (seen > 0).sum(-1), 12)


def confusion(gold: np.ndarray, prediction: np.ndarray, labels: int) -> np.ndarray:
    """Counts by true label (rows) and predicted label (columns)."""
    return np.bincount(gold * labels + prediction, minlength=labels * labels).reshape(labels, labels)


def score(metric: Metric, gold: np.ndarray, prediction: np.ndarray) -> float:
    table = confusion(gold, prediction, int(max(gold.max(), prediction.max())) + 1)
    return float(from_counts(metric, table.diagonal(), table.sum(0), table.sum(1)))
