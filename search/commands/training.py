"""Takes a session from its study file to trained stages: encoders, resources, tokens, Ray."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property

from nlichain.search.commands.session import Location, Session
from nlichain.search.data.check import save_check
from nlichain.search.storage.directory import SHARED_MARK, Prefix, Trial
from nlichain.search.storage.predictions import write_predictions
from nlichain.search.tuning.artifacts import Supplies
from nlichain.search.tuning.plan import Plan
from nlichain.search.tuning.progress import Forecast
from nlichain.search.tuning.schedule import Schedule, Shares, TrialSource
from nlichain.trainables.common.errors import InputError, StoreError
from nlichain.trainables.common.store import FORMAT, Store
from nlichain.trainables.stage import Outcome, is_trained


class Training:
    """Ray and torch are imported only once there is something to train."""

    def __init__(self, session: Session, cache: Location | None, address: str | None, stack: ExitStack) -> None:
        self.session, self._address, self._stack = session, address, stack
        self.cache = session.record.store if cache is None else Store(cache)
        self._supplies, self._joined = Supplies(session.file, session.record, self.cache), False
        try:
            if self.cache.url != session.record.store.url:
                self.cache.write_json(SHARED_MARK, {"format": FORMAT})
        except StoreError as error:
            raise InputError(f"{error}. Choose another --cache.") from None
        if not session.manifest.encoders:
            self.shares  # noqa: B018 (a new study's resources are refused before its encoders download)
        encoders = self._supplies.encoders(session.manifest.encoders)
        self.plan = Plan(session.file.study, session.corpus, encoders)
        self._check = session.begin(encoders=session.manifest.encoders | encoders)

    @cached_property
    def shares(self) -> Shares:
        from nlichain.search.execution import cluster

        self._joined = self._stack.enter_context(cluster.joined(self._address))
        machines = cluster.cluster_machines() if self._joined else cluster.this_machine()
        study = self.session.file.study
        shares = cluster.share_out(study, machines)
        if self._joined:
            self.session.progress.say("Checking that the cluster's workers can see the store")
            cluster.require_shared([self.session.record.store, self.cache], shares, study.resources.capacity_timeout)
        return shares

    def reopened(self, trial: Trial) -> Trial:
        """A trial to run again. If its stage is whole, that only adds test predictions."""
        whole = is_trained(self.session.record.store, trial.stage)
        protected = trial.protected or trial.status == "finished"
        trial = trial.but(status="running", reason=None, retry=False, protected=protected)
        trial = trial if whole else trial.but(outcome=Outcome())
        self.session.record.save(trial)
        for split in () if whole else ("dev", "test"):
            self.session.record.store.remove(f"predictions/{split}/{trial.id}.csv")
        return trial

    def run(self, source: TrialSource, trials: Sequence[Trial], sizes: Sequence[int | None] = (None,)) -> list[Trial]:
        """Run these trials' open stages, and the source's new trials. Returns them all."""
        session, plan = self.session, self.plan

        def changed(item: Trial | Prefix) -> None:
            if isinstance(item, Trial) and item.status == "finished" and item.size is None:
                write_predictions(session.record, session.corpus, item, schedule.node(item))
            session.mirror.changed(item)
            session.progress.changed(item)

        schedule = Schedule(plan, session.record, self.cache, source, trials, changed)
        if schedule.has_work:
            shares, by_key = self.shares, {encoder.key: encoder for encoder in plan.encoders.values()}
            for encoder in plan.encoders.values():
                self._supplies.ensure(encoder)
            schedule.restore_encoder = lambda key: self._supplies.restore(by_key[key])
            targets = [plan.target(cell, 1, 1, 0, size) for cell in plan.cells for size in sizes]
            shelf = self._supplies.shelf(plan, [*plan.all_prefixes().values(), *targets])
            self._announce(shares, len(schedule.open_trials) + source.left)
            forecast = Forecast(schedule)
            try:
                with self._ray() as run_stages:
                    run_stages(schedule, shares, shelf, lambda done: session.progress.show(forecast.standing(done)))
            finally:
                session.progress.show(None)
            if schedule.has_work:
                session.progress.say("search.time_limit is up. Run the same command again to go on.")
        schedule.tidy()
        return list(schedule.trials.values())

    def _announce(self, shares: Shares, trials: int) -> None:
        check, progress = self._check.model_copy(update={"cuts": self._supplies.cuts(self.plan)}), self.session.progress
        save_check(self.session.record, check)
        for warning in check.warnings():
            progress.warn(warning)
        for line in self.plan.describe_encoders():
            progress.say(line)
        progress.say(f"{trials} trials to run, {shares.describe()}")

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
