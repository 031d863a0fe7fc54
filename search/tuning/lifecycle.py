"""The life of a trial: asked for, then finished, pruned, failed or withdrawn. Each step is recorded first."""

from collections.abc import Callable, Sequence, Set
from typing import Protocol

from nlichain.search.config.space import Configuration
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.predictions import remove_predictions
from nlichain.search.study.records import Trial
from nlichain.search.tuning.plan import Plan, PlannedStage
from nlichain.trainables.stage import Outcome, stage_entry


class TrialSource(Protocol):
    """Where trials come from. `blocked` chains have a failed prefix; `within` are those in time, best first."""

    @property
    def left(self) -> int: ...
    def urgent(self, blocked: Set[Configuration]) -> bool: ...
    def ask(self, blocked: Set[Configuration], within: Sequence[Configuration]) -> Trial | None: ...
    def tell(self, trial: Trial) -> None: ...
    def should_prune(self, trial: Trial) -> bool: ...
    def withdraws(self, trial: Trial, blocked: Set[Configuration]) -> bool: ...


class Trials:
    def __init__(
        self,
        plan: Plan,
        directory: StudyDirectory,
        source: TrialSource,
        recorded: Sequence[Trial],
        on_change: Callable[[Trial], None],
    ) -> None:
        self._plan, self._directory, self.source, self._on_change = plan, directory, source, on_change
        self.by_id = {trial.id: trial for trial in recorded}
        self._owners = {key: trial.id for trial in recorded for key in trial.keys}
        self._done: set[str] = set()  # stages. One that is done on record may still lack predictions
        self._abandoned: list[str] = []
        for trial in self.open:
            if not plan.matches(trial):  # no result would ever come under the keys that it has
                remove_predictions(directory, [trial.id])
                self._save(plan.with_stages(trial))

    @property
    def open(self) -> list[Trial]:
        return [trial for trial in self.by_id.values() if trial.status == "running"]

    def owner(self, key: str) -> Trial | None:
        return self.by_id[self._owners[key]] if key in self._owners else None

    def pending(self, trial: Trial) -> list[PlannedStage]:
        return [node for node in self._plan.nodes(trial) if node.stage.key not in self._done]

    def add(self, trial: Trial) -> None:
        self._save(self._plan.with_stages(trial))

    def on_epoch(self, key: str, outcome: Outcome) -> bool:
        """Returns whether the stage goes on."""
        trial = self.by_id[self._owners[key]].with_outcome(key, outcome)
        if outcome.done:
            self._done.add(key)
        self._save(trial if self.pending(trial) else trial.replace(status="finished"))
        # A fold is judged once it is done, and any other stage while it runs.
        if outcome.done == bool(outcome.tally) and self.pending(trial) and self.source.should_prune(trial):
            self._abandoned += trial.keys
            self._save(trial.replace(status="pruned"))
            return False
        return not outcome.done

    def fail(self, trial: Trial, reason: str, retry: bool) -> None:
        retry = retry or trial.finished_before  # so that its stages are kept
        self._abandoned += () if retry else trial.keys
        self._save(trial.replace(status="failed", reason=reason, retry=retry))

    def withdraw(self, trial: Trial, blocked: Set[Configuration]) -> bool:
        """Take back a trial that could only repeat a known failure, if the source says so. Another gets its id."""
        if trial.finished_before or not self.source.withdraws(trial, blocked):
            return False
        self._directory.remove(trial)
        del self.by_id[trial.id]
        self._done -= set(trial.keys)
        for key in trial.keys:
            del self._owners[key]
        return True

    def sweep(self) -> None:
        """Drop abandoned snapshots. The newest wait a turn, since their worker may still be writing one."""
        while len(self._abandoned) > 1:
            self._directory.store.remove(stage_entry(self._abandoned.pop(0), "snapshots"))

    def tidy(self) -> None:
        """Once no worker is left: drop every snapshot that nothing will resume from."""
        stages = set(self._directory.store.names("stages"))
        for trial in self.by_id.values():
            if trial.status in ("pruned", "failed") and not trial.retry:
                for key in stages.intersection(trial.keys):
                    self._directory.store.remove(f"stages/{key}")

    def _save(self, trial: Trial) -> None:
        self._directory.save(trial)
        self.by_id[trial.id] = trial
        self._owners |= dict.fromkeys(trial.keys, trial.id)
        self.source.tell(trial)
        self._on_change(trial)
