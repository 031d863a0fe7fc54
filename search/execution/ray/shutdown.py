"""Ends a study with an error if the user's program shuts down the Ray that the study is using."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import ray

from nlichain.trainables.common.errors import RunError

STOP_SECONDS = 60  # how long another thread's `ray.shutdown` waits for the study to stop
SHUT_DOWN = (
    "Your program shut Ray down while the study was using it. Finished work is kept. "
    "Make the same call again to resume, and call `ray.shutdown()` only after it has returned."
)
_requested = threading.Event()


def require_connection() -> None:
    """Raise `RunError` if Ray has been shut down, or if another thread is waiting to shut it down."""
    if _requested.is_set() or not ray.is_initialized():
        raise RunError(SHUT_DOWN)


@contextmanager
def using_ray() -> Iterator[None]:
    """Make `ray.shutdown` in another thread wait for the block to end. Long work must call `require_connection`.

    Ray raises `SystemExit` in a thread that is inside one of its calls during a shutdown, or ends the process.

    Raises:
        RunError: The block failed because Ray was shut down.
    """
    user = threading.current_thread()
    released = threading.Event()
    original = ray.shutdown

    def shutdown(*arguments: Any, **options: Any) -> None:
        if threading.current_thread() is not user and not released.is_set():
            _requested.set()
            released.wait(STOP_SECONDS)
        original(*arguments, **options)

    _requested.clear()
    try:
        with patch.object(ray, "shutdown", shutdown):
            yield
    except (Exception, SystemExit):
        if ray.is_initialized():
            raise
        raise RunError(SHUT_DOWN) from None
    finally:
        released.set()
