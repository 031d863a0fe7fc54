"""Which trials stop early: Optuna's median rule, on each trial's best epoch so far."""

from collections import Counter

import optuna
from optuna.trial import TrialState

from nlichain.search.storage.records import Trial

AFTER_TRIALS, FROM_EPOCH = 4, 2  # the first epoch is mostly warm-up


class Pruner:
    """It has an Optuna study of its own, so that failed trials, which count for the sampler, stay out of the median."""

    def __init__(self) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        rule = optuna.pruners.MedianPruner(AFTER_TRIALS, FROM_EPOCH)
        self._study = optuna.create_study(direction="maximize", pruner=rule)
        self._asked: dict[str, optuna.Trial] = {}
        self._reported: Counter[str] = Counter()  # epochs

    def tell(self, trial: Trial) -> None:
        if trial.id not in self._asked:
            self._asked[trial.id] = self._study.ask()
        asked, scores = self._asked[trial.id], [epoch.score for epoch in trial.outcome.epochs]
        for number in range(self._reported[trial.id] + 1, len(scores) + 1):
            self._reported[trial.id] = number
            asked.report(max(scores[:number]), number)
        if trial.status == "finished":
            self._study.tell(asked, max(scores), TrialState.COMPLETE, skip_if_finished=True)

    def should_prune(self, trial: Trial) -> bool:
        return self._asked[trial.id].should_prune()

    def forget(self, trial: Trial) -> None:
        del self._asked[trial.id], self._reported[trial.id]
