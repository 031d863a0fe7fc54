"""Estimates how long the rest of a study takes: before a run for `check`, and during a run for the progress display."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from nlichain.search.study.records import PrefixRecord, Trial
from nlichain.search.tuning.cost import CostModel
from nlichain.search.tuning.plan import Plan, PlannedStage
from nlichain.search.tuning.progress import ProgressState
from nlichain.search.tuning.pruning import STARTUP_TRIALS, WARMUP_EPOCHS
from nlichain.search.tuning.schedule import Schedule
from nlichain.search.tuning.workload import Rate, peak_bytes
from nlichain.trainables.stage import Outcome

STARTING_SECONDS = 10  # to start Ray, its workers and MLflow
CLOSING_SECONDS = 4  # to stop Ray, select an ensemble, and write the report


class Scenario(NamedTuple):
    """Assumptions about how long trials train."""

    best_epoch: float  # after which the validation score stops improving
    pruned_share: float  # of the trials that the pruner may stop
    timing_error: float  # a factor, because the rate comes from timing one batch
    limit_share: float  # the most of a time limit that is used; a trial starts only if it can finish in time


SHORTEST = Scenario(best_epoch=1, pruned_share=1, timing_error=0.7, limit_share=0.5)
LIKELY = Scenario(best_epoch=4, pruned_share=0.5, timing_error=1, limit_share=0.9)
LONGEST = Scenario(best_epoch=float("inf"), pruned_share=0, timing_error=1.4, limit_share=1.1)


class Estimate(NamedTuple):
    """The likely duration of a run, and the shortest and longest that are plausible, in seconds."""

    seconds: float
    interval: tuple[float, float]
    memory: float | None = None  # the most bytes that it takes at a time, if it trains on this machine's CPU

    @classmethod
    def around(cls, seconds: float, memory: float | None) -> "Estimate":
        """Return the estimate for a run in which every epoch is trained, so that only the timing is uncertain."""
        return cls(seconds, (SHORTEST.timing_error * seconds, LONGEST.timing_error * seconds), memory)


class RemainingWork(NamedTuple):
    """The stages that a study still has to run."""

    stages: Sequence[PlannedStage]  # untrained prefixes in chain order, then the unfinished stages of existing trials
    outcomes: Mapping[str, Outcome]  # the progress so far, by stage key
    n_future_trials: int  # that the sampler has not created yet


def remaining_work(
    plan: Plan,
    prefixes: Sequence[PlannedStage],
    prefix_records: Iterable[PrefixRecord],
    trials: Sequence[Trial],
    n_future_trials: int,
) -> RemainingWork:
    """Return the work left in `prefixes` (the untrained intermediate stages), in `trials`, and in future trials.

    A finished fold is left out, unless its whole trial has finished and runs again to predict a new test split.
    """
    records = [*trials, *(prefix for prefix in prefix_records if prefix.status != "finished")]
    outcomes = {stage.key: stage.outcome for record in records for stage in record.stages}
    stages = list(prefixes)
    for trial in trials:
        skipped = set() if trial.outcome.done else {stage.key for stage in trial.stages if stage.outcome.done}
        stages += [planned for planned in plan.stages_of(trial) if planned.stage.key not in skipped]
    return RemainingWork(stages, outcomes, n_future_trials)


def estimate_run(costs: CostModel, work: RemainingWork, preparation_seconds: float) -> Estimate:
    """Estimate the duration of `nlichain run` from each encoder's speed as timed before training.

    `preparation_seconds` is the time that it takes to read the data and load the encoders.
    """
    limit = costs.plan.study.time_limit

    def total(scenario: Scenario) -> float:
        seconds = preparation_seconds + CLOSING_SECONDS
        if work.stages or work.n_future_trials:
            seconds += STARTING_SECONDS + training_seconds(costs, costs.probed_rates, work, {}, scenario)
        seconds *= scenario.timing_error
        return min(seconds, scenario.limit_share * limit) if limit else seconds

    allocation = costs.allocation
    is_on_cpu = not allocation.gpus and bool(work.stages or work.n_future_trials)
    memory = peak_bytes(costs.largest_workload(), allocation.slots) if is_on_cpu else None
    return Estimate(total(LIKELY), (total(SHORTEST), total(LONGEST)), memory)


def training_seconds(
    costs: CostModel,
    rates: Mapping[str, Rate],
    work: RemainingWork,
    epoch_fractions: Mapping[str, float],
    scenario: Scenario,
) -> float:
    """Return the seconds until the remaining stages have trained, with their work spread over all workers.

    The estimate is longer if stages must wait for the intermediate stages that they start from.

    `epoch_fractions` holds the completed fraction of each running stage's epoch, by stage key. Future trials are
    assumed to have typical hyperparameters, and to be spread evenly over the configurations.
    """
    plan = costs.plan
    slots = costs.allocation.slots

    def duration(planned: PlannedStage, pruned_share: float = 0) -> float:
        settings = planned.stage.settings
        outcome = work.outcomes.get(planned.stage.key, Outcome())
        expected = max(scenario.best_epoch + settings.patience, len(outcome.epochs) + 1)
        epochs = min(expected, max(settings.max_epochs, 1))  # a zero-shot stage scores the validation set once
        epochs -= pruned_share * max(epochs - WARMUP_EPOCHS, 0)
        fraction = epoch_fractions.get(planned.stage.key, 0)
        epochs -= _epochs_done(planned, outcome, fraction)
        return costs.seconds(planned, rates[planned.config.encoder], 0 if outcome.done else max(epochs, 0))

    jobs = [(planned, duration(planned), 1.0) for planned in work.stages]  # a stage, its seconds, and how often it runs
    if n_future := work.n_future_trials:
        uses_median_rule = plan.study.search.prune and not plan.corpus.folds  # few trials in folds are pruned
        n_prunable = max(costs.n_trials - max(STARTUP_TRIALS, len(plan.configs)), 0) if uses_median_rule else 0
        pruned_share = scenario.pruned_share * min(n_prunable / n_future, 1)
        for config in plan.configs:
            for planned in plan.target_stages(config, plan.space.typical, seed=0):
                jobs.append((planned, duration(planned, pruned_share), n_future / len(plan.configs)))
    chain_seconds: dict[str | None, float] = {}  # by the key of the chain's last stage
    shared_seconds: dict[str | None, float] = defaultdict(float)  # by the key of the stage that the work waits for
    for planned, seconds, count in jobs:
        chain_seconds[planned.stage.key] = chain_seconds.get(planned.stage.parent, 0) + seconds
        shared_seconds[planned.stage.parent] += seconds * count * costs.allocation.workers(planned) / slots
    after_waiting = [chain_seconds.get(parent, 0) + seconds for parent, seconds in shared_seconds.items()]
    return max([sum(shared_seconds.values()), *chain_seconds.values(), *after_waiting])


def _epochs_done(planned: PlannedStage, outcome: Outcome, fraction: float) -> float:
    """Return a running stage's progress in epochs. `fraction` is that of its current epoch or fold."""
    stage = planned.stage
    if stage.folds:
        return (len(outcome.folds) + fraction) / stage.n_folds * stage.settings.max_epochs
    return len(outcome.epochs) + fraction


