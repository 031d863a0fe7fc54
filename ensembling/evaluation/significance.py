"""Compares two models on the same pairs, with a paired confidence interval and a permutation test by group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import bdtr

from nlichain.ensembling.evaluation.intervals import (
    ALPHA,
    MIN_GROUPS,
    Estimate,
    Jackknife,
    difference_variance,
    effect_of_one_pair,
    leave_one_out_scores,
    score_from_counts,
    t_quantile,
)
from nlichain.ensembling.evaluation.predictions import Pool
from nlichain.ensembling.evaluation.scores import Scored
from nlichain.trainables.common.metrics import Metric

MAX_EXACT_GROUPS = 13  # up to this many groups, the test tries every permutation
N_PERMUTATIONS = 9999  # with more groups, it draws this many at random
POWER = 0.8
Finding = Literal["gain", "loss", "none", "unknown"]


@dataclass(frozen=True)
class Difference(Estimate):
    """The difference between two scores, with its 95% confidence interval and its p-value.

    Attributes:
        p: The two-sided p-value, or None if no test is possible.
        detectable: The true difference that the test would detect on these pairs with 80% power.
        withheld: The reason why there is no interval, or None if there is one.
    """

    p: float | None
    detectable: float | None
    withheld: str | None

    @property
    def finding(self) -> Finding:
        """Whether the test shows a gain, a loss or neither. It is `unknown` if no test is possible."""
        return finding_of(self.value, self.p)

    def evidence(self, absolute: bool = False) -> str:
        """Return the interval, in percentage points, and the p-value as text.

        With `absolute`, the interval of a loss is negated, to suit a sentence that gives the loss as a positive number.
        """
        parts = []
        if self.interval:
            scale = -100 if absolute and self.value < 0 else 100
            low, high = sorted(scale * end + 0.0 for end in self.interval)  # adding 0.0 turns -0.0 into 0.0
            parts.append(f"95% interval {low:+.1f} to {high:+.1f}")
        if self.p is not None:
            parts.append(format_p(self.p))
        return ", ".join(parts)


@dataclass(frozen=True)
class Comparison:
    """Two models' predicted labels on the same pairs, from which the difference in their scores is tested."""

    first: Scored
    second: Scored
    _gains: dict[Metric, Difference] = field(default_factory=dict, init=False, repr=False, compare=False)

    def gain(self, metric: Metric) -> Difference:
        """Return the second model's score minus the first model's, with its interval and p-value.

        The interval is a jackknife t interval, and the p-value comes from a paired permutation test. Both work on
        groups of pairs.
        """
        if metric not in self._gains:
            self._gains[metric] = self._compute_gain(metric)
        return self._gains[metric]

    def _compute_gain(self, metric: Metric) -> Difference:
        first, second = self.first.counts, self.second.counts
        n_groups = len(first)
        gain = Jackknife.of(leave_one_out_scores(metric, second) - leave_one_out_scores(metric, first))
        p = permutation_p(metric, first, second) if n_groups >= MIN_GROUPS else None
        if withheld := self.first.withheld(metric):
            return Difference(gain.value, None, p, None, withheld)

        error = difference_variance(gain, metric, first) ** 0.5
        margin = t_quantile(n_groups - 1) * error
        low, high = max(-1.0, gain.value - margin), min(1.0, gain.value + margin)
        # The test is exact and the interval is approximate. If they disagree about zero, the interval is adjusted.
        finding = finding_of(gain.value, p)
        low = max(low, 0.0) if finding == "gain" else min(low, 0.0)
        high = min(high, 0.0) if finding == "loss" else max(high, 0.0)

        # With few groups, a permutation test has about the power of a t-test with three groups fewer.
        k = t_quantile(n_groups - 4) + t_quantile(n_groups - 4, POWER)
        # A true difference d adds discordant pairs and their variance, so d solves d = k * sqrt(error² + d * effect).
        half = k**2 * effect_of_one_pair(metric, first) / 2
        detectable = half + (half**2 + (k * error) ** 2) ** 0.5
        return Difference(gain.value, (low, high), p, detectable, None)

    @cached_property
    def discordant(self) -> tuple[int, int]:
        """The number of pairs that only the first model predicts correctly, and the number that only the second does.

        The counts are averaged over repeats. Repeats score the same pairs, so a sum would overstate the sample size.
        """
        first, second = self.first.wrong, self.second.wrong
        return round((~first & second).sum(1).mean()), round((~second & first).sum(1).mean())

    @property
    def mcnemar_p(self) -> float:
        """The p-value of McNemar's exact test, which treats all pairs as independent."""
        return min(1.0, 2 * float(bdtr(min(self.discordant), sum(self.discordant), 0.5)))


