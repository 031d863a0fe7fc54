"""Produces the warnings that say when the selected ensemble's scores or confidences are unreliable."""

from collections.abc import Iterator

import numpy as np

from nlichain.ensembling.evaluation.scores import Scored
from nlichain.trainables.common.metrics import METRIC_NAMES, Metric

MIN_PAIRS_TO_SELECT = 100  # with fewer, the standard error of an accuracy of 0.8 is 4 points or more
MIN_ERRORS_TO_CALIBRATE = 10  # the usual minimum for each parameter of a logistic regression


def about_size(dev: Scored) -> Iterator[str]:
    """Yield a warning if the dev split is too small to select models on, and one if it is too small to calibrate on.

    `dev` holds the selected ensemble's predictions on the dev split.
    """
    n_pairs = len(dev.pool.gold)
    n_errors = int(dev.wrong.sum())
    if n_pairs < MIN_PAIRS_TO_SELECT and len(dev.pool.probabilities) > 1:
        yield (
            f"The selection is unreliable, because dev is too small: with {n_pairs} pairs, a score varies by several "
            "points by chance. Label more pairs. If dev is a hold-out, set `target.folds` to score every pair outside "
            "the test split."
        )
    if min(n_errors, n_pairs - n_errors) < MIN_ERRORS_TO_CALIBRATE:
        yield (
            "Do not rely on the confidences, because dev is too small to calibrate them. The selected ensemble gets "
            f"{n_errors} of {n_pairs:,} dev pairs wrong, and calibration needs at least {MIN_ERRORS_TO_CALIBRATE} "
            f"wrong and {MIN_ERRORS_TO_CALIBRATE} correct predictions."
        )


def about_split(split: str, scored: Scored, metric: Metric, model: str = "the selected ensemble") -> Iterator[str]:
    """Yield a warning if a split lacks labels, the model does not beat the majority label, or it has no interval.

    Args:
        split: The split's name.
        scored: The model's predictions on that split.
        metric: The metric that is reported.
        model: The model's name in the warnings.
    """
    labels = scored.pool.labels
    _, predicted, actual = scored.counts.sum(0)
    if missing := [f"'{label}'" for label, count in zip(labels, actual, strict=True) if not count]:
        names = ", ".join(missing[:5])
        if len(missing) > 5:
            names += f" and {len(missing) - 5} more"
        noun = "labels" if len(missing) > 1 else "label"
        yield f"The {split} split lacks the {noun} {names}, so macro F1 is averaged over the other labels."
    score = scored.score(metric)
    majority = scored.majority(metric)
    scores = f"Its {METRIC_NAMES[metric]} is {score:.3f}, and the majority baseline's is {majority:.3f}."
    if np.count_nonzero(predicted) == 1 and len(scored.pool.gold) > 1:
        yield f"On {split}, {model} predicts one label, '{labels[predicted.argmax()]}', for every pair. {scores}"
    elif score <= majority:
        yield f"On {split}, {model} does no better than always predicting the most frequent label. {scores}"
    if reason := scored.withheld(metric):
        yield f"No confidence interval is given for {split} {METRIC_NAMES[metric]}, because {reason}."
