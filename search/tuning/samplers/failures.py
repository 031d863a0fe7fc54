"""Where the search stops spending: behind a failed prefix, and on an encoder that never works.

Of several encoders, one whose first two trials fail is suspended. Their settings may have been at fault, so it gets one
probe, with the lowest of every setting. If that fails too, it is dropped. Any trial that succeeds clears it.
"""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from nlichain.search.config.space import Configuration, SearchSpace
from nlichain.search.study.records import Trial

SUSPENDED_AFTER = 2  # failures


def suspended(trials: Sequence[Trial]) -> set[str]:
    failures = Counter(trial.encoder for trial in trials if trial.status == "failed")
    working = {trial.encoder for trial in trials if trial.status in ("finished", "pruned") or trial.finished_before}
    return {encoder for encoder, times in failures.items() if times >= SUSPENDED_AFTER} - working


@dataclass(frozen=True)
class Prospects:
    """What the trials so far, and the chains that a failed prefix blocks, leave worth trying."""

    space: SearchSpace
    trials: Sequence[Trial]
    blocked: Set[Configuration]

    @cached_property
    def _suspended(self) -> set[str]:
        return suspended(self.trials) if len(self.space.choices["encoder"]) > 1 else set()

    @cached_property
    def _unblocked(self) -> list[Configuration]:
        return [config for config in self.space.configs if config not in self.blocked]

    @cached_property
    def alive(self) -> list[Configuration]:
        return [config for config in self._unblocked if config.encoder not in self._suspended]

    @cached_property
    def untried(self) -> list[Configuration]:
        tried = {trial.config for trial in self.trials}
        return [each for each in self.space.configs if each not in tried and each.encoder not in self._suspended]

    @property
    def allowed(self) -> list[Configuration]:
        """Where nothing is alive the search goes on as if nothing were known: another seed or setting may yet work."""
        hopeful = {*self.alive, *self.untried}
        return [config for config in self.space.configs if config in hopeful] or self._unblocked or self.space.configs

    @cached_property
    def _probes(self) -> dict[str, Trial]:
        """Of each suspended encoder: the one that has failed, or else one that is open."""
        lowest = [
            trial
            for trial in sorted(self.trials, key=lambda trial: (trial.status != "failed", trial.number), reverse=True)
            if trial.encoder in self._suspended
            and trial.config not in self.blocked
            and self.space.completed(trial.params) == self.space.lowest
        ]
        return {trial.encoder: trial for trial in lowest}

    @cached_property
    def probes_due(self) -> list[Configuration]:
        """The shortest chain that one suspended encoder without a probe can take, if there is such an encoder."""
        lacking = [config for config in self._unblocked if config.encoder in self._suspended - self._probes.keys()]
        return sorted(lacking, key=lambda config: len(config.chain))[:1]

    @property
    def _on_probation(self) -> list[str]:
        return [encoder for encoder, probe in self._probes.items() if probe.status == "running"]

    def must_wait(self, budget: int) -> bool:
        """While a probe is open, the others leave its encoder's share of the budget alone."""
        share, had = budget // len(self.space.choices["encoder"]), Counter(trial.encoder for trial in self.trials)
        reserved = sum(max(0, share - had[encoder]) for encoder in self._on_probation)
        return bool(self._on_probation) and (not self.alive or budget - len(self.trials) <= reserved)

    def is_surplus(self, trial: Trial) -> bool:
        """Whether an open trial would only repeat a failure that is on record, while its place has a better use."""
        if trial.encoder in self._suspended:
            probe = self._probes.get(trial.encoder)
            repeats = probe is None or probe.id != trial.id
        else:
            repeats = trial.config in self.blocked and any(
                other.config == trial.config and other.status == "failed" for other in self.trials
            )
        return repeats and bool(self.alive or self.probes_due or self._on_probation)
