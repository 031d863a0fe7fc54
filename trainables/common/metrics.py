"""The scores that stopping, search and selection follow, all computed from the same counts."""

from typing import Literal

import numpy as np

Metric = Literal["accuracy", "macro_f1"]
METRIC_NAMES: dict[Metric, str] = {"accuracy": "accuracy", "macro_f1": "macro F1"}


def from_counts(metric: Metric, correct: np.ndarray, predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """The metric from per-label counts on the last axis. Macro F1 averages over the labels that occur."""
    if metric == "accuracy":
        return correct.sum(-1) / actual.sum(-1)
    # Rounded, so that equal scores reached by different sums tie.
    return np.round((2 * correct / np.maximum(predicted + actual, 1e-9)).sum(-1) / (actual > 0).sum(-1), 12)


def confusion(gold: np.ndarray, prediction: np.ndarray, labels: int) -> np.ndarray:
    """Counts by true label (rows) and predicted label (columns)."""
    return np.bincount(gold * labels + prediction, minlength=labels * labels).reshape(labels, labels)


def label_counts(table: np.ndarray) -> np.ndarray:
    """From a confusion table to [(correct, predicted, actual), labels]."""
    return np.stack([table.diagonal(), table.sum(0), table.sum(1)])


def score(metric: Metric, gold: np.ndarray, prediction: np.ndarray) -> float:
    table = confusion(gold, prediction, int(max(gold.max(), prediction.max())) + 1)
    return float(from_counts(metric, *label_counts(table)))


def majority_score(metric: Metric, actual: np.ndarray) -> float:
    """Of always saying the commonest label, from each label's number of pairs."""
    said = np.arange(len(actual)) == actual.argmax()
    return float(from_counts(metric, said * actual, said * actual.sum(), actual))
