"""What a job tells whoever waits for it. This class is silent; those in `search/display` show it."""

from collections import Counter
from dataclasses import dataclass

from nlichain.search.study.records import PrefixRecord, Trial

WARNING = "Warning: "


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
        self.say(WARNING + text)

    def changed(self, item: Trial | PrefixRecord) -> None:
        epochs = len(item.outcome.epochs)
        if item.reason:
            self.say(f"{item.title}: {'failed: ' if item.status == 'failed' else ''}{item.reason}")
        elif item.status != "running":
            cached = isinstance(item, PrefixRecord) and item.times_trained == 0
            after = f"{item.folds_done} folds" if item.folds_done else f"epoch {epochs}"
            ending = "found in the cache" if cached else f"{item.status} after {after}"
            if isinstance(item, Trial) and item.is_zero_shot:
                ending = "scored"
            self.say(
                f"{item.title}: {ending}, {'out of fold' if item.folds_done else 'dev'} {item.outcome.best.score:.3f}"
            )
        for flag in item.flags if item.status == "finished" else ():
            self.warn(f"{item.title} {flag}")

    def start(self) -> None:
        """Training begins."""

    def show(self, state: ProgressState | None) -> None:
        """None when training is over."""
