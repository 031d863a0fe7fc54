"""One temperature, so that combined scores can be read as confidences. It never changes a label."""

import numpy as np
from scipy.optimize import minimize_scalar

from nlichain.ensembling.selection.operators import Operator, log_probabilities


def fit_temperature(operator: Operator, scores: np.ndarray, gold: np.ndarray) -> float:
    """The temperature with the lowest log-loss. The lower bound keeps a faultless dev set from giving certainty."""

    def loss(log_temperature: float) -> float:
        return -log_probabilities(operator, scores, np.exp(log_temperature))[np.arange(len(gold)), gold].mean()

    return float(np.exp(minimize_scalar(loss, bounds=(np.log(0.1), np.log(1000)), method="bounded").x))
