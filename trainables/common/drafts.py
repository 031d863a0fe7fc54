"""A file in a folder appears whole or not at all: it is written under another name, and then given its own."""

import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO

SUFFIX = ".part"
CLAIM_SECONDS = 10.0  # a claim that stands this long is a dead writer's


@contextmanager
def draft_for(final: Path) -> Iterator[IO[bytes]]:
    """An empty file beside `final`. It is gone after the block, unless it was published."""
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:
        raise NotADirectoryError(f"{error.filename} is a file") from None
    path = final.with_name(f".{uuid.uuid4().hex}{SUFFIX}")
    try:
        with _dropped(path.open("w+b")) as draft:
            yield draft
    finally:
        with suppress(OSError):  # a file system that has failed would hide the cause behind this
            path.unlink()


@contextmanager
def atomically(final: Path) -> Iterator[Path]:
    """Yield an unused path beside `final`, and rename the file or folder that the block makes there to `final`.

    If the block raises, the draft is removed and `final` stays as it was.
    """
    draft = final.with_name(f".{uuid.uuid4().hex}{SUFFIX}")
    try:
        yield draft
        draft.replace(final)
    finally:
        with suppress(OSError):
            shutil.rmtree(draft) if draft.is_dir() else draft.unlink()


def nameless() -> AbstractContextManager[IO[bytes]]:
    """An empty file in the temporary folder, which even a killed process does not leave behind."""
    return _dropped(tempfile.TemporaryFile())


@contextmanager
def _dropped(file: IO[bytes]) -> Iterator[IO[bytes]]:
    try:
        yield file
    finally:
        with suppress(OSError):  # closing would try again the write that a full disk has refused
            file.close()


def publish(draft: IO[bytes], final: Path, exclusive: bool = False) -> None:
    """With `exclusive`, raise FileExistsError rather than replace a file."""
    draft.flush()
    os.fsync(draft.fileno())
    draft.close()  # SMB renames no open file
    if not exclusive:
        Path(draft.name).replace(final)
        return
    try:
        final.hardlink_to(draft.name)
    except FileExistsError:
        raise
    except OSError:  # file systems without hard links agree on no errno, and any other fault comes again here
        with _claimed(final):
            if final.exists():
                raise FileExistsError(final) from None
            Path(draft.name).replace(final)


@contextmanager
def _claimed(final: Path) -> Iterator[None]:
    """One writer at a time, on every machine. It needs no locks, which such file systems often lack too."""
    claim, since = final.with_name(f".{final.name}{SUFFIX}"), time.monotonic()
    while True:
        with suppress(FileExistsError):
            claim.touch(exist_ok=False)
            break
        if final.exists():
            raise FileExistsError(final)
        if time.monotonic() > since + CLAIM_SECONDS:  # by our own clock: the file's time is another machine's
            claim.unlink(missing_ok=True)
            since = time.monotonic()
        time.sleep(0.02)
    try:
        yield
    finally:
        claim.unlink(missing_ok=True)
