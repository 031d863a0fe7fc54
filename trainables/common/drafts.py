"""The atomic writer. A file or folder is written under a temporary name, as a draft, and then renamed.

A reader therefore sees either the complete file or folder, or nothing, even if the writer is killed. A draft's name
identifies its process, so the next writer in that folder can remove the drafts of processes that were killed.
"""

import os
import re
import shutil
import socket
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from nlichain.trainables.common.hashing import digest

SUFFIX = ".part"
GUARD_SECONDS = 10.0  # a guard file that exists for this long was left by a writer that died
IDLE_SECONDS = 3600.0  # a draft whose process cannot be seen from here is abandoned if it is unchanged for this long
_DRAFT = re.compile(r"\.[0-9a-f]{32}(?:-(?P<scope>[0-9a-f]{12})-(?P<pid>\d{1,9}))?\.part")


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
    remove_abandoned(final.parent)
    draft = final.with_name(f".{uuid.uuid4().hex}-{process_scope()}-{os.getpid()}{SUFFIX}")
    try:
        yield draft
    finally:
        remove(draft)


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield a private temporary folder, in `parent` or the system's. It is a draft, so a kill does not leave it."""
    with draft_for(Path(parent or tempfile.gettempdir(), "scratch")) as folder:
        folder.mkdir(0o700)
        yield folder


def remove(draft: Path) -> None:
    """Remove a file or folder if that is possible. An error from cleaning up would hide the error that caused it."""
    with suppress(OSError):
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        else:
            draft.unlink()


def remove_abandoned(folder: Path, *, at_any_depth: bool = False) -> None:
    """Remove the drafts in `folder` whose writers have died. Drafts that cannot be read or removed are left."""
    for parent, folders, files in os.walk(folder):
        for match in filter(None, map(_DRAFT.fullmatch, folders + files)):
            draft = Path(parent, match[0])
            with suppress(OSError):
                is_local = match["scope"] == process_scope()
                if _has_ended(int(match["pid"])) if is_local else is_idle(draft):
                    remove(draft)
        if not at_any_depth:
            break


def is_idle(path: Path) -> bool:
    """Return whether a file, or a folder and all that it holds, has been unchanged for `IDLE_SECONDS`."""
    return all(time.time() - part.lstat().st_mtime > IDLE_SECONDS for part in (path, *path.rglob("*")))


def _has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)  # this signal only checks that the process exists
    except ProcessLookupError:
        return True
    return False


@cache
def process_scope() -> str:
    """Return a hash that two processes share only if a process id means the same process to both of them."""
    facts = [socket.gethostname()]
    with suppress(OSError):
        facts += [Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/pid").readlink())]
    return digest(facts)[:12]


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
