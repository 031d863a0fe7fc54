"""Estimates how long the rest of a study takes: before a run for `check`, and during a run for the progress display."""

import heapq
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import cycle, islice, product
from statistics import fmean
from typing import NamedTuple

from nlichain.search.study.records import Trial
from nlichain.search.tuning.cost import TRAINING_COST, CostModel, Rate
from nlichain.search.tuning.plan import Plan, PlannedStage
from nlichain.search.tuning.progress import ProgressState
from nlichain.search.tuning.pruning import STARTUP_TRIALS, WARMUP_EPOCHS
from nlichain.search.tuning.schedule import Schedule
from nlichain.trainables.stage import Outcome

STARTING_SECONDS = 10  # to start Ray, its workers and MLflow
CLOSING_SECONDS = 4  # to stop Ray, select an ensemble, and write the report
MAX_SIMULATED_TRIALS = 200  # any further trials are assumed to take the average time of these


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


class RemainingWork(NamedTuple):
    """The stages that a study still has to run."""

    stages: Sequence[PlannedStage]  # untrained prefixes in chain order, then the unfinished stages of existing trials
    epochs_done: Mapping[str, float]  # by stage key, for those stages that have started
    n_existing_trials: int  # fine-tuning trials, in any state
    n_future_trials: int  # that the sampler has not created yet


def completed_epochs(planned: PlannedStage, outcome: Outcome) -> int:
    """Return how many epochs of a stage need no more training. That is all of them, if it has stopped early."""
    return max(planned.stage.settings.max_epochs, 1) if outcome.done else len(outcome.epochs)


def estimate_run(costs: CostModel, work: RemainingWork, preparation_seconds: float) -> Estimate:
    """Estimate the duration of `nlichain run` from the probed rates.

    `preparation_seconds` is the time that it takes to read the data and load the encoders.
    """
    limit = costs.plan.study.time_limit

    def total(scenario: Scenario) -> float:
        seconds = preparation_seconds + CLOSING_SECONDS
        if work.stages or work.n_future_trials:
            seconds += STARTING_SECONDS + training_seconds(costs, costs.probed_rates, work, scenario)
        seconds *= scenario.timing_error
        return min(seconds, scenario.limit_share * limit) if limit else seconds

    return Estimate(total(LIKELY), (total(SHORTEST), total(LONGEST)))


def training_seconds(costs: CostModel, rates: Mapping[str, Rate], work: RemainingWork, scenario: Scenario) -> float:
    """Return the wall-clock time of the remaining stages, by simulating their assignment to workers."""
    plan = costs.plan

    def duration(planned: PlannedStage, pruned_share: float = 0) -> float:
        settings = planned.stage.settings
        done = work.epochs_done.get(planned.stage.key, 0)
        expected = max(scenario.best_epoch + settings.patience, int(done) + 1)
        epochs = min(expected, max(settings.max_epochs, 1))  # a zero-shot stage scores the validation set once
        epochs -= pruned_share * max(epochs - WARMUP_EPOCHS, 0)
        return costs.seconds(planned, rates[planned.config.encoder], max(epochs - done, 0))

    jobs = [(planned, duration(planned)) for planned in work.stages]
    future = _typical_trials(plan, work.n_existing_trials, min(work.n_future_trials, MAX_SIMULATED_TRIALS))
    uses_median_rule = plan.study.search.prune and not plan.corpus.folds  # few trials in folds are pruned
    future_seconds = 0.0
    for number, stages in enumerate(future, work.n_existing_trials):
        may_be_pruned = uses_median_rule and number >= max(STARTUP_TRIALS, len(plan.configs))
        for planned in stages:
            seconds = duration(planned, scenario.pruned_share if may_be_pruned else 0)
            jobs.append((planned, seconds))
            future_seconds += seconds
    unsimulated_seconds = future_seconds * (work.n_future_trials - len(future)) / max(len(future), 1)
    return _makespan(costs, jobs) + unsimulated_seconds / costs.allocation.concurrent_trial_stages


def _typical_trials(plan: Plan, first: int, count: int) -> list[tuple[PlannedStage, ...]]:
    """Return the stages of `count` future trials, spread evenly over the configurations and the searched epochs."""
    space = plan.space
    params = [space.typical]
    if "max_epochs" in space.dimensions:
        params = [space.typical | {"max_epochs": epochs} for epochs in space.spread("max_epochs")]
    combinations = islice(cycle(product(params, plan.configs)), first, first + count)
    return [plan.target_stages(config, values, seed=0) for values, config in combinations]


