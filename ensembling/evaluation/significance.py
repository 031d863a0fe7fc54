"""Two models on the same pairs: the difference, the test that swaps whole groups, and the finding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy.special import bdtr

from nlichain.ensembling.evaluation.intervals import (
    ALPHA,
    FEWEST_GROUPS,
    Estimate,
    Jackknife,
    difference_variance,
    left_out_scores,
    one_pair,
    quantile,
    score_interval,
    score_of,
    why_withheld,
)
from nlichain.ensembling.evaluation.predictions import Pool
from nlichain.trainables.common.metrics import Metric, majority_score

METRICS: tuple[Metric, ...] = ("accuracy", "macro_f1")
EXACT_GROUPS, SWAPS = 13, 9999  # up to so many groups every swap is tried, and beyond them this many at random
POWER = 0.8
NONE = -1  # a prediction of none of the pool's labels
Finding = Literal["gain", "loss", "none", "unknown"]


@dataclass(frozen=True)
class Scored:
    """One model on a pool's pairs. Predictions are [pairs], or [repeats, pairs] and then averaged."""

    pool: Pool
    predictions: np.ndarray

    @cached_property
    def counts(self) -> np.ndarray:
        """[groups, (correct, predicted, actual), labels]"""
        pool, repeats = self.pool, np.atleast_2d(self.predictions)
        counts = np.zeros((pool.groups.max() + 1, 3, len(pool.labels) + 1))  # the last takes NONE
        for prediction in repeats:
            np.add.at(counts[:, 0], (pool.groups, prediction), prediction == pool.gold)
            np.add.at(counts[:, 1], (pool.groups, prediction), 1)
            np.add.at(counts[:, 2], (pool.groups, pool.gold), 1)
        return counts[..., :NONE] / len(repeats)

    def withheld(self, metric: Metric) -> str | None:
        return why_withheld(metric, self.counts, self.pool.labels)

    def estimate(self, metric: Metric) -> Estimate:
        value = float(score_of(metric, self.counts.sum(0)))
        return Estimate(value, None if self.withheld(metric) else score_interval(metric, self.counts))

    def majority(self, metric: Metric) -> float:
        return majority_score(metric, self.counts[:, 2].sum(0))

    def per_class(self) -> dict[str, dict[str, Any]]:
        """A share of no pairs is None."""
        return {
            label: {
                "precision": correct / predicted if predicted else None,
                "recall": correct / actual if actual else None,
                "f1": 2 * correct / (predicted + actual) if actual else None,
                "support": round(actual),
            }
            for label, (correct, predicted, actual) in zip(self.pool.labels, self.counts.sum(0).T.tolist(), strict=True)
        }


@dataclass(frozen=True)
class Difference(Estimate):
    p: float | None  # None where no test is possible
    detectable: float | None  # a true difference that these pairs would show four times in five
    withheld: str | None  # why there is no interval

    @property
    def finding(self) -> Finding:
        return finding_of(self.value, self.p)

    def evidence(self, of_size: bool = False) -> str:
        """With `of_size`, a loss is told as a positive number, and so is its interval."""
        ends = sorted((-100 if of_size and self.value < 0 else 100) * end + 0.0 for end in self.interval or ())
        interval = self.interval and "95% interval {:+.1f} to {:+.1f}".format(*ends)
        return ", ".join(filter(None, [interval, None if self.p is None else p_text(self.p)]))


