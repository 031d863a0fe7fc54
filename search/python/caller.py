"""Runs a command for a Python caller: in turn with other threads, with progress, and with Python warnings."""

import inspect
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from nlichain.search.display.notebook import NotebookDisplay, in_notebook
from nlichain.search.display.terminal import Display
from nlichain.search.tuning.progress import WARNING, Progress, ProgressState
from nlichain.trainables.common.environment import library_settings
from nlichain.trainables.common.errors import printable
from nlichain.trainables.common.threads import in_turn

_study_turn = threading.RLock()


def warn(text: str) -> None:
    """Issue a UserWarning that points at the line of the user's code that called nlichain."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith(("nlichain.", "contextlib")):
        frame = frame.f_back
        level += 1
    warnings.warn(printable(text), stacklevel=level)


class _PythonProgress(Progress):
    """Passes progress on to a display, and issues each distinct warning once as a Python warning.

    Python warnings are filtered out during training, to silence the libraries. A warning that arises then is kept
    and issued when training ends.
    """

    def __init__(self, display: Progress) -> None:
        self._display = display
        self._seen_warnings: set[str] = set()
        self._delayed_warnings: list[str] | None = None  # None except during training

    def say(self, text: str) -> None:
        if text.startswith(WARNING):
            self.warn(text.removeprefix(WARNING))
        else:
            self._display.say(text)

    def warn(self, text: str) -> None:
        if text in self._seen_warnings:
            return
        self._seen_warnings.add(text)
        if self._delayed_warnings is None:
            warn(text)
        else:
            self._delayed_warnings.append(text)

    def start(self) -> None:
        self._delayed_warnings = []

    def show(self, state: ProgressState | None) -> None:
        self._display.show(state)
        if state is None:
            delayed = self._delayed_warnings or []
            self._delayed_warnings = None
            for text in delayed:
                warn(text)


@contextmanager
def study_call(in_logs: bool = False) -> Iterator[Progress]:
    """Wait until no other thread runs a study, and yield the progress reporter for a call from Python.

    Studies take turns because a process has only one connection to Ray, and each study uses all of its resources.

    Args:
        in_logs: Whether to write progress lines also when standard error is a file or a pipe.
    """
    progress = python_progress(in_logs)
    say_once = cache(lambda: progress.say("Waiting for the study that another thread of this program is running"))
    with in_turn(_study_turn, say_once), library_settings():
        yield progress


def python_progress(in_logs: bool = False) -> Progress:
    """Return a reporter that shows progress in a notebook or a terminal and, with `in_logs`, in a file or a pipe."""
    if in_notebook():
        return _PythonProgress(NotebookDisplay())
    if sys.stderr and (in_logs or sys.stderr.isatty()):
        return _PythonProgress(Display())
    return _PythonProgress(Progress())
