"""Writing a file that the user named, such as the output of `predict`."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

from nlichain.trainables.common.drafts import atomically
from nlichain.trainables.common.errors import InputError, RunError


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Yield a UTF-8 text stream whose content replaces `path` atomically if the block succeeds.

    Missing folders are created. A device or a pipe, such as /dev/stdout, is written directly.

    Raises:
        InputError: The file cannot be created.
        RunError: A write fails, for example because the disk is full.
    """
    try:
        with ExitStack() as stack:
            try:
                if path.is_dir():
                    raise IsADirectoryError(errno.EISDIR, "it is a folder")
                path.parent.mkdir(parents=True, exist_ok=True)
                is_device = path.exists() and not path.is_file()
                target = path if is_device else stack.enter_context(atomically(path))
                stream = stack.enter_context(target.open("w", encoding="utf-8", newline=""))
            except OSError as error:
                raise InputError(
                    f"{path}: the file cannot be written ({error.strerror}). Choose another --out."
                ) from None
            yield stream
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}. Fix this and run the same command again.") from None
