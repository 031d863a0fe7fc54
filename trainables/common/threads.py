"""Changes settings of the whole process in ways that are safe while other threads run."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from threading import Lock, RLock, get_ident
from typing import Any, TypeVar, cast

_Setting = TypeVar("_Setting", bound=Callable[[], AbstractContextManager[None]])
_ignores_warnings = ContextVar("ignores_warnings", default=False)


class _MatchedByThread(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _ignores_warnings.get()


class _IgnoredWarning(Warning, metaclass=_MatchedByThread):
    """A category that includes every warning in a thread that ignores warnings, and none in any other thread."""


@contextmanager
def ignoring_warnings() -> Iterator[None]:
    """Ignore the warnings that this thread issues in the block.

    `warnings.catch_warnings` would hide those of every thread, and two threads that use it can make that permanent.
    """
    entry = ("ignore", None, _IgnoredWarning, None, 0)
    filters: Any = warnings.filters
    token = _ignores_warnings.set(True)
    filters.insert(0, entry)
    try:
        yield
    finally:
        _ignores_warnings.reset(token)
        with suppress(ValueError):  # the program has reset its filters
            filters.remove(entry)


@contextmanager
def skipping_calls(owner: object, *names: str) -> Iterator[None]:
    """Make these functions of a module or a class do nothing when this thread calls them in the block."""
    skipping_threads = {get_ident()}

    def skipped(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            return None if get_ident() in skipping_threads else function(*arguments, **options)

        return call

    originals = {name: getattr(owner, name) for name in names}
    try:
        for name, function in originals.items():
            setattr(owner, name, skipped(function))
        yield
    finally:
        skipping_threads.clear()  # another thread may have kept a replacement
        for name, function in originals.items():
            setattr(owner, name, function)


def shared_by_threads(setting: _Setting) -> _Setting:
    """Make a context safe for overlapping threads: the first one enters it, and the last one leaves it."""
    lock = Lock()
    stack = ExitStack()
    n_users = 0

    @wraps(setting)
    def shared() -> Iterator[None]:
        nonlocal n_users
        with lock:
            if not n_users:
                stack.enter_context(setting())
            n_users += 1
        try:
            yield
        finally:
            with lock:
                n_users -= 1
                if not n_users:
                    stack.close()

    return cast(_Setting, contextmanager(shared))


@contextmanager
def in_turn(lock: "RLock", while_waiting: Callable[[], object]) -> Iterator[None]:
    """Hold `lock` during the block. Until it is free, call `while_waiting` several times a second, and allow Ctrl-C."""
    while not lock.acquire(timeout=0.2):
        while_waiting()
    try:
        yield
    finally:
        lock.release()
