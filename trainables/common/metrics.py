"""Accuracy and macro F1, computed from counts for each label. Early stopping, search and selection all use them."""

from typing import Literal

import numpy as np

Metric = Literal["accuracy", "macro_f1"]
METRIC_NAMES: dict[Metric, str] = {"accuracy": "accuracy", "macro_f1": "macro F1"}


def from_counts(metric: Metric, correct: np.ndarray, predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Compute a metric from counts of pairs for each label. Macro F1 averages over the true labels that occur.

    Args:
        metric: The metric to compute.
        correct: The number of pairs of each label that were predicted correctly, with shape [..., labels].
        predicted: The number of pairs that were predicted as each label, with the same shape.
        actual: The number of pairs that truly have each label, with the same shape.

    Returns:
        Scores from 0 to 1, with shape [...].
    """
    if metric == "accuracy":
        return correct.sum(-1) / actual.sum(-1)
    # Rounding makes equal scores tie even if they were summed in a different order.
    return np.round((2 * correct / np.maximum(predicted + actual, 1e-9)).sum(-1) / (actual > 0).sum(-1), 12)


def confusion(gold: np.ndarray, prediction: np.ndarray, labels: int) -> np.ndarray:
    """Return the [labels, labels] confusion matrix, with true labels in rows and predicted labels in columns.

    `gold` and `prediction` are label indices of the shape [pairs], and `labels` is the number of labels.
    """
    return np.bincount(gold * labels + prediction, minlength=labels * labels).reshape(labels, labels)


def label_counts(table: np.ndarray) -> np.ndarray:
    """Return each label's correct, predicted and actual counts from a confusion matrix, with shape [3, labels]."""
    return np.stack([table.diagonal(), table.sum(0), table.sum(1)])


def score(metric: Metric, gold: np.ndarray, prediction: np.ndarray) -> float:
    """Compute a metric from the true and the predicted label indices, each with shape [pairs]."""
    table = confusion(gold, prediction, int(max(gold.max(), prediction.max())) + 1)
    return float(from_counts(metric, *label_counts(table)))


def majority_score(metric: Metric, actual: np.ndarray) -> float:
    """Return the score of always predicting the most frequent label, given the number of pairs of each label."""
    is_majority = np.arange(len(actual)) == actual.argmax()
    return float(from_counts(metric, is_majority * actual, is_majority * actual.sum(), actual))
