"""Cross-validates ensemble selection on the dev split, to estimate its score without the optimistic bias."""

from collections.abc import Iterator, Sequence

import numpy as np

from nlichain.ensembling.evaluation.predictions import Pool
from nlichain.ensembling.selection.greedy import Greedy, winner
from nlichain.ensembling.selection.operators import Operator
from nlichain.trainables.common.metrics import Metric

FOLDS = 5
REPEATS = 5


def folds(groups: np.ndarray, repeat: int) -> Iterator[np.ndarray]:
    """Yield a mask of the held-out rows for each fold. A group is never split, and `repeat` seeds the assignment.

    `groups` [pairs] holds each pair's group number. Each mask is a boolean array [pairs].
    """
    fold_of_row = np.random.default_rng(repeat).permutation(groups.max() + 1)[groups] % FOLDS
    return (fold_of_row == fold for fold in np.unique(fold_of_row))


def held_out_predictions(
    pool: Pool, metric: Metric, operators: Sequence[Operator], limits: Sequence[int | None]
) -> dict[int | None, np.ndarray]:
    """Predict each pair with an ensemble that was selected without that pair's fold.

    Args:
        pool: The dev split, with the probabilities of the models to select from.
        metric: The score that selection maximises.
        operators: The operators to select from.
        limits: Limits on the number of distinct members. 1 selects the best single model, and None means no limit.

    Returns:
        For each limit, the predicted label indices as an array [repeats, pairs].
    """
    predictions = {limit: np.empty((REPEATS, len(pool.gold)), int) for limit in limits}
    for repeat in range(REPEATS):
        for held_out in folds(pool.groups, repeat):
            greedy = Greedy(pool.probabilities, pool.gold, metric, np.flatnonzero(~held_out))
            for limit in limits:
                ensemble = winner(greedy.paths(operators, limit))
                probabilities = {name: pool.probabilities[name][held_out] for name in ensemble.members}
                predictions[limit][repeat, held_out] = ensemble.predict(probabilities)
    return predictions
