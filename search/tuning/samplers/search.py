"""The trial source for `nlichain run`."""

from collections import Counter
from collections.abc import Sequence, Set
from itertools import count

from nlichain.search.config.space import Configuration, Params
from nlichain.search.study.records import Trial
from nlichain.search.tuning.plan import Plan
from nlichain.search.tuning.pruning import MedianPruner, is_significantly_worse
from nlichain.search.tuning.samplers.failures import usable_configs
from nlichain.search.tuning.samplers.grid import propose_from_grid
from nlichain.search.tuning.samplers.tpe import TpeSampler

MAX_PROTECTED_TRIALS = 2  # per configuration, in case the first fails; a grid allows one for each combination


class SearchSampler:
    """A `TrialSource` that gives each configuration one trial, and then continues with grid search or TPE.

    That first trial is protected from pruning, so that every configuration has a result to compare.

    Args:
        plan: The study's plan.
        budget: The total number of fine-tuning trials, including the recorded ones.
        recorded: The trials that already exist.
    """

    def __init__(self, plan: Plan, budget: int, recorded: Sequence[Trial]) -> None:
        study = plan.study
        self._plan = plan
        self._budget = budget
        self._tpe = None if plan.space.grid else TpeSampler(plan.space, study.seed)
        self._median_pruner = MedianPruner() if study.search.prune and not study.target.folds else None
        self._trials: dict[str, Trial] = {}
        for trial in recorded:
            self.tell(trial)

    @property
    def left(self) -> int:
        return max(0, self._budget - len(self._trials))

    def should_ask_now(self, blocked: Set[Configuration]) -> bool:
        """Return whether a configuration has no trial yet. Its intermediate stages start only once it has one."""
        trials = list(self._trials.values())
        untried = set(usable_configs(self._plan.configs, trials, blocked)) - {trial.config for trial in trials}
        return self.left > 0 and bool(untried)

    def ask(self, blocked: Set[Configuration], candidates: Sequence[Configuration]) -> Trial | None:
        """Return a new trial for a configuration in `candidates`, or None if none is usable or no trial is left."""
        trials = list(self._trials.values())
        usable = usable_configs(self._plan.configs, trials, blocked)
        allowed = [config for config in candidates if config in usable]
        if self.left == 0 or not allowed:
            return None
        number = next(number for number in count() if f"t{number:03d}" not in self._trials)
        uncovered = self._uncovered(allowed)
        if self._tpe is None:
            config, params, seed = propose_from_grid(self._plan, allowed, trials)
        elif uncovered:
            config, params, seed = self._tpe.propose(number, allowed, uncovered[0], self._fixed_params(uncovered[0]))
        else:
            config, params, seed = self._tpe.propose(number, allowed, None, {})
        return Trial(id=f"t{number:03d}", **config._asdict(), params=params, seed=seed, protected=config in uncovered)

    def _uncovered(self, configs: Sequence[Configuration]) -> list[Configuration]:
        """Return those of `configs` that still need a trial that is protected from pruning, the least tried first."""
        protected = [trial for trial in self._trials.values() if trial.protected]
        covered = {trial.config for trial in self._trials.values() if trial.status == "finished"}
        covered |= {trial.config for trial in protected if trial.status != "failed"}
        attempts = Counter(trial.config for trial in protected)
        max_attempts = len(self._plan.space.grid) if self._plan.space.grid else MAX_PROTECTED_TRIALS
        needing = [config for config in configs if config not in covered and attempts[config] < max_attempts]
        return sorted(needing, key=lambda config: attempts[config])

    def _fixed_params(self, config: Configuration) -> Params:
        """Return the hyperparameters that this configuration's next trial must use. TPE samples any others.

        The first trials of all configurations use the same values, so that they can be compared fairly.
        """
        trials = self._trials.values()
        if any(trial.config == config for trial in trials):
            return {}
        if trials:
            earliest = min(trials, key=lambda trial: (trial.status == "failed", trial.number))
            return self._plan.space.completed(earliest.params)
        return {} if self._plan.study.training.recipe == "classic" else self._plan.space.first

    def tell(self, trial: Trial) -> None:
        """Pass a trial's new state to TPE and to the pruner. A zero-shot trial is not part of the search.

        The score of a shortened trial cannot be compared with the others, so neither of them learns it.
        """
        if trial.is_zero_shot:
            return
        self._trials[trial.id] = trial
        if trial.is_cut:
            return
        if self._tpe:
            self._tpe.tell(trial)
        if self._median_pruner:
            self._median_pruner.tell(trial)

    def should_prune(self, trial: Trial) -> bool:
        """Return whether to stop a trial. Another trial of its configuration must be finished, or sure to finish."""
        others = (other for other in self._trials.values() if other.config == trial.config and other.id != trial.id)
        is_covered = any(
            other.status == "finished" or (other.status == "running" and other.protected) for other in others
        )
        if not self._plan.study.search.prune or trial.protected or trial.is_cut or not is_covered:
            return False
        if self._median_pruner:
            return self._median_pruner.should_prune(trial)
        return is_significantly_worse(trial, self._trials.values(), len(self._plan.corpus.by_fold))
