"""Ctrl-C and SIGTERM: the first stops the command in order, and more do not disturb that."""

import _thread
import os
import signal
import sys
import threading
import time
from types import FrameType
from typing import Any

from nlichain.search.execution.signals import PATIENCE_SECONDS, STOP_SIGNALS

MESSAGE = "nlichain: interrupted. What was finished is kept; run the same command to go on."


def _leave() -> None:
    """Without tidying up. Every stored file is whole at any moment, and the janitor ends Ray."""
    os.write(2, f"{MESSAGE}\n".encode())
    os._exit(1)


class Interrupts:
    def __init__(self) -> None:
        self.first: float | None = None  # when the one came that is being obeyed
        self._before = {number: signal.signal(number, self._handle) for number in STOP_SIGNALS}
        self._hook, sys.unraisablehook = sys.unraisablehook, self._unraisable

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.first is None:
            self.first = time.monotonic()
            raise KeyboardInterrupt
        if time.monotonic() > self.first + PATIENCE_SECONDS:
            _leave()

    def watch(self) -> None:
        """Leave if a signal goes unheard. One sent to the whole job kills Ray too, whose client then hangs in C++."""

        def wait() -> None:
            while os.read(arrivals, 1)[0] not in STOP_SIGNALS:
                pass
            time.sleep(PATIENCE_SECONDS)
            if self.first is None:
                _leave()

        arrivals, sink = os.pipe()
        os.set_blocking(sink, False)
        signal.set_wakeup_fd(sink, warn_on_full_buffer=False)
        threading.Thread(target=wait, daemon=True).start()

    def _unraisable(self, event: Any) -> None:
        """Python drops an interrupt that strikes in a destructor or a callback, so it is made again."""
        if event.exc_type is KeyboardInterrupt:
            self.first = None
            threading.Timer(0.05, _thread.interrupt_main).start()
        else:
            self._hook(event)

    def ignore(self) -> None:
        """For a process that has only its exit left."""
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def restore(self) -> None:
        sys.unraisablehook = self._hook
        for number, handler in self._before.items():
            signal.signal(number, handler)
