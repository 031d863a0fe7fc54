"""Cross-validation of the whole selection, on dev alone."""

from collections.abc import Iterator, Sequence

import numpy as np

from nlichain.ensembling.evaluation.predictions import Pool
from nlichain.ensembling.selection.greedy import Greedy, winner
from nlichain.ensembling.selection.operators import Operator
from nlichain.trainables.common.metrics import Metric

FOLDS = 5
REPEATS = 5


def folds(groups: np.ndarray, repeat: int) -> Iterator[np.ndarray]:
    """Masks of held-out rows. Each group lies in one fold."""
    fold_of = np.random.default_rng(repeat).permutation(groups.max() + 1)[groups] % FOLDS
    return (fold_of == fold for fold in np.unique(fold_of))


def held_out_predictions(
    pool: Pool, metric: Metric, operators: Sequence[Operator], limits: Sequence[int | None]
) -> dict[int | None, np.ndarray]:
    """For each limit on members, [repeats, pairs]: the label from an ensemble selected without that pair's fold.

    A limit of 1 is the best single model.
    """
    predictions = {limit: np.empty((REPEATS, len(pool.gold)), int) for limit in limits}
    for repeat in range(REPEATS):
        for held in folds(pool.groups, repeat):
            greedy = Greedy(pool.probabilities, pool.gold, metric, np.flatnonzero(~held))
            for limit, found in predictions.items():
                ensemble = winner(greedy.paths(operators, limit))
                found[repeat, held] = ensemble.predict(
                    {name: pool.probabilities[name][held] for name in ensemble.members}
                )
    return predictions