class ProgressTracker:
    """Builds the state that the progress display shows, including the time left."""

    def __init__(self, schedule: Schedule, costs: CostModel) -> None:
        self._schedule = schedule
        self._costs = costs
        self._first_seen: dict[str, tuple[float, float]] = {}  # stage key -> a time, and its epochs done at that time
        self._heartbeat_rates: dict[str, Rate] = {}

    def state(self, epoch_fractions: Mapping[str, float]) -> ProgressState:
        """Return the study's state, given the completed fraction of each running stage's epoch, by stage key."""
        schedule = self._schedule
        trials = schedule.trials.by_id.values()
        open_trials = schedule.trials.open
        prefixes = schedule.graph.untrained(*(trial.config for trial in open_trials))
        n_future = schedule.trials.source.left
        work = remaining_work(schedule.plan, prefixes, schedule.graph.prefixes.values(), open_trials, n_future)
        running = []
        for planned in work.stages:
            key = planned.stage.key
            if key in epoch_fractions and key in schedule.in_flight and (record := schedule.record_of(key)):
                outcome = record.outcome_of(key)
                part = f"fold {len(outcome.folds) + 1}" if planned.stage.folds else f"epoch {len(outcome.epochs) + 1}"
                running.append((record.title_of(key), part, epoch_fractions[key]))
                if 0 < epoch_fractions[key] < 1:
                    self._measure_rate(planned, _epochs_done(planned, outcome, epoch_fractions[key]))
        searched = [trial for trial in trials if not trial.is_zero_shot]
        n_trained = sum(prefix.status == "finished" for prefix in schedule.graph.prefixes.values())
        finished = [trial for trial in trials if trial.status == "finished"]
        return ProgressState(
            stages=(n_trained, n_trained + len(prefixes)),
            trials=(sum(trial.status != "running" for trial in searched), schedule.n_trials),
            endings=Counter(trial.status for trial in trials if trial.status != "running"),
            best=max(finished, key=lambda trial: trial.outcome.best.score, default=None),
            running=running,
            seconds_left=self._seconds_left(work, epoch_fractions, searched),
        )

    def _measure_rate(self, planned: PlannedStage, epochs_done: float) -> None:
        """Derive an encoder's seconds per token from a running stage, for an estimate before any epoch has ended."""
        now = time.monotonic()
        since, epochs_then = self._first_seen.setdefault(planned.stage.key, (now, epochs_done))
        if epochs_done > epochs_then:
            unit = Rate.from_scoring(1)
            epoch = self._costs.seconds(planned, unit, 1) - self._costs.seconds(planned, unit, 0)
            seconds_per_token = (now - since) / ((epochs_done - epochs_then) * epoch)
            self._heartbeat_rates[planned.config.encoder] = Rate.from_scoring(seconds_per_token)

    def _seconds_left(
        self, work: RemainingWork, epoch_fractions: Mapping[str, float], searched: Sequence[Trial]
    ) -> float | None:
        encoders = self._costs.plan.encoders
        rates = self._heartbeat_rates | self._costs.rates(self._schedule.trials.by_id.values())
        if not rates:
            return None
        # An encoder that has not run yet is assumed to take the same time per parameter as the others.
        per_parameter = fmean(rate.scoring / encoders[name].parameters for name, rate in rates.items())
        assumed = {name: Rate.from_scoring(per_parameter * encoder.parameters) for name, encoder in encoders.items()}
        best_epochs = [trial.outcome.best_index + 1 for trial in searched if trial.status == "finished"]
        scenario = LIKELY._replace(best_epoch=fmean(best_epochs)) if best_epochs else LIKELY
        seconds = training_seconds(self._costs, assumed | rates, work, epoch_fractions, scenario)
        if self._schedule.budget is not None:
            seconds = min(seconds, max(self._schedule.budget.seconds_left, 0))
        return seconds + CLOSING_SECONDS
