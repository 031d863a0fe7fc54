"""Takes a session from its study file to trained stages: encoders, resources, tokens, Ray."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property

from nlichain.search.commands.session import Location, Session
from nlichain.search.data.check import save_check
from nlichain.search.storage.directory import SHARED_MARK, Prefix, Trial
from nlichain.search.storage.predictions import write_predictions
from nlichain.search.tuning.artifacts import ArtifactCache
from nlichain.search.tuning.plan import Plan
from nlichain.search.tuning.progress import Forecast
from nlichain.search.tuning.schedule import ResourceAllocation, Schedule, TrialSource
from nlichain.trainables.common.errors import InputError, StoreError
from nlichain.trainables.common.store import FORMAT, Store
from nlichain.trainables.stage import Outcome, is_trained


class StageRunner:
    """Ray and torch are imported only once there is something to train."""

    def __init__(self, session: Session, cache: Location | None, address: str | None, stack: ExitStack) -> None:
        self.session, self._address, self._stack = session, address, stack
        self.cache = session.directory.store if cache is None else Store(cache)
        self._artifacts, self._joined = ArtifactCache(session.file, session.directory, self.cache), False
        try:
            if self.cache.url != session.directory.store.url:
                self.cache.write_json(SHARED_MARK, {"format": FORMAT})
        except StoreError as error:
            raise InputError(f"{error}. Choose another --cache.") from None
        if not session.manifest.encoders:
            self.allocation  # noqa: B018 (a new study's resources are refused before its encoders download)
        encoders = self._artifacts.encoders(session.manifest.encoders)
        self.plan = Plan(session.file.study, session.corpus, encoders)
        self._check = session.begin(encoders=session.manifest.encoders | encoders)

    @cached_property
    def allocation(self) -> ResourceAllocation:
        from nlichain.search.execution import cluster

        self._joined = self._stack.enter_context(cluster.joined(self._address))
        machines = cluster.cluster_machines() if self._joined else cluster.this_machine()
        study = self.session.file.study
        allocation = cluster.allocate(study, machines)
        if self._joined:
            self.session.progress.say("Checking that the cluster's workers can see the store")
            cluster.require_shared(
                [self.session.directory.store, self.cache], allocation, study.resources.capacity_timeout
            )
        return allocation

    def reopened(self, trial: Trial) -> Trial:
        """A trial to run again. If its stage is whole, that only adds test predictions."""
        whole = is_trained(self.session.directory.store, trial.stage)
        protected = trial.protected or trial.status == "finished"
        trial = trial.replace(status="running", reason=None, retry=False, protected=protected)
        trial = trial if whole else trial.replace(outcome=Outcome())
        self.session.directory.save(trial)
        for split in () if whole else ("dev", "test"):
            self.session.directory.store.remove(f"predictions/{split}/{trial.id}.csv")
        return trial

    def run(self, source: TrialSource, trials: Sequence[Trial], sizes: Sequence[int | None] = (None,)) -> list[Trial]:
        """Run these trials' open stages, and the source's new trials. Returns them all."""
        session, plan = self.session, self.plan

        def changed(item: Trial | Prefix) -> None:
            if isinstance(item, Trial) and item.status == "finished" and item.size is None:
                write_predictions(session.directory, session.corpus, item, schedule.node(item))
            session.mirror.changed(item)
            session.progress.changed(item)

        schedule = Schedule(plan, session.directory, self.cache, source, trials, changed)
        if schedule.has_work:
            allocation, by_key = self.allocation, {encoder.key: encoder for encoder in plan.encoders.values()}
            for encoder in plan.encoders.values():
                self._artifacts.ensure(encoder)
            schedule.restore_encoder = lambda key: self._artifacts.restore(by_key[key])
            targets = [plan.target(config, 1, 1, 0, size) for config in plan.configs for size in sizes]
            object_refs = self._artifacts.object_refs(plan, [*plan.all_prefixes().values(), *targets])
            self._announce(allocation, len(schedule.open_trials) + source.left)
            forecast = Forecast(schedule)
            try:
                with self._ray() as run_stages:
                    run_stages(
                        schedule, allocation, object_refs, lambda done: session.progress.show(forecast.state(done))
                    )
            finally:
                session.progress.show(None)
            if schedule.has_work:
                session.progress.say("search.time_limit is up. Run the same command again to go on.")
        schedule.tidy()
        return list(schedule.trials.values())

    def _announce(self, allocation: ResourceAllocation, trials: int) -> None:
        check, progress = (
            self._check.model_copy(update={"cuts": self._artifacts.cuts(self.plan)}),
            self.session.progress,
        )
        save_check(self.session.directory, check)
        for warning in check.warnings():
            progress.warn(warning)
        for line in self.plan.describe_encoders():
            progress.say(line)
        progress.say(f"{trials} trials to run, {allocation.describe()}")

    @contextmanager
    def _ray(self) -> Iterator[Callable[..., None]]:
        from nlichain.search.execution import cluster
        from nlichain.search.execution import tune as searcher

        with ExitStack() as stack:
            if not self._joined:
                stack.enter_context(cluster.local_ray(*cluster.this_machine()))
            yield searcher.run_stages


def why_none_finished(trials: list[Trial]) -> str:
    if any(trial.status == "running" for trial in trials):
        return "No trial finished within search.time_limit. Raise it, or run the same command again to go on."
    causes = Counter(trial.reason for trial in trials)
    return "Every trial failed:\n" + "\n".join(f"  {count} × {reason}" for reason, count in causes.most_common(10))
