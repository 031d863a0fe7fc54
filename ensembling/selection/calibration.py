"""Calibrates an ensemble's confidences by temperature scaling, which never changes a predicted label."""

import numpy as np
from scipy.optimize import minimize_scalar

from nlichain.ensembling.selection.operators import Operator, log_probabilities


def fit_temperature(operator: Operator, scores: np.ndarray, gold: np.ndarray) -> float:
    """Return the temperature between 0.1 and 1,000 that minimises the log-loss.

    The lower bound keeps the confidences from all becoming 1 when the ensemble makes no error on these pairs.

    Args:
        operator: The operator that combined the members.
        scores: The members' combined, unnormalised scores [pairs, labels], as `Ensemble.scores` returns them.
        gold: The index of each pair's true label.
    """

    def loss(log_temperature: float) -> float:
        return -log_probabilities(operator, scores, np.exp(log_temperature))[np.arange(len(gold)), gold].mean()

    return float(np.exp(minimize_scalar(loss, bounds=(np.log(0.1), np.log(1000)), method="bounded").x))
