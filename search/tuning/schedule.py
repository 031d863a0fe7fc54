"""Decides which stage runs next, and records each result. Neither Ray nor Optuna is imported here."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence, Set

from nlichain.search.config.schema import chain_name
from nlichain.search.config.space import Configuration
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.records import PrefixRecord, Trial
from nlichain.search.tuning.allocation import ResourceAllocation
from nlichain.search.tuning.budget import TimeBudget
from nlichain.search.tuning.graph import StageGraph
from nlichain.search.tuning.lifecycle import Trials, TrialSource
from nlichain.search.tuning.plan import Plan, PlannedStage
from nlichain.trainables.common.errors import RunError, StoreError
from nlichain.trainables.common.store import Store
from nlichain.trainables.stage import Failure, Job, Outcome, forget, is_trained

# How often a stage is tried without a new epoch in between, for each kind of failure that its settings did not cause.
MAX_ATTEMPTS = {"lost": 3, "busy": 3, "preempted": 20, "damaged": 3}


class Schedule:
    """Hands out jobs through `next_job`, and takes their results through `on_result`.

    Args:
        plan: The study's plan.
        directory: The study folder, which holds the records and the trials' stages.
        cache: The store that holds the encoders and the intermediate stages.
        source: Creates new trials.
        recorded: The trials that already exist. The unfinished ones are resumed.
        on_change: Called with the record of a trial or an intermediate stage after each change.
        restore_encoder: Called with an encoder's key to store its weights again, if a worker finds them damaged.

    Attributes:
        in_flight: The jobs that were handed out and have not ended, by stage key.
        started: The keys of those jobs that have their workers. Whoever runs the jobs adds them.
        budget: The time limit, if there is one.
        n_trials: The number of existing and future trials, without the zero-shot ones.
    """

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
        self.plan = plan
        self.graph = StageGraph(plan, directory, cache, on_change)
        self.trials = Trials(plan, directory, source, recorded, on_change)
        self.in_flight: dict[str, Job] = {}
        self.started: set[str] = set()
        self.budget: TimeBudget | None = None
        self.n_trials = sum(not trial.is_zero_shot for trial in recorded) + source.left
        self._store = directory.store
        self._on_change = on_change
        self._restore_encoder = restore_encoder
        self._failures: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by stage key, then by kind of failure
        self._highest_epoch: Counter[str] = Counter()  # by stage key
        self._busy_slots = 0  # those that lacked memory, and are left empty until a stage ends

    @property
    def out_of_time(self) -> bool:
        """Whether the time limit has passed and the study has a model, so that running stages should be stopped."""
        return self.budget is not None and self.budget.should_stop(self.trials.by_id.values())

    @property
    def trials_to_run(self) -> int:
        ended_short = sum(trial.status != "running" for trial in self.trials.cut_earlier)
        return len(self.trials.open) + ended_short + self.trials.source.left

    def record_of(self, key: str) -> Trial | PrefixRecord | None:
        """Return the record of the trial or the intermediate stage that has this stage key, if there is one."""
        return self.trials.owner(key) or self.graph.prefixes.get(key)

    def next_job(self, allocation: ResourceAllocation) -> Job | None:
        """Return the next job to run, or None if nothing can start now.

        An intermediate stage whose parent is trained comes first, then a waiting trial whose intermediate stages are
        trained, then a trial that an earlier time limit shortened, and then a new trial.
        """
        self.trials.remove_abandoned_checkpoints()
        free_slots = allocation.slots - self._busy_slots - sum(job.workers for job in self.in_flight.values())
        if free_slots <= 0:
            return None
        blocked = self.graph.blocked()
        self._fail_blocked_trials()
        # Under a time limit, a trial is created only when it can start, because only then is it known whether it fits.
        while self.budget is None and (self.trials.cut_earlier or self.trials.source.should_ask_now(blocked)):
            if not self._create_trial(blocked):
                break
        max_waiting = len(self.plan.configs) + 2 * allocation.slots
        while (planned := self._next_stage()) is None:
            if len(self._waiting_trials()) >= max_waiting or not self._create_trial(blocked):
                return None
        workers = allocation.workers(planned)
        # A job that needs several workers would never get them, if smaller jobs took each slot as it became free.
        queued_workers = [job.workers for key, job in self.in_flight.items() if key not in self.started]
        if not max(queued_workers, default=0) <= workers <= free_slots:
            return None
        if planned.is_prefix:
            self.graph.start(planned)
        job = Job(
            planned.stage,
            store=(self.graph.cache if planned.is_prefix else self._store).url,
            cache=self.graph.cache.url,
            tokenizer=self.plan.encoders[planned.config.encoder].tokenizer,
            predict={split: pairs.text_digest for split, pairs in planned.predict.items()},
            cpus=allocation.cpus,
            gpus=allocation.gpus,
            workers=workers,
            threads=allocation.threads(self.plan, planned, self.n_trials),
            step=self.plan.step(planned.config.encoder, allocation.gpus > 0),
        )
        self.in_flight[planned.stage.key] = job
        return job

    def on_result(self, key: str, result: Outcome | Failure) -> bool:
        """Record an epoch or a failure of the stage with this key, and return whether it should continue training.

        Raises:
            StoreError: If the worker could not read or write the store.
            RunError: If the stage has repeatedly found a stored file damaged.
        """
        record = self.record_of(key)
        if record is None or record.status != "running":  # its trial was pruned, or another of its folds failed
            self._release(key)
            return False
        if isinstance(result, Failure) and result.kind == "busy" and len(self.in_flight) > 1:
            # A full GPU fails a stage at once, so its slot would fail every waiting trial while the other slots train.
            self._release(key, self._busy_slots + self.in_flight[key].workers)
            self._on_change(record.replace(reason=f"will resume when another stage ends: {result.reason}"))
            return False
        if isinstance(result, Failure):
            self._release(key)
            self._on_failure(key, record, result)
            return False
        # An epoch is reported before it is saved, so a stage that dies while saving reports the same epoch every time.
        if result.epochs_trained > self._highest_epoch[key]:
            self._highest_epoch[key] = result.epochs_trained
            self._failures.pop(key, None)
        tracker = self.trials if isinstance(record, Trial) else self.graph
        should_continue = tracker.on_epoch(key, result)
        if not should_continue:
            self._release(key)
        return should_continue

    def _waiting_trials(self) -> list[Trial]:
        return [trial for trial in self.trials.open if self.in_flight.keys().isdisjoint(trial.keys)]

    def _create_trial(self, blocked: Set[Configuration]) -> bool:
        """Lengthen a shortened trial, or else record a new one from the source. Return whether there was any."""
        trials = self.trials.by_id.values()
        for cut in self.trials.cut_earlier:
            if self.in_flight.keys().isdisjoint(cut.keys) and (
                self.budget is None or self.budget.fits_in_full(cut, self.graph.untrained(cut.config), trials)
            ):
                self.trials.lengthen(cut)
                self._fail_blocked_trials()
                return True
        candidates = self.budget.configs_that_fit(trials, self.graph.untrained) if self.budget else self.plan.configs
        trial = self.trials.source.ask(blocked, candidates)
        if trial is None:
            return False
        if self.budget:
            trial = self.budget.shorten_to_fit(trial, self.graph.untrained(trial.config), trials)
        self.trials.add(trial)
        self._fail_blocked_trials()
        return True

    def _needs_prefix(self, trial: Trial) -> bool:
        """Return whether a trial needs its intermediate stages. It does not if its own weights are already stored."""
        return not (trial.outcome.done and all(is_trained(self._store, key) for key in trial.keys))

    def _fail_blocked_trials(self) -> None:
        """Mark as failed every waiting trial that needs an intermediate stage that has failed."""
        for trial in self._waiting_trials():
            prefix = self.graph.failed_prefix(trial.config)
            if prefix and self._needs_prefix(trial):
                reason = f"its intermediate stage {chain_name(prefix.chain)} failed: {prefix.reason}"
                self.trials.fail(trial, reason, prefix.retry)

    def _next_stage(self) -> PlannedStage | None:
        """Return a stage that an existing trial needs and that can start now, or None."""
        untrained_chains = []
        ready: list[PlannedStage] = []
        for trial in self.trials.open:
            stages = [planned for planned in self.trials.pending(trial) if planned.stage.key not in self.in_flight]
            if not stages:
                continue
            prefixes = self.graph.untrained(trial.config)
            if not prefixes or not self._needs_prefix(trial):
                ready += stages
            elif prefixes[0].stage.key not in self.in_flight and not self.graph.failed_prefix(trial.config):
                untrained_chains.append(prefixes)
        if untrained_chains:  # the chain with the most training pairs left starts first, so that it does not end last
            return max(untrained_chains, key=lambda chain: sum(len(prefix.train) for prefix in chain))[0]
        return ready[0] if ready else None

    def _release(self, key: str, busy_slots: int = 0) -> None:
        self._busy_slots = busy_slots
        del self.in_flight[key]
        self.started.discard(key)

    def _on_failure(self, key: str, record: Trial | PrefixRecord, failure: Failure) -> None:
        reason = failure.reason
        if failure.kind == "store":
            raise StoreError(reason)
        if failure.entry is not None:
            self._repair(failure.entry)
        if failure.kind in MAX_ATTEMPTS:
            self._failures[key][failure.kind] += 1
            if self._failures[key][failure.kind] < MAX_ATTEMPTS[failure.kind]:
                # The stage stays open, and the sampler is not told.
                self._on_change(record.replace(reason=f"was interrupted and will resume: {reason}"))
                return
            if failure.kind == "damaged":
                raise RunError(
                    f"{reason} each time it was written again. Check the disk that holds the store, and that every "
                    "node can read it."
                )
            cause, separator, remedy = reason.partition("; ")
            reason = f"{cause}, {MAX_ATTEMPTS[failure.kind]} times in a row{separator}{remedy}"
        if failure.kind == "diverged":
            setting = "the learning rate" if isinstance(record, Trial) else "training.intermediate.learning_rate"
            reason += f"; lower {setting}"
        retry = failure.kind not in ("diverged", "memory")  # the same hyperparameters would fail in the same way
        if isinstance(record, Trial):
            self.trials.fail(record, reason, retry)
        else:
            self.graph.fail(key, reason, retry)

    def _repair(self, entry: str) -> None:
        """Store a damaged encoder again from its source, or remove a damaged stage so that it is trained again.

        `entry` is the damaged item's name in the store, such as `stages/KEY/weights`.
        """
        folder, key, _ = entry.split("/")
        is_trial = self.trials.owner(key) is not None
        store = self._store if is_trial else self.graph.cache
        if key in self.in_flight or store.intact(entry):
            return  # another stage reported the damage first
        if folder == "encoders":
            self._restore_encoder(key)
        elif is_trial:
            forget(store, key)
        else:
            self.graph.discard(key)
