"""The time limit: which configuration is tried first, which trials still fit, and when the search stops."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from statistics import fmean

from nlichain.search.config.space import Configuration, Params
from nlichain.search.study.records import Trial
from nlichain.search.tuning.cost import CostModel
from nlichain.search.tuning.plan import PlannedStage
from nlichain.search.tuning.workload import Rate

CLOSING_RESERVE_SECONDS = 20  # to stop Ray, select an ensemble, and write the report
STAGE_RESERVE_SECONDS = 8  # for each stage, in case Ray has to start a new worker process for it
SAFETY_FACTOR = 1.1


def _epochs_of_finished(trials: Collection[Trial]) -> list[int]:
    return [len(trial.outcome.epochs) for trial in trials if trial.status == "finished" and not trial.is_zero_shot]


class TimeBudget:
    """Admits the trials that can finish before `deadline`, the `time.monotonic()` at which the command must end.

    In every method, `trials` are all the trials of the study so far.
    """

    def __init__(self, costs: CostModel, deadline: float) -> None:
        self._costs = costs
        self._plan = costs.plan
        self._training_deadline = deadline - CLOSING_RESERVE_SECONDS

    @property
    def seconds_left(self) -> float:
        return self._training_deadline - time.monotonic()

    def should_stop(self, trials: Collection[Trial]) -> bool:
        """Return whether time is up and a trial has finished. A run never stops before it has a model."""
        return self.seconds_left < 0 and any(trial.status == "finished" for trial in trials)

    def configs_that_fit(
        self, trials: Collection[Trial], untrained_prefixes: Callable[[Configuration], Sequence[PlannedStage]]
    ) -> list[Configuration]:
        """Return the configurations for which a new trial can finish in time, the most promising first.

        Until a fine-tuning trial has finished, time for one epoch is enough. If nothing fits and no trial is running
        or finished, all configurations are returned, the quickest first, so that the run still ends with a model.
        """
        plan = self._plan
        finished_epochs = _epochs_of_finished(trials)
        expected = plan.space.epochs(plan.space.first)
        if plan.patience is not None:  # early stopping usually ends a trial long before its last epoch
            expected = min(expected, max(finished_epochs, default=plan.patience + 3))
        required = expected if finished_epochs else 1
        affordable = {
            config: self._epochs_that_fit(config, plan.space.first, untrained_prefixes(config), trials)
            for config in plan.configs
        }
        zero_shot = [trial for trial in trials if trial.is_zero_shot and trial.status == "finished"]
        losses = {trial.encoder: trial.outcome.refitted_loss or math.inf for trial in zero_shot}

        def priority(config: Configuration) -> tuple[object, ...]:
            needs_new_head = not plan.head_fits(config.encoder)
            would_be_shortened = affordable[config] < expected
            return needs_new_head, would_be_shortened, len(config.chain), losses.get(config.encoder, math.inf)

        if fitting := [config for config in plan.configs if affordable[config] >= required]:
            return sorted(fitting, key=priority)
        if any(trial.status in ("running", "finished") for trial in trials):
            return []
        return sorted(plan.configs, key=lambda config: (len(config.chain), -affordable[config]))

    def shorten_to_fit(self, trial: Trial, prefixes: Sequence[PlannedStage], trials: Collection[Trial]) -> Trial:
        """Return the new `trial`, with fewer epochs if it could not otherwise finish in time.

        `prefixes` are the intermediate stages that must be trained before it.

        A trial with early stopping is never shortened once another trial has finished.
        """
        if self._plan.patience is not None and _epochs_of_finished(trials):
            return trial
        epochs = max(1, math.floor(self._epochs_that_fit(trial.config, trial.params, prefixes, trials)))
        return trial.replace(cut_to=epochs) if epochs < self._plan.space.epochs(trial.params) else trial

    def fits_in_full(self, trial: Trial, prefixes: Sequence[PlannedStage], trials: Collection[Trial]) -> bool:
        """Return whether there is time to train a shortened trial again with all its epochs, after `prefixes`."""
        epochs = self._epochs_that_fit(trial.config, trial.params, prefixes, trials)
        return epochs >= self._plan.space.epochs(trial.params)

    def _epochs_that_fit(
        self, config: Configuration, params: Params, prefixes: Sequence[PlannedStage], trials: Collection[Trial]
    ) -> float:
        """Return how many epochs a new trial has time for, after the intermediate stages in `prefixes` have trained."""
        # An encoder on a GPU has no rate before its first trial, which is therefore always admitted.
        rate = self._costs.rates(trials).get(config.encoder, Rate(0, 0))

        def seconds(planned: PlannedStage, epochs: int) -> float:
            return SAFETY_FACTOR * (STAGE_RESERVE_SECONDS + self._costs.seconds(planned, rate, epochs))

        available = self.seconds_left - sum(seconds(prefix, prefix.stage.settings.max_epochs) for prefix in prefixes)
        stages = self._plan.target_stages(config, params, seed=0)
        fixed_seconds = fmean(seconds(planned, 0) for planned in stages)
        epoch_seconds = fmean(seconds(planned, 1) for planned in stages) - fixed_seconds
        # A trial's folds run in parallel, on the workers that running trials leave free.
        slots = self._costs.allocation.concurrent_trial_stages
        running = sum(not stage.outcome.done for trial in trials if trial.status == "running" for stage in trial.stages)
        rounds = math.ceil((len(stages) + min(running, slots - 1)) / slots)
        return (available / rounds - fixed_seconds) / epoch_seconds
