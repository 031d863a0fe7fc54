"""Whether a file of pairs gets folds or a hold-out. docs/performance.md has the measurements behind this."""

import math
from collections.abc import Callable

from nlichain.search.config.schema import Study
from nlichain.search.config.space import SearchSpace
from nlichain.search.study.data.corpus import read_target
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.pairs import PairSet

FOLDS = 5
MOST_PAIRS = 1000  # outside the test split
# The choice comes before any encoder is here to be timed. These are for the presets' first, on one AVX2 core.
SCORED_A_SECOND, TRAINING_COST, CHARACTERS_A_TOKEN = 3000, 3.5, 4  # characters; times scoring
OVERHEAD_SECONDS = 120  # to download, start, select and report


def suits_folds(study: Study, workers: Callable[[], tuple[int, float]]) -> bool:
    """`study` has folds. `workers` gives their number, and the speed of each in cores."""
    try:
        corpus = read_target(study)
    except InputError:  # too few groups; any other fault is met again without folds
        return False
    if len(corpus.train) > MOST_PAIRS:
        return False
    if study.time_limit is None:
        return True

    def characters(pairs: PairSet | None) -> int:
        most = CHARACTERS_A_TOKEN * study.training.max_length
        return sum(min(most, len(pair.premise) + len(pair.hypothesis)) for pair in pairs.pairs) if pairs else 0

    space, train, test = SearchSpace.of(study), characters(corpus.train), characters(corpus.test)
    stage = space.most_epochs * train * (TRAINING_COST * (FOLDS - 1) + 1) / FOLDS + test
    count, speed = workers()
    rounds = math.ceil((FOLDS + 1) * len(space.configs) / count)  # each start's first trial, and an untouched model
    return OVERHEAD_SECONDS + rounds * stage / (SCORED_A_SECOND * speed) <= study.time_limit
