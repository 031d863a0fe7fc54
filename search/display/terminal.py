"""Shows progress on standard error."""

import sys
import time

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from nlichain.search.tuning.progress import Progress, ProgressState, duration
from nlichain.trainables.common.errors import printable

MAX_STAGES_SHOWN = 12
LOG_INTERVAL_SECONDS = 30


class Display(Progress):
    """Shows live progress bars in a terminal, and prints a periodic status line to a file or a pipe."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._live: Live | None = None
        self._last_update = time.monotonic()

    def say(self, text: str) -> None:
        if self._live is None:
            print(printable(text), file=sys.stderr, flush=True)
        else:
            self._console.print(Text(printable(text)))

    def show(self, state: ProgressState | None) -> None:
        if state is None:
            if self._live is not None:
                self._live.stop()
            self._live = None
        elif sys.stderr.isatty():
            if self._live is None:
                self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
                self._live.start()
            self._live.update(_panel(state), refresh=True)
        elif time.monotonic() > self._last_update + LOG_INTERVAL_SECONDS:
            self._last_update = time.monotonic()
            self.say(status_line(state))


def status_line(state: ProgressState) -> str:
    """Return one line with the numbers of finished stages and trials, the best score so far, and the time left."""
    trials = "Trials ended: {} of {}".format(*state.trials)
    if unfinished := [f"{count} {status}" for status, count in state.endings.items() if status != "finished"]:
        trials += f" ({', '.join(unfinished)})"
    parts = [trials]
    if state.stages[1]:
        parts.append("intermediate stages trained: {} of {}".format(*state.stages))
    if state.best:
        parts.append(f"best score so far: {state.best.outcome.best.score:.3f} ({state.best.id})")
    if not state.running:
        parts.append("waiting for a worker")
    elif state.seconds_left is not None:
        parts.append(f"about {duration(state.seconds_left)} left")
    return "; ".join(parts)


def _panel(state: ProgressState) -> Group:
    running = Table.grid(padding=(0, 2))
    for title, part, fraction_done in state.running[:MAX_STAGES_SHOWN]:
        running.add_row(Text(printable(title), no_wrap=True), part, ProgressBar(1, fraction_done, width=20))
    return Group(Text(), running, Text(status_line(state), style="bold"))
