"""How often a stage that was lost through no fault of its settings is tried again."""

from collections import Counter

MOST_LOSSES = {"lost": 3, "preempted": 20, "damaged": 3}  # by kind of failure, with no progress between them


class Retries:
    def __init__(self) -> None:
        self._losses: Counter[tuple[str, str]] = Counter()
        self._furthest: Counter[str] = Counter()

    def on_epoch(self, key: str, number: int) -> None:
        """Only a new epoch is progress: one is reported before it is saved, so the same one can keep coming."""
        if number > self._furthest[key]:
            self._furthest[key] = number
            for kind in MOST_LOSSES:
                del self._losses[key, kind]

    def again(self, key: str, kind: str) -> bool:
        """Count a loss, and say whether to try once more."""
        self._losses[key, kind] += 1
        return self._losses[key, kind] < MOST_LOSSES[kind]
