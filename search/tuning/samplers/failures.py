"""Drops from the search the encoders that keep failing, and the chains whose intermediate stage has failed."""

from collections import Counter
from collections.abc import Sequence, Set

from nlichain.search.config.space import Configuration
from nlichain.search.study.records import Trial

FAILURES_TO_DROP_ENCODER = 3


def failing_encoders(trials: Sequence[Trial]) -> set[str]:
    """Return the encoders that have at least three failed trials, and no trial that finished or was pruned."""
    failures = Counter(trial.encoder for trial in trials if trial.status == "failed")
    working = {trial.encoder for trial in trials if trial.status in ("finished", "pruned") or trial.finished_before}
    return {encoder for encoder, count in failures.items() if count >= FAILURES_TO_DROP_ENCODER} - working


def usable_configs(
    configs: Sequence[Configuration], trials: Sequence[Trial], blocked: Set[Configuration]
) -> Sequence[Configuration]:
    """Return `configs` without the `blocked` ones and without those of encoders that keep failing.

    The result is never empty. If every encoder keeps failing, all are kept, because other hyperparameters may work.
    If every configuration is blocked, all are kept too: their trials fail without training, and record the reason.
    """
    unblocked = [config for config in configs if config not in blocked]
    failing = failing_encoders(trials)
    return [config for config in unblocked if config.encoder not in failing] or unblocked or configs
