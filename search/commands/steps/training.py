"""Takes a session from its study file to trained stages: encoders, resources, tokens, Ray."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain

from nlichain.search.commands.steps.session import Session
from nlichain.search.study.data.grouping import patient_warnings
from nlichain.search.study.directory import SHARED_MARK, Location
from nlichain.search.study.identity import different_study
from nlichain.search.study.records import PrefixRecord, Trial
from nlichain.search.tuning.artifacts import ArtifactCache, left_out_warnings, none_available
from nlichain.search.tuning.budget import TimeBudget
from nlichain.search.tuning.forecast import Forecast
from nlichain.search.tuning.lifecycle import TrialSource
from nlichain.search.tuning.plan import Plan
from nlichain.search.tuning.recovery import write_predictions
from nlichain.search.tuning.schedule import ResourceAllocation, Schedule
from nlichain.search.tuning.seen import seen_warnings
from nlichain.search.tuning.workload import Workload
from nlichain.trainables.common.store import FORMAT, Damaged, Store
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.stage import encoder_entry


class StageRunner:
    """Ray and torch are imported only once there is something to train."""

    plan: Plan  # from `begin` on

    def __init__(
        self, session: Session, cache: Location | None, address: str | None, stack: ExitStack, ends: float = math.inf
    ) -> None:
        """`ends` is when the whole command should be over, on the monotonic clock."""
        self._session, self._address, self._stack, self._ends = session, address, stack, ends
        self._cache = session.directory.store if cache is None else Store(cache)
        self._allocation: ResourceAllocation | None = None
        self._run_stages: Callable[..., None] | None = None  # while Ray is up
        self._ray_stack = ExitStack()
        self.artifacts = ArtifactCache(session.file)

    def begin(self, will_train: bool) -> None:
        """Refuse all that can be refused, and only then write the study down."""
        session, directory = self._session, self._session.directory
        if shared := self._cache.url != directory.store.url:
            self._cache.require_writable("--cache")
        if will_train:
            self._allocate()  # before any encoder downloads
            self.artifacts.on_found = self._start_ray
        encoders = self.artifacts.encoders(session.manifest.encoders, self._ends)
        self.artifacts.on_found = lambda: None
        if not encoders:
            raise none_available(self.artifacts.left_out)
        if self.artifacts.left_out:
            session.leave_out(self.artifacts.left_out)
        self.plan = Plan(session.file.study, session.corpus, encoders)
        if changes := self.plan.changes_under(session.trials):
            raise different_study(directory, ", ".join(changes))
        check = self.artifacts.with_cuts(session.check_data(), self.plan, directory)
        if shared and self._cache.read(SHARED_MARK) is None:
            self._cache.write_json(SHARED_MARK, {"format": FORMAT})
        planned = self.plan.all_prefixes()
        for prefix in directory.prefixes():
            if prefix.status != "finished" and prefix.key not in planned:
                directory.remove(prefix)
        warnings = seen_warnings(self.plan.study, {name: each.trained_on for name, each in encoders.items()})
        session.manifest = session.manifest.replace(
            encoders=session.manifest.encoders | encoders,
            cache=self._cache.url if shared else None,
            warnings=(
                *warnings,
                *patient_warnings(self.plan.study.target),
                *session.corpus.warnings,
                *left_out_warnings(self.artifacts.left_out),
            ),
        )
        session.begin(check)

    def _allocate(self) -> ResourceAllocation:
        if self._allocation is None:
            from nlichain.search.execution.ray import cluster

            session = self._session
            stores = [session.directory.store, self._cache]
            allocated = cluster.allocated(session.file.study, self._address, stores, session.progress.say)
            self._allocation = self._stack.enter_context(allocated)
        return self._allocation

    def _start_ray(self) -> Callable[..., None]:
        """As early as may be: it starts while the driver prepares."""
        if self._run_stages is None:
            self._run_stages = self._stack.enter_context(self._ray_stack).enter_context(self._ray())
        return self._run_stages

    def run(self, source: TrialSource, trials: Sequence[Trial], sizes: Sequence[int | None] = (None,)) -> list[Trial]:
        """Run these trials' open stages, and the source's new trials. Returns them all."""
        session, directory, plan = self._session, self._session.directory, self.plan

        def on_change(item: Trial | PrefixRecord) -> None:
            if isinstance(item, Trial) and item.status == "finished" and item.size is None:
                write_predictions(plan, directory, item)
            session.mirror.changed(item)
            session.progress.changed(item)

        def restore_encoder(key: str) -> None:
            encoder = next(encoder for encoder in plan.encoders.values() if encoder.key == key)
            self.artifacts.store_weights(encoder, directory, self._cache)
            self.artifacts.new_loader()

        schedule = Schedule(plan, directory, self._cache, source, trials, on_change, restore_encoder)
        for config in dict.fromkeys(trial.config for trial in trials):
            schedule.graph.untrained(config)  # makes a lost record of a prefix again
        if schedule.trials_to_run:
            self._train(schedule, sizes)
        schedule.trials.tidy()
        return sorted(schedule.trials.by_id.values(), key=lambda trial: trial.order)

    def _train(self, schedule: Schedule, sizes: Sequence[int | None]) -> None:
        plan, directory, progress = self.plan, self._session.directory, self._session.progress
        allocation, run_stages = self._allocate(), self._start_ray()
        for encoder in reversed(plan.encoders.values()):  # the last one may still be in memory
            if not self._cache.has(encoder_entry(encoder.key, "weights")):
                self.artifacts.store_weights(encoder, directory, self._cache)
        self.artifacts.store_tokenizers(plan.encoders.values(), directory)
        targets = (plan.targets(config, plan.space.typical, 0, size) for config in plan.configs for size in sizes)
        untouched = (plan.nodes(trial) for trial in schedule.trials.open if trial.is_zero_shot)
        arrays = self.artifacts.arrays(plan, chain(plan.all_prefixes().values(), *targets, *untouched))
        self.artifacts.new_loader()
        for line in plan.describe_encoders(allocation.gpus > 0):
            progress.say(line)
        searched = schedule.trials_to_run - sum(trial.is_zero_shot for trial in schedule.trials.open)
        each = f" in {folds} folds each" if (folds := plan.study.target.folds) and None in sizes else ""
        if timed := self._ends < math.inf:
            schedule.budget = self._budget(allocation)
        progress.say(f"{'As time allows, up to ' * timed}{searched} trials to run{each}, {allocation.describe()}")
        forecast = Forecast(schedule, Workload(plan, allocation, partial(self.artifacts.tokens, plan), sizes))
        progress.start()
        try:
            with self._ray_stack:
                run_stages(schedule, allocation, arrays, lambda shares: progress.show(forecast.state(shares)))
        finally:
            self._run_stages = None
            progress.show(None)
        if not timed:
            return
        if schedule.trials_to_run:
            progress.say("The time limit leaves no room for more trials. With a longer one, the same command goes on.")
        else:
            progress.say("All of search.trials ran within the time limit. Raise that key to use more of it.")

    def _budget(self, allocation: ResourceAllocation) -> TimeBudget:
        """This CPU can be timed beforehand. A GPU's speed is known only from its first trial."""
        from nlichain.trainables.training.speed import seconds_per_token

        plan, guesses = self.plan, {}
        for name, encoder in plan.encoders.items() if not allocation.gpus else ():
            with suppress(Damaged):  # its first stage has it stored again
                files = self._cache.load(encoder_entry(encoder.key, "weights"))
                sample = self.artifacts.tokens(plan, name, plan.corpus.dev)
                guesses[name] = seconds_per_token(files, plan.corpus.labels, sample, allocation.cpus)

        def tokens(name: str, pairs: PairSet) -> int:
            return int(self.artifacts.tokens(plan, name, pairs).lengths.sum())

        slots = allocation.slots // allocation.trial_workers
        return TimeBudget(plan, self._ends, tokens, guesses, slots, allocation.shared_cores > 0)

    @contextmanager
    def _ray(self) -> Iterator[Callable[..., None]]:
        from nlichain.search.execution.ray import cluster

        with cluster.running(self._allocate()):
            from nlichain.search.execution.ray import tune

            yield tune.run_stages


def why_none_finished(trials: list[Trial]) -> str:
    if any(trial.status == "running" for trial in trials):
        return "No trial finished within the time limit. Raise it, or run the same command again to go on."
    causes = [f"  {count} × {reason}" for reason, count in Counter(trial.reason for trial in trials).most_common(10)]
    return "\n".join(["Every trial failed:", *causes, "Mend the cause and run again. The same --out will do."])
