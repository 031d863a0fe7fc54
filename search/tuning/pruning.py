"""Which trials stop early: by Optuna's median rule over epochs, or with folds, by their first folds."""

import math
from collections import Counter
from collections.abc import Iterable

import optuna
from optuna.trial import TrialState

from nlichain.search.study.records import Trial
from nlichain.trainables.stage import Tally

AFTER_TRIALS, FROM_EPOCH = 4, 2  # the first epoch is mostly warm-up
FROM_FOLD, HOPELESS_BY = 2, 1.645  # standard errors: one-sided, at 5%


def is_hopeless(trial: Trial, others: Iterable[Trial]) -> bool:
    """Whether a finished trial is clearly better on the folds that this one has done.

    A median rule would drop half of all trials for their luck on those pairs, and so flatter the rest there in a way
    that cross-validating the selection cannot see.
    """
    done = [at for at, stage in enumerate(trial.stages) if stage.outcome.done]
    if len(done) < min(FROM_FOLD, len(trial.stages) - 1):
        return False

    def on_those(each: Trial) -> Tally:
        return Tally.total([tally for at in done if (tally := each.stages[at].outcome.tally)])

    own = on_those(trial)
    score, best = own.score(), max((on_those(each).score() for each in others if each.status == "finished"), default=0)
    return best - score > HOPELESS_BY * math.sqrt((best * (1 - best) + score * (1 - score)) / own.pairs)


class Pruner:
    """The median rule, on each trial's best epoch so far.

    It has an Optuna study of its own, so that failed trials, which count for the sampler, stay out of the median.
    """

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
