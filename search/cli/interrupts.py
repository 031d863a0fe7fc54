"""Handles Ctrl-C and SIGTERM. The first signal stops the command cleanly, and repeats do not disturb it."""

import _thread
import os
import signal
import sys
import threading
import time
from types import FrameType
from typing import Any

from nlichain.search.execution.signals import PATIENCE_SECONDS, STOP_SIGNALS

MESSAGE = "nlichain: interrupted. Finished work has been saved. Run the same command again to resume."


def _exit_now() -> None:
    """End the process without cleaning up.

    This is safe because files are written atomically, and a separate process stops Ray when this one ends.
    """
    os.write(2, f"{MESSAGE}\n".encode())
    os._exit(1)


class Interrupts:
    """Installs signal handlers that raise KeyboardInterrupt for the first Ctrl-C or SIGTERM.

    Further signals are ignored for `PATIENCE_SECONDS`, so that cleanup can finish. After that, one ends the process.
    """

    def __init__(self) -> None:
        self.received_at: float | None = None  # `time.monotonic()` at the first signal
        self._previous_handlers = {number: signal.signal(number, self._handle) for number in STOP_SIGNALS}
        self._previous_hook = sys.unraisablehook
        sys.unraisablehook = self._repeat_dropped_interrupt

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.received_at is None:
            self.received_at = time.monotonic()
            raise KeyboardInterrupt
        if time.monotonic() > self.received_at + PATIENCE_SECONDS:
            _exit_now()

    def start_watchdog(self) -> None:
        """Start a thread that ends the process if a stop signal arrives and its Python handler does not run in time.

        A signal that is sent to the whole process group also kills Ray. Ray's client then hangs in C++ code, where
        Python cannot run a handler.
        """
        read_end, write_end = os.pipe()

        def watch() -> None:
            while os.read(read_end, 1)[0] not in STOP_SIGNALS:
                pass
            time.sleep(PATIENCE_SECONDS)
            if self.received_at is None:
                _exit_now()

        os.set_blocking(write_end, False)
        signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
        threading.Thread(target=watch, daemon=True).start()

    def _repeat_dropped_interrupt(self, event: Any) -> None:
        """Interrupt the main thread again if Python discarded a KeyboardInterrupt in a destructor or a callback."""
        if event.exc_type is KeyboardInterrupt:
            self.received_at = None
            threading.Timer(0.05, _thread.interrupt_main).start()
        else:
            self._previous_hook(event)

    def ignore(self) -> None:
        """Ignore Ctrl-C and SIGTERM from now on. Call this only when the process is about to exit."""
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def restore(self) -> None:
        """Reinstall the handlers that were in place before this object was created."""
        sys.unraisablehook = self._previous_hook
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)
