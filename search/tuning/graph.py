"""Tracks which intermediate stages (prefixes) are trained, which have failed, and which a chain still needs."""

from collections.abc import Callable

from nlichain.search.config.space import Configuration
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.records import PrefixRecord, StageRecord
from nlichain.search.tuning.plan import Plan, PlannedStage
from nlichain.trainables.common.store import Store
from nlichain.trainables.stage import Outcome, forget, is_trained, load_outcome


class StageGraph:
    """The state of a study's intermediate stages. Every change is saved, and then passed to `on_change`."""

    def __init__(
        self, plan: Plan, directory: StudyDirectory, cache: Store, on_change: Callable[[PrefixRecord], None]
    ) -> None:
        self._plan = plan
        self._directory = directory
        self._on_change = on_change
        self.cache = cache
        self.prefixes = {prefix.key: prefix for prefix in directory.prefixes()}
        self._trained: dict[str, bool] = {}
        self._failed = {key for key, prefix in self.prefixes.items() if prefix.status == "failed" and not prefix.retry}

    def untrained(self, *configs: Configuration) -> list[PlannedStage]:
        """Return the intermediate stages that must be trained before trials of these configurations can start.

        A stage that is found in the cache gets a record in the study folder, if it has none.
        """
        return self._plan.untrained_prefixes(configs, self._is_trained)

    def failed_prefix(self, config: Configuration) -> PrefixRecord | None:
        """Return the failed intermediate stage that this configuration needs, or None if there is none."""
        if not self._failed:  # `untrained` would record the cached stages of configurations that have no trial yet
            return None
        needed = (planned.stage.key for planned in self.untrained(config))
        return next((self.prefixes[key] for key in needed if key in self._failed), None)

    def blocked(self) -> set[Configuration]:
        """Return the configurations that cannot train, because one of their intermediate stages has failed."""
        return set(filter(self.failed_prefix, self._plan.configs))

    def start(self, planned: PlannedStage) -> None:
        prefix = self.prefixes.get(planned.stage.key) or self._new_record(planned)
        self._save(prefix.replace(status="running", reason=None, retry=False))

    def on_epoch(self, key: str, outcome: Outcome) -> bool:
        """Record an epoch of the stage with this key, and return whether the stage should continue training."""
        prefix = self.prefixes[key].with_outcome(key, outcome)
        if outcome.done:
            self._trained[key] = True
            prefix = prefix.replace(status="finished", times_trained=prefix.times_trained + 1)
        self._save(prefix)
        return not outcome.done

    def fail(self, key: str, reason: str, retry: bool) -> None:
        """Record that a stage has failed. With `retry`, the next run of the study tries it again."""
        self._failed.add(key)
        self._save(self.prefixes[key].replace(status="failed", reason=reason, retry=retry))

    def discard(self, key: str) -> None:
        """Remove a damaged intermediate stage from the cache, so that it is trained again."""
        forget(self.cache, key)
        self._trained[key] = False

    def _is_trained(self, planned: PlannedStage) -> bool:
        key = planned.stage.key
        if key not in self._trained:
            self._trained[key] = is_trained(self.cache, key)
            stored = self.prefixes.get(key)
            if self._trained[key] and (stored is None or stored.status != "finished"):
                times_trained = stored.times_trained if stored else 0
                if stored and stored.status == "running":  # an earlier run trained it, and died before recording that
                    times_trained += 1
                prefix = self._new_record(planned).with_outcome(key, load_outcome(self.cache, key))
                self._save(prefix.replace(status="finished", times_trained=times_trained))
        return self._trained[key]

    def _new_record(self, planned: PlannedStage) -> PrefixRecord:
        stage = planned.stage
        return PrefixRecord(
            **planned.config._asdict(),
            params={name: getattr(stage.settings, name) for name in self._plan.space.dimensions},
            seed=stage.settings.seed,
            stages=(StageRecord(key=stage.key),),
            parent=stage.parent,
        )

    def _save(self, prefix: PrefixRecord) -> None:
        self._directory.save(prefix)
        self.prefixes[prefix.key] = prefix
        self._on_change(prefix)
