"""Gives every configuration one trial that is never pruned, so that each has a result to compare."""

from collections import Counter
from collections.abc import Iterable, Sequence

from nlichain.search.config.space import Configuration, SearchSpace
from nlichain.search.study.records import Trial

MAX_PROTECTED_TRIALS = 2  # per configuration, in case the first fails; a grid allows one for each combination


def uncovered(space: SearchSpace, configs: Sequence[Configuration], trials: Sequence[Trial]) -> list[Configuration]:
    """Return those of `configs` that still need a trial that is protected from pruning, the least tried first."""
    protected = [trial for trial in trials if trial.protected]
    covered = {trial.config for trial in trials if trial.status == "finished"}
    covered |= {trial.config for trial in protected if trial.status != "failed"}
    attempts = Counter(trial.config for trial in protected)
    max_attempts = len(space.grid) if space.grid else MAX_PROTECTED_TRIALS
    needing = [config for config in configs if config not in covered and attempts[config] < max_attempts]
    return sorted(needing, key=lambda config: attempts[config])


def may_prune(trial: Trial, trials: Iterable[Trial]) -> bool:
    """Return whether a trial is unprotected, and another trial of its configuration has finished or will finish."""
    others = (other for other in trials if other.config == trial.config and other.id != trial.id)
    return not trial.protected and any(
        other.status == "finished" or (other.status == "running" and other.protected) for other in others
    )
