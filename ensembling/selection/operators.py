"""Combines the probabilities of an ensemble's members, label by label, with a sum, a product or a maximum."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

Operator = Literal["sum", "product", "max"]
OPERATORS: tuple[Operator, ...] = ("sum", "product", "max")  # a tie goes to the earlier one
COMBINE: dict[Operator, np.ufunc] = {"sum": np.add, "product": np.add, "max": np.maximum}
MIN_PROBABILITY = 1e-12  # in a product, one member's zero would rule out a label whatever the other members say


def as_scores(operator: Operator, probabilities: np.ndarray) -> np.ndarray:
    """Return the values that the operator combines: log-probabilities for `product`, and otherwise probabilities."""
    return np.log(np.maximum(probabilities, MIN_PROBABILITY)) if operator == "product" else probabilities


def log_probabilities(operator: Operator, scores: np.ndarray, temperature: float = 1.0, axis: int = -1) -> np.ndarray:
    """Convert an ensemble's combined scores to normalised log-probabilities of the same shape.

    Args:
        operator: The operator that combined the scores.
        scores: The combined scores, usually an array [pairs, labels].
        temperature: The divisor of the logits.
        axis: The axis of the labels.
    """
    logits = (scores if operator == "product" else np.log(np.maximum(scores, MIN_PROBABILITY))) / temperature
    logits = logits - logits.max(axis, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis, keepdims=True))


@dataclass(frozen=True)
class Ensemble:
    """A list of models and the operator that combines their probabilities.

    Attributes:
        operator: The operator.
        picks: The models' ids, in the order in which they were selected. A repeated id gives that model more weight.
    """

    operator: Operator
    picks: tuple[str, ...]

    @property
    def members(self) -> dict[str, int]:
        """The number of times that each distinct model was picked, by id."""
        return dict(Counter(self.picks))

    def scores(self, probabilities: Mapping[str, np.ndarray]) -> np.ndarray:
        """Combine the members' probabilities, given by id, into unnormalised scores. All arrays are [pairs, labels]."""
        scores = {name: as_scores(self.operator, probabilities[name]) for name in self.members}
        return reduce(COMBINE[self.operator], (scores[name] for name in self.picks))

    def predict(self, probabilities: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the index of each pair's predicted label, given each member's probabilities [pairs, labels] by id."""
        return self.scores(probabilities).argmax(1)
