"""Holds SIGINT and SIGTERM back during work that must not be cut short."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
PATIENCE_SECONDS = 15  # after this long, another signal cuts short work that hangs


@contextmanager
def signals_deferred() -> Iterator[None]:
    """The first signal that arrives in the block reaches its own handler at the block's end."""
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    if threading.current_thread() is not threading.main_thread() or None in handlers.values():
        yield
        return
    held: list[tuple[int, float]] = []

    def hold(number: int, _: FrameType | None) -> None:
        held.append((number, time.monotonic()))
        if held[-1][1] > held[0][1] + PATIENCE_SECONDS:
            raise KeyboardInterrupt

    try:
        for each in handlers:
            signal.signal(each, hold)
        yield
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
        if held:
            signal.raise_signal(held[0][0])