def _makespan(costs: CostModel, jobs: Sequence[tuple[PlannedStage, float]]) -> float:
    """Return when the last stage ends, if each starts as soon as its parent has ended and enough workers are free."""
    free_at = [0.0] * costs.allocation.slots  # a heap of the times at which each worker becomes free
    ends: dict[str | None, float] = {}

    def run(planned: PlannedStage, seconds: float) -> None:
        workers = [heapq.heappop(free_at) for _ in range(costs.allocation.workers(planned))]
        ends[planned.stage.key] = max(*workers, ends.get(planned.stage.parent, 0)) + seconds
        for _ in workers:
            heapq.heappush(free_at, ends[planned.stage.key])

    prefixes = [job for job in jobs if job[0].is_prefix]
    for job in sorted(prefixes, key=lambda job: len(job[0].config.chain)):
        run(*job)
    trial_stages = [job for job in jobs if not job[0].is_prefix]
    for job in sorted(trial_stages, key=lambda job: ends.get(job[0].stage.parent, 0)):
        run(*job)
    return max(free_at)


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
        trials = list(schedule.trials.by_id.values())
        open_trials = schedule.trials.open
        prefixes = schedule.graph.untrained(*(trial.config for trial in open_trials))
        stages = [*prefixes, *(planned for trial in open_trials for planned in schedule.trials.pending(trial))]
        epochs_done: dict[str, float] = {}
        running = []
        for planned in stages:
            key = planned.stage.key
            record = schedule.record_of(key)
            if record is None or record.status != "running":
                continue
            outcome = record.outcome_of(key)
            epochs_done[key] = completed_epochs(planned, outcome) + epoch_fractions.get(key, 0)
            if key in epoch_fractions and key in schedule.in_flight:
                running.append((record.title_of(key), len(outcome.epochs) + 1, epoch_fractions[key]))
                if 0 < epoch_fractions[key] < 1:
                    self._measure_rate(planned, epochs_done[key])
        searched = [trial for trial in trials if not trial.is_zero_shot]
        work = RemainingWork(stages, epochs_done, len(searched), schedule.trials.source.left)
        n_trained = sum(prefix.status == "finished" for prefix in schedule.graph.prefixes.values())
        finished = [trial for trial in trials if trial.status == "finished"]
        return ProgressState(
            stages=(n_trained, n_trained + len(prefixes)),
            trials=(sum(trial.status != "running" for trial in searched), schedule.n_trials),
            endings=Counter(trial.status for trial in trials if trial.status != "running"),
            best=max(finished, key=lambda trial: trial.outcome.best.score, default=None),
            running=running,
            seconds_left=self._seconds_left(work, searched),
        )

    def _measure_rate(self, planned: PlannedStage, epochs_done: float) -> None:
        """Derive a rate from a stage's progress, so that the display has an estimate before any trial ends an epoch."""
        now = time.monotonic()
        since, epochs_then = self._first_seen.setdefault(planned.stage.key, (now, epochs_done))
        if epochs_done > epochs_then:
            size = self._costs.size(planned)
            scored_tokens = (epochs_done - epochs_then) * (TRAINING_COST * size.train_tokens + size.validation_tokens)
            seconds = (now - since) * self._costs.speed_up(planned)
            self._heartbeat_rates[planned.config.encoder] = Rate.from_scoring(seconds / scored_tokens)

    def _seconds_left(self, work: RemainingWork, searched: Sequence[Trial]) -> float | None:
        encoders = self._costs.plan.encoders
        rates = self._heartbeat_rates | self._costs.rates(searched)
        if not rates:
            return None
        # An encoder that has not run yet is assumed to take the same time per parameter as the others.
        per_parameter = fmean(rate.scoring / encoders[name].parameters for name, rate in rates.items())
        assumed = {name: Rate.from_scoring(per_parameter * encoder.parameters) for name, encoder in encoders.items()}
        best_epochs = [trial.outcome.best_index + 1 for trial in searched if trial.status == "finished"]
        scenario = LIKELY._replace(best_epoch=fmean(best_epochs)) if best_epochs else LIKELY
        seconds = training_seconds(self._costs, assumed | rates, work, scenario)
        if self._schedule.budget is not None:
            seconds = min(seconds, max(self._schedule.budget.seconds_left, 0))
        return seconds + CLOSING_SECONDS
