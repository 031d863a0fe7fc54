"""95% intervals, from leaving out each group in turn. Counts are [groups, (correct, predicted, actual), labels].

A percentile bootstrap is too narrow for few groups, and has no width where nothing was wrong. For macro F1 it also adds
the bias of a small sample a second time. benchmarks/verdicts.py measures how often these hold the truth.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from nlichain.trainables.common.metrics import Metric, from_counts

ALPHA = 0.05
FEWEST_GROUPS = 6  # five can be swapped in only 32 ways, so their smallest p is 0.0625
FEWEST_OF_A_LABEL = 3  # pairs, for an interval on macro F1


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Jackknife:
    value: float
    bias: float
    variance: float

    @classmethod
    def of(cls, scores: np.ndarray) -> "Jackknife":
        """From `left_out_scores`, or any linear combination of several."""
        value, rest = float(scores[0]), scores[1:]
        return cls(value, (len(rest) - 1) * (float(rest.mean()) - value), (len(rest) - 1) * float(rest.var()))


def score_of(metric: Metric, counts: np.ndarray) -> np.ndarray:
    """From [..., (correct, predicted, actual), labels]."""
    return from_counts(metric, *np.moveaxis(counts, -2, 0))


def left_out_scores(metric: Metric, counts: np.ndarray) -> np.ndarray:
    """The score on all groups, and then without each. A lone group has nothing to leave out."""
    total = counts.sum(0, keepdims=True)
    return score_of(metric, np.concatenate([total, total - counts * (len(counts) > 1)]))


def quantile(freedom: float, level: float = 1 - ALPHA / 2) -> float:
    return float(stdtrit(freedom, level))


def why_withheld(metric: Metric, counts: np.ndarray, labels: Sequence[str]) -> str | None:
    """The reason that no interval can be trusted on these pairs, if there is one."""
    if len(counts) < FEWEST_GROUPS:
        groups = "one group" if len(counts) == 1 else f"{len(counts)} groups"
        return f"the pairs are in {groups}, and it takes {FEWEST_GROUPS}"
    if metric == "macro_f1":
        having = np.count_nonzero(counts[:, 2], axis=0)
        if rare := [label for label, groups in zip(labels, having, strict=True) if groups < FEWEST_OF_A_LABEL]:
            which = f"the label '{rare[0]}' is" if len(rare) == 1 else f"{len(rare)} labels, such as '{rare[0]}', are"
            return f"{which} in fewer than {FEWEST_OF_A_LABEL} groups, too few to measure"
    return None


def score_interval(metric: Metric, counts: np.ndarray) -> tuple[float, float]:
    found, (correct, predicted, actual) = Jackknife.of(left_out_scores(metric, counts)), counts.sum(0)
    value, t = found.value, quantile(len(counts) - 1)
    if metric == "accuracy":  # Wilson's, on as many independent pairs as would give this variance
        pairs = min(actual.sum(), value * (1 - value) / found.variance) if found.variance > 1e-15 else len(counts)
        low, high = _wilson(np.array(value), pairs, t)
        return float(low), float(high)
    # A rare label that is always missed, or never, looks certain to the jackknife. So each label also gets an interval
    # of its own, through its Jaccard index, and each side of the whole takes the wider reckoning.
    union = predicted + actual - correct
    own, low, high = (
        2 * j / (1 + j) for j in (correct / union, *_wilson(correct / union, union, ndtri(1 - ALPHA / 2)))
    )
    below, above = (max(t * found.variance**0.5, np.linalg.norm(end - own) / len(own)) for end in (low, high))
    return max(0.0, value - float(below) - max(found.bias, 0)), min(1.0, value + float(above) - min(found.bias, 0))


def difference_variance(found: Jackknife, metric: Metric, counts: np.ndarray) -> float:
    """With that of two more pairs on which the models differ, one each way: seeing none is no certainty."""
    return found.variance + 2 * one_pair(metric, counts) ** 2


def one_pair(metric: Metric, counts: np.ndarray) -> float:
    """About the most that one pair moves the score."""
    actual = counts[:, 2].sum(0)
    return 1 / float(actual.sum() if metric == "accuracy" else actual[actual > 0].min() * np.count_nonzero(actual))


def _wilson(share: np.ndarray, pairs: np.ndarray | float, z: float) -> tuple[np.ndarray, np.ndarray]:
    centre, half = share * pairs + z**2 / 2, z * np.sqrt(share * (1 - share) * pairs + z**2 / 4)
    return np.clip((centre - half) / (pairs + z**2), 0, share), np.clip((centre + half) / (pairs + z**2), share, 1)
