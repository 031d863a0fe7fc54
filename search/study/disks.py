"""Detection of shared file systems. SQLite and file locks are reliable only on this machine's own disks."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from nlichain.trainables.common.errors import RunError

# Every other type of file system counts as shared, because treating a local one as shared does no damage.
LOCAL_TYPES = {
    *("apfs", "bcachefs", "btrfs", "ecryptfs", "exfat", "ext2", "ext3", "ext4", "f2fs", "fuseblk", "hfs", "jfs"),
    *("ntfs3", "overlay", "ramfs", "rootfs", "tmpfs", "ufs", "vfat", "xfs", "zfs"),
}


def is_shared(path: Path) -> bool:
    """Return whether a path is on a file system that other machines may also mount. The path need not exist."""
    path = Path(os.path.realpath(path))
    types = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    nearest_type = next((types[folder] for folder in (path, *path.parents) if folder in types), None)
    return nearest_type not in LOCAL_TYPES


def local_scratch() -> Path:
    """Return a temporary folder on this machine's own disk that only this user can enter, creating it if needed."""
    for parent in (tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm"):
        folder = Path(parent, f"nlichain-user-{os.getuid()}")
        with suppress(OSError):
            if not is_shared(folder):
                folder.mkdir(0o700, exist_ok=True)
                status = folder.lstat()
                if status.st_uid == os.getuid() and not status.st_mode & 0o077:
                    return folder
    raise RunError("No usable temporary folder is on a local disk. Set TMPDIR to a folder on this machine's own disk.")
