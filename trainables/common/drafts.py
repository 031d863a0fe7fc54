"""The atomic writer. A file or folder is written under a temporary name, as a draft, and then renamed.

A reader therefore sees either the complete file or folder, or nothing, even if the writer is killed.
"""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SUFFIX = ".part"
GUARD_SECONDS = 10.0  # a guard file that exists for this long was left by a writer that died


@contextmanager
def atomically(final: Path, *, exclusive: bool = False) -> Iterator[Path]:
    """Yield an unused path beside `final`, and rename the file or folder that the block makes there to `final`.

    If the block raises, the draft is removed and `final` stays as it was. The block must close its files. They are
    synced to disk before the rename.

    Args:
        final: The path of the finished file or folder. Its parent folder must exist.
        exclusive: Whether to raise `FileExistsError` instead of replacing an existing file.
    """
    with draft_for(final) as draft:
        yield draft
        publish(draft, final, exclusive=exclusive)


@contextmanager
def draft_for(final: Path) -> Iterator[Path]:
    """Yield an unused path beside `final`, and remove whatever is still at that path when the block ends.

    This is the first half of `atomically`, for callers that decide later whether to call `publish`.
    """
    draft = final.with_name(f".{uuid.uuid4().hex}{SUFFIX}")
    try:
        yield draft
    finally:
        with suppress(OSError):  # an error from cleaning up would hide the error that ended the block
            if draft.is_dir():
                shutil.rmtree(draft, ignore_errors=True)
            else:
                draft.unlink()


def publish(draft: Path, final: Path, *, exclusive: bool = False) -> None:
    """Sync a temporary file or folder to disk, and rename it to `final`.

    Raises:
        FileExistsError: `exclusive` is set and `final` exists. Only a file can be published exclusively.
    """
    files = filter(Path.is_file, draft.rglob("*")) if draft.is_dir() else [draft]
    for path in files:
        with path.open("rb") as file:
            os.fsync(file.fileno())
    if not exclusive:
        draft.replace(final)
        return
    try:
        final.hardlink_to(draft)
    except FileExistsError:
        raise
    except OSError:  # file systems without hard links report that with different errors; a real fault recurs below
        _publish_under_guard(draft, final)


def _publish_under_guard(draft: Path, final: Path) -> None:
    """Rename a draft to `final` unless that exists, on a file system that has neither hard links nor file locks.

    A guard file lets only one writer at a time check for `final` and rename.
    """
    guard = final.with_name(f".{final.name}{SUFFIX}")
    waiting_since = time.monotonic()  # the guard's modification time may come from another machine's clock
    while True:
        with suppress(FileExistsError):
            guard.touch(exist_ok=False)
            break
        if final.exists():
            raise FileExistsError(final)
        if time.monotonic() > waiting_since + GUARD_SECONDS:
            guard.unlink(missing_ok=True)
            waiting_since = time.monotonic()
        time.sleep(0.02)
    try:
        if final.exists():
            raise FileExistsError(final)
        draft.replace(final)
    finally:
        guard.unlink(missing_ok=True)
