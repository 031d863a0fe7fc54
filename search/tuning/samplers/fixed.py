"""The trial source for `nlichain curve`, whose trials are all known in advance."""

from collections.abc import Sequence, Set

from nlichain.search.config.space import Configuration
from nlichain.search.study.records import Trial


class FixedSampler:
    """A `TrialSource` that returns the given trials in order, and never prunes one."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self._remaining = list(trials)

    @property
    def left(self) -> int:
        return len(self._remaining)

    def should_ask_now(self, blocked: Set[Configuration]) -> bool:
        return bool(self._remaining)

    def ask(self, blocked: Set[Configuration], candidates: Sequence[Configuration]) -> Trial | None:
        return self._remaining.pop(0) if self._remaining else None

    def tell(self, trial: Trial) -> None:
        """Do nothing, because no result changes the list of trials."""

    def should_prune(self, trial: Trial) -> bool:
        return False
