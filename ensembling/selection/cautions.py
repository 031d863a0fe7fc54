"""What makes a selection's figures mean less than they seem to. These become its warnings."""

from collections.abc import Iterator

import numpy as np

from nlichain.ensembling.evaluation.significance import Scored
from nlichain.trainables.common.metrics import METRIC_NAMES, Metric

FEWEST_TO_SELECT = 100  # pairs: below it, a standard error is 4 points or more at an accuracy of 0.8
FEWEST_TO_CALIBRATE = 10  # errors: the usual least for each parameter of a logistic fit


def about_size(dev: Scored) -> Iterator[str]:
    pairs, errors = len(dev.pool.gold), int((dev.predictions != dev.pool.gold).sum())
    if pairs < FEWEST_TO_SELECT and len(dev.pool.probabilities) > 1:
        yield (
            f"dev is too small to select on: among {pairs} pairs, luck moves a score by several points. Label more. "
            "If dev is a hold-out, `target.folds` would score every pair outside test"
        )
    if min(errors, pairs - errors) < FEWEST_TO_CALIBRATE:
        yield (
            f"dev is too small to calibrate on: the selection gets {errors} of its {pairs:,} pairs wrong, and it takes "
            f"{FEWEST_TO_CALIBRATE} wrong and {FEWEST_TO_CALIBRATE} right. Do not rely on the confidences"
        )


def about_split(split: str, scored: Scored, metric: Metric, model: str = "the selection") -> Iterator[str]:
    labels, (_, predicted, actual) = scored.pool.labels, scored.counts.sum(0)
    if lacking := [f"'{label}'" for label, count in zip(labels, actual, strict=True) if not count]:
        named = ", ".join(lacking[:5]) + f" and {len(lacking) - 5} more" * (len(lacking) > 5)
        yield f"{split} lacks the label{'s' * (len(lacking) > 1)} {named}: macro F1 averages over those that it holds"
    value, majority = scored.estimate(metric).value, scored.majority(metric)
    scores = f"its {METRIC_NAMES[metric]} is {value:.3f}, and the majority baseline's {majority:.3f}"
    if np.count_nonzero(predicted) == 1 < len(scored.pool.gold):
        yield f"{model} predicts one label, '{labels[predicted.argmax()]}', for every {split} pair: {scores}"
    elif value <= majority:
        yield f"on {split}, {model} does no better than always saying the commonest label: {scores}"
    if reason := scored.withheld(metric):
        yield f"intervals on {split} {METRIC_NAMES[metric]} are withheld: {reason}"
