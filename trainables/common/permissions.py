"""File permissions. Downloaded pairs and study folders are private to their owner, whatever the umask.

A sharing is the permission bits of the group and of others, such as 0o040. `PRIVATE` has none.
"""

import os
import shlex
from contextlib import suppress
from pathlib import Path

PRIVATE = 0
STUDY_MANIFEST = "study.json"  # a study's new files get this file's permissions, so that a shared study stays shared


def study_sharing(folder: Path) -> int | None:
    """Return the sharing of the study in `folder`, or None if the folder holds no study."""
    with suppress(OSError):
        return (folder / STUDY_MANIFEST).stat().st_mode & 0o066
    return None


def set_sharing(path: Path, sharing: int | None) -> None:
    """Give the group and others exactly the permissions `sharing`. Whoever may read a folder may also enter it.

    Nothing changes if `sharing` is None, if another user owns the path, or if the file system has no permissions.
    """
    with suppress(OSError):
        status = path.lstat()
        if sharing is not None and status.st_uid == os.getuid() and not path.is_symlink():
            may_enter = (sharing & 0o044) >> 2 if path.is_dir() else 0
            path.chmod(status.st_mode & ~0o077 | sharing | may_enter)


def make_folder(path: Path, sharing: int | None) -> None:
    """Create a folder with this sharing, unless it exists. With None, and for missing parents, the umask decides."""
    if not path.is_dir():
        path.mkdir(parents=True, exist_ok=True)
        set_sharing(path, sharing)


def share_command(folder: Path) -> str:
    """Return the shell command with which the owner of a folder lets its group read it."""
    return f"chmod -R g+rX {shlex.quote(str(folder))}"
