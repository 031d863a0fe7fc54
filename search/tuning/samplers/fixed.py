"""A list of trials that is known beforehand, as `curve` has. None is pruned or withdrawn."""

from collections.abc import Sequence, Set

from nlichain.search.config.space import Configuration
from nlichain.search.study.records import Trial


class FixedSampler:
    def __init__(self, trials: Sequence[Trial]) -> None:
        self._waiting = list(trials)

    @property
    def left(self) -> int:
        return len(self._waiting)

    def urgent(self, blocked: Set[Configuration]) -> bool:
        return bool(self._waiting)

    def ask(self, blocked: Set[Configuration], within: Sequence[Configuration]) -> Trial | None:
        return self._waiting.pop(0) if self._waiting else None

    def tell(self, trial: Trial) -> None:
        pass

    def should_prune(self, trial: Trial) -> bool:
        return False

    def withdraws(self, trial: Trial, blocked: Set[Configuration]) -> bool:
        return False
