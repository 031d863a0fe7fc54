"""Holds SIGINT and SIGTERM back during work that must not be cut short."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
PATIENCE_SECONDS = 15  # work that hangs is cut short after all


@contextmanager
def signals_deferred() -> Iterator[None]:
    """The first signal that arrives in the block reaches its own handler at the block's end."""
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    if threading.current_thread() is not threading.main_thread() or None in handlers.values():
        yield
        return
    held: list[tuple[int, float, threading.Timer]] = []

    def hold(number: int, _: FrameType | None) -> None:
        if not held:
            held.append((number, time.monotonic(), threading.Timer(PATIENCE_SECONDS, os.kill, (os.getpid(), number))))
            held[0][2].start()
        elif time.monotonic() >= held[0][1] + PATIENCE_SECONDS:
            raise KeyboardInterrupt

    try:
        for each in handlers:
            signal.signal(each, hold)
        yield
    finally:
        for _, _, reminder in held:
            reminder.cancel()
        for each, handler in handlers.items():
            signal.signal(each, handler)
        if held:
            signal.raise_signal(held[0][0])
