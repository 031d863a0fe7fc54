"""Intervals, the paired test, and the verdict."""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from nlichain.ensembling.pool import Pool
from nlichain.trainables.common.metrics import Metric, from_counts

RESAMPLES = 2000
ALPHA = 0.05
METRICS: tuple[Metric, ...] = ("accuracy", "macro_f1")


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None  # 95%; None with a single group


@dataclass(frozen=True)
class Comparison:
    """The ensemble against the best single model, on the same pairs."""

    single: dict[Metric, Estimate]
    ensemble: dict[Metric, Estimate]
    gain: dict[Metric, Estimate]
    only_ensemble_right: int
    only_single_right: int
    mcnemar_p: float


def compare(pool: Pool, single: np.ndarray, ensemble: np.ndarray) -> Comparison:
    """Predictions are [pairs], or [repeats, pairs] and then pooled. Intervals are percentile bootstraps over groups."""
    single, ensemble = np.atleast_2d(single), np.atleast_2d(ensemble)
    counts = np.stack([_tally(pool, single), _tally(pool, ensemble)], axis=1)  # [groups, systems, counts, labels]

    groups = len(counts)

    def figures(times: np.ndarray) -> np.ndarray:
        """From how often each resample holds each group to [(single, ensemble, gain), metrics, resamples]."""
        summed = np.moveaxis(np.tensordot(times, counts, 1), 2, 0)
        scores = np.stack([from_counts(metric, *summed).T for metric in METRICS], axis=1)
        return np.concatenate([scores, scores[1:] - scores[:1]])

    def resamples(count: int) -> np.ndarray:
        return np.stack([np.bincount(row, minlength=groups) for row in draw.integers(0, groups, (count, groups))])

    draw, values = np.random.default_rng(0), figures(np.ones((1, groups)))[..., 0]
    drawn = np.concatenate([figures(resamples(100)) for _ in range(RESAMPLES // 100)], axis=-1)
    low, high = np.quantile(drawn, [ALPHA / 2, 1 - ALPHA / 2], axis=-1).tolist()

    def estimates(row: int) -> dict[Metric, Estimate]:
        return {
            metric: Estimate(float(values[row, at]), (low[row][at], high[row][at]) if groups > 1 else None)
            for at, metric in enumerate(METRICS)
        }

    # Repeats see the same pairs, so their counts are averaged: adding them would fake a larger sample.
    wins = round(((ensemble == pool.gold) & (single != pool.gold)).sum(1).mean())
    losses = round(((ensemble != pool.gold) & (single == pool.gold)).sum(1).mean())
    p_value = min(1.0, 2 * float(bdtr(min(wins, losses), wins + losses, 0.5)))
    return Comparison(estimates(0), estimates(1), estimates(2), wins, losses, p_value)


def _tally(pool: Pool, predictions: np.ndarray) -> np.ndarray:
    """[groups, (correct, predicted, actual), labels]"""
    counts = np.zeros((pool.groups.max() + 1, 3, len(pool.labels)))
    for prediction in predictions:
        np.add.at(counts[:, 0], (pool.groups, prediction), prediction == pool.gold)
        np.add.at(counts[:, 1], (pool.groups, prediction), 1)
        np.add.at(counts[:, 2], (pool.groups, pool.gold), 1)
    return counts


def verdict(comparison: Comparison, metric: Metric, where: str) -> tuple[str, str]:
    """`gain`, `loss` or `none`, and the sentence. McNemar's test is about accuracy, so it counts only for that."""
    gain, unit = comparison.gain[metric], "points" if metric == "accuracy" else "points of macro F1"
    if gain.interval is None:
        return "none", f"There is no evidence of a gain: {where} all pairs are in one group, so it cannot be tested."
    low, high = gain.interval
    evidence = f"95% interval {100 * low:+.1f} to {100 * high:+.1f}"
    if metric == "accuracy":
        p_value = comparison.mcnemar_p
        evidence += f", McNemar p {'< 0.001' if p_value < 0.001 else f'= {p_value:.3f}'}"
    if (low > 0 or high < 0) and (metric != "accuracy" or comparison.mcnemar_p < ALPHA):
        size = f"{abs(100 * gain.value):.1f} {unit} ({evidence})"
        if low > 0:
            return "gain", f"The gain holds: {where} the ensemble beats the best single model by {size}."
        return "loss", f"The ensemble is worse: {where} it trails the best single model by {size}."
    return "none", (
        f"There is no evidence of a gain: {where} the ensemble differs from the best single model by "
        f"{100 * gain.value:+.1f} {unit} ({evidence})."
    )
