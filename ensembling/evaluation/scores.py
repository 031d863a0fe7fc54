"""Scores one model's predicted labels against the true labels. Every score in a summary or a report comes from here."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from nlichain.ensembling.evaluation.intervals import (
    ACTUAL,
    CORRECT,
    MIN_GROUPS,
    PREDICTED,
    Estimate,
    score_from_counts,
    score_interval,
)
from nlichain.ensembling.evaluation.predictions import Pool
from nlichain.trainables.common.metrics import METRIC_NAMES, Metric, confusion, majority_score

MIN_GROUPS_PER_LABEL = 3  # for an interval on macro F1
NONE = -1  # the prediction of a model that gave none of the task's labels; it always counts as wrong


@dataclass(frozen=True)
class Scored:
    """One model's predicted labels and the true labels of the same pairs, from which its scores are computed.

    Attributes:
        pool: The pairs' true labels and groups.
        predictions: Indices into `pool.labels`, as an array [pairs] or [repeats, pairs]. Counts are averaged over
            the repeats.
    """

    pool: Pool
    predictions: np.ndarray

    @cached_property
    def counts(self) -> np.ndarray:
        """The numbers of correct predictions, predictions and true labels, as an array [groups, 3, labels]."""
        pool = self.pool
        repeats = np.atleast_2d(self.predictions)
        counts = np.zeros((pool.groups.max() + 1, 3, len(pool.labels) + 1))  # the extra label collects NONE
        for prediction in repeats:
            np.add.at(counts[:, CORRECT], (pool.groups, prediction), prediction == pool.gold)
            np.add.at(counts[:, PREDICTED], (pool.groups, prediction), 1)
            np.add.at(counts[:, ACTUAL], (pool.groups, pool.gold), 1)
        return counts[..., :NONE] / len(repeats)

    @property
    def wrong(self) -> np.ndarray:
        """Whether each prediction is wrong, as an array [repeats, pairs]."""
        return np.atleast_2d(self.predictions) != self.pool.gold

    @property
    def repeats(self) -> list[Self]:
        """One `Scored` for each repeat of the model, such as each seed, so that it can be scored separately."""
        return [type(self)(self.pool, prediction) for prediction in np.atleast_2d(self.predictions)]

    def on_rows(self, rows: np.ndarray) -> Self:
        """Return the same model scored only on the pairs with these row numbers."""
        return type(self)(self.pool.take(rows), self.predictions[..., rows])

    def score(self, metric: Metric) -> float:
        """Return the accuracy or the macro F1, from 0 to 1, without a confidence interval."""
        return float(score_from_counts(metric, self.counts.sum(0)))

    def estimate(self, metric: Metric) -> Estimate:
        """Return the score with its 95% confidence interval, from a jackknife over the groups of pairs."""
        return Estimate(self.score(metric), None if self.withheld(metric) else score_interval(metric, self.counts))

    def figures(self) -> dict[str, Any]:
        """Return `pairs`, and each metric with its interval or None, such as `accuracy` and `accuracy_interval`."""
        figures: dict[str, Any] = {"pairs": len(self.pool.gold)}
        for metric in METRIC_NAMES:
            estimate = self.estimate(metric)
            figures[metric] = estimate.value
            figures[f"{metric}_interval"] = estimate.listed_interval
        return figures

    def withheld(self, metric: Metric) -> str | None:
        """Return the reason why the score has no confidence interval, or None if it has one."""
        if len(self.counts) < MIN_GROUPS:
            groups = "one group" if len(self.counts) == 1 else f"{len(self.counts)} groups"
            return f"the pairs are in {groups}, and at least {MIN_GROUPS} groups are needed"
        groups_per_label = np.count_nonzero(self.counts[:, ACTUAL], axis=0)
        rare = [self.pool.labels[index] for index in np.flatnonzero(groups_per_label < MIN_GROUPS_PER_LABEL)]
        if metric == "macro_f1" and rare:
            subject = f"the label '{rare[0]}' is" if len(rare) == 1 else f"{len(rare)} labels, such as '{rare[0]}', are"
            return f"{subject} in fewer than {MIN_GROUPS_PER_LABEL} groups of pairs"
        return None

    def majority(self, metric: Metric) -> float:
        """Return the score of a baseline that always predicts the most frequent true label."""
        return majority_score(metric, self.counts[:, ACTUAL].sum(0))

    def confusion(self) -> np.ndarray:
        """Return the confusion matrix [true label, predicted label]. It needs one repeat, and no `NONE`."""
        return confusion(self.pool.gold, self.predictions.ravel(), len(self.pool.labels))

    def per_class(self) -> dict[str, dict[str, Any]]:
        """Return each label's precision, recall, F1 and support. A ratio that is undefined is None."""
        return {
            label: {
                "precision": correct / predicted if predicted else None,
                "recall": correct / actual if actual else None,
                "f1": 2 * correct / (predicted + actual) if actual else None,
                "support": round(actual),
            }
            for label, (correct, predicted, actual) in zip(self.pool.labels, self.counts.sum(0).T.tolist(), strict=True)
        }
