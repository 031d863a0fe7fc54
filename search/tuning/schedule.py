"""Which stage runs next, and where each result goes. Knows neither Ray nor Optuna."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass

from nlichain.search.config.schema import chain_name
from nlichain.search.config.space import Configuration
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.records import PrefixRecord, Trial
from nlichain.search.tuning.budget import TimeBudget
from nlichain.search.tuning.graph import StageGraph
from nlichain.search.tuning.lifecycle import Trials, TrialSource
from nlichain.search.tuning.plan import Plan, PlannedStage
from nlichain.search.tuning.retries import MOST_LOSSES, Retries
from nlichain.trainables.common.errors import RunError, StoreError
from nlichain.trainables.common.store import Store
from nlichain.trainables.stage import Failure, Job, Outcome, forget, is_trained

THREADS_PAY_FROM = 10_000_000  # parameters


@dataclass(frozen=True)
class ResourceAllocation:
    """What one worker gets, how many a stage has, and how many the cluster can hold."""

    cpus: float
    gpus: float
    trial_workers: int
    prefix_workers: int
    slots: int
    shared_cores: int = 0  # of this machine, where running stages may divide all of them

    def cores_each(self, workers: int) -> float:
        """While this many workers have a stage."""
        return max(self.cpus, self.shared_cores // max(workers, 1))

    def describe(self) -> str:
        workers = f"{self.trial_workers} workers with " if self.trial_workers > 1 else ""
        each = f"{workers}{self.cpus:g} CPU and {self.gpus:g} GPU"
        return f"up to {self.slots // self.trial_workers} at a time, each on {each}"


class Schedule:
    def __init__(
        self,
        plan: Plan,
        directory: StudyDirectory,
        cache: Store,
        source: TrialSource,
        recorded: Sequence[Trial],
        on_change: Callable[[Trial | PrefixRecord], None],
        restore_encoder: Callable[[str], None],
    ) -> None:
        self.plan, self._store, self._on_change = plan, directory.store, on_change
        self.graph = StageGraph(plan, directory, cache, on_change)
        self.trials = Trials(plan, directory, source, recorded, on_change)
        self.in_flight: dict[str, Job] = {}  # offered to Tune, by stage key
        self.started: set[str] = set()
        self._retries, self._restore_encoder = Retries(), restore_encoder
        self.budget: TimeBudget | None = None

    @property
    def out_of_time(self) -> bool:
        return self.budget is not None and self.budget.is_up(self.trials.by_id.values())

    @property
    def trials_to_run(self) -> int:
        return len(self.trials.open) + self.trials.source.left

    def next_job(self, allocation: ResourceAllocation) -> Job | None:
        """An untrained prefix whose parent is ready; else a parked trial whose prefix is; else a fresh trial."""
        self.trials.sweep()
        free, blocked = allocation.slots - sum(job.workers for job in self.in_flight.values()), self.graph.blocked()
        if free <= 0:
            return None
        self._close_hopeless(blocked)
        # Against the clock, a trial is asked for only when it can start: only then is it known whether it fits.
        while self.budget is None and self.trials.source.urgent(blocked) and self._ask(blocked):
            pass
        while (node := self._next_node()) is None:
            if len(self._parked()) >= len(self.plan.configs) + 2 * allocation.slots or not self._ask(blocked):
                return None
        key, is_trial = node.stage.key, self.trials.owner(node.stage.key) is not None
        workers = allocation.trial_workers if is_trial else allocation.prefix_workers
        # Narrow stages would take every bundle as it comes free, and a wide one would starve.
        widest = max((job.workers for other, job in self.in_flight.items() if other not in self.started), default=0)
        if not widest <= workers <= free:
            return None
        if not is_trial:
            self.graph.start(node)
        self.in_flight[key] = Job(
            node.stage,
            store=(self._store if is_trial else self.graph.cache).url,
            cache=self.graph.cache.url,
            tokenizer=self.plan.encoders[node.config.encoder].tokenizer,
            predict={name: pairs.text_digest for name, pairs in node.predict.items()},
            cpus=allocation.cpus,
            gpus=allocation.gpus,
            workers=workers,
            threads=max(1, int(allocation.cpus)),
            step=self.plan.step(node.config.encoder, allocation.gpus > 0),
        )
        return self.in_flight[key]

    def on_result(self, key: str, result: Outcome | Failure) -> bool:
        """Record an epoch or a failure. Returns whether the stage goes on."""
        item = self.trials.owner(key) or self.graph.prefixes.get(key)
        if item is None or item.status != "running":  # its trial ended with another of its stages
            self._release(key)
            return False
        if isinstance(result, Failure):
            self._release(key)
            self._on_failure(key, item, result)
            return False
        self._retries.on_epoch(key, len(result.epochs))
        goes_on = (self.trials if isinstance(item, Trial) else self.graph).on_epoch(key, result)
        if not goes_on:
            self._release(key)
        return goes_on

    def _parked(self) -> list[Trial]:
        return [trial for trial in self.trials.open if self.in_flight.keys().isdisjoint(trial.keys)]

    def _ask(self, blocked: Set[Configuration]) -> bool:
        """Record one more trial, if the source has one now."""
        budget, known = self.budget, self.trials.by_id.values()
        within = budget.allows(known, self.graph.untrained) if budget else self.plan.configs
        if trial := self.trials.source.ask(blocked, within):
            self.trials.add(budget.fitted(trial, self.graph.untrained(trial.config), known) if budget else trial)
        self._close_hopeless(blocked)
        return trial is not None

    def _needs_prefix(self, trial: Trial) -> bool:
        return not (trial.outcome.done and all(is_trained(self._store, key) for key in trial.keys))

    def _close_hopeless(self, blocked: Set[Configuration]) -> None:
        """Withdraw or fail the parked trials that a failure elsewhere has doomed."""
        for trial in self._parked():
            if (not trial.outcome.epochs or trial.config in blocked) and self.trials.withdraw(trial, blocked):
                continue
            if (prefix := self.graph.failed_prefix(trial.config)) and self._needs_prefix(trial):
                reason = f"its intermediate stage {chain_name(prefix.chain)} failed: {prefix.reason}"
                self.trials.fail(trial, reason, prefix.retry)

    def _next_node(self) -> PlannedStage | None:
        chains, ready = [], list[PlannedStage]()
        for trial in self.trials.open:
            if not (nodes := [node for node in self.trials.pending(trial) if node.stage.key not in self.in_flight]):
                continue
            needed = self.graph.untrained(trial.config)
            if not needed or not self._needs_prefix(trial):
                ready += nodes
            elif needed[0].stage.key not in self.in_flight and not self.graph.failed_prefix(trial.config):
                chains.append(needed)
        if chains:  # the longest way to go starts first
            return max(chains, key=lambda nodes: sum(len(node.train) for node in nodes))[0]
        return ready[0] if ready else None

    def _release(self, key: str) -> None:
        del self.in_flight[key]
        self.started.discard(key)

    def _on_failure(self, key: str, item: Trial | PrefixRecord, failure: Failure) -> None:
        reason, retry = failure.reason, failure.kind not in ("diverged", "memory")
        if failure.kind == "store":
            raise StoreError(reason)
        if failure.entry is not None:
            self._repair(failure.entry)
        if failure.kind in MOST_LOSSES:
            if self._retries.again(key, failure.kind):  # no result: the stage stays open, and the sampler hears nothing
                self._on_change(item.replace(reason=f"interrupted, and will go on: {reason}"))
                return
            if failure.kind == "damaged":
                raise RunError(f"{reason} each time. Check the store's disk, and that every node can see it.")
            reason += f", {MOST_LOSSES[failure.kind]} times in a row"
        if failure.kind == "diverged":
            reason += "; lower " + (
                "the learning rate" if isinstance(item, Trial) else "training.intermediate.learning_rate"
            )
        if isinstance(item, PrefixRecord):
            self.graph.fail(key, reason, retry)
        elif self.trials.withdraw(item, self.graph.blocked()):
            self._on_change(item.replace(reason=f"withdrawn, after failing as others did: {reason}"))
        else:
            self.trials.fail(item, reason, retry)

    def _repair(self, entry: str) -> None:
        kind, key, _ = entry.split("/")
        is_trial = self.trials.owner(key) is not None
        if key in self.in_flight or (self._store if is_trial else self.graph.cache).intact(entry):
            return  # another stage reported it first
        if kind == "encoders":
            self._restore_encoder(key)
        elif is_trial:
            forget(self._store, key)
        else:
            self.graph.forget(key)
