"""The trials of `run`: first those that are owed, then the grid's or TPE's, and none that is known to fail."""

from collections.abc import Sequence, Set
from itertools import count

from nlichain.search.config.space import Configuration, Params
from nlichain.search.study.records import Trial
from nlichain.search.tuning.plan import Plan
from nlichain.search.tuning.pruning import Pruner, is_hopeless
from nlichain.search.tuning.samplers import coverage
from nlichain.search.tuning.samplers.failures import Prospects
from nlichain.search.tuning.samplers.grid import GridSampler
from nlichain.search.tuning.samplers.tpe import TpeSampler


class SearchSampler:
    def __init__(self, plan: Plan, budget: int, recorded: Sequence[Trial]) -> None:
        study = plan.study
        self._space, self._budget = plan.space, budget
        self._sampler = GridSampler(plan) if self._space.grid else TpeSampler(self._space, study.seed)
        self._prunes = study.search.prune
        self._pruner = Pruner() if self._prunes and not study.target.folds else None
        self._draws_first = study.training.recipe == "classic"
        self._trials: dict[str, Trial] = {}
        for trial in recorded:
            self.tell(trial)

    @property
    def left(self) -> int:
        return max(0, self._budget - len(self._trials))

    def _prospects(self, blocked: Set[Configuration]) -> Prospects:
        return Prospects(self._space, list(self._trials.values()), blocked)

    def urgent(self, blocked: Set[Configuration]) -> bool:
        """Whether to ask at once: first trials show which prefixes are needed, and probes which encoders work."""
        prospects = self._prospects(blocked)
        return self.left > 0 and bool(prospects.probes_due or prospects.untried)

    def ask(self, blocked: Set[Configuration], within: Sequence[Configuration]) -> Trial | None:
        """None when the budget is used up, what is left of it waits for a probe, or `within` leaves nothing."""
        prospects = self._prospects(blocked)
        due = [config for config in prospects.probes_due if config in within]
        allowed = [config for config in within if config in prospects.allowed]
        if self.left == 0 or (not due and (not allowed or prospects.must_wait(self._budget))):
            return None
        number = next(number for number in count() if f"t{number:03d}" not in self._trials)
        if due:
            config, params, seed = self._sampler.propose(number, due, due, self._space.lowest)
            protected = True
        else:
            # An untried chain gets a trial even behind a failed prefix, so that the record says why it has no result.
            alive, untried = ([c for c in within if c in each] for each in (prospects.alive, prospects.untried))
            owed = coverage.owed(self._space, alive, prospects.trials) + untried
            first = self._first_params() if owed and owed[0] in untried else None
            config, params, seed = self._sampler.propose(number, allowed, owed, first)
            protected = config in owed
        return Trial(id=f"t{number:03d}", **config._asdict(), params=params, seed=seed, protected=protected)

    def _first_params(self) -> Params | None:
        """What every encoder and chain starts with, so that their first comparison is fair. A grid does that itself."""
        if self._space.grid:
            return None
        earliest = min(self._trials.values(), key=lambda trial: (trial.status == "failed", trial.number), default=None)
        if earliest is None:
            return None if self._draws_first else self._space.first
        return self._space.completed(earliest.params)

    def tell(self, trial: Trial) -> None:
        """A trial's state, after any change."""
        if trial.is_zero_shot:
            return
        self._trials[trial.id] = trial
        self._sampler.tell(trial)
        if self._pruner:
            self._pruner.tell(trial)

    def should_prune(self, trial: Trial) -> bool:
        if not self._prunes or not coverage.may_prune(trial, self._trials.values()):
            return False
        return self._pruner.should_prune(trial) if self._pruner else is_hopeless(trial, self._trials.values())

    def withdraws(self, trial: Trial, blocked: Set[Configuration]) -> bool:
        """Whether this open trial could only repeat a known failure. If so it is forgotten, and its place is free."""
        if trial.is_zero_shot or not self._prospects(blocked).is_surplus(trial):
            return False
        del self._trials[trial.id]
        self._sampler.forget(trial)
        if self._pruner:
            self._pruner.forget(trial)
        return True
