"""Grid search, for a study in which every searched hyperparameter is a list of values."""

from collections import Counter
from collections.abc import Sequence
from itertools import count
from typing import Any

from nlichain.search.config.space import Configuration, Params
from nlichain.search.study.records import Trial
from nlichain.search.tuning.plan import Plan
from nlichain.trainables.common.hashing import derive_seed


def propose_from_grid(
    plan: Plan, configs: Sequence[Configuration], trials: Sequence[Trial]
) -> tuple[Configuration, Params, int]:
    """Return the configuration, hyperparameters and seed of the grid point that has run least often in `trials`.

    Every point therefore runs once before any runs again with another seed. Ties go to the configuration with the
    fewest trials. A point whose trials have all diverged or run out of memory comes last.
    """
    space = plan.space

    def point_of(trial: Trial) -> tuple[Any, ...]:
        return trial.config, *space.completed(trial.params).values()

    # A trial that the time limit shortened does not count, so its point can still run in full.
    runs = Counter(point_of(trial) for trial in trials if not trial.is_cut)
    failures = Counter(point_of(trial) for trial in trials if trial.status == "failed" and not trial.retry)
    trials_by_config = Counter(trial.config for trial in trials)

    def priority(point: tuple[Any, ...]) -> tuple[bool, int, int]:
        always_fails = 0 < failures[point] == runs[point]
        return always_fails, runs[point], trials_by_config[point[0]]

    points = [(config, *params.values()) for params in space.grid or () for config in configs]
    config, *values = min(points, key=priority)
    # The seed depends only on the point and on how often it has run, and not on the order of the trials.
    seeds = (derive_seed(plan.study.seed, (plan.for_seed(config), *values), repeat) for repeat in count())
    used_seeds = {trial.seed for trial in trials}
    seed = next(seed for seed in seeds if seed not in used_seeds)
    return config, dict(zip(space.dimensions, values, strict=True)), seed
