"""Chooses between cross-validation folds and a hold-out dev split for `nlichain run FILE`.

docs/performance.md has the measurements behind this choice.
"""

import math
from collections.abc import Callable

from nlichain.search.config.schema import Study
from nlichain.search.config.space import SearchSpace
from nlichain.search.study.data.corpus import read_target
from nlichain.search.tuning.cost import Rate, StageSize, stage_seconds
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.pairs import PairSet

FOLDS = 5
MOST_PAIRS = 1000  # outside the test split; a larger set gets a hold-out
# No encoder has been downloaded when the choice is made. This is the rate of the presets' MiniLM on one AVX2 core.
ASSUMED_RATE = Rate.from_scoring(1 / 750)
CHARACTERS_PER_TOKEN = 4
OVERHEAD_SECONDS = 120  # to download the encoder, start Ray, select an ensemble, and write the report


def suits_folds(study: Study, workers: Callable[[], tuple[int, float]]) -> bool:
    """Return whether the data is small enough for folds, and one trial per configuration fits the time limit.

    Args:
        study: The study as it would be with `FOLDS` folds.
        workers: Returns the number of workers, and the speed of one worker as a multiple of one CPU core.
    """
    try:
        corpus = read_target(study)
    except InputError:  # There are too few groups for folds. Any other error is raised again with the hold-out.
        return False
    if len(corpus.train) > MOST_PAIRS:
        return False
    if study.time_limit is None:
        return True

    def tokens(pairs: PairSet) -> float:
        lengths = (len(pair.premise + pair.hypothesis) / CHARACTERS_PER_TOKEN for pair in pairs.pairs)
        return sum(min(length, study.training.max_length) for length in lengths)

    fold_tokens = tokens(corpus.train) / FOLDS
    size = StageSize((FOLDS - 1) * fold_tokens, fold_tokens, tokens(corpus.test) if corpus.test else 0)
    space = SearchSpace.of(study)
    n_workers, speed_up = workers()
    n_stages = (FOLDS + 1) * len(space.configs)  # one trial in folds, and one zero-shot model
    seconds = math.ceil(n_stages / n_workers) * stage_seconds(size, ASSUMED_RATE, space.most_epochs, speed_up)
    return OVERHEAD_SECONDS + seconds <= study.time_limit
