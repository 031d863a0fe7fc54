"""Measures calibration: how well a model's probabilities match the frequency with which it is right."""

from typing import Any

import numpy as np

N_BINS = 10
MIN_PROBABILITY = float(np.finfo(float).eps)  # keeps the log-loss finite, as in scikit-learn


def calibration(probabilities: np.ndarray, gold: np.ndarray) -> dict[str, Any]:
    """Return the calibration of `probabilities` [pairs, labels], given the index of each pair's true label.

    Returns:
        `bins` has the `pairs`, mean `confidence` and `accuracy` of each tenth of the confidence that has any pair,
        from `low` to `high`. A pair's confidence is its highest probability. `ece` is the expected calibration error
        over those bins. `brier` and `log_loss` are as in scikit-learn, which halves the Brier score of two labels.
    """
    n_pairs, n_labels = probabilities.shape
    confidence = probabilities.max(1)
    is_right = probabilities.argmax(1) == gold
    bin_of = np.digitize(confidence, np.arange(1, N_BINS) / N_BINS, right=True)
    bins = [
        {
            "low": index / N_BINS,
            "high": (index + 1) / N_BINS,
            "pairs": int(np.count_nonzero(bin_of == index)),
            "confidence": float(confidence[bin_of == index].mean()),
            "accuracy": float(is_right[bin_of == index].mean()),
        }
        for index in np.unique(bin_of).tolist()
    ]
    squared_error = float(((probabilities - np.eye(n_labels)[gold]) ** 2).sum(1).mean())
    return {
        "ece": sum(row["pairs"] * abs(row["accuracy"] - row["confidence"]) for row in bins) / n_pairs,
        "brier": squared_error / 2 if n_labels == 2 else squared_error,
        "log_loss": float(-np.log(np.maximum(probabilities[np.arange(n_pairs), gold], MIN_PROBABILITY)).mean()),
        "bins": bins,
    }
