"""Every encoder and chain is owed one trial that runs to its end, so that each has a result to compare."""

from collections import Counter
from collections.abc import Iterable, Sequence

from nlichain.search.config.space import Configuration, SearchSpace
from nlichain.search.study.records import Trial

ATTEMPTS = 2  # where the first one fails; a grid has as many as it has combinations


def owed(space: SearchSpace, configs: Sequence[Configuration], trials: Sequence[Trial]) -> list[Configuration]:
    """Those of `configs` that are still owed a trial that no pruner may stop, least tried first."""
    covered = {t.config for t in trials if t.status == "finished" or (t.protected and t.status != "failed")}
    tries, most = Counter(t.config for t in trials if t.protected), len(space.grid or ()) or ATTEMPTS
    return sorted((each for each in configs if each not in covered and tries[each] < most), key=tries.__getitem__)


def may_prune(trial: Trial, trials: Iterable[Trial]) -> bool:
    """Only where another trial of its encoder and chain has finished, or will."""
    others = (other for other in trials if other.config == trial.config and other.id != trial.id)
    return not trial.protected and any(
        other.status == "finished" or (other.status == "running" and other.protected) for other in others
    )
