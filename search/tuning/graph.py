"""The graph of intermediate stages: which are trained, which have failed, and which a chain still waits for."""

from collections.abc import Callable, Sequence

from nlichain.search.config.space import Configuration
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.records import PrefixRecord, StageRecord
from nlichain.search.tuning.plan import Plan, PlannedStage
from nlichain.trainables.common.store import Store
from nlichain.trainables.stage import Outcome, forget, is_trained, load_outcome


class StageGraph:
    def __init__(
        self, plan: Plan, directory: StudyDirectory, cache: Store, on_change: Callable[[PrefixRecord], None]
    ) -> None:
        self._plan, self._directory, self.cache, self._on_change = plan, directory, cache, on_change
        self.prefixes = {prefix.key: prefix for prefix in directory.prefixes()}
        self._ready: dict[str, bool] = {}
        self._failed = {key for key, prefix in self.prefixes.items() if prefix.status == "failed" and not prefix.retry}

    def untrained(self, config: Configuration) -> Sequence[PlannedStage]:
        """The prefixes that must still train before this chain's trials can. Those in the cache get a record."""
        return self._plan.untrained(config, self._is_ready)

    def failed_prefix(self, config: Configuration) -> PrefixRecord | None:
        needed = (node.stage.key for node in self.untrained(config)) if self._failed else ()
        return next((self.prefixes[key] for key in needed if key in self._failed), None)

    def blocked(self) -> set[Configuration]:
        """The chains that can have no trial, because a prefix of theirs has failed."""
        return set(filter(self.failed_prefix, self._plan.configs))

    def start(self, node: PlannedStage) -> None:
        prefix = self.prefixes.get(node.stage.key) or self._record(node)
        self._save(prefix.replace(status="running", reason=None, retry=False))

    def on_epoch(self, key: str, outcome: Outcome) -> bool:
        """Returns whether the stage goes on."""
        prefix = self.prefixes[key].with_outcome(key, outcome)
        if outcome.done:
            self._ready[key] = True
            prefix = prefix.replace(status="finished", times_trained=prefix.times_trained + 1)
        self._save(prefix)
        return not outcome.done

    def fail(self, key: str, reason: str, retry: bool) -> None:
        self._failed.add(key)
        self._save(self.prefixes[key].replace(status="failed", reason=reason, retry=retry))

    def forget(self, key: str) -> None:
        """A damaged prefix, which is then trained again."""
        forget(self.cache, key)
        self._ready[key] = False

    def _is_ready(self, node: PlannedStage) -> bool:
        key = node.stage.key
        if key not in self._ready:
            self._ready[key], known = is_trained(self.cache, key), self.prefixes.get(key)
            if self._ready[key] and (known is None or known.status != "finished"):
                # A prefix that is recorded as running was trained here, by a driver that died before it heard so.
                times = known.times_trained + (known.status == "running") if known else 0
                prefix = self._record(node).with_outcome(key, load_outcome(self.cache, key))
                self._save(prefix.replace(status="finished", times_trained=times))
        return self._ready[key]

    def _record(self, node: PlannedStage) -> PrefixRecord:
        stage = node.stage
        return PrefixRecord(
            **node.config._asdict(),
            params={name: getattr(stage.settings, name) for name in self._plan.space.dimensions},
            seed=stage.settings.seed,
            stages=(StageRecord(key=stage.key),),
            parent=stage.parent,
        )

    def _save(self, prefix: PrefixRecord) -> None:
        self._directory.save(prefix)
        self.prefixes[prefix.key] = prefix
        self._on_change(prefix)
