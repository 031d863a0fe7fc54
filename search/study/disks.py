"""Which folders lie on this machine's own disks. Only there can file locks, and so SQLite, be trusted."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from nlichain.trainables.common.errors import RunError

# Any other kind counts as shared, which is the safe mistake.
OWN_KINDS = {"apfs", "bcachefs", "btrfs", "ecryptfs", "exfat", "ext2", "ext3", "ext4", "f2fs", "fuseblk", "hfs", "jfs"}
OWN_KINDS |= {"ntfs3", "overlay", "ramfs", "rootfs", "tmpfs", "ufs", "vfat", "xfs", "zfs"}


def is_shared(path: Path) -> bool:
    """Whether it is, or would be, on a file system that other machines may mount too."""
    path = Path(os.path.realpath(path))
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((kinds[each] for each in (path, *path.parents) if each in kinds), None) not in OWN_KINDS


def own_scratch() -> Path:
    """A folder on this machine's own disk that only this user can enter."""
    for place in (tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm"):
        folder = Path(place, f"nlichain-user-{os.getuid()}")
        with suppress(OSError):
            if not is_shared(folder):
                folder.mkdir(0o700, exist_ok=True)
                if (found := folder.lstat()).st_uid == os.getuid() and not found.st_mode & 0o077:
                    return folder
    raise RunError("No temporary folder is on this machine's own disk. Set TMPDIR to one that is.")
