"""Progress on standard error, and results on standard output."""

import shlex
import sys
import time
from itertools import count
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from nlichain.search.storage.records import Prefix, Trial
from nlichain.search.tuning.progress import Progress, ProgressState, duration
from nlichain.trainables.common.errors import printable
from nlichain.trainables.common.metrics import METRIC_NAMES

PLAIN_EVERY_SECONDS = 30


class Display(Progress):
    """A live panel in a terminal, and plain lines elsewhere."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._live: Live | None = None
        self._shown = time.monotonic()

    def say(self, text: str) -> None:
        if self._live is None:
            print(printable(text), file=sys.stderr, flush=True)
        else:
            self._console.print(Text(printable(text)))

    def changed(self, item: Trial | Prefix) -> None:
        epochs = len(item.outcome.epochs)
        if item.reason:
            self.say(f"{item.title}: {'failed: ' if item.status == 'failed' else ''}{item.reason}")
        elif item.status != "running":
            cached = isinstance(item, Prefix) and item.times_trained == 0
            after = f"{item.folds_done} folds" if item.folds_done else f"epoch {epochs}"
            ending = "found in the cache" if cached else f"{item.status} after {after}"
            if isinstance(item, Trial) and item.untouched:
                ending = "scored"
            self.say(
                f"{item.title}: {ending}, {'out of fold' if item.folds_done else 'dev'} {item.outcome.best.score:.3f}"
            )
        for flag in item.flags if item.status == "finished" else ():
            self.warn(f"{item.title} {flag}")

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
        elif time.monotonic() > self._shown + PLAIN_EVERY_SECONDS:
            self._shown = time.monotonic()
            self.say(_line(state))


def _line(state: ProgressState) -> str:
    stages, trials = state.stages, state.trials
    endings = ", ".join(f"{count} {status}" for status, count in state.endings.items() if status != "finished")
    parts = [
        f"Stages {stages[0]}/{stages[1]}",
        f"trials {trials[0]}/{trials[1]}" + (f" ({endings})" if endings else ""),
    ]
    if state.best:
        parts.append(f"best so far {state.best.outcome.best.score:.3f} ({state.best.id})")
    if not state.running:
        parts.append("waiting for a worker")
    elif state.seconds_left is not None:
        parts.append(f"about {duration(state.seconds_left)} left")
    return ", ".join(parts)


def _panel(state: ProgressState) -> Group:
    running = Table.grid(padding=(0, 2))
    for title, epoch, share in state.running[:12]:
        running.add_row(Text(printable(title), no_wrap=True), f"epoch {epoch}", ProgressBar(1, share, width=20))
    return Group(Text(), running, Text(_line(state), style="bold"))


def show_selection(summary: dict[str, Any]) -> None:
    if not summary["ensemble"]:
        return
    single, ensemble, metric = summary["best_single"], summary["ensemble"], summary["metric"]
    members = ", ".join(name + (f" ×{times}" if times > 1 else "") for name, times in ensemble["members"].items())
    for name, figures in (
        ("Majority baseline: always the commonest label", summary["majority_baseline"]),
        *((f"Untouched: {each['id']}, {each['encoder']}", each) for each in summary["zero_shot"]),
        (f"Best single: {single['id']}", single),
        (f"Ensemble: {ensemble['operator']} of {members}", ensemble),
    ):
        splits = {"dev": "out of fold" if summary["folds"] else "dev", "cv": "cross-validated", "test": "test"}
        scores = [
            f"{splits[split]} {value:.3f}"
            for split in splits
            if (value := figures.get(f"{split}_{metric}")) is not None
        ]
        print(printable(f"{name}\n  {metric}: {', '.join(scores)}"))
    print(summary["verdict"]["sentence"])
    for transfer in summary["transfer"]:
        print(printable(transfer["sentence"]))


def _with_interval(value: float, interval: list[float] | None) -> str:
    return f"{value:.3f}" + (" (95% interval {:.3f} to {:.3f})".format(*interval) if interval else "")


def comparison_text(found: dict[str, Any]) -> str:
    metric, lines = METRIC_NAMES[found["metric"]], []
    for letter, side in (("A", found["a"]), ("B", found["b"])):
        lines += [
            f"{letter}: {side['name']}: {side['model']}",
            f"  {metric} {_with_interval(side['score'], side['interval'])}",
        ]
    size = f"{found['pairs']:,} pairs in {found['groups']:,} groups; majority baseline {found['majority_baseline']:.3f}"
    return printable("\n".join([*lines, size, found["sentence"]]))


def show_result(summary: dict[str, Any], out: str) -> None:
    """The last lines of a run: the one figure to quote, and what to type next."""
    ensemble, metric = summary["ensemble"], summary["metric"]
    if (value := ensemble[f"test_{metric}"]) is None:
        print("\nThere is no test score: it takes labelled test pairs, and every member's predictions on them.")
    else:
        figure = _with_interval(value, ensemble[f"test_{metric}_interval"])
        majority = summary["majority_baseline"][f"test_{metric}"]
        print(f"\nTest {METRIC_NAMES[metric]}: {figure}; majority baseline {majority:.3f}")
    free = next(name for at in count(1) if not Path(name := "model" if at == 1 else f"model-{at}").exists())
    print(printable(f"Next: nlichain export {shlex.quote(out)} --out {free}"))
