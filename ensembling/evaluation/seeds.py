"""Compares two training methods that were each run with several seeds.

The uncertainty of the difference includes both the sample of pairs and the variation between seeds.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from nlichain.ensembling.evaluation.intervals import (
    ALPHA,
    MIN_GROUPS,
    Jackknife,
    difference_variance,
    leave_one_out_scores,
    t_quantile,
)
from nlichain.ensembling.evaluation.scores import Scored
from nlichain.ensembling.evaluation.significance import POWER, Difference
from nlichain.trainables.common.metrics import Metric

ONE_SEED = "each of the two methods has only one trial, so the variation between seeds is unknown"
SMALLEST_P = 1e-12


@dataclass(frozen=True)
class MatchedRuns:
    """The runs of two training methods with one setting of the hyperparameters.

    Attributes:
        first: The first method's runs, one for each seed.
        second: The second method's runs.
        checkpoints: For each run of the second method, a key for the checkpoint that it started from.
    """

    first: Sequence[Scored]
    second: Sequence[Scored]
    checkpoints: Sequence[Hashable]


def mean_gain(settings: Sequence[MatchedRuns], metric: Metric) -> Difference:
    """Return the second method's score minus the first method's, averaged over seeds and then over settings.

    The interval and the p-value come from Banerjee's test, in which each variance has a t quantile with its own degrees
    of freedom. Welch's test pools the degrees of freedom, and with two seeds its false positive rate is one in eight.
    """
    from scipy.optimize import brentq

    def mean_scores(runs: Sequence[Scored]) -> np.ndarray:
        return np.mean([leave_one_out_scores(metric, run.counts) for run in runs], axis=0)

    gain = Jackknife.of(np.mean([mean_scores(runs.second) - mean_scores(runs.first) for runs in settings], axis=0))
    any_run = settings[0].first[0]
    n_groups = len(any_run.counts)
    over_seeds = _variance_over_seeds(settings, metric)
    if over_seeds is None or n_groups < MIN_GROUPS:
        return Difference(gain.value, None, None, None, any_run.withheld("accuracy") or ONE_SEED)
    over_pairs = difference_variance(gain, metric, any_run.counts), n_groups - 1

    def margin(level: float) -> float:
        terms = (variance * t_quantile(freedom, level) ** 2 for variance, freedom in (over_pairs, over_seeds))
        return float(sum(terms) ** 0.5)

    def excess(p: float) -> float:
        return margin(1 - p / 2) - abs(gain.value) - 1e-12

    # The p-value is the level at which the margin equals the gain.
    p = brentq(excess, SMALLEST_P, 1) if excess(SMALLEST_P) > 0 else SMALLEST_P
    if withheld := any_run.withheld(metric):
        return Difference(gain.value, None, p, None, withheld)
    half_width = margin(1 - ALPHA / 2)
    interval = max(-1.0, gain.value - half_width), min(1.0, gain.value + half_width)
    return Difference(gain.value, interval, p, half_width + margin(POWER), None)


def _variance_over_seeds(settings: Sequence[MatchedRuns], metric: Metric) -> tuple[float, int] | None:
    """Return the variance that seeds add to the mean gain, with its degrees of freedom, or None if it is unknown.

    If the runs allow several estimates, the one that gives the widest interval is returned.
    """
    samples = []  # the scores of one method with one setting
    gains = []
    gains_by_checkpoint = defaultdict(list)
    for runs in settings:
        first, second = (np.array([run.score(metric) for run in method]) for method in (runs.first, runs.second))
        samples += [first, second]
        gains.append(second.mean() - first.mean())
        for score, checkpoint in zip(second, runs.checkpoints, strict=True):
            gains_by_checkpoint[checkpoint].append(score - first.mean())

    estimates = []
    if freedom := sum(len(sample) - 1 for sample in samples):  # some setting was repeated
        pooled = sum(sample.var() * len(sample) for sample in samples) / freedom
        estimates.append((pooled * sum(1 / len(sample) for sample in samples) / len(settings) ** 2, freedom))
    elif len(gains) > 1:  # no setting was repeated, but each had different seeds
        estimates.append(_variance_of_mean(gains))
    if len(gains_by_checkpoint) > 1:  # runs from one checkpoint are correlated, so they count as one observation
        estimates.append(_variance_of_mean([np.mean(shared) for shared in gains_by_checkpoint.values()]))
    return max(estimates, key=lambda estimate: estimate[0] * t_quantile(estimate[1]) ** 2, default=None)


def _variance_of_mean(values: Sequence[float]) -> tuple[float, int]:
    return float(np.var(values, ddof=1)) / len(values), len(values) - 1
