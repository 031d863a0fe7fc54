"""Optuna: which trial comes next, and which are pruned. It is rebuilt from the record on every run."""

from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import TrialState

from nlichain.search.config.schema import Range, Study
from nlichain.search.storage.directory import Trial
from nlichain.search.tuning.plan import ChainConfig, chain_configs
from nlichain.trainables.common.hashing import derive_seed

FIRST_TRIALS_PER_CELL = 2  # unpruned attempts, where the first one fails
RANDOM_TRIALS = 8  # before the sampler models the scores
PRUNE_AFTER_TRIALS, PRUNE_FROM_EPOCH = 4, 2  # the first epoch is mostly warm-up


class Sampler:
    def __init__(self, study: Study, budget: int, trials: Sequence[Trial]) -> None:
        self._study, self.budget, self._configs = study, budget, chain_configs(study)
        rates = study.search.learning_rate
        self._grid = None if isinstance(rates, Range) else list(product(rates, study.search.batch_size))
        self._space: dict[str, BaseDistribution] = {
            "encoder": CategoricalDistribution([encoder.name for encoder in study.encoders]),
            "chain": CategoricalDistribution(range(len(study.all_chains))),
            "strip_deid": CategoricalDistribution(study.target.strip_deid),
            "prefix_seed": CategoricalDistribution(range(study.training.intermediate.seeds)),
            "learning_rate": (
                FloatDistribution(rates.low, rates.high, log=True)
                if isinstance(rates, Range)
                else CategoricalDistribution(rates)
            ),
            "batch_size": CategoricalDistribution(study.search.batch_size),
        }
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        pruner = optuna.pruners.MedianPruner(PRUNE_AFTER_TRIALS, PRUNE_FROM_EPOCH)
        self._optuna = optuna.create_study(direction="maximize", pruner=pruner)
        self._trials: dict[str, Trial] = {}
        self._open: dict[str, optuna.Trial] = {}
        self._told: Counter[str] = Counter()  # epochs
        for trial in trials:
            fixed = {"learning_rate": trial.learning_rate, "batch_size": trial.batch_size}
            self._open[trial.id] = self._ask(self._cell_params(trial.config) | fixed)
            self.tell(trial)

    def _cell_params(self, config: ChainConfig) -> dict[str, Any]:
        return config._asdict() | {"chain": self._study.all_chains.index(config.chain)}

    def _ask(self, fixed: dict[str, Any]) -> optuna.Trial:
        if fixed:
            self._optuna.enqueue_trial(fixed)
        return self._optuna.ask(self._space)

    @property
    def left(self) -> int:
        return max(0, self.budget - len(self._trials))

    def uncovered(self) -> list[ChainConfig]:
        """Cells that are still owed a trial that no pruner may stop."""
        covered = {trial.config for trial in self._trials.values() if trial.status != "failed" and trial.protected}
        covered |= {trial.config for trial in self._trials.values() if trial.status == "finished"}
        tries = Counter(trial.config for trial in self._trials.values() if trial.protected)
        most = len(self._grid) if self._grid else FIRST_TRIALS_PER_CELL
        return sorted((c for c in self._configs if c not in covered and tries[c] < most), key=tries.__getitem__)

    @property
    def urgent(self) -> bool:
        """Whether to ask at once: first trials show which prefixes are needed."""
        return self.left > 0 and not {trial.config for trial in self._trials.values()} >= set(self._configs)

    def ask(self, dead: Sequence[ChainConfig] = ()) -> Trial:
        """The next trial. `dead` cells have a failed prefix."""
        number = max((int(key[1:]) for key in self._trials), default=-1) + 1
        seed, owed = (
            derive_seed(self._study.seed, number),
            [config for config in self.uncovered() if config not in dead],
        )
        self._optuna.sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        untried = [config for config in self._configs if all(trial.config != config for trial in self._trials.values())]
        owed += untried  # even behind a failed prefix, so that the record says why it has no result
        if self._grid:
            fixed, seed = self._next_combination()
        else:
            fixed = self._cell_params(owed[0]) if owed else {}
        asked = self._ask(fixed)
        alive = [config for config in self._configs if config not in dead]
        if not fixed and alive and self._cell(asked.params) in dead:
            self._optuna.tell(asked, state=TrialState.FAIL)
            asked = self._ask(self._cell_params(alive[seed % len(alive)]))
        config, params = self._cell(asked.params), asked.params
        trial = Trial(
            id=f"t{number:03d}",
            **config._asdict(),
            learning_rate=params["learning_rate"],
            batch_size=params["batch_size"],
            seed=seed,
            protected=config in owed,
        )
        self._open[trial.id], self._trials[trial.id] = asked, trial
        return trial

    def _cell(self, params: dict[str, Any]) -> ChainConfig:
        chain = self._study.all_chains[params["chain"]]
        return ChainConfig(params["encoder"], chain, params["strip_deid"], params["prefix_seed"] if chain else 0)

    def _next_combination(self) -> tuple[dict[str, Any], int]:
        """The combination that has run least, in the cell that has run least. Its seed is its own and its repeat's."""
        runs = Counter((trial.config, trial.learning_rate, trial.batch_size) for trial in self._trials.values())
        by_cell = Counter(trial.config for trial in self._trials.values())
        combinations = [(config, rate, size) for rate, size in self._grid or () for config in self._configs]
        config, rate, size = chosen = min(combinations, key=lambda each: (runs[each], by_cell[each[0]]))
        seed = derive_seed(self._study.seed, chosen, runs[chosen])
        return self._cell_params(config) | {"learning_rate": rate, "batch_size": size}, seed

    def tell(self, trial: Trial) -> None:
        """A trial's state, after any change. Its score is its best epoch; a failure has none."""
        self._trials[trial.id] = trial
        if (asked := self._open.get(trial.id)) is None:
            return
        for number in range(self._told[trial.id] + 1, len(trial.outcome.epochs) + 1):
            self._told[trial.id] = number
            asked.report(max(epoch.score for epoch in trial.outcome.epochs[:number]), number)
        if trial.status == "finished":
            self._optuna.tell(self._open.pop(trial.id), trial.outcome.best.score)
        elif trial.status != "running":
            state = TrialState.PRUNED if trial.status == "pruned" else TrialState.FAIL
            self._optuna.tell(self._open.pop(trial.id), state=state)

    def should_prune(self, trial: Trial) -> bool:
        if not self._study.search.prune or trial.protected or trial.id not in self._open:
            return False
        rivals = [other for other in self._trials.values() if other.config == trial.config and other.id != trial.id]
        assured = any(other.status == "finished" or (other.status == "running" and other.protected) for other in rivals)
        return assured and self._open[trial.id].should_prune()
