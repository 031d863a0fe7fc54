"""Limits how often a stage is restarted after a failure that its hyperparameters did not cause."""

from collections import Counter

MAX_ATTEMPTS = {"lost": 3, "preempted": 20, "damaged": 3}  # by kind of failure, without a new epoch in between


class Retries:
    """Counts each stage's failures since it last completed a new epoch."""

    def __init__(self) -> None:
        self._failures: Counter[tuple[str, str]] = Counter()  # by stage key and kind of failure
        self._highest_epoch: Counter[str] = Counter()

    def on_epoch(self, key: str, epoch: int) -> None:
        """Reset a stage's failure counts if it has not reported this epoch before.

        An epoch is reported before it is saved, so a stage that dies while saving reports the same epoch every time.
        """
        if epoch > self._highest_epoch[key]:
            self._highest_epoch[key] = epoch
            for kind in MAX_ATTEMPTS:
                del self._failures[key, kind]

    def record_failure(self, key: str, kind: str) -> bool:
        """Count a failure of a stage, and return whether the stage should be restarted."""
        self._failures[key, kind] += 1
        return self._failures[key, kind] < MAX_ATTEMPTS[kind]
