"""Postpones SIGINT and SIGTERM during work that must not be interrupted."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
PATIENCE_SECONDS = 15  # a second signal that comes this long after the first interrupts work that hangs


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Postpone SIGINT and SIGTERM until the block ends, and then deliver the first one that arrived.

    A further signal raises `KeyboardInterrupt` at once if it comes more than `PATIENCE_SECONDS` after the first.
    Nothing is postponed outside the main thread, or if a current handler was not installed from Python.
    """
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    if threading.current_thread() is not threading.main_thread() or None in handlers.values():
        yield
        return
    first_signal: int | None = None
    deadline = 0.0

    def postpone(number: int, _: FrameType | None) -> None:
        nonlocal first_signal, deadline
        if first_signal is None:
            first_signal = number
            deadline = time.monotonic() + PATIENCE_SECONDS
        elif time.monotonic() > deadline:
            raise KeyboardInterrupt

    try:
        for number in handlers:
            signal.signal(number, postpone)
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if first_signal is not None:
            signal.raise_signal(first_signal)
