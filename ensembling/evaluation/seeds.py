"""Two ways of training, each run several times: a difference whose spread counts both the pairs and the seeds."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nlichain.ensembling.evaluation.intervals import (
    ALPHA,
    FEWEST_GROUPS,
    Jackknife,
    difference_variance,
    left_out_scores,
    quantile,
)
from nlichain.ensembling.evaluation.significance import POWER, Difference, Scored
from nlichain.trainables.common.metrics import Metric

ONE_SEED = "one trial on each side cannot tell the way of training from the luck of a seed"
SMALLEST_P = 1e-12


@dataclass(frozen=True)
class Matched:
    """The runs of both ways under one setting. `starts` says which of the second's began from the same weights."""

    first: Sequence[Scored]
    second: Sequence[Scored]
    starts: Sequence[Hashable]


def mean_gain(settings: Sequence[Matched], metric: Metric) -> Difference:
    """The second way less the first, averaged over seeds and then over settings.

    The test is Banerjee's, in which each variance has the t of its own degrees of freedom. Welch's pools them, and
    with two seeds that happen to agree finds a gain where there is none one time in eight.
    """
    from scipy.optimize import brentq

    scores = [
        [np.array([left_out_scores(metric, run.counts) for run in side]) for side in (each.first, each.second)]
        for each in settings
    ]
    found = Jackknife.of(np.mean([second.mean(0) - first.mean(0) for first, second in scores], axis=0))
    any_run = settings[0].first[0]
    seeds = _over_seeds([(first[:, 0], second[:, 0]) for first, second in scores], [s.starts for s in settings])
    if seeds is None or len(any_run.counts) < FEWEST_GROUPS:
        return Difference(found.value, None, None, None, any_run.withheld("accuracy") or ONE_SEED)
    parts = [(difference_variance(found, metric, any_run.counts), len(any_run.counts) - 1), seeds]

    def margin(level: float) -> float:
        return float(sum(variance * quantile(freedom, level) ** 2 for variance, freedom in parts) ** 0.5)

    def excess(p: float) -> float:
        return margin(1 - p / 2) - abs(found.value) - 1e-12

    p, half = brentq(excess, SMALLEST_P, 1) if excess(SMALLEST_P) > 0 else SMALLEST_P, margin(1 - ALPHA / 2)
    if withheld := any_run.withheld(metric):
        return Difference(found.value, None, p, None, withheld)
    interval = max(-1.0, found.value - half), min(1.0, found.value + half)
    return Difference(found.value, interval, p, half + margin(POWER), None)


def _over_seeds(
    scores: Sequence[tuple[np.ndarray, np.ndarray]], starts: Sequence[Sequence[Hashable]]
) -> tuple[float, int] | None:
    """The variance that seeds give the mean gain, and its degrees of freedom: the widest of three reckonings."""
    cells, gains = (
        [side for both in scores for side in both],
        [second.mean() - first.mean() for first, second in scores],
    )
    found: list[tuple[Any, int]] = []
    if freedom := sum(len(cell) - 1 for cell in cells):  # from repeats of one setting
        within = sum(cell.var() * len(cell) for cell in cells) / freedom
        found.append((within * sum(1 / len(cell) for cell in cells) / len(scores) ** 2, freedom))
    elif len(gains) > 1:  # each setting had seeds of its own
        found.append((np.var(gains, ddof=1) / len(gains), len(gains) - 1))
    by_start: dict[Hashable, list[float]] = {}
    for (first, second), own in zip(scores, starts, strict=True):
        for value, start in zip(second, own, strict=True):
            by_start.setdefault(start, []).append(value - first.mean())
    if len(by_start) > 1:  # runs from one start share its luck, which no number of them averages out
        means = [np.mean(each) for each in by_start.values()]
        found.append((np.var(means, ddof=1) / len(means), len(means) - 1))
    return max(found, key=lambda each: each[0] * quantile(each[1]) ** 2, default=None)
