"""What a job tells whoever waits for it. The library is silent; the command line shows it."""

from collections import Counter
from dataclasses import dataclass

from nlichain.search.storage.records import Prefix, Trial


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(5, round(seconds / 5) * 5)} s"
    return f"{round(seconds / 60)} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@dataclass(frozen=True)
class ProgressState:
    stages: tuple[int, int]  # intermediate: trained, of
    trials: tuple[int, int]  # ended, of
    endings: Counter[str]
    best: Trial | None
    running: list[tuple[str, int, float]]  # each stage's title, its epoch, and the share of that which is done
    seconds_left: float | None


class Progress:
    def say(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        self.say(f"Warning: {text}")

    def changed(self, item: Trial | Prefix) -> None:
        pass

    def show(self, state: ProgressState | None) -> None:
        """None when training is over."""
