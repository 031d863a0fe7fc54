"""Where some dimension is a range: Optuna's TPE chooses the chain and the settings."""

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

RANDOM_TRIALS = 8  # before the sampler models the scores


def _distribution(name: str, dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension)
    if isinstance(dimension.low, int):
        return IntDistribution(dimension.low, dimension.high)
    return FloatDistribution(dimension.low, dimension.high, log=SEARCHABLE[name].scale == "log")


class TpeSampler:
    def __init__(self, space: SearchSpace, seed: int) -> None:
        self._space, self._seed, self._chains = space, seed, space.choices["chain"]
        choices = space.choices | {"chain": list(range(len(self._chains)))}
        self._distributions = {name: _distribution(name, each) for name, each in (choices | space.dimensions).items()}
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._study = optuna.create_study(direction="maximize")
        self._open: dict[int, optuna.Trial] = {}  # by our number
        self._ended: set[int] = set()

    def propose(
        self, number: int, allowed: Sequence[Configuration], owed: Sequence[Configuration], params: Params | None = None
    ) -> tuple[Configuration, Params, int]:
        seed = derive_seed(self._seed, number)
        self._study.sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        asked = self._ask(owed[0] if owed else None, params or {})
        if (wanted := self._config(asked.params)) not in allowed:
            self._study.tell(asked, state=TrialState.FAIL)
            alike = {config: sum(a == b for a, b in zip(config, wanted, strict=True)) for config in allowed}
            nearest = [config for config in allowed if alike[config] == max(alike.values())]
            asked = self._ask(nearest[seed % len(nearest)], {})
        self._open[number] = asked
        return self._config(asked.params), {name: asked.params[name] for name in self._space.dimensions}, seed

    def tell(self, trial: Trial) -> None:
        """A trial's score is its best epoch, and a failure ranks below every score."""
        if trial.number in self._ended:
            return
        if trial.number not in self._open:
            self._open[trial.number] = self._ask(trial.config, self._space.completed(trial.params))
        if trial.status == "running":
            return
        asked, outcome = self._open.pop(trial.number), trial.outcome
        self._ended.add(trial.number)
        if trial.status == "finished":
            self._study.tell(asked, outcome.best.score)
            return
        # TPE ignores a trial that is told as failed, and so keeps exploring where trials fail. It ranks the pruned
        # below the finished, and those without an epoch last.
        if trial.status == "pruned":
            asked.report(outcome.best.score, len(outcome.epochs))
        self._study.tell(asked, state=TrialState.PRUNED)

    def forget(self, trial: Trial) -> None:
        self._study.tell(self._open.pop(trial.number), state=TrialState.FAIL)

    def _ask(self, config: Configuration | None, params: Params) -> optuna.Trial:
        if config is not None:
            self._study.enqueue_trial(config._asdict() | {"chain": self._chains.index(config.chain)} | params)
        return self._study.ask(self._distributions)

    def _config(self, params: dict[str, Any]) -> Configuration:
        chain = self._chains[params["chain"]]
        return Configuration(params["encoder"], chain, params["strip_deid"], params["prefix_seed"] if chain else 0)
