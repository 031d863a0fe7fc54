"""Tracks each trial from its creation until it finishes, is pruned or fails."""

from collections.abc import Callable, Sequence, Set
from typing import Protocol

from nlichain.search.config.space import Configuration
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.outputs import SELECTION
from nlichain.search.study.predictions import remove_predictions
from nlichain.search.study.records import Trial
from nlichain.search.study.selection import SelectionRecord
from nlichain.search.tuning.plan import Plan, PlannedStage
from nlichain.trainables.stage import Outcome, stage_entry


class TrialSource(Protocol):
    """Creates trials and decides which to prune. `blocked` are the configurations with a failed intermediate stage."""

    @property
    def left(self) -> int:
        """The number of trials that this source has not created yet."""

    def should_ask_now(self, blocked: Set[Configuration]) -> bool:
        """Return whether the next trial should be created now, even if no worker is free to run it."""

    def ask(self, blocked: Set[Configuration], candidates: Sequence[Configuration]) -> Trial | None:
        """Return a new trial, or None. `candidates` are the configurations that fit the time limit, the best first."""

    def tell(self, trial: Trial) -> None:
        """Record a trial's new state for later sampling and pruning. This is called after every change to a trial."""

    def should_prune(self, trial: Trial) -> bool:
        """Return whether a running trial should be stopped, judging by its scores so far."""


class Trials:
    """The trials of a study. Every change is saved first, and then passed to the source and to `on_change`."""

    def __init__(
        self,
        plan: Plan,
        directory: StudyDirectory,
        source: TrialSource,
        recorded: Sequence[Trial],
        on_change: Callable[[Trial], None],
    ) -> None:
        self._plan = plan
        self._directory = directory
        self._on_change = on_change
        self.source = source
        self.by_id = {trial.id: trial for trial in recorded}
        self._id_by_stage_key = {key: trial.id for trial in recorded for key in trial.keys}
        # A stage that an earlier run finished may still have a split to predict, so only this run's stages count.
        self._finished_stage_keys: set[str] = set()
        self._abandoned_stage_keys: list[str] = []
        self._cut_earlier = {trial.id for trial in recorded if trial.is_cut}
        self._being_replaced: dict[str, Trial] = {}
        for trial in self.open:
            if not plan.matches(trial):  # no worker would ever report a result under its recorded stage keys
                remove_predictions(directory, [trial.id])
                self._save(plan.with_stages(trial))

    @property
    def open(self) -> list[Trial]:
        """The trials that are running or waiting to run."""
        return [trial for trial in self.by_id.values() if trial.status == "running"]

    @property
    def cut_earlier(self) -> list[Trial]:
        """The trials that the time limit of an earlier run shortened, and that have not been lengthened yet."""
        return [trial for trial in self.by_id.values() if trial.id in self._cut_earlier and trial.is_cut]

    def owner(self, key: str) -> Trial | None:
        """Return the trial that the stage with this key belongs to, or None for an intermediate stage."""
        return self.by_id[self._id_by_stage_key[key]] if key in self._id_by_stage_key else None

    def pending(self, trial: Trial) -> list[PlannedStage]:
        """Return the stages of a trial that have not finished in this run."""
        stages = self._plan.stages_of(trial)
        return [planned for planned in stages if planned.stage.key not in self._finished_stage_keys]

    def add(self, trial: Trial) -> None:
        self._save(self._plan.with_stages(trial))

    def lengthen(self, trial: Trial) -> None:
        """Train a trial that a time limit shortened again, with all its epochs.

        The folder keeps the shortened trial until the full one has ended, so an interruption loses no model.
        """
        self._cut_earlier.remove(trial.id)
        self._being_replaced[trial.id] = trial
        self.add(trial.in_full())

    def restore_unreplaced(self) -> None:
        """Put back the shortened trials whose full runs failed or did not end. The next run resumes those."""
        self.by_id |= self._being_replaced
        self._being_replaced = {}

    def prune_untrained(self) -> None:
        """Prune the shortened trials that predict one label for every pair, provided that another model is left."""
        finished = [trial for trial in self.by_id.values() if trial.status == "finished"]
        untrained = [trial for trial in finished if trial.is_cut and trial.outcome.one_label]
        for trial in untrained if len(untrained) < len(finished) else ():
            reason = "the time limit stopped it while it still predicted one label for every pair"
            remove_predictions(self._directory, [trial.id])
            self._save(trial.replace(status="pruned", reason=reason))

    def on_epoch(self, key: str, outcome: Outcome) -> bool:
        """Record an epoch of the stage with this key, and return whether the stage should continue training."""
        trial = self.by_id[self._id_by_stage_key[key]].with_outcome(key, outcome)
        if outcome.done:
            self._finished_stage_keys.add(key)
        if not self.pending(trial):
            self._save(trial.replace(status="finished"))
            return False
        self._save(trial)
        # A trial in folds can be pruned when a fold finishes. Any other trial can be pruned between two epochs.
        is_fold = outcome.tally is not None
        can_prune_now = outcome.done if is_fold else not outcome.done
        if can_prune_now and self.source.should_prune(trial):
            self._abandoned_stage_keys += trial.keys
            self._save(trial.replace(status="pruned"))
            return False
        return not outcome.done

    def fail(self, trial: Trial, reason: str, retry: bool) -> None:
        """Record that a trial has failed. With `retry`, its stages are kept and the next run tries it again."""
        retry = retry or trial.finished_before  # a trial that once had a result must not lose its weights
        if not retry:
            self._abandoned_stage_keys += trial.keys
        self._save(trial.replace(status="failed", reason=reason, retry=retry))

    def remove_abandoned_checkpoints(self) -> None:
        """Delete the checkpoints of pruned and failed stages, except the latest: its worker may still be writing."""
        while len(self._abandoned_stage_keys) > 1:
            self._directory.store.remove(stage_entry(self._abandoned_stage_keys.pop(0), "snapshots"))

    def remove_abandoned_stages(self) -> None:
        """Delete the files of pruned and failed trials that will not be retried. No worker may be running."""
        stored_keys = set(self._directory.store.names("stages"))
        for trial in self.by_id.values():
            if trial.status in ("pruned", "failed") and not trial.retry:
                for key in stored_keys.intersection(trial.keys):
                    self._directory.store.remove(f"stages/{key}")

    def _save(self, trial: Trial) -> None:
        if trial.id not in self._being_replaced:
            self._directory.save(trial)
        elif trial.status in ("finished", "pruned"):
            self._replace(self._being_replaced.pop(trial.id), trial)
        self.by_id[trial.id] = trial
        self._id_by_stage_key |= dict.fromkeys(trial.keys, trial.id)
        self.source.tell(trial)
        self._on_change(trial)

    def _replace(self, shortened: Trial, full: Trial) -> None:
        directory = self._directory
        selection = directory.read_if_intact(SelectionRecord, SELECTION)
        if selection and shortened.id in selection.pool:
            directory.delete(SELECTION)
        remove_predictions(directory, [shortened.id])
        directory.remove(shortened)
        directory.save(full)
