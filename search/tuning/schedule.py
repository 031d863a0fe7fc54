"""Which stage runs next, and what each piece of news means for the record. Knows neither Ray nor Optuna."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from nlichain.search.config.schema import chain_name
from nlichain.search.storage.directory import Prefix, StudyDirectory, Trial
from nlichain.search.tuning.plan import ChainConfig, Node, Plan
from nlichain.trainables.common.errors import RunError, StoreError
from nlichain.trainables.common.store import Store
from nlichain.trainables.stage import Failure, Job, Outcome, forget, is_trained, load_outcome, stage_entry

MOST_LOSSES = {"lost": 3, "preempted": 20, "damaged": 3}  # in a row, with no epoch finished between them


class TrialSource(Protocol):
    @property
    def left(self) -> int: ...
    @property
    def urgent(self) -> bool: ...
    def ask(self, dead: Sequence[ChainConfig] = ()) -> Trial: ...
    def tell(self, trial: Trial) -> None: ...
    def should_prune(self, trial: Trial) -> bool: ...


@dataclass(frozen=True)
class ResourceAllocation:
    """What one worker gets, how many a stage has, and how many the cluster can hold."""

    cpus: float
    gpus: float
    trial_workers: int
    prefix_workers: int
    slots: int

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
        trials: Sequence[Trial],
        changed: Callable[[Trial | Prefix], None],
    ) -> None:
        self.plan, self.directory, self.cache, self.source, self._changed = plan, directory, cache, source, changed
        self.trials = {trial.stage: trial for trial in trials}
        self.prefixes = {prefix.stage: prefix for prefix in directory.prefixes()}
        self.in_flight: dict[str, Job] = {}  # offered to Tune, by stage key
        self.started: set[str] = set()
        self.restore_encoder: Callable[[str], None] = lambda _: None
        self._nodes: dict[str, Node] = {}
        self._ready: dict[str, bool] = {}
        self._losses: Counter[tuple[str, str]] = Counter()
        self._abandoned: list[str] = []
        self._dead = {key for key, prefix in self.prefixes.items() if prefix.status == "failed" and not prefix.retry}

    def node(self, trial: Trial) -> Node:
        if trial.id not in self._nodes:
            self._nodes[trial.id] = self.plan.target(
                trial.config, trial.learning_rate, trial.batch_size, trial.seed, trial.size
            )
        return self._nodes[trial.id]

    @property
    def open_trials(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.status == "running"]

    @property
    def has_work(self) -> bool:
        return bool(self.open_trials) or self.source.left > 0

    def save(self, item: Trial | Prefix) -> None:
        self.directory.save(item)
        if isinstance(item, Trial):
            self.trials[item.stage] = item
            self.source.tell(item)
        else:
            self.prefixes[item.stage] = item
        self._changed(item)

    def is_ready(self, node: Node) -> bool:
        key = node.stage.key
        if key not in self._ready:
            self._ready[key] = is_trained(self.cache, key)
            known = self.prefixes.get(key)
            if self._ready[key] and (known is None or known.status != "finished"):
                # A prefix that is recorded as running was trained here, by a driver that died before it heard so.
                times = known.times_trained + (known.status == "running") if known else 0
                self.save(
                    _prefix(node).replace(status="finished", outcome=load_outcome(self.cache, key), times_trained=times)
                )
        return self._ready[key]

    def untrained(self, config: ChainConfig) -> Sequence[Node]:
        """The prefixes that must still train before a trial of this cell can."""
        nodes = self.plan.prefixes(config)
        ready = [at for at, node in enumerate(nodes) if self.is_ready(node)]
        return nodes[ready[-1] + 1 :] if ready else nodes

    def next_job(self, allocation: ResourceAllocation) -> Job | None:
        """An untrained prefix whose parent is ready; else a parked trial whose prefix is; else a fresh trial."""
        self._sweep()
        if sum(job.workers for job in self.in_flight.values()) >= allocation.slots:
            return None
        while self.source.urgent:
            self._ask()
        while (node := self._next_node()) is None:
            parked = len(self.open_trials) - len(self.in_flight.keys() & self.trials.keys())
            if self.source.left == 0 or parked >= len(self.plan.configs) + 2 * allocation.slots:
                return None
            self._ask()
        key, is_trial = node.stage.key, node.stage.key in self.trials
        workers = allocation.trial_workers if is_trial else allocation.prefix_workers
        # Narrow stages would take every bundle as it comes free, and a wide one would starve.
        waiting = [job.workers for other, job in self.in_flight.items() if other not in self.started]
        if sum(job.workers for job in self.in_flight.values()) + workers > allocation.slots or workers < max(
            waiting, default=0
        ):
            return None
        if not is_trial:
            self.save(self.prefixes.get(key, _prefix(node)).replace(status="running", reason=None, retry=False))
        store, tokenizer = (
            self.directory.store if is_trial else self.cache,
            self.plan.encoders[node.config.encoder].tokenizer,
        )
        test = {"test": node.test.text_digest} if node.test else {}
        self.in_flight[key] = Job(
            node.stage, store.url, self.cache.url, tokenizer, test, allocation.cpus, allocation.gpus, workers
        )
        return self.in_flight[key]

    def _ask(self) -> None:
        dead = [
            config for config in self.plan.configs if any(n.stage.key in self._dead for n in self.plan.prefixes(config))
        ]
        trial = self.source.ask(dead)
        stage = self.node(trial).stage
        self.save(trial.replace(stage=stage.key, parent=stage.parent))

    def _next_node(self) -> Node | None:
        chains, ready = [], []
        for trial in self.open_trials:
            if trial.stage in self.in_flight:
                continue
            needed = self.untrained(trial.config)
            if not needed or (trial.outcome.done and is_trained(self.directory.store, trial.stage)):
                ready.append(self.node(trial))
            elif failed := next((self.prefixes[n.stage.key] for n in needed if n.stage.key in self._dead), None):
                reason = f"its intermediate stage {chain_name(failed.chain)} failed: {failed.reason}"
                self.save(trial.replace(status="failed", reason=reason, retry=failed.retry))
            elif needed[0].stage.key not in self.in_flight:
                chains.append(needed)
        if chains:  # the longest way to go starts first
            return max(chains, key=lambda nodes: sum(len(node.train) for node in nodes))[0]
        return ready[0] if ready else None

    def on_result(self, key: str, result: Outcome | Failure) -> bool:
        """Record an epoch or a failure. Returns whether the stage goes on."""
        item = self.trials.get(key) or self.prefixes[key]
        if isinstance(result, Failure):
            self._release(key)
            self._fail(item, result)
            return False
        for kind in MOST_LOSSES:
            del self._losses[key, kind]
        item = item.replace(outcome=result)
        if result.done:
            if isinstance(item, Prefix):
                self._ready[key], item = True, item.replace(times_trained=item.times_trained + 1)
            item = item.replace(status="finished")
        elif isinstance(item, Trial):
            self.source.tell(item)
            if self.source.should_prune(item):
                item = item.replace(status="pruned")
                self._abandoned.append(key)
        if item.status != "running":
            self._release(key)
        self.save(item)
        return item.status == "running"

    def _release(self, key: str) -> None:
        del self.in_flight[key]
        self.started.discard(key)

    def _fail(self, item: Trial | Prefix, failure: Failure) -> None:
        if failure.kind == "store":
            raise StoreError(failure.reason)
        if failure.kind in MOST_LOSSES:  # no result: the stage stays open, and Optuna hears nothing
            if failure.kind == "damaged":
                self._repair(failure.entry or "")
            self._losses[item.stage, failure.kind] += 1
            if self._losses[item.stage, failure.kind] < MOST_LOSSES[failure.kind]:
                self._changed(item.replace(reason=f"interrupted, and will go on: {failure.reason}"))
                return
            if failure.kind == "damaged":
                raise RunError(f"{failure.reason} each time. Check the store's disk, and that every node can see it.")
            failure = Failure("lost", f"{failure.reason}, {MOST_LOSSES[failure.kind]} times in a row")
        if isinstance(item, Prefix):
            self._dead.add(item.stage)
        elif failure.kind in ("diverged", "memory"):
            self._abandoned.append(item.stage)
        self.save(
            item.replace(status="failed", reason=failure.reason, retry=failure.kind not in ("diverged", "memory"))
        )

    def _repair(self, entry: str) -> None:
        kind, key, _ = entry.split("/")
        store = self.directory.store if key in self.trials else self.cache
        if key in self.in_flight or store.intact(entry):  # another stage reported it first
            return
        if kind == "encoders":
            self.restore_encoder(key)
        else:
            forget(store, key)
            self._ready[key] = False

    def _sweep(self) -> None:
        """Drop abandoned snapshots. The newest wait a turn, since their worker may still be writing one."""
        while len(self._abandoned) > 1:
            self.directory.store.remove(stage_entry(self._abandoned.pop(0), "snapshots"))

    def tidy(self) -> None:
        """Once no worker is left: drop every snapshot that nothing will resume from."""
        stages = set(self.directory.store.names("stages"))
        for trial in self.trials.values():
            if trial.status in ("pruned", "failed") and not trial.retry and trial.stage in stages:
                self.directory.store.remove(f"stages/{trial.stage}")


def _prefix(node: Node) -> Prefix:
    settings = node.stage.settings
    return Prefix(
        **node.config._asdict(),
        learning_rate=settings.learning_rate,
        batch_size=settings.batch_size,
        seed=settings.seed,
        stage=node.stage.key,
        parent=node.stage.parent,
    )