@dataclass(frozen=True)
class Comparison:
    first: Scored
    second: Scored

    def gain(self, metric: Metric) -> Difference:
        """The second's score less the first's."""
        return self._gains.get(metric) or self._gains.setdefault(metric, self._gain(metric))

    @cached_property
    def _gains(self) -> dict[Metric, Difference]:
        return {}

    def _gain(self, metric: Metric) -> Difference:
        first, second, withheld = self.first.counts, self.second.counts, self.first.withheld(metric)
        found = Jackknife.of(left_out_scores(metric, second) - left_out_scores(metric, first))
        p = permutation_p(metric, first, second) if len(first) >= FEWEST_GROUPS else None
        if withheld or p is None:
            return Difference(found.value, None, p, None, withheld)
        error, t = difference_variance(found, metric, first) ** 0.5, quantile(len(first) - 1)
        low, high = max(-1.0, found.value - t * error), min(1.0, found.value + t * error)
        # The test is exact and the interval is not, so where they part ways about zero, the test has its way.
        low, high = {"gain": (max(low, 0.0), high), "loss": (low, min(high, 0.0))}.get(
            finding_of(found.value, p), (min(low, 0.0), max(high, 0.0))
        )
        # A true difference brings discordant pairs of its own, and their variance: d = k * sqrt(error² + d * one pair).
        freedom = len(first) - 4  # among few groups, swaps have about the power of a t-test with three fewer
        k = quantile(freedom) + quantile(freedom, POWER)
        half = k**2 * one_pair(metric, first) / 2
        return Difference(found.value, (low, high), p, half + (half**2 + (k * error) ** 2) ** 0.5, None)

    @cached_property
    def discordant(self) -> tuple[int, int]:
        """The pairs that only the first has right, and only the second.

        Repeats see the same pairs, so their counts are averaged: adding them would fake a larger sample.
        """
        first, second = (np.atleast_2d(each.predictions) == each.pool.gold for each in (self.first, self.second))
        return round((first & ~second).sum(1).mean()), round((second & ~first).sum(1).mean())

    @property
    def mcnemar_p(self) -> float:
        return min(1.0, 2 * float(bdtr(min(self.discordant), sum(self.discordant), 0.5)))


def compare(pool: Pool, first: np.ndarray, second: np.ndarray) -> Comparison:
    return Comparison(Scored(pool, first), Scored(pool, second))


def permutation_p(metric: Metric, first: np.ndarray, second: np.ndarray) -> float:
    """Two-sided. If the models are equally good, it is chance which of the two made a group's predictions."""
    moves = second - first
    if metric == "accuracy":  # only the number right counts, whatever the label
        first, second, moves = (each.sum(-1, keepdims=True) for each in (first, second, moves))
    moves, totals = moves[np.abs(moves).max((1, 2)) > 1e-9], (first.sum(0), second.sum(0))

    def gaps(swaps: np.ndarray) -> np.ndarray:
        moved = np.tensordot(swaps, moves, 1)
        return np.abs(score_of(metric, totals[1] - moved) - score_of(metric, totals[0] + moved))

    seen = gaps(np.zeros((1, len(moves)))) - 1e-9
    return float(np.concatenate([gaps(swaps) >= seen for swaps in _swaps(len(moves))]).mean())


def _swaps(groups: int) -> Iterator[np.ndarray]:
    """Rows of zeros and ones, the one that swaps nothing among them."""
    if groups <= EXACT_GROUPS:
        yield (np.arange(2**groups)[:, None] >> np.arange(groups)) & 1
        return
    yield np.zeros((1, groups))
    draw, most = np.random.default_rng(0), max(1, 2**20 // groups)
    for start in range(0, SWAPS, most):
        yield draw.integers(0, 2, (min(most, SWAPS - start), groups), bool)


def finding_of(difference: float, p: float | None) -> Finding:
    if p is None:
        return "unknown"
    return "none" if p >= ALPHA else "gain" if difference > 0 else "loss"


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them stays at the level of one test."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def p_text(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def points(difference: float, metric: Metric, form: str = ".1f") -> str:
    return f"{100 * difference:{form}} points" + " of macro F1" * (metric == "macro_f1")


def verdict(gain: Difference, metric: Metric, where: str, first: str, second: str) -> str:
    """The finding as a sentence."""
    size, signed = f"{points(abs(gain.value), metric)} ({gain.evidence(True)})", points(gain.value, metric, "+.1f")
    if gain.finding == "gain":
        return f"The gain holds: {where} {second} beats {first} by {size}."
    if gain.finding == "loss":
        return f"{second[0].upper()}{second[1:]} is worse: {where} it trails {first} by {size}."
    if gain.finding == "unknown":
        return f"No test is possible: {where} {second} differs from {first} by {signed}, but {gain.withheld}."
    return f"There is no evidence of a gain: {where} {second} differs from {first} by {signed} ({gain.evidence()})."
