"""Validation of path arguments from Python callers, where no shell has expanded `~`."""

import os

from nlichain.trainables.common.errors import InputError


def path_from(value: object, name: str) -> str:
    """Return a path argument as a string, with `~` expanded. An s3:// address is returned unchanged.

    Raises:
        InputError: `value` is neither a string nor a path. The message calls the argument `name`.
    """
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"`{name}` is of the type {type(value).__name__}. Give a path, as a string or a Path.")
    return os.path.expanduser(value)  # noqa: PTH111 (Path raises on ~name)
