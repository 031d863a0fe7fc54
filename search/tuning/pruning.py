"""Decides which trials are pruned: by Optuna's median rule over epochs, or with folds by their first folds."""

import math
from collections import Counter
from collections.abc import Iterable

import optuna
from optuna.trial import TrialState

from nlichain.search.study.records import Trial
from nlichain.trainables.stage import Tally

STARTUP_TRIALS = 4  # that must finish before the median rule prunes any trial
WARMUP_EPOCHS = 2  # the first epoch is mostly learning-rate warm-up, so its score says little
MIN_FOLDS = 2  # that a trial must finish before it can be pruned
Z_THRESHOLD = 1.645  # standard errors, for a one-sided test at the 5% level


def is_significantly_worse(trial: Trial, others: Iterable[Trial], n_folds: int) -> bool:
    """Return whether some finished trial scores significantly higher on the folds that `trial` has finished.

    A median rule would prune half of all trials by their luck on those folds. The scores of the remaining trials would
    then be optimistically biased, in a way that cross-validating the selection cannot detect.
    """
    folds = list(trial.finished_folds)
    if len(folds) < min(MIN_FOLDS, n_folds - 1):
        return False

    def counts_on_folds(scored: Trial) -> Tally:
        return Tally.total([tally for fold in folds if (tally := scored.finished_folds[fold].tally)])

    counts = counts_on_folds(trial)
    score = counts.score()
    best = max((counts_on_folds(other).score() for other in others if other.status == "finished"), default=0)
    standard_error = math.sqrt((best * (1 - best) + score * (1 - score)) / counts.pairs)
    return best - score > Z_THRESHOLD * standard_error


class MedianPruner:
    """Applies Optuna's median rule to the best score that each trial has reached so far.

    It uses a separate Optuna study, because the sampler's study counts failed trials and the median must not.
    """

    def __init__(self) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        rule = optuna.pruners.MedianPruner(STARTUP_TRIALS, WARMUP_EPOCHS)
        self._study = optuna.create_study(direction="maximize", pruner=rule)
        self._optuna_trials: dict[str, optuna.Trial] = {}
        self._reported_epochs: Counter[str] = Counter()

    def tell(self, trial: Trial) -> None:
        """Report a trial's new epochs to Optuna, and its final score if it has finished."""
        if trial.id not in self._optuna_trials:
            self._optuna_trials[trial.id] = self._study.ask()
        optuna_trial = self._optuna_trials[trial.id]
        scores = [epoch.score for epoch in trial.outcome.epochs]
        for epoch in range(self._reported_epochs[trial.id] + 1, len(scores) + 1):
            self._reported_epochs[trial.id] = epoch
            optuna_trial.report(max(scores[:epoch]), epoch)
        if trial.status == "finished":
            self._study.tell(optuna_trial, max(scores), TrialState.COMPLETE, skip_if_finished=True)

    def should_prune(self, trial: Trial) -> bool:
        return self._optuna_trials[trial.id].should_prune()
