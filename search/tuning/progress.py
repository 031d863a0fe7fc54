"""The interface through which a command reports its progress."""

from collections import Counter
from dataclasses import dataclass

from nlichain.search.study.records import PrefixRecord, Trial

WARNING = "Warning: "


def duration(seconds: float) -> str:
    """Format a rough duration, such as "45 s", "12 min" or "2.5 h"."""
    if seconds < 90:
        return f"{max(5, round(seconds / 5) * 5)} s"
    if seconds < 5400:
        return f"{round(seconds / 60)} min"
    return f"{seconds / 3600:.1f} h"


@dataclass(frozen=True)
class ProgressState:
    """What the progress display shows about a running study.

    Attributes:
        stages: The number of trained intermediate stages, and their total number.
        trials: The number of fine-tuning trials that have ended, and their total number.
        endings: The number of ended trials, by status.
        best: The finished trial with the highest dev score.
        running: For each running stage, its title, its current part such as `epoch 2`, and how much of that is done.
        seconds_left: The estimated time until the command ends, or None until a speed has been measured.
    """

    stages: tuple[int, int]
    trials: tuple[int, int]
    endings: Counter[str]
    best: Trial | None
    running: list[tuple[str, str, float]]
    seconds_left: float | None


class Progress:
    """Receives a command's messages and progress. This class discards them; those in `search/display` show them."""

    def say(self, text: str) -> None:
        """Show one line of text to the user."""

    def warn(self, text: str) -> None:
        self.say(WARNING + text)

    def changed(self, item: Trial | PrefixRecord) -> None:
        """Report a trial or an intermediate stage that has ended or was interrupted. Ignore any other change."""
        if item.reason and item.status == "failed":
            self.say(f"{item.title}: failed: {item.reason}")
        elif item.reason:
            self.say(f"{item.title}: {item.reason}")
        elif item.status != "running":
            split = "out-of-fold" if item.folds_done else "dev"
            self.say(f"{item.title}: {_describe_ending(item)}, with {split} score {item.outcome.best.score:.3f}")
        if item.status == "finished":
            for flag in item.flags:
                self.warn(f"{item.title}: {flag}")

    def start(self) -> None:
        """Signal that training is about to begin."""

    def show(self, state: ProgressState | None) -> None:
        """Update the progress display, or remove it if `state` is None because training has ended."""


def _describe_ending(record: Trial | PrefixRecord) -> str:
    if isinstance(record, Trial) and record.is_zero_shot:
        return "evaluated"
    if isinstance(record, PrefixRecord) and record.times_trained == 0:
        return "found in the cache"
    if record.folds_done:
        return f"{record.status} after {record.folds_done} folds"
    return f"{record.status} after epoch {len(record.outcome.epochs)}"
