"""Trains the stages of a study: allocates resources, stores the encoders, tokenises the data, and runs Ray Tune."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from nlichain.search.commands.steps.preparation import prepare
from nlichain.search.commands.steps.session import Session
from nlichain.search.commands.steps.timing import cost_model, probe_rates
from nlichain.search.study.directory import SHARED_MARK, Location, StudyDirectory
from nlichain.search.study.records import PrefixRecord, Trial
from nlichain.search.study.remembered import stage_cache
from nlichain.search.tuning.allocation import ResourceAllocation
from nlichain.search.tuning.artifacts import ArtifactCache
from nlichain.search.tuning.budget import TimeBudget
from nlichain.search.tuning.estimate import ProgressTracker
from nlichain.search.tuning.lifecycle import TrialSource
from nlichain.search.tuning.plan import Plan
from nlichain.search.tuning.recovery import write_predictions
from nlichain.search.tuning.schedule import Schedule
from nlichain.trainables.common.store import FORMAT, Store
from nlichain.trainables.stage import encoder_entry, is_trained


class StageRunner:
    """Prepares a study with `begin`, and then trains its stages with `run`.

    Ray and torch are imported only when there is something to load or to train.

    Args:
        session: The opened study.
        cache: Where encoders and intermediate stages are stored, or None for the study folder.
        address: The address of a Ray cluster, or None for this machine.
        stack: Closes the connection to the cluster when the command ends.
        ends: The `time.monotonic()` at which the whole command must end.
    """

    plan: Plan  # set by `begin`

    def __init__(
        self, session: Session, cache: Location | None, address: str | None, stack: ExitStack, ends: float = math.inf
    ) -> None:
        self._session = session
        self._given_cache = None if cache is None else Store(cache).url
        cache = stage_cache(cache, session.progress.say)
        self._cache = session.directory.store if cache is None else Store(cache)
        self._address = address
        self._stack = stack
        self._deadline = ends
        self._allocation: ResourceAllocation | None = None
        self.artifacts = ArtifactCache(session.file)

    def begin(self, will_train: bool) -> None:
        """Validate the study and build its plan, and only then write the study's manifest and labels to its folder.

        With `will_train`, the resources are validated too, before any encoder is downloaded.
        """
        session = self._session
        directory = session.directory
        has_separate_cache = self._cache.url != directory.store.url
        if has_separate_cache:
            self._cache.require_writable("--cache")
            StudyDirectory(self._cache.url).remove_abandoned_drafts()
        if will_train:
            self._allocate()
        if not session.trials:  # a prefix that must be trained again gets the key of today's dev split
            inherited = tuple(prefix for prefix in session.manifest.inherited if is_trained(self._cache, prefix[1]))
            session.manifest = session.manifest.replace(inherited=inherited)
        self.plan, check, warnings = prepare(
            self.artifacts,
            session.corpus,
            directory,
            session.manifest,
            session.trials,
            session.check_data,
            deadline=self._deadline,
        )
        if self.artifacts.skipped:
            session.leave_out(self.artifacts.skipped)
        if has_separate_cache and self._cache.read(SHARED_MARK) is None:
            self._cache.write_json(SHARED_MARK, {"format": FORMAT})
        planned_keys = self.plan.all_prefixes().keys()
        for prefix in directory.prefixes():
            if prefix.status != "finished" and prefix.key not in planned_keys:
                directory.remove(prefix)
        session.manifest = session.manifest.replace(
            encoders=session.manifest.encoders | self.plan.encoders,
            cache=None if self._given_cache == directory.store.url else self._given_cache,
            warnings=warnings,
        )
        session.begin(check)

    def run(self, source: TrialSource, trials: Sequence[Trial], sizes: Sequence[int | None] = (None,)) -> list[Trial]:
        """Finish the unfinished `trials`, run the new trials from `source`, and return all trials in order.

        `sizes` are the training-set sizes of a learning curve. None stands for the study's normal training set.
        """
        session = self._session
        directory = session.directory

        def on_change(record: Trial | PrefixRecord) -> None:
            if isinstance(record, Trial) and record.status == "finished" and record.kind != "curve":
                write_predictions(self.plan, directory, record)
            session.mirror.changed(record)
            session.progress.changed(record)

        def restore_encoder(key: str) -> None:
            encoder = next(encoder for encoder in self.plan.encoders.values() if encoder.key == key)
            self.artifacts.store_weights(encoder, directory, self._cache)

        schedule = Schedule(self.plan, directory, self._cache, source, trials, on_change, restore_encoder)
        schedule.graph.untrained(*(trial.config for trial in trials))  # rewrites any missing record of a cached prefix
        if schedule.trials_to_run:
            self._train(schedule, sizes)
        schedule.trials.restore_unreplaced()
        schedule.trials.prune_untrained()
        schedule.trials.remove_abandoned_stages()
        return sorted(schedule.trials.by_id.values(), key=lambda trial: trial.order)

    def _train(self, schedule: Schedule, sizes: Sequence[int | None]) -> None:
        progress = self._session.progress
        with self._ray() as run_stages:  # Ray starts its worker processes while the driver prepares their inputs
            arrays = self._prepare_inputs(schedule, sizes)
            costs = cost_model(self.plan, self._allocate(), schedule.n_trials, self.artifacts, schedule.trials.open)
            allocation = costs.allocation
            for line in self.plan.describe_encoders(allocation.gpus > 0):
                progress.say(line)
            if self._deadline < math.inf:
                schedule.budget = TimeBudget(costs, self._deadline)
                if not allocation.gpus:  # the driver must not occupy a GPU, so a GPU's rate comes from its first trial
                    probe_rates(costs, self.artifacts, self.plan.encoders.keys(), self._cache)
            progress.say(self._describe_trials(schedule, allocation, is_curve=None not in sizes))
            tracker = ProgressTracker(schedule, costs)
            progress.start()
            try:
                run_stages(schedule, allocation, arrays, lambda fractions: progress.show(tracker.state(fractions)))
            finally:
                progress.show(None)
        if cut := [trial.id for trial in schedule.trials.by_id.values() if trial.is_cut]:
            progress.say(f"The time limit shortened {', '.join(cut)}. A run with more time trains such trials in full.")
        elif schedule.budget and schedule.trials_to_run:
            progress.say("No further trial fits in the time limit. Run the same command again to continue the search.")
        elif schedule.budget:
            progress.say("All trials ended within the time limit. Raise `search.trials` to use more of the time.")

    def _prepare_inputs(self, schedule: Schedule, sizes: Sequence[int | None]) -> dict[tuple[object, ...], Any]:
        """Store the encoders' weights and tokenizers, and return the tokens and labels that workers will request."""
        plan = self.plan
        directory = self._session.directory
        for encoder in reversed(plan.encoders.values()):  # the last encoder's weights may still be in memory
            if not self._cache.has(encoder_entry(encoder.key, "weights")):
                self.artifacts.store_weights(encoder, directory, self._cache)
        self.artifacts.store_tokenizers(plan.encoders.values(), directory)
        self.artifacts.release_weights()
        stages = list(plan.all_prefixes().values())
        for config in plan.configs:
            for size in sizes:  # all trials of a configuration use the same data, whatever their hyperparameters
                stages += plan.target_stages(config, plan.space.typical, seed=0, size=size)
        stages += [plan.stages_of(trial)[0] for trial in schedule.trials.open if trial.is_zero_shot]
        return self.artifacts.worker_arrays(plan, stages)

    def _describe_trials(self, schedule: Schedule, allocation: ResourceAllocation, is_curve: bool) -> str:
        n_trials = schedule.trials_to_run - sum(trial.is_zero_shot for trial in schedule.trials.open)
        trials = "1 trial" if n_trials == 1 else f"{n_trials} trials"
        if self.plan.study.target.folds and not is_curve:
            trials += f" of {self.plan.study.target.folds} folds{'' if n_trials == 1 else ' each'}"
        if schedule.budget:
            trials = f"as many of {trials} as fit in the time limit"
        return f"Running {trials}, {allocation.describe()}"

    def _allocate(self) -> ResourceAllocation:
        if self._allocation is None:
            from nlichain.search.execution.ray import cluster

            session = self._session
            stores = [session.directory.store, self._cache]
            allocated = cluster.allocated(session.file.study, self._address, stores, session.progress.say)
            self._allocation = self._stack.enter_context(allocated)
        return self._allocation

    @contextmanager
    def _ray(self) -> Iterator[Callable[..., None]]:
        """Keep Ray running for the length of the block, and yield the function that runs a schedule on it."""
        from nlichain.search.execution.ray import cluster

        with cluster.running(self._allocate()):
            from nlichain.search.execution.ray import tune

            yield tune.run_stages


def why_none_finished(trials: list[Trial]) -> str:
    """Return the error message for a run in which none of `trials` finished, with the most common causes."""
    if any(trial.status == "running" for trial in trials):
        return "No trial finished within the time limit. Raise the limit, or run the same command again to continue."
    causes = [f"  {count} × {reason}" for reason, count in Counter(trial.reason for trial in trials).most_common(10)]
    return "\n".join(["Every trial failed:", *causes, "Fix this and run the same command again."])
