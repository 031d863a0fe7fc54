"""Where every dimension is a list: each combination runs once before any runs again with another seed."""

from collections import Counter
from collections.abc import Sequence
from itertools import count
from typing import Any

from nlichain.search.config.space import Configuration, Params
from nlichain.search.study.records import Trial
from nlichain.search.tuning.plan import Plan
from nlichain.trainables.common.hashing import derive_seed


class GridSampler:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._space = plan.space
        self._trials: dict[str, Trial] = {}

    def propose(
        self, number: int, allowed: Sequence[Configuration], owed: Sequence[Configuration], params: Params | None = None
    ) -> tuple[Configuration, Params, int]:
        """The combination that has run least, on the chain that has run least, which serves the owed ones too.

        One that has only ever diverged or run out of memory comes last.
        """
        trials = self._trials.values()
        runs = Counter(self._combination(trial) for trial in trials if not trial.cut_to or trial.status == "failed")
        failures = Counter(self._combination(trial) for trial in trials if trial.status == "failed" and not trial.retry)
        by_config, seeds = Counter(trial.config for trial in trials), {trial.seed for trial in trials}
        combinations = [
            (config, *each.values()) for each in ([params] if params else self._space.grid or ()) for config in allowed
        ]
        config, *values = min(
            combinations, key=lambda each: (0 < failures[each] == runs[each], runs[each], by_config[each[0]])
        )
        # The seed is the combination's own and its repeat's, so it does not depend on the order of the trials.
        hashed = (self._plan.for_seed(config), *values)
        candidates = (derive_seed(self._plan.study.seed, hashed, repeat) for repeat in count())
        seed = next(seed for seed in candidates if seed not in seeds)
        return config, dict(zip(self._space.dimensions, values, strict=True)), seed

    def _combination(self, trial: Trial) -> tuple[Any, ...]:
        return trial.config, *self._space.completed(trial.params).values()

    def tell(self, trial: Trial) -> None:
        self._trials[trial.id] = trial

    def forget(self, trial: Trial) -> None:
        del self._trials[trial.id]
