"""Search with Optuna's TPE, for a study in which at least one searched hyperparameter is a range."""

from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from nlichain.search.config.schema import Range
from nlichain.search.config.space import Configuration, Dimension, Params, SearchSpace
from nlichain.search.study.records import Trial
from nlichain.trainables.common.hashing import derive_seed
from nlichain.trainables.hyperparameters import SEARCHABLE

RANDOM_TRIALS = 8  # sampled at random before TPE starts to model the scores


def _distribution(name: str, dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension)
    if isinstance(dimension.low, int):
        return IntDistribution(dimension.low, dimension.high)
    return FloatDistribution(dimension.low, dimension.high, log=SEARCHABLE[name].scale == "log")


class TpeSampler:
    """Samples a trial's configuration and hyperparameters from an Optuna study that is held in memory."""

    def __init__(self, space: SearchSpace, seed: int) -> None:
        self._space = space
        self._seed = seed
        self._chains = space.choices["chain"]
        # Optuna's categorical choices must be scalars, so a chain is represented by its index.
        dimensions = space.choices | {"chain": list(range(len(self._chains)))} | space.dimensions
        self._distributions = {name: _distribution(name, dimension) for name, dimension in dimensions.items()}
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._study = optuna.create_study(direction="maximize")
        self._running: dict[int, optuna.Trial] = {}  # by the number in the id of our trial
        self._ended: set[int] = set()

    def propose(
        self, number: int, allowed: Sequence[Configuration], config: Configuration | None, params: Params
    ) -> tuple[Configuration, Params, int]:
        """Return the configuration, hyperparameters and seed of a new trial.

        Args:
            number: The number in the new trial's id, which determines its seed.
            allowed: The configurations to choose from. If TPE samples another, the most similar of these replaces it.
            config: The configuration to use, or None to let TPE choose.
            params: Hyperparameter values to use with `config`. TPE samples the others.
        """
        seed = derive_seed(self._seed, number)
        self._study.sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        optuna_trial = self._ask(config, params)
        sampled = self._config_from(optuna_trial.params)
        if sampled not in allowed:
            self._study.tell(optuna_trial, state=TrialState.FAIL)
            equal_fields = {option: sum(a == b for a, b in zip(option, sampled, strict=True)) for option in allowed}
            most_similar = [option for option in allowed if equal_fields[option] == max(equal_fields.values())]
            optuna_trial = self._ask(most_similar[seed % len(most_similar)], {})
        self._running[number] = optuna_trial
        values = optuna_trial.params
        return self._config_from(values), {name: values[name] for name in self._space.dimensions}, seed

    def tell(self, trial: Trial) -> None:
        """Report a trial to Optuna. Its value is the score of its best epoch, and a failed trial ranks last."""
        if trial.number in self._ended:
            return
        if trial.number not in self._running:
            self._running[trial.number] = self._ask(trial.config, self._space.completed(trial.params))
        if trial.status == "running":
            return
        optuna_trial = self._running.pop(trial.number)
        self._ended.add(trial.number)
        if trial.status == "finished":
            self._study.tell(optuna_trial, trial.outcome.best.score)
            return
        # TPE ignores trials in the state FAIL, and would keep sampling where trials fail. So a failed trial is reported
        # as pruned without any score: TPE ranks pruned trials below finished ones, and those without a score last.
        if trial.status == "pruned":
            optuna_trial.report(trial.outcome.best.score, len(trial.outcome.epochs))
        self._study.tell(optuna_trial, state=TrialState.PRUNED)

    def _ask(self, config: Configuration | None, params: Params) -> optuna.Trial:
        if config is not None:
            self._study.enqueue_trial(config._asdict() | {"chain": self._chains.index(config.chain)} | params)
        return self._study.ask(self._distributions)

    def _config_from(self, values: dict[str, Any]) -> Configuration:
        chain = self._chains[values["chain"]]
        return Configuration(values["encoder"], chain, values["strip_deid"], values["prefix_seed"] if chain else 0)
