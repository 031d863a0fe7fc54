"""The failures that reach a user as a message, never as a traceback."""

import re


class InputError(Exception):
    """The user's input is wrong. The message names the place and the fix. Commands exit 2."""


class RunError(Exception):
    """The input was fine and the job could not finish. Commands exit 1."""


class StoreError(RunError):
    """The store refused a read or a write: a full disk, expired credentials."""


def first_line(error: BaseException) -> str:
    """A library's message without the advice that follows it."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:400]


def printable(text: str) -> str:
    """Text for a terminal, which must not obey it."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)
