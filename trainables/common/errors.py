"""The errors that are shown to the user as a message, without a traceback."""

import re


class InputError(Exception):
    """The user's input is wrong. The message says where, and how to fix it. Commands exit with status 2."""


class RunError(Exception):
    """The input was valid, but the work could not be finished. Commands exit with status 1."""


class StoreError(RunError):
    """A read or a write in the store failed, for example because the disk is full or credentials have expired."""


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message, up to 400 characters, or its class name if it has no message."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:400]


def printable(text: str) -> str:
    """Replace control characters other than tabs and newlines with `?`, so that text cannot control a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)