def compare(pool: Pool, first: np.ndarray, second: np.ndarray) -> Comparison:
    """Build the comparison of two models from their predicted label indices, as arrays [pairs] or [repeats, pairs].

    `pool` holds the pairs' true labels and groups.
    """
    return Comparison(Scored(pool, first), Scored(pool, second))


def permutation_p(metric: Metric, first: np.ndarray, second: np.ndarray) -> float:
    """Return the two-sided p-value of a paired permutation test, which exchanges the models' predictions by group.

    Args:
        metric: The score whose difference is tested.
        first: The first model's `Scored.counts`, an array [groups, 3, labels].
        second: The same for the second model.
    """
    changes = second - first
    if metric == "accuracy":  # accuracy ignores which label was right, so the labels can be summed
        first, second, changes = (counts.sum(-1, keepdims=True) for counts in (first, second, changes))
    changes = changes[np.abs(changes).max((1, 2)) > 1e-9]  # exchanging a group with equal counts changes nothing
    first_total, second_total = first.sum(0), second.sum(0)

    def differences(exchanged: np.ndarray) -> np.ndarray:
        moved = np.tensordot(exchanged, changes, 1)
        return np.abs(score_from_counts(metric, second_total - moved) - score_from_counts(metric, first_total + moved))

    observed = differences(np.zeros((1, len(changes)))) - 1e-9
    return float(np.concatenate([differences(batch) >= observed for batch in _permutations(len(changes))]).mean())


def _permutations(n_groups: int) -> Iterator[np.ndarray]:
    """Yield batches [permutations, groups] in which a 1 marks an exchanged group. The identity is always included."""
    if n_groups <= MAX_EXACT_GROUPS:
        yield (np.arange(2**n_groups)[:, None] >> np.arange(n_groups)) & 1
        return
    yield np.zeros((1, n_groups))
    rng = np.random.default_rng(0)
    batch_size = max(1, 2**20 // n_groups)
    for start in range(0, N_PERMUTATIONS, batch_size):
        yield rng.integers(0, 2, (min(batch_size, N_PERMUTATIONS - start), n_groups), bool)


def finding_of(difference: float, p: float | None) -> Finding:
    """Return `gain` or `loss` if the difference is significant, `none` if it is not, and `unknown` if `p` is None."""
    if p is None:
        return "unknown"
    if p >= ALPHA:
        return "none"
    return "gain" if difference > 0 else "loss"


def holm(p_values: Sequence[float]) -> list[float]:
    """Return the p-values adjusted for multiple comparisons by Holm's method, in the order given."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def format_p(p: float) -> str:
    """Return a p-value as text, such as `p = 0.012` or `p < 0.001`."""
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def points(difference: float, metric: Metric, form: str = ".1f") -> str:
    """Return a difference between scores as text in percentage points: 0.012 becomes `1.2 points`."""
    unit = "points of macro F1" if metric == "macro_f1" else "points"
    return f"{100 * difference:{form}} {unit}"


def verdict(gain: Difference, metric: Metric, where: str, first: str, second: str) -> str:
    """Return a sentence that says whether the second model is significantly better or worse than the first.

    Args:
        gain: The second model's score minus the first model's.
        metric: The metric of those scores.
        where: A phrase that names the pairs, such as `on the test split`.
        first: The first model's name in the sentence.
        second: The second model's name in the sentence.
    """
    size = f"{points(abs(gain.value), metric)} ({gain.evidence(absolute=True)})"
    if gain.finding == "gain":
        return f"The gain is significant: {where}, {second} beats {first} by {size}."
    if gain.finding == "loss":
        return f"{second[0].upper()}{second[1:]} is worse: {where}, it trails {first} by {size}."
    difference = f"{where}, {second} differs from {first} by {points(gain.value, metric, '+.1f')}"
    if gain.finding == "unknown":
        return f"No test is possible: {difference}, but {gain.withheld}."
    return f"There is no evidence of a gain: {difference} ({gain.evidence()})."
