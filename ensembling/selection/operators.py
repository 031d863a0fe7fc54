"""How members' probabilities combine, label by label."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

Operator = Literal["sum", "product", "max"]
OPERATORS: tuple[Operator, ...] = ("sum", "product", "max")  # in order of preference
JOIN: dict[Operator, np.ufunc] = {"sum": np.add, "product": np.add, "max": np.maximum}
FLOOR = 1e-12  # a probability of zero would veto a label for ever


def as_scores(operator: Operator, probabilities: np.ndarray) -> np.ndarray:
    """What the operator joins: `product` adds logarithms."""
    return np.log(np.maximum(probabilities, FLOOR)) if operator == "product" else probabilities


def log_probabilities(operator: Operator, scores: np.ndarray, temperature: float = 1.0, axis: int = -1) -> np.ndarray:
    """Joined scores, renormalised to sum to 1, as logarithms."""
    logits = (scores if operator == "product" else np.log(np.maximum(scores, FLOOR))) / temperature
    logits = logits - logits.max(axis, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis, keepdims=True))


@dataclass(frozen=True)
class Ensemble:
    operator: Operator
    picks: tuple[str, ...]  # in the order picked, with repeats

    @property
    def members(self) -> dict[str, int]:
        return dict(Counter(self.picks))

    def scores(self, probabilities: Mapping[str, np.ndarray]) -> np.ndarray:
        own = {name: as_scores(self.operator, probabilities[name]) for name in self.members}
        return reduce(JOIN[self.operator], (own[name] for name in self.picks))

    def predict(self, probabilities: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.scores(probabilities).argmax(1)
